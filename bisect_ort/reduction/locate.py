"""Finds the nodes of a failing model that the failure needs."""

import logging
from dataclasses import replace
from typing import Any

from bisect_ort.facts.fault import AnyFault, Fault, Keep
from bisect_ort.facts.measurements import SizeDependence
from bisect_ort.graph.case import Case
from bisect_ort.graph.walk import bodies_of
from bisect_ort.reduction.fault_search import FaultSearch
from bisect_ort.reduction.hints import at_a_known_fault, starts_to_fail_at
from bisect_ort.reduction.passes.nodes import drop_runs
from bisect_ort.reduction.passes.subgraphs import reduce_bodies
from bisect_ort.slicing.search import LOCAL, Anchor, around_named_node, close_in, find_anchor
from bisect_ort.slicing.slicer import Slicer, slicers_for
from bisect_ort.trials.flakiness import calibrated, fails_steadily
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.leftovers import steady_in_new_processes
from bisect_ort.trials.losses import resets_gpu
from bisect_ort.trials.repacking import flat_form, searchable_form
from bisect_ort.trials.verdict import Verdict
from bisect_ort.units import counted, format_size, listed

log = logging.getLogger(__name__)

REPEATS = 3
FEWEST_NODES_OF_A_SIZE_FAULT = 4


def locate_in_whole(harness: Harness, fault: AnyFault, keep: Keep, *, is_flaky: bool = False) -> AnyFault:
    """Finds the nodes that a fault needs, starting from the model as it was run, and learns whether it is flaky."""
    _begin(harness, fault, keep)
    as_run, whole = fault.whole, flat_form(fault.whole)
    oracle = calibrated(harness, fault.oracle, replace(as_run, file=None)) if is_flaky else fault.oracle
    fault = replace(fault, whole=whole, best=whole, located=whole, oracle=oracle)
    fault = fault.with_search(history=((harness.progress.trial_count, whole.node_count),))
    found = _searched(harness, fault, keep, is_known_to_fail=False)
    if found.best is whole:  # no slice has shown that this form fails as the user's own does
        whole, oracle = searchable_form(harness, oracle, as_run)
        found = _searched(harness, replace(fault, whole=whole, best=whole, located=whole, oracle=oracle), keep)
    return _settle(harness, found, keep, searched_from=whole)


def locate_from_best(harness: Harness, fault: AnyFault, keep: Keep) -> AnyFault:
    """Does the same for a fault whose best case is known to fail. Only one that is still the whole is searched."""
    _begin(harness, fault, keep)
    if fault.best is not fault.whole:
        return _settle(harness, fault, keep, searched_from=None)
    return _settle(harness, _searched(harness, fault, keep), keep, searched_from=fault.whole)


def locate_again(harness: Harness, fault: AnyFault, start: Case, keep: Keep) -> AnyFault:
    """Goes back to an earlier case under a stricter oracle, and searches it if the nodes were located after it."""
    harness.progress.begin("search")
    search = FaultSearch(harness, fault, keep)
    is_located = any(case is start for case in fault.trail_since(fault.located)) and start is not fault.whole
    search.go_back(start, is_one_minimal=False)
    if is_located or fault.search.is_stopped:
        return search.fault
    afresh = search.fault.with_search(anchor=None, size_dependence=None, largest_passing=None)
    return _settle(harness, _searched(harness, afresh, keep), keep, searched_from=afresh.best)


def _begin(harness: Harness, fault: Fault, keep: Keep) -> None:
    keep(fault)
    harness.progress.begin("search")
    harness.trials.losses.allow_for_a_fault()


def _searched(harness: Harness, fault: AnyFault, keep: Keep, *, is_known_to_fail: bool = True) -> AnyFault:
    search = FaultSearch(harness, fault, keep)
    _search(harness, search, fault.best, is_known_to_fail=is_known_to_fail)
    return replace(search.fault, located=search.fault.best)


def _settle(harness: Harness, fault: AnyFault, keep: Keep, *, searched_from: Case | None) -> AnyFault:
    """Repeats the located case, and searches again if it proves flaky: chance passes have then misled the search."""
    search = FaultSearch(harness, fault, keep)
    _search_large_bodies(search)
    harness.progress.begin("repeat")
    is_flaky = _is_newly_flaky(harness, search.fault)
    if is_flaky and (afresh := steady_in_new_processes(harness, fault.oracle, search.fault.best)):
        log.info("It fails steadily only in new processes, so each trial now gets one.")
        search.update(oracle=afresh)
    elif is_flaky:
        for case in (searched_from or fault.best, search.fault.best):
            if not search.fault.oracle.flakiness:
                search.update(oracle=calibrated(harness, search.fault.oracle, case))
        log.info("It is flaky, so each case now gets %s.", counted(search.fault.oracle.tries, "attempt"))
        if searched_from:
            harness.progress.begin("search")
            _search(harness, search, searched_from)
            search.update(located=search.fault.best)
    if _reference_runs_only_the_slice(harness, search.fault):
        search.update(oracle=replace(search.fault.oracle, reference_reaches="run"))
        if not search.fault.best.may_infer:
            safe = replace(search.fault.best, may_infer=True)
            search.update(best=safe, located=safe)
    log.info("The failure needs %s.", listed(search.fault.best.operators[:10]) or "no node")
    return search.fault


