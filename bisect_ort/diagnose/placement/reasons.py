"""Finds why a provider leaves the nodes of a small case, by changing one aspect at a time until it takes them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto

from bisect_ort.diagnose import variations
from bisect_ort.diagnose.variations import Variation, Variations
from bisect_ort.graph.case import Case
from bisect_ort.graph.data import data_tensors, edit_data, read_data
from bisect_ort.graph.edits import add_initializer, without_overriding
from bisect_ort.graph.opsets import (
    at_newer_opset,
    at_older_opset,
    last_opset_without,
    opset_of,
    opsets_before_revisions,
)
from bisect_ort.graph.types import frozen_inputs, is_valid
from bisect_ort.graph.walk import all_nodes, is_constant, is_op
from bisect_ort.runtime.target import Target
from bisect_ort.trials.harness import Harness
from bisect_ort.units import listed

OLDEST_OPSET, USUAL_OPSET = 7, 13  # that ONNX Runtime supports, and that every provider has kernels for
MOST_ROUNDS_OF_CHANGES = 8


@dataclass(frozen=True)
class Reason:
    aspect: str
    text: str
    failing: str = ""  # completes "It is left ..."
    taken: Case | None = None  # the nearest case that the provider takes
    optimizers: tuple[str, ...] = ()  # without any one of these, the node is not made

    @property
    def opset(self) -> int | None:
        """At which the provider takes the nodes, if that is all that it takes."""
        return opset_of(self.taken.model) if self.taken and self.aspect == "opset" else None


def reason_in_the_neighbours(target: Target, op_type: str) -> Reason:
    text = f"{target.facts.title} takes such a {op_type} alone, but not among the nodes around it."
    return Reason("context", text, "among other nodes")


def find_reason(harness: Harness, target: Target, case: Case, op_type: str) -> Reason:
    """`case` is one node of this type, or the nodes that an optimizer makes one of. Only sessions are made for it."""
    title, target = target.facts.title, target.keeping_names()

    def is_taken(varied: Case, on: Target = target) -> bool:
        placed = harness.placement.of_nodes(varied, on)
        return bool(placed.logged.node_counts) and not (placed.left or placed.logged.is_all_on_cpu)

    if op_type in case.operators:
        return _reason_in_the_node(is_taken, case, op_type, title)
    made = f"makes a {op_type} of {listed(list(dict.fromkeys(case.operators)))}"
    if not is_taken(case, replace(target, optimization_level="disable")):
        reason = _reason_in_the_node(is_taken, case, op_type, title)
        if reason.aspect == "operator":  # the node that is made was not varied, only those that it is made of
            return replace(reason, text=f"ONNX Runtime {made}, and {title} leaves that in every form that was tried.")
        return replace(reason, text=f"ONNX Runtime {made}. {reason.text}")
    suspects = harness.placement.of_nodes(case, target).logged.modifying
    optimizers = tuple(name for name in suspects if is_taken(case, target.with_disabled([name])))
    who = f"The optimizer {listed(list(optimizers))}" if optimizers else "An optimizer"
    text = f"{who} {made}. {title} takes those nodes, and leaves the {op_type}."
    if older := next((each for each in _other_opsets(case, op_type, may_lack_it=True) if is_taken(each.case)), None):
        text += f" It takes them {older.passing}, and this model is at {opset_of(case.model)}."
        return Reason("opset", text, older.failing, older.case, optimizers)
    return Reason("optimizer", text, "once it is optimized", None, optimizers)


def _reason_in_the_node(is_taken: Callable[[Case], bool], case: Case, op_type: str, title: str) -> Reason:
    def first_taken(candidates: Iterable[Variation]) -> Variation | None:
        return next((each for each in candidates if is_taken(each.case)), None)

    opsets = list(_other_opsets(case, op_type))
    if other := first_taken(opsets):
        text = f"{title} takes {op_type} {other.passing}, and this model is at {opset_of(case.model)}."
        return Reason("opset", text, other.failing, other.case)
    if single := first_taken(_other_forms(case)):
        text = f"{title} leaves {op_type} {single.failing}, and takes it {single.passing}."
        return Reason(single.aspect, text, single.failing, single.case)
    for opset in (None, *opsets):
        start = opset.case if opset else case
        if (steps := _towards_the_plainest(start)) and is_taken(steps[-1].case):
            steps = [single] if (single := first_taken(_other_forms(start))) else _up_to(first_taken(steps), steps)
            changes = [*steps, *filter(None, [opset])]
            passing, failing = (listed([getattr(each, side) for each in changes]) for side in ("passing", "failing"))
            text = f"{title} leaves {op_type} {failing}, and takes it {passing}."
            return Reason(steps[-1].aspect, text, failing, steps[-1].case)
    return Reason("operator", f"{title} lacks {op_type}, in every form that was tried.")


def _up_to(last: Variation | None, steps: list[Variation]) -> list[Variation]:
    return steps[: next(number for number, step in enumerate(steps) if step is last) + 1]


def _other_opsets(case: Case, op_type: str, *, may_lack_it: bool = False) -> Variations:
    """With `may_lack_it`, also the last opset without the operator, in which no optimizer can make one."""
    current = opset_of(case.model)
    own_types = [op_type] if op_type in case.operators else [op_type, *case.operators]
    older = {opset for each in own_types for opset in opsets_before_revisions(each, current)}
    for opset in sorted(older | ({last_opset_without(op_type)} if may_lack_it else set()), reverse=True):
        if opset >= OLDEST_OPSET and (model := at_older_opset(case.model, opset, is_for_placement=True)):
            yield Variation("opset", case.with_model(model), f"at opset {current}", f"up to opset {opset}")
    if model := at_newer_opset(case.model, USUAL_OPSET):
        yield Variation("opset", case.with_model(model), f"at opset {current}", f"at opset {USUAL_OPSET}")


def _other_forms(case: Case) -> Variations:
    must_be_valid = is_valid(case.model)
    for kind in _KINDS:
        yield from (each for each in kind(case) if not must_be_valid or is_valid(each.case.model))


def _towards_the_plainest(case: Case) -> list[Variation]:
    """One variation on top of another, for a node that is left for several causes."""
    steps: list[Variation] = []
    for _ in range(MOST_ROUNDS_OF_CHANGES):
        done = {step.aspect for step in steps} | {"rank"}
        if (step := next((each for each in _other_forms(case) if each.aspect not in done), None)) is None:
            break
        steps.append(step)
        case = step.case
    return steps


def _with_float_data(case: Case) -> Variations:
    """The first input in float32, which every provider has, with those that must be of its type. Indices stay."""
    node = case.model.graph.node[-1]
    if not node.input:
        return
    kinds = {name: formal.type_str for name, formal in _formal_inputs(node, case).items()}
    data = [tensor for tensor in data_tensors(case) if kinds.get(tensor.name, "") == kinds.get(node.input[0])]
    if not data or data[0].dtype in (np.float32, object):
        return
    names = {tensor.name for tensor in data}
    case = edit_data(case, names, lambda _, array: array.astype(np.float32)) or case
    model = case.draft()
    for value in (value for value in model.graph.input if value.name in names):
        value.type.tensor_type.elem_type = TensorProto.FLOAT
    for value in model.graph.output:
        value.ClearField("type")
    yield Variation("type", case.with_model(model), f"in {data[0].dtype.name}", "in float32")


def _formal_inputs(node: NodeProto, case: Case) -> dict[str, Any]:
    """What the operator's definition says of each input, by its name in the model. Empty unless it is ONNX's."""
    if not (is_op(node, node.op_type) and onnx.defs.has(node.op_type, opset_of(case.model))):
        return {}
    formal = onnx.defs.get_schema(node.op_type, opset_of(case.model)).inputs
    return {name: formal[min(position, len(formal) - 1)] for position, name in enumerate(node.input) if name}


def _with_constant_operands(case: Case) -> Variations:
    """Weights that a caller could replace, then each input but the first alone, and then all of those."""
    nodes = [node for node in all_nodes(case.model) if not is_constant(node)]
    given = {name for run in case.runs for name in run}
    if stored := without_overriding(case.model, {value.name for value in case.model.graph.input} - given):
        yield Variation("constant", case.with_model(stored), "with weights that are inputs too", "with constant ones")
    formal = _formal_inputs(nodes[-1], case)
    first_inputs = {name for node in nodes for name in node.input[:1]}
    fed = [tensor.name for tensor in data_tensors(case) if tensor.is_fed and tensor.name not in first_inputs]
    arrays = {name: found[0] for name, found in read_data(case, fed).items() if found}
    for names in filter(None, dict.fromkeys([*((name,) for name in arrays), tuple(arrays)])):
        model = case.draft()
        for name in names:
            add_initializer(model, name, arrays[name])
        roles = [f"its input {formal[name].name}" if name in formal else "an input" for name in names]
        failing = f"with {listed(list(dict.fromkeys(roles)))} known only at run time"
        yield Variation("constant", case.with_model(model), failing, "with a constant there")


def _with_static_shapes(case: Case) -> Variations:
    if frozen := frozen_inputs(case):
        varied = variations.without_declared_shapes(frozen)
        yield Variation("dynamic_shape", varied, "with dynamic shapes", "with static ones")


_KINDS = (
    variations.with_usual_types,
    _with_float_data,
    variations.with_default_attributes,
    _with_constant_operands,
    _with_static_shapes,
    variations.with_other_ranks,
)
