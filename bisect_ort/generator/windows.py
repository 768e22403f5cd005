"""Makers of convolutions and pools."""

import math

import numpy as np

from bisect_ort.generator.draw import (
    FLOATS,
    INDICES,
    Draw,
    Made,
    Settings,
    Shape,
    Stored,
    makes,
    surveys,
)
from bisect_ort.generator.products import fused_activation
from bisect_ort.graph import operator_groups as groups
from bisect_ort.graph.case import Array


def spans(kernel: Shape, settings: Settings) -> list[int]:
    """Returns how many elements a dilated window covers on each axis."""
    dilations = settings.get("dilations", [1] * len(kernel))
    return [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]


def window_counts(spatial: Shape, kernel: Shape, settings: Settings) -> list[int]:
    """Returns the number of windows on each axis, for explicit pads."""
    rank = len(kernel)
    pads, strides = settings.get("pads", [0] * 2 * rank), settings.get("strides", [1] * rank)
    return [
        (spatial[axis] + pads[axis] + pads[rank + axis] - span) // strides[axis] + 1
        for axis, span in enumerate(spans(kernel, settings))
    ]


def window(draw: Draw, rank: int, *, is_dilated: bool = True) -> tuple[list[int], list[int], Settings]:
    """Returns the spatial sizes of an input, a kernel that fits in it, and its strides, dilations and pads."""
    if draw.is_plain and rank < 4:
        side = draw.choice([1, 2, 3, 3, 3, 5, 7][: 5 if rank == 3 else 7])
        kernel = [side] * rank
        settings = {
            "strides": [draw.choice([1, 1, 2])] * rank,
            "pads": [(side - 1) // 2 * draw.choice([0, 1, 1])] * 2 * rank,
        }
        settings |= {"dilations": [1] * rank} if is_dilated else {}
    else:
        kernel = [draw.choice([1, 2] if rank > 3 else [1, 2, 2, 3, 3, 4, 5]) for _ in range(rank)]
        settings = draw.perhaps(
            strides=[draw.randint(1, 3) for _ in kernel], pads=[draw.randrange(size) for size in 2 * kernel]
        )
        settings |= (
            draw.perhaps(dilations=[draw.randint(1, 2 if rank > 2 else 3) for _ in kernel]) if is_dilated else {}
        )
    spatial = [
        max(draw.length(), span + draw.choice([0, 1, 2, 4] if rank < 4 else [0])) for span in spans(kernel, settings)
    ]
    return spatial, kernel, settings


def _any_window(draw: Draw) -> tuple[list[int], list[int], Settings]:
    """Returns a window in the form of the drawn operator and opset, perhaps with `auto_pad` for its pads."""
    first_dilated = {"MaxPool": 10, "AveragePool": 19, "LpPool": 18}.get(draw.op_type, 0)
    rank = draw.randint(4, 7) if draw.is_deep and draw.op_type == "Conv" else draw.choice([1, 2, 2, 2, 3])
    spatial, kernel, settings = window(draw, rank, is_dilated=draw.opset >= first_dilated)
    if "pads" not in settings:
        # The CPU provider does not work out the pads of a dilated window, and ONNX does not define negative ones.
        is_gapless = all(map(int.__le__, settings.get("strides", []), kernel))
        may_be_same = set(settings.get("dilations", [1])) == {1} and (is_gapless or draw.op_type == "Conv")
        settings |= draw.more(auto_pad=["VALID", *["SAME_UPPER", "SAME_LOWER"] * may_be_same])
    return spatial, kernel, settings


def _small_window(draw: Draw, rank: int) -> tuple[list[int], list[int], Settings]:
    kernel, spatial = [draw.randint(2, 3) for _ in range(rank)], [draw.randint(5, 8) for _ in range(rank)]
    settings = draw.perhaps(
        strides=[draw.randint(1, 3) for _ in kernel], dilations=[draw.randint(1, 2) for _ in kernel]
    )
    padding = draw.choice(["pads", "pads", "auto_pad", "none"])
    if padding == "pads":
        settings["pads"] = [draw.randrange(size) for size in 2 * kernel]
    elif padding == "auto_pad":
        settings["auto_pad"] = draw.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])
    return spatial, kernel, settings


@makes("Conv", "ConvTranspose", *groups.POOLS)
def sliding_window(draw: Draw) -> Made:
    draw.prefer(draw.choice([11, 19, 19]))
    rank, group = draw.randint(1, 3), draw.randint(1, 3)
    rank += not draw.is_wide and draw.op_type == "Conv" and rank == group == 3
    spatial, kernel, settings = _any_window(draw) if draw.is_wide else _small_window(draw, rank)
    reads, writes = draw.length(2), draw.count(3)  # the channels of one group
    group, reads, writes = draw.vary((group, reads, writes), *[(1, reads, writes)] * 2, (reads, 1, draw.vary(1, 1, 2)))
    # A product of NaN or infinity with a padding of zero is left out by some kernels, and so is NaN from a maximum.
    shape, dtype = (
        [min(draw.size(), draw.vary(3, 1)), reads * group, *spatial],
        draw.dtype(["float32", "float32", "float16"]),
    )
    data = draw.finite(shape, dtype) if dtype in FLOATS else draw.values(shape, dtype)
    if draw.op_type in groups.POOLS:
        return _pool(draw, data, settings | {"kernel_shape": kernel})
    strides = settings.get("strides", [1] * len(kernel))
    if draw.op_type == "ConvTranspose" and not {"pads", "auto_pad"} & set(settings) and draw.flag():
        settings["output_shape"] = [(size - 1) * stride + 1 for size, stride in zip(spatial, strides, strict=True)]
    elif draw.op_type == "ConvTranspose" and not (draw.is_wide and "auto_pad" in settings):
        settings |= draw.perhaps(output_padding=[draw.randrange(stride) for stride in strides])
    weight = [reads * group, writes] if draw.op_type == "ConvTranspose" else [writes * group, reads]
    stored = [Stored(draw.finite(shape, dtype)) for shape in ([*weight, *kernel], [writes * group])]
    settings |= {"kernel_shape": kernel} if draw.is_plain or draw.vary(False, True) else {}
    return [data, *stored[: 1 + draw.flag()]], settings | {"group": group}


