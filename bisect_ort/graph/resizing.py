"""Crops or repeats the data of a case to other sizes, together with the shapes and attributes that name them."""

import math
from dataclasses import dataclass

import numpy as np

from bisect_ort.graph.case import Array, Case
from bisect_ort.graph.data import DataTensor, data_tensors, edit_data
from bisect_ort.graph.types import tensor_type_of, with_refreshed_shapes
from bisect_ort.graph.walk import graphs_in, nodes_in

MAX_NEW_ELEMENTS = 16 * 1024**2

_SIZE_ATTRIBUTES = {"group", "hidden_size", "kernel_shape", "split", "shape", "output_shape", "K", "N"}


@dataclass(frozen=True)
class Resizing:
    """A change of sizes, from each key of `sizes` to its value."""

    sizes: dict[int, int]
    only: tuple[str, int] | None = None  # one axis of one tensor, in place of every axis of that size
    from_end: bool = False  # crop to the last elements, and not to the first

    def size(self, name: str, axis: int, size: int) -> int:
        return self.sizes.get(size, size) if self.only in (None, (name, axis)) else size

    def shape(self, name: str, shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(self.size(name, axis, size) for axis, size in enumerate(shape))


def is_list_of_sizes(tensor: DataTensor) -> bool:
    return tensor.looks_like_shape and len(tensor.shape) == 1


def resized(case: Case, resizing: Resizing, *, edits_shapes: bool = True) -> Case | None:
    """Returns the case with its data cropped or repeated to the new sizes, or None if that is no change or fails.

    With `edits_shapes`, the same sizes are changed in constants that look like shapes.
    """
    tensors = [tensor for tensor in data_tensors(case) if not tensor.is_sparse]
    cropped = {
        t.name: resizing.shape(t.name, t.shape)
        for t in tensors
        if not is_list_of_sizes(t) and resizing.shape(t.name, t.shape) != t.shape
    }
    if not cropped or sum(map(math.prod, cropped.values())) > MAX_NEW_ELEMENTS:
        return None
    shapes = set() if resizing.only or not edits_shapes else {t.name for t in tensors if is_list_of_sizes(t)}

    def edit(name: str, array: Array) -> Array:
        if name in shapes:
            return np.array([resizing.sizes.get(int(size), size) for size in array], array.dtype)
        sizes = resizing.shape(name, array.shape)
        if array.size and any(new > old for old, new in zip(array.shape, sizes, strict=True)):
            array = np.pad(array, [(0, max(0, new - old)) for old, new in zip(array.shape, sizes, strict=True)], "wrap")
        return array[
            tuple(
                slice(old - new, old) if resizing.from_end else slice(new)
                for old, new in zip(array.shape, sizes, strict=True)
            )
        ]

    if (edited := edit_data(case, {*cropped, *shapes}, edit)) is None:
        return None
    model = edited.draft()
    for value in (value for graph in graphs_in(model.graph) for value in graph.input):
        for axis, dimension in enumerate(tensor_type_of(value.type).shape.dim):
            if dimension.HasField("dim_value") and value.name not in shapes:
                dimension.dim_value = resizing.size(value.name, axis, dimension.dim_value)
    for attribute in (a for node in nodes_in(model.graph) for a in node.attribute if a.name in _SIZE_ATTRIBUTES):
        if resizing.only is None and attribute.ints:
            attribute.ints[:] = [resizing.sizes.get(size, size) for size in attribute.ints]
        elif resizing.only is None and attribute.HasField("i"):
            attribute.i = resizing.sizes.get(attribute.i, attribute.i)
    return with_refreshed_shapes(edited.with_model(model))
