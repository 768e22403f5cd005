"""Tells a wrong result from drift and randomness. A fault is local: a few nodes are grossly wrong on their own."""

from dataclasses import replace

from bisect_ort.findings import Difference, Failure, Mismatch, Signature, Sort
from bisect_ort.graph.case import Case
from bisect_ort.oracle.compare import GROSS_FLOOR, ROUNDING_FLOOR, Bar, describe, precision_of
from bisect_ort.oracle.conditioning import is_ill_conditioned, is_random
from bisect_ort.oracle.lab import Lab, Observation, Trial
from bisect_ort.oracle.oracle import Oracle
from bisect_ort.oracle.verdict import BudgetSpentError, Verdict
from bisect_ort.reduction.problem import Problem
from bisect_ort.reduction.recorder import random_nodes
from bisect_ort.reduction.search import LOCAL, Anchor, find_anchor, gallop, trim
from bisect_ort.reduction.sequences import minimize
from bisect_ort.reduction.slicer import Slicer, slicers_for
from bisect_ort.runtime.target import Target
from bisect_ort.stages.context import Context
from bisect_ort.stages.finding import Finding, Healthy
from bisect_ort.stages.repacking import repacked_alike

CLEARLY_WRONG = 0.1
FLAKINESS_CHECKS = 5


def is_suspicious(lab: Lab, case: Case, seen: Observation) -> Difference | None:
    """The worst difference that is past the user's tolerance, or past rounding in the model's coarsest type."""
    if not seen.differences:
        return None
    usual = Bar(relative=precision_of(case.model).tolerance, absolute=ROUNDING_FLOOR)
    return (Bar(needs_broken_tolerance=True) if lab.tolerance else usual).worst(seen.differences)


def examine_numbers(context: Context, untouched: Case, target: Target, worst: Difference) -> Finding | Healthy:
    inquiry = _Inquiry(context, untouched, target, worst)
    is_conclusive = True
    try:
        with context.lab.limited():
            if finding := inquiry.find_fault():
                return finding
    except BudgetSpentError:
        is_conclusive = False
    return inquiry.without_fault(is_conclusive=is_conclusive)


