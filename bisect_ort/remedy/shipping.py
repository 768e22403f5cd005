"""Examines a repaired model from its written file, on many inputs, and compares it with the original."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from bisect_ort.errors import UnconfirmedError
from bisect_ort.examine.examine import examine_thoroughly, weakest
from bisect_ort.examine.input_sets import Explorer
from bisect_ort.examine.numerics.conditioning import draws_random_numbers, is_ill_conditioned, is_random
from bisect_ort.examine.numerics.inquiry import Inconclusive
from bisect_ort.examine.numerics.overflow import halves_in
from bisect_ort.facts.covered import Agreement, InputSet
from bisect_ort.facts.fault import Lead, Passes, Unwatched
from bisect_ort.facts.fix import FixVerification, RunTime
from bisect_ort.facts.subject import Subject
from bisect_ort.failure.compare import Difference, describe
from bisect_ort.failure.precision import precision_of
from bisect_ort.failure.thresholds import Threshold, gross
from bisect_ort.graph.case import Case, Feeds
from bisect_ort.graph.flatten import flattened
from bisect_ort.graph.weights import save_to_ship
from bisect_ort.graph.widening import widened
from bisect_ort.remedy.verify import Remedy, verify
from bisect_ort.runtime.providers import CPU
from bisect_ort.runtime.target import Target
from bisect_ort.trials.budget import BudgetSpentError
from bisect_ort.trials.runner import Trial
from bisect_ort.trials.trials import Trials
from bisect_ort.trials.verdict import Verdict

TIMED_RUNS = 3
Comparison = Literal["same", "no answer", "magnifies rounding"]  # of the fixed model with the original, as wholes
_NOTES = {
    "no answer": "The original as a whole gives no result to compare with, so it was compared only where it changed.",
    "magnifies rounding": "On the reference it differs from the original, which moves as far when its values are "
    "off by a few roundings. Where it changed, it computes the same.",
}


@dataclass(frozen=True)
class Refused:
    why: str  # completes "The whole model ..."


def written(subject: Subject, case: Case, parent: Path) -> tuple[Subject, Path]:
    """Writes a repaired model in a new folder in `parent`. The subject runs that file as it did the user's own."""
    folder, case = parent / "fixed", case.with_runs(subject.original.runs)
    folder.mkdir(parents=True)
    path = folder / "model.onnx"
    save_to_ship(case.model, case.folder, path, subject.name, has_external_data=subject.has_external_data)
    untouched = case if subject.command else replace(case, file=path)
    return replace(subject, original=case, untouched=untouched), folder


def check_fix(
    trials: Trials, original: Subject, fixed: Subject, first: Lead, *, is_for_shapes: bool
) -> FixVerification | Lead | Refused:
    """For a model whose every change has been proved. `first` is the fault that the original showed.

    A lead is a fault that is left.
    """
    try:
        return _check(trials, original, fixed, first, is_for_shapes=is_for_shapes)
    except UnconfirmedError:
        return Refused("failed once, and not again")


def _check(
    trials: Trials, original: Subject, fixed: Subject, first: Lead, *, is_for_shapes: bool
) -> FixVerification | Lead | Refused:
    assert first.inputs
    if not first.inputs.runs:
        return Refused("cannot be run, for lack of inputs")
    explorer, passes, comparisons = Explorer(trials, fixed), list[Passes](), list[Comparison]()
    for inputs in _input_sets(explorer, first.inputs, is_for_shapes=is_for_shapes):
        case = fixed.untouched.with_runs(inputs.runs)
        outcome = examine_thoroughly(trials, fixed, case, Unwatched(), is_repeated=not passes)
        if isinstance(outcome, Lead):
            return replace(outcome, inputs=inputs)
        if isinstance(outcome, Inconclusive):
            if trials.is_spent:
                raise BudgetSpentError
            return Refused("differs from the reference, and not every part of it could be checked")
        comparison = _compare_with_original(trials, original.untouched.with_runs(inputs.runs), case, first)
        if isinstance(comparison, Difference):
            return Refused(f"no longer computes the same: {describe(comparison, 'the original')}".removesuffix("."))
        passes.append(outcome)
        comparisons.append(comparison)
    if explorer.is_cut_short:
        raise BudgetSpentError
    case, agreement = fixed.untouched.with_runs(first.inputs.runs), _agreement(weakest(passes))
    if first.oracle.tries > 1 or first.oracle.isolated:  # the failure took that to show
        again = verify(trials, Remedy(case, fixed.target), first.oracle)
        if again.verdict is not Verdict.PASS:
            return Refused(again.result)
    if not trials.uses_provider(case, fixed.target):
        return Refused("falls back to the CPU provider")
    if agreement == "not_compared" and first.oracle.threshold:
        return Refused("runs, but cannot be compared with the reference")
    notes = [note for each in passes for note in each.notes]
    notes += [_NOTES[each] for each in comparisons if each in _NOTES]
    before = case if comparisons[0] == "no answer" else original.untouched.with_runs(first.inputs.runs)
    difference = _largest_difference(trials, before, case, fixed.target) if agreement != "random" else None
    on_cpu = trials.placement(case, fixed.target).nodes.get(CPU, [])
    coverage, is_equal = explorer.coverage(), "magnifies rounding" not in comparisons
    return FixVerification(agreement, coverage, is_equal, difference, on_cpu, list(dict.fromkeys(notes)))


