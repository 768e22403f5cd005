"""Makers of operators that work element by element."""

import numpy as np
from numpy.typing import DTypeLike

from bisect_ort.generator.draw import (
    ANY,
    FLOATS,
    INDICES,
    NUMBERS,
    Draw,
    Made,
    Shape,
    Stored,
    element_type,
    makes,
    runtime,
    surveys,
)
from bisect_ort.graph import operator_groups as groups
from bisect_ort.graph.case import Array

# Where an operator is defined and well conditioned. A value between the bounds may take either sign.
_SYMMETRIC = {"Asin": (0, 0.98), "Acos": (0, 0.98), "Atanh": (0, 0.95), "Tan": (0, 1.4), "Reciprocal": (0.1, 8)}
_SYMMETRIC |= dict.fromkeys(("Exp", "Sinh", "Cosh"), (0, 8))
_RANGES = {"Sqrt": (0, 50), "Log": (0.05, 50), "Acosh": (1.05, 50)}


def signed(draw: Draw, shape: Shape, dtype: DTypeLike, low: float, high: float) -> Array:
    """Returns values with magnitudes between the bounds, and either sign if the type has one."""
    values = draw.finite(shape, dtype, low, high)
    return values if values.dtype.kind == "u" else np.where(draw.mask(shape), -values, values)


@makes("Add", "Sub", "Mul", "Max", "Min", "Sum", "Mean", "Less", "Equal", "Where", "PRelu")
@surveys("Div", "Mod", "Greater", "GreaterOrEqual", "LessOrEqual")
def broadcasting(draw: Draw) -> Made:
    op_type, shape = draw.op_type, draw.shape()
    usual = FLOATS if op_type in ("Sum", "Mean", "PRelu") else (*NUMBERS, "bool") if op_type == "Equal" else NUMBERS
    dtype = draw.dtype(usual, of=int(op_type == "Where"))
    is_variadic = op_type in ("Max", "Min", "Sum", "Mean")
    shapes = [draw.broadcastable(shape) for _ in range(draw.vary(draw.randint(1, 5), 2) if is_variadic else 2)]
    if draw.is_wide and is_variadic and draw.opset < 8:  # they did not broadcast yet
        shapes = [shape for _ in shapes]
    inputs = [draw.values(each, dtype) for each in ([shape, shapes[0]] if op_type == "PRelu" else shapes)]
    if op_type in ("Div", "Mod"):
        inputs = [signed(draw, shapes[0], dtype, 0, 40), signed(draw, shapes[1], dtype, 1, 7)]
    elif draw.is_wide and op_type == "Sub" and inputs[0].dtype.kind == "u":
        inputs[0] += 5
    elif draw.is_wide and op_type in groups.COMPARISONS and dtype in FLOATS:  # so that some are equal
        inputs = [np.asarray(each.round()) for each in inputs]
    settings = {"fmod": int(dtype in FLOATS or draw.pick(0, 1))} if op_type == "Mod" else {}
    return [draw.values(draw.broadcastable(shape), "bool")] * (op_type == "Where") + inputs, settings


@makes(
    "Tanh", "Sigmoid", "Softplus", "Softsign", "Relu", "Elu", "Selu", "HardSigmoid", "HardSwish", "Mish", "LeakyRelu"
)
def activation(draw: Draw) -> Made:
    has_alpha = draw.op_type in ("Elu", "Selu", "HardSigmoid", "LeakyRelu")
    settings = draw.perhaps(alpha=draw.vary(0.3, 0.1, 1 / 6, 1.5)) if has_alpha else {}
    settings |= draw.more(beta=[0.2, 0.6], gamma=[0.8, 3.0])
    shape, dtype, size = draw.shape(), draw.dtype(FLOATS), draw.choice([2, 100])
    if draw.is_wide and dtype == "float16" and draw.op_type == "Softplus":  # ONNX defines it by an exponential
        size = 2
    return [draw.values(shape, dtype, size)], settings


@makes("Celu", "ThresholdedRelu", "Shrink", "Swish")
def activation_with_threshold(draw: Draw) -> Made:
    if draw.op_type == "Shrink":
        settings = draw.perhaps(lambd=draw.vary(1.5, 1.0, 3.0), bias=draw.vary(0.5, 1.0))
    else:
        settings = {"alpha": draw.vary(draw.choice([0.1, 0.5, 2.0]), 1.0)}
    data = draw.values(draw.shape(), draw.dtype(() if draw.op_type == "Celu" else FLOATS))
    return [data], settings | ({"bias": 1.0} if "bias" in settings and data.dtype.kind != "f" else {})


@makes("Asinh", "Atanh", "Sinh", "Erf")
@surveys(*_SYMMETRIC, *_RANGES, "Abs", "Neg", "Floor", "Ceil", "Erf", "Sin", "Cos", "Atan", "Asinh")
@surveys("Not", "BitwiseNot", "Identity", "IsInf", "Size", "NonZero")
def function(draw: Draw) -> Made:
    shape, dtype = draw.shape(int(draw.op_type == "NonZero")), draw.dtype(among=FLOATS * (draw.op_type == "Erf"))
    if draw.op_type in _SYMMETRIC:
        return [signed(draw, shape, dtype, *_SYMMETRIC[draw.op_type])], {}
    if draw.op_type in _RANGES:
        return [draw.finite(shape, dtype, *_RANGES[draw.op_type])], {}
    data = draw.values(shape, dtype, 20)
    if draw.op_type == "NonZero":
        data[draw.mask(shape, draw.pick(0.5, 0.5, 0, 1))] = 0
    return [data], draw.more(detect_negative=[0], detect_positive=[0])


