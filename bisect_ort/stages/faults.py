"""Goes on past a fault: cuts its nodes out, feeds their readers the real values, and examines the rest."""

from dataclasses import replace

from bisect_ort.errors import UnconfirmedError
from bisect_ort.graph.case import Case
from bisect_ort.graph.hoist import unfolded, with_unique_names
from bisect_ort.graph.walk import bodies_of, is_constant, nodes_in, scopes_in
from bisect_ort.oracle.verdict import BudgetSpentError
from bisect_ort.reduction.body_slicer import BodySlicer
from bisect_ort.reduction.slicer import slicers_for
from bisect_ort.stages.finding import Finding
from bisect_ort.stages.hunt import Hunt
from bisect_ort.stages.reproduce import examine


def is_same_fault(one: Hunt, other: Hunt) -> bool:
    """A signature is weaker than a fault, so the operators must agree too."""
    ours, theirs = ({tuple(sorted(case.operators)) for case in (hunt.searched, hunt.best)} for hunt in (one, other))
    return one.oracle.signature.matches(other.oracle.signature) and not ours.isdisjoint(theirs)


def next_finding(hunt: Hunt, notes: list[str]) -> Finding | None:
    lab = hunt.lab
    lab.begin("reproduce")
    try:
        with lab.limited():
            if hunt.is_stopped:
                raise BudgetSpentError
            rest = _without_inner_nodes(hunt) or _without_nodes(hunt, notes)
            outcome = examine(hunt.context, rest) if rest else None
    except BudgetSpentError:
        notes.append("A limit was reached, so there may be further faults.")
        return None
    except UnconfirmedError:
        notes.append("The rest of the model failed once, and not again, so there may be further faults.")
        return None
    return outcome if isinstance(outcome, Finding) else None


def _without_nodes(hunt: Hunt, notes: list[str]) -> Case | None:
    slicer = replace(slicers_for(hunt.problem, hunt.finding.whole)[0], may_invent=True)
    index, culprits = slicer.index, hunt.culprits
    kept = [position for position in index.operators if culprits.isdisjoint(index.writes[position])]
    if not kept or len(kept) == len(index.operators) or hunt.size_dependence:
        return None
    if hunt.oracle.reference_reaches == "run" or hunt.oracle.bar:
        return slicer.build(kept)
    below = set(culprits)  # these nodes have no real values, and made-up ones would fail in ways of their own
    for position in index.operators:
        if not below.isdisjoint(index.reads[position]):
            below.update(index.writes[position])
    if below != culprits:
        notes.append("The reference cannot get past a failing node, so the nodes below it were not examined.")
    return slicer.build([position for position in kept if below.isdisjoint(index.writes[position])])


def _without_inner_nodes(hunt: Hunt) -> Case | None:
    """A merged decoder is one If, so cutting out the owner would leave nothing to examine."""
    if not any(map(bodies_of, hunt.searched.model.graph.node)):
        return None
    whole = hunt.finding.whole.with_model(with_unique_names(hunt.finding.whole.model))
    plain = (node for node in nodes_in(hunt.best.model.graph) if not is_constant(node) and not bodies_of(node))
    needed = {(node.op_type, *node.output[:1]) for node in plain}
    for scope, body in scopes_in(whole.model.graph):
        cut = {position for position, node in enumerate(body.node) if (node.op_type, *node.output[:1]) in needed}
        if scope and cut and (flat := unfolded(whole.model, scope)):
            values = replace(slicers_for(hunt.problem, whole.with_model(flat))[0], may_invent=True)
            slicer = BodySlicer(whole, scope, values)
            rest = slicer.build([position for position in slicer.index.operators if position not in cut])
            return rest if rest and hunt.oracle.reference_accepts(rest) else None
    return None
