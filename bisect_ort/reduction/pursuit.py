"""Joins a search, which sees only a `Problem`, to the trials."""

import itertools
from dataclasses import replace
from functools import partial
from typing import Any

from bisect_ort.diagnose.cures import is_cured
from bisect_ort.diagnose.experiments import Experiments
from bisect_ort.examine.numerics.conviction import is_convicted_alike
from bisect_ort.facts.fault import Fault, Keep
from bisect_ort.graph.case import Case
from bisect_ort.slicing.problem import Problem, Traits
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.verdict import Verdict

TRAIL_BYTES = 64 * 1024**2


class Pursuit:
    """A fault while one step works on it. `fault` follows the problem's best case, and is that step's result."""

    def __init__(self, harness: Harness, fault: Fault, keep: Keep) -> None:
        self.fault = fault
        self._harness, self._keep = harness, keep
        oracle = fault.oracle
        # The target's own values can show a failure that the reference's lose.
        may_differ = fault.failure.stage == "run" and fault.failure.kind != "mismatch" and harness.trials.can_compare
        on_target = partial(harness.trials.record, target=oracle.target, seconds=oracle.seconds)
        self.problem = Problem(
            fault.best,
            self._judge,
            oracle.value_source(harness),
            _traits_of(fault, hide_values=harness.rules.anonymize),
            record_on_target=on_target if may_differ else None,
            on_improvement=self._improve,
            expect=lambda cases: self.fault.oracle.expect(harness, cases),
            anchor_op=fault.anchor_op,
        )
        keep(fault)

    def learn(self, **facts: Any) -> None:
        self.fault = replace(self.fault, **facts)
        self.problem.anchor_op = self.fault.anchor_op
        self._keep(self.fault)

    def go_back(self, case: Case, **facts: Any) -> None:
        """Makes an earlier case the best one again, and forgets those that followed it."""
        earlier = tuple(itertools.takewhile(lambda other: other is not case, self.fault.trail))
        self.problem.adopt(case)
        self.learn(trail=earlier, **facts)

    def _judge(self, case: Case) -> Verdict:
        self._keep(self.fault)  # which saves it from time to time
        oracle, cure = self.fault.oracle, self.fault.cure
        verdict = oracle.judge(self._harness, case)
        if verdict is Verdict.OTHER and (other := oracle.try_case(self._harness, case)[1].failure):
            self.problem.costly_misses += other.kind != "error"
        if verdict is Verdict.SAME and cure and not is_cured(Experiments(self._harness, oracle, case), cure):
            return Verdict.OTHER
        if verdict is Verdict.SAME and self.fault.is_convicted and not self._is_same_wrong_result(case):
            return Verdict.OTHER
        return verdict

    def _is_same_wrong_result(self, case: Case) -> bool:
        """A cut that makes an empty tensor an output can bring a bug of its own."""
        if self._has_empty_output(case) and not self._has_empty_output(self.fault.located):
            return False
        return not self.fault.weighs_edits or is_convicted_alike(self._harness, self.fault, case)

    def _has_empty_output(self, case: Case) -> bool:
        return any(not feed.size for run in self._harness.reference.record(case) or () for feed in run.values())

    def _improve(self, case: Case) -> None:
        trail = _within_memory((*self.fault.trail, self.fault.best))
        self.learn(
            best=case, trail=trail, history=(*self.fault.history, (self._harness.progress.trial_count, case.node_count))
        )
        self._harness.progress.show(case.node_count)


def _within_memory(trail: tuple[Case, ...]) -> tuple[Case, ...]:
    """The oldest cases are the largest, and go first. The whole model is always there to go back to."""
    while trail and sum(len(case.serialized) + case.fed_bytes for case in trail) > TRAIL_BYTES:
        trail = trail[1:]
    return trail


def _traits_of(fault: Fault, *, hide_values: bool) -> Traits:
    failure, oracle = fault.failure, fault.oracle
    return Traits(
        message=failure.message if failure.kind in ("error", "fallback") else "",
        at_creation=failure.stage == "create",
        is_costly=oracle.is_costly,
        is_blind=oracle.reference_reaches is None and failure.kind not in ("error", "mismatch", "fallback"),
        hides_values=hide_values,
    )
