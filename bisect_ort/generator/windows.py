"""Makers of convolutions and pools."""

from bisect_ort.generator.draw import Draw, Made, Stored, makes
from bisect_ort.graph import operator_groups as groups


@makes("Conv", "ConvTranspose", *groups.POOLS)
def sliding_window(draw: Draw) -> Made:
    draw.since(draw.choice([11, 19, 19]))
    count, groups_count = draw.randint(1, 3), draw.randint(1, 3)
    kernel, spatial = [draw.randint(2, 3) for _ in range(count)], [draw.randint(5, 8) for _ in range(count)]
    settings = draw.perhaps(
        strides=[draw.randint(1, 3) for _ in kernel], dilations=[draw.randint(1, 2) for _ in kernel]
    )
    padding = draw.choice(["pads", "pads", "auto_pad", "none"])
    if padding == "pads":
        settings["pads"] = [draw.randrange(size) for size in 2 * kernel]
    elif padding == "auto_pad":
        settings["auto_pad"] = draw.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])
    # A product of NaN or infinity with a padding of zero is left out by some kernels, and so is NaN from a maximum.
    data = draw.finite([draw.size(), 2 * groups_count, *spatial], draw.choice(["float32", "float32", "float16"]))
    if draw.op_type in groups.POOLS:
        settings |= draw.perhaps(ceil_mode=1) if padding != "auto_pad" else {}
        settings |= draw.perhaps(count_include_pad=1) if draw.op_type == "AveragePool" else {}
        if draw.op_type == "MaxPool" and draw.random() < 0.3:  # rounded, so that windows have ties
            data, settings = data.round(), settings | {"outputs": ["y", "indices"]} | draw.perhaps(storage_order=1)
        return [data], settings | {"kernel_shape": kernel}
    strides = settings.get("strides", [1] * count)
    if draw.op_type == "ConvTranspose" and padding == "none" and draw.flag():
        settings["output_shape"] = [(size - 1) * stride + 1 for size, stride in zip(spatial, strides, strict=True)]
    elif draw.op_type == "ConvTranspose":
        settings |= draw.perhaps(output_padding=[draw.randrange(stride) for stride in strides])
    weight = [3 * groups_count, 2] if draw.op_type == "Conv" else [2 * groups_count, 3]
    stored = [Stored(draw.finite(shape, data.dtype)) for shape in ([*weight, *kernel], [3 * groups_count])]
    return [data, *stored[: 1 + draw.flag()]], settings | {"group": groups_count}


@makes(*groups.GLOBAL_POOLS)
def global_pool(draw: Draw) -> Made:
    return [draw.finite([draw.size(), 2, *(size + 1 for size in draw.shape(1, 3))])], {}
