"""Joins a search, which sees only a `Problem`, to the trials."""

import itertools
import logging
from dataclasses import replace
from functools import partial
from typing import Any, Generic

from bisect_ort.diagnose.cures import is_cured
from bisect_ort.diagnose.experiments import Experiments
from bisect_ort.examine.numerics.wrong_slice import is_wrong_in_the_same_way
from bisect_ort.facts.fault import AnyFault, Fault, Keep, WrongResult
from bisect_ort.graph.case import Case
from bisect_ort.slicing.problem import Problem, Traits
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.losses import resets_gpu
from bisect_ort.trials.verdict import Verdict
from bisect_ort.units import counted

log = logging.getLogger(__name__)

TRAIL_BYTES = 64 * 1024**2


class FaultSearch(Generic[AnyFault]):
    """A fault while one step works on it. `fault` follows the problem's best case, and is that step's result."""

    def __init__(self, harness: Harness, fault: AnyFault, keep: Keep, *, spares_the_gpu: bool = False) -> None:
        """With `spares_the_gpu`, operators that have reset the GPU through another fault are not run again."""
        self.fault = fault
        self.spared = 0  # the candidates that were not run for that reason
        self._spares_the_gpu, self._resetting = spares_the_gpu, list[list[str]]()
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
            anchor_op=fault.search.anchor_op,
        )
        keep(fault)

    def update(self, **fields: Any) -> None:
        """Replaces fields of the fault."""
        self._become(replace(self.fault, **fields))

    def learn(self, **fields: Any) -> None:
        """Replaces fields of the fault's `SearchState`."""
        self._become(self.fault.with_search(**fields))

    def go_back(self, case: Case, **fields: Any) -> None:
        """Makes an earlier case the best one again, forgets those that followed it, and learns `fields`."""
        earlier = tuple(itertools.takewhile(lambda other: other is not case, self.fault.search.trail))
        self.problem.adopt(case)
        self.learn(trail=earlier, **fields)

    def _become(self, fault: AnyFault) -> None:
        self.fault, self.problem.anchor_op = fault, fault.search.anchor_op
        self._keep(fault)

    def _judge(self, case: Case) -> Verdict:
        """Asks the oracle, and then whether a case that fails the same way still shows the same bug."""
        fault = self.fault
        self._keep(fault)  # which saves it from time to time
        is_a_cut = case.node_count < fault.best.node_count  # an edit of the data has the fault's own operators
        if is_a_cut and sorted(case.operators) in self._resetting:
            log.info("A case is not run, since its operators have reset the GPU through another fault.")
            self.spared += 1
            return Verdict.INVALID
        verdict = fault.oracle.judge(self._harness, case)
        if verdict is Verdict.OTHER and (other := fault.oracle.try_case(self._harness, case)[1].failure):
            self.problem.costly_misses += other.kind != "error"
            if self._spares_the_gpu and is_a_cut and resets_gpu(fault.oracle.target, other):
                self._resetting.append(sorted(case.operators))
        if verdict is not Verdict.SAME:
            return verdict
        if fault.search.cure and not is_cured(Experiments(self._harness, fault.oracle, case), fault.search.cure):
            log.info("That is another bug: it does not pass with %s.", fault.search.cure)
            return Verdict.OTHER
        if isinstance(fault, WrongResult) and fault.is_beyond_rounding and not self._is_same_wrong_result(case):
            log.info("That is another bug, or only rounding.")
            return Verdict.OTHER
        if fault.search.has_trigger and not fault.search.has_trigger(case):
            log.info("That has a further reason to fail: it does not pass with the change that the larger case does.")
            return Verdict.OTHER
        return verdict

    def _is_same_wrong_result(self, case: Case) -> bool:
        """Rules out a cut that makes an empty tensor an output, which is a bug of its own, and mere rounding."""
        if self._has_empty_output(case) and not self._has_empty_output(self.fault.located):
            return False
        return not self.fault.search.rechecks_rounding or is_wrong_in_the_same_way(self._harness, self.fault, case)

    def _has_empty_output(self, case: Case) -> bool:
        return any(not feed.size for run in self._harness.reference.record(case) or () for feed in run.values())

    def _improve(self, case: Case) -> None:
        state, progress = self.fault.search, self._harness.progress
        if case.node_count != self.fault.best.node_count:
            log.info("The best case now has %s.", counted(case.node_count, "node"))
        trail = _within_memory((*state.trail, self.fault.best))
        history = (*state.history, (progress.trial_count, case.node_count))
        self._become(replace(self.fault, best=case).with_search(trail=trail, history=history))
        progress.show(case.node_count)


def _within_memory(trail: tuple[Case, ...]) -> tuple[Case, ...]:
    """Drops the oldest cases, which are the largest, until the rest fit. The whole model is there to go back to."""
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
