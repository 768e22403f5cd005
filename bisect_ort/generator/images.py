"""Makers of operators that sample images."""

import numpy as np

from bisect_ort.generator.draw import FLOATS, Draw, Made, Stored, makes


@makes("GridSample")
def grid_sample(draw: Draw) -> Made:
    draw.since(16)
    batch, modes = draw.randint(1, 2), ["nearest", "linear" if draw.opset >= 20 else "bilinear"]
    settings = draw.perhaps(mode=draw.choice(modes), padding_mode="border", align_corners=1)
    return [draw.finite([batch, 2, 4, 5]), draw.finite([batch, 3, 2, 2], low=-1.4, high=1.4)], settings


@makes("RoiAlign")
def roi_align(draw: Draw) -> Made:
    draw.since(10)
    corners = draw.finite([draw.size(), 2], low=-3, high=6)
    boxes = np.concatenate([corners, corners + draw.finite(corners.shape, low=0.2, high=6)], axis=1)
    settings = {"sampling_ratio": draw.randint(0, 2)}
    settings |= draw.perhaps(mode="max", output_height=2, output_width=3, spatial_scale=0.5)
    settings |= draw.perhaps(coordinate_transformation_mode="output_half_pixel") if draw.opset >= 16 else {}
    return [draw.finite([2, 3, 6, 7]), boxes, draw.numpy.integers(0, 2, len(boxes))], settings


@makes("Resize")
def resize(draw: Draw) -> Made:
    draw.since(19)
    shape, mode = (
        [draw.randint(1, 2), 2, draw.randint(1, 7), draw.randint(3, 30)],
        draw.choice(["nearest", "nearest", "linear", "cubic"]),
    )
    positions = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric", "align_corners"]
    settings = {"mode": mode, "coordinate_transformation_mode": draw.choice([*positions, "tf_crop_and_resize"])}
    settings |= draw.perhaps(axes=draw.choice([[2, 3], [3, 2]]), extrapolation_value=7.0)
    if mode == "nearest":
        settings["nearest_mode"] = draw.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
    else:
        settings |= draw.perhaps(antialias=1) | (draw.perhaps(exclude_outside=1) if mode == "cubic" else {})
    data, unchanged = draw.finite(shape, draw.choice(FLOATS)), 0 if "axes" in settings else 2
    is_cropped = settings["coordinate_transformation_mode"] == "tf_crop_and_resize"
    roi = np.array([*[0] * unchanged, 0.13, 0.21, *[1] * unchanged, 0.83, 1.17], np.float32) if is_cropped else None
    if not is_cropped and draw.flag():
        scales = np.array(
            [1] * unchanged + [draw.choice([0.3, 0.5, 0.6, 0.75, 1, 1.1, 1.25, 2, 3, 7 / 3]) for _ in "ab"], np.float32
        )
        return [data, roi, draw.choice([scales, Stored(scales)])], settings
    if "axes" in settings:
        settings |= draw.perhaps(keep_aspect_ratio_policy=draw.choice(["not_larger", "not_smaller"]))
    return [data, roi, None, draw.integers([*shape[:unchanged], draw.randint(1, 9), draw.randint(1, 40)])], settings
