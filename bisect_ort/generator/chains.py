"""Makers of short chains of operators that move elements or change types."""

import math

import numpy as np

from bisect_ort.generator.cases import link_of, shape_of_link
from bisect_ort.generator.draw import (
    ANY,
    FLOATS,
    Draw,
    Link,
    Made,
    Part,
    Settings,
    Shape,
    Stored,
    element_type,
    makes,
    replaced,
    surveys,
)
from bisect_ort.generator.elementwise import castable
from bisect_ort.generator.moving import permutation, regrouped
from bisect_ort.generator.wide_draw import operators_of


@makes("Transpose(Transpose(x))")
def two_transposes(draw: Draw) -> Made:
    shape = draw.shape(1, 6)
    first, second = (permutation(draw, len(shape)) for _ in "ab")
    return [Link("Transpose", [draw.values(shape, draw.dtype(ANY))], first)], second


@makes(
    *(
        f"Reshape({each}, shape)"
        for each in ("Reshape(x, sizes)", "Squeeze(x, axes)", "Unsqueeze(x, axes)", "Flatten(x)")
    )
)
def two_reshapes(draw: Draw) -> Made:
    draw.prefer(draw.choice([11, 14]))
    shape, first = [1, *draw.shape(1, 4, 8)], draw.formula.split("(")[1]
    settings = Settings(Reshape={"shape": [-1]}, Flatten={"axis": 2}).get(first, {"axes": [0]})
    target = regrouped(draw, shape)
    zeros = draw.perhaps(allowzero=1) if draw.opset >= 14 else {}
    if draw.is_wide and 0 in shape:  # without `allowzero`, a zero would copy a size
        draw.since(14)
        zeros = {"allowzero": 1}
    return [Link(first, [draw.values(shape, draw.dtype(ANY))], settings)], {"shape": target} | zeros


@makes("Clip(Relu(x), low, high)")
def clipped_relu(draw: Draw) -> Made:
    dtype = draw.dtype(FLOATS if draw.opset < 14 else (*FLOATS, "int8", "int32"))
    relu = Link("Relu", [draw.values(draw.shape(), dtype)], {})
    if draw.opset < 11:
        return [relu], draw.perhaps(min=draw.choice([-0.5, 0.5]), max=1.5)
    ranges = [(-2, 1), (1, 6)] if draw.is_wide else [(-2, 4)] * 2
    return [relu, *(draw.choice([None, Stored(draw.finite([], dtype, *each))]) for each in ranges)], {}


@surveys("Reshape(Transpose(Reshape(x, inner)), outer)")
def shuffle(draw: Draw) -> Made:
    """As in a pixel or channel shuffle, or the windows of a vision transformer: many axes inside, and few outside."""
    draw.is_deep = draw.is_deep or draw.random() < 0.3
    inner = draw.filled(draw.shape(3))
    order = draw.pick(
        [0, *draw.sample(range(1, len(inner)), len(inner) - 1)], draw.sample(range(len(inner)), len(inner))
    )

    def merged(shape: Shape) -> list[int]:
        cuts = sorted(draw.sample(range(1, len(shape)), draw.randint(0, min(3, len(shape) - 1))))
        return [math.prod(shape[start:end]) for start, end in zip([0, *cuts], [*cuts, len(shape)], strict=True)]

    data, outer = draw.values(merged(inner), draw.dtype()), merged([inner[axis] for axis in order])
    inner, outer = (draw.choice([each, replaced(each, draw.axis(len(each)), -1)]) for each in (inner, outer))
    return [Link("Transpose", [Link("Reshape", [data], {"shape": inner})], {"perm": order})], {"shape": outer}


@surveys("Cast(Cast(x))")
def two_casts(draw: Draw) -> Made:
    source, between = draw.dtype(), draw.dtype(of="T2")
    wanted = draw.choice([source, draw.dtype(of="T1")])
    data = castable(draw, draw.shape(), source, between, wanted)
    return [Link("Cast", [data], {"to": element_type(between)})], {"to": element_type(wanted)}


@surveys("Where(Not(condition), a, b)")
def negated_where(draw: Draw) -> Made:
    condition, *values = link_of(draw, "Where").inputs
    return [Link("Not", [condition], {}), *values], {}


@surveys("Gather(x, NonZero(mask))", "GatherND(x, Transpose(NonZero(mask)))")
def masked_selection(draw: Draw) -> Made:
    shape = draw.filled(draw.shape(1))
    is_along_axis, axis = draw.op_type == "Gather", draw.axis(len(shape))
    mask = draw.mask(
        [shape[axis]] if is_along_axis else shape[: draw.randint(1, len(shape))], draw.pick(0.5, 0.5, 0, 1)
    )
    data, found = draw.values(shape, draw.dtype()), Link("NonZero", [mask], {})
    return (
        ([data, found], {"axis": axis}) if is_along_axis else ([data, Link("Transpose", [found], {"perm": [1, 0]})], {})
    )


