"""Makers of reductions, losses and other operators that work along axes."""

import math

import numpy as np

from bisect_ort.generator.draw import (
    FLOATS,
    INDICES,
    NUMBERS,
    Draw,
    Made,
    Settings,
    Shape,
    makes,
    surveys,
)
from bisect_ort.generator.elementwise import signed
from bisect_ort.graph import operator_groups as groups
from bisect_ort.graph.case import Array

_WITH_A_FINITE_IDENTITY = ("ReduceSum", "ReduceProd", "ReduceL1", "ReduceL2", "ReduceSumSquare")


def factors(draw: Draw, shape: Shape, dtype: str) -> Array:
    """Returns values of which any product is in range: ones, and a few others."""
    values = np.ones(math.prod(shape), dtype)
    few = min(values.size, 8)
    low, high = (0.5, 2) if dtype in FLOATS else (1, 4)
    values[draw.numpy.permutation(values.size)[:few]] = signed(draw, [few], dtype, low, high)
    return values.reshape(shape)


@makes(*groups.REDUCTIONS)
def reduction(draw: Draw) -> Made:
    op_type, shape = draw.op_type, draw.shape()
    # Kernels differ on which of NaN and a number is the greater.
    draw.may_be_odd &= op_type not in ("ReduceMax", "ReduceMin")
    settings = draw.perhaps(keepdims=0, axes=draw.axes(len(shape), 0))
    if draw.is_plain:
        settings = {"keepdims": draw.flag(), "axes": draw.axes(len(shape), 0)}
    if draw.opset >= (13 if draw.is_wide and op_type == "ReduceSum" else 18):
        settings |= draw.perhaps(noop_with_empty_axes=1)
    # ONNX does not say how a logarithm of integers is rounded.
    dtype = draw.dtype(FLOATS if "Log" in op_type else NUMBERS, among=FLOATS * ("Log" in op_type))
    if not draw.is_wide:
        return [draw.values(shape, dtype, 100 if op_type == "ReduceLogSumExp" else 1)], settings
    if op_type not in _WITH_A_FINITE_IDENTITY:
        for axis in settings.get("axes") or range(len(shape)):
            shape[axis] = shape[axis] or 2
    if op_type == "ReduceProd":
        return [factors(draw, shape, dtype)], settings
    size = 0.1 if math.prod(shape) > 10_000 else 1  # the sum must fit float16
    if op_type == "ReduceLogSum":
        return [draw.finite(shape, dtype, size / 10, size)], settings
    return [draw.values(shape, dtype, 20 if op_type == "ReduceLogSumExp" else size)], settings


@makes(*groups.SEARCHES, *groups.SOFTMAXES, "CumSum", "TopK", "LpNormalization")
@surveys("CumProd")
def along_axis(draw: Draw) -> Made:
    op_type, shape = draw.op_type, draw.shape(1)
    axis = draw.axis(len(shape))
    settings, dtype = Settings(axis=axis), draw.dtype(FLOATS)
    if op_type == "CumSum":
        settings["axis"], dtype = draw.vary(draw.choice([axis, [axis]]), axis), draw.dtype(NUMBERS)
    if op_type in (*groups.SEARCHES, "TopK", "Hardmax"):
        draw.prefer(11 if op_type == "Hardmax" else 12)
        draw.may_be_odd, dtype = False, draw.dtype(() if op_type == "Hardmax" else NUMBERS)
        shape[axis] = shape[axis] or 2 * draw.is_wide
    if op_type in groups.SEARCHES:
        settings |= draw.perhaps(keepdims=0, select_last_index=1)
    most = min(shape[axis], draw.vary(2, 1, 5, 300))
    settings |= {
        "CumSum": draw.perhaps(reverse=1, exclusive=1),
        "TopK": ({"K": [most]} if draw.opset >= 10 else {"k": most})
        | {"outputs": ["y", "indices"]}
        | draw.more(largest=[0]),
        "LpNormalization": draw.perhaps(p=1),
        "CumProd": draw.more(reverse=[1], exclusive=[1]),
    }.get(op_type, {})
    if draw.is_wide and op_type == "LpNormalization":  # no norm is zero, or beyond float16
        return [signed(draw, shape, dtype, 0.1, 1)], settings
    return [factors(draw, shape, dtype) if op_type == "CumProd" else draw.values(shape, dtype)], settings


@surveys("Unique")
def unique(draw: Draw) -> Made:
    shape = draw.shape(1)
    settings = draw.perhaps(axis=draw.axis(len(shape)), sorted=0)
    data = draw.values(draw.filled(shape) if "axis" in settings else shape, "uint8") % 4
    outputs = ["y", "indices", "inverse", "counts"][: draw.randint(1, 4)]
    return [data.astype(draw.dtype())], settings | {"outputs": outputs}


@makes("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def loss(draw: Draw) -> Made:
    draw.prefer(13)
    (batch, *others), classes = draw.filled(draw.shape(1, 4, 8)), draw.count(3)
    labels = draw.numpy.integers(0, classes, [batch, *others]).astype(draw.choice(INDICES))
    settings = draw.perhaps(reduction=draw.choice(["none", "sum"]), ignore_index=draw.vary(1, -100))
    settings |= draw.perhaps(outputs=["y", "logarithms"]) if draw.op_type == "SoftmaxCrossEntropyLoss" else {}
    if draw.is_wide:
        labels.flat[0] = 0  # the mean of nothing is undefined
    dtype = "float32" if labels.size > 10_000 else draw.dtype()  # the sum must fit
    scores = draw.finite([batch, classes, *others], dtype)
    return [scores, labels, *[draw.finite([classes], dtype, low=0.5)] * draw.flag()], settings
