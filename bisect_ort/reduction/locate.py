"""From a failing whole model to the set of nodes that the failure needs."""

from dataclasses import replace

from bisect_ort.examine.numerics.inquiry import Excused, Inconclusive, Suspicion, inquire
from bisect_ort.facts.fault import Fails, Lead, Outcome, Passes, Watcher
from bisect_ort.facts.measurements import SizeDependence
from bisect_ort.failure.compare import as_failure
from bisect_ort.graph.case import Case
from bisect_ort.graph.walk import bodies_of
from bisect_ort.reduction.passes.nodes import drop_runs
from bisect_ort.reduction.passes.subgraphs import reduce_bodies
from bisect_ort.reduction.pursuit import Pursuit
from bisect_ort.slicing.search import LOCAL, Anchor, around_named_node, close_in, find_anchor
from bisect_ort.slicing.slicer import Slicer, slicers_for
from bisect_ort.trials.flakiness import calibrated, fails_steadily
from bisect_ort.trials.oracle import Oracle
from bisect_ort.trials.repacking import flat_form, searchable_form
from bisect_ort.trials.trials import Trials
from bisect_ort.trials.verdict import Verdict
from bisect_ort.units import format_size

REPEATS, REPEATS_IN_NEW_PROCESSES = 3, 8
FEWEST_NODES_OF_A_SIZE_FAULT = 4


def locate(trials: Trials, symptom: Fails | Suspicion, watch: Watcher) -> Outcome:
    """A suspicious difference is a failure only if it can be located, so it may still turn out to pass."""
    trials.begin("search")
    if isinstance(symptom, Suspicion):
        return _locate_wrong_result(trials, symptom, watch)
    whole = flat_form(symptom.whole)
    lead = Lead(
        whole=whole,
        failure=symptom.failure,
        reference_failure=symptom.reference_failure,
        oracle=symptom.oracle,
        best=whole,
        located=whole,
        history=((trials.count, whole.node_count),),
    )
    found = _searched(trials, lead, watch, is_known_to_fail=False)
    if found.best is whole:  # no slice has shown that this form fails as the user's own does
        whole, oracle = searchable_form(trials, symptom.oracle, symptom.whole)
        found = _searched(trials, replace(lead, whole=whole, best=whole, located=whole, oracle=oracle), watch)
    return _settle(trials, found, watch, searched_from=whole)


def locate_again(trials: Trials, lead: Lead, start: Case, watch: Watcher) -> Lead:
    """Goes back to an earlier case under a stricter oracle, and searches it if the nodes were located after it."""
    trials.begin("search")
    pursuit = Pursuit(trials, lead, watch)
    is_located = any(case is start for case in lead.trail_since(lead.located)) and start is not lead.whole
    pursuit.go_back(start, is_one_minimal=False)
    if is_located:
        return pursuit.lead
    afresh = replace(pursuit.lead, anchor=None, size_dependence=None, largest_passing=None)
    return _settle(trials, _searched(trials, afresh, watch), watch, searched_from=afresh.best)


def _locate_wrong_result(trials: Trials, suspicion: Suspicion, watch: Watcher) -> Outcome:
    history = [(trials.count, suspicion.whole.node_count)]

    def note_size(case: Case) -> None:
        history.append((trials.count, case.node_count))
        trials.show_progress(case.node_count)

    outcome = inquire(trials, suspicion, note_size)
    if isinstance(outcome, Excused):
        return Passes(outcome.status, outcome.mismatch, outcome.notes)
    if isinstance(outcome, Inconclusive):
        return outcome
    trials.expect_new_processes(outcome.oracle.processes_to_expect)
    trials.expect_second_opinion()
    conviction = outcome.conviction
    best = conviction.case if conviction else outcome.whole
    note_size(best)
    lead = Lead(
        whole=outcome.whole,
        failure=as_failure(suspicion.worst),
        oracle=outcome.oracle,
        best=best,
        located=conviction.located if conviction else best,
        anchor=conviction.anchor if conviction else None,
        mismatch=outcome.mismatch,
        notes=outcome.notes,
        history=tuple(history),
    )
    if conviction:
        return _settle(trials, lead, watch, searched_from=None)
    return _settle(trials, _searched(trials, lead, watch), watch, searched_from=lead.best)


def _searched(trials: Trials, lead: Lead, watch: Watcher, *, is_known_to_fail: bool = True) -> Lead:
    pursuit = Pursuit(trials, lead, watch)
    with pursuit.until_the_budget_ends():
        _search(trials, pursuit, lead.best, is_known_to_fail=is_known_to_fail)
    return replace(pursuit.lead, located=pursuit.lead.best)


def _settle(trials: Trials, lead: Lead, watch: Watcher, *, searched_from: Case | None) -> Lead:
    """Searches again if the failure proves flaky, since the first search took chance passes for real ones."""
    pursuit = Pursuit(trials, lead, watch)
    if lead.is_stopped:
        return lead
    with pursuit.until_the_budget_ends():
        _search_large_bodies(pursuit)
        trials.begin("repeat")
        is_flaky = _is_newly_flaky(trials, pursuit.lead)
        if is_flaky and (afresh := _steady_in_new_processes(trials, pursuit.lead)):
            pursuit.learn(oracle=afresh)
        elif is_flaky:
            for case in (searched_from or lead.best, pursuit.lead.best):
                if not pursuit.lead.oracle.flakiness:
                    pursuit.learn(oracle=calibrated(trials, pursuit.lead.oracle, case))
            if searched_from:
                trials.begin("search")
                _search(trials, pursuit, searched_from)
                pursuit.learn(located=pursuit.lead.best)
        if _reference_runs_only_the_slice(trials, pursuit.lead):
            pursuit.learn(oracle=replace(pursuit.lead.oracle, reference_reaches="run"))
            if not pursuit.lead.best.may_infer:
                safe = replace(pursuit.lead.best, may_infer=True)
                pursuit.learn(best=safe, located=safe)
    return pursuit.lead


