"""Makers of reductions, losses and other operators that work along axes."""

from bisect_ort.generator.draw import FLOATS, NUMBERS, Draw, Made, Settings, makes
from bisect_ort.graph import operator_groups as groups


@makes(*groups.REDUCTIONS)
def reduction(draw: Draw) -> Made:
    shape = draw.shape()
    # Kernels differ on which of NaN and a number is the greater.
    draw.may_be_odd &= draw.op_type not in ("ReduceMax", "ReduceMin")
    settings = draw.perhaps(keepdims=0, axes=draw.axes(len(shape), 0))
    if draw.opset >= 18:
        settings |= draw.perhaps(noop_with_empty_axes=1)
    dtype = draw.choice(FLOATS if "Log" in draw.op_type else NUMBERS)
    return [draw.values(shape, dtype, 100 if draw.op_type == "ReduceLogSumExp" else 1)], settings


@makes(*groups.SEARCHES, *groups.SOFTMAXES, "CumSum", "TopK", "LpNormalization")
def along_axis(draw: Draw) -> Made:
    shape = draw.shape(1)
    axis = draw.axis(len(shape))
    settings, dtype = Settings(axis=axis), draw.choice(FLOATS)
    if draw.op_type == "CumSum":
        settings["axis"], dtype = draw.choice([axis, [axis]]), draw.choice(NUMBERS)
    if draw.op_type in (*groups.SEARCHES, "TopK", "Hardmax"):
        draw.since(11 if draw.op_type == "Hardmax" else 12)
        draw.may_be_odd, dtype = False, "float32" if draw.op_type == "Hardmax" else draw.choice(NUMBERS)
    if draw.op_type in groups.SEARCHES:
        settings |= draw.perhaps(keepdims=0, select_last_index=1)
    settings |= {
        "CumSum": draw.perhaps(reverse=1, exclusive=1),
        "TopK": {"K": [min(shape[axis], 2)], "outputs": ["y", "indices"]},
        "LpNormalization": draw.perhaps(p=1),
    }.get(draw.op_type, {})
    return [draw.values(shape, dtype)], settings


@makes("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def loss(draw: Draw) -> Made:
    draw.since(13)
    batch, *others = (size + 1 for size in draw.shape(1, 4))
    labels = draw.numpy.integers(0, 3, [batch, *others]).astype(draw.choice(["int32", "int64"]))
    settings = draw.perhaps(reduction=draw.choice(["none", "sum"]), ignore_index=1)
    settings |= draw.perhaps(outputs=["y", "logarithms"]) if draw.op_type == "SoftmaxCrossEntropyLoss" else {}
    return [draw.finite([batch, 3, *others]), labels, *[draw.finite([3], low=0.5)] * draw.flag()], settings
