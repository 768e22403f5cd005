"""Decompose: quantizers and quantized operators, as arithmetic."""

from typing import Any

import numpy as np
from onnx import TensorProto, helper

from bisect_ort.rewrites import sizes
from bisect_ort.rewrites.registry import Results, rewrite
from bisect_ort.rewrites.site import Operand, Site, require

_HELPS_WITH = "attribute:axis attribute:block_size type optional dynamic_shape rank"


def _spread(site: Site, parameter: str, data: str, axis: int) -> str:
    """Casts a scale or a zero point to float32, and shapes it to broadcast against the data."""
    parameter = site.cast(parameter, np.float32)
    if block := site.attribute("block_size"):
        blocks = site.op("Div", sizes.count_to(site, sizes.sizes_of(site, data)[axis]), block)
        return site.op("Gather", parameter, blocks, axis=axis)
    if site.shape(parameter) in ([], [1]):
        return sizes.squeeze(site, parameter, range(site.rank(parameter)))
    if site.rank(parameter) > 1:
        return parameter
    return sizes.along(site, parameter, site.axis(data, axis), site.rank(data))


def dequantized(site: Site, codes: str, scale: str, zero: str, axis: int) -> str:
    require("int" in site.dtype(codes).name, "its quantized values are no integers")
    steps = site.cast(codes, np.float32)
    steps = site.op("Sub", steps, _spread(site, zero, codes, axis)) if zero else steps
    return site.op("Mul", steps, _spread(site, scale, codes, axis))


def _saturated(site: Site, steps: str, zero: Operand | None, dtype: np.dtype[Any]) -> str:
    require(dtype.kind in "iu" and dtype.itemsize <= 2, f"it quantizes to {dtype.name}")
    codes = site.op("Round", steps) if zero is None else site.op("Add", site.op("Round", steps), zero)
    return site.cast(site.op("Clip", codes, min=np.iinfo(dtype).min, max=np.iinfo(dtype).max), dtype)


def _quantized(site: Site, data: str, scale: str, zero: str, axis: int) -> str:
    steps = site.op("Div", site.cast(data, np.float32), _spread(site, scale, data, axis))
    stated = helper.tensor_dtype_to_np_dtype(site.attribute("output_dtype") or TensorProto.UINT8)
    dtype = site.dtype(zero) if zero else stated
    return _saturated(site, steps, _spread(site, zero, data, axis) if zero else None, dtype)


@rewrite("DequantizeLinear", "com.microsoft.DequantizeLinear", helps_with=_HELPS_WITH)
def dequantize_as_arithmetic(site: Site) -> Results:
    """Dequantizes with a cast, a subtraction and a product."""
    result = dequantized(site, site.input(0), site.input(1), site.input(2), site.attribute("axis", 1))
    code = site.attribute("output_dtype")
    return site.cast(result, helper.tensor_dtype_to_np_dtype(code) if code else site.dtype(site.input(1)))


@rewrite("QuantizeLinear", "com.microsoft.QuantizeLinear", helps_with=_HELPS_WITH)
def quantize_as_arithmetic(site: Site) -> Results:
    """Quantizes with a division, rounding and a cast."""
    site.disregard("saturate")  # it concerns only the 8-bit floats
    return _quantized(site, site.input(0), site.input(1), site.input(2), site.attribute("axis", 1))


@rewrite("DynamicQuantizeLinear", helps_with="values")
def dynamic_quantize_as_arithmetic(site: Site) -> Results:
    """Works out the scale and the zero point from the extremes, and quantizes with them."""
    data, codes = site.input(0), np.dtype(np.uint8)
    low = site.op("Min", site.op("ReduceMin", data, keepdims=0), 0)
    span = site.op("Sub", site.op("Max", site.op("ReduceMax", data, keepdims=0), 0), low)
    scale = site.op("Where", site.op("Equal", span, 0), 1, site.op("Div", span, 255))
    zero = _saturated(site, site.op("Div", site.op("Neg", low), scale), None, codes)
    return [_saturated(site, site.op("Div", data, scale), site.cast(zero, np.float32), codes), scale, zero]


