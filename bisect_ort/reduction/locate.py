"""From a failing whole model to the set of nodes that the failure needs."""

from dataclasses import replace

from bisect_ort.facts.fault import Fault, Keep, keep_nothing
from bisect_ort.facts.measurements import SizeDependence
from bisect_ort.graph.case import Case
from bisect_ort.graph.walk import bodies_of
from bisect_ort.reduction.passes.nodes import drop_runs
from bisect_ort.reduction.passes.subgraphs import reduce_bodies
from bisect_ort.reduction.pursuit import Pursuit
from bisect_ort.slicing.search import LOCAL, Anchor, around_named_node, close_in, find_anchor
from bisect_ort.slicing.slicer import Slicer, slicers_for
from bisect_ort.trials.flakiness import calibrated, fails_steadily
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.leftovers import steady_in_new_processes
from bisect_ort.trials.losses import resets_gpu
from bisect_ort.trials.repacking import flat_form, searchable_form
from bisect_ort.trials.verdict import Verdict
from bisect_ort.units import format_size

REPEATS = 3
FEWEST_NODES_OF_A_SIZE_FAULT = 4


def locate(harness: Harness, fault: Fault, keep: Keep = keep_nothing) -> Fault:
    """Finds the nodes that a fault needs, unless the examination has had to, and learns whether it is flaky."""
    keep(fault)
    if fault.conversion:
        return fault
    harness.progress.begin("search")
    harness.trials.losses.allow_for_a_fault()
    if fault.best is not fault.whole:
        return _settle(harness, fault, keep, searched_from=None)
    if fault.mismatch:  # it only breaks the user's tolerance
        return _settle(harness, _searched(harness, fault, keep), keep, searched_from=fault.whole)
    as_run, whole = fault.whole, flat_form(fault.whole)
    oracle = calibrated(harness, fault.oracle, replace(as_run, file=None)) if fault.has_passed_before else fault.oracle
    history = ((harness.progress.trial_count, whole.node_count),)
    fault = replace(fault, whole=whole, best=whole, located=whole, oracle=oracle, history=history)
    found = _searched(harness, fault, keep, is_known_to_fail=False)
    if found.best is whole:  # no slice has shown that this form fails as the user's own does
        whole, oracle = searchable_form(harness, oracle, as_run)
        found = _searched(harness, replace(fault, whole=whole, best=whole, located=whole, oracle=oracle), keep)
    return _settle(harness, found, keep, searched_from=whole)


def locate_again(harness: Harness, fault: Fault, start: Case, keep: Keep) -> Fault:
    """Goes back to an earlier case under a stricter oracle, and searches it if the nodes were located after it."""
    harness.progress.begin("search")
    pursuit = Pursuit(harness, fault, keep)
    is_located = any(case is start for case in fault.trail_since(fault.located)) and start is not fault.whole
    pursuit.go_back(start, is_one_minimal=False)
    if is_located or fault.is_stopped:
        return pursuit.fault
    afresh = replace(pursuit.fault, anchor=None, size_dependence=None, largest_passing=None)
    return _settle(harness, _searched(harness, afresh, keep), keep, searched_from=afresh.best)


def _searched(harness: Harness, fault: Fault, keep: Keep, *, is_known_to_fail: bool = True) -> Fault:
    pursuit = Pursuit(harness, fault, keep)
    _search(harness, pursuit, fault.best, is_known_to_fail=is_known_to_fail)
    return replace(pursuit.fault, located=pursuit.fault.best)


def _settle(harness: Harness, fault: Fault, keep: Keep, *, searched_from: Case | None) -> Fault:
    """Searches again if the failure proves flaky, since the first search took chance passes for real ones."""
    pursuit = Pursuit(harness, fault, keep)
    _search_large_bodies(pursuit)
    harness.progress.begin("repeat")
    is_flaky = _is_newly_flaky(harness, pursuit.fault)
    if is_flaky and (afresh := steady_in_new_processes(harness, fault.oracle, pursuit.fault.best)):
        pursuit.learn(oracle=afresh)
    elif is_flaky:
        for case in (searched_from or fault.best, pursuit.fault.best):
            if not pursuit.fault.oracle.flakiness:
                pursuit.learn(oracle=calibrated(harness, pursuit.fault.oracle, case))
        if searched_from:
            harness.progress.begin("search")
            _search(harness, pursuit, searched_from)
            pursuit.learn(located=pursuit.fault.best)
    if _reference_runs_only_the_slice(harness, pursuit.fault):
        pursuit.learn(oracle=replace(pursuit.fault.oracle, reference_reaches="run"))
        if not pursuit.fault.best.may_infer:
            safe = replace(pursuit.fault.best, may_infer=True)
            pursuit.learn(best=safe, located=safe)
    return pursuit.fault


