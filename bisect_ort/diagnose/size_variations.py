"""Variations in sizes that are 1, odd or unequal. `size_rules.py` looks for bounds and multiples instead."""

import math
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from bisect_ort.diagnose.variations import Variation, Variations, computed_on, reshaped, tame_noise
from bisect_ort.graph.case import Array, Case
from bisect_ort.graph.data import DataTensor
from bisect_ort.graph.resizing import Resizing, resized
from bisect_ort.graph.types import is_float

_MOST_ELEMENTS = 1 << 20
_MOST_SIZES_TRIED = 3


def without_sizes_of_one(case: Case) -> Variations:
    """Turns a size of 1 into 2: along one axis, counted from the end or as the first, in one vector, then in all."""
    tensors = _with_elements(case)
    rank = max((len(tensor.shape) for tensor in tensors), default=0)
    highest = [tensor for tensor in tensors if len(tensor.shape) == rank]
    for axis in dict.fromkeys([-1, -rank, *range(-2, -rank, -1)]) if rank else ():
        for group in (tensors, highest, highest[:1]):
            if ones := [each for each in group if len(each.shape) >= -axis and each.shape[axis] == 1]:
                where = f"along axis {len(ones[0].shape) + axis} of {ones[0].name!r}"
                yield from _in_shapes(case, ones, partial(_with_two_along, axis), f"with a size of 1 {where}", "with 2")
    for tensor in (each for each in tensors if each.shape == (1,) and rank > 1):  # a window, for one
        yield from _in_shapes(case, [tensor], lambda shape: [2], f"with one element in {tensor.name!r}", "with 2")
    ones = [tensor for tensor in tensors if 1 in tensor.shape]
    yield from _in_shapes(case, ones, lambda shape: [max(size, 2) for size in shape], "with sizes of 1", "with 2")


def with_other_sizes(case: Case) -> Variations:
    """Makes an odd size even, then all sizes equal, and then each size twice as large."""
    yield from _resized(case, lambda size: size + size % 2)
    if len(sizes := _places_of_sizes(case)) > 1 and (
        equal := resized(case, Resizing(dict.fromkeys(sizes, max(sizes))))
    ):
        yield Variation("size", equal, "with unequal sizes", f"with {max(sizes):,} for each that is over 1")
    yield from _resized(case, lambda size: 2 * size)


def with_sizes_of_one(case: Case) -> Variations:
    """Turns one size at a time into 1."""
    return _resized(case, lambda size: 1)


def _places_of_sizes(case: Case) -> dict[int, str]:
    return {
        size: f"along axis {axis} of {tensor.name!r}"
        for tensor in reversed(_with_elements(case))
        for axis, size in enumerate(tensor.shape)
        if size > 1
    }


def _resized(case: Case, wanted: Callable[[int], int]) -> Variations:
    """Changes each of the largest sizes in turn, wherever it occurs."""
    places = _places_of_sizes(case)
    for size in sorted(places, reverse=True)[:_MOST_SIZES_TRIED]:
        if varied := resized(case, Resizing({size: wanted(size)})):
            yield Variation("size", varied, f"with a size of {size:,} {places[size]}", f"with {wanted(size):,}")


def _with_elements(case: Case) -> list[DataTensor]:
    return [tensor for tensor in computed_on(case) if tensor.size and tensor.dtype != object]


def _with_two_along(axis: int, shape: Iterable[int]) -> list[int]:
    sizes = list(shape)
    sizes[axis] = 2
    return sizes


def _in_shapes(
    case: Case, tensors: list[DataTensor], shape_for: Callable[[Iterable[int]], list[int]], failing: str, passing: str
) -> Variations:
    if tensors and all(math.prod(shape_for(tensor.shape)) <= _MOST_ELEMENTS for tensor in tensors):
        edits = {tensor.name: partial(_grown, shape_for) for tensor in tensors}
        yield Variation("size", reshaped(case, edits), failing, passing)


def _grown(shape_for: Callable[[Iterable[int]], list[int]], array: Array) -> Array:
    """Returns an array with further elements. Floats get new ones, since copies would have no variance either."""
    shape = tuple(shape_for(array.shape))
    grown = tame_noise(shape, array.dtype)
    if not is_float(array.dtype):
        return np.resize(array, shape)
    grown[tuple(slice(size) for size in array.shape)] = array[tuple(slice(size) for size in shape)]
    return grown
