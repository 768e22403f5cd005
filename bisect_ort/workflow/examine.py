"""Reproduces and locates: first in the user's model, then in what is left of it after each fault."""

from dataclasses import replace

from bisect_ort.errors import BadInputError, RuntimeUnusableError, UnconfirmedError
from bisect_ort.failure.compare import describe
from bisect_ort.failure.thresholds import suspicious
from bisect_ort.graph.case import Case
from bisect_ort.runtime.target import Target
from bisect_ort.trials.budget import BudgetSpentError
from bisect_ort.trials.trials import Trials
from bisect_ort.workflow.locate import locate
from bisect_ort.workflow.outcomes import Fails, Lead, Passes, Watcher
from bisect_ort.workflow.reproduce import reproduce
from bisect_ort.workflow.rest import without_fault
from bisect_ort.workflow.subject import Subject

EXPECTED_TOLERANCE = 1e-3  # that of ONNX's own test runner
_LIMIT_REACHED = "A limit was reached, so there may be further faults."


def _examine(trials: Trials, case: Case, target: Target, watch: Watcher, *, must_match: bool) -> Lead | Passes:
    trials.begin("reproduce")
    trials.show_progress(case.node_count)
    outcome: Lead | Passes = Passes()
    for symptom in reproduce(trials, case, target):
        if must_match and isinstance(symptom, Fails) and not symptom.oracle.pattern:
            raise BadInputError(f"The model fails, but --match does not match its message: {symptom.failure.message}")
        outcome = symptom if isinstance(symptom, Passes) else locate(trials, symptom, watch)
        if isinstance(outcome, Lead):
            break
    return outcome


def examine_subject(trials: Trials, subject: Subject, watch: Watcher) -> Lead | Passes:
    """The first fault of the user's model. A pass is refused if it would mean nothing."""
    outcome = _examine(trials, subject.untouched, subject.target, watch, must_match=bool(trials.rules.pattern))
    if isinstance(outcome, Lead):
        return outcome
    if subject.input_problem:
        raise subject.input_problem
    if not trials.uses_provider(subject.untouched, subject.target):
        raise RuntimeUnusableError(
            f"{subject.target.provider} took no node of this model: all of it fell back to the CPU provider, so "
            "nothing was tested. The provider may lack these operators, this opset or these data types."
        )
    return replace(outcome, unexpected_outputs=_unexpected_outputs(trials, subject, outcome))


def examine_rest(trials: Trials, lead: Lead, watch: Watcher) -> tuple[Lead | None, list[str]]:
    """The next fault once that of `lead` is cut out, and notes on whatever could not be examined."""
    if lead.is_stopped:
        return None, [_LIMIT_REACHED]
    trials.begin("reproduce")
    try:
        with trials.within_budget():
            rest, notes = without_fault(trials, lead)
            outcome = _examine(trials, rest, lead.oracle.target, watch, must_match=False) if rest else None
    except BudgetSpentError:
        return None, [_LIMIT_REACHED]
    except UnconfirmedError:
        return None, ["The rest of the model failed once, and not again, so there may be further faults."]
    return outcome if isinstance(outcome, Lead) else None, notes


def _unexpected_outputs(trials: Trials, subject: Subject, passes: Passes) -> str | None:
    """How the target differs from the outputs that came with the inputs."""
    case, expected = subject.untouched.with_runs(subject.inputs.runs), subject.inputs.expected
    if not any(expected) or passes.status == "random" or not trials.sees_inside:
        return None
    if (got := trials.record_on_target(case, subject.target, trials.rules.full_seconds)) is None:
        return None
    drift = 2 * passes.mismatch.worst.relative if passes.mismatch else 0
    threshold = suspicious(case.model, trials.rules.tolerance, at_least=max(EXPECTED_TOLERANCE, drift))
    worst = threshold.worst(trials.differences(case, got, expected))
    return describe(worst, "the test data") if worst else None
