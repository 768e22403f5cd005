"""Makers of normalizations."""

import numpy as np

from bisect_ort.generator.draw import (
    FLOATS,
    Draw,
    Fixed,
    Made,
    makes,
    runtime,
)


def epsilon(draw: Draw, usual: float) -> float:
    return float(draw.vary(usual, 1e-6, 1e-3))


@makes("LRN")
def local_response(draw: Draw) -> Made:
    settings = {"size": draw.choice([1, 3, 5])}
    settings |= draw.perhaps(alpha=draw.vary(0.5, 0.001), beta=draw.vary(0.6, 1.0), bias=draw.vary(2.0, 0.5))
    shape = [draw.extent(draw.randint(1, 2)), draw.length(draw.randint(1, 6)), draw.length(2), draw.length(3)]
    return [draw.finite(shape, draw.dtype())], settings


@makes("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
def layer_norm(draw: Draw) -> Made:
    shape, dtype = [*draw.shape(0, 3, 8), draw.length(4)], draw.dtype(FLOATS)
    axis = -1 if draw.is_plain else draw.axis(len(shape))
    if draw.is_wide:
        shape[axis:] = [size or 2 for size in shape[axis:]]
    count = 1 + (draw.op_type == "LayerNormalization" and (draw.flag() or draw.is_plain))
    ones = draw.vary(1, 0, 0) * (not draw.is_plain)
    weights = [
        draw.finite([1] * ones * (draw.flag() and axis % len(shape)) + shape[axis:], dtype) for _ in range(count)
    ]
    has_statistics = draw.op_type == "LayerNormalization" and draw.flag() and not draw.is_plain
    outputs = draw.vary(["y", "mean", "factor"], ["y", "mean"], ["y"]) if has_statistics else ["y"]
    inputs = [draw.values(shape, dtype, draw.vary(300, 2)), *weights]
    return inputs, {"axis": axis, "outputs": outputs} | draw.perhaps(epsilon=epsilon(draw, 0.1))


@makes(*runtime("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"))
def skip_layer_norm(draw: Draw) -> Made:
    shape, most = (
        [*draw.shape(draw.vary(2, 1), 2), draw.length(4)],
        3 if draw.op_type == "SkipLayerNormalization" else 2,
    )
    weights = [draw.finite(shape[-1:], draw.dtype()) for _ in range(draw.randint(1, most))]
    settings = draw.perhaps(epsilon=epsilon(draw, 1e-5), outputs=["y", "", "", "total"])
    skip = draw.vary(shape, shape, shape, shape[-2:])
    return [draw.values(shape, draw.dtype()), draw.values(skip, draw.dtype()), *weights], settings


@makes("com.microsoft.EmbedLayerNormalization")
def embedding_norm(draw: Draw) -> Made:
    (batch, length, hidden), words = draw.filled(draw.shape(3, 3)), draw.count()
    tables = [Fixed(draw.finite([rows, hidden], draw.dtype())) for rows in (words, length + draw.flag(), 2)]
    tokens, segments, positions = (draw.finite([batch, length], "int32", 0, count) for count in (words, 2, length))
    mask = (np.arange(length) < draw.finite([batch, 1], "int32", 1, length + 1)).astype(np.int32)
    has_segments, weights = draw.flag(), map(Fixed, draw.finite([2, hidden], draw.dtype()))
    inputs = [tokens, segments if has_segments else None, *tables[:2], tables[2] if has_segments else None, *weights]
    outputs = ["y", "mask_index", "total"][: draw.pick(2, 3)]
    return [*inputs, draw.pick(mask, None), draw.pick(None, positions)], {"outputs": outputs} | draw.more(
        epsilon=[1e-5, 1e-3]
    )


@makes("InstanceNormalization", "GroupNormalization", "BatchNormalization", "MeanVarianceNormalization")
def channel_norm(draw: Draw) -> Made:
    op_type, channels = draw.op_type, draw.length(4)
    shape = [draw.size(), channels, draw.length(5), *draw.filled(draw.shape(0, 2, 6))]
    if op_type == "BatchNormalization" and draw.vary(False, False, False, False, True):
        shape = shape[:2]
    if op_type == "MeanVarianceNormalization" and draw.is_wide:  # it has no epsilon, so no variance may be zero
        shape = [shape[0] or 1, channels, max(shape[2], 4), *shape[3:]]
    data = draw.values(shape, draw.dtype(FLOATS[:3]))
    if op_type == "MeanVarianceNormalization":
        axes = draw.vary([0, *range(2, data.ndim)], list(range(2, data.ndim)), list(range(1, data.ndim)))
        return [draw.finite(shape)], {"axes": axes}  # ONNX's checker takes no other type, and needs the axes
    weights = [draw.finite([channels], data.dtype, low=0.5) for _ in range(4 if op_type == "BatchNormalization" else 2)]
    may_train = op_type == "BatchNormalization" and draw.opset >= 14 and len(data) and not draw.is_plain
    if may_train and draw.flag() and draw.vary(True, False):
        settings = {"training_mode": 1, "outputs": ["y", "mean", "variance"]}
        return [data, *weights], settings | draw.perhaps(momentum=0.6, epsilon=0.1)
    draw.since(21 if op_type == "GroupNormalization" else 0)
    divisors = [count for count in (1, 2, 4, channels) if channels % count == 0]
    grouping = {"num_groups": draw.choice(divisors) if draw.is_wide else 2} if op_type == "GroupNormalization" else {}
    return [data, *weights], grouping | draw.more(epsilon=[1e-6, 1e-3, 0.1])