def _search(trials: Trials, pursuit: Pursuit, whole: Case, *, is_known_to_fail: bool = True) -> None:
    """If the whole is not known to fail, the search ends when no smaller case does."""
    problem, start = pursuit.problem, whole
    if not whole.node_count:
        return
    pursuit.learn(anchor_op=None)
    if len(whole.runs) > 2 and problem.best is whole and not pursuit.lead.oracle.is_costly:
        drop_runs(problem)  # each run makes every trial of the search slower
        whole = problem.best
    slicers = [replace(slicer, returns_packed=False) for slicer in slicers_for(problem, whole)]
    if nodes := around_named_node(problem, slicers[0]):
        _tie(pursuit, slicers[0], max(nodes))
        return
    anchor = find_anchor(problem, slicers[0])
    if problem.best is start and not is_known_to_fail:
        return
    _tie(pursuit, slicers[0], anchor.position)
    nodes = close_in(problem, slicers, anchor)
    if pursuit.lead.failure.kind in ("memory", "device_lost") and len(nodes) > 1:
        _measure_size_dependence(trials, pursuit, slicers[0], anchor, nodes)


def _tie(pursuit: Pursuit, slicer: Slicer, position: int) -> None:
    """Takes note of the node at which the failure starts."""
    node, functions = slicer.index.nodes[position], slicer.recorder.case.model.functions
    is_call = any((each.domain, each.name) == (node.domain, node.op_type) for each in functions)
    must_stay = pursuit.lead.oracle.signature.is_weak and not (bodies_of(node) or is_call)
    pursuit.learn(anchor=next(filter(None, node.output), None), anchor_op=node.op_type if must_stay else None)


def _search_large_bodies(pursuit: Pursuit) -> None:
    """One If may hold most of a model. Until it has been searched, every other trial would be a large one."""
    best = pursuit.lead.best
    if best.node_count - len(best.model.graph.node) > LOCAL and not pursuit.lead.size_dependence:
        reduce_bodies(pursuit.problem)


def _is_newly_flaky(trials: Trials, lead: Lead) -> bool:
    if lead.oracle.flakiness:
        return False
    repeats = REPEATS
    if lead.oracle.is_costly:  # a single node cannot be too large a result
        repeats = 1 if lead.best.node_count > 1 else 0
    return not fails_steadily(trials, lead.oracle, lead.best, repeats)


def _steady_in_new_processes(trials: Trials, lead: Lead) -> Oracle | None:
    """An output that is never written is often right in a warm worker, by what earlier trials left there.

    A new process for each trial then costs far less than the many tries of a flaky failure. There, the leftovers may
    read as NaN or as numbers.
    """
    threshold = lead.oracle.threshold
    if threshold is None or threshold.sort == "shape" or lead.oracle.isolated:
        return None
    afresh = replace(lead.oracle, isolated=True, threshold=replace(threshold, sort=None))
    trials.expect_new_processes(afresh.processes_to_expect)
    return afresh if fails_steadily(trials, afresh, lead.best, REPEATS_IN_NEW_PROCESSES) else None


def _reference_runs_only_the_slice(trials: Trials, lead: Lead) -> bool:
    """The reference may have failed on another part of the model. From here on it can then check every edit."""
    if lead.oracle.has_expected_outputs or not trials.has_reference:
        return False
    if trials.on_reference(lead.best, lead.oracle.reference_seconds).ran_through:
        return True
    trials.expect_second_opinion()
    return False


def _measure_size_dependence(
    trials: Trials, pursuit: Pursuit, slicer: Slicer, anchor: Anchor, nodes: list[int]
) -> None:
    lead = pursuit.lead
    passing = slicer.build(anchor.nearest_first[1:])
    if passing is None or not (seen := trials.observe(passing, lead.oracle.trial())).ran_through:
        return
    if lead.failure.kind == "memory" and seen.peak_memory > trials.rules.memory_limit / 2:
        evidence = f"the largest passing slice already takes {format_size(seen.peak_memory)}"
    elif len(nodes) >= FEWEST_NODES_OF_A_SIZE_FAULT and _fails_without(pursuit, slicer, anchor.position):
        evidence = "the model still fails without the node at which it starts to"
    else:
        return
    sizes = SizeDependence(lead.best.node_count, lead.best.data_bytes, passing.node_count, passing.data_bytes, evidence)
    pursuit.learn(size_dependence=sizes, largest_passing=passing)


def _fails_without(pursuit: Pursuit, slicer: Slicer, position: int) -> bool:
    rest = slicer.build([other for other in slicer.index.operators if other != position])
    return rest is not None and pursuit.problem.judge(rest) is Verdict.SAME
