"""Makers of operators that sample images or work on boxes."""

import numpy as np
from numpy.typing import DTypeLike

from bisect_ort.generator.draw import (
    FLOATS,
    Draw,
    Fixed,
    Made,
    Settings,
    Shape,
    Stored,
    makes,
    surveys,
)
from bisect_ort.graph.case import Array


def boxes_of(draw: Draw, shape: Shape, dtype: DTypeLike = "float32", low: float = -3) -> Array:
    """Returns boxes by two opposite corners, on a last axis of four."""
    corners = draw.finite([*shape, 2], dtype, low=low, high=6)
    return np.concatenate([corners, corners + draw.finite(corners.shape, dtype, low=0.2, high=6)], axis=-1)


@makes("GridSample")
@surveys("com.microsoft.GridSample")
def grid_sample(draw: Draw) -> Made:
    draw.since(0 if draw.domain else 16)
    prefix = "" if draw.opset >= 20 and not draw.domain else "bi"
    batch, rank = draw.randint(1, 2), 2 if prefix else draw.vary(2, 2, 2, 3)
    mode = draw.choice(["nearest", f"{prefix}linear"])
    mode = draw.vary(mode, mode, f"{prefix}cubic") if rank == 2 else mode
    settings = draw.perhaps(mode=mode, padding_mode=draw.choice(["border", "reflection"]), align_corners=1)
    data = draw.finite(
        [batch, draw.length(2), *(max(2, draw.length(size)) for size in (4, 5, 3)[:rank])], draw.dtype(among=FLOATS)
    )
    grid = draw.finite([batch, *map(draw.extent, (3, 2, 2)[:rank]), rank], data.dtype, low=-1.4, high=1.4)
    return [data, grid], settings


@surveys("AffineGrid")
def affine_grid(draw: Draw) -> Made:
    rank = draw.pick(2, 2, 3)
    size = [draw.count(), draw.count(), *(max(2, draw.length()) for _ in range(rank))]
    return [draw.finite([size[0], rank, rank + 1], draw.dtype())], {"size": size} | draw.more(align_corners=[1])


@makes("Upsample")
def upsample(draw: Draw) -> Made:
    draw.opset = draw.choice([7, 8, 9, 9])
    data = draw.finite([*draw.choice([[], [1, 2], [2, 3]]), draw.randint(1, 5), draw.randint(2, 7)])
    scales = [1.0] * (data.ndim - 2) + [draw.choice([1.0, 1.25, 1.5, 2.0, 2.0, 3.0]) for _ in "ab"]
    settings = draw.perhaps(mode="linear")
    if draw.opset < 9:
        return [data], settings | {"scales": scales}
    return [data, draw.choice([np.array(scales, np.float32), Stored(np.array(scales, np.float32))])], settings


@makes("RoiAlign")
def roi_align(draw: Draw) -> Made:
    draw.since(10)
    boxes = boxes_of(draw, [draw.size()], draw.dtype(), draw.vary(-3, 0))
    settings = {"sampling_ratio": draw.randint(0, 2)}
    height, width, scale = draw.vary(2, 7), draw.vary(3, 7), draw.vary(0.5, 0.25, 2.0)
    settings |= draw.perhaps(mode="max", output_height=height, output_width=width, spatial_scale=scale)
    settings |= draw.perhaps(coordinate_transformation_mode="output_half_pixel") if draw.opset >= 16 else {}
    data = draw.finite([draw.vary(2, 1), draw.count(3), draw.vary(6, 8, 16), draw.vary(7, 8, 16)], boxes.dtype)
    return [data, boxes, draw.numpy.integers(0, len(data), len(boxes))], settings


@makes("MaxRoiPool")
def max_roi_pool(draw: Draw) -> Made:
    data = draw.finite([draw.randint(1, 2), draw.count(), draw.choice([13, 16]), draw.choice([14, 16])], draw.dtype())
    boxes = boxes_of(draw, [draw.length()], data.dtype, low=0).round()
    images = draw.finite([len(boxes), 1], "int32", 0, len(data)).astype(data.dtype)
    settings = {"pooled_shape": [draw.randint(1, 3) for _ in "ab"]} | draw.more(spatial_scale=[0.25, 0.5])
    return [data, np.concatenate([images, boxes], axis=1)], settings


