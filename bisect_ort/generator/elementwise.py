"""Makers of operators that work element by element."""

import numpy as np
from onnx import helper

from bisect_ort.generator.draw import ANY, FLOATS, NUMBERS, Draw, Made, Stored, makes


@makes("Add", "Sub", "Mul", "Max", "Min", "Sum", "Mean", "Less", "Equal", "Where", "PRelu")
def broadcasting(draw: Draw) -> Made:
    shape, dtype = draw.shape(), draw.choice(FLOATS if draw.op_type in ("Sum", "Mean", "PRelu") else NUMBERS)
    count = draw.randint(1, 5) if draw.op_type in ("Max", "Min", "Sum", "Mean") else 2
    shapes = [draw.broadcastable(shape) for _ in range(count)]
    inputs = [draw.values(each, dtype) for each in ([shape, shapes[0]] if draw.op_type == "PRelu" else shapes)]
    return [draw.values(draw.broadcastable(shape), "bool")] * (draw.op_type == "Where") + inputs, {}


@makes(
    "Tanh", "Sigmoid", "Softplus", "Softsign", "Relu", "Elu", "Selu", "HardSigmoid", "HardSwish", "Mish", "LeakyRelu"
)
def activation(draw: Draw) -> Made:
    settings = draw.perhaps(alpha=0.3) if draw.op_type in ("Elu", "Selu", "HardSigmoid", "LeakyRelu") else {}
    return [draw.values(draw.shape(), draw.choice(FLOATS), draw.choice([2, 100]))], settings


@makes("Celu", "ThresholdedRelu", "Shrink", "Swish")
def activation_with_threshold(draw: Draw) -> Made:
    settings = (
        draw.perhaps(lambd=1.5, bias=0.5) if draw.op_type == "Shrink" else {"alpha": draw.choice([0.1, 0.5, 2.0])}
    )
    return [draw.values(draw.shape(), "float32" if draw.op_type == "Celu" else draw.choice(FLOATS))], settings


@makes("Gelu", *(f"com.microsoft.{name}" for name in ("Gelu", "BiasGelu", "FastGelu", "QuickGelu")))
def gelu(draw: Draw) -> Made:
    data = draw.values([*draw.shape(1, 2), 3], draw.choice(FLOATS))
    if not draw.domain:
        return [data], draw.perhaps(approximate="tanh")
    has_bias = draw.op_type == "BiasGelu" or (draw.op_type == "FastGelu" and draw.flag())
    return [data] + [draw.finite([3], data.dtype)] * has_bias, draw.perhaps(
        alpha=1.5
    ) if draw.op_type == "QuickGelu" else {}


@makes("Sign", "Round", "IsNaN")
def sign_or_round(draw: Draw) -> Made:
    draw.since(11)
    dtype = draw.choice(NUMBERS if draw.op_type == "Sign" else FLOATS)
    values = draw.values(draw.shape(), dtype)
    return [np.asarray(np.round(2 * values) / 2, dtype) if draw.op_type == "Round" and draw.flag() else values], {}


@makes("Xor", "Or")
def logic(draw: Draw) -> Made:
    shape = draw.shape()
    return [draw.values(draw.broadcastable(shape), "bool") for _ in range(2)], {}


@makes("Pow")
def power(draw: Draw) -> Made:
    dtype = draw.choice(FLOATS)
    base = draw.values(draw.shape(), dtype)
    exponent = np.full([1] * draw.flag(), draw.choice([1, 2, 3, 0.5]), dtype)
    if draw.opset < 12 or draw.flag():
        return [base, Stored(exponent)], {}
    base = draw.choice([base, draw.finite(base.shape, draw.choice(["int32", "int64"]), 1, 6)])
    exponent = draw.finite(draw.broadcastable(base.shape), draw.choice([*FLOATS, "int32", "int64"]), 0, 4)
    return [base, draw.choice([exponent, Stored(exponent)])], {}


@makes("BitShift")
def bit_shift(draw: Draw) -> Made:
    shape, dtype = draw.shape(), draw.choice(["uint8", "uint16", "uint32"])
    inputs = [draw.finite(shape, dtype, 0, 255), draw.finite(draw.broadcastable(shape), dtype, 0, 8)]
    return inputs, {"direction": draw.choice(["LEFT", "RIGHT"])}


@makes("Clip")
def clip(draw: Draw) -> Made:
    dtype = draw.choice(NUMBERS)
    if draw.opset < 11:
        return [draw.values(draw.shape(), draw.choice(FLOATS))], draw.perhaps(min=-0.5, max=1.5)
    return [draw.values(draw.shape(), dtype), *(draw.choice([None, draw.finite([], dtype, 0, 4)]) for _ in "ab")], {}


@makes("Cast")
def cast(draw: Draw) -> Made:
    source, wanted = draw.choice(ANY), draw.choice(["bool", "float16", "float64", "int32"])
    draw.may_be_odd &= wanted != "int32"  # that is undefined
    return [draw.values(draw.shape(), source)], {"to": helper.np_dtype_to_tensor_dtype(np.dtype(wanted))}