@surveys("Concat(Split(x))")
def rejoined(draw: Draw) -> Made:
    split = link_of(draw, "Split")
    parts = [Part(split, number) for number in range(len(split.settings["outputs"]))]
    return draw.pick(parts[::-1], parts, draw.sample(parts, len(parts))), {"axis": split.settings["axis"]}


@surveys("Concat(Slice(x), Slice(x))")
def rolled(draw: Draw) -> Made:
    shape = draw.shape(1)
    axis = draw.axis(len(shape))
    data, cut = draw.values(shape, draw.dtype()), draw.pick(shape[axis] // 2, draw.randint(0, shape[axis]), -1)
    ranges = [{"starts": [start], "ends": [end], "axes": [axis]} for start, end in ((cut, 2**63 - 1), (0, cut))]
    return [Link("Slice", [data], each) for each in ranges], {"axis": axis}


@surveys("Concat(Expand(token, shape), x)")
def prepended(draw: Draw) -> Made:
    shape = draw.shape(1)
    axis = draw.axis(len(shape))
    wanted = replaced(shape, axis, draw.pick(1, 2))
    token = Stored(draw.values([draw.choice([size, 1]) for size in wanted], draw.dtype()))
    return [Link("Expand", [token], {"shape": wanted}), draw.values(shape, draw.dtype())], {"axis": axis}


@surveys("Reshape(Expand(x, sizes), shape)")
def repeated(draw: Draw) -> Made:
    """As grouped attention repeats its keys."""
    shape = draw.filled(draw.shape(2))
    axis = draw.randrange(1, len(shape))
    expanded = Link("Expand", [draw.values(replaced(shape, axis, 1), draw.dtype())], {"shape": shape})
    return [expanded], {
        "shape": [*shape[: axis - 1], draw.choice([-1, shape[axis - 1] * shape[axis]]), *shape[axis + 1 :]]
    }


@surveys("Slice(Slice(x))", "Slice(Concat(a, b))", "Slice(Expand(x, shape))")
def sliced(draw: Draw) -> Made:
    first = link_of(draw, operators_of(draw.formula)[1])
    shape = shape_of_link(draw, first) or [1]
    if first.op_type == "Expand" and not shape_of_link(draw, first):
        first.settings["shape"] = shape
    axis = draw.axis(len(shape))
    start = draw.randrange(shape[axis] or 1)
    settings = {"starts": [start], "ends": [draw.choice([start + 1, shape[axis], 2**63 - 1])], "axes": [axis]}
    return [first], settings | draw.more(steps=[[1], [2]])


def step_in_many_axes(draw: Draw, link: Link, shape: list[int]) -> tuple[Link, list[int]]:
    """Returns a node that reads `link` and keeps its rank, with the shape of its result."""
    axis, order = draw.axis(len(shape)), draw.sample(range(len(shape)), len(shape))
    other, size = Stored(draw.finite(draw.broadcastable(shape))), shape[axis]
    repeats = [1 + (each == axis % len(shape)) for each in range(len(shape))]
    pads, moved = [count - 1 for count in repeats] * 2, Link("Transpose", [link], {"perm": order})
    node, length = draw.choice(
        [
            *[(moved, size)] * 4,
            (Link(draw.choice(["Relu", "Identity", "Neg"]), [link], {}), size),
            (Link(draw.choice(["Add", "Mul"]), [link, other], {}), size),
            (Link("Softmax", [link], {"axis": axis}), size),
            (Link(draw.choice(["ReduceSum", "ReduceMax"]), [link], {"axes": [axis]}), 1),
            (Link("Slice", [link], {"starts": [-1], "ends": [9], "axes": [axis]}), 1),
            (Link("Gather", [link, Stored(np.array([0, -1], np.int64))], {"axis": axis}), 2),
            (Link("Concat", [link, draw.finite(shape)], {"axis": axis}), 2 * size),
            (Link("Tile", [link], {"repeats": repeats}), 2 * size),
            (Link("Expand", [link], {"shape": [max(size, 2) if count > 1 else 1 for count in repeats]}), max(size, 2)),
            (Link("Pad", [link], {"pads": pads}), size + 2),
        ]
    )
    result = [shape[each] for each in order] if node is moved else [*shape]
    result[axis] = result[axis] if node is moved else length
    return node, result


@makes("Reshape(...)")
def through_many_axes(draw: Draw) -> Made:
    draw.since(13)
    shape = [draw.choice([1, 2, 2, 3]) for _ in range(draw.choice([5, 6, 7, 9, 9]))]
    target = [draw.choice([0, -1, shape[0]]), *shape[1:]]
    link = Link("Reshape", [draw.finite([shape[0], math.prod(shape[1:3]), math.prod(shape[3:])])], {"shape": target})
    for _ in range(draw.randint(1, 3)):
        link, shape = step_in_many_axes(draw, link, shape)
    return [link], {"shape": [-1, shape[-1]]}
