"""Finds the values that a model's outputs hide.

An empty list of detections, a label or a saturated Sigmoid can be right, however wrong the tensor above it is.
"""

from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from onnx import NodeProto, helper

from bisect_ort.failure.precision import BY_ELEMENT_TYPE
from bisect_ort.graph.case import Case, Feed, Feeds
from bisect_ort.graph.edits import constant_node
from bisect_ort.graph.index import Index
from bisect_ort.graph.operators import SELECTING_BY_VALUE, sums_products
from bisect_ort.graph.slices import with_outputs
from bisect_ort.graph.types import is_float, known_types
from bisect_ort.graph.walk import is_op, unused_name, value_names
from bisect_ort.rounding.nudging import element_types
from bisect_ort.trials.harness import Harness

MOST_EXPOSED = 32
SATURATED_WITHIN = 1e-3
FEW_VALUES = 4  # of so few, half are the largest or the smallest anyway
_SATURATING = ("Sigmoid", "Tanh", "Erf", "HardSigmoid", "Softsign")
_HIDING = {
    *("Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal", "IsNaN", "IsInf", "Sign", "Floor", "Ceil", "Round"),
    *("ArgMax", "ArgMin", "TopK", "Hardmax", "NonZero", "NonMaxSuppression", "Unique", "Compress", "Where", "Cast"),
    *("Clip", "Relu", "ThresholdedRelu", "Max", "Min", "Softmax", "Binarizer", *_SATURATING),
}
_SIZES = "sizes of the values below a selection"


@dataclass(frozen=True)
class Hidden:
    """What a model's outputs do not show, on the inputs that were tried."""

    values: list[str] = field(default_factory=list)  # the nearest to the outputs first
    idle_nodes: list[NodeProto] = field(default_factory=list)  # they had only empty tensors to work on


def find_hidden(harness: Harness, flat: Case, outputs: Sequence[Feeds]) -> Hidden:
    """Returns the inner values that should be compared too. `outputs` is what the reference gives in each run."""
    index = Index(flat.model.graph)
    starts = [name for name in outputs[0] if any(_says_little(index, name, run[name]) for run in outputs)]
    if not starts and not any(is_op(node, *SELECTING_BY_VALUE) for node in index.nodes):
        return Hidden()
    sizes = _sizes_below_selections(harness, flat, index)
    sizes |= {name: [run[name].size for run in outputs] for name in outputs[0] if outputs[0][name].shape is not None}
    sometimes_empty = {name for name, counts in sizes.items() if not all(counts)}
    always_empty = {name for name, counts in sizes.items() if not any(counts)}
    idle = [
        index.nodes[position]
        for position in index.operators
        if always_empty.issuperset(index.writes[position]) and not always_empty.isdisjoint(index.reads[position])
    ]
    elements = element_types(flat, known_types(flat)) if starts else {}
    floats = {name for name, element in elements.items() if element in BY_ELEMENT_TYPE} - sometimes_empty
    return Hidden([name for name in _above(index, starts, floats) if name not in outputs[0]][:MOST_EXPOSED], idle)


def _says_little(index: Index, name: str, feed: Feed) -> bool:
    """Whether most of an output would stay as it is if the values above it were somewhat wrong."""
    if not index.is_computed(name):
        return False
    if feed.shape is None or feed.dtype is None or not is_float(feed.dtype) or not feed.size:
        return True
    source = index.nodes[index.producer[name]]
    if is_op(source, "Cast") and feed.dtype.name not in ("float16", "float32", "float64"):
        return True
    values = np.asarray(feed.load()).reshape(-1)[:: max(1, feed.size // 100_000)].astype(np.float64)
    if source.op_type in _SATURATING:
        is_stuck = np.abs(np.abs(values) - 0.5) > 0.5 - SATURATED_WITHIN
    else:
        is_stuck = (values == np.round(values)) | (
            (values.size > FEW_VALUES) & np.isin(values, [values.min(), values.max()])
        )
    return bool(is_stuck.mean() > 0.5)


def _above(index: Index, starts: list[str], floats: Collection[str]) -> list[str]:
    """Returns the floats that hiding nodes read, up to the products that mix every element into their results."""
    found, seen, pending = dict[str, None](), set[int](), deque(starts)
    while pending:
        name = pending.popleft()
        if not index.is_computed(name) or (position := index.producer[name]) in seen:
            continue
        seen.add(position)
        node = index.nodes[position]
        if is_op(node, "Shape", "Size") or (name in floats and sums_products(node)):
            continue
        if node.op_type in _HIDING or name not in floats:
            found |= dict.fromkeys(each for each in index.reads[position] if each in floats and index.is_computed(each))
        pending += index.reads[position]
    return list(found)


def emptied_by_a_selection(harness: Harness, flat: Case) -> frozenset[str]:
    """Returns the inner values that are empty in some run, because nothing was selected above them."""
    sizes, own = _sizes_below_selections(harness, flat, Index(flat.model.graph)), flat.model.graph.output
    return frozenset(name for name, counts in sizes.items() if not all(counts)) - {value.name for value in own}


def _sizes_below_selections(harness: Harness, flat: Case, index: Index) -> dict[str, list[int]]:
    """Returns how many elements each value that depends on a selection has in each run."""
    below: dict[str, None] = {}
    for position in index.operators:
        node = index.nodes[position]
        is_below = is_op(node, *SELECTING_BY_VALUE) or not below.keys().isdisjoint(index.reads[position])
        if is_below and not is_op(node, "Shape", "Size"):
            below |= dict.fromkeys(index.writes[position])
    if not below:
        return {}
    types = known_types(flat)
    names = [name for name in below if name not in types or types[name].HasField("tensor_type")]
    model, taken = flat.draft(), value_names(flat.model)
    one, counts = unused_name("one element", taken), []
    model.graph.node.append(constant_node(one, np.ones(1, np.int64)))
    for name in names:
        size, vector = (unused_name(f"{name}/{step}", taken) for step in ("size", "vector"))
        model.graph.node.extend(
            [helper.make_node("Size", [name], [size]), helper.make_node("Reshape", [size, one], [vector])]
        )
        counts.append(vector)
    model.graph.node.append(helper.make_node("Concat", counts, [_SIZES], axis=0))
    runs = harness.reference.record(replace(with_outputs(flat.with_model(model), [_SIZES]), is_for_values=True)) or []
    by_run = [np.asarray(run[_SIZES].load()).tolist() for run in runs]
    return {name: [run[number] for run in by_run] for number, name in enumerate(names)} if by_run else {}
