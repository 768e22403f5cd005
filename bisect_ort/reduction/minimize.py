"""Runs the passes on a located fault, and makes sure that what is left is still the same bug."""

from collections.abc import Sequence

from bisect_ort.diagnose.cures import is_cured, narrowest_cure
from bisect_ort.diagnose.experiments import Experiments
from bisect_ort.facts.changed_settings import Cure
from bisect_ort.facts.fault import Lead, Watcher
from bisect_ort.graph.case import Case
from bisect_ort.reduction import driver
from bisect_ort.reduction.pursuit import Pursuit
from bisect_ort.slicing.sequences import last_that_holds
from bisect_ort.trials.trials import Trials


def minimize(trials: Trials, lead: Lead, watch: Watcher, *, hide_values: bool) -> Lead:
    """An edit can lead to another bug with the same signature, which shows when the first one's cure stops working."""
    if lead.is_stopped or lead.size_dependence:  # with the latter, anything smaller passes, and each trial is slow
        return lead
    trials.begin("simplify")
    pursuit = Pursuit(trials, lead, watch, hide_values=hide_values)
    with pursuit.until_the_budget_ends():
        driver.simplify(pursuit.problem)
        if cure := _cure_that_was_lost(trials, lead, pursuit.lead.best):
            edits = pursuit.lead.trail_since(lead.best)
            pursuit.go_back(_last_cured(trials, lead, edits, cure), cure=cure)
            driver.simplify(pursuit.problem)
        pursuit.learn(is_one_minimal=driver.is_one_minimal(pursuit.problem))
    return pursuit.lead


def _cure_that_was_lost(trials: Trials, before: Lead, after: Case) -> Cure | None:
    """Each attempt at a cure that does not help is another failure, so costly ones go unchecked."""
    if after is before.best or before.cure or before.oracle.is_costly or not trials.sees_inside:
        return None
    if before.mismatch and before.mismatch.is_drift:  # many things change rounding, and none of them is its cause
        return None
    cure = narrowest_cure(Experiments(trials, before.oracle, before.best))
    return cure if cure and not is_cured(Experiments(trials, before.oracle, after), cure) else None


def _last_cured(trials: Trials, lead: Lead, edits: Sequence[Case], cure: Cure) -> Case:
    return last_that_holds(edits, lambda case: is_cured(Experiments(trials, lead.oracle, case), cure))
