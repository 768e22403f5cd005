"""Handles outputs that no kernel has written, and that hold leftover memory.

In a warm worker such an output can be right, because an earlier trial left the answer there. In a new process it reads
as NaN or as numbers, and both are the same fault. Outside an operator's domain the reference has such outputs too.
"""

from dataclasses import replace

from bisect_ort.graph.case import Case
from bisect_ort.graph.index import Index
from bisect_ort.graph.operators import random_nodes
from bisect_ort.trials.flakiness import fails_steadily
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.oracle import Oracle

REPEATS_IN_NEW_PROCESSES = 8
ONLY_IN_A_USED_PROCESS = (
    "The result is wrong only in a process that has run other models. A kernel may leave it unwritten, so that it "
    "holds whatever was in that memory."
)


def may_be_leftovers(oracle: Oracle) -> bool:
    """Whether the failure is one of wrong values, which leftover memory could cause."""
    return oracle.threshold is not None and oracle.threshold.sort != "shape"


def in_new_processes(oracle: Oracle) -> Oracle:
    """Returns an oracle that starts a process for each trial, and takes wrong numbers and NaN for the same fault."""
    assert oracle.threshold
    return replace(oracle, isolated=True, threshold=replace(oracle.threshold, sort=None))


def steady_in_new_processes(harness: Harness, oracle: Oracle, case: Case) -> Oracle | None:
    """Returns `in_new_processes(oracle)` if a failure that seemed flaky always shows with that, and else None.

    A new process for each trial costs far less than the many tries of a flaky failure.
    """
    if not may_be_leftovers(oracle) or oracle.rechecks_reference or (afresh := in_new_processes(oracle)) == oracle:
        return None
    return afresh if fails_steadily(harness, afresh, case, REPEATS_IN_NEW_PROCESSES) else None


def is_expected_again(harness: Harness, oracle: Oracle, case: Case) -> bool:
    """Whether the expected outputs of a wrong result can be trusted, because the reference gives them again.

    A model that draws random numbers is not checked, since no two of its runs agree.
    """
    if not oracle.threshold or case.answers or random_nodes(Index(case.model.graph)):
        return True
    return harness.reference.repeats_itself(case)
