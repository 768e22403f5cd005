"""Runs a whole model and says what it shows. Nothing is sliced here."""

import re
from collections.abc import Iterator
from dataclasses import replace

from bisect_ort.errors import RuntimeUnusableError
from bisect_ort.examine.numerics.inquiry import Suspicion
from bisect_ort.facts.covered import NotCompared
from bisect_ort.facts.fault import Fails, Passes, Watcher
from bisect_ort.failure.compare import as_failure
from bisect_ort.failure.failure import Failure, Stage
from bisect_ort.failure.signature import signature_in
from bisect_ort.failure.thresholds import suspicious
from bisect_ort.graph.case import Case
from bisect_ort.runtime.target import Target
from bisect_ort.trials.flakiness import calibrated
from bisect_ort.trials.oracle import Oracle
from bisect_ort.trials.runner import Observation, Trial
from bisect_ort.trials.trials import Trials
from bisect_ort.units import one_line

ATTEMPTS = 12
RETRY_SECONDS = 5
WORTH_ANOTHER_LOOK = 10  # times the size of the last difference


def reproduce(
    trials: Trials, case: Case, target: Target, watch: Watcher, *, is_repeated: bool = True
) -> Iterator[Passes | Suspicion | Fails]:
    """What the first attempt shows, and then each later attempt that shows something worse.

    There are further attempts, with a second run in each, since some failures are flaky or need one.
    """
    rules, spent, largest_seen = trials.rules, 0.0, 0.0
    twice = case.with_runs([*case.runs, *case.runs]) if len(case.runs) == 1 else case
    for attempt in range(rules.tries or (ATTEMPTS if is_repeated else 1)):
        tried = twice if attempt else case
        trial = Trial(target, rules.full_seconds, compare=True, fresh=attempt == 0, attempt=attempt)
        seen = trials.observe(tried, trial)
        if seen.obstacle and seen.seconds >= trial.seconds:  # the time ran out before the model was reached
            trials.require_fair_limit(target)
        if seen.obstacle:
            raise RuntimeUnusableError(f"The model could not be run: {seen.obstacle}")
        if seen.failure:
            watch.sighted(seen.failure)
            yield _establish(trials, tried, target, seen, has_passed_before=attempt > 0 and tried is case)
            return
        worst = suspicious(tried.model, rules.tolerance).worst(seen.differences) if seen.differences else None
        if worst and worst.relative > WORTH_ANOTHER_LOOK * largest_seen:
            largest_seen = worst.relative
            watch.sighted(as_failure(worst))
            yield Suspicion(tried, target, worst, rules.seconds_for_slices(seen.seconds))
        elif attempt == 0:
            yield _plain_pass(trials, tried, seen)
        spent += seen.seconds
        if trials.is_spent or (attempt and not rules.tries and spent > RETRY_SECONDS):
            return


def _plain_pass(trials: Trials, case: Case, seen: Observation) -> Passes:
    if seen.differences is not None and seen.unfetched:
        reason = "Python cannot fetch that type from a session with such inputs."
        is_everything = len(seen.unfetched) == len(case.model.graph.output)
        return Passes(not_compared=NotCompared(reason, is_everything, outputs=seen.unfetched))
    if seen.differences is not None:
        return Passes()
    if not trials.sees_inside:
        return Passes(not_compared=NotCompared("the --test command returns none."))
    if not trials.has_reference or not case.runs:
        return Passes(not_compared=NotCompared("there is no reference."))
    reference = trials.on_reference(case)
    why = one_line((reference.failure.message if reference.failure else reference.obstacle or ""), 300)
    return Passes(not_compared=NotCompared(f"the reference fails: {why}"), reference_fails=True)


def _establish(trials: Trials, case: Case, target: Target, seen: Observation, *, has_passed_before: bool) -> Fails:
    """Makes the oracle for the failure that `seen` holds."""
    assert seen.failure
    failure, rules, whole = seen.failure, trials.rules, replace(case, file=None)
    oracle = Oracle(
        target,
        signature_in(case, failure),
        rules.seconds_for_slices(seen.seconds),
        pattern=rules.pattern if re.search(rules.pattern or "", failure.message) else None,
        reference_seconds=rules.full_seconds if seen.hung else None,
        tries=rules.tries or 1,
    )
    trials.expect_new_processes(oracle.processes_to_expect)
    if seen.hung:
        trials.require_fair_limit(target)

    reference = trials.on_reference(whole, oracle.reference_seconds) if trials.has_reference else None
    if reference and reference.failure:
        trials.expect_second_opinion()
    if reference:
        oracle = replace(oracle, reference_reaches=_stage_reached(reference, failure))
    if seen.hung:
        usual = reference.seconds if reference and reference.ran_through else 0
        oracle = replace(oracle, seconds=rules.seconds_for_hangs(usual, whole))
    if reference and reference.hung:
        oracle = replace(oracle, reference_seconds=oracle.seconds)

    if has_passed_before:
        oracle = calibrated(trials, oracle, whole)
    if reference and reference.died_loading:
        case = replace(case, may_infer=False)
    return Fails(case, oracle, failure, reference.failure if reference else None)


def _stage_reached(reference: Observation, failure: Failure) -> Stage | None:
    """How far slices must get on the reference. Creating a session is enough only if the target cannot."""
    if reference.ran_through:
        return "run"
    was_created = reference.failure is None or reference.failure.stage == "run"
    return "create" if was_created and failure.stage == "create" else None
