"""Make it constant: an operand that never changes, for a provider that must know it when the session is made."""

from collections.abc import Set

import numpy as np
from onnx import ModelProto, NodeProto, TypeProto

from bisect_ort.graph.case import Array, Case
from bisect_ort.graph.edits import without_overriding
from bisect_ort.graph.types import dtype_of, shape_of
from bisect_ort.graph.value_facts import LARGEST_COMPUTED, Facts
from bisect_ort.graph.walk import is_op
from bisect_ort.rewrites.registry import Results, mend, rewrite
from bisect_ort.rewrites.site import Site, require
from bisect_ort.rewrites.wiring import nodes_above

_LARGEST_EXACT = 2**53  # sizes are followed as float64, in which NaN stands for one that is known only at run time
_ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply}
_ON_SIZES = (*_ARITHMETIC, "Concat", "Gather", "Slice", "Squeeze", "Unsqueeze")


@rewrite(helps_with="constant")
def store_known_sizes(site: Site) -> Results:
    """Stores the sizes that a node is given, where they come from axes that never change."""
    facts, known = site.facts, dict[str, Array | None]()

    def source_of(name: str) -> NodeProto | None:
        node = facts.producer(name) if _is_int64(facts, name) else None
        return node if node and is_op(node, "Shape", *_ON_SIZES) else None

    for node in nodes_above(site.node, source_of):
        known[node.output[0]] = _sizes_from(facts, node, known)
    inputs = list(site.inputs)
    for position, name in enumerate(site.inputs[1:], start=1):
        sizes = known.get(name)
        if sizes is not None and facts.constant(name) is None and (np.abs(sizes) < _LARGEST_EXACT).all():
            inputs[position] = site.value(np.asarray(sizes).astype(np.int64))
    require(inputs != site.inputs, "it is given no sizes that could be stored")
    return site.again(*inputs)


def _is_int64(facts: Facts, name: str) -> bool:
    return bool(dtype_of(facts.types.get(name, TypeProto())) == np.int64)


def _sizes_from(facts: Facts, node: NodeProto, known: dict[str, Array | None]) -> Array | None:
    """Computes the sizes that a node gives from those that are `known`, or returns None if it cannot."""
    if is_op(node, "Shape"):
        return _shape_from(facts, node)
    inputs = []
    for name in node.input:
        constant = facts.constant(name) if _is_int64(facts, name) else None
        is_small = constant is not None and constant.ndim <= 1 and constant.size <= LARGEST_COMPUTED
        if (sizes := np.asarray(constant, np.float64) if is_small else known.get(name)) is None:
            return None
        inputs.append(sizes)
    try:
        return _applied(node.op_type, inputs)
    except (ValueError, IndexError):  # another form of the operator, or an index that is not known
        return None


def _shape_from(facts: Facts, node: NodeProto) -> Array | None:
    if (shape := shape_of(facts.types.get(node.input[0], TypeProto()))) is None:
        return None
    bounds = {each.name: each.i for each in node.attribute}
    part = shape[bounds.get("start") : bounds.get("end")]
    return np.array([size if isinstance(size, int) else np.nan for size in part], np.float64)


def _applied(op_type: str, inputs: list[Array]) -> Array:
    if op_type in _ARITHMETIC:
        return np.asarray(_ARITHMETIC[op_type](*inputs))
    if op_type == "Concat":
        return np.concatenate(inputs)
    if op_type == "Gather":
        return np.asarray(inputs[0][_whole(inputs[1])])
    if op_type == "Slice":
        if any(steps.item() != 1 for steps in inputs[4:]):
            raise ValueError
        return inputs[0][_whole(inputs[1]).item() : _whole(inputs[2]).item()]
    if op_type == "Squeeze":
        return inputs[0].reshape(())
    if inputs[0].ndim or len(inputs) < 2 or inputs[1].size != 1:  # only a scalar becomes a vector
        raise ValueError
    return inputs[0].reshape(1)


def _whole(numbers: Array) -> Array:
    if np.isnan(numbers).any():
        raise ValueError
    return np.asarray(np.clip(numbers, -_LARGEST_EXACT, _LARGEST_EXACT).astype(np.int64))


@mend(helps_with="constant")
def defaults_as_constants(case: Case, facts: Facts, suspects: Set[str]) -> ModelProto:
    """Takes weights off the list of inputs, so that they are constants and a caller can no longer replace them."""
    model = without_overriding(case.model, suspects - {name for run in case.runs for name in run})
    return require(model, "the failing nodes read no weight that is also an input")
