"""Writes a repaired model as the file to ship, and measures what is said of one that has been verified."""

from dataclasses import replace
from pathlib import Path

from bisect_ort.disk import new_folder
from bisect_ort.examine.sameness import answers_if_any
from bisect_ort.facts.fix import FixVerification, RunTime
from bisect_ort.facts.subject import Subject
from bisect_ort.failure.thresholds import Threshold
from bisect_ort.graph.case import Case, Feeds
from bisect_ort.graph.weights import save_to_ship
from bisect_ort.remedy.verify import Candidate, Verification
from bisect_ort.runtime.providers import CPU
from bisect_ort.runtime.target import Target
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.runner import Observation, Trial

TIMED_RUNS = 3
# A model that takes longer is not run again just to describe it. A first run may include compiling.
SLOW_RUN_SECONDS, SLOW_FIRST_RUN_SECONDS = 1, 5


def written(subject: Subject, case: Case) -> tuple[Subject, Path]:
    """A subject that runs the written file as the user's own is run, and the new folder that holds it."""
    folder = new_folder(subject.scratch) / "fixed"
    folder.mkdir()
    path = folder / "model.onnx"
    save_to_ship(case.model, case.folder, path, subject.name, has_external_data=subject.has_external_data)
    return subject.with_case(case, None if subject.command else path), folder


def as_checked(harness: Harness, candidate: Candidate, verified: Verification) -> FixVerification:
    fixed, expected, passes, first = candidate.subject, candidate.expected, verified.passes, verified.on_each_set[0]
    assert expected.cured
    assert passes.coverage
    case, difference = fixed.untouched.with_runs(expected.cured.inputs.runs), first.from_original
    if slow := _run_if_slow(harness, candidate):
        difference = difference or (Threshold().worst(slow.differences) if passes.agreement != "random" else None)
    elif expected.same_as and passes.agreement not in ("random", "original") and harness.trials.can_compare:
        want = answers_if_any(harness, case if first.sameness == "no answer" else expected.same_as.with_runs(case.runs))
        got = harness.trials.record(case, fixed.target, harness.rules.full_seconds) if want else None
        difference = Threshold().worst(harness.comparer.differences(case, got, want)) if got and want else None
    is_equal = not expected.original and all(each.sameness in ("same", "no answer") for each in verified.on_each_set)
    on_cpu = harness.placement.of_nodes(case, fixed.target).logged.nodes.get(CPU, [])
    notes, unfinished = list(passes.notes), list(passes.unfinished)
    return FixVerification(passes.agreement, passes.coverage, is_equal, difference, on_cpu, notes, unfinished)


def _run_if_slow(harness: Harness, candidate: Candidate) -> Observation | None:
    """A trial of the verification, from the journal: the one with a second run, if there was time for that."""
    fixed, expected = candidate.subject, candidate.expected
    if expected.original or not expected.cured:
        return None
    runs, trial = expected.cured.inputs.runs, Trial(fixed.target, harness.rules.full_seconds, compare=True)
    if twice := harness.trials.seen_before(fixed.untouched.with_runs([*runs, *runs]), replace(trial, attempt=1)):
        return twice if (twice.fastest_run or 0) > SLOW_RUN_SECONDS else None
    once = harness.trials.observe(fixed.untouched.with_runs(runs), replace(trial, fresh=True))
    return once if (once.fastest_run or 0) > SLOW_FIRST_RUN_SECONDS else None


def measure_time(harness: Harness, candidate: Candidate, feeds: Feeds) -> RunTime:
    """The user's other way to ship is the CPU provider, with its optimizers unless they are what fails."""
    fixed, original = candidate.subject, candidate.expected.original
    before = original.case if original else candidate.expected.same_as
    if not harness.trials.sees_inside or before is None:
        return RunTime()

    slow, unoptimized = _run_if_slow(harness, candidate), fixed.target.as_reference()
    seconds = slow.fastest_run if slow else fastest_run(harness, fixed.untouched, fixed.target, feeds)
    may_optimize = fixed.target.provider != CPU or original is not None
    optimized = replace(unoptimized, optimization_level="all")
    if may_optimize and (on_cpu := fastest_run(harness, before, optimized, feeds)):
        return RunTime(seconds, on_cpu)
    can_run = harness.reference.exists and harness.reference.observe(before.with_runs([feeds])).ran_through
    on_cpu = fastest_run(harness, before, unoptimized, feeds) if can_run else None
    return RunTime(seconds, on_cpu, is_cpu_optimized=False)


def fastest_run(harness: Harness, case: Case, target: Target, feeds: Feeds) -> float | None:
    seen = harness.trials.observe(
        case.with_runs([feeds] * TIMED_RUNS), Trial(target, TIMED_RUNS * harness.rules.full_seconds)
    )
    return seen.fastest_run if seen.ran_through else None