@surveys("NonMaxSuppression")
def suppression(draw: Draw) -> Made:
    batch, classes, count = draw.pick(1, 2), draw.pick(1, 3), min(draw.size(), 4099)
    boxes = boxes_of(draw, [batch, count], low=0)
    scores = (draw.numpy.permutation(batch * classes * count) / (batch * classes * count or 1)).astype(np.float32)
    shape = [1] * draw.pick(1, 0)
    most = Stored(np.full(shape, draw.choice([1, 3, 100, 2**63 - 1]), np.int64))
    overlap, least = (Stored(draw.finite(shape, low=0.1, high=0.7)) for _ in "ab")
    limits = [most, overlap, least][: draw.pick(2, 3, 3, 1, 0)]
    return [boxes, scores.reshape(batch, classes, count), *limits], draw.more(center_point_box=[1])


@makes("Resize")
def resize(draw: Draw) -> Made:
    draw.prefer(19)
    batch, channels = draw.randint(1, 2), draw.count(2)
    shape = [batch, channels, draw.length(draw.randint(1, 7)), draw.length(draw.randint(3, 30))]
    mode = draw.choice(["nearest", "nearest", "linear", draw.vary("cubic", "linear") if draw.opset >= 11 else "linear"])
    positions = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric", "align_corners"]
    position = draw.choice([*positions, "tf_crop_and_resize"])
    if draw.is_plain or (position == "half_pixel_symmetric" and draw.opset < 19) or draw.opset < 11:
        position = (
            "asymmetric" if mode == "nearest" else draw.choice(["half_pixel", "pytorch_half_pixel", "align_corners"])
        )
    settings = Settings(mode=mode, coordinate_transformation_mode=position)
    if draw.is_wide and mode != "cubic":
        rank = draw.randint(6, 9) if draw.is_deep and mode == "nearest" else draw.choice([3, 4, 4, 4, 4, 5])
        shape = [*shape, *(draw.count() for _ in range(rank - 4))][:rank]
    spatial = list(range(2, len(shape)))
    settings |= draw.perhaps(axes=draw.choice([spatial, spatial[::-1]]), extrapolation_value=7.0)
    if draw.opset < 18:
        settings.pop("axes", None)
    if mode == "nearest":
        rounding = draw.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
        settings["nearest_mode"] = "floor" if draw.is_plain else rounding
    else:
        settings |= draw.perhaps(antialias=1) | (draw.perhaps(exclude_outside=1) if mode == "cubic" else {})
        settings |= draw.more(cubic_coeff_a=[-0.5]) if mode == "cubic" else {}
    # ONNX does not say how an interpolated integer is rounded.
    dtype = draw.dtype(FLOATS, among=() if mode == "nearest" else FLOATS)
    data = draw.finite(shape, dtype) if dtype in FLOATS else draw.values(shape, dtype)
    unchanged, is_cropped = 0 if "axes" in settings else 2, position == "tf_crop_and_resize"
    starts, ends = (
        [*[whole] * unchanged, *(2 * part * len(spatial))[: len(spatial)]]
        for whole, part in ((0, [0.13, 0.21]), (1, [0.83, 1.17]))
    )
    roi = np.array(starts + ends, np.float32) if is_cropped else None
    unused = Fixed(np.zeros([0], np.float32)) if draw.opset < 13 else None  # the inputs were not optional yet
    sizes = [shape[axis] for axis in settings.get("axes", spatial)]
    if not is_cropped and (draw.flag() or draw.opset < 11):
        scales = np.array([1] * unchanged + [_scale(draw, size) for size in sizes], np.float32)
        given = draw.vary(draw.choice([scales, Stored(scales)]), Stored(scales))
        return [data, given] if draw.opset < 11 else [data, unused, given], settings
    if "axes" in settings:
        settings |= draw.perhaps(keep_aspect_ratio_policy=draw.choice(["not_larger", "not_smaller"]))
    if draw.is_wide:
        wanted = [max(1, int(size * _scale(draw, size)) + draw.pick(0, 1, -1) * (not draw.is_deep)) for size in sizes]
    else:
        wanted = [draw.randint(1, 9), draw.randint(1, 40)]
    return [data, roi if is_cropped else unused, unused, draw.integers([*shape[:unchanged], *wanted])], settings


def _scale(draw: Draw, size: int) -> float:
    if draw.is_deep or draw.is_plain:
        return draw.choice([1, 2]) if draw.is_deep else 2
    scale = draw.choice([0.3, 0.5, 0.6, 0.75, 1, 1.1, 1.25, 2, 3, 7 / 3])
    stored = np.float32(scale)
    is_unclear = int(np.float32(size) * stored) != int(size * float(stored))  # the size depends on the precision
    return 2 if draw.is_wide and (size * scale < 1 or is_unclear) else scale