def _search(harness: Harness, search: FaultSearch[Any], whole: Case, *, is_known_to_fail: bool = True) -> None:
    """Tries the node that the error names and those of known faults, and else finds the anchor and closes in on it.

    If the whole is not known to fail, the search ends when no smaller case does.
    """
    problem, start = search.problem, whole
    if not whole.node_count:
        return
    search.learn(anchor_op=None, is_from_a_hint=False)
    if len(whole.runs) > 2 and problem.best is whole and not search.fault.oracle.is_costly:
        drop_runs(problem)  # each run makes every trial of the search slower
        whole = problem.best
    slicers = [replace(slicer, returns_packed=False) for slicer in slicers_for(problem, whole)]
    named = around_named_node(problem, slicers[0])
    if nodes := named or at_a_known_fault(problem, slicers[0], search.fault):
        search.learn(is_from_a_hint=not (named or starts_to_fail_at(problem, slicers[0], max(nodes))))
        _tie(search, slicers[0], max(nodes))
        return
    anchor = find_anchor(problem, slicers[0], tries_singly=resets_gpu(search.fault.oracle.target, search.fault.failure))
    if problem.best is start and not is_known_to_fail:
        return
    _tie(search, slicers[0], anchor.position)
    nodes = close_in(problem, slicers, anchor)
    if search.fault.failure.kind in ("memory", "device_lost") and len(nodes) > 1:
        _measure_size_dependence(harness, search, slicers[0], anchor, nodes)


def _tie(search: FaultSearch[Any], slicer: Slicer, position: int) -> None:
    """Takes note of the node at which the failure starts."""
    node, functions = slicer.index.nodes[position], slicer.recorder.case.model.functions
    is_call = any((each.domain, each.name) == (node.domain, node.op_type) for each in functions)
    must_stay = search.fault.oracle.signature.is_weak and not (bodies_of(node) or is_call)
    search.learn(anchor=next(filter(None, node.output), None), anchor_op=node.op_type if must_stay else None)


def _search_large_bodies(search: FaultSearch[Any]) -> None:
    """Searches a large body at once: one If may hold most of a model, and make every later trial a large one."""
    best = search.fault.best
    if best.node_count - len(best.model.graph.node) > LOCAL and not search.fault.search.size_dependence:
        reduce_bodies(search.problem)


def _is_newly_flaky(harness: Harness, fault: Fault) -> bool:
    if fault.oracle.flakiness:
        return False
    repeats = REPEATS
    if fault.oracle.is_costly:  # a single node cannot be too large a result
        repeats = 1 if fault.best.node_count > 1 else 0
    return not fails_steadily(harness, fault.oracle, fault.best, repeats)


def _reference_runs_only_the_slice(harness: Harness, fault: Fault) -> bool:
    """Whether the reference runs the slice, though it failed on the whole. It can then check every later edit."""
    if fault.oracle.has_expected_outputs or not harness.reference.exists:
        return False
    return harness.reference.observe(fault.best, fault.oracle.reference_seconds).ran_through


def _measure_size_dependence(
    harness: Harness, search: FaultSearch[Any], slicer: Slicer, anchor: Anchor, nodes: list[int]
) -> None:
    """Records that the size of a slice makes it fail, and no one node, if the next smaller slice shows that."""
    fault = search.fault
    passing = slicer.build(anchor.nearest_first[1:])
    if passing is None or not (seen := harness.trials.observe(passing, fault.oracle.trial())).ran_through:
        return
    if fault.failure.kind == "memory" and seen.peak_memory > harness.rules.memory_limit / 2:
        evidence = f"the largest passing slice already takes {format_size(seen.peak_memory)}"
    elif len(nodes) >= FEWEST_NODES_OF_A_SIZE_FAULT and _fails_without(search, slicer, anchor.position):
        evidence = "the model still fails without the node at which it starts to"
    else:
        return
    sizes = SizeDependence(
        fault.best.node_count, fault.best.data_bytes, passing.node_count, passing.data_bytes, evidence
    )
    search.learn(size_dependence=sizes, largest_passing=passing)


def _fails_without(search: FaultSearch[Any], slicer: Slicer, position: int) -> bool:
    rest = slicer.build([other for other in slicer.index.operators if other != position])
    return rest is not None and search.problem.judge(rest) is Verdict.SAME
