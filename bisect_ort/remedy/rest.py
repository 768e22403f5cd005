"""Finds a fault's other places, cuts all its nodes out of the model, and feeds their readers the real values."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from onnx import NodeProto

from bisect_ort.facts.diagnosis import Diagnosis
from bisect_ort.facts.fault import Lead
from bisect_ort.graph.case import Case
from bisect_ort.graph.hoist import unfolded, with_unique_names
from bisect_ort.graph.walk import bodies_of, is_constant, nodes_in, scopes_in
from bisect_ort.remedy.places import Places
from bisect_ort.remedy.workpiece import Suspect, Workpiece
from bisect_ort.slicing.body_slicer import BodySlicer
from bisect_ort.slicing.recorder import Recorder
from bisect_ort.slicing.slicer import Slicer
from bisect_ort.trials.budget import BudgetSpentError
from bisect_ort.trials.trials import Trials


@dataclass(frozen=True)
class OtherPlace:
    """Nodes that have the pattern of a known fault, and that have failed in the same way."""

    nodes: Sequence[NodeProto]
    anchor: NodeProto  # the one that a report names


def other_places(trials: Trials, lead: Lead, diagnosis: Diagnosis | None) -> list[OtherPlace]:
    """Each takes one small trial at most, where finding it in the rest of the model would take a search."""
    if lead.is_stopped or lead.size_dependence or (lead.mismatch and lead.mismatch.is_drift):
        return []
    suspect = Suspect(
        repro=lead.best,
        located=lead.located,
        oracle=lead.oracle,
        diagnosis=diagnosis or Diagnosis(),
        needs_dynamic_shapes=False,
    )
    trials.begin("search")
    places, found = Places(trials, suspect, Workpiece(trials, lead.whole)), []
    anchors = [key for key, node in places.known.items() if lead.anchor in node.output] or list(places.known)
    with contextlib.suppress(BudgetSpentError), trials.within_budget():  # the examination of the rest reports a limit
        for place in places.failing_alike() if anchors else ():
            found.append(OtherPlace(list(place.values()), place[anchors[-1]]))
    return found


def outputs_at(places: Sequence[OtherPlace]) -> frozenset[str]:
    return frozenset(name for place in places for node in place.nodes for name in node.output if name)


def without_fault(trials: Trials, lead: Lead, others: Sequence[OtherPlace]) -> tuple[Case | None, list[str]]:
    """The rest of the model, if anything is left, and notes on what had to go with the fault."""
    if rest := _without_inner_nodes(trials, lead, others):
        return rest, []
    slicer = _slicer(trials, lead, lead.whole)
    index, culprits = slicer.index, lead.culprits | outputs_at(others)
    kept = [position for position in index.operators if culprits.isdisjoint(index.writes[position])]
    if not kept or len(kept) == len(index.operators) or lead.size_dependence:
        return None, []
    if lead.oracle.has_expected_outputs:
        return slicer.build(kept), []
    below = set(culprits)  # these nodes have no real values, and made-up ones would fail in ways of their own
    for position in index.operators:
        if not below.isdisjoint(index.reads[position]):
            below.update(index.writes[position])
    rest = slicer.build([position for position in kept if below.isdisjoint(index.writes[position])])
    if below == culprits:
        return rest, []
    return rest, ["The reference cannot get past a failing node, so the nodes below it were not examined."]


def _slicer(trials: Trials, lead: Lead, case: Case) -> Slicer:
    return Slicer(Recorder(case, lead.oracle.value_source(trials)), may_invent=True)


def _without_inner_nodes(trials: Trials, lead: Lead, others: Sequence[OtherPlace]) -> Case | None:
    """A merged decoder is one If, so cutting out the owner would leave nothing to examine."""
    if not any(map(bodies_of, lead.located.model.graph.node)):
        return None
    whole = lead.whole.with_model(with_unique_names(lead.whole.model))
    plain = (node for node in nodes_in(lead.best.model.graph) if not is_constant(node) and not bodies_of(node))
    needed = {(node.op_type, *node.output[:1]) for node in plain}
    elsewhere = outputs_at(others)
    for scope, body in scopes_in(whole.model.graph):
        cut = {position for position, node in enumerate(body.node) if (node.op_type, *node.output[:1]) in needed}
        if scope and cut and (flat := unfolded(whole.model, scope)):
            cut |= {position for position, node in enumerate(body.node) if not elsewhere.isdisjoint(node.output)}
            slicer = BodySlicer(whole, scope, _slicer(trials, lead, whole.with_model(flat)))
            rest = slicer.build([position for position in slicer.index.operators if position not in cut])
            return rest if rest and lead.oracle.reference_accepts(trials, rest) else None
    return None
