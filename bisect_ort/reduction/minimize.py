"""Runs the passes on a located fault, and makes sure that what is left is still the same bug."""

import logging
from collections.abc import Callable

from bisect_ort.diagnose.cures import is_cured, narrowest_cure
from bisect_ort.diagnose.experiments import Experiments
from bisect_ort.examine.numerics.wrong_slice import is_wrong_in_the_same_way
from bisect_ort.facts.changed_settings import Cure
from bisect_ort.facts.fault import AnyFault, Fault, Keep, Race, WrongResult, ignore
from bisect_ort.graph.case import Case
from bisect_ort.reduction import driver
from bisect_ort.reduction.fault_search import FaultSearch
from bisect_ort.reduction.passes import values
from bisect_ort.slicing.problem import Problem
from bisect_ort.slicing.sequences import last_that_holds
from bisect_ort.trials.harness import Harness

log = logging.getLogger(__name__)


def minimize(harness: Harness, fault: AnyFault, keep: Keep = ignore) -> AnyFault:
    """Makes a located fault as small and plain as it can be."""
    if _must_stay_as_it_is(fault) or fault.best is fault.search.stored_repro:
        return fault
    harness.progress.begin("simplify")
    search = _staying_with_the_bug(harness, fault, keep, driver.simplify)
    spared = search.spared
    search.learn(is_one_minimal=driver.is_one_minimal(search.problem) and search.spared == spared)
    return search.fault


def narrow(harness: Harness, fault: AnyFault, keep: Keep = ignore) -> AnyFault:
    """Removes the nodes that a fault does not need, and shrinks no tensor. That is all that a repair needs."""
    if _must_stay_as_it_is(fault):
        return fault
    harness.progress.begin("search")
    return _staying_with_the_bug(harness, fault, keep, driver.remove_what_is_not_needed).fault


def with_values_hidden(harness: Harness, fault: AnyFault, keep: Keep) -> AnyFault:
    """Replaces the user's values and texts, unless `minimize` has done that already."""
    if not _must_stay_as_it_is(fault):
        return fault
    search = FaultSearch(harness, fault, keep)
    values.replace_values(search.problem)
    values.replace_texts(search.problem)
    return search.fault


def _must_stay_as_it_is(fault: Fault) -> bool:
    """Whether a limit has stopped it, or it depends on size: then anything smaller passes, and each trial is slow."""
    return fault.search.is_stopped or fault.search.size_dependence is not None


def _staying_with_the_bug(
    harness: Harness, fault: AnyFault, keep: Keep, run_passes: Callable[[Problem], None]
) -> FaultSearch[AnyFault]:
    """Runs the passes, and again from the last good edit with a stricter judge if they have lost the bug.

    An edit can lead to another bug with the same signature, which shows when the first one's cure stops working. Or
    it can leave a wrong result that rounding explains. Checking only at the end saves trials for every edit.
    """

    def is_cured_by(cure: Cure, case: Case) -> bool:
        return is_cured(Experiments(harness, fault.oracle, case), cure)

    def is_beyond_rounding(case: Case) -> bool:
        return case is fault.best or is_wrong_in_the_same_way(harness, fault, case)

    harness.progress.show(fault.best.node_count)
    search = FaultSearch(harness, fault, keep, spares_the_gpu=True)
    run_passes(search.problem)
    cure = _cure_of(harness, fault) if search.fault.best is not fault.best else None
    if cure and not is_cured_by(cure, search.fault.best):
        log.info("An edit has led to another bug, which does not pass with %s. Going back.", cure)
        edits = search.fault.trail_since(fault.best)
        search.go_back(last_that_holds(edits, lambda case: is_cured_by(cure, case)), cure=cure)
        run_passes(search.problem)
    if isinstance(fault, WrongResult) and fault.is_beyond_rounding and not is_beyond_rounding(search.fault.best):
        log.info("An edit has left an error that rounding explains. Going back.")
        search.go_back(
            last_that_holds(search.fault.trail_since(fault.best), is_beyond_rounding), rechecks_rounding=True
        )
        run_passes(search.problem)
    return search


def _cure_of(harness: Harness, fault: Fault) -> Cure | None:
    """Returns the cure by which the bug can be recognised, or None if it has none or that is not worth finding out.

    Each attempt that does not help is another failure, so a costly one goes unchecked. So does drift: many things
    change rounding, and none of them is its cause. The same holds for the timing of a race.
    """
    is_easily_hidden = fault.is_drift or isinstance(fault, Race)
    if fault.search.cure or fault.oracle.is_costly or is_easily_hidden or not harness.trials.can.settings:
        return None
    return narrowest_cure(Experiments(harness, fault.oracle, fault.best))
