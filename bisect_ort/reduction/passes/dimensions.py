"""Shrinks sizes. Equal sizes are assumed to be tied, and a trial settles whether that was right."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from bisect_ort.graph.case import Array, Case
from bisect_ort.graph.data import DataTensor, data_tensors, edit_data, read_data
from bisect_ort.graph.types import frozen_inputs, tensor_type_of, with_refreshed_shapes
from bisect_ort.graph.walk import graphs_in, nodes_in
from bisect_ort.reduction.problem import Problem

ALREADY_SMALL, ALREADY_SMALL_WHEN_COSTLY = 64, 4096  # elements
MAX_NEW_ELEMENTS = 16 * 1024**2
_SIZE_ATTRIBUTES = {"group", "hidden_size", "kernel_shape", "split", "shape", "output_shape", "K", "N"}


@dataclass(frozen=True)
class Move:
    sizes: dict[int, int]
    only: tuple[str, int] | None = None  # one axis of one tensor, in place of every axis of that size
    from_end: bool = False  # the element that matters may be in the later half

    def size(self, name: str, axis: int, size: int) -> int:
        return self.sizes.get(size, size) if self.only in (None, (name, axis)) else size

    def shape(self, name: str, shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(self.size(name, axis, size) for axis, size in enumerate(shape))


def shrink_dimensions(problem: Problem) -> None:
    enough = ALREADY_SMALL_WHEN_COSTLY if problem.traits.is_costly else ALREADY_SMALL
    for least in (1, 2):
        if problem.best.element_count > enough:
            _try(problem, Move({size: least for size in _sizes(problem.best) if size > least}))
    for size in _sizes(problem.best):
        if problem.best.element_count > enough:
            _shrink(problem, size, _moves_of_all)
    for tensor in sorted(data_tensors(problem.best), key=lambda tensor: -tensor.size):
        for axis, size in enumerate(tensor.shape if tensor.size > 4 * enough else ()):
            _shrink(problem, size, lambda _, old, new: iter([Move({old: new}, (tensor.name, axis))]))  # noqa: B023


def _shrink(problem: Problem, size: int, moves: Callable[[Case, int, int], Iterator[Move]]) -> None:
    def reach(new: int) -> bool:
        return 0 < new < size and any(_try(problem, move) for move in moves(problem.best, size, new))

    if reach(1) or reach(2):
        return
    while smaller := next((new for new in (size // 16, (size + 1) // 2) if new > 1 and reach(new)), None):
        size = smaller


def _moves_of_all(case: Case, old: int, new: int) -> Iterator[Move]:
    yield Move({old: new})
    # 384 = 6 x 64 must stay true when a Reshape splits the one into the others.
    if len(multiples := {size: size // old * new for size in _sizes(case) if size % old == 0}) > 1:
        yield Move(multiples)
    if new == (old + 1) // 2:
        yield Move({old: new}, from_end=True)


def _is_shape(tensor: DataTensor) -> bool:
    return tensor.looks_like_shape and len(tensor.shape) == 1


def _sizes(case: Case) -> list[int]:
    """Those that weigh most first, then those that only shape constants mention."""
    weights, tensors = Counter[int](), data_tensors(case)
    for arrays in read_data(case, (tensor.name for tensor in tensors if _is_shape(tensor))).values():
        weights.update({int(size): 0 for array in arrays for size in array.flat if 1 < size < 2**31})
    for tensor in (tensor for tensor in tensors if not _is_shape(tensor)):
        weights.update({size: tensor.size for size in tensor.shape if size > 1})
    return sorted(weights, key=lambda size: (-weights[size], -size))


def _try(problem: Problem, move: Move) -> bool:
    smaller = resized(problem.best, move, edits_shapes=not problem.traits.is_blind)
    return smaller is not None and problem.consider(smaller)


def resized(case: Case, move: Move, *, edits_shapes: bool = True) -> Case | None:
    """The case with its data cropped. With `edits_shapes`, constants that look like shapes follow."""
    tensors = [tensor for tensor in data_tensors(case) if not tensor.is_sparse]
    cropped = {
        t.name: move.shape(t.name, t.shape)
        for t in tensors
        if not _is_shape(t) and move.shape(t.name, t.shape) != t.shape
    }
    if not cropped or sum(map(math.prod, cropped.values())) > MAX_NEW_ELEMENTS:
        return None
    shapes = set() if move.only or not edits_shapes else {t.name for t in tensors if _is_shape(t)}

    def edit(name: str, array: Array) -> Array:
        if name in shapes:
            return np.array([move.sizes.get(int(size), size) for size in array], array.dtype)
        sizes = move.shape(name, array.shape)
        return array[
            tuple(
                slice(old - new, old) if move.from_end else slice(new)
                for old, new in zip(array.shape, sizes, strict=True)
            )
        ]

    if (edited := edit_data(case, {*cropped, *shapes}, edit)) is None:
        return None
    model = edited.draft()
    for value in (value for graph in graphs_in(model.graph) for value in graph.input):
        for axis, dimension in enumerate(tensor_type_of(value.type).shape.dim):
            if dimension.HasField("dim_value") and value.name not in shapes:
                dimension.dim_value = move.size(value.name, axis, dimension.dim_value)
    for attribute in (a for node in nodes_in(model.graph) for a in node.attribute if a.name in _SIZE_ATTRIBUTES):
        if move.only is None and attribute.ints:
            attribute.ints[:] = [move.sizes.get(size, size) for size in attribute.ints]
        elif move.only is None and attribute.HasField("i"):
            attribute.i = move.sizes.get(attribute.i, attribute.i)
    return with_refreshed_shapes(edited.with_model(model))


def freeze_dimensions(problem: Problem) -> None:
    """Static shapes start fusions and move errors to session creation, so this is a trial like any other."""
    if (frozen := frozen_inputs(problem.best)) is not None:
        problem.consider(with_refreshed_shapes(frozen))
