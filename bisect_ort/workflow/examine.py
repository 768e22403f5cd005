"""Reproduces and locates: first in the user's model, then in what is left of it after each fault."""

from dataclasses import replace

from bisect_ort.errors import BadInputError, RuntimeUnusableError, UnconfirmedError
from bisect_ort.failure.compare import describe
from bisect_ort.failure.thresholds import suspicious
from bisect_ort.graph.case import Case
from bisect_ort.graph.index import Index
from bisect_ort.graph.operators import random_values
from bisect_ort.numerics.inquiry import Inconclusive
from bisect_ort.numerics.partial import comparable_part
from bisect_ort.output.report import NotCompared
from bisect_ort.runtime.target import Target
from bisect_ort.trials.budget import BudgetSpentError
from bisect_ort.trials.trials import Trials
from bisect_ort.workflow.findings import LIMIT_NOTE
from bisect_ort.workflow.locate import locate
from bisect_ort.workflow.outcomes import Fails, Lead, Outcome, Passes, Watcher
from bisect_ort.workflow.reproduce import reproduce
from bisect_ort.workflow.rest import without_fault
from bisect_ort.workflow.subject import Subject

EXPECTED_TOLERANCE = 1e-3  # that of ONNX's own test runner


def _examine(trials: Trials, case: Case, target: Target, watch: Watcher, *, must_match: bool) -> Outcome:
    trials.begin("reproduce")
    trials.show_progress(case.node_count)
    outcome: Outcome = Passes()
    for symptom in reproduce(trials, case, target):
        if must_match and isinstance(symptom, Fails) and not symptom.oracle.pattern:
            raise BadInputError(f"The model fails, but --match does not match its message: {symptom.failure.message}")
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
    outcome = _examine(trials, part.case, subject.target, watch, must_match=False)
    if isinstance(outcome, Inconclusive) or (isinstance(outcome, Passes) and outcome.reference_fails):
        return outcome
    nodes = [subject.origins.place_of(node) for node in part.left_out]
    outputs = outcome.not_compared.outputs if outcome.not_compared else []
    return replace(outcome, not_compared=NotCompared(passes.not_compared.reason, False, nodes, outputs))


def _examine_thoroughly(trials: Trials, subject: Subject, case: Case, watch: Watcher, *, must_match: bool) -> Outcome:
    outcome = _examine(trials, case, subject.target, watch, must_match=must_match)
    if isinstance(outcome, Passes) and outcome.reference_fails:
        return _examine_what_the_reference_can_run(trials, subject, case, outcome, watch)
    return outcome


def examine_subject(trials: Trials, subject: Subject, watch: Watcher) -> Outcome:
    """The first fault of the user's model. A pass is refused if it would mean nothing."""
    outcome = _examine_thoroughly(trials, subject, subject.untouched, watch, must_match=bool(trials.rules.pattern))
    if not isinstance(outcome, Passes):
        return outcome
    if subject.input_problem:
        raise subject.input_problem
    if not trials.uses_provider(subject.untouched, subject.target):
        raise RuntimeUnusableError(
            f"{subject.target.provider} took no node of this model: all of it fell back to the CPU provider, so "
            "nothing was tested. The provider may lack these operators, this opset or these data types."
        )
    return replace(outcome, unexpected_outputs=_unexpected_outputs(trials, subject, outcome))


def examine_rest(trials: Trials, subject: Subject, lead: Lead, watch: Watcher) -> tuple[Lead | None, list[str]]:
    """The next fault once that of `lead` is cut out, and notes on whatever could not be examined."""
    if lead.is_stopped:
        return None, [LIMIT_NOTE]
    trials.begin("reproduce")
    try:
        with trials.within_budget():
            rest, notes = without_fault(trials, lead)
            outcome = _examine_thoroughly(trials, subject, rest, watch, must_match=False) if rest else None
    except BudgetSpentError:
        return None, [LIMIT_NOTE]
    except UnconfirmedError:
        return None, ["The rest of the model failed once, and not again, so there may be further faults."]
    if isinstance(outcome, Inconclusive):
        notes.append(LIMIT_NOTE if trials.is_spent else f"The rest of the model may be wrong. {outcome.reason}")
    return outcome if isinstance(outcome, Lead) else None, notes


def _unexpected_outputs(trials: Trials, subject: Subject, passes: Passes) -> str | None:
    """How the target differs from the outputs that came with the inputs."""
    case, expected = subject.untouched.with_runs(subject.inputs.runs), subject.inputs.expected
    if not any(expected) or not trials.sees_inside:
        return None
    if (got := trials.record_on_target(case, subject.target, trials.rules.full_seconds)) is None:
        return None
    drift = 2 * passes.mismatch.worst.relative if passes.mismatch and passes.status == "drift" else 0
    by_chance = random_values(Index(subject.origins.model.graph))  # no seed makes two runtimes draw alike
    threshold = suspicious(case.model, trials.rules.tolerance, at_least=max(EXPECTED_TOLERANCE, drift))
    worst = threshold.worst(each for each in trials.differences(case, got, expected) if each.output not in by_chance)
    return describe(worst, "the test data") if worst else None
