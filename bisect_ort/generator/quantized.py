"""Makers of quantizers and quantized operators."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from bisect_ort.generator.draw import (
    BYTES,
    Draw,
    Fixed,
    Made,
    Shape,
    Stored,
    makes,
    replaced,
    runtime,
    surveys,
)
from bisect_ort.generator.moving import indices_into
from bisect_ort.generator.windows import window
from bisect_ort.graph import operator_groups as groups
from bisect_ort.graph.case import Array


def scale_and_zero(draw: Draw, shape: Shape, dtype: DTypeLike) -> list[Array]:
    scale, zero = draw.finite(shape, low=0.05, high=0.5), draw.values(shape, dtype)
    if draw.is_wide:
        middle = np.full(shape, 128 * (zero.dtype.kind == "u"), dtype)
        zero = np.zeros_like(zero) if zero.dtype == np.int32 else draw.choice([zero, middle, np.zeros_like(zero)])
    return [scale, zero]


def levels(draw: Draw, shape: Shape, dtype: DTypeLike) -> Array:
    """Returns quantized values. They keep to seven bits, since some processors saturate sums of larger products."""
    return (
        draw.finite(shape, dtype, -64, 64 if np.dtype(dtype).kind == "i" else 128)
        if draw.is_wide
        else draw.values(shape, dtype)
    )


def quantized(draw: Draw, shape: Shape, dtype: DTypeLike) -> list[Any]:
    """Returns a tensor with its scale and zero point."""
    return [levels(draw, shape, dtype), *scale_and_zero(draw, [], dtype)]


def byte_types(draw: Draw) -> tuple[str, str]:
    """Returns the types of activations and of weights, in the pairs that quantizers write."""
    left, right = draw.vary(("uint8", "uint8"), ("uint8", "int8"), ("int8", "int8"))
    return left, right


@makes(*groups.QUANTIZERS, *runtime(*groups.QUANTIZERS))
def quantizer(draw: Draw) -> Made:
    draw.prefer(13)
    is_inverse, shape = draw.op_type == "DequantizeLinear", draw.shape(draw.vary(1, 1, 0))
    dtype = draw.choice([*BYTES, *["int16"] * (draw.opset >= 21)])
    dtype = draw.vary(dtype, dtype, dtype, "int32" if is_inverse else dtype, "uint16" if draw.opset >= 21 else dtype)
    axis, settings, sizes = 1, {}, []
    if shape and (draw.opset >= 13 or draw.domain):
        axis = draw.axis(len(shape))
        sizes = draw.choice([[], [shape[axis]]])
    if shape and draw.opset >= 21 and not draw.domain and not draw.is_plain and draw.flag():
        settings["block_size"] = block = draw.vary(2, 3, 16)
        sizes = replaced(shape, axis, math.ceil(shape[axis] / block))
    real = "float16" if draw.opset >= 19 and not draw.domain and draw.vary(False, False, True) else "float32"
    data = levels(draw, shape, dtype) if is_inverse else draw.finite(shape, real, low=-40, high=40)
    scale, zero = scale_and_zero(draw, sizes, dtype)
    inputs = [data, scale.astype(real), zero][: 2 + (draw.flag() or draw.is_plain)]
    return inputs, settings | ({} if axis == 1 and draw.flag() else {"axis": axis})


@makes("DynamicQuantizeLinear")
def dynamic_quantizer(draw: Draw) -> Made:
    shape, low, high = draw.filled(draw.shape()), draw.choice([-3, 0]), draw.choice([0, 2])
    high = high or int(draw.is_wide and not low)  # all zeros have no scale
    return [draw.finite(shape, low=low, high=high)], {"outputs": ["y", "scale", "zero"]}


def _factors(draw: Draw, shapes: Sequence[Shape], columns: int) -> tuple[list[Any], list[Any]]:
    """Returns two quantized tensors. The second may have a scale for each column of the result."""
    left, right = (quantized(draw, shape, dtype) for shape, dtype in zip(shapes, byte_types(draw), strict=True))
    if draw.flag():
        right[1:] = draw.finite([columns], low=0.05, high=0.5), np.full(columns, draw.vary(2, 0), right[0].dtype)
    return left, right


def _result_scale(draw: Draw, dtype: DTypeLike, terms: int) -> list[Array]:
    """Returns a scale and zero point with which few sums of that many products saturate."""
    scale, zero = scale_and_zero(draw, [], dtype)
    return [np.asarray(scale * 8 * max(terms, 1), np.float32) if draw.is_wide else scale, zero]


@makes("QLinearMatMul", "MatMulInteger")
@makes(*runtime("MatMulIntegerToFloat", "DynamicQuantizeMatMul"))
def quantized_matmul(draw: Draw) -> Made:
    rows, inner, columns = draw.extent(2), draw.length(4), draw.length(3)
    shapes = [*draw.shape(0, 2, 7), rows, inner], [inner, columns]
    (left, left_scale, left_zero), (right, right_scale, right_zero) = _factors(draw, shapes, columns)
    if draw.op_type == "MatMulInteger":
        return [left, right, left_zero, right_zero][: draw.randint(2, 4)], {}
    if draw.op_type == "QLinearMatMul":
        return [
            left,
            left_scale,
            left_zero,
            right,
            right_scale,
            right_zero,
            *_result_scale(draw, left.dtype, inner),
        ], {}
    optional = [draw.choice([None, each]) for each in (left_zero, right_zero, draw.finite([columns]))]
    if draw.op_type == "DynamicQuantizeMatMul":
        return [draw.values(left.shape), right, right_scale, *optional[1:]], {}
    return [left, right, left_scale, right_scale, *optional], {}


@makes("QLinearConv")
def quantized_conv(draw: Draw) -> Made:
    spatial, kernel, settings = (
        window(draw, draw.pick(2, 2, 1, 3)) if draw.is_wide else ([4, 4], [2, 2], {"pads": [1, 0, 1, 1]})
    )
    reads, writes = draw.count(2), draw.count(3)
    group, reads, writes = draw.vary((1, reads, writes), (1, reads, writes), (2, reads, writes), (reads, 1, 1))
    shapes = [draw.vary(1, 2), reads * group, *spatial], [writes * group, reads, *kernel]
    left, right = _factors(draw, shapes, writes * group)
    bias = [Stored(draw.values([writes * group], "int32"))] * draw.flag()
    result = _result_scale(draw, left[0].dtype, reads * math.prod(kernel))
    return [*left, *right, *result, *bias], settings | ({"group": group} if draw.is_wide else {})


@surveys("com.microsoft.QGemm")
def quantized_gemm(draw: Draw) -> Made:
    (rows, inner, columns), settings = (
        draw.filled(draw.shape(3, 3)),
        draw.more(transA=[1], transB=[1], alpha=[0.5, 2.0]),
    )
    shapes = [rows, inner][:: -1 if "transA" in settings else 1], [inner, columns][:: -1 if "transB" in settings else 1]
    left, right = _factors(draw, shapes, columns)
    bias = draw.choice([None, draw.values([columns], "int32")])
    return [*left, *right, bias, *_result_scale(draw, left[0].dtype, inner) * draw.pick(1, 0)], settings


@makes(*runtime("QLinearAdd", "QLinearMul", "QLinearWhere"))
def quantized_broadcasting(draw: Draw) -> Made:
    shape, dtype = draw.shape(), draw.choice(BYTES)
    condition = [draw.mask(draw.broadcastable(shape))] * (draw.op_type == "QLinearWhere")
    left, right = (quantized(draw, draw.broadcastable(shape), dtype) for _ in "ab")
    result = _result_scale(draw, dtype, 2) if draw.op_type == "QLinearMul" else scale_and_zero(draw, [], dtype)
    inputs = [*left, *right, *result]
    if condition:  # the CPU provider needs constant scales here
        inputs = [each if position in (0, 3) else Fixed(each) for position, each in enumerate(inputs)]
    return [*condition, *inputs], {}


@makes(*runtime("QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax"))
def quantized_activation(draw: Draw) -> Made:
    shape, dtype = draw.shape(1), draw.choice(BYTES)
    if draw.op_type == "QLinearLeakyRelu":
        return [*quantized(draw, shape, dtype), *scale_and_zero(draw, [], dtype)], draw.more(alpha=[0.1, 0.2])
    share = [np.array(1 / draw.choice([255, 256]), np.float32), np.array(np.iinfo(dtype).min, dtype)]
    settings = {"axis": draw.axis(len(shape)), "opset": draw.pick(13, 11)} if draw.op_type == "QLinearSoftmax" else {}
    return [*quantized(draw, shape, dtype), *share], settings


@makes(*runtime("QLinearAveragePool", "QLinearGlobalAveragePool"))
def quantized_pool(draw: Draw) -> Made:
    (spatial, kernel, settings), dtype = window(draw, draw.pick(2, 2, 1, 3), is_dilated=False), draw.choice(BYTES)
    layout, batch, channels = draw.more(channels_last=[1]), draw.randint(1, 2), draw.length()
    shape = [batch, *spatial, channels] if layout else [batch, channels, *spatial]
    settings |= {"kernel_shape": kernel} | draw.more(ceil_mode=[1], count_include_pad=[1])
    inputs = [*quantized(draw, shape, dtype), *scale_and_zero(draw, [], dtype)]
    return inputs, layout if "Global" in draw.op_type else layout | settings


@makes("com.microsoft.QLinearConcat")
def quantized_concat(draw: Draw) -> Made:
    shape, dtype = draw.shape(1), draw.choice(BYTES)
    axis = draw.axis(len(shape))
    parts = [quantized(draw, replaced(shape, axis, draw.size()), dtype) for _ in range(draw.pick(2, 3, 5))]
    return [*map(Fixed, scale_and_zero(draw, [], dtype)), *(each for part in parts for each in part)], {"axis": axis}


@makes("com.microsoft.QAttention")
def quantized_attention(draw: Draw) -> Made:
    batch, length, heads = draw.randint(1, 2), draw.count(), draw.choice([1, 2, 4])
    hidden = heads * draw.count()
    data, weight = (
        levels(draw, [batch, length, hidden], "uint8"),
        levels(draw, [hidden, 3 * hidden], draw.choice(BYTES)),
    )
    scales = [draw.finite([3 * hidden] * rank, low=0.002, high=0.01) for rank in (0, draw.pick(0, 1))]
    zeros = [draw.values([], data.dtype), np.zeros(scales[1].shape, weight.dtype)] * draw.flag()
    mask = draw.choice([None, draw.finite([batch], "int32", 1, length + 1)])
    inputs = [data, weight, draw.finite([3 * hidden]), *scales, mask, *zeros]
    return inputs, {"num_heads": heads} | draw.more(unidirectional=[1], scale=[0.125, 0.3])


@surveys("com.microsoft.GatherBlockQuantized")
def gather_blocks(draw: Draw) -> Made:
    rows, block, blocks, bits = draw.length(), draw.choice([16, 32, 64]), draw.choice([1, 2, 4]), draw.pick(4, 8)
    data = Fixed(draw.finite([rows, blocks * block * bits // 8], "uint8", 0, 256))
    indices = indices_into(draw, rows, [draw.count() for _ in range(draw.randint(1, 3))], draw.pick("int64", "int32"))
    zeros = draw.choice([None, Fixed(draw.finite([rows, math.ceil(blocks * bits / 8)], "uint8", 0, 256))])
    scales = draw.finite([rows, blocks], draw.dtype(), 0.05, 0.5)
    settings = {"block_size": block, "bits": bits} | draw.more(gather_axis=[0], quantize_axis=[1, -1])
    return [data, indices, Fixed(scales), zeros], settings


def any_bytes(draw: Draw, shape: list[int], dtype: str = "uint8") -> Array:
    return np.asarray(draw.numpy.integers(0, 256, shape)).astype(dtype)


@makes("ConvInteger")
def integer_convolution(draw: Draw) -> Made:
    count, group, channels = draw.randint(1, 3), draw.randint(1, 2), draw.choice([1, 2, 2, 70])
    kernel = [draw.randint(1, 3) for _ in range(count)]
    settings = {"group": group} | draw.perhaps(
        strides=[draw.randint(1, 2) for _ in kernel], dilations=[draw.randint(1, 2) for _ in kernel]
    )
    settings |= draw.choice(
        [
            {},
            {"pads": [draw.randrange(size) for size in 2 * kernel]},
            {"auto_pad": draw.vary("VALID", "SAME_UPPER", "SAME_LOWER")},
        ]
    )
    types = draw.choice([("uint8", "uint8"), ("uint8", "uint8"), ("uint8", "int8"), ("int8", "int8")])
    data = any_bytes(draw, [draw.randint(1, 2), channels * group, *(draw.randint(5, 6) for _ in kernel)], types[0])
    zeros = [draw.choice([None, any_bytes(draw, [], each), Stored(np.zeros((), each))]) for each in types]
    return [data, Stored(any_bytes(draw, [3 * group, channels, *kernel], types[1])), *zeros], settings


@makes("com.microsoft.MatMulNBits")
def packed_product(draw: Draw) -> Made:
    bits, block, columns = draw.choice([4, 4, 4, 8]), draw.choice([16, 32, draw.vary(32, 64, 128)]), draw.count(3)
    inner, dtype = draw.choice([32, 48, 64, 96]), draw.choice(["float32", "float32", "float16"])
    blocks = math.ceil(inner / block)
    packed_zeros = any_bytes(draw, [columns * math.ceil(blocks * bits / 8)])
    zeros = draw.choice([None, None, packed_zeros, packed_zeros, draw.finite([columns * blocks], dtype, 4, 12).round()])
    scales = draw.finite([columns * blocks], dtype, 0.01, 0.05)
    bias = draw.choice([None, draw.finite([columns], dtype)])
    stored = [any_bytes(draw, [columns, blocks, block * bits // 8]), scales, zeros, None, bias]
    settings = {"K": inner, "N": columns, "bits": bits, "block_size": block}
    settings |= {"accuracy_level": 4} if draw.random() < 0.2 else {}
    data = draw.finite([*(size or 1 for size in draw.shape(1, 2)), inner], dtype)
    return [data, *(each if each is None else Stored(each) for each in stored)], settings
