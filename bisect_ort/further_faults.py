"""`--all`: takes a fault out of the model at all its places, so that the rest can be examined for further faults.

The readers of the nodes that go are fed the real values. A baseline and `--split` need this search too.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from onnx import NodeProto

from bisect_ort.examine.conversion.fault import ConversionFault
from bisect_ort.examine.conversion.region_faults import without_faults
from bisect_ort.facts.fault import Fault
from bisect_ort.facts.repro import Diagnosed
from bisect_ort.facts.subject import Subject
from bisect_ort.facts.unfinished import Unfinished
from bisect_ort.graph.case import Case
from bisect_ort.graph.flatten import Place
from bisect_ort.graph.hoist import with_unique_names
from bisect_ort.graph.index import Index
from bisect_ort.graph.walk import bodies_of, is_constant, nodes_in, nodes_in_bodies, scopes_in
from bisect_ort.remedy.places import Places
from bisect_ort.remedy.workpiece import Workpiece
from bisect_ort.slicing.body_slicer import BodySlicer
from bisect_ort.slicing.recorder import Recorder
from bisect_ort.slicing.slicer import Slicer, slicers_by_scope
from bisect_ort.trials.harness import Harness
from bisect_ort.units import counted


@dataclass(frozen=True)
class Rest:
    """A model without one of its faults."""

    subject: Subject  # that it is a part of
    case: Case | None  # None if nothing is left to examine
    other_places: Sequence[Place] = ()  # at which the fault was found too
    other_culprits: frozenset[str] = frozenset()  # the outputs of the nodes at those places
    unfinished: Sequence[Unfinished] = ()  # the nodes that had to go with the fault, and so stay unexamined


@dataclass(frozen=True)
class _OtherPlace:
    """Nodes that have the pattern of a known fault, and that have failed in the same way."""

    nodes: Sequence[NodeProto]
    anchor: NodeProto  # the one that a report names


def cut_out(harness: Harness, users_model: Subject, diagnosed: Diagnosed) -> Rest:
    """Returns the model without the fault at any of its places. A conversion's regions are restored instead."""
    fault = diagnosed.fault
    if isinstance(fault, ConversionFault):
        restored = without_faults(fault)
        return Rest(fault.subject.with_case(restored), restored)
    others = _other_places(harness, diagnosed)
    harness.progress.begin("reproduce")
    culprits = frozenset(name for place in others for node in place.nodes for name in node.output if name)
    case, hidden = _without_fault(harness, fault, culprits)
    places = [users_model.origins.place_of(each.anchor) for each in others]
    return Rest(fault.subject, case, places, culprits, [Unfinished("hidden_nodes", text) for text in hidden])


def _other_places(harness: Harness, diagnosed: Diagnosed) -> list[_OtherPlace]:
    """Finds them by the repro's pattern, in one small trial each. In the rest of the model each would take a search."""
    fault = diagnosed.fault
    if fault.search.size_dependence or fault.is_drift:
        return []
    harness.progress.begin("search")
    places = Places(harness, diagnosed, Workpiece(harness, fault.whole))
    anchors = [key for key, node in places.known.items() if fault.search.anchor in node.output] or list(places.known)
    failing = places.failing_alike() if anchors else ()
    return [_OtherPlace(list(place.values()), place[anchors[-1]]) for place in failing]


def _without_fault(harness: Harness, fault: Fault, others: frozenset[str]) -> tuple[Case | None, list[str]]:
    """Returns the rest of the model, if anything is left, and sentences on the nodes that had to go with the fault."""
    if rest := _without_inner_nodes(harness, fault, others):
        return rest, []
    slicer = Slicer(Recorder(fault.whole, fault.oracle.value_source(harness)), may_invent=True)
    index, culprits = slicer.index, fault.culprits | others
    kept = [position for position in index.operators if culprits.isdisjoint(index.writes[position])]
    examined, why = kept, "The fault could not be cut out"
    if len(kept) == len(index.operators) or fault.search.size_dependence:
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
    """Leaves out the nodes below the culprits, which have no real values and could fail on made-up ones."""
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
    """Counts the nodes in these bodies that are no part of the repro."""
    needed = {(node.op_type, *node.output[:1]) for node in nodes_in(fault.best.model.graph)}
    return sum((node.op_type, *node.output[:1]) not in needed for node in _inner_nodes(owners))


def _without_inner_nodes(harness: Harness, fault: Fault, others: frozenset[str]) -> Case | None:
    """Cuts a fault out of a body. A merged decoder is one If, so without the owner nothing would be left."""
    if not any(map(bodies_of, fault.located.model.graph.node)):
        return None
    whole = fault.whole.with_model(with_unique_names(fault.whole.model))
    plain = (node for node in nodes_in(fault.best.model.graph) if not is_constant(node) and not bodies_of(node))
    needed = {(node.op_type, *node.output[:1]) for node in plain}
    slicer_at = slicers_by_scope(whole, fault.oracle.value_source(harness), may_invent=True)
    for scope, body in scopes_in(whole.model.graph):
        cut = {position for position, node in enumerate(body.node) if (node.op_type, *node.output[:1]) in needed}
        if scope and cut and (values := slicer_at(scope)):
            cut |= {position for position, node in enumerate(body.node) if not others.isdisjoint(node.output)}
            slicer = BodySlicer(whole, scope, values)
            rest = slicer.build([position for position in slicer.index.operators if position not in cut])
            return rest if rest and fault.oracle.reference_accepts(harness, rest) else None
    return None
