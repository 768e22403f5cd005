"""Decides whether a suspicious difference is a fault, drift or randomness."""

from dataclasses import dataclass, replace

from bisect_ort.examine.numerics.conditioning import is_ill_conditioned, is_random
from bisect_ort.examine.numerics.conviction import Conviction
from bisect_ort.examine.numerics.tracing import Tracer
from bisect_ort.facts.covered import InputSet
from bisect_ort.facts.endings import Inconclusive, Passes
from bisect_ort.facts.fault import Fault, Keep, Outcome
from bisect_ort.facts.measurements import Mismatch
from bisect_ort.facts.subject import Subject
from bisect_ort.failure.compare import Difference, as_failure
from bisect_ort.failure.precision import precision_of
from bisect_ort.failure.signature import Signature
from bisect_ort.failure.thresholds import onset, past_tolerance
from bisect_ort.graph.case import Case
from bisect_ort.graph.index import Index
from bisect_ort.graph.operators import random_values
from bisect_ort.trials.flakiness import calibrated, ever_recurs, fails_steadily
from bisect_ort.trials.oracle import Oracle
from bisect_ort.trials.repacking import flat_form, searchable_form
from bisect_ort.trials.trials import Trials
from bisect_ort.units import counted

FLAKINESS_CHECKS = 5


@dataclass(frozen=True)
class Suspicion:
    """A whole model ran, and an output is further from the reference's than rounding in one node would put it."""

    subject: Subject
    inputs: InputSet
    whole: Case
    worst: Difference
    seconds: float  # the time limit for its slices


def inquire(trials: Trials, suspicion: Suspicion, keep: Keep, *, is_verdict_enough: bool) -> Outcome:
    """Looks for a slice that is grossly wrong when it is fed the reference's values.

    If the verdict is enough, a fault that takes distant nodes is not cut down, which would take many large trials.
    """
    if not is_verdict_enough:
        trials.begin("search")
    return _Inquiry(trials, suspicion, keep, is_verdict_enough=is_verdict_enough).outcome()


class _Inquiry:
    def __init__(self, trials: Trials, suspicion: Suspicion, keep: Keep, *, is_verdict_enough: bool) -> None:
        suspicion = replace(suspicion, whole=replace(suspicion.whole, may_infer=True))  # the reference has run it
        self._trials, self._suspicion, self._keep, self._is_verdict_enough = trials, suspicion, keep, is_verdict_enough
        subject, worst, whole = suspicion.subject, suspicion.worst, replace(suspicion.whole, file=None)
        self._off_target = subject.script.off_target if subject.script else frozenset()
        self._is_by_chance = worst.output in random_values(Index(whole.model.graph)) or is_random(trials, whole, worst)
        self._is_gross = worst.relative > precision_of(whole.model).gross and not self._is_by_chance
        signature, tries = Signature("mismatch", "run", sort=worst.sort), trials.rules.tries or 1
        self._oracle = Oracle(subject.target, signature, suspicion.seconds, onset(whole.model, worst), tries=tries)
        self._whole, self._history = whole, [(trials.count, whole.node_count)]

    def outcome(self) -> Outcome:
        trials, worst = self._trials, self._suspicion.worst
        if trials.rules.tolerance:  # it is a failure already, whatever the search will find
            self._keep(self._past_tolerance(Mismatch(worst), ()))
        if self._is_gross and self._off_target and not is_ill_conditioned(trials, self._whole, worst):
            return self._fault(self._oracle, Mismatch(worst))  # no slice on the target shows what the stages do wrong
        if self._is_gross and not self._off_target:
            self._whole, self._oracle = searchable_form(trials, self._oracle, self._suspicion.whole)
        else:
            self._whole = flat_form(self._whole)
        tracer, conviction = self._trace()
        if conviction:
            trials.expect_new_processes(conviction.oracle.processes_to_expect)
            trials.expect_second_opinion()
            return self._convicted(conviction)
        untried = (
            f"{counted(len(tracer.untried), 'node')} could not be tried apart from the rest, or not in every iteration."
        )
        is_open = self._is_gross and bool(tracer.untried)
        mismatch = Mismatch(worst, tracer.first_divergence, is_drift=not is_open and not self._is_by_chance)
        if trials.rules.tolerance:
            excuse = (
                f"This is {'randomness' if self._is_by_chance else 'drift'}, not a fault, but it breaks your tolerance."
            )
            return self._past_tolerance(mismatch, (untried if is_open else excuse,))
        if is_open:
            return Inconclusive(untried, mismatch)
        return Passes("random" if self._is_by_chance else "drift", mismatch, (untried,) if tracer.untried else ())

    def _trace(self) -> tuple[Tracer, Conviction | None]:
        """Where the difference starts, and then part by part. In a long model the parts come first."""
        trials, whole, is_enough = self._trials, self._whole, self._is_verdict_enough
        tracer, conviction = Tracer(trials, self._oracle, whole, self._note_size), None
        has_onset = not (self._is_by_chance or self._off_target)  # else no prefix behaves as the whole did
        is_scanned = tracer.is_long or not has_onset
        if is_scanned and (conviction := tracer.scan(self._off_target)):
            self._keep(self._convicted(conviction))
        if has_onset:
            conviction = tracer.at_onset(conviction, is_verdict_enough=is_enough) or conviction
        may_be_flaky = has_onset and not conviction and not tracer.magnifies_rounding
        if may_be_flaky and _is_flaky(trials, self._oracle, whole, is_gross=self._is_gross):
            self._oracle = calibrated(trials, self._oracle, whole)
            tracer, is_scanned = Tracer(trials, self._oracle, whole, self._note_size), False
            conviction = tracer.at_onset(is_verdict_enough=is_enough)
        return tracer, conviction if conviction or is_scanned else tracer.scan()

    def _note_size(self, case: Case) -> None:
        self._history.append((self._trials.count, case.node_count))
        self._trials.show_progress(case.node_count)

    def _convicted(self, conviction: Conviction) -> Fault:
        self._note_size(conviction.case)
        fault = self._fault(conviction.oracle, Mismatch(conviction.worst, conviction.first_divergence))
        return replace(fault, best=conviction.case, located=conviction.located, anchor=conviction.anchor)

    def _past_tolerance(self, mismatch: Mismatch, notes: tuple[str, ...]) -> Fault:
        oracle = replace(self._oracle, threshold=past_tolerance(self._suspicion.worst.sort))
        return replace(self._fault(oracle, mismatch), notes=notes)

    def _fault(self, oracle: Oracle, mismatch: Mismatch) -> Fault:
        return Fault(
            subject=self._suspicion.subject,
            inputs=self._suspicion.inputs,
            whole=self._whole,
            failure=as_failure(self._suspicion.worst),
            oracle=oracle,
            mismatch=mismatch,
            best=self._whole,
            located=self._whole,
            history=tuple(self._history),
        )


def _is_flaky(trials: Trials, oracle: Oracle, whole: Case, *, is_gross: bool) -> bool:
    if precision_of(whole.model).drifts or oracle.flakiness or fails_steadily(trials, oracle, whole, FLAKINESS_CHECKS):
        return False
    return is_gross or ever_recurs(trials, oracle, whole)  # else it is not worth the many tries
