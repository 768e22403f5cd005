"""Decompose: Resize, one axis at a time, as gathering and weighing.

The positions and weights are computed by nodes, so this holds for any size. Where sizes are static, ONNX Runtime
folds those nodes into constants.
"""

import functools
from dataclasses import dataclass

import numpy as np
from onnx import ValueInfoProto, helper, numpy_helper

from bisect_ort.rewrites import sizes
from bisect_ort.rewrites.registry import Results, rewrite
from bisect_ort.rewrites.site import Site, require

_FIRST_WITH_MODES = 11
_NEAR_A_HALF, _EXACTLY_A_HALF = 1e-6, 1e-9  # how far from the middle between two elements a position may be a tie
_READ_WHERE_THEY_MATTER = (
    *("nearest_mode", "cubic_coeff_a", "exclude_outside", "antialias"),
    *("extrapolation_value", "keep_aspect_ratio_policy"),
)


@dataclass(frozen=True)
class _Axis:
    """One axis of a Resize. The lengths, the scale and the region are float32 tensors of one element."""

    position: int
    old: str
    new: str
    scale: str
    is_copied: str  # a flag: ONNX Runtime then leaves the axis as it is, whatever the positions would be
    start: str = ""  # of the region of interest
    end: str = ""


@rewrite("Resize", helps_with="attribute:antialias attribute:coordinate_transformation_mode attribute:mode")
def resize_by_gathering(site: Site) -> Results:
    """Works out which elements each result of a Resize comes from, gathers them and weighs them."""
    is_nearest = site.attribute("mode") == "nearest"
    if not is_nearest:
        site.widen_halves()
    result = site.input(0)
    require(site.opset >= _FIRST_WITH_MODES, "before opset 11 its positions are not defined")
    require(is_nearest or site.dtype(result) == np.float32, "it interpolates another type than float32 or float16")
    require(site.dtype(result) != np.float64, "the positions and weights would only be float32")
    site.disregard(*_READ_WHERE_THEY_MATTER)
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
    """Returns the axes whose length may change."""
    data, roi, scales, wanted = (site.input(position) for position in range(4))
    positions = [site.axis(data, axis) for axis in site.attribute("axes") or range(site.rank(data))]
    old = site.cast(site.op("Gather", site.op("Shape", data), positions), np.float32)
    is_cropped = site.attribute("coordinate_transformation_mode") == "tf_crop_and_resize"
    policy = site.attribute("keep_aspect_ratio_policy", "stretch") if wanted else "stretch"
    require(wanted or not is_cropped, "runtimes disagree on its size, with scales and a region")
    known = site.facts.constant(wanted or scales) if policy == "stretch" else None
    if wanted:
        new = site.cast(wanted, np.float32)
        scales = site.op("Div", new, old)
    else:
        new = site.op("Floor", site.op("Mul", old, scales))
    if policy != "stretch":
        common = site.op("ReduceMin" if policy == "not_larger" else "ReduceMax", scales)
        scales = site.op("Expand", common, [len(positions)])
        new = site.op("Floor", site.op("Add", site.op("Mul", old, scales), 0.5))
    is_same = site.op("Equal", new, old)
    if not site.attribute("antialias"):
        is_all_same = site.op("Equal", site.op("ReduceMax", site.op("Abs", site.op("Sub", new, old))), 0)
        is_same = site.op("Or", site.op("Equal", scales, 1), is_all_same)
    axes = []
    for number, position in enumerate(positions):
        if known is None or known[number] != (site.shape(data)[position] if wanted else 1):
            ends = [(site.cast(roi, np.float32), number + shift) for shift in (0, len(positions)) if is_cropped]
            parts = [(old, number), (new, number), (scales, number), (is_same, number), *ends]
            axes.append(_Axis(position, *(site.op("Gather", each, [index]) for each, index in parts)))
    return axes


def _source_positions(site: Site, axis: _Axis) -> str:
    """Computes where in the input each element of the result lies."""
    index = site.cast(sizes.count_to(site, site.cast(axis.new, np.int64)), np.float32)
    return site.op("Where", axis.is_copied, index, _transformed(site, axis, index))


