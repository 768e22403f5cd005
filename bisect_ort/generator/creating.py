"""Makers of operators that create tensors, random ones too."""

import numpy as np
from onnx import numpy_helper

from bisect_ort.generator.draw import (
    FLOATS,
    INDICES,
    Draw,
    Fixed,
    Link,
    Made,
    Settings,
    Stored,
    element_type,
    surveys,
)
from bisect_ort.generator.moving import indices_into


@surveys("Constant")
def constant(draw: Draw) -> Made:
    """The constant is added to an input, as a model needs one."""
    dtype = draw.dtype(of="T", among=(*FLOATS, *INDICES) if draw.opset >= 9 else FLOATS)
    array = draw.values(draw.shape(), dtype)
    settings = Settings(value=numpy_helper.from_array(array))
    if draw.opset >= 12 and dtype in ("float32", "int64") and array.ndim < 2 and array.size and draw.pick(False, True):
        settings = {f"value_{dtype[:-2]}{'s' * array.ndim}": array.tolist()}
    other = draw.values(draw.broadcastable(array.shape), dtype)
    return [], settings | {"wrapper": lambda link: Link("Add", [other, link], {})}


@surveys("ConstantOfShape")
def constant_of_shape(draw: Draw) -> Made:
    shape, dtype = draw.shape(), draw.dtype(of="T2")
    sizes = draw.pick(Link("Shape", [draw.values(shape)], {}), np.array(shape, np.int64))
    value = numpy_helper.from_array(draw.values([1], dtype))
    return [sizes], {"value": value} if dtype != "float32" or draw.pick(True, False) else {}


@surveys("Range")
def range_of(draw: Draw) -> Made:
    dtype, count = draw.dtype(), min(draw.size(), 4099)
    start, step = draw.pick(0, 1, -4, 7), draw.pick(1, 2, -1, -3, *[0.25] * (dtype in FLOATS))
    limit = start + step * count - draw.pick(0, step / 2) * (dtype in FLOATS or abs(step) > 1) * bool(count)
    return [Stored(np.array(start, dtype)), np.array(limit).astype(dtype), Stored(np.array(step, dtype))], {}


@surveys("EyeLike")
def eye_like(draw: Draw) -> Made:
    settings = draw.more(k=[-2, -1, 1, 3], dtype=[element_type(draw.dtype(of="T2"))])
    return [draw.values(draw.shape(2, 2), draw.dtype())], settings


@surveys("OneHot")
def one_hot(draw: Draw) -> Made:
    shape, depth = draw.shape(1), draw.count()
    # The CPU provider has few of the triples of types.
    drawn = tuple(draw.dtype(of=each) for each in range(3))
    usual = [
        ("int64", "int64", "float32"),
        ("int64", "int64", "int64"),
        ("float32",) * 3,
        ("int32", "int32", "float32"),
    ]
    types = draw.pick(*usual * 2, drawn)
    indices = np.asarray(
        abs(indices_into(draw, depth, shape)) % depth if "u" in types[0] else indices_into(draw, depth, shape), types[0]
    )
    values = np.array(draw.pick([0, 1], [1, 0], [2, 5])).astype(types[2])
    inputs = [indices, Stored(np.full([1] * draw.flag(), depth, types[1])), Stored(values)]
    return inputs, draw.perhaps(axis=draw.axis(len(shape) + 1))


@surveys("RandomNormal", "RandomUniform", "RandomNormalLike", "RandomUniformLike", "Bernoulli")
def random_numbers(draw: Draw) -> Made:
    shape, dtype = draw.shape(1), draw.dtype(of="T2" if draw.op_type.endswith(("Like", "lli")) else "T", among=FLOATS)
    settings = draw.more(seed=[1.0, 7.0], mean=[1.0, -3.0], scale=[0.5, 2.0], low=[-1.0, 0.5], high=[2.0, 5.0])
    settings |= {"dtype": element_type(dtype)} if dtype != "float32" or draw.flag() else {}
    if draw.op_type in ("RandomNormal", "RandomUniform"):
        return [], settings | {"shape": shape}
    return [draw.finite(shape, draw.dtype(among=FLOATS), low=0)], settings


@surveys("Multinomial")
def multinomial(draw: Draw) -> Made:
    settings = draw.more(seed=[1.0, 7.0], sample_size=[2, 8], dtype=[element_type("int64")])
    return [draw.values(draw.filled(draw.shape(2, 2)), draw.dtype())], settings


@surveys("Dropout")
def dropout(draw: Draw) -> Made:
    """It is never in training mode. Before opset 12, ONNX does not say what the mask then holds."""
    data, ratio = draw.values(draw.shape(), draw.dtype()), draw.choice([0.0, 0.1, 0.5])
    if draw.opset < 12:
        return [data], draw.perhaps(ratio=ratio)
    optional = [draw.choice([None, each]) for each in (Stored(np.array(ratio, np.float32)), Fixed(np.array(False)))]
    return [data, *optional], draw.more(seed=[1, 7], outputs=[["y", "mask"]])
