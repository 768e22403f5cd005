"""Finds a fault's other places, cuts all its nodes out of the model, and feeds their readers the real values."""

from collections.abc import Sequence

from onnx import NodeProto

from bisect_ort.facts.fault import Fault
from bisect_ort.facts.findings import Findings, OtherPlace, outputs_at
from bisect_ort.facts.unfinished import Unfinished
from bisect_ort.graph.case import Case
from bisect_ort.graph.hoist import unfolded, with_unique_names
from bisect_ort.graph.index import Index
from bisect_ort.graph.walk import bodies_of, is_constant, nodes_in, nodes_in_bodies, scopes_in
from bisect_ort.remedy.places import Places
from bisect_ort.remedy.workpiece import Workpiece
from bisect_ort.slicing.body_slicer import BodySlicer
from bisect_ort.slicing.recorder import Recorder
from bisect_ort.slicing.slicer import Slicer
from bisect_ort.trials.harness import Harness
from bisect_ort.units import counted


def cut_out(harness: Harness, fault: Fault, findings: Findings) -> Case | None:
    """The rest of the model without the fault at any of its places, which `findings` is told of.

    The examination itself takes a conversion's faults out, by restoring their regions. A fallback hides no other.
    """
    if fault.conversion or fault.left:
        return None
    others = _other_places(harness, findings.with_known_cause(fault))
    findings.add_places(fault, others)
    harness.progress.begin("reproduce")
    rest, hidden = _without_fault(harness, fault, others)
    findings.leave(*(Unfinished("hidden_nodes", text) for text in hidden))
    return rest


def _other_places(harness: Harness, fault: Fault) -> list[OtherPlace]:
    """Each takes one small trial at most, where finding it in the rest of the model would take a search."""
    if fault.size_dependence or fault.is_drift:
        return []
    harness.progress.begin("search")
    places = Places(harness, fault, Workpiece(harness, fault.whole))
    anchors = [key for key, node in places.known.items() if fault.anchor in node.output] or list(places.known)
    return [
        OtherPlace(list(place.values()), place[anchors[-1]]) for place in (places.failing_alike() if anchors else ())
    ]


def _without_fault(harness: Harness, fault: Fault, others: Sequence[OtherPlace]) -> tuple[Case | None, list[str]]:
    """The rest of the model, if anything is left, and sentences on the nodes that had to go with the fault."""
    if rest := _without_inner_nodes(harness, fault, others):
        return rest, []
    slicer = _slicer(harness, fault, fault.whole)
    index, culprits = slicer.index, fault.culprits | outputs_at(others)
    kept = [position for position in index.operators if culprits.isdisjoint(index.writes[position])]
    examined, why = kept, "The fault could not be cut out"
    if len(kept) == len(index.operators) or fault.size_dependence:
        examined = []
    elif not fault.oracle.has_expected_outputs:
        examined, why = _apart_from(index, culprits, kept), "The reference cannot get past a failing node"
    rest = slicer.build(examined) if examined else None
    left_out = [index.nodes[position] for position in set(kept) - set(examined if rest else ())]
    owners = [index.nodes[position] for position in set(index.operators) - set(kept)]
    hidden = {why: _count(left_out), "A failing If, Loop or Scan was cut out whole": _beside_the_fault(owners, fault)}
    return rest, [
        f"{reason}, so the search for further faults left out {counted(count, 'node')}."
        for reason, count in hidden.items()
        if count
    ]


def _apart_from(index: Index, culprits: frozenset[str], kept: list[int]) -> list[int]:
    """The kept nodes, without those below the culprits, which have no real values and could fail on made-up ones."""
    below = set(culprits)
    for position in index.operators:
        if not below.isdisjoint(index.reads[position]):
            below.update(index.writes[position])
    return [position for position in kept if below.isdisjoint(index.writes[position])]


def _inner_nodes(owners: Sequence[NodeProto]) -> list[NodeProto]:
    return [node for owner in owners for node in nodes_in_bodies(owner) if not is_constant(node)]


def _count(nodes: Sequence[NodeProto]) -> int:
    return len(nodes) + len(_inner_nodes(nodes))


def _beside_the_fault(owners: Sequence[NodeProto], fault: Fault) -> int:
    """How many nodes in these bodies are no part of the repro."""
    needed = {(node.op_type, *node.output[:1]) for node in nodes_in(fault.best.model.graph)}
    return sum((node.op_type, *node.output[:1]) not in needed for node in _inner_nodes(owners))


def _slicer(harness: Harness, fault: Fault, case: Case) -> Slicer:
    return Slicer(Recorder(case, fault.oracle.value_source(harness)), may_invent=True)


def _without_inner_nodes(harness: Harness, fault: Fault, others: Sequence[OtherPlace]) -> Case | None:
    """A merged decoder is one If, so cutting out the owner would leave nothing to examine."""
    if not any(map(bodies_of, fault.located.model.graph.node)):
        return None
    whole = fault.whole.with_model(with_unique_names(fault.whole.model))
    plain = (node for node in nodes_in(fault.best.model.graph) if not is_constant(node) and not bodies_of(node))
    needed = {(node.op_type, *node.output[:1]) for node in plain}
    elsewhere = outputs_at(others)
    for scope, body in scopes_in(whole.model.graph):
        cut = {position for position, node in enumerate(body.node) if (node.op_type, *node.output[:1]) in needed}
        if scope and cut and (flat := unfolded(whole.model, scope)):
            cut |= {position for position, node in enumerate(body.node) if not elsewhere.isdisjoint(node.output)}
            slicer = BodySlicer(whole, scope, _slicer(harness, fault, whole.with_model(flat)))
            rest = slicer.build([position for position in slicer.index.operators if position not in cut])
            return rest if rest and fault.oracle.reference_accepts(harness, rest) else None
    return None
