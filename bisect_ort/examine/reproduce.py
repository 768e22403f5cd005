"""Runs a whole model and says what it shows. Nothing is sliced here."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from bisect_ort.errors import NotTestedError
from bisect_ort.examine.expectation import Expectation
from bisect_ort.examine.numerics.suspicions import WORTH_ANOTHER_LOOK
from bisect_ort.examine.numerics.triage import Suspicion
from bisect_ort.facts.covered import InputSet, NotCompared
from bisect_ort.facts.endings import Passes
from bisect_ort.facts.fault import FirstFailure, RunFailure
from bisect_ort.facts.measurements import Mismatch
from bisect_ort.facts.subject import Subject
from bisect_ort.facts.unfinished import Unfinished
from bisect_ort.failure.compare import as_failure
from bisect_ort.failure.failure import Failure, Stage
from bisect_ort.failure.signature import signature_in
from bisect_ort.failure.thresholds import suspicious
from bisect_ort.graph.case import Case
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.oracle import Oracle
from bisect_ort.trials.runner import Observation, Trial
from bisect_ort.trials.shown import Shown
from bisect_ort.units import abridged, one_line

ATTEMPTS = 12
SMALL_BYTES = 1024**2
RETRY_SECONDS, SLOW_SECONDS = 1, 10


@dataclass(frozen=True)
class Attempts:
    """How often a model must pass on one set of inputs. Some failures are flaky, or need a second run."""

    required: int = 1
    is_repeated: bool = True  # there are further ones, for as long as they are quick
    new_processes: Literal["none", "first", "each"] = "first"
    needs_second_run: bool = True  # even if it is slow, since no later set of inputs may bring one
    shown: Sequence[Shown] = ()  # the first attempts, if a shared session has made them already

    @classmethod
    def for_set(cls, expected: Expectation, *, is_first: bool) -> "Attempts":
        if not expected.cured:
            return cls(is_repeated=is_first)
        if not is_first:  # the first set has had a new process, and on a large model each takes seconds
            return cls(is_repeated=False, new_processes="first" if expected.cured.oracle.isolated else "none")
        oracle, is_thorough = expected.cured.oracle, not expected.is_verdict_enough
        new_processes: Literal["none", "first", "each"] = "first" if is_thorough else "none"
        required = oracle.tries + expected.cured.needs_second_run
        return cls(required, is_thorough, "each" if oracle.isolated else new_processes, not expected.on_nearby_inputs)

    def is_in_new_process(self, attempt: int) -> bool:
        if self.new_processes == "each":
            return attempt < self.required
        return self.new_processes == "first" and attempt == 0


def reproduce(
    harness: Harness,
    subject: Subject,
    case: Case,
    inputs: InputSet,
    attempts: Attempts,
    on_failure: Callable[[FirstFailure], None],
) -> Iterator[Passes | Suspicion | RunFailure]:
    """Yields what the first attempt shows, and then each later one that shows something worse.

    The later attempts run the inputs twice in one session, since some failures need a second run.
    """
    rules, target, spent, largest_seen = harness.rules, subject.target, 0.0, 0.0
    twice = case.with_runs([*case.runs, *case.runs]) if len(case.runs) == 1 or attempts.required > 1 else case
    most = max(attempts.required, len(attempts.shown), rules.tries or (ATTEMPTS if attempts.is_repeated else 1))
    for attempt in range(most):
        if attempt < len(attempts.shown):
            shown, spent = attempts.shown[attempt], 0
        else:
            is_fresh = attempts.is_in_new_process(attempt) or subject.script is not None
            trial = Trial(target, rules.full_seconds, compare=True, fresh=is_fresh, attempt=attempt)
            shown = harness.trials.show(twice if attempt else case, replace(trial, script=subject.script))
        tried, seen = shown.case, shown.seen
        require_fair_run(harness, shown.trial, seen)
        if seen.failure:
            on_failure(FirstFailure(seen.failure))
            fault = _as_fault(harness, subject, tried, inputs, seen)
            yield replace(fault, has_passed_before=attempt > 0 and tried is case)
            return
        worst = suspicious(rules.tolerance).worst(seen.differences)
        if worst and worst.relative > WORTH_ANOTHER_LOOK * largest_seen:
            largest_seen = worst.relative
            on_failure(FirstFailure(as_failure(worst), Mismatch(worst)))
            yield Suspicion(subject, inputs, worst, shown)
        elif attempt == 0:
            yield _plain_pass(harness, tried, seen).leaving(*_out_of_javascripts_reach(subject, seen))
        spent += seen.seconds
        if attempt + 1 < len(attempts.shown):
            continue
        if attempts.shown and not shown.is_quick:  # `Sessions` sees to its second run
            return
        most_seconds = RETRY_SECONDS if attempt else math.inf if attempts.needs_second_run else SLOW_SECONDS
        is_long = not rules.tries and spent > most_seconds
        # A pass needs the second run, and every try that the user asked for. A limit there leaves the check unfinished.
        may_end_at_a_limit = attempt > 0 and not rules.tries
        if attempt + 1 >= attempts.required and (is_long or (harness.budget.is_spent and may_end_at_a_limit)):
            return


def require_fair_run(harness: Harness, trial: Trial, seen: Observation) -> None:
    """Raises if the model was not really run, so that this is taken neither for a pass nor for a fault."""
    if seen.obstacle and seen.seconds >= trial.seconds:  # the time ran out before the model was reached
        harness.trials.require_fair_limit(trial.target)
    if seen.obstacle:
        raise NotTestedError(f"The model could not be run: {seen.obstacle}", f"cannot be run: {seen.obstacle}")


def _out_of_javascripts_reach(subject: Subject, seen: Observation) -> list[Unfinished]:
    """Lists the model's outputs that a browser cannot return as unfinished, since a plain run throws on them."""
    names = [each.name for each in subject.case.model.graph.output if each.name in seen.unfetched]
    if not (names and subject.environment.browser):
        return []
    text = (
        f"onnxruntime-web cannot return the type of {abridged([*map(repr, names)])}, so `session.run(feeds)` throws. "
        "Take such outputs out of the model, or make them plain tensors."
    )
    return [Unfinished("outputs", text)]


