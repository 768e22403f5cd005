"""Makers of operators that move or select elements."""

import math

import numpy as np
from numpy.typing import DTypeLike

from bisect_ort.generator.draw import (
    ANY,
    FLOATS,
    INDICES,
    Draw,
    Made,
    Settings,
    Shape,
    Stored,
    makes,
    replaced,
    surveys,
)
from bisect_ort.graph.case import Array


def regrouped(draw: Draw, shape: Shape) -> list[int]:
    """Returns a target for Reshape: the sizes in another order, in a survey also merged or split, perhaps with a -1."""
    target = draw.sample(shape, len(shape))
    if draw.is_wide and draw.flag():
        target = list(shape)
    for _ in range(draw.vary(0, 1, 1, 2, 3)):
        at = draw.randint(0, len(target))
        if draw.flag() and at < len(target):
            target[at : at + 2] = [math.prod(target[at : at + 2])]
        elif len(target) < (9 if draw.is_deep else 5):
            is_even = at < len(target) and target[at] % 2 == 0
            target[at : at + is_even] = [2, target[at] // 2] if is_even else [1]
    if target and all(target) and draw.flag():
        target[draw.randrange(len(target))] = -1
    return target


@makes("Reshape")
def reshape(draw: Draw) -> Made:
    draw.prefer(14)
    shape = draw.shape(draw.vary(1, 0))
    target, allows_zero = regrouped(draw, shape), draw.vary(1, 0, 0) and draw.opset >= 14
    if not allows_zero and 0 in shape:
        target = [*shape, 1]  # a zero then copies the size at its position
    elif not allows_zero and target and target[:1] == shape[:1] and draw.pick(False, True):
        target[0] = 0
    return [draw.values(shape, draw.dtype(ANY))], {"shape": target, "allowzero": int(allows_zero)}


@makes("Flatten", "Shape", "Transpose", "Tile", "Trilu", "com.microsoft.Trilu", "Det")
@surveys("com.microsoft.Inverse")
def on_matrices(draw: Draw) -> Made:
    shape = draw.shape(2 if draw.op_type in ("Trilu", "Det", "Inverse") else draw.vary(2, 1), 6)
    if draw.op_type in ("Det", "Inverse"):
        side = draw.vary(2, 1, 3, 4)
        matrices = draw.finite([*shape[2:], side, side], draw.dtype())
        return [matrices + 5 * np.eye(side, dtype=matrices.dtype) if draw.is_wide else matrices], {}  # well conditioned
    if draw.domain:
        inputs = [
            draw.values(shape, draw.dtype(ANY, among=(*FLOATS, "int64"))),
            *[draw.integers(draw.vary(-1, 0, 2))] * draw.flag(),
        ]
        return inputs, draw.perhaps(upper=0)
    draw.prefer(15 if draw.op_type == "Shape" else 0)
    settings = {
        "Flatten": {"axis": draw.vary(draw.axis(len(shape)), 1, draw.vary(0, len(shape)))},
        "Shape": draw.perhaps(start=draw.axis(len(shape)), end=draw.axis(len(shape))),
        "Transpose": permutation(draw, len(shape)),
        "Tile": {"repeats": [min(draw.size(), 3) for _ in shape]},
        "Trilu": draw.perhaps(upper=0, k=draw.vary(draw.randint(-2, 2), 1, -40, 40)),
    }
    return [draw.values(shape, draw.dtype(ANY))], settings[draw.op_type]


def permutation(draw: Draw, rank: int) -> Settings:
    """Returns the settings of a Transpose. Exporters always name the order."""
    order = draw.sample(range(rank), rank)
    return {"perm": order} if draw.vary(False, True, True) else draw.perhaps(perm=order)


@makes("Squeeze", "Unsqueeze")
def squeeze(draw: Draw) -> Made:
    shape = draw.shape(1)
    axes = draw.axes(len(shape))
    ones = [axis % len(shape) for axis in axes]
    if draw.op_type == "Unsqueeze":
        return [draw.values([size for axis, size in enumerate(shape) if axis not in ones], draw.dtype())], {
            "axes": axes
        }
    data = draw.values([1 if axis in ones else size for axis, size in enumerate(shape)], draw.dtype())
    return [data], {"axes": axes} if draw.is_plain else draw.perhaps(axes=axes)


@surveys("Expand")
def expand(draw: Draw) -> Made:
    shape = draw.shape()
    small = [draw.choice([size, 1]) for size in shape[draw.pick(0, draw.randint(0, len(shape))) :]]
    return [draw.values(small, draw.dtype())], {"shape": draw.pick(shape, draw.broadcastable(shape))}


@makes("Concat", "Split")
def concat_or_split(draw: Draw) -> Made:
    shape, dtype = draw.shape(1), draw.dtype(ANY)
    axis, lengths = (
        draw.axis(len(shape)),
        [draw.size() for _ in range(draw.vary(draw.randint(1, 7), 2, 2, 3, draw.vary(2, 12)))],
    )
    if draw.is_wide:
        lengths[draw.randrange(len(lengths))] = shape[axis]

    def values(length: int) -> Array:
        return draw.values(replaced(shape, axis, length), dtype)

    if draw.op_type == "Concat":
        return list(map(values, lengths)), {"axis": axis}
    settings = {"axis": axis, "outputs": [f"y{number}" for number in range(len(lengths))]}
    if draw.flag():
        return [values(sum(lengths))], settings | {"split": lengths}
    if draw.opset >= 18:
        return [values(draw.vary(3, 2, 8) * len(lengths) - draw.flag())], settings | {"num_outputs": len(lengths)}
    return [values(draw.length(2) * len(lengths))], settings


@makes("Slice")
def slice_of(draw: Draw) -> Made:
    shape = [size * (1 if draw.is_deep else draw.vary(2, 1)) for size in draw.shape(1, 4, 9)]
    axes = draw.axes(len(shape))
    bounds = {name: [draw.randint(-7, 7) for _ in axes] for name in ("starts", "ends")}
    draw.prefer(10)
    others = draw.perhaps(axes=axes, steps=[draw.vary(draw.choice([1, 2, -1, -2]), 1, 3) for _ in axes])
    if draw.is_wide:
        others = {"axes": axes, "steps": [1] * len(axes)} if draw.is_plain else others
        sizes = [shape[axis] for axis in others.get("axes", range(len(axes)))]
        steps = others["steps"] if "steps" in others and draw.opset >= 10 else [1] * len(axes)
        if not draw.may_be_empty:
            starts, ends = zip(
                *(_bounds(draw, size, step) for size, step in zip(sizes, steps, strict=True)), strict=True
            )
            bounds = {"starts": list(starts), "ends": list(ends)}
    return [draw.values(shape, draw.dtype(ANY))], bounds | others


def _bounds(draw: Draw, size: int, step: int) -> tuple[int, int]:
    """Returns a start and an end that select something. Exporters write the largest integer for an open end."""
    first, last = sorted(draw.randrange(size) for _ in "ab")
    if step > 0:
        return draw.choice([0, first, first - size]), draw.choice([last + 1, last + 1 - size or size, 2**63 - 1])
    return draw.choice([-1, last]), draw.choice([first - 1 - size, 1 - 2**63])


@makes("Pad")
def pad(draw: Draw) -> Made:
    shape = [size + (0 if draw.is_wide else 3) for size in draw.shape(1, draw.vary(3, 5, 5), 9)]
    settings = draw.perhaps(axes=draw.axes(len(shape))) if draw.opset >= 18 else {}
    pads = [draw.randint(-1, 1) for _ in 2 * settings.get("axes", shape)]
    data, mode = draw.values(shape, draw.dtype()), draw.choice(["constant", "edge", "reflect"])
    if not draw.is_wide:
        return [data], settings | {"pads": pads, "mode": mode}
    mode = "constant" if 0 in shape else draw.vary(mode, mode, "constant", *["wrap"] * (draw.opset >= 19))
    sizes = [shape[axis] for axis in settings.get("axes", range(len(shape)))]
    widths = [0, 0, 0, 1] if draw.is_deep or data.size > 4000 else [0, 1, 1, 2, 3]
    widths += [-1] * (mode == "constant" and draw.pick(0, 1))
    untouched = 2 * (len(shape) > 2 and "axes" not in settings and draw.pick(1, 0))  # the batch and the channels
    pads = [0 if at < untouched else draw.choice(widths) for _ in "ab" for at in range(len(sizes))]
    pads = [max(width, 0) if size < 3 else width for width, size in zip(pads, 2 * sizes, strict=True)]
    if mode in ("reflect", "wrap"):
        pads = [min(width, size - 1) for width, size in zip(pads, 2 * sizes, strict=True)]
    filler = draw.choice([None, draw.values([], data.dtype), np.zeros([], data.dtype)]) if mode == "constant" else None
    if draw.opset < 11:
        return [data], {"pads": pads, "mode": mode} | ({} if filler is None else {"value": float(filler)})
    return [data, draw.integers(pads), None if filler is None else Stored(filler)], settings | {"mode": mode}


@surveys("CenterCropPad")
def center_crop_pad(draw: Draw) -> Made:
    shape = draw.filled(draw.shape(1))
    settings = draw.perhaps(axes=draw.axes(len(shape)))
    sizes = [
        max(1, shape[axis] + draw.randint(-3, 1 if draw.is_deep else 3))
        for axis in settings.get("axes", range(len(shape)))
    ]
    return [draw.values(shape, draw.dtype())], settings | {"shape": sizes}


def indices_into(draw: Draw, size: int, shape: Shape, dtype: DTypeLike = "int64") -> Array:
    """Returns positions along an axis of that size, which may count from its end."""
    from_the_end = draw.vary(True, False) and (draw.opset >= 11 or not draw.is_wide)
    return np.asarray(draw.numpy.integers(-size * from_the_end, size, shape), dtype)


@makes("Gather", "GatherElements", "GatherND")
def gather(draw: Draw) -> Made:
    shape = draw.filled(draw.shape(1))
    data, axis = draw.values(shape, draw.dtype(ANY)), draw.axis(len(shape))
    if draw.op_type == "GatherND" and draw.is_wide:
        batch = draw.pick(0, draw.randrange(len(shape))) if draw.opset >= 12 else 0
        outer, depth = [*shape[:batch], *draw.shape(0, 2)], draw.randint(1, len(shape) - batch)
        columns = [indices_into(draw, size, outer) for size in shape[batch : batch + depth]]
        return [data, np.stack(columns, axis=-1)], {"batch_dims": batch}
    if draw.op_type == "GatherND":
        return [data, draw.numpy.integers(-1, 1, [*draw.shape(0, 2), draw.randint(1, len(shape))])], {}
    wanted = draw.shape(0, 2) if draw.op_type == "Gather" else shape
    if draw.op_type == "GatherElements" and draw.flag():
        wanted = [draw.randint(1, size) for size in shape]
    if draw.op_type == "GatherElements" and draw.vary(False, True):
        wanted = replaced(wanted, axis, draw.size())
    indices = indices_into(draw, shape[axis], wanted).astype(draw.vary(draw.choice(INDICES), "int64"))
    return [data, draw.choice([indices, Stored(indices)])], {"axis": axis}


@surveys("Compress")
def compress(draw: Draw) -> Made:
    shape = draw.shape(1)
    settings = draw.perhaps(axis=draw.axis(len(shape)))
    length = shape[settings["axis"]] if settings else math.prod(shape)
    return [draw.values(shape, draw.dtype()), draw.mask([draw.pick(length, draw.randint(0, length))])], settings


@makes("DepthToSpace", "SpaceToDepth")
def depth_and_space(draw: Draw) -> Made:
    (batch, channels, height, width), block = draw.shape(4, 4), draw.vary(2, 2, 1, 3, 4)
    if draw.op_type == "SpaceToDepth":
        return [draw.values([batch, channels, block * height, block * width], draw.dtype())], {"blocksize": block}
    data = draw.values([batch, block * block * channels, height, width], draw.dtype())
    return [data], {"blocksize": block} | draw.vary(draw.perhaps(mode="CRD"), {"mode": "CRD"})


@makes("ReverseSequence")
def reverse_sequence(draw: Draw) -> Made:
    shape, time = draw.filled(draw.shape(2, 4, 9)), draw.flag()
    lengths = draw.numpy.integers(1, shape[time] + 1, shape[1 - time])
    return [draw.values(shape, draw.dtype()), lengths], {"time_axis": time, "batch_axis": 1 - time}


@makes("ScatterND", "ScatterElements")
def scatter(draw: Draw) -> Made:
    draw.since(11)
    rows = np.array([row - 4 * draw.flag() for row in draw.sample(range(4), draw.size())], np.int64).reshape(-1, 1)
    width = 3 if draw.op_type == "ScatterND" else 1
    settings = draw.perhaps(reduction="add") if draw.opset >= 16 else {}
    if draw.op_type == "ScatterElements" and draw.flag():
        others = [size + 1 for size in draw.shape(2, 4)]
        axis = draw.randint(0, len(others))
        data, updates = (draw.values([*others[:axis], length, *others[axis:]]) for length in (4, len(rows)))
        indices = draw.numpy.random(data.shape).argsort(axis).take(range(len(rows)), axis)
        return [data, indices - 4 * draw.flag(), updates], settings | {"axis": axis}
    outer = [len(rows)]
    if draw.op_type == "ScatterND":
        outer = draw.choice([outer, [1, *outer], [] if len(rows) == 1 else outer])
    return [draw.values([4, width]), rows.reshape(*outer, 1), draw.values([*outer, width])], settings


@surveys("ScatterND", "ScatterElements")
def scatter_of_any_shape(draw: Draw) -> Made:
    shape, dtype = draw.filled(draw.shape(1)), draw.dtype()
    reductions = ["add", "mul", *["max", "min"] * (draw.opset >= 18)]
    settings = draw.more(reduction=reductions) if draw.opset >= 16 and dtype != "bool" else {}

    def positions(room: int, wanted: int) -> Array:
        """Under a reduction, a position comes up to twice, so that no product overflows."""
        places = room * (2 if "reduction" in settings else 1)
        return np.asarray(draw.numpy.permutation(places)[:wanted] % room, np.int64)

    if draw.op_type == "ScatterND":
        depth = draw.randint(1, len(shape))
        flat = positions(math.prod(shape[:depth]), draw.size())
        indices = np.stack(np.unravel_index(flat, shape[:depth]), axis=-1).astype(np.int64)
        indices = (indices - np.array(shape[:depth], np.int64) * draw.pick(0, 1))[(None,) * draw.flag()]
        updated = [*indices.shape[:-1], *shape[depth:]]
    else:
        settings["axis"] = axis = draw.axis(len(shape))
        along = positions(shape[axis], draw.size())
        updated = replaced(draw.pick(shape, [draw.randint(1, size) for size in shape]), axis, len(along))
        shifts = draw.numpy.integers(0, shape[axis], replaced(updated, axis, 1))
        indices = (along.reshape(replaced([1] * len(shape), axis, len(along))) + shifts) % shape[axis]
        indices = (indices - shape[axis] * draw.pick(0, 1)).astype(draw.pick("int64", "int32"))
    return [draw.values(shape, dtype), indices, draw.values(updated, dtype)], settings


@surveys("TensorScatter")
def tensor_scatter(draw: Draw) -> Made:
    shape = draw.filled(draw.shape(2))
    axis = draw.randrange(1, len(shape))
    length = draw.randint(1, shape[axis])
    starts = draw.numpy.integers(0, shape[axis] - length + 1, shape[0])
    inputs = [draw.values(each, draw.dtype()) for each in (shape, replaced(shape, axis, length))]
    return [*inputs, draw.pick(starts, None)], {"axis": axis - len(shape) * draw.flag()} | draw.more(mode=["circular"])


@makes("Scatter")
def retired_scatter(draw: Draw) -> Made:
    draw.opset = draw.choice([9, 10])
    shape, dtype = [size + 1 for size in draw.shape(1, 4)], draw.choice(ANY)
    axis, wanted = draw.randrange(len(shape)), [draw.choice([size, draw.randint(1, size)]) for size in shape]
    indices = draw.numpy.random(shape).argsort(axis)[tuple(map(slice, wanted))].astype(draw.choice(["int32", "int64"]))
    return [draw.values(shape, dtype), draw.choice([indices, Stored(indices)]), draw.values(wanted, dtype)], {
        "axis": axis
    }
