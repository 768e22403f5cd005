"""Runs a whole model on one set of inputs, compares it with the reference, and follows up a difference."""

from dataclasses import replace

from bisect_ort.errors import BadInputError
from bisect_ort.examine.numerics.hidden import find_hidden
from bisect_ort.examine.numerics.partial import comparable_part
from bisect_ort.examine.numerics.suspicions import Suspicions
from bisect_ort.examine.numerics.triage import Suspicion, keep_if_past_tolerance, triage
from bisect_ort.examine.reproduce import SLOW_SECONDS, Attempts, reproduce
from bisect_ort.facts.covered import Coverage, InputSet, NotCompared
from bisect_ort.facts.endings import Inconclusive, Passes
from bisect_ort.facts.fault import Fault, FirstFailure, Outcome, Watcher
from bisect_ort.facts.measurements import Mismatch
from bisect_ort.facts.subject import Subject
from bisect_ort.facts.unfinished import Unfinished
from bisect_ort.failure.compare import as_failure, format_difference
from bisect_ort.failure.thresholds import CLEARLY_WRONG, suspicious
from bisect_ort.graph.case import Case
from bisect_ort.graph.slices import with_outputs
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.repacking import flat_form
from bisect_ort.trials.runner import Trial
from bisect_ort.trials.shown import Shown