def _plain_pass(harness: Harness, case: Case, seen: Observation) -> Passes:
    if seen.differences is not None and seen.unfetched:
        reason = "this runtime cannot return that type from a session with such inputs."
        is_everything = len(seen.unfetched) == len(case.model.graph.output)
        return Passes(not_compared=NotCompared(reason, is_everything, outputs=seen.unfetched))
    if seen.differences is not None:
        return Passes()
    if not harness.trials.can.outputs:
        return Passes(not_compared=NotCompared(f"{harness.trials.title} returns none."))
    if not harness.reference.exists or not case.runs:
        return Passes(not_compared=NotCompared("there is no reference."))
    reference = harness.reference.observe(case)
    why = one_line((reference.failure.message if reference.failure else reference.obstacle or ""), 300)
    return Passes(not_compared=NotCompared(f"the reference fails: {why}"), reference_fails=True)


def _as_fault(harness: Harness, subject: Subject, case: Case, inputs: InputSet, seen: Observation) -> RunFailure:
    """Returns the failure that `seen` holds as a fault, with the oracle that recognises it."""
    assert seen.failure
    failure, rules, target, whole = seen.failure, harness.rules, subject.target, replace(case, file=None)
    oracle = Oracle(
        target,
        signature_in(case, failure),
        rules.seconds_for_slices(seen.seconds),
        pattern=rules.pattern if re.search(rules.pattern or "", failure.message) else None,
        reference_seconds=rules.full_seconds if seen.hung else None,
        tries=rules.tries or 1,
        is_refused_at_once=_is_refused_at_once(case, seen, rules.memory_limit),
    )
    if seen.hung:
        harness.trials.require_fair_limit(target)

    reference = harness.reference.observe(whole, oracle.reference_seconds) if harness.reference.exists else None
    if reference:
        oracle = replace(oracle, reference_reaches=_stage_reached(reference, failure))
        case = replace(case, may_infer=not reference.died_loading)
    if seen.hung:
        usual = reference.seconds if reference and reference.ran_through else 0
        oracle = replace(oracle, seconds=rules.seconds_for_hangs(usual, whole))
    if reference and reference.hung:
        oracle = replace(oracle, reference_seconds=oracle.seconds)

    reference_failure = reference.failure if reference else None
    return RunFailure(
        subject=subject,
        inputs=inputs,
        whole=case,
        failure=failure,
        reference_failure=reference_failure,
        oracle=oracle,
        best=case,
        located=case,
    )


def _is_refused_at_once(case: Case, seen: Observation, memory_limit: int) -> bool:
    """Whether a small model has run out of memory quickly, as when a provider miscalculates a size."""
    is_of_memory = seen.failure is not None and seen.failure.kind == "memory" and seen.failure.code is not None
    is_small = case.data_bytes < SMALL_BYTES and seen.peak_memory < memory_limit / 2
    return is_of_memory and is_small and seen.seconds < SLOW_SECONDS


def _stage_reached(reference: Observation, failure: Failure) -> Stage | None:
    """Returns how far slices must get on the reference. Creating a session is enough only if the target cannot."""
    if reference.ran_through:
        return "run"
    was_created = reference.failure is None or reference.failure.stage == "run"
    return "create" if was_created and failure.stage == "create" else None
