"""Runs a whole model, and sets up the oracle that recognises its failure."""

import re
from collections.abc import Iterator
from dataclasses import replace

from bisect_ort.errors import BadInputError, RuntimeUnusableError
from bisect_ort.findings import Failure
from bisect_ort.graph.case import Case
from bisect_ort.oracle.compare import Bar, describe, precision_of
from bisect_ort.oracle.lab import Lab, Observation, Trial
from bisect_ort.oracle.oracle import Oracle, signature_in
from bisect_ort.runtime.target import CPU, Target
from bisect_ort.stages.context import Context
from bisect_ort.stages.finding import Finding, Healthy
from bisect_ort.stages.numbers import examine_numbers, is_suspicious
from bisect_ort.stages.repacking import repacked_alike

ATTEMPTS = 12
RETRY_SECONDS = 5
SHORTEST_LIMIT = 10
EXPECTED_TOLERANCE = 1e-3  # that of ONNX's own test runner


def reproduce(context: Context) -> Finding | Healthy:
    lab = context.lab
    lab.begin("reproduce")
    lab.note_progress(context.original.node_count)
    outcome = examine(context, context.untouched)
    if isinstance(outcome, Healthy):
        if context.input_problem:
            raise context.input_problem
        if not uses_provider(lab, context.untouched, lab.target):
            raise RuntimeUnusableError(
                f"{lab.target.provider} took no node of this model: all of it fell back to the CPU provider, so "
                "nothing was tested. The provider may lack these operators, this opset or these data types."
            )
    elif context.options.match and not (outcome.oracle.pattern or outcome.oracle.bar):
        raise BadInputError(f"The model fails, but --match does not match its message: {outcome.failure.message}")
    return outcome


def uses_provider(lab: Lab, case: Case, target: Target) -> bool:
    if target.provider == CPU or lab.bench.command:
        return True
    return set(lab.observe(case, Trial(target, create_only=True, log=True)).facts.node_counts) != {CPU}


def examine(context: Context, case: Case) -> Finding | Healthy:
    """A model that passes gets further attempts with a second run, since some failures are flaky or need one."""
    lab, healthy, tolerated = context.lab, None, 0.0
    lab.seconds = context.options.timeout_seconds or context.patient_limit
    lab.reference_seconds = max(lab.seconds, context.patient_limit)
    for attempt, tried, seen in _attempts(context, case):
        if seen.obstacle:
            raise RuntimeUnusableError(f"The model could not be run: {seen.obstacle}")
        if seen.failure:
            return _establish(context, tried, seen, seen.failure, has_passed=attempt > 0)
        worst = is_suspicious(lab, tried, seen)
        if worst and worst.relative > tolerated:
            _adapt_limits(context, seen)
            outcome = examine_numbers(context, tried, lab.target, worst)
            if isinstance(outcome, Finding):
                return outcome
            healthy, tolerated = outcome, 10 * worst.relative if outcome.status == "drift" else float("inf")
            lab.seconds = context.options.timeout_seconds or context.patient_limit
        healthy = healthy or _plain_pass(lab, tried, seen)
    return healthy or Healthy("passes")


def _attempts(context: Context, case: Case) -> Iterator[tuple[int, Case, Observation]]:
    lab, tries, spent = context.lab, context.options.tries, 0.0
    twice = case.with_runs([*case.runs, *case.runs])
    for attempt in range(tries or ATTEMPTS):
        tried = twice if attempt and len(case.runs) == 1 else case
        seen = lab.observe(tried, Trial(lab.target, compare=True, fresh=attempt == 0, attempt=attempt))
        yield attempt, tried, seen
        spent += seen.seconds
        if lab.is_spent or (not tries and attempt and spent > RETRY_SECONDS):
            return


def _plain_pass(lab: Lab, case: Case, seen: Observation) -> Healthy:
    if seen.differences is not None:
        return Healthy("passes")
    notes = []
    if lab.has_reference and not lab.bench.command and case.runs:
        reference = lab.on_reference(case)
        why = reference.failure.message if reference.failure else reference.obstacle
        notes = [f"The results were not compared, because the reference cannot run the model: {why}"]
    return Healthy("passes", notes=notes, was_compared=False)


def _adapt_limits(context: Context, seen: Observation) -> None:
    if context.options.timeout_seconds is None:
        context.lab.seconds = round(max(SHORTEST_LIMIT, 5 * seen.seconds + 5))


def _establish(context: Context, case: Case, seen: Observation, failure: Failure, *, has_passed: bool) -> Finding:
    lab, options = context.lab, context.options
    pattern = options.match if re.search(options.match or "", failure.message) else None
    oracle = Oracle(lab, lab.target, signature_in(case, failure), pattern=pattern, tries=options.tries or 1)
    lab.bench.spares = 1 if failure.kind == "error" else 2
    lab.bench.runtimes.target.start_spares(lab.bench.spares)
    if failure.kind == "hang":
        lab.bench.require_fair_limit(lab.target, lab.seconds)
        lab.reference_seconds = lab.seconds
    whole = replace(case, file=None)
    reference = lab.on_reference(whole) if lab.has_reference else None
    if reference and reference.ran_through:
        oracle.reference_reaches = "run"
    elif reference and failure.stage == "create" and (not reference.failure or reference.failure.stage == "run"):
        oracle.reference_reaches = "create"

    if failure.kind != "hang":
        _adapt_limits(context, seen)
    elif options.timeout_seconds is None:  # a hang has no duration, so the reference's stands in
        usual = reference.seconds if reference and reference.ran_through else 0
        lab.seconds = min(lab.seconds, round(SHORTEST_LIMIT + 20 * usual + whole.weight_bytes / 1e7))
    if reference and reference.failure and reference.failure.kind == "hang":
        lab.reference_seconds = lab.seconds

    if has_passed and len(case.runs) == len(context.original.runs):
        oracle.adapt_to_flakiness(whole, fixed_tries=options.tries)
    if case.file:
        whole = repacked_alike(context, oracle, case)
    return Finding(whole, oracle, failure, reference.failure if reference else None)


def unexpected_outputs(context: Context, healthy: Healthy) -> str | None:
    """How the target differs from the outputs that came with the inputs."""
    lab, case, expected = context.lab, context.untouched.with_runs(context.inputs.runs), context.inputs.expected
    if not any(expected) or healthy.status == "random" or lab.bench.command:
        return None
    drift = 2 * healthy.mismatch.worst.relative if healthy.mismatch else 0
    usual = Bar(relative=max(precision_of(case.model).tolerance, EXPECTED_TOLERANCE, drift), absolute=1e-6)
    got = lab.record_on_target(case)
    worst = got and (Bar(needs_broken_tolerance=True) if lab.tolerance else usual).worst(
        lab.differences(case, got, expected)
    )
    return describe(worst, "the test data") if worst else None
