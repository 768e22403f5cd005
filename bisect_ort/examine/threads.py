"""`--threads`: runs a model that passes alone from several threads at once, in one session and in one for each."""

import logging
from dataclasses import replace

from bisect_ort.examine.reproduce import SLOW_SECONDS, require_fair_run
from bisect_ort.facts.covered import InputSet
from bisect_ort.facts.fault import Race
from bisect_ort.facts.subject import Subject
from bisect_ort.facts.unfinished import Unfinished
from bisect_ort.failure.signature import signature_of_a_race
from bisect_ort.graph.case import Case, key_of_run
from bisect_ort.inputs.nearby import with_other_values
from bisect_ort.runtime.target import Target
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.oracle import Oracle
from bisect_ort.trials.runner import Observation, Trial

log = logging.getLogger(__name__)

TRIES = 3  # sessions for each verdict, since a race need not show in every one
MOST_RUNS = 8  # distinct sets of inputs, which the threads take in turn
AFTER_A_FAULT = Unfinished("threads", "The model was not run from several threads, since it does not pass alone.")
AT_A_LIMIT = Unfinished("threads", "A limit ended the check from several threads.", is_at_a_limit=True)
_UNSTEADY = Unfinished(
    "threads", "The results change from run to run even under a lock, so those of several threads cannot be judged."
)


def examine_threads(harness: Harness, subject: Subject, inputs: InputSet) -> Race | Unfinished | None:
    """Returns the race that the threads show, why they could not be judged, or None if the model passes."""
    harness.progress.begin("threads")
    case = _with_distinct_runs(harness, subject.untouched.with_runs(inputs.runs))
    for target in _ways_to_share(subject):
        for attempt in range(harness.rules.tries or TRIES):
            trial = Trial(target, harness.rules.full_seconds, attempt=attempt)
            require_fair_run(harness, trial, seen := harness.trials.observe(case, trial))
            if seen.failure and not seen.failed_in_threads(case):
                return Unfinished("threads", f"The model had {seen.failure.phrase} before any thread had started.")
            if seen.failure:
                locked = replace(trial, target=replace(target, has_lock=True))
                if seen.failure.kind == "mismatch" and _has_wrong_result(harness.trials.observe(case, locked)):
                    return _UNSTEADY
                race = _as_race(harness, subject, replace(inputs, runs=case.runs), target, seen)
                return replace(race, has_passed_before=attempt > 0)
            if seen.seconds > SLOW_SECONDS and not harness.rules.tries:
                break
        log.info("The model passes %s.", target.threading)
    return None


def failed_once(race: Race) -> Unfinished:
    text = f"The model had {race.failure.phrase} {race.oracle.target.threading}, but only once, so it has no repro."
    return Unfinished("threads", text)


def _ways_to_share(subject: Subject) -> list[Target]:
    """Returns both ways to run the threads. One that the provider allows leads, since a failure there is its bug."""
    in_one, in_several = (
        replace(subject.target, threads=subject.threads, session_per_thread=each) for each in (False, True)
    )
    return [in_one, in_several] if subject.target.facts.allows_shared_session else [in_several, in_one]


def _with_distinct_runs(harness: Harness, case: Case) -> Case:
    """Gives the threads different values. With equal ones, a run that gets another's buffer would still be right."""
    runs = list({key_of_run(run): run for run in case.runs}.values())[:MOST_RUNS]
    if len(runs) == 1 and harness.reference.exists and (moved := with_other_values(runs[0])):
        runs += [moved] if harness.reference.observe(replace(case, runs=[moved], file=None)).ran_through else []
    return case.with_runs(runs)


def _has_wrong_result(seen: Observation) -> bool:
    return seen.failure is not None and seen.failure.kind == "mismatch"


def _as_race(harness: Harness, subject: Subject, inputs: InputSet, target: Target, seen: Observation) -> Race:
    assert seen.failure
    rules, case = harness.rules, subject.untouched.with_runs(inputs.runs)
    reference = harness.reference.observe(replace(case, file=None)) if harness.reference.exists else None
    oracle = Oracle(
        target,
        signature_of_a_race(seen.failure),
        rules.seconds_for_hangs(reference.seconds if reference else 0, case)
        if seen.hung
        else rules.seconds_for_slices(seen.seconds),
        reference_reaches="run" if reference and reference.ran_through else None,
        tries=rules.tries or TRIES,
    )
    return Race(
        subject=subject, inputs=inputs, whole=case, failure=seen.failure, oracle=oracle, best=case, located=case
    )
