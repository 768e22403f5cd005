"""Computes a slice in float64, one node at a time, since no evaluator has every operator in that type."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto, TypeProto, helper

from bisect_ort.failure.distance import largest_distance
from bisect_ort.graph.case import Case, Feed, Feeds
from bisect_ort.graph.index import Index
from bisect_ort.graph.operators import sums_products
from bisect_ort.graph.slices import cut, slice_model
from bisect_ort.graph.types import type_of_feeds
from bisect_ort.graph.walk import bodies_of, is_op
from bisect_ort.graph.widening import with_float64_sources

MOST_NODES, MOST_BYTES = 64, 256 * 1024**2
MOST_BYTES_FOR_ONNX_REFERENCE = 16 * 1024**2  # it is written in Python
SAME_MEANING = 2e-3
_INTEGER_PRODUCTS = ("MatMulInteger", "ConvInteger", "QLinearMatMul", "QLinearConv")

Evaluate = Callable[[Case], list[Feeds] | None]


@dataclass(frozen=True)
class Calculators:
    """The two functions that run a model off the target. Each returns the outputs of every run, or None if it fails."""

    reference: Evaluate
    onnx_reference: Evaluate


def may_saturate(node: NodeProto) -> bool:
    """Whether the node is an 8-bit product. Without VNNI, the CPU provider adds pairs of those in 16 bits."""
    return is_op(node, *_INTEGER_PRODUCTS)


def results_in_float64(case: Case, elements: Mapping[str, int], calculators: Calculators) -> list[Feeds] | None:
    """Returns the outputs of each run in float64, or None if the case is too large or some node cannot be run alone.

    `elements` has the types that the values have in the case itself.
    """
    if case.node_count > MOST_NODES or case.data_bytes > MOST_BYTES:
        return None
    index, runs = Index(case.model.graph), [dict(run) for run in case.runs]
    outputs = [value.name for value in case.model.graph.output]
    for position in index.operators:
        exact = node_alone(case, index, position, runs)
        as_declared = node_alone(case, index, position, [_in_own_types(run, index, position, elements) for run in runs])
        if (results := _best_results(index.nodes[position], exact, as_declared, calculators)) is None:
            return None
        needed = {*outputs, *(name for reads in index.reads[position + 1 :] for name in reads)}
        runs = [
            {name: feed for name, feed in {**run, **new}.items() if name in needed}
            for run, new in zip(runs, results, strict=True)
        ]
    return [{name: run[name] for name in outputs if name in run} for run in runs]


def _best_results(node: NodeProto, exact: Case, as_declared: Case, calculators: Calculators) -> list[Feeds] | None:
    """Returns the most precise results of one node that can be had.

    onnx.reference has bugs and readings of its own, so it may only refine what the reference gives.
    """
    if may_saturate(node):
        return calculators.onnx_reference(as_declared) or calculators.reference(as_declared)
    wide = exact.with_model(with_float64_sources(exact.model))
    if bodies_of(node) or wide.serialized == as_declared.serialized:
        return calculators.reference(as_declared)
    if results := calculators.reference(wide):
        return results
    rounded = calculators.reference(as_declared)
    if not rounded or wide.data_bytes > MOST_BYTES_FOR_ONNX_REFERENCE or not _adds_many(node):
        return rounded
    refined = calculators.onnx_reference(wide)
    return refined if refined and largest_distance(refined, rounded) < SAME_MEANING else rounded


def _adds_many(node: NodeProto) -> bool:
    """Whether the node has a long sum. Any other is within a few roundings of the exact result in its own types."""
    return is_op(node, node.op_type) and (
        sums_products(node) or node.op_type.endswith(("Normalization", "AveragePool"))
    )


def _in_own_types(run: Feeds, index: Index, position: int, elements: Mapping[str, int]) -> Feeds:
    def rounded(name: str, feed: Feed) -> Feed:
        if feed.dtype != np.float64 or feed.shape is None:
            return feed
        with np.errstate(all="ignore"):
            return Feed.of(np.asarray(feed.load()).astype(helper.tensor_dtype_to_np_dtype(elements.get(name) or 1)))

    return {name: rounded(name, run[name]) for name in index.reads[position] if name in run}


def node_alone(case: Case, index: Index, position: int, runs: Sequence[Feeds]) -> Case:
    """Returns one node as a case of its own, whose inputs declare just what `runs` feeds them."""
    piece = cut(index, [position], index.writes[position])
    model = slice_model(case.model, index, piece, {})
    for value in model.graph.output:
        value.ClearField("type")
    del model.graph.value_info[:]
    for value in (value for value in model.graph.input if all(value.name in run for run in runs)):
        if not value.type.HasField("optional_type"):
            value.type.CopyFrom(type_of_feeds([run[value.name] for run in runs], static=False) or TypeProto())
    return case.with_runs(runs).with_model(model)