def _search(harness: Harness, pursuit: Pursuit, whole: Case, *, is_known_to_fail: bool = True) -> None:
    """If the whole is not known to fail, the search ends when no smaller case does."""
    problem, start = pursuit.problem, whole
    if not whole.node_count:
        return
    pursuit.learn(anchor_op=None)
    if len(whole.runs) > 2 and problem.best is whole and not pursuit.fault.oracle.is_costly:
        drop_runs(problem)  # each run makes every trial of the search slower
        whole = problem.best
    slicers = [replace(slicer, returns_packed=False) for slicer in slicers_for(problem, whole)]
    if nodes := around_named_node(problem, slicers[0]):
        _tie(pursuit, slicers[0], max(nodes))
        return
    anchor = find_anchor(
        problem, slicers[0], tries_singly=resets_gpu(pursuit.fault.oracle.target, pursuit.fault.failure)
    )
    if problem.best is start and not is_known_to_fail:
        return
    _tie(pursuit, slicers[0], anchor.position)
    nodes = close_in(problem, slicers, anchor)
    if pursuit.fault.failure.kind in ("memory", "device_lost") and len(nodes) > 1:
        _measure_size_dependence(harness, pursuit, slicers[0], anchor, nodes)


def _tie(pursuit: Pursuit, slicer: Slicer, position: int) -> None:
    """Takes note of the node at which the failure starts."""
    node, functions = slicer.index.nodes[position], slicer.recorder.case.model.functions
    is_call = any((each.domain, each.name) == (node.domain, node.op_type) for each in functions)
    must_stay = pursuit.fault.oracle.signature.is_weak and not (bodies_of(node) or is_call)
    pursuit.learn(anchor=next(filter(None, node.output), None), anchor_op=node.op_type if must_stay else None)


def _search_large_bodies(pursuit: Pursuit) -> None:
    """One If may hold most of a model. Until it has been searched, every other trial would be a large one."""
    best = pursuit.fault.best
    if best.node_count - len(best.model.graph.node) > LOCAL and not pursuit.fault.size_dependence:
        reduce_bodies(pursuit.problem)


def _is_newly_flaky(harness: Harness, fault: Fault) -> bool:
    if fault.oracle.flakiness:
        return False
    repeats = REPEATS
    if fault.oracle.is_costly:  # a single node cannot be too large a result
        repeats = 1 if fault.best.node_count > 1 else 0
    return not fails_steadily(harness, fault.oracle, fault.best, repeats)


def _reference_runs_only_the_slice(harness: Harness, fault: Fault) -> bool:
    """The reference may have failed on another part of the model. From here on it can then check every edit."""
    if fault.oracle.has_expected_outputs or not harness.reference.exists:
        return False
    if harness.reference.observe(fault.best, fault.oracle.reference_seconds).ran_through:
        return True
    harness.hints.expect_second_opinion()
    return False


def _measure_size_dependence(
    harness: Harness, pursuit: Pursuit, slicer: Slicer, anchor: Anchor, nodes: list[int]
) -> None:
    fault = pursuit.fault
    passing = slicer.build(anchor.nearest_first[1:])
    if passing is None or not (seen := harness.trials.observe(passing, fault.oracle.trial())).ran_through:
        return
    if fault.failure.kind == "memory" and seen.peak_memory > harness.rules.memory_limit / 2:
        evidence = f"the largest passing slice already takes {format_size(seen.peak_memory)}"
    elif len(nodes) >= FEWEST_NODES_OF_A_SIZE_FAULT and _fails_without(pursuit, slicer, anchor.position):
        evidence = "the model still fails without the node at which it starts to"
    else:
        return
    sizes = SizeDependence(
        fault.best.node_count, fault.best.data_bytes, passing.node_count, passing.data_bytes, evidence
    )
    pursuit.learn(size_dependence=sizes, largest_passing=passing)


def _fails_without(pursuit: Pursuit, slicer: Slicer, position: int) -> bool:
    rest = slicer.build([other for other in slicer.index.operators if other != position])
    return rest is not None and pursuit.problem.judge(rest) is Verdict.SAME
