"""Decides whether a suspicious difference is a fault, drift or randomness."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from bisect_ort.examine.numerics.conditioning import is_ill_conditioned, is_random
from bisect_ort.examine.numerics.conviction import Conviction
from bisect_ort.examine.numerics.tracing import Tracer
from bisect_ort.facts.measurements import Mismatch
from bisect_ort.failure.compare import Difference
from bisect_ort.failure.precision import precision_of
from bisect_ort.failure.signature import Signature
from bisect_ort.failure.thresholds import onset, past_tolerance
from bisect_ort.graph.case import Case
from bisect_ort.graph.flatten import flattened, is_flat
from bisect_ort.graph.index import Index
from bisect_ort.graph.operators import random_values
from bisect_ort.runtime.target import Target
from bisect_ort.trials.budget import BudgetSpentError
from bisect_ort.trials.flakiness import calibrated, ever_recurs, fails_steadily
from bisect_ort.trials.oracle import Oracle
from bisect_ort.trials.repacking import searchable_form
from bisect_ort.trials.trials import Trials
from bisect_ort.units import counted

FLAKINESS_CHECKS = 5
LIMIT_REACHED = "A limit ended the check before every part had been tried on its own."


@dataclass(frozen=True)
class Suspicion:
    """A whole model ran, and an output is further from the reference's than rounding in one node would put it."""

    whole: Case
    target: Target
    worst: Difference
    seconds: float  # the time limit for its slices
    off_target: frozenset[str] = frozenset()  # values that were computed elsewhere, as by a stage on the CPU


@dataclass(frozen=True)
class Wrong:
    """The difference is a failure, which `oracle` recognises."""

    whole: Case
    oracle: Oracle
    mismatch: Mismatch
    conviction: Conviction | None = None  # None if it fails only by the user's own tolerance
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Excused:
    """Every part was tried, and none is at fault."""

    status: Literal["drift", "random"]
    mismatch: Mismatch
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Inconclusive:
    """The model may be wrong, but the check could not be finished. This is never a pass."""

    reason: str
    mismatch: Mismatch | None = None


def inquire(
    trials: Trials,
    suspicion: Suspicion,
    on_smaller: Callable[[Case], None] = lambda case: None,
    *,
    is_verdict_enough: bool = False,
) -> Wrong | Excused | Inconclusive:
    """Looks for a slice that is grossly wrong when it is fed the reference's values.

    If the verdict is enough, a fault that takes distant nodes is not cut down, which would take many large trials.
    """
    worst, whole = suspicion.worst, replace(suspicion.whole, file=None)
    is_by_chance = worst.output in random_values(Index(whole.model.graph)) or is_random(trials, whole, worst)
    is_gross = worst.relative > precision_of(whole.model).gross and not is_by_chance
    signature, tries = Signature("mismatch", "run", sort=worst.sort), trials.rules.tries or 1
    oracle = Oracle(suspicion.target, signature, suspicion.seconds, onset(whole.model, worst), tries=tries)
    if is_gross and suspicion.off_target and not is_ill_conditioned(trials, whole, worst):
        return Wrong(whole, oracle, Mismatch(worst))  # no slice on the target could show what the stages do wrong
    if is_gross and not suspicion.off_target:
        whole, oracle = searchable_form(trials, oracle, suspicion.whole)
    elif not is_flat(whole.model):
        whole = whole.with_model(flattened(whole.model).model)

    tracer, conviction, gap = Tracer(trials, oracle, whole, on_smaller), None, None
    try:
        with trials.within_budget():
            has_onset = not (is_by_chance or suspicion.off_target)  # else no prefix behaves as the whole did
            is_scanned = tracer.is_long or not has_onset
            if is_scanned:
                conviction = tracer.scan(suspicion.off_target)
            if has_onset:
                conviction = tracer.at_onset(conviction, is_verdict_enough=is_verdict_enough) or conviction
            may_be_flaky = has_onset and not conviction and not tracer.magnifies_rounding
            if may_be_flaky and _is_flaky(trials, oracle, whole, is_gross=is_gross):
                oracle = calibrated(trials, oracle, whole)
                tracer, is_scanned = Tracer(trials, oracle, whole, on_smaller), False
                conviction = tracer.at_onset(is_verdict_enough=is_verdict_enough)
            if not conviction and not is_scanned:
                conviction = tracer.scan()
    except BudgetSpentError:
        gap = LIMIT_REACHED
    if conviction:
        return Wrong(whole, conviction.oracle, Mismatch(conviction.worst, conviction.first_divergence), conviction)

    untried = (
        f"{counted(len(tracer.untried), 'node')} could not be tried apart from the rest, or not in every iteration."
        if tracer.untried
        else None
    )
    gap = gap or (untried if is_gross else None)
    mismatch = Mismatch(worst, tracer.first_divergence, is_drift=not gap and not is_by_chance)
    if trials.rules.tolerance:
        note = gap or f"This is {'randomness' if is_by_chance else 'drift'}, not a fault, but it breaks your tolerance."
        return Wrong(whole, replace(oracle, threshold=past_tolerance(worst.sort)), mismatch, notes=(note,))
    if gap:
        return Inconclusive(gap, mismatch)
    return Excused("random" if is_by_chance else "drift", mismatch, (untried,) if untried else ())


def _is_flaky(trials: Trials, oracle: Oracle, whole: Case, *, is_gross: bool) -> bool:
    if precision_of(whole.model).drifts or oracle.flakiness or fails_steadily(trials, oracle, whole, FLAKINESS_CHECKS):
        return False
    return is_gross or ever_recurs(trials, oracle, whole)  # else it is not worth the many tries
