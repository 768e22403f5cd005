"""Makers of short chains of arithmetic that exporters write and optimizers fuse."""

import math
from typing import Any

import numpy as np

from bisect_ort.generator.cases import link_of, shape_of_link
from bisect_ort.generator.draw import (
    FLOATS,
    Draw,
    Fixed,
    Link,
    Made,
    Shape,
    Stored,
    surveys,
)
from bisect_ort.generator.elementwise import signed
from bisect_ort.generator.quantized import byte_types, quantized, scale_and_zero
from bisect_ort.generator.surveyed import with_fixed_axes
from bisect_ort.generator.wide_draw import operators_of
from bisect_ort.graph import operator_groups as groups
from bisect_ort.graph.case import Array

_CALLS = {
    "Conv": "Conv(x, w)",
    "ConvTranspose": "ConvTranspose(x, w)",
    "Gemm": "Gemm(a, b)",
    "MatMul": "MatMul(a, b)",
    "Add": "Add(a, b)",
}
_ACTIVATED = {
    "Conv": ("Relu", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid", "HardSwish", "Clip", "Elu", "Softplus"),
    "ConvTranspose": ("Relu", "LeakyRelu", "Sigmoid", "Tanh"),
    "Gemm": ("Relu", "LeakyRelu", "Sigmoid", "Tanh", "Softmax"),
    "MatMul": ("Relu", "Sigmoid", "Gelu", "Softmax"),
    "Add": ("Relu", "LeakyRelu", "Sigmoid", "Clip"),
    "BatchNormalization": ("Relu", "LeakyRelu", "Sigmoid"),
    "InstanceNormalization": ("Relu", "LeakyRelu"),
    "LayerNormalization": ("Relu", "Gelu"),
}
_QUANTIZED = (
    "Add",
    "Mul",
    "MatMul",
    "Gemm",
    "Conv",
    "Sigmoid",
    "Softmax",
    "AveragePool",
    "MaxPool",
    "Concat",
    "Transpose",
)


def _first(draw: Draw, op_type: str) -> Link:
    """Returns a node with one output, in a float type."""
    draw.dtype(among=FLOATS)
    link = link_of(draw, op_type)
    for name in ("outputs", "training_mode", "storage_order"):
        link.settings.pop(name, None)
    return link


def _node(op_type: str, *inputs: Any, **settings: Any) -> Link:
    return Link(op_type, list(inputs), settings)


def _number(draw: Draw, value: float) -> Fixed:
    return Fixed(np.array(value, draw.dtype()))


def _real(draw: Draw, shape: Shape) -> Array:
    return draw.values(shape, draw.dtype(among=FLOATS))


@surveys(*(f"{last}({_CALLS.get(first, f'{first}(x)')})" for first, lasts in _ACTIVATED.items() for last in lasts))
def activated(draw: Draw) -> Made:
    first = _first(draw, operators_of(draw.formula)[1])
    if draw.op_type == "Softmax":
        first.inputs[0] = np.atleast_2d(first.inputs[0])  # so that the result has an axis
        return [first], {"axis": len(shape_of_link(draw, first)) - 1}
    last = link_of(draw, draw.op_type)
    return [first, *last.inputs[1:]], last.settings


@surveys("BatchNormalization(Conv(x, w))", "BatchNormalization(ConvTranspose(x, w))")
def normalized_conv(draw: Draw) -> Made:
    conv = _first(draw, operators_of(draw.formula)[1])
    weights = draw.finite([4, shape_of_link(draw, conv)[1]], draw.dtype(), low=0.5)
    return [conv, *weights], draw.more(epsilon=[1e-3, 0.1])


def _with_operand(draw: Draw, first: Link) -> list[Any]:
    """Returns a link and a second operand for it: a number, one for each channel or column, or a residual."""
    shape = shape_of_link(draw, first)
    bias = [shape[1], *[1] * (len(shape) - 2)] if first.op_type == "Conv" else shape[-1:]
    sizes = draw.pick(bias if draw.op_type in ("Add", "Relu") else [], bias, shape, [])
    operand = signed(draw, sizes, draw.dtype(), 0.5, 4)
    return [first, operand if sizes == shape else Stored(operand)][:: 1 if draw.op_type == "Div" else draw.pick(1, -1)]


@surveys("Add(Conv(x, w), b)", "Mul(Conv(x, w), b)", *(f"{each}(MatMul(a, b), c)" for each in ("Add", "Mul", "Div")))
def scaled_or_shifted(draw: Draw) -> Made:
    return _with_operand(draw, _first(draw, operators_of(draw.formula)[1])), {}


@surveys("Relu(Add(Conv(x, w), b))", "Relu(Add(MatMul(a, b), c))")
def shifted_and_activated(draw: Draw) -> Made:
    return [Link("Add", _with_operand(draw, _first(draw, operators_of(draw.formula)[2])), {})], {}


@surveys("Conv(Pad(x), w)", "MaxPool(Pad(x))", "AveragePool(Pad(x))")
def padded_window(draw: Draw) -> Made:
    last = _first(draw, draw.op_type)
    last.settings.pop("ceil_mode", None)  # it was drawn for the sizes without the pads
    data, *weights = last.inputs
    mode = (
        "constant" if not data.size or min(data.shape[2:]) < 3 else draw.pick("constant", "constant", "reflect", "edge")
    )
    widths = [[0, 0, *(draw.pick(1, 0, 2) for _ in data.shape[2:])] for _ in "ab"]
    return [_node("Pad", data, pads=widths[0] + widths[1], mode=mode), *weights], last.settings


@surveys("MatMul(Transpose(a), b)", "MatMul(a, Transpose(b))")
def transposed_product(draw: Draw) -> Made:
    inputs, side = _first(draw, "MatMul").inputs, int("Transpose(b)" in draw.formula)
    array = inputs[side].array if isinstance(inputs[side], Stored) else inputs[side]
    axes = list(range(array.ndim))
    order = draw.pick([*axes[:-2], *axes[-2:][::-1]], draw.sample(axes, len(axes)))
    inputs[side] = _node("Transpose", array.transpose([order.index(axis) for axis in axes]).copy(), perm=order)
    return inputs, {}


@surveys("Mul(x, Sigmoid(x))", "Mul(x, HardSigmoid(x))", "Mul(x, Tanh(Softplus(x)))", "Mul(x, Sigmoid(Mul(x, alpha)))")
def self_gated(draw: Draw) -> Made:
    data = _real(draw, draw.shape())
    gate: Any = data
    for op_type in operators_of(draw.formula)[:0:-1]:
        others = [_number(draw, draw.pick(1.702, 0.5))] * (op_type == "Mul")
        gate = Link(op_type, [gate, *others], {"alpha": draw.pick(1 / 6, 0.2)} if op_type == "HardSigmoid" else {})
    return [data, gate][:: draw.pick(1, -1)], {}


@surveys(
    "Mul(Mul(x, Add(Erf(Div(x, root)), one)), half)",
    "Mul(Mul(x, Add(Tanh(Mul(Add(x, Mul(Pow(x, three), c)), d)), one)), half)",
)
def gelu_pattern(draw: Draw) -> Made:
    data = _real(draw, draw.shape())
    if "Erf" in draw.formula:
        curve = _node("Erf", _node("Div", data, _number(draw, math.sqrt(2))))
    else:
        cubic = _node("Add", data, _node("Mul", _node("Pow", data, _number(draw, 3)), _number(draw, 0.044715)))
        curve = _node("Tanh", _node("Mul", cubic, _number(draw, math.sqrt(2 / math.pi))))
    gate, half = _node("Add", curve, _number(draw, 1)), _number(draw, 0.5)
    return draw.choice([[_node("Mul", data, gate), half], [_node("Mul", data, half), gate]]), {}


@surveys(
    "Add(Mul(Div(Sub(x, ReduceMean(x)), Sqrt(Add(ReduceMean(Pow(centered, two)), epsilon))), scale), bias)",
    "Mul(Div(x, Sqrt(Add(ReduceMean(Pow(x, two)), epsilon))), scale)",
)
def norm_pattern(draw: Draw) -> Made:
    shape = [*draw.shape(1, 3, 8), draw.length()]
    data: Any = _real(draw, shape)
    axes, is_centered = [len(shape) - 1 if draw.opset < 11 else draw.pick(-1, len(shape) - 1)], draw.op_type == "Add"
    if is_centered:
        data = _node("Sub", data, with_fixed_axes(draw, "ReduceMean", data, axes))
    variance = with_fixed_axes(draw, "ReduceMean", _node("Pow", data, _number(draw, 2)), axes)
    root = _node("Sqrt", _node("Add", variance, _number(draw, draw.pick(1e-5, 1e-6, 1e-3))))
    scale, bias = (Stored(draw.finite(shape[-1:], draw.dtype())) for _ in "ab")
    scaled = [_node("Div", data, root), scale]
    return [_node("Mul", *scaled), bias] if is_centered else scaled, {}


@surveys("LayerNormalization(Add(a, b))")
def residual_norm(draw: Draw) -> Made:
    last = _first(draw, "LayerNormalization")
    data, *weights = last.inputs
    return [_node("Add", data, _real(draw, draw.broadcastable(data.shape))), *weights], last.settings


@surveys("MatMul(Softmax(Add(Mul(MatMul(q, Transpose(k)), scale), mask)), v)")
def attention_pattern(draw: Draw) -> Made:
    length, width, dtype = draw.count(), draw.count(), draw.dtype(among=FLOATS)
    keys, batch = draw.pick(length, draw.length()), draw.shape(1, 2, 7)
    query, key, value = (draw.finite([*batch, rows, width], dtype) for rows in (length, keys, keys))
    last = len(batch) + 1
    scores = _node("MatMul", query, _node("Transpose", key, perm=[*range(last - 1), last, last - 1]))
    hidden = draw.mask([*draw.broadcastable(batch), draw.choice([1, length]), keys], 0.3) & (np.arange(keys) > 0)
    mask = np.where(hidden, draw.pick(-10_000, -100), 0).astype(dtype)
    masked = _node("Add", _node("Mul", scores, _number(draw, 1 / math.sqrt(width))), mask)
    return [_node("Softmax", masked, axis=last if draw.opset < 11 else -1), value], {}


@surveys(*(f"QuantizeLinear({each}(DequantizeLinear(x)))" for each in _QUANTIZED))
def between_quantizers(draw: Draw) -> Made:
    """The operator's float operands are dequantized, and its result is quantized, as static quantization leaves it."""
    draw.dtype(among=["float32"])
    link, (activations, weights) = _first(draw, operators_of(draw.formula)[1]), byte_types(draw)
    is_product = link.op_type in ("Conv", "Gemm", "MatMul")
    scales: list[tuple[Array, Array]] = []
    for position, operand in enumerate(link.inputs):
        shape = (operand.array if isinstance(operand, Stored) else operand).shape
        is_weight = is_product and position > 0
        data, scale, zero = quantized(draw, shape, weights if is_weight else activations)
        if is_product and position == 2:  # a bias has the scale of the products
            data, scale, zero = (
                draw.values(shape, "int32"),
                np.asarray(scales[0][0] * scales[1][0]),
                np.array(0, np.int32),
            )
        scales.append((scale, zero))
        link.inputs[position] = _node(
            "DequantizeLinear", Stored(data) if is_weight else data, Fixed(scale), Fixed(zero)
        )
    scale, zero = (
        scales[0]
        if link.op_type in groups.SELECTING and draw.pick(True, False)
        else scale_and_zero(draw, [], activations)
    )
    factor = 1 / 64 if link.op_type in ("Sigmoid", "Softmax") else 32 if is_product or link.op_type == "Mul" else 1
    return [link, Fixed(np.asarray(scale * factor, np.float32)), Fixed(zero)], {}
