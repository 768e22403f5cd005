"""Makers of quantizers and quantized operators."""

import math

import numpy as np
from numpy.typing import DTypeLike

from bisect_ort.generator.draw import Draw, Made, Shape, Stored, makes
from bisect_ort.graph import operator_groups as groups
from bisect_ort.graph.case import Array


def scale_and_zero(draw: Draw, shape: Shape, dtype: DTypeLike) -> list[Array]:
    return [draw.finite(shape, low=0.05, high=0.5), draw.values(shape, dtype)]


@makes(*groups.QUANTIZERS, *(f"com.microsoft.{name}" for name in groups.QUANTIZERS))
def quantizer(draw: Draw) -> Made:
    draw.since(13)
    shape, dtype = draw.shape(1), draw.choice(["int8", "uint8", *["int16"] * (draw.opset >= 21)])
    axis, settings = draw.axis(len(shape)), {}
    sizes = draw.choice([[], [shape[axis]]])
    if draw.opset >= 21 and not draw.domain and draw.flag():
        settings["block_size"] = 2
        sizes = [math.ceil(size / 2) if each == axis % len(shape) else size for each, size in enumerate(shape)]
    data = draw.finite(shape, low=-40, high=40) if draw.op_type == "QuantizeLinear" else draw.values(shape, dtype)
    return [data, *scale_and_zero(draw, sizes, dtype)[: 1 + draw.flag()]], settings | (
        {} if axis == 1 and draw.flag() else {"axis": axis}
    )


@makes("DynamicQuantizeLinear")
def dynamic_quantizer(draw: Draw) -> Made:
    data = draw.finite([size + 1 for size in draw.shape()], low=draw.choice([-3, 0]), high=draw.choice([0, 2]))
    return [data], {"outputs": ["y", "scale", "zero"]}


@makes("QLinearMatMul", "QLinearConv", "MatMulInteger")
def quantized_product(draw: Draw) -> Made:
    is_conv = draw.op_type == "QLinearConv"
    shapes = ([1, 2, 4, 4], [3, 2, 2, 2]) if is_conv else ([*draw.shape(0, 2), 2, 4], [4, 3])
    left, right = ([draw.values(shape, "uint8"), *scale_and_zero(draw, [], "uint8")] for shape in shapes)
    if draw.flag():
        right[1:] = draw.finite([3], low=0.05, high=0.5), np.full(3, 2, np.uint8)
    if draw.op_type == "MatMulInteger":
        return [left[0], right[0], left[2], right[2]][: draw.randint(2, 4)], {}
    bias = [Stored(draw.values([3], "int32"))] * (is_conv and draw.flag())
    return [*left, *right, *scale_and_zero(draw, [], "uint8"), *bias], {"pads": [1, 0, 1, 1]} if is_conv else {}
