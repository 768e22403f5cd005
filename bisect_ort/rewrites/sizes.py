"""Building blocks for rewrites that reshape. They hold for any size, zero included."""

import math
from collections.abc import Sequence

import numpy as np
from onnx import numpy_helper

from bisect_ort.rewrites.site import Site

Size = int | str  # a number, or the name of a tensor of one int64
END = np.iinfo(np.int64).max
_FIRST_WITH_ALLOWZERO = 14


def sizes_of(site: Site, value: str) -> list[Size]:
    """Returns a value's sizes: numbers where they are proved, and else nodes, which are dropped if unused."""
    shape = site.shape(value)
    measured = "" if all(isinstance(size, int) for size in shape) else site.op("Shape", value)
    return [size if isinstance(size, int) else site.op("Gather", measured, [axis]) for axis, size in enumerate(shape)]


def product(site: Site, sizes: Sequence[Size]) -> Size:
    result: Size = math.prod(size for size in sizes if isinstance(size, int))
    for size in (size for size in sizes if isinstance(size, str)):
        result = size if result == 1 else site.op("Mul", size, result)
    return result


def as_tensor(site: Site, sizes: Sequence[Size]) -> str:
    if len(numbers := [size for size in sizes if isinstance(size, int)]) == len(sizes):
        return site.value(numbers)
    return site.op("Concat", *(size if isinstance(size, str) else [size] for size in sizes), axis=0)


def reshape(site: Site, value: str, sizes: Sequence[Size]) -> str:
    """Reshapes to sizes that may be zero. A plain Reshape reads zero as "copy", so it allows one such size, as -1."""
    maybe_zero = [axis for axis, size in enumerate(sizes) if isinstance(size, str) or size == 0]
    if len(maybe_zero) <= 1:
        result = site.op("Reshape", value, [size if isinstance(size, int) and size else -1 for size in sizes])
    elif site.opset >= _FIRST_WITH_ALLOWZERO:
        result = site.op("Reshape", value, as_tensor(site, sizes), allowzero=1)
    else:
        result = reshape_through_ones(site, value, as_tensor(site, sizes), len(sizes))
    _note_sizes(site, result, sizes)
    return result


def reshape_through_ones(site: Site, value: str, target: str, rank: int) -> str:
    """Reshapes with the least size left to be inferred and every other zero as a one, then expands those to zero."""
    is_zero = site.op("Equal", target, 0)
    row = unsqueeze(site, site.cast(target, np.float32), [0])  # some kernels of ArgMin fail on a vector
    is_least = site.op("Equal", site.op("ArgMin", row, axis=1, keepdims=0), list(range(rank)))
    ones = site.op("Where", is_least, [-1], site.op("Where", is_zero, 1, target))
    return site.op("Expand", site.op("Reshape", value, ones), site.cast(site.op("Not", is_zero), np.int64))


def _note_sizes(site: Site, value: str, sizes: Sequence[Size]) -> None:
    """Records the sizes of a new value, since ONNX does not always infer them and the next node may need them."""
    if value in site.facts.types:
        shape = site.facts.types[value].tensor_type.shape
        shape.SetInParent()
        del shape.dim[:]
        for size in sizes:
            shape.dim.add(dim_value=size if isinstance(size, int) else None)


def broadcast_sizes(site: Site, shapes: Sequence[Sequence[Size]]) -> list[Size]:
    rank = max(map(len, shapes))
    result: list[Size] = []
    for sizes in zip(*([*[1] * (rank - len(shape)), *shape] for shape in shapes), strict=True):
        size, *others = [each for each in sizes if each != 1] or [1]
        numbers = [each for each in (size, *others) if isinstance(each, int)]
        for other in [] if numbers else others:
            size = site.op("Where", site.op("Equal", size, 1), other, size)
        result.append(numbers[0] if numbers else size)
    return result


def expand(site: Site, value: str, sizes: Sequence[Size]) -> str:
    if list(sizes) == site.shape(value):
        return value
    result = site.op("Expand", value, as_tensor(site, sizes))
    _note_sizes(site, result, sizes)
    return result


def unsqueeze(site: Site, value: str, axes: Sequence[int]) -> str:
    return site.op("Unsqueeze", value, axes=list(axes)) if axes else value


def squeeze(site: Site, value: str, axes: Sequence[int]) -> str:
    return site.op("Squeeze", value, axes=list(axes)) if axes else value


def transpose(site: Site, value: str, order: Sequence[int]) -> str:
    return value if list(order) == sorted(order) else site.op("Transpose", value, perm=list(order))


def along(site: Site, value: str, axis: int, rank: int) -> str:
    """Shapes a vector to broadcast along this axis of a tensor of this rank."""
    return unsqueeze(site, value, range(1, rank - axis)) if site.rank(value) else value


def cut(site: Site, value: str, axis: int, start: int, end: int) -> str:
    return site.op("Slice", value, starts=[start], ends=[end], axes=[axis])


def without_margins(site: Site, value: str, before: Sequence[int], after: Sequence[int], first_axis: int = 0) -> str:
    """Cuts this many elements from the two ends of each axis, from `first_axis` on."""
    axes = [axis for axis, margins in enumerate(zip(before, after, strict=True)) if any(margins)]
    if not axes:
        return value
    starts, ends = [before[axis] for axis in axes], [-after[axis] or END for axis in axes]
    return site.op("Slice", value, starts=starts, ends=ends, axes=[first_axis + axis for axis in axes])


def as_scalar(site: Site, size: Size) -> str:
    return squeeze(site, size, [0]) if isinstance(size, str) else site.value(size)


def count_to(site: Site, size: Size) -> str:
    """Makes the integers from zero up to this size."""
    result = site.op("Range", 0, as_scalar(site, size), 1)
    _note_sizes(site, result, [size])
    return result


def filled(site: Site, sizes: Sequence[Size], value: float, like: str) -> str:
    element = numpy_helper.from_array(np.array([value], site.dtype(like)))
    result = site.op("ConstantOfShape", as_tensor(site, sizes), value=element)
    _note_sizes(site, result, sizes)
    return result
