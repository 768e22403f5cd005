"""Makers of normalizations."""

from bisect_ort.generator.draw import FLOATS, Draw, Made, makes


@makes("LRN")
def local_response(draw: Draw) -> Made:
    settings = {"size": draw.choice([1, 3, 5])} | draw.perhaps(alpha=0.5, beta=0.6, bias=2.0)
    return [draw.finite([draw.randint(1, 2), draw.randint(1, 6), 2, 3])], settings


@makes("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
def layer_norm(draw: Draw) -> Made:
    shape, dtype = [*draw.shape(0, 3), 4], draw.choice(FLOATS)
    axis = draw.axis(len(shape))
    count = 1 + (draw.op_type == "LayerNormalization" and draw.flag())
    weights = [draw.finite([1] * (draw.flag() and axis % len(shape)) + shape[axis:], dtype) for _ in range(count)]
    outputs = ["y", "mean", "factor"] if draw.op_type == "LayerNormalization" and draw.flag() else ["y"]
    return [draw.values(shape, dtype, 300), *weights], {"axis": axis, "outputs": outputs} | draw.perhaps(epsilon=0.1)


@makes("com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization")
def skip_layer_norm(draw: Draw) -> Made:
    shape, most = [*draw.shape(2, 2), 4], 3 if draw.op_type == "SkipLayerNormalization" else 2
    weights = [draw.finite([4]) for _ in range(draw.randint(1, most))]
    settings = draw.perhaps(epsilon=1e-5, outputs=["y", "", "", "total"])
    return [draw.values(shape), draw.values(shape), *weights], settings


@makes("InstanceNormalization", "GroupNormalization", "BatchNormalization", "MeanVarianceNormalization")
def channel_norm(draw: Draw) -> Made:
    data = draw.values([draw.size(), 4, 5, *(size + 1 for size in draw.shape(0, 2))], draw.choice(FLOATS[:3]))
    if draw.op_type == "MeanVarianceNormalization":
        return [draw.finite(data.shape)], {"axes": [0, *range(2, data.ndim)]}
    weights = [draw.finite([4], data.dtype, low=0.5) for _ in range(4 if draw.op_type == "BatchNormalization" else 2)]
    if draw.op_type == "BatchNormalization" and draw.opset >= 14 and len(data) and draw.flag():
        settings = {"training_mode": 1, "outputs": ["y", "mean", "variance"]}
        return [data, *weights], settings | draw.perhaps(momentum=0.6, epsilon=0.1)
    draw.since(21 if draw.op_type == "GroupNormalization" else 0)
    return [data, *weights], {"num_groups": 2} if draw.op_type == "GroupNormalization" else {}
