"""The one check of every remedy: does the user's whole model pass with it?"""

from dataclasses import dataclass, replace

from bisect_ort.errors import UnconfirmedError
from bisect_ort.examine.numerics.inquiry import LIMIT_REACHED, Inconclusive, Suspicion, Wrong, inquire
from bisect_ort.examine.numerics.partial import comparable_part
from bisect_ort.facts.covered import Agreement
from bisect_ort.failure.failure import Failure
from bisect_ort.failure.thresholds import suspicious
from bisect_ort.graph.case import Case
from bisect_ort.runtime.target import Target
from bisect_ort.trials.budget import BudgetSpentError
from bisect_ort.trials.oracle import Oracle
from bisect_ort.trials.runner import Script, Trial
from bisect_ort.trials.trials import Trials
from bisect_ort.trials.verdict import Verdict


@dataclass(frozen=True)
class Remedy:
    """A whole model and a way to run it that should pass."""

    case: Case
    target: Target
    script: Script | None = None
    off_target: frozenset[str] = frozenset()  # the values that the script computes on the CPU provider


@dataclass(frozen=True)
class Verification:
    verdict: Verdict
    result: str  # completes "The whole model ..."
    agreement: Agreement = "not_compared"
    failure: Failure | None = None


def verify(trials: Trials, remedy: Remedy, oracle: Oracle) -> Verification:
    """Runs the remedy as often as the failure that `oracle` knows needs to show, and judges it like any model."""
    if not remedy.case.runs:
        return Verification(Verdict.INVALID, "cannot be run, for lack of inputs")
    verification = _run(trials, remedy, oracle)
    is_uncompared = verification.verdict is Verdict.PASS and verification.agreement == "not_compared"
    if is_uncompared and trials.can_compare and not remedy.script:
        verification = _compare_in_part(trials, remedy, oracle)
    if verification.verdict is Verdict.PASS and not (remedy.script or trials.uses_provider(remedy.case, remedy.target)):
        return Verification(Verdict.INVALID, "falls back to the CPU provider")
    return verification


def _run(trials: Trials, remedy: Remedy, oracle: Oracle) -> Verification:
    case, seconds = remedy.case, trials.rules.full_seconds
    is_fresh = oracle.isolated or remedy.script is not None
    for attempt in range(oracle.tries):
        trial = Trial(remedy.target, seconds, compare=True, fresh=is_fresh, attempt=attempt, script=remedy.script)
        seen = trials.observe(case, trial)
        if seen.obstacle:
            return Verification(Verdict.INVALID, f"cannot be run: {seen.obstacle}")
        if seen.failure and oracle.verdict_on(case, seen) is Verdict.SAME:
            return Verification(Verdict.SAME, "fails the same way", failure=seen.failure)
        if seen.failure:
            return Verification(Verdict.OTHER, f"fails in a new way: {seen.failure.phrase}", failure=seen.failure)
        if seen.differences and (worst := suspicious(case.model, trials.rules.tolerance).worst(seen.differences)):
            return _weigh(trials, Suspicion(case, remedy.target, worst, seconds, remedy.off_target), oracle)
    if seen.differences is None:
        return Verification(Verdict.PASS, "passes")
    return Verification(Verdict.PASS, "passes", "partly" if seen.unfetched else "agrees")


def _compare_in_part(trials: Trials, remedy: Remedy, oracle: Oracle) -> Verification:
    """Without this, any remedy for a wrong result would pass if the reference could not run one other node."""
    part = comparable_part(trials, remedy.case, remedy.target).case
    verification = _run(trials, replace(remedy, case=part), oracle) if part else Verification(Verdict.PASS, "passes")
    if verification.agreement != "not_compared":
        return replace(verification, agreement="partly")
    if verification.verdict is Verdict.PASS and oracle.threshold:
        return Verification(Verdict.INVALID, "runs, but cannot be compared with the reference")
    return verification


def _weigh(trials: Trials, suspicion: Suspicion, oracle: Oracle) -> Verification:
    try:
        outcome = inquire(trials, suspicion, is_verdict_enough=True)
    except UnconfirmedError:
        return Verification(Verdict.INVALID, "gave a wrong result once, and not again")
    if isinstance(outcome, Wrong) and oracle.signature.matches(outcome.oracle.signature):
        return Verification(Verdict.SAME, "still gives a wrong result")
    if isinstance(outcome, Wrong):
        return Verification(Verdict.OTHER, "fails in a new way: a wrong result")
    if isinstance(outcome, Inconclusive):
        if outcome.reason == LIMIT_REACHED:
            raise BudgetSpentError
        return Verification(Verdict.INVALID, "differs from the reference, and not every part of it could be checked")
    return Verification(Verdict.PASS, "passes", outcome.status)
