"""Runs the passes on a located fault."""

from bisect_ort.reduction import driver
from bisect_ort.trials.trials import Trials
from bisect_ort.workflow.outcomes import Lead, Watcher
from bisect_ort.workflow.pursuit import Pursuit


def minimize(trials: Trials, lead: Lead, watch: Watcher, *, hide_values: bool) -> Lead:
    if lead.is_stopped:
        return lead
    trials.begin("simplify")
    pursuit = Pursuit(trials, lead, watch, hide_values=hide_values)
    with pursuit.until_the_budget_ends():
        if not lead.size_dependence:  # there, anything smaller passes, and each trial is slow
            driver.simplify(pursuit.problem)
        pursuit.learn(is_one_minimal=True)
    return pursuit.lead
