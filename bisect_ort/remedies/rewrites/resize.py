"""Decompose: Resize, one axis at a time, as gathering and weighing.

The positions and weights are computed by nodes, so this holds for any size. Where sizes are static, ONNX Runtime
folds those nodes into constants.
"""

import functools
from dataclasses import dataclass

import numpy as np

from bisect_ort.graph.types import is_float
from bisect_ort.remedies.rewrites import sizes
from bisect_ort.remedies.rewrites.registry import Results, rewrite
from bisect_ort.remedies.rewrites.site import Site, require

_FIRST_WITH_MODES = 11


@dataclass(frozen=True)
class _Axis:
    """The values are float32 tensors of one element."""

    position: int
    old: str
    new: str
    scale: str
    start: str = ""  # of the region of interest
    end: str = ""


@rewrite("Resize", helps_with="attribute:antialias attribute:coordinate_transformation_mode attribute:mode")
def resize_by_gathering(site: Site) -> Results:
    """Works out which elements each result of a Resize comes from, gathers them and weighs them."""
    result, is_nearest = site.input(0), site.attribute("mode") == "nearest"
    require(site.opset >= _FIRST_WITH_MODES and (is_nearest or is_float(site.dtype(result))))
    for axis in _axes_of(site):
        sources, last = _source_positions(site, axis), site.op("Sub", axis.old, 1)
        if is_nearest:
            result = site.op("Gather", result, _indices(site, _rounded(site, sources), last), axis=axis.position)
        else:
            result = _interpolated(site, result, axis, sources)
        if axis.start:
            is_outside = site.op("Or", site.op("Less", sources, 0), site.op("Greater", sources, last))
            is_outside = sizes.along(site, is_outside, axis.position, site.rank(site.input(0)))
            result = site.op("Where", is_outside, site.attribute("extrapolation_value"), result)
    return result


def _axes_of(site: Site) -> list[_Axis]:
    """Those that may change."""
    data, roi, scales, wanted = (site.input(position) for position in range(4))
    positions = [site.axis(data, axis) for axis in site.attribute("axes") or range(site.rank(data))]
    old = site.cast(site.op("Gather", site.op("Shape", data), positions), np.float32)
    is_cropped = site.attribute("coordinate_transformation_mode") == "tf_crop_and_resize"
    policy = site.attribute("keep_aspect_ratio_policy", "stretch") if wanted else "stretch"
    require(wanted or not is_cropped)  # runtimes disagree on whether the region then changes the size
    known = site.facts.constant(wanted or scales) if policy == "stretch" and not is_cropped else None
    if wanted:
        new = site.cast(wanted, np.float32)
        scales = site.op("Div", new, old)
    else:
        new = site.op("Floor", site.op("Mul", old, scales))
    if policy != "stretch":
        common = site.op("ReduceMin" if policy == "not_larger" else "ReduceMax", scales)
        scales = site.op("Expand", common, [len(positions)])
        new = site.op("Floor", site.op("Add", site.op("Mul", old, scales), 0.5))
    axes = []
    for number, position in enumerate(positions):
        if known is None or known[number] != (site.shape(data)[position] if wanted else 1):
            ends = [(site.cast(roi, np.float32), number + shift) for shift in (0, len(positions)) if is_cropped]
            parts = [(old, number), (new, number), (scales, number), *ends]
            axes.append(_Axis(position, *(site.op("Gather", each, [index]) for each, index in parts)))
    return axes


def _source_positions(site: Site, axis: _Axis) -> str:
    """Where in the input each element of the result lies."""
    op, mode = site.op, site.attribute("coordinate_transformation_mode")
    index = site.cast(sizes.count_to(site, site.cast(axis.new, np.int64)), np.float32)
    last, steps, is_single = op("Sub", axis.old, 1), op("Max", op("Sub", axis.new, 1), 1), op("Less", axis.new, 2)
    if mode == "asymmetric":
        return op("Div", index, axis.scale)
    if mode == "align_corners":
        return op("Div", op("Mul", index, last), steps)
    if mode == "tf_crop_and_resize":
        length = op("Mul", op("Sub", axis.end, axis.start), last)
        offset = op("Where", is_single, op("Mul", length, 0.5), op("Div", op("Mul", index, length), steps))
        return op("Add", op("Mul", axis.start, last), offset)
    centres = op("Div", op("Add", index, 0.5), axis.scale)
    if mode == "tf_half_pixel_for_nn":
        return centres
    sources = op("Sub", centres, 0.5)
    if mode == "half_pixel_symmetric":
        return op("Add", sources, op("Mul", op("Sub", axis.old, op("Div", axis.new, axis.scale)), 0.5))
    return op("Where", is_single, 0, sources) if mode == "pytorch_half_pixel" else sources


def _rounded(site: Site, sources: str) -> str:
    mode = site.attribute("nearest_mode")
    shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(mode, 0)
    return site.op("Ceil" if mode in ("ceil", "round_prefer_floor") else "Floor", site.op("Add", sources, shift))


def _indices(site: Site, positions: str, last: str) -> str:
    return site.cast(site.op("Max", site.op("Min", positions, last), 0), np.int64)


def _weights(site: Site, distance: str) -> str:
    op, a = site.op, site.attribute("cubic_coeff_a")
    if site.attribute("mode") == "linear":
        return op("Max", op("Sub", 1, distance), 0)

    def polynomial(first: float, second: float, *others: float) -> str:
        step = lambda total, coefficient: op("Add", op("Mul", total, distance), coefficient)  # noqa: E731
        return functools.reduce(step, others, op("Add", op("Mul", distance, first), second))

    far = op("Where", op("Less", distance, 2), polynomial(a, -5 * a, 8 * a, -4 * a), 0)
    return op("Where", op("Less", distance, 1), polynomial(a + 2, -a - 3, 0, 1), far)


def _interpolated(site: Site, data: str, axis: _Axis, sources: str) -> str:
    """Each element of the result is a weighted sum of taps, which lie along a new axis."""
    op, rank = site.op, site.rank(site.input(0))
    narrowing = op("Min", axis.scale, 1) if site.attribute("antialias") else site.value(np.ones(1, np.float32))
    reach = op("Ceil", op("Div", 1 if site.attribute("mode") == "linear" else 2, narrowing))
    offsets = site.cast(sizes.count_to(site, site.cast(op("Mul", reach, 2), np.int64)), np.float32)
    sources, last = sizes.unsqueeze(site, sources, [1]), op("Sub", axis.old, 1)
    taps = op("Add", op("Floor", sources), op("Sub", op("Add", offsets, 1), reach))
    weights = _weights(site, op("Mul", op("Abs", op("Sub", taps, sources)), narrowing))
    if site.attribute("exclude_outside"):
        weights = op("Where", op("Or", op("Less", taps, 0), op("Greater", taps, last)), 0, weights)
    weights = op("Div", weights, op("ReduceSum", weights, axes=[1]))
    weights = sizes.unsqueeze(site, weights, range(2, rank + 1 - axis.position))
    terms = op(
        "Mul", op("Gather", data, _indices(site, taps, last), axis=axis.position), site.cast(weights, site.dtype(data))
    )
    terms = op("Where", op("Equal", weights, 0), 0, terms)  # a tap that does not count may be infinite
    return op("ReduceSum", terms, axes=[axis.position + 1], keepdims=0)