def _ends_in_the_padding(spatial: Shape, settings: Settings) -> bool:
    """Whether `ceil_mode` may add a window that starts past the input, on which ONNX was unclear until opset 22."""
    rank = len(spatial)
    pads, strides = settings.get("pads", [0] * rank), settings.get("strides", [1] * rank)
    counts = window_counts(spatial, settings["kernel_shape"], settings)
    return any(strides[axis] > 1 and counts[axis] * strides[axis] >= spatial[axis] + pads[axis] for axis in range(rank))


def _pool(draw: Draw, data: Array, settings: Settings) -> Made:
    settings |= draw.perhaps(ceil_mode=1) if "auto_pad" not in settings else {}
    if draw.is_wide and draw.opset < 22 and _ends_in_the_padding(data.shape[2:], settings):
        settings.pop("ceil_mode", None)
    settings |= draw.perhaps(count_include_pad=1) if draw.op_type == "AveragePool" else {}
    settings |= draw.more(p=[1, 3]) if draw.op_type == "LpPool" else {}
    has_indices = draw.op_type == "MaxPool" and draw.random() < 0.3
    if has_indices and not (draw.is_wide and draw.opset < 8):  # rounded, so that windows have ties
        data, settings = data.round(), settings | {"outputs": ["y", "indices"]} | draw.perhaps(storage_order=1)
    return [data], settings


@surveys("com.microsoft.FusedConv")
def fused_conv(draw: Draw) -> Made:
    inputs, settings = sliding_window(draw)
    name, parameters = draw.choice([fused_activation(draw)] * 4 + [("Clip", [0.0, draw.choice([1.0, 6.0])])])
    return inputs, settings | {"activation": name, "activation_params": parameters}


@makes(*groups.GLOBAL_POOLS)
def global_pool(draw: Draw) -> Made:
    shape = [draw.size(), draw.length(2), *draw.filled(draw.shape(draw.vary(1, 2), draw.vary(3, 2)))]
    return [draw.finite(shape, draw.dtype())], draw.more(p=[1, 3])


@surveys("MaxUnpool")
def max_unpool(draw: Draw) -> Made:
    batch, channels, *spatial = draw.filled(draw.shape(3, 4))
    kernel = [draw.pick(2, 3) for _ in spatial]
    strides = [size + draw.pick(0, 0, 1) for size in kernel]
    whole = [
        batch,
        channels,
        *((size - 1) * step + side for size, step, side in zip(spatial, strides, kernel, strict=True)),
    ]
    data = draw.values([batch, channels, *spatial], draw.dtype())
    places = list(np.indices(data.shape))
    for axis, (step, side) in enumerate(zip(strides, kernel, strict=True), 2):
        places[axis] = places[axis] * step + draw.numpy.integers(0, side, data.shape)
    indices = np.asarray(np.ravel_multi_index(places, whole), np.int64)
    return [data, indices], {"kernel_shape": kernel, "strides": strides} | draw.more(output_shape=[whole])


@makes("Col2Im")
def columns_to_image(draw: Draw) -> Made:
    spatial, kernel, settings = window(draw, draw.pick(2, 2, 3) if draw.is_wide else 2)  # the CPU provider errs in 3-D
    shape = [draw.size(), draw.count() * math.prod(kernel), math.prod(window_counts(spatial, kernel, settings))]
    dtype = draw.dtype(among=FLOATS if draw.vary(True, True, False) else (*FLOATS, *INDICES))  # windows add up
    return [draw.values(shape, dtype)], settings | {"image_shape": spatial, "block_shape": kernel}


@surveys("DeformConv")
def deform_conv(draw: Draw) -> Made:
    (spatial, kernel, settings), dtype = window(draw, 2), draw.dtype()
    batch, group, offset_group = draw.randint(1, 2), draw.pick(1, 2), draw.pick(1, 2)
    reads, writes = draw.count() * offset_group, draw.count() * group
    taps, counts = offset_group * math.prod(kernel), window_counts(spatial, kernel, settings)
    data, weight = draw.finite([batch, reads * group, *spatial], dtype), draw.finite([writes, reads, *kernel], dtype)
    offsets = draw.finite([batch, 2 * taps, *counts], dtype, -2, 2)
    optional = [draw.choice([None, draw.finite(shape, dtype, low=0)]) for shape in ([writes], [batch, taps, *counts])]
    settings |= {"group": group, "offset_group": offset_group} | draw.more(kernel_shape=[kernel])
    return [data, weight, offsets, *optional], settings
