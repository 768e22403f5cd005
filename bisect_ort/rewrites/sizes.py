"""Building blocks for rewrites that reshape. They hold for any size, zero included."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from onnx import numpy_helper

from bisect_ort.rewrites.site import Site

Size = int | str  # a number, or the name of a tensor of one int64
END = np.iinfo(np.int64).max
_FIRST_WITH_ALLOWZERO, _FIRST_WITH_RANGE = 14, 11


def sizes_of(site: Site, value: str) -> list[Size]:
    """Returns a value's sizes: numbers where they are proved, and else nodes, which are dropped if unused."""
    if value in site.views:
        return list(site.views[value][1])
    shape = site.shape(value)
    measured = "" if all(isinstance(size, int) for size in shape) else site.op("Shape", value)
    return [size if isinstance(size, int) else site.op("Gather", measured, [axis]) for axis, size in enumerate(shape)]


def product(site: Site, sizes: Sequence[Size]) -> Size:
    result: Size = math.prod(size for size in sizes if isinstance(size, int))
    for size in (size for size in sizes if isinstance(size, str)):
        result = size if result == 1 else site.op("Mul", size, result)
    return result


def total(site: Site, sizes: Sequence[Size]) -> Size:
    result: Size = sum(size for size in sizes if isinstance(size, int))
    for size in (size for size in sizes if isinstance(size, str)):
        result = size if result == 0 else site.op("Add", size, result)
    return result


def quotient(site: Site, size: Size, by: Size) -> Size:
    if isinstance(size, int) and isinstance(by, int):
        return size // by
    return site.op("Div", *(each if isinstance(each, str) else [each] for each in (size, by)))


def items_of(site: Site, vector: str) -> list[Size]:
    """Returns the sizes that a vector of fixed length holds."""
    if (known := site.facts.constant(vector)) is not None:
        return list(known.tolist())
    return [site.op("Gather", site.cast(vector, np.int64), [number]) for number in range(site.size(vector, 0))]


def as_tensor(site: Site, sizes: Sequence[Size]) -> str:
    if len(numbers := [size for size in sizes if isinstance(size, int)]) == len(sizes):
        return site.value(numbers)
    return site.op("Concat", *(size if isinstance(size, str) else [size] for size in sizes), axis=0)


def reshape(site: Site, value: str, sizes: Sequence[Size]) -> str:
    """Reshapes to sizes that may be zero. A plain Reshape reads zero as "copy", so it allows one such size, as -1."""
    value = _source_of(site, value)
    maybe_zero = [axis for axis, size in enumerate(sizes) if isinstance(size, str) or size == 0]
    if len(maybe_zero) <= 1:
        result = site.op("Reshape", value, [size if isinstance(size, int) and size else -1 for size in sizes])
    elif site.opset >= _FIRST_WITH_ALLOWZERO:
        result = site.op("Reshape", value, as_tensor(site, sizes), allowzero=1)
    else:
        result = reshape_through_ones(site, value, as_tensor(site, sizes), len(sizes))
    _note_sizes(site, result, sizes)
    if len(sizes) > site.most_axes:
        site.views[result] = value, list(sizes)
    return result


def flat(site: Site, value: str) -> str:
    return site.op("Reshape", _source_of(site, value), [-1])


def _source_of(site: Site, value: str) -> str:
    return site.views[value][0] if value in site.views else value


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
    if len(sizes) > site.most_axes:
        return _expanded_in_steps(site, value, sizes)
    result = site.op("Expand", value, as_tensor(site, sizes))
    _note_sizes(site, result, sizes)
    return result


def _expanded_in_steps(site: Site, value: str, wanted: Sequence[Size]) -> str:
    """Expands one run of axes at a time, in a view of three axes."""
    shape: list[Size] = [*[1] * (len(wanted) - site.rank(value)), *sizes_of(site, value)]
    inside_ones = {axis for axis in range(1, len(shape)) if shape[axis - 1] == shape[axis] == 1}
    for start, end in itertools.pairwise(axis for axis in range(len(shape) + 1) if axis not in inside_ones):
        if shape[start:end] != list(wanted[start:end]):
            before, own, after = (product(site, part) for part in (shape[:start], shape[start:end], shape[end:]))
            shape[start:end] = wanted[start:end]
            view = reshape(site, value, [before, own, after])
            value = expand(site, view, [before, product(site, shape[start:end]), after])
    return reshape(site, value, wanted)


def unsqueeze(site: Site, value: str, axes: Sequence[int]) -> str:
    return site.op("Unsqueeze", value, axes=list(axes)) if axes else value


def squeeze(site: Site, value: str, axes: Sequence[int]) -> str:
    return site.op("Squeeze", value, axes=list(axes)) if axes else value


def transpose(site: Site, value: str, order: Sequence[int]) -> str:
    if list(order) == sorted(order):
        return value
    if len(order) > site.most_axes:
        return transposed_in_steps(site, value, order)
    return site.op("Transpose", value, perm=list(order))


def transposed_in_steps(site: Site, value: str, wanted: Sequence[int]) -> str:
    """Moves one run of axes at a time, in a view of four axes."""
    shape, order = sizes_of(site, value), list(range(len(wanted)))
    for position in range(len(order)):
        if (start := order.index(wanted[position])) != position:
            in_step = zip(order[start:], wanted[position:], strict=False)
            end = start + len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], in_step)))
            done, passed, moved, rest = parts = order[:position], order[position:start], order[start:end], order[end:]
            view = reshape(site, value, [product(site, [shape[axis] for axis in part]) for part in parts])
            value, order = site.op("Transpose", view, perm=[0, 2, 1, 3]), done + moved + passed + rest
    return reshape(site, value, [shape[axis] for axis in wanted])


def along(site: Site, value: str, axis: int, rank: int) -> str:
    """Shapes a vector to broadcast along this axis of a tensor of this rank."""
    return unsqueeze(site, value, range(1, rank - axis)) if site.rank(value) else value


def cut(site: Site, value: str, axis: int, start: int, end: int) -> str:
    return site.op("Slice", value, starts=[start], ends=[end], axes=[axis])


def cut_to(site: Site, value: str, wanted: dict[int, Size]) -> str:
    """Cuts these axes of a value to these sizes. Returns the value itself if it is proved to have them."""
    if not (unsure := {axis: size for axis, size in wanted.items() if size != site.shape(value)[axis]}):
        return value
    ends = as_tensor(site, list(unsure.values()))
    return site.op("Slice", value, starts=[0] * len(unsure), ends=ends, axes=list(unsure))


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
    if site.opset >= _FIRST_WITH_RANGE:
        result = site.op("Range", 0, as_scalar(site, size), 1)
    else:
        ones = site.op("Expand", np.ones(1, np.float32), as_tensor(site, [size]))
        result = squeeze(site, site.op("NonZero", ones), [0])
    _note_sizes(site, result, [size])
    return result


def filled(site: Site, sizes: Sequence[Size], value: float, like: str) -> str:
    element = numpy_helper.from_array(np.array([value], site.dtype(like)))
    result = site.op("ConstantOfShape", as_tensor(site, sizes), value=element)
    _note_sizes(site, result, sizes)
    return result