@makes("Gelu", *runtime("Gelu", "BiasGelu", "FastGelu", "QuickGelu"))
def gelu(draw: Draw) -> Made:
    shape = [*draw.shape(draw.vary(1, 0), draw.vary(2, 4), 8), draw.length(3)]
    data = draw.values(shape, draw.dtype(FLOATS))
    if not draw.domain:
        return [data], draw.perhaps(approximate="tanh")
    has_bias = draw.op_type == "BiasGelu" or (draw.op_type == "FastGelu" and draw.flag())
    inputs = [data] + [draw.finite(shape[-1:], data.dtype)] * has_bias
    return inputs, draw.perhaps(alpha=draw.vary(1.5, 1.0, 1.702)) if draw.op_type == "QuickGelu" else {}


@makes("Sign", "Round", "IsNaN")
def sign_or_round(draw: Draw) -> Made:
    draw.prefer(11)
    dtype = draw.dtype(NUMBERS if draw.op_type == "Sign" else FLOATS)
    values = draw.values(draw.shape(), dtype)
    return [np.asarray(np.round(2 * values) / 2, dtype) if draw.op_type == "Round" and draw.flag() else values], {}


@makes("Xor", "Or")
@surveys("And")
def logic(draw: Draw) -> Made:
    shape = draw.shape()
    return [draw.values(draw.broadcastable(shape), "bool") for _ in range(2)], {}


@surveys("BitwiseAnd", "BitwiseOr", "BitwiseXor")
def bitwise(draw: Draw) -> Made:
    shape = draw.shape()
    return [signed(draw, draw.broadcastable(shape), draw.dtype(), 0, 127) for _ in "ab"], {}


@makes("Pow")
def power(draw: Draw) -> Made:
    dtype = draw.dtype(FLOATS)
    base = draw.values(draw.shape(), dtype)
    exponent = np.full([1] * draw.flag(), draw.choice([1, 2, 3, 0.5]), dtype)
    if draw.is_wide:
        if not draw.is_plain and draw.flag():
            other = draw.dtype(of=1) if draw.opset >= 12 and draw.flag() else dtype
            low = -2 if dtype in FLOATS else 0
            exponent = draw.finite(draw.broadcastable(base.shape), other, low, 4)
            exponent = exponent if dtype in FLOATS else np.asarray(exponent.round())
        if (exponent % 1).any() or (exponent <= 0).any():
            base = draw.finite(base.shape, dtype, 0.5 if dtype in FLOATS else 1, 6)
        return [base, draw.choice([exponent, Stored(exponent)])], {}
    if draw.opset < 12 or draw.flag():
        return [base, Stored(exponent)], {}
    base = draw.choice([base, draw.finite(base.shape, draw.choice(INDICES), 1, 6)])
    exponent = draw.finite(draw.broadcastable(base.shape), draw.choice([*FLOATS, *INDICES]), 0, 4)
    return [base, draw.choice([exponent, Stored(exponent)])], {}


@makes("BitShift")
def bit_shift(draw: Draw) -> Made:
    shape, dtype = draw.shape(), draw.dtype(["uint8", "uint16", "uint32"])
    largest, furthest = (16, 5) if draw.is_wide and dtype == "uint8" else (255, 8)  # so that no bit is lost
    inputs = [draw.finite(shape, dtype, 0, largest), draw.finite(draw.broadcastable(shape), dtype, 0, furthest)]
    return inputs, {"direction": draw.choice(["LEFT", "RIGHT"])}


@makes("Clip")
def clip(draw: Draw) -> Made:
    dtype = draw.dtype(NUMBERS)
    if draw.opset < 11:
        data = draw.values(draw.shape(), draw.dtype(FLOATS))
        return [data], draw.perhaps(min=draw.vary(-0.5, 0.0), max=draw.vary(1.5, 6.0))
    data = draw.values(draw.shape(), dtype)
    if draw.is_plain:
        return [data, np.array(0, dtype), np.array(draw.choice([1, 6]), dtype)], {}
    bounds = [draw.choice([None, draw.finite([], dtype, draw.vary(0, -3), 4)]) for _ in "ab"]
    if draw.is_wide and bounds[0] is not None and bounds[1] is not None and bounds[0] > bounds[1]:
        bounds.reverse()
    return [data, *bounds], {}


def castable(draw: Draw, shape: Shape, source: str, *wanted: str) -> Array:
    """Returns values that are in the range of all the types."""
    values = draw.values(shape, source)
    return np.asarray(abs(values)) if any(np.dtype(each).kind == "u" for each in wanted) else values


@makes("Cast")
@surveys("CastLike")
def cast(draw: Draw) -> Made:
    source, wanted = draw.dtype(ANY), draw.dtype(["bool", "float16", "float64", "int32"], of="T2")
    draw.may_be_odd &= wanted != "int32"  # that is undefined
    data = castable(draw, draw.shape(), source, wanted)
    if draw.op_type == "CastLike":
        return [data, draw.values(draw.shape(0, 2), wanted)], {}
    return [data], {"to": element_type(wanted)}


@surveys("BitCast")
def bit_cast(draw: Draw) -> Made:
    data = draw.values(draw.shape(), draw.dtype())
    return [data], {"to": element_type(f"{draw.choice('iu')}{data.itemsize}")}