def _transformed(site: Site, axis: _Axis, index: str) -> str:
    """Maps indices to positions in ONNX Runtime's own steps, since the last bit can choose another element."""
    op, mode = site.op, site.attribute("coordinate_transformation_mode")
    last, steps, is_single = op("Sub", axis.old, 1), op("Max", op("Sub", axis.new, 1), 1), op("Less", axis.new, 2)
    if mode == "asymmetric":
        return op("Div", index, axis.scale)
    if mode == "align_corners":
        return op("Div", op("Mul", index, last), steps)
    if mode == "tf_crop_and_resize":
        offset = op("Div", op("Mul", op("Mul", index, op("Sub", axis.end, axis.start)), last), steps)
        middle = op("Mul", op("Mul", op("Add", axis.start, axis.end), 0.5), last)
        return op("Where", is_single, middle, op("Add", op("Mul", axis.start, last), offset))
    centres = op("Div", op("Add", index, 0.5), axis.scale)
    if mode == "tf_half_pixel_for_nn":
        return centres
    if mode == "half_pixel_symmetric":
        require(site.attribute("mode") != "nearest", "the kernel finds its positions in float64, which most GPUs lack")
        centres = op("Add", centres, op("Mul", op("Sub", axis.old, op("Div", axis.new, axis.scale)), 0.5))
    require(mode in ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel"), "its coordinate mode is unknown")
    sources = op("Sub", centres, 0.5)
    return op("Where", is_single, 0, sources) if mode == "pytorch_half_pixel" else sources


def _rounded(site: Site, sources: str) -> str:
    op, mode = site.op, site.attribute("nearest_mode")
    if mode in ("floor", "ceil"):
        return op(mode.title(), sources)
    require(mode in ("round_prefer_floor", "round_prefer_ceil"), "its nearest_mode is unknown")
    below = op("Floor", sources)
    past_half = op("Sub", op("Sub", sources, below), 0.5)
    margin = _NEAR_A_HALF if _takes_near_halves_for_ties(site) else _EXACTLY_A_HALF
    is_up = op("Greater", past_half, margin if mode == "round_prefer_floor" else -margin)
    return op("Add", below, site.cast(is_up, np.float32))


def _takes_near_halves_for_ties(site: Site) -> bool:
    """Asks the reference whether it rounds a position just below a half as a tie, since releases differ in that.

    From 20 elements to 6, the fifth lies at 14.5, which float32 makes a little less.
    """
    node = helper.make_node("Resize", ["ramp", "", "", "size"], ["taken"], nearest_mode="round_prefer_ceil")
    stored = [
        numpy_helper.from_array(np.arange(20, dtype=np.float32), "ramp"),
        numpy_helper.from_array(np.array([6], np.int64), "size"),
    ]
    graph = helper.make_graph([node], "tie", [], [ValueInfoProto(name="taken")], stored)
    model = helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", 13)])
    results = site.facts.evaluate(model) if site.facts.evaluate else None
    return results is None or bool(results["taken"][4] == 15)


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
    """Resizes one axis. Each element of the result is a weighted sum of taps, which lie along a new axis."""
    op, rank = site.op, site.rank(site.input(0))
    narrowing = site.value(np.ones(1, np.float32))
    if site.attribute("antialias"):
        narrowing = op("Where", axis.is_copied, narrowing, op("Min", axis.scale, 1))
    reach = op("Ceil", op("Div", 1 if site.attribute("mode") == "linear" else 2, narrowing))
    offsets = site.cast(sizes.count_to(site, site.cast(op("Mul", reach, 2), np.int64)), np.float32)
    sources, last = sizes.unsqueeze(site, sources, [1]), op("Sub", axis.old, 1)
    taps = op("Add", op("Floor", sources), op("Sub", op("Add", offsets, 1), reach))
    weights = _weights(site, op("Mul", op("Abs", op("Sub", taps, sources)), narrowing))
    if site.attribute("exclude_outside"):
        weights = op("Where", op("Or", op("Less", taps, 0), op("Greater", taps, last)), 0, weights)
    weights = op("Div", weights, op("ReduceSum", weights, axes=[1]))
    weights = sizes.unsqueeze(site, weights, range(2, rank + 1 - axis.position))
    gathered = op("Gather", data, _indices(site, taps, last), axis=axis.position)
    terms = op("Mul", gathered, site.cast(weights, site.dtype(data)))
    terms = op("Where", op("Equal", weights, 0), 0, terms)  # a tap that does not count may be infinite
    return op("ReduceSum", terms, axes=[axis.position + 1], keepdims=0)
