"""Minimizes a fault once more if its repro has no trigger, though a larger case of the same nodes has one.

Shrinking makes odd nodes: sizes of one, operands left out. A provider may fail on those for a second reason, in
the same words. No single change then makes the repro pass, and it shows a fault that the user does not have.
"""

import itertools
import logging
from collections.abc import Iterator
from dataclasses import replace

from bisect_ort.diagnose.trigger import check_for_the_trigger_of, may_have_a_trigger
from bisect_ort.facts.fault import AnyFault
from bisect_ort.facts.repro import Cause, Repro
from bisect_ort.graph.case import Case
from bisect_ort.reduction.minimize import minimize
from bisect_ort.slicing.sequences import last_that_holds
from bisect_ort.trials.harness import Harness

log = logging.getLogger(__name__)

SMALL_ENOUGH = 32 * 1024  # bytes of data. A trigger is not worth a repro that is larger than this and than the first.


def with_a_trigger(harness: Harness, fault: AnyFault, repro: Repro, cause: Cause) -> Iterator[AnyFault]:
    """Yields the fault with the smallest case that keeps the trigger of a larger one, and then with that larger one.

    That takes many more failures, so it is not tried if each of them is costly, or comes only by chance.
    """
    if cause.diagnosis.trigger or fault.oracle.is_costly or fault.oracle.flakiness:
        return
    if not (cause.evidence and may_have_a_trigger(fault, cause.evidence)):
        return
    start = next((case for case in fault.search.trail if case.operators == fault.best.operators), None)
    if start is None or _differ_only_in_values(start, fault.best):
        return
    log.info("The repro has no trigger, so its nodes are varied as they were before the shrinking.")
    has_trigger = check_for_the_trigger_of(harness, replace(repro, case=start, oracle=fault.oracle))
    if has_trigger is None:
        return
    last = last_that_holds(fault.trail_since(start), has_trigger)
    smallest = minimize(harness, _gone_back(fault, last).with_search(has_trigger=has_trigger))
    for each in [smallest] if smallest.best is start else [smallest, _gone_back(fault, start)]:
        if each.best.data_bytes <= max(SMALL_ENOUGH, fault.best.data_bytes):
            yield each


def _differ_only_in_values(first: Case, second: Case) -> bool:
    """Whether two cases have the same nodes and as much data. The search for a trigger has tried other values."""
    nodes, other_nodes = (list(case.model.graph.node) for case in (first, second))
    return nodes == other_nodes and first.element_count == second.element_count


def _gone_back(fault: AnyFault, case: Case) -> AnyFault:
    earlier = tuple(itertools.takewhile(lambda other: other is not case, fault.search.trail))
    return replace(fault, best=case).with_search(trail=earlier)