class ReferenceCheck:
    """The comparisons of one model with the reference. A suspicious difference may wait in `suspicions`."""

    def __init__(
        self,
        harness: Harness,
        subject: Subject,
        *,
        watcher: Watcher,
        inputs_may_be_refused: bool,
        is_verdict_enough: bool = False,
        has_proofs: bool = False,
    ) -> None:
        """`inputs_may_be_refused` is for the first look at the user's model, and `has_proofs` for a fixed model."""
        self.suspicions = Suspicions(harness)
        self.is_slow_and_unstable = False  # a fixed model has proved so, and need not run on further inputs
        self._harness, self._subject, self._watcher = harness, subject, watcher
        self._inputs_may_be_refused, self._is_verdict_enough = inputs_may_be_refused, is_verdict_enough
        self._has_proofs = has_proofs

    def on(self, case: Case, inputs: InputSet, attempts: Attempts, *, may_wait: bool = False) -> Outcome:
        """Returns what the case shows. If the reference cannot run all of it, the part that it can run is compared.

        With `may_wait`, a difference is only put among the suspicions, and the pass holds once that is settled.
        """
        subject, outcome = self._subject, self._as_it_is(case, inputs, attempts, may_wait=may_wait)
        if not (isinstance(outcome, Passes) and outcome.reference_fails and outcome.not_compared) or subject.script:
            return outcome
        reason, part = outcome.not_compared.reason, comparable_part(self._harness, case, subject.target)
        if part.case is None:
            return outcome
        outcome = self._as_it_is(part.case, inputs, replace(attempts, shown=()), may_wait=False)
        if isinstance(outcome, Inconclusive) or (isinstance(outcome, Passes) and outcome.reference_fails):
            return outcome
        nodes = [subject.origins.place_of(node) for node in part.left_out]
        outputs = outcome.not_compared.outputs if outcome.not_compared else []
        return replace(outcome, not_compared=NotCompared(reason, False, nodes, outputs))

    def again(self, inputs: InputSet, shown: Shown | None) -> Fault | None:
        """Judges a session with all the sets that have passed, and runs it unless it is `shown` already.

        Only a new difference becomes a suspicion.
        """
        inputs = replace(inputs, runs=shown.case.runs) if shown else inputs
        case = self._subject.untouched.with_runs(inputs.runs)
        attempts = Attempts(is_repeated=False, new_processes="none", shown=[shown] if shown else [])
        for symptom in reproduce(self._harness, self._subject, case, inputs, attempts, self._tell_if_new):
            if isinstance(symptom, Suspicion):
                self.suspicions.add_repeat(symptom)
            elif isinstance(symptom, Fault):
                return symptom
        return None

    def above_outputs(self, case: Case, inputs: InputSet) -> tuple[Suspicion | None, Coverage]:
        """Compares the values that the outputs hide. Returns a suspicion if they differ, and what was covered."""
        harness, subject, covered = self._harness, self._subject, Coverage([], [])
        if not harness.trials.can_compare or subject.script or not (outputs := harness.reference.record(case)):
            return None, covered
        flat = flat_form(case)
        hidden = find_hidden(harness, flat, outputs)
        covered = replace(covered, on_empty_tensors=[subject.origins.place_of(node) for node in hidden.idle_nodes])
        if not hidden.values:
            return None, covered
        exposed = with_outputs(flat, hidden.values)
        shown = harness.trials.show(exposed, Trial(subject.target, harness.rules.full_seconds, compare=True))
        if (seen := shown.seen).differences is None:  # a failure that takes an added output is not the user's
            note = "The outputs say little, and the values above them could not be fetched for a comparison."
            return None, replace(covered, notes=[note])
        covered = replace(covered, compared_above=hidden.values)
        if (worst := suspicious().worst(each for each in seen.differences if each.output in hidden.values)) is None:
            return None, covered
        self._tell_if_new(FirstFailure(as_failure(worst), Mismatch(worst)))
        return Suspicion(subject, inputs, worst, shown, is_hidden=True), covered

    def look_into(self, suspicion: Suspicion) -> Outcome:
        """Decides whether a difference is a fault, drift or randomness."""
        return triage(self._harness, suspicion, self._watcher.keep, is_verdict_enough=self._is_verdict_enough)

    def not_looked_into(self) -> tuple[Unfinished, ...]:
        """Names the first difference that is still waiting, for an examination that another fault has ended."""
        if not self.suspicions.waiting:
            return ()
        first = self.suspicions.waiting[0]
        text = (
            f"With {first.inputs.description} the model runs, and differs from the reference by "
            f"{format_difference(first.worst)}. That may be drift or a further fault; --all looks into it."
        )
        return (Unfinished("further_faults", text),)

    def _as_it_is(self, case: Case, inputs: InputSet, attempts: Attempts, *, may_wait: bool) -> Outcome:
        if not self._is_verdict_enough:
            self._harness.progress.begin("reproduce")
            self._harness.progress.show(case.node_count)
        outcome: Outcome = Passes()
        for symptom in reproduce(self._harness, self._subject, case, inputs, attempts, self._tell_if_new):
            outcome = self._settled(symptom, may_wait=may_wait) if isinstance(symptom, Suspicion) else symptom
            if isinstance(symptom, Fault) and self._inputs_may_be_refused:
                _refuse_if_not_wanted(self._harness, symptom)
            if not isinstance(outcome, Passes):
                break
        return outcome

    def _settled(self, suspicion: Suspicion, *, may_wait: bool) -> Outcome:
        if may_wait:
            self.suspicions.add(suspicion)
            keep_if_past_tolerance(self._harness, self.suspicions.waiting[0], self._watcher.keep)
            return Passes()
        outcome = self.look_into(suspicion)
        self.suspicions.add_settled(suspicion)
        is_slow_and_far = suspicion.seen.seconds > SLOW_SECONDS and suspicion.worst.relative > CLEARLY_WRONG
        if isinstance(outcome, Passes) and is_slow_and_far and self._has_proofs:
            self.is_slow_and_unstable = True
        return outcome

    def _tell_if_new(self, first: FirstFailure) -> None:
        """Tells the watcher of a failure, but not of each further difference while one is waiting."""
        if not (first.mismatch and self.suspicions.waiting):
            self._watcher.on_failure(first)


def _refuse_if_not_wanted(harness: Harness, fault: Fault) -> None:
    """Raises if the failure is not the one that the user described, or if guessed sizes may be its cause."""
    if fault.inputs.advice and fault.failure.stage == "run":
        raise BadInputError(f"No generated inputs suit this model. {fault.inputs.rejection}\n{fault.inputs.advice}")
    if harness.rules.pattern and not fault.oracle.pattern:
        raise BadInputError(f"The model fails, but --match does not match its message: {fault.failure.message}")
