"""Makers of operators that move or select elements."""

import numpy as np

from bisect_ort.generator.draw import ANY, Draw, Made, Stored, makes
from bisect_ort.graph.case import Array


@makes("Reshape")
def reshape(draw: Draw) -> Made:
    draw.since(14)
    shape = draw.shape(1)
    target = draw.sample(shape, len(shape))
    if all(target) and draw.flag():
        target[draw.randrange(len(target))] = -1
    return [draw.values(shape, draw.choice(ANY))], {"shape": target, "allowzero": 1}


@makes("Flatten", "Shape", "Transpose", "Tile", "Trilu", "com.microsoft.Trilu", "Det")
def on_matrices(draw: Draw) -> Made:
    shape = draw.shape(2, 6)
    if draw.op_type == "Det":
        return [draw.finite([*shape[2:], 2, 2])], {}
    if draw.domain:
        return [draw.values(shape, draw.choice(ANY)), *[draw.integers(-1)] * draw.flag()], draw.perhaps(upper=0)
    draw.since(15 if draw.op_type == "Shape" else 0)
    settings = {
        "Flatten": {"axis": draw.axis(len(shape))},
        "Shape": draw.perhaps(start=draw.axis(len(shape)), end=draw.axis(len(shape))),
        "Transpose": draw.perhaps(perm=draw.sample(range(len(shape)), len(shape))),
        "Tile": {"repeats": [draw.size() for _ in shape]},
        "Trilu": draw.perhaps(upper=0, k=draw.randint(-2, 2)),
    }
    return [draw.values(shape, draw.choice(ANY))], settings[draw.op_type]


@makes("Squeeze", "Unsqueeze")
def squeeze(draw: Draw) -> Made:
    shape = draw.shape(1)
    axes = draw.axes(len(shape))
    ones = [axis % len(shape) for axis in axes]
    if draw.op_type == "Unsqueeze":
        return [draw.values([size for axis, size in enumerate(shape) if axis not in ones])], {"axes": axes}
    return [draw.values([1 if axis in ones else size for axis, size in enumerate(shape)])], draw.perhaps(axes=axes)


@makes("Concat", "Split")
def concat_or_split(draw: Draw) -> Made:
    shape, dtype = draw.shape(1), draw.choice(ANY)
    axis, lengths = draw.axis(len(shape)), [draw.size() for _ in range(draw.randint(1, 7))]

    def values(length: int) -> Array:
        return draw.values([length if each == axis % len(shape) else size for each, size in enumerate(shape)], dtype)

    if draw.op_type == "Concat":
        return list(map(values, lengths)), {"axis": axis}
    settings = {"axis": axis, "outputs": [f"y{number}" for number in range(len(lengths))]}
    if draw.flag():
        return [values(sum(lengths))], settings | {"split": lengths}
    if draw.opset >= 18:
        return [values(3 * len(lengths) - draw.flag())], settings | {"num_outputs": len(lengths)}
    return [values(2 * len(lengths))], settings


@makes("Slice")
def slice_of(draw: Draw) -> Made:
    shape = [size * 2 for size in draw.shape(1, 4)]
    axes = draw.axes(len(shape))
    bounds = {name: [draw.randint(-7, 7) for _ in axes] for name in ("starts", "ends")}
    draw.since(10)
    others = draw.perhaps(axes=axes, steps=[draw.choice([1, 2, -1, -2]) for _ in axes])
    return [draw.values(shape, draw.choice(ANY))], bounds | others


@makes("Pad")
def pad(draw: Draw) -> Made:
    shape = [size + 3 for size in draw.shape(1, 3)]
    settings = draw.perhaps(axes=draw.axes(len(shape))) if draw.opset >= 18 else {}
    pads = [draw.randint(-1, 1) for _ in 2 * settings.get("axes", shape)]
    return [draw.values(shape)], settings | {"pads": pads, "mode": draw.choice(["constant", "edge", "reflect"])}


@makes("Gather", "GatherElements", "GatherND")
def gather(draw: Draw) -> Made:
    shape = [size + 1 for size in draw.shape(1)]
    data, axis = draw.values(shape, draw.choice(ANY)), draw.axis(len(shape))
    if draw.op_type == "GatherND":
        return [data, draw.numpy.integers(-1, 1, [draw.size(), draw.randint(1, len(shape))])], {}
    wanted = draw.shape(0, 2) if draw.op_type == "Gather" else shape
    if draw.op_type == "GatherElements" and draw.flag():
        wanted = [draw.randint(1, size) for size in shape]
    indices = np.asarray(draw.numpy.integers(-shape[axis], shape[axis], wanted), draw.choice(["int32", "int64"]))
    return [data, draw.choice([indices, Stored(indices)])], {"axis": axis}


@makes("DepthToSpace", "SpaceToDepth")
def depth_and_space(draw: Draw) -> Made:
    batch, channels, height, width = draw.shape(4, 4)
    if draw.op_type == "SpaceToDepth":
        return [draw.values([batch, channels, 2 * height, 2 * width])], {"blocksize": 2}
    return [draw.values([batch, 4 * channels, height, width])], {"blocksize": 2} | draw.perhaps(mode="CRD")


@makes("ReverseSequence")
def reverse_sequence(draw: Draw) -> Made:
    shape, time = [size + 1 for size in draw.shape(2, 4)], draw.flag()
    lengths = draw.numpy.integers(1, shape[time] + 1, shape[1 - time])
    return [draw.values(shape), lengths], {"time_axis": time, "batch_axis": 1 - time}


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
    return [draw.values([4, width]), rows, draw.values([len(rows), width])], settings
