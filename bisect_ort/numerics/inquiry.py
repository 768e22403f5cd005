"""Decides whether a suspicious difference is a fault. A fault is local: a few nodes are grossly wrong on their own."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from bisect_ort.failure.compare import Difference
from bisect_ort.failure.failure import Sort
from bisect_ort.failure.precision import precision_of
from bisect_ort.failure.signature import Signature
from bisect_ort.failure.thresholds import ROUNDING_FLOOR, Threshold, gross, past_tolerance
from bisect_ort.graph.case import Case
from bisect_ort.numerics.conditioning import is_ill_conditioned, is_random
from bisect_ort.output.report import Mismatch
from bisect_ort.reduction.problem import Problem
from bisect_ort.reduction.recorder import random_nodes
from bisect_ort.reduction.search import LOCAL, find_anchor, gallop, trim
from bisect_ort.reduction.sequences import minimize
from bisect_ort.reduction.slicer import Slicer, slicers_for
from bisect_ort.runtime.target import Target
from bisect_ort.trials.budget import BudgetSpentError
from bisect_ort.trials.flakiness import calibrated, ever_recurs, fails_steadily
from bisect_ort.trials.oracle import Oracle
from bisect_ort.trials.repacking import repacked_alike
from bisect_ort.trials.trials import Trials
from bisect_ort.trials.verdict import Verdict

CLEARLY_WRONG = 0.1
FLAKINESS_CHECKS = 5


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
    located: Case | None = None  # a slice that shows it
    anchor: str | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Excused:
    """No fault was found behind the difference."""

    status: Literal["drift", "random"]
    mismatch: Mismatch
    notes: tuple[str, ...] = ()


def inquire(
    trials: Trials, suspicion: Suspicion, on_smaller: Callable[[Case], None] = lambda case: None
) -> Wrong | Excused:
    """Looks for a slice that is grossly wrong when it is fed the reference's values."""
    inquiry = _Inquiry(trials, suspicion, on_smaller)
    try:
        with trials.within_budget():
            return inquiry.find_fault() or inquiry.without_fault(is_conclusive=True)
    except BudgetSpentError:
        return inquiry.without_fault(is_conclusive=False)


