"""Operators that ONNX has retired or defined anew: Upsample, Scatter and the first Resize.

Their definitions left much open, and their kernels get little care.
"""

from collections.abc import Set

import numpy as np
from onnx import ModelProto, NodeProto

from bisect_ort.graph.case import Array, Case
from bisect_ort.graph.operator_groups import REDEFINED_IN
from bisect_ort.graph.opsets import at_newer_opset, opset_of
from bisect_ort.graph.value_facts import Facts
from bisect_ort.graph.walk import all_nodes, is_op
from bisect_ort.rewrites import sizes
from bisect_ort.rewrites.registry import Results, mend, rewrite
from bisect_ort.rewrites.site import Refusal, Site, require

_FIRST_WITH_SUCCESSORS = REDEFINED_IN["Resize"]


@mend(helps_with="attribute:mode opset")
def successors_of_retired_operators(case: Case, facts: Facts, suspects: Set[str]) -> ModelProto:
    """Converts the model to opset 11, whose Resize and ScatterElements say exactly what the old operators meant."""
    is_retired = any(
        is_op(node, "Upsample", "Resize", "Scatter") for node in filter(None, map(facts.producer, suspects))
    )
    require(is_retired and opset_of(case.model) < _FIRST_WITH_SUCCESSORS, "no failing node has a retired operator")
    model = require(at_newer_opset(case.model, _FIRST_WITH_SUCCESSORS), "it cannot go up to opset 11")
    may_shrink = any(is_op(node, "Resize") for node in all_nodes(case.model))  # an Upsample cannot
    for node in (node for node in all_nodes(model) if may_shrink and is_op(node, "Resize")):
        for rounding in (each for each in node.attribute if each.name == "nearest_mode" and _is_nearest(node)):
            rounding.s = _rounding_for(facts.constant(node.input[2]))
    return model


def _is_nearest(resize: NodeProto) -> bool:
    return all(each.s == b"nearest" for each in resize.attribute if each.name == "mode")


def _rounding_for(scales: Array | None) -> bytes:
    """The first Resize rounds up along an axis that shrinks, which ONNX's converter overlooks."""
    if scales is None or scales.min() < 1 < scales.max():
        raise Refusal("a Resize may shrink one axis and enlarge another, which no one nearest_mode does alike")
    return b"ceil" if scales.min() < 1 else b"floor"


@rewrite("Upsample", "Resize", helps_with="rank values")
def old_resize_by_gathering(site: Site) -> Results:
    """Gathers the elements of an Upsample or of a Resize of opset 10, and weighs them.

    Each lies at its index divided by the scale. The nearest is the one before, or the one after if the axis shrinks.
    """
    require(site.opset < _FIRST_WITH_SUCCESSORS, "from opset 11 on, Resize has taken its place")
    require(site.attribute("mode") in ("nearest", "linear"), "its mode is unknown")
    if is_linear := site.attribute("mode") == "linear":
        site.widen_halves()
        require(site.dtype(site.input(0)) == np.float32, "it interpolates another type than float32 or float16")
    op, result, rank = site.op, site.input(0), site.rank(site.input(0))
    scales = site.input(1) or site.value(np.float32(site.attribute("scales")).reshape(-1))
    known, old = site.facts.constant(scales), site.cast(op("Shape", result), np.float32)
    new = op("Floor", op("Mul", old, scales))
    is_copied = op("Less", op("ReduceMax", op("Abs", op("Sub", new, old))), 0.5)  # whatever the scales are
    for axis in (axis for axis in range(rank) if known is None or known[axis] != 1):
        length, scale, last = (op("Gather", each, [axis]) for each in (new, scales, op("Sub", old, 1)))
        index = site.cast(sizes.count_to(site, site.cast(length, np.int64)), np.float32)
        sources = op("Min", op("Where", is_copied, index, op("Div", index, scale)), last)
        below, above = op("Floor", sources), op("Ceil", sources)
        taps = [below, above] if is_linear else [op("Where", op("Less", scale, 1), above, below)]
        result, *others = [op("Gather", result, site.cast(each, np.int64), axis=axis) for each in taps]
        for other in others:
            share = sizes.along(site, op("Sub", sources, below), axis, rank)
            between = op("Add", op("Mul", result, op("Sub", 1, share)), op("Mul", other, share))
            result = op("Where", op("Greater", share, 0), between, result)  # zero times infinity would be NaN
    return result
