"""Cuts a fault's nodes out of the model, and feeds their readers the real values."""

from bisect_ort.graph.case import Case
from bisect_ort.graph.hoist import unfolded, with_unique_names
from bisect_ort.graph.walk import bodies_of, is_constant, nodes_in, scopes_in
from bisect_ort.reduction.body_slicer import BodySlicer
from bisect_ort.reduction.recorder import Recorder
from bisect_ort.reduction.slicer import Slicer
from bisect_ort.trials.trials import Trials
from bisect_ort.workflow.outcomes import Lead


def without_fault(trials: Trials, lead: Lead) -> tuple[Case | None, list[str]]:
    """The rest of the model, if anything is left, and notes on what had to go with the fault."""
    if rest := _without_inner_nodes(trials, lead):
        return rest, []
    slicer = _slicer(trials, lead, lead.whole)
    index, culprits = slicer.index, lead.culprits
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
    return Slicer(Recorder(case, lead.oracle.value_source(trials), may_infer=lead.may_infer), may_invent=True)


def _without_inner_nodes(trials: Trials, lead: Lead) -> Case | None:
    """A merged decoder is one If, so cutting out the owner would leave nothing to examine."""
    if not any(map(bodies_of, lead.located.model.graph.node)):
        return None
    whole = lead.whole.with_model(with_unique_names(lead.whole.model))
    plain = (node for node in nodes_in(lead.best.model.graph) if not is_constant(node) and not bodies_of(node))
    needed = {(node.op_type, *node.output[:1]) for node in plain}
    for scope, body in scopes_in(whole.model.graph):
        cut = {position for position, node in enumerate(body.node) if (node.op_type, *node.output[:1]) in needed}
        if scope and cut and (flat := unfolded(whole.model, scope)):
            slicer = BodySlicer(whole, scope, _slicer(trials, lead, whole.with_model(flat)))
            rest = slicer.build([position for position in slicer.index.operators if position not in cut])
            return rest if rest and lead.oracle.reference_accepts(trials, rest) else None
    return None