class _Inquiry:
    def __init__(self, trials: Trials, suspicion: Suspicion, on_smaller: Callable[[Case], None]) -> None:
        self.trials, self.worst, self.off_target = trials, suspicion.worst, suspicion.off_target
        self.whole = replace(suspicion.whole, file=None)
        self.precision = precision_of(self.whole.model)
        self.is_random = is_random(trials, self.whole, self.worst)
        self.is_gross = self.worst.relative > self.precision.gross and not self.is_random
        signature = Signature("mismatch", "run", sort=self.worst.sort)
        self.onset = Oracle(
            suspicion.target, signature, suspicion.seconds, self._onset_threshold(), tries=trials.rules.tries or 1
        )
        if self.is_gross and not self.off_target:
            self.whole, self.onset = repacked_alike(trials, self.onset, suspicion.whole)
        self.diverging = Problem(
            self.whole, lambda case: self.onset.judge(trials, case), trials.record, on_improvement=on_smaller
        )
        self.slicers = slicers_for(self.diverging, self.whole)
        self.first_divergence: str | None = None

    def _onset_threshold(self) -> Threshold:
        """Low enough to catch the error where it starts, before later nodes have grown it."""
        relative = max(self.precision.tolerance, min(self.precision.gross, self.worst.relative / 4))
        threshold = Threshold(self.worst.sort, relative, ROUNDING_FLOOR)
        # The user's tolerance can be finer than rounding.
        return threshold if threshold.is_met_by(self.worst) else past_tolerance(self.worst.sort)

    def find_fault(self) -> Wrong | None:
        if self.off_target and self.is_gross and not is_ill_conditioned(self.trials, self.whole, self.worst):
            return Wrong(self.whole, self.onset, Mismatch(self.worst))
        if self.is_random or self.off_target:  # then no prefix behaves as the whole did
            return self._scan()
        if wrong := self._at_onset():
            return wrong
        if self._is_flaky():
            self.onset = calibrated(self.trials, self.onset, self.whole)
            if wrong := self._at_onset():
                return wrong
        return self._scan()

    def _is_flaky(self) -> bool:
        if self.precision.drifts or self.onset.flakiness:
            return False
        if fails_steadily(self.trials, self.onset, self.whole, FLAKINESS_CHECKS):
            return False
        return self.is_gross or ever_recurs(self.trials, self.onset, self.whole)  # else not worth the many tries

    def _gross(self, sort: Sort) -> tuple[Oracle, Problem]:
        signature = Signature("mismatch", "run", sort=sort)
        oracle = replace(self.onset, signature=signature, threshold=gross(self.whole.model, sort))
        return oracle, Problem(self.whole, partial(oracle.judge, self.trials), self.trials.record)

    def _at_onset(self) -> Wrong | None:
        faithful, frozen = self.slicers
        anchor = find_anchor(self.diverging, faithful)
        self.first_divergence = next(iter(faithful.index.writes[anchor.position]), None)
        oracle, problem = self._gross(self.worst.sort)
        for slicer, start in ((faithful, 1), (frozen, LOCAL // 4)):
            if nodes := gallop(problem, slicer, anchor, start, LOCAL):
                return self._convict(oracle, slicer, trim(problem, slicer, nodes))
        # Where rounding is fine, a gross error that takes distant nodes is a fault too.
        if self.precision.drifts or problem.probe(faithful.build(anchor.nearest_first)) is not Verdict.SAME:
            return None
        nodes = gallop(problem, faithful, anchor, 2 * LOCAL, len(anchor.nearest_first))
        return self._convict(oracle, faithful, trim(problem, faithful, nodes)) if nodes else None

    def _scan(self) -> Wrong | None:
        """Drift or randomness early in a model hides a fault further on, so every part gets a trial of its own."""
        slicer = self.slicers[0]
        index = slicer.index
        left_out = random_nodes(index) | {index.producer[name] for name in self.off_target & index.producer.keys()}
        order = [position for position in index.depth_first() if position not in left_out]
        threshold = gross(self.whole.model)
        for start in range(0, max(1, len(order) - LOCAL // 2), LOCAL // 2):
            window = order[start : start + LOCAL]
            if (case := slicer.build(window)) is None:
                continue
            worst = threshold.worst(self.trials.observe(case, self.onset.trial()).differences)
            if worst and (wrong := self._within(window, worst.sort)):
                return wrong
        return None

    def _within(self, window: list[int], sort: Sort) -> Wrong | None:
        slicer, (oracle, problem) = self.slicers[0], self._gross(sort)
        nodes = minimize(window, lambda kept: problem.probe(slicer.build(kept)) is Verdict.SAME, allow_empty=False)
        wrong = self._convict(oracle, slicer, nodes[::-1])
        return replace(wrong, anchor=None) if wrong else None  # no prefix of the original was tried

    def _convict(self, oracle: Oracle, slicer: Slicer, nodes: list[int]) -> Wrong | None:
        """`nodes` is a grossly wrong slice, its last node first. Randomness or rounding may still explain it."""
        if (case := slicer.build(nodes)) is None or (threshold := oracle.threshold) is None:
            return None
        worst = threshold.worst(oracle.try_case(self.trials, case)[1].differences)
        if worst is None or is_random(self.trials, case, worst):
            return None
        if case.node_count > 1 and is_ill_conditioned(self.trials, case, worst):
            return None
        # Later passes must not wear a large error down to one that barely counts.
        threshold = replace(threshold, relative=max(threshold.relative, min(CLEARLY_WRONG, worst.relative / 2)))
        anchor = next(iter(slicer.index.writes[nodes[0]]), None)
        return Wrong(self.whole, replace(oracle, threshold=threshold), Mismatch(worst, anchor), case, anchor)

    def without_fault(self, *, is_conclusive: bool) -> Wrong | Excused:
        mismatch = Mismatch(self.worst, self.first_divergence, is_drift=is_conclusive and not self.is_random)
        notes = () if is_conclusive else ("A limit ended the search before every part had been tried on its own.",)
        if self.trials.rules.tolerance:
            what = "randomness" if self.is_random else "drift"
            notes = notes or (f"This is {what}, not a fault, but it breaks your tolerance.",)
            oracle = replace(self.onset, threshold=past_tolerance(self.worst.sort))
            return Wrong(self.whole, oracle, mismatch, notes=notes)
        if not is_conclusive and self.is_gross and not self.precision.drifts:
            return Wrong(self.whole, self.onset, mismatch, self.diverging.best, notes=notes)
        return Excused("random" if self.is_random else "drift", mismatch, notes)
