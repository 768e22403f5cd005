"""Reproduces and locates: first in the user's model, then in what is left of it after each fault."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from bisect_ort.errors import BadInputError, RuntimeUnusableError, UnconfirmedError
from bisect_ort.examine.input_sets import INPUTS_CUT_SHORT, Explorer
from bisect_ort.examine.numerics.inquiry import Inconclusive
from bisect_ort.examine.numerics.overflow import find_overflow
from bisect_ort.examine.numerics.partial import comparable_part
from bisect_ort.examine.reproduce import reproduce
from bisect_ort.facts.covered import InputSet, NotCompared
from bisect_ort.facts.fault import Fails, Lead, Outcome, Passes, Watcher
from bisect_ort.facts.findings import LIMIT_NOTE
from bisect_ort.facts.subject import Subject
from bisect_ort.failure.compare import describe
from bisect_ort.failure.thresholds import suspicious
from bisect_ort.graph.case import Case
from bisect_ort.graph.index import Index
from bisect_ort.graph.operators import random_values
from bisect_ort.graph.types import frozen_inputs
from bisect_ort.reduction.locate import locate
from bisect_ort.remedy.rest import OtherPlace, without_fault
from bisect_ort.runtime.target import Target
from bisect_ort.trials.budget import BudgetSpentError
from bisect_ort.trials.trials import Trials
from bisect_ort.units import listed

EXPECTED_TOLERANCE = 1e-3  # that of ONNX's own test runner
Vet = Callable[[Fails], None]  # raises if a failure is not to be hunted


def _examine(
    trials: Trials, case: Case, target: Target, watch: Watcher, vet: Vet | None = None, *, is_repeated: bool = True
) -> Outcome:
    trials.begin("reproduce")
    trials.show_progress(case.node_count)
    outcome: Outcome = Passes()
    for symptom in reproduce(trials, case, target, watch, is_repeated=is_repeated):
        if vet and isinstance(symptom, Fails):
            vet(symptom)
        outcome = symptom if isinstance(symptom, Passes) else locate(trials, symptom, watch)
        if not isinstance(outcome, Passes):
            break
    return outcome


def _examine_what_the_reference_can_run(
    trials: Trials, subject: Subject, case: Case, passes: Passes, watch: Watcher
) -> Outcome:
    """For a case that runs on the target, and that the reference fails on as a whole."""
    assert passes.not_compared
    try:
        with trials.within_budget():
            part = comparable_part(trials, case, subject.target)
    except BudgetSpentError:
        return Inconclusive(
            "The reference cannot run all of it, and a limit ended the search for the part that it can."
        )
    if part.case is None:
        return passes
    outcome = _examine(trials, part.case, subject.target, watch)
    if isinstance(outcome, Inconclusive) or (isinstance(outcome, Passes) and outcome.reference_fails):
        return outcome
    nodes = [subject.origins.place_of(node) for node in part.left_out]
    outputs = outcome.not_compared.outputs if outcome.not_compared else []
    return replace(outcome, not_compared=NotCompared(passes.not_compared.reason, False, nodes, outputs))


def examine_thoroughly(
    trials: Trials, subject: Subject, case: Case, watch: Watcher, vet: Vet | None = None, *, is_repeated: bool = True
) -> Outcome:
    outcome = _examine(trials, case, subject.target, watch, vet, is_repeated=is_repeated)
    if isinstance(outcome, Passes) and outcome.reference_fails:
        return _examine_what_the_reference_can_run(trials, subject, case, outcome, watch)
    return outcome


def _refuse_if_not_wanted(trials: Trials, inputs: InputSet, fails: Fails) -> None:
    """A failure is not hunted if it is not the one that the user described, or if guessed sizes may be its cause."""
    if inputs.advice and fails.failure.stage == "run":
        raise BadInputError(f"No generated inputs suit this model. {inputs.rejection}\n{inputs.advice}")
    if trials.rules.pattern and not fails.oracle.pattern:
        raise BadInputError(f"The model fails, but --match does not match its message: {fails.failure.message}")


def in_one_session(sets: list[InputSet]) -> list[InputSet]:
    runs = [run for inputs in sets for run in inputs.runs]
    description = listed([inputs.description for inputs in sets])
    return [replace(first, description=description, runs=runs) for first in sets[:1]]


def weakest(passes: list[Passes]) -> Passes:
    """What can be said of several passes together."""
    status = max(
        passes, key=lambda each: (each.status == "random", each.mismatch.worst.relative if each.mismatch else 0)
    )
    not_compared = next((each.not_compared for each in passes if each.not_compared), None)
    notes = tuple(dict.fromkeys(note for each in passes for note in each.notes))
    return replace(status, not_compared=not_compared, notes=notes)


def examine_subject(trials: Trials, subject: Subject, watch: Watcher, *, at_once: bool) -> Outcome:
    """The first fault of the user's model, on any set of inputs. A pass is refused if it would mean nothing.

    With `at_once`, the sets are the runs of one session, so that the search for further faults has them all.
    """
    explorer, passes = Explorer(trials, subject), list[Passes]()
    for inputs in in_one_session(list(explorer.sets())) if at_once else explorer.sets():
        case, vet = subject.untouched.with_runs(inputs.runs), partial(_refuse_if_not_wanted, trials, inputs)
        outcome = examine_thoroughly(trials, subject, case, watch, vet, is_repeated=not passes)
        if not isinstance(outcome, Passes):
            return replace(outcome, inputs=inputs) if isinstance(outcome, Lead) else outcome
        passes.append(outcome)
    if explorer.is_cut_short:
        return Inconclusive(INPUTS_CUT_SHORT)
    if subject.input_problem:
        raise subject.input_problem
    require_provider(trials, subject)
    unexpected, outcome = _unexpected_outputs(trials, subject, passes[0]), weakest(passes)
    if overflow := find_overflow(trials, subject.untouched.with_runs(explorer.first.runs)):
        outcome = replace(outcome, notes=(*outcome.notes, overflow.warning))
    return replace(outcome, coverage=explorer.coverage(), unexpected_outputs=unexpected)


def require_provider(trials: Trials, subject: Subject) -> None:
    logged = trials.placement(subject.untouched, subject.target)
    if logged.is_all_on_cpu:
        reason = "The provider may lack these operators, this opset or these data types."
        if subject.target.facts.compiles_graphs and frozen_inputs(subject.untouched):
            reason += " Or it takes only static shapes: try --free-dim NAME=SIZE."
        if logged.errors:
            reason = "\n".join(["ONNX Runtime logged:", *logged.errors])
        raise RuntimeUnusableError(
            f"{subject.target.provider} took no node of this model: all of it fell back to the CPU provider, so "
            f"nothing was tested. {reason}"
        )


def examine_rest(
    trials: Trials, subject: Subject, lead: Lead, others: Sequence[OtherPlace], watch: Watcher
) -> tuple[Lead | None, list[str]]:
    """The next fault once that of `lead` is cut out, and notes on whatever could not be examined."""
    if lead.is_stopped:
        return None, [LIMIT_NOTE]
    trials.begin("reproduce")
    try:
        with trials.within_budget():
            rest, notes = without_fault(trials, lead, others)
            outcome = examine_thoroughly(trials, subject, rest, watch) if rest else None
    except BudgetSpentError:
        return None, [LIMIT_NOTE]
    except UnconfirmedError:
        return None, ["The rest of the model failed once, and not again, so there may be further faults."]
    if isinstance(outcome, Inconclusive):
        notes.append(LIMIT_NOTE if trials.is_spent else f"The rest of the model may be wrong. {outcome.reason}")
    return replace(outcome, inputs=lead.inputs) if isinstance(outcome, Lead) else None, notes


def _unexpected_outputs(trials: Trials, subject: Subject, passes: Passes) -> str | None:
    """How the target differs from the outputs that came with the inputs, if none of those is missing."""
    case, expected = subject.untouched.with_runs(subject.inputs.runs), subject.inputs.expected
    if not any(expected) or subject.inputs.generated or not trials.sees_inside:
        return None
    if (got := trials.record_on_target(case, subject.target, trials.rules.full_seconds)) is None:
        return None
    drift = 2 * passes.mismatch.worst.relative if passes.mismatch and passes.status == "drift" else 0
    by_chance = random_values(Index(subject.origins.model.graph))  # no seed makes two runtimes draw alike
    threshold = suspicious(case.model, trials.rules.tolerance, at_least=max(EXPECTED_TOLERANCE, drift))
    worst = threshold.worst(each for each in trials.differences(case, got, expected) if each.output not in by_chance)
    return describe(worst, "the test data") if worst else None