@rewrite("QLinearMatMul", "QLinearConv", helps_with="type")
def compute_dequantized(site: Site) -> Results:
    """Dequantizes the inputs, computes in float32, and quantizes the result."""
    left, left_scale, left_zero, right, right_scale, right_zero, scale, zero = site.inputs[:8]
    if site.op_type == "QLinearMatMul":
        left = dequantized(site, left, left_scale, left_zero, axis=-2)
        result = site.op("MatMul", left, dequantized(site, right, right_scale, right_zero, axis=-1))
        return _quantized(site, result, scale, zero, axis=-2)
    inputs = [dequantized(site, left, left_scale, left_zero, 1), dequantized(site, right, right_scale, right_zero, 0)]
    if site.input(8):
        inputs.append(site.op("Mul", site.cast(site.input(8), np.float32), site.op("Mul", left_scale, right_scale)))
    result = site.op("Conv", *inputs, **{each.name: site.attribute(each.name) for each in site.node.attribute})
    return _quantized(site, result, scale, zero, axis=1)


_ON_CODES = ("Add", "Mul", "Sigmoid", "LeakyRelu", "Concat", "AveragePool", "GlobalAveragePool")


@rewrite(*(f"com.microsoft.QLinear{name}" for name in _ON_CODES), helps_with="type rank")
def plain_operator_on_floats(site: Site) -> Results:
    """Dequantizes the inputs, computes with ONNX's operator for floats, and quantizes the result."""
    op_type = site.op_type.removeprefix("QLinear")
    inputs = [site.input(position) for position in range(len(site.inputs) + (2 - len(site.inputs)) % 3)]
    (scale, zero), given = (inputs[:2], inputs[2:]) if op_type == "Concat" else (inputs[-2:], inputs[:-2])
    values = [dequantized(site, given[at], given[at + 1], given[at + 2], axis=0) for at in range(0, len(given), 3)]
    settings = {each.name: site.attribute(each.name) for each in site.node.attribute}
    is_channel_last = settings.pop("channels_last", 0)
    if op_type == "GlobalAveragePool":  # the kernels of ONNX's own refuse an input without channels
        axes = range(2 - is_channel_last, site.rank(values[0]) - is_channel_last)
        result = site.op("ReduceMean", values[0], axes=list(axes))
    elif is_channel_last:
        rank = site.rank(values[0])
        result = site.op(op_type, sizes.transpose(site, values[0], [0, rank - 1, *range(1, rank - 1)]), **settings)
        result = sizes.transpose(site, result, [0, *range(2, rank), 1])
    else:
        result = site.op(op_type, *values, **settings)
    return _quantized(site, result, scale, zero or site.value(np.zeros((), site.dtype(given[0]))), axis=0)


@rewrite("com.microsoft.MatMulIntegerToFloat", "com.microsoft.DynamicQuantizeMatMul", helps_with="type rank optional")
def scaled_product_in_floats(site: Site) -> Results:
    """Dequantizes the factors of an integer product whose result is a float, and multiplies in float32."""
    site.widen_halves()
    if site.op_type == "DynamicQuantizeMatMul":
        left, left_scale, left_zero = site.ops("DynamicQuantizeLinear", sizes.flat(site, site.input(0)), outputs=3)
        left = sizes.reshape(site, left, sizes.sizes_of(site, site.input(0)))
        right, right_scale, right_zero, bias = map(site.input, range(1, 5))
    else:
        left, right, left_scale, right_scale, left_zero, right_zero, bias = map(site.input, range(7))
    left = dequantized(site, left, left_scale, left_zero, axis=-1)
    result = site.op("MatMul", left, dequantized(site, right, right_scale, right_zero, axis=-1))
    return site.op("Add", result, bias) if bias else result


def centred_factors(site: Site, dtype: Any) -> list[str]:
    """Returns the two factors of a MatMulInteger or a ConvInteger in this type, less their zero points."""
    factors = []
    for position in range(2):
        factor, zero = site.cast(site.input(position), dtype), site.input(position + 2)
        if zero and site.rank(zero) == 1 and site.op_type == "ConvInteger":  # one for each filter
            zero = sizes.along(site, zero, 0, site.rank(site.input(1)))
        elif zero and position == 0 and site.rank(zero) == 1 and site.rank(factor) > 1:  # one for each row
            zero = sizes.unsqueeze(site, zero, [1])
        factors.append(site.op("Sub", factor, site.cast(zero, dtype)) if zero else factor)
    return factors


@rewrite("MatMulInteger", helps_with="type")
def integer_product_in_int32(site: Site) -> Results:
    """Subtracts the zero points, and multiplies in int32."""
    return site.op("MatMul", *centred_factors(site, np.int32))