def _input_sets(explorer: Explorer, failing: InputSet, *, is_for_shapes: bool) -> Iterator[InputSet]:
    """Those that failed, those that any model gets, and others nearby."""
    yield from explorer.given(failing)
    if not is_for_shapes:
        yield from explorer.sets()
    yield from explorer.nearby(failing)


def _agreement(passes: Passes) -> Agreement:
    if passes.not_compared:
        return "not_compared" if passes.not_compared.is_everything else "partly"
    return "agrees" if passes.status == "passes" else passes.status


def _expected(trials: Trials, original: Case) -> list[Feeds] | None:
    if not trials.has_reference or not trials.on_reference(original, keep_outputs=True).ran_through:
        return None
    return trials.record(original)


def _compare_with_original(trials: Trials, original: Case, fixed: Case, first: Lead) -> Comparison | Difference:
    """On the reference. A gross difference is excused only by a measurement, and never by the model's types.

    Another order of additions rounds differently, which a model that is sensitive to rounding makes a large difference.
    """
    if first.reference_failure or draws_random_numbers(original) or not trials.has_reference:
        return "no answer"
    got, want = trials.record(fixed), _expected(trials, original)
    if want is None:
        return "no answer"
    if got is None:
        return Difference(original.model.graph.output[0].name, 0, "shape", got="missing", want="a result")
    threshold = gross(original.model)
    if (worst := threshold.worst(trials.differences(original, got, want))) is None:
        return "same"
    if (exact := _in_float32(trials, original)) and not threshold.worst(trials.differences(original, got, exact)):
        return "same"
    if is_random(trials, original, worst):
        return "no answer"
    return "magnifies rounding" if is_ill_conditioned(trials, replace(original, file=None), worst) else worst


def _in_float32(trials: Trials, original: Case) -> list[Feeds] | None:
    """What a float16 model gives if nothing in it overflows. The reference may overflow where a fix has made room."""
    if precision_of(original.model).name != "float16":
        return None
    flat = original.with_model(flattened(original.model).model)
    return trials.record(flat.with_model(widened(flat.model, halves_in(flat), lambda node: True)[0]))


def _largest_difference(trials: Trials, original: Case, fixed: Case, target: Target) -> Difference | None:
    want = _expected(trials, original) if trials.can_compare else None
    got = trials.record_on_target(fixed, target, trials.rules.full_seconds) if want else None
    return Threshold().worst(trials.differences(fixed, got, want)) if got and want else None


def measure_time(trials: Trials, original: Subject, fixed: Subject, feeds: Feeds) -> RunTime:
    """The user's other way to ship is the CPU provider, with its optimizers unless they are what fails."""

    def fastest_run(subject: Subject, target: Target) -> float | None:
        seen = trials.observe(
            subject.untouched.with_runs([feeds] * TIMED_RUNS), Trial(target, TIMED_RUNS * trials.rules.full_seconds)
        )
        return seen.fastest_run if seen.ran_through else None

    if not trials.sees_inside:
        return RunTime()
    seconds, unoptimized = fastest_run(fixed, fixed.target), original.target.as_reference()
    may_optimize = original.target.provider != CPU or original.source is not None
    if may_optimize and (on_cpu := fastest_run(original, replace(unoptimized, optimization_level="all"))):
        return RunTime(seconds, on_cpu)
    can_run = trials.has_reference and trials.on_reference(original.untouched.with_runs([feeds])).ran_through
    return RunTime(seconds, fastest_run(original, unoptimized) if can_run else None, is_cpu_optimized=False)