class _Inquiry:
    def __init__(self, context: Context, untouched: Case, target: Target, worst: Difference) -> None:
        self.context, self.lab, self.whole, self.worst = context, context.lab, replace(untouched, file=None), worst
        self.precision = precision_of(self.whole.model)
        self.is_random = is_random(self.lab, self.whole, worst)
        self.is_gross = worst.relative > self.precision.gross and not self.is_random
        signature = Signature("mismatch", "run", sort=worst.sort)
        self.onset = Oracle(self.lab, target, signature, self._onset_bar(), tries=context.options.tries or 1)
        if self.is_gross:
            self.whole = repacked_alike(context, self.onset, untouched)
        self.diverging = Problem(self.whole, self.onset.judge, self.lab.record)
        self.diverging.on_improvement = lambda case: self.lab.note_progress(case.node_count)
        self.slicers = slicers_for(self.diverging, self.whole)
        self.first_divergence: str | None = None

    def _onset_bar(self) -> Bar:
        """Low enough to catch the error where it starts, before later nodes have grown it."""
        relative = max(self.precision.tolerance, min(self.precision.gross, self.worst.relative / 4))
        bar = Bar(self.worst.sort, relative, ROUNDING_FLOOR)
        # The user's tolerance can be finer than rounding.
        return bar if bar.is_met_by(self.worst) else Bar(self.worst.sort, needs_broken_tolerance=True)

    def find_fault(self) -> Finding | None:
        self.lab.begin("search")
        if self.is_random:
            return self._scan()
        if finding := self._at_onset():
            return finding
        if self._turns_out_flaky() and (finding := self._at_onset()):
            return finding
        return self._scan()

    def _turns_out_flaky(self) -> bool:
        if self.precision.drifts or self.onset.flakiness or self.onset.fails_steadily(self.whole, FLAKINESS_CHECKS):
            return False
        if not self.is_gross and not self.onset.recurs(self.whole):  # not worth 60 new processes for each slice
            return False
        self.onset.adapt_to_flakiness(self.whole, fixed_tries=self.context.options.tries)
        return True

    def _gross(self, sort: Sort) -> tuple[Oracle, Problem]:
        bar = Bar(sort, self.precision.gross, GROSS_FLOOR)
        oracle = replace(self.onset, signature=Signature("mismatch", "run", sort=sort), bar=bar)
        return oracle, Problem(self.whole, oracle.judge, self.lab.record)

    def _at_onset(self) -> Finding | None:
        anchor = find_anchor(self.diverging, self.slicers[0])
        self.first_divergence = next(iter(self.slicers[0].index.writes[anchor.position]), None)
        oracle, problem = self._gross(self.worst.sort)
        # Where rounding is fine, a gross error that takes distant nodes is a fault too.
        reaches = [(self.slicers[0], 1, LOCAL), (self.slicers[1], LOCAL // 4, LOCAL)]
        reaches += [] if self.precision.drifts else [(self.slicers[0], 2 * LOCAL, len(anchor.nearest_first))]
        for slicer, start, limit in reaches:
            if nodes := self._gallop(problem, slicer, anchor, start, limit):
                return self._judge(oracle, slicer, trim(problem, slicer, nodes))
        return None

    def _gallop(self, problem: Problem, slicer: Slicer, anchor: Anchor, start: int, limit: int) -> list[int] | None:
        if limit > LOCAL and problem.probe(slicer.build(anchor.nearest_first)) is not Verdict.SAME:
            return None
        return gallop(problem, slicer, anchor, start, limit)

    def _scan(self) -> Finding | None:
        """Drift or randomness early in a model hides a fault further on, so every part gets a trial of its own."""
        slicer = self.slicers[0]
        random = random_nodes(slicer.index)
        order = [position for position in slicer.index.depth_first() if position not in random]
        bar = Bar(None, self.precision.gross, GROSS_FLOOR)
        for start in range(0, max(1, len(order) - LOCAL // 2), LOCAL // 2):
            window = order[start : start + LOCAL]
            if (case := slicer.build(window)) is None:
                continue
            seen = self.lab.observe(case, Trial(self.onset.target, compare=True))
            if (worst := bar.worst(seen.differences or [])) and (finding := self._within(window, worst.sort)):
                return finding
        return None

    def _within(self, window: list[int], sort: Sort) -> Finding | None:
        slicer, (oracle, problem) = self.slicers[0], self._gross(sort)
        nodes = minimize(window, lambda kept: problem.probe(slicer.build(kept)) is Verdict.SAME, allow_empty=False)
        finding = self._judge(oracle, slicer, nodes[::-1])
        return replace(finding, anchor=None) if finding else None  # no prefix of the original was tried

    def _judge(self, oracle: Oracle, slicer: Slicer, nodes: list[int]) -> Finding | None:
        """`nodes` is a grossly wrong slice, its last node first."""
        if (case := slicer.build(nodes)) is None or oracle.bar is None:
            return None
        worst = oracle.bar.worst(oracle.persist(case, oracle.trial())[1].differences or [])
        if worst is None or is_random(self.lab, case, worst):
            return None
        if case.node_count > 1 and is_ill_conditioned(self.lab, case, worst):
            return None
        # Later passes must not wear a large error down to one that barely counts.
        oracle.bar = replace(oracle.bar, relative=max(oracle.bar.relative, min(CLEARLY_WRONG, worst.relative / 2)))
        anchor = next(iter(slicer.index.writes[nodes[0]]), None)
        return replace(self._finding(oracle, Mismatch(worst, anchor)), located=case, anchor=anchor)

    def _finding(self, oracle: Oracle, mismatch: Mismatch) -> Finding:
        self.lab.bench.spares = 1
        self.lab.bench.runtimes.onnx.start_spares()
        failure = Failure("mismatch", "run", describe(self.worst), sort=self.worst.sort)
        return Finding(self.whole, oracle, failure, mismatch=mismatch)

    def without_fault(self, *, is_conclusive: bool) -> Finding | Healthy:
        mismatch = Mismatch(self.worst, self.first_divergence, is_drift=is_conclusive and not self.is_random)
        notes = [] if is_conclusive else ["A limit ended the search before every part had been tried on its own."]
        if self.lab.tolerance:
            finding = self._finding(
                replace(self.onset, bar=Bar(self.worst.sort, needs_broken_tolerance=True)), mismatch
            )
            what = "randomness" if self.is_random else "drift"
            return replace(finding, notes=notes or [f"This is {what}, not a fault, but it breaks your tolerance."])
        if not is_conclusive and self.is_gross and not self.precision.drifts:
            return replace(self._finding(self.onset, mismatch), located=self.diverging.best, notes=notes)
        return Healthy("random" if self.is_random else "drift", mismatch, notes)
