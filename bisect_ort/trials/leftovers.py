"""The rules for leftover memory, which an output holds that no kernel has written.

In a warm worker it can be right, by what an earlier trial left there. In a new process it reads as NaN or as numbers,
and both are the same fault. Outside an operator's domain the reference has such outputs too.
"""

from dataclasses import replace

from bisect_ort.graph.case import Case
from bisect_ort.graph.index import Index
from bisect_ort.graph.operators import random_nodes
from bisect_ort.trials.flakiness import fails_steadily
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.oracle import Oracle

REPEATS_IN_NEW_PROCESSES = 8


def may_be_leftovers(oracle: Oracle) -> bool:
    return oracle.threshold is not None and oracle.threshold.sort != "shape"


def in_new_processes(oracle: Oracle) -> Oracle:
    """An oracle that leftovers neither hide a wrong result from, nor disguise it for."""
    assert oracle.threshold
    return replace(oracle, isolated=True, threshold=replace(oracle.threshold, sort=None))


def steady_in_new_processes(harness: Harness, oracle: Oracle, case: Case) -> Oracle | None:
    """For a failure that has not shown every time: `in_new_processes`, if it always shows with that.

    A new process for each trial costs far less than the many tries of a flaky failure.
    """
    if not may_be_leftovers(oracle) or oracle.rechecks_reference or (afresh := in_new_processes(oracle)) == oracle:
        return None
    return afresh if fails_steadily(harness, afresh, case, REPEATS_IN_NEW_PROCESSES) else None


def is_expected_again(harness: Harness, oracle: Oracle, case: Case) -> bool:
    """Whether the outputs that a wrong result is judged by are no leftovers of the reference.

    Randomness is a failure only by the user's own tolerance, and there no two runs agree.
    """
    if not oracle.threshold or case.answers or random_nodes(Index(case.model.graph)):
        return True
    return harness.reference.repeats_itself(case)
