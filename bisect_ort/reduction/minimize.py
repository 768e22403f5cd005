"""Runs the passes on a located fault, and makes sure that what is left is still the same bug."""

from collections.abc import Callable, Sequence
from functools import partial

from bisect_ort.diagnose.cures import is_cured, narrowest_cure
from bisect_ort.diagnose.experiments import Experiments
from bisect_ort.examine.numerics.conviction import is_convicted_alike
from bisect_ort.facts.changed_settings import Cure
from bisect_ort.facts.fault import Fault, Keep, keep_nothing
from bisect_ort.graph.case import Case
from bisect_ort.reduction import driver
from bisect_ort.reduction.passes import values
from bisect_ort.reduction.pursuit import Pursuit
from bisect_ort.reduction.regions import shrink_region
from bisect_ort.slicing.problem import Problem
from bisect_ort.slicing.sequences import last_that_holds
from bisect_ort.trials.harness import Harness


def minimize(harness: Harness, fault: Fault, keep: Keep = keep_nothing) -> Fault:
    """Makes a located fault as small and plain as it can be."""
    if fault.is_stopped or fault.size_dependence:  # with the latter, anything smaller passes, and each trial is slow
        return fault
    harness.progress.begin("simplify")
    if fault.conversion:
        return shrink_region(harness, fault, keep)
    pursuit = _staying_with_the_bug(harness, fault, keep, driver.simplify)
    pursuit.learn(is_one_minimal=driver.is_one_minimal(pursuit.problem))
    return pursuit.fault


def narrow(harness: Harness, fault: Fault, keep: Keep = keep_nothing) -> Fault:
    """The first part of `minimize`, which is all that a repair needs: it removes nodes, and shrinks no tensor."""
    if fault.size_dependence:
        return fault
    harness.progress.begin("search")
    return _staying_with_the_bug(harness, fault, keep, driver.remove_what_is_not_needed).fault


def _staying_with_the_bug(harness: Harness, fault: Fault, keep: Keep, run_passes: Callable[[Problem], None]) -> Pursuit:
    """An edit can lead to another bug with the same signature, which shows when the first one's cure stops working.

    Or it can leave a wrong result that rounding explains.
    """
    harness.progress.show(fault.best.node_count)
    pursuit = Pursuit(harness, fault, keep)
    run_passes(pursuit.problem)
    if cure := _cure_that_was_lost(harness, fault, pursuit.fault.best):
        edits = pursuit.fault.trail_since(fault.best)
        pursuit.go_back(_last_cured(harness, fault, edits, cure), cure=cure)
        run_passes(pursuit.problem)
    if fault.is_convicted and not _is_convicted(harness, fault, pursuit.fault.best):
        edits = pursuit.fault.trail_since(fault.best)
        pursuit.go_back(last_that_holds(edits, partial(_is_convicted, harness, fault)), weighs_edits=True)
        run_passes(pursuit.problem)
    return pursuit


def _is_convicted(harness: Harness, fault: Fault, case: Case) -> bool:
    return case is fault.best or is_convicted_alike(harness, fault, case)


def with_values_hidden(harness: Harness, fault: Fault, keep: Keep) -> Fault:
    """`minimize` has replaced the user's values, unless it was skipped or cut short."""
    if not (fault.is_stopped or fault.size_dependence):
        return fault
    if fault.conversion:
        return shrink_region(harness, fault, keep)
    pursuit = Pursuit(harness, fault, keep)
    values.replace_values(pursuit.problem)
    values.replace_texts(pursuit.problem)
    return pursuit.fault


def _cure_that_was_lost(harness: Harness, before: Fault, after: Case) -> Cure | None:
    """Each attempt at a cure that does not help is another failure, so costly ones go unchecked."""
    if after is before.best or before.cure or before.oracle.is_costly or not harness.trials.sees_inside:
        return None
    if before.is_drift:  # many things change rounding, and none of them is its cause
        return None
    cure = narrowest_cure(Experiments(harness, before.oracle, before.best))
    return cure if cure and not is_cured(Experiments(harness, before.oracle, after), cure) else None


def _last_cured(harness: Harness, fault: Fault, edits: Sequence[Case], cure: Cure) -> Case:
    return last_that_holds(edits, lambda case: is_cured(Experiments(harness, fault.oracle, case), cure))
