"""The one question: does this model do what is expected of it here, and if not, where?

It is asked of the user's model, of a converted model, of a fixed model, of stages and of a workaround.
"""

from collections.abc import Iterator
from dataclasses import replace

from bisect_ort.errors import BadInputError, NothingTakenError
from bisect_ort.examine.conversion.comparison import Comparison
from bisect_ort.examine.conversion.judging import ConversionJudge
from bisect_ort.examine.expectation import Expectation
from bisect_ort.examine.expected_outputs import (
    behind_faults,
    case_of_test_data,
    meet_test_data,
    why_not_comparable,
)
from bisect_ort.examine.input_sets import Explorer
from bisect_ort.examine.numerics.hidden import find_hidden
from bisect_ort.examine.numerics.inquiry import Suspicion, inquire, keep_if_past_tolerance
from bisect_ort.examine.numerics.overflow import unsettled_overflow
from bisect_ort.examine.numerics.partial import comparable_part
from bisect_ort.examine.numerics.suspicions import Suspicions
from bisect_ort.examine.reproduce import SLOW_SECONDS, Attempts, reproduce
from bisect_ort.examine.sameness import compare_wholes
from bisect_ort.facts.covered import NO_INPUTS, Coverage, InputSet, NotCompared
from bisect_ort.facts.endings import Inconclusive, Passes, weakest
from bisect_ort.facts.fault import Fault, Outcome
from bisect_ort.facts.findings import Findings, Sighting
from bisect_ort.facts.measurements import Mismatch
from bisect_ort.facts.subject import Subject
from bisect_ort.facts.unfinished import Unfinished
from bisect_ort.failure.compare import as_failure, format_difference
from bisect_ort.failure.thresholds import CLEARLY_WRONG, suspicious
from bisect_ort.graph.case import Case
from bisect_ort.graph.flatten import is_flat
from bisect_ort.graph.slices import with_outputs
from bisect_ort.graph.types import frozen_inputs
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.repacking import flat_form
from bisect_ort.trials.runner import Trial

_IN_A_USED_PROCESS = Unfinished(
    "first_session",
    "It ran in a process that had served another model, which can hide a fault of a first session.",
    blocks_a_pass=False,
)
_TEST_DATA_NOT_USED = Unfinished(
    "test_data",
    "The test data beside the model was not used. To compare its outputs, give the model's folder as --inputs.",
    blocks_a_pass=False,
)
_ONLY_IN_PARTS = (
    "Rounding or chance alone changes its output, and it is slow here. So it was run on one set of inputs, and is "
    "verified by the proofs and by a check of each of its parts."
)


def examine(
    harness: Harness, subject: Subject, expected: Expectation, findings: Findings | None = None
) -> "Examination":
    """The faults of a whole model, each found only when it is asked for. `findings` is told how the work goes.

    A wrong result comes with the nodes that are wrong, since only those tell it from drift. Any other fault is still
    to be located. Raises `NotTestedError` if a pass would mean nothing.
    """
    return Examination(harness, subject, expected, findings or Findings(subject))


class Examination:
    """Iterate over it for the faults. If there are none, `findings.ending` says what was covered."""

    def __init__(self, harness: Harness, subject: Subject, expected: Expectation, findings: Findings) -> None:
        self.findings, self.original = findings, expected.original
        self.passes: list[Passes] = []  # one for each set of inputs so far
        self.first_inputs = NO_INPUTS
        self._harness, self._subject, self._expected = harness, subject, expected
        self._conversion = expected.original and ConversionJudge(harness, subject, expected, findings)
        self._rest: Case | None = None
        self._suspicions = Suspicions(harness)
        self._is_slow_and_chaotic = False  # then further inputs would take long, and say nothing of its numbers

    @property
    def comparison(self) -> Comparison | None:
        """The model matched with its original, if the conversion is at fault."""
        return self._conversion.comparison if self._conversion else None

    def go_on_with(self, rest: Case | None) -> None:
        """The next fault is looked for in this: what is left of the model without the last one."""
        self._rest = rest

    def finish_behind_faults(self, *, wants_every_fault: bool) -> None:
        """Does on the reference what a fault has kept the examination from: the test data, and float16's range.

        Test data is always compared, since a repro or a fix for some other fault must not seem to explain it.
        """
        harness, subject, findings = self._harness, self._subject, self.findings
        if findings.ending or self._expected.original or not findings.faults:
            return
        if any(fault.reference_failure for fault in findings.faults):
            return
        are_wrong_results = [fault.mismatch is not None for fault in findings.faults]
        findings.leave(*behind_faults(harness, subject, does_target_run=all(are_wrong_results)))
        if wants_every_fault and not any(are_wrong_results):  # a wrong result may be that very overflow
            findings.leave(*unsettled_overflow(harness, subject.untouched.with_runs(self.first_inputs.runs)))

    def __iter__(self) -> Iterator[Fault]:
        outcome, subject = self._on_every_set(), self._subject
        if not isinstance(outcome, Fault):
            self.findings.ending = outcome
            return
        yield outcome
        inputs = outcome.inputs
        if self._conversion and outcome.conversion:
            yield from self._conversion.further_faults(outcome)
            self._rest = self._conversion.rest()
            subject = subject.with_case(self._rest)
        while self._rest:
            rest, self._rest = self._rest, None
            outcome = self._against_reference(subject, rest, inputs, Attempts())
            if isinstance(outcome, Passes) and (hidden := self._above_outputs(subject, rest, inputs)[0]):
                outcome = self._look_into(hidden)
            if isinstance(outcome, Inconclusive):
                text = f"The rest of the model may be wrong. {outcome.reason}"
                self.findings.leave(Unfinished("further_faults", text))
            elif isinstance(outcome, Passes):
                self.findings.leave(*outcome.unfinished)
            else:
                yield outcome

    def _on_every_set(self) -> Outcome:
        """A failure that stops the model leads, so no difference is looked into until every set has run."""
        original = self._expected.original
        explorer = Explorer(self._harness, self._subject.with_case(original.case) if original else self._subject)
        for inputs in explorer.sets_for(self._expected):
            self.first_inputs = explorer.first
            outcome = self._on(inputs)
            if not isinstance(outcome, Passes):
                return self._with_what_waits(outcome)
            self.passes.append(outcome)
            if not self._suspicions.waiting:
                self.findings.sighted(None)
            if self._is_slow_and_chaotic:
                break
        together, covered = explorer.together(), Coverage([], [])
        if not original:
            if len(self.passes) > 1 and (fault := self._in_one_session(together)):
                return self._with_what_waits(fault)
            hidden, covered = self._above_outputs(self._subject, self._subject.case.with_runs(together.runs), together)
            covered = replace(covered, is_in_one_session_too=len(self.passes) > 1)
            if hidden:
                self._suspicions.add_repeat(hidden)
        for suspicion, outcome in self._suspicions.settle(self._look_into, explorer.bodies_run_by):
            if not isinstance(outcome, Passes):
                return outcome
            number = next((at for at, each in enumerate(explorer.sets) if each is suspicion.inputs), 0)
            self.passes[number] = self.passes[number].after(outcome)
        self.findings.sighted(None)
        with self._harness.budget.suspended():
            return self._covered(explorer, covered)

    def _in_one_session(self, together: InputSet) -> Fault | None:
        """An application keeps its session, and what one run leaves in it can spoil the next."""
        subject, attempts = self._subject, Attempts(is_repeated=False, new_processes="none")
        case = subject.untouched.with_runs(together.runs)
        for symptom in reproduce(self._harness, subject, case, together, attempts, self._sighted_if_new):
            if isinstance(symptom, Suspicion):
                self._suspicions.add_repeat(symptom)
            elif isinstance(symptom, Fault):
                return symptom
        return None

    def _sighted_if_new(self, sighting: Sighting) -> None:
        if not (sighting.mismatch and self._suspicions.waiting):
            self.findings.sighted(sighting)

    def _above_outputs(self, subject: Subject, case: Case, inputs: InputSet) -> tuple[Suspicion | None, Coverage]:
        """Compares the values that the outputs hide, and says what that has covered."""
        harness, covered = self._harness, Coverage([], [])
        is_comparable = (
            harness.trials.can_compare and not subject.script and not any(each.reference_fails for each in self.passes)
        )
        if not is_comparable or not (outputs := harness.reference.record(case)):
            return None, covered
        flat = flat_form(case)
        hidden = find_hidden(harness, flat, outputs)
        covered = replace(covered, on_empty_tensors=[subject.origins.place_of(node) for node in hidden.idle_nodes])
        if not hidden.values:
            return None, covered
        exposed = with_outputs(flat, hidden.values)
        seen = harness.trials.observe(exposed, Trial(subject.target, harness.rules.full_seconds, compare=True))
        if seen.differences is None:  # a failure that takes an added output is not the user's
            note = "The outputs say little, and the values above them could not be fetched for a comparison."
            return None, replace(covered, notes=[note])
        covered = replace(covered, compared_above=hidden.values)
        if (worst := suspicious().worst(each for each in seen.differences if each.output in hidden.values)) is None:
            return None, covered
        self._sighted_if_new(Sighting(as_failure(worst), Mismatch(worst)))
        return Suspicion(subject, inputs, exposed, worst, seen, is_hidden=True), covered

    def _look_into(self, suspicion: Suspicion) -> Outcome:
        is_enough = self._expected.is_verdict_enough
        return inquire(self._harness, suspicion, self.findings.keep, is_verdict_enough=is_enough)

    def _with_what_waits(self, outcome: Fault | Inconclusive) -> Fault | Inconclusive:
        if not isinstance(outcome, Fault) or not self._suspicions.waiting:
            return outcome
        first = self._suspicions.waiting[0]
        text = (
            f"With {first.inputs.description} the model runs, and differs from the reference by "
            f"{format_difference(first.worst)}. That may be drift or a further fault; --all looks into it."
        )
        self.findings.leave(Unfinished("further_faults", text))
        return outcome

    def _on(self, inputs: InputSet) -> Outcome:
        subject, expected, is_first = self._subject, self._expected, not self.passes
        case = subject.untouched.with_runs(inputs.runs)
        judged = self._conversion.judge(inputs, expected.aim, is_first=is_first) if self._conversion else None
        if isinstance(judged, Fault) or (isinstance(judged, Passes) and not expected.same_as):
            return judged
        attempts = Attempts.for_set(expected, is_first=is_first)
        if self._suspicions.has_cleared_parts and is_flat(case.model) and not subject.script:
            attempts = replace(attempts, weighing="nudges")
        may_wait = not (expected.original or (expected.cured and is_first))
        outcome = self._against_reference(subject, case, inputs, attempts, may_wait=may_wait)
        if isinstance(judged, Inconclusive):  # the conversion does not explain it, so only a fault of another kind can
            if not isinstance(outcome, Fault):
                return judged
            self.findings.note(judged.reason)
        if isinstance(outcome, Passes) and isinstance(judged, Passes):
            outcome = replace(outcome, conversion=judged.conversion, from_original=judged.from_original)
            outcome = outcome.leaving(*judged.unfinished)
        if isinstance(outcome, Passes) and expected.same_as and expected.cured:
            return compare_wholes(self._harness, expected.same_as.with_runs(inputs.runs), case, expected.cured, outcome)
        return outcome

    def _against_reference(
        self, subject: Subject, case: Case, inputs: InputSet, attempts: Attempts, *, may_wait: bool = False
    ) -> Outcome:
        """If the reference cannot run all of the model, the part that it can run is compared."""
        outcome = self._as_it_is(subject, case, inputs, attempts, may_wait=may_wait)
        if not (isinstance(outcome, Passes) and outcome.reference_fails and outcome.not_compared) or subject.script:
            return outcome
        reason, part = outcome.not_compared.reason, comparable_part(self._harness, case, subject.target)
        if part.case is None:
            return outcome
        outcome = self._as_it_is(subject, part.case, inputs, attempts)
        if isinstance(outcome, Inconclusive) or (isinstance(outcome, Passes) and outcome.reference_fails):
            return outcome
        nodes = [subject.origins.place_of(node) for node in part.left_out]
        outputs = outcome.not_compared.outputs if outcome.not_compared else []
        return replace(outcome, not_compared=NotCompared(reason, False, nodes, outputs))

    def _as_it_is(
        self, subject: Subject, case: Case, inputs: InputSet, attempts: Attempts, *, may_wait: bool = False
    ) -> Outcome:
        """If a suspicion may wait, the pass that is returned for it holds only once that has been settled."""
        harness, is_enough = self._harness, self._expected.is_verdict_enough
        if not is_enough:
            harness.progress.begin("reproduce")
            harness.progress.show(case.node_count)
        outcome: Outcome = Passes()
        for symptom in reproduce(harness, subject, case, inputs, attempts, self._sighted_if_new):
            outcome = self._settled(symptom, may_wait=may_wait) if isinstance(symptom, Suspicion) else symptom
            if isinstance(symptom, Fault) and not (self._expected.cured or self.findings.faults):
                _refuse_if_not_wanted(harness, symptom)
            if not isinstance(outcome, Passes):
                break
        return outcome

    def _settled(self, suspicion: Suspicion, *, may_wait: bool) -> Outcome:
        if may_wait:
            self._suspicions.add(suspicion)
            keep_if_past_tolerance(self._harness, self._suspicions.waiting[0], self.findings.keep)
            return Passes()
        outcome = self._look_into(suspicion)
        self._suspicions.add_settled(suspicion)
        is_slow_and_far = suspicion.seen.seconds > SLOW_SECONDS and suspicion.worst.relative > CLEARLY_WRONG
        if isinstance(outcome, Passes) and is_slow_and_far and self._expected.same_as:
            self._is_slow_and_chaotic = True
            return outcome.leaving(Unfinished("inputs", _ONLY_IN_PARTS))
        return outcome

    def _covered(self, explorer: Explorer, above_outputs: Coverage) -> Passes:
        """What can be said once every set has passed."""
        harness, subject, expected = self._harness, self._subject, self._expected
        if subject.input_problem:
            raise subject.input_problem
        first, passes = subject.untouched.with_runs(explorer.first.runs), weakest(self.passes)
        if not subject.script:
            _require_provider(harness, subject)
        if not expected.is_verdict_enough:
            by_sets = explorer.coverage()
            notes = [*by_sets.notes, *above_outputs.notes]
            passes = replace(
                passes, coverage=replace(above_outputs, inputs=by_sets.inputs, never_ran=by_sets.never_ran, notes=notes)
            )
        passes = passes.leaving(*(Unfinished("comparison", note, blocks_a_pass=False) for note in above_outputs.notes))
        if expected.cured:  # a fixed model is held to the same range as the user's own
            return passes.leaving(*unsettled_overflow(harness, first)) if expected.on_nearby_inputs else passes
        passes = passes.leaving(*unsettled_overflow(harness, first))
        if subject.is_in_a_used_process:
            passes = passes.leaving(_IN_A_USED_PROCESS)
        return passes if expected.original else _with_test_data(harness, subject, passes)


def _refuse_if_not_wanted(harness: Harness, fault: Fault) -> None:
    """A failure is not hunted if it is not the one that the user described, or if guessed sizes may be its cause."""
    if fault.inputs.advice and fault.failure.stage == "run":
        raise BadInputError(f"No generated inputs suit this model. {fault.inputs.rejection}\n{fault.inputs.advice}")
    if harness.rules.pattern and not fault.oracle.pattern:
        raise BadInputError(f"The model fails, but --match does not match its message: {fault.failure.message}")


def _with_test_data(harness: Harness, subject: Subject, passes: Passes) -> Passes:
    """With how the target differs from the outputs that came with the inputs."""
    if not any(subject.inputs.expected):
        return passes.leaving(_TEST_DATA_NOT_USED) if subject.has_test_data_beside else passes
    if obstacle := why_not_comparable(harness, subject):
        return passes.leaving(obstacle)
    if (got := harness.trials.record(case_of_test_data(subject), subject.target, harness.rules.full_seconds)) is None:
        return passes.leaving(Unfinished("cause", "The model failed once, in the run that was to meet its test data."))
    met = meet_test_data(harness, subject, got)
    return replace(passes, unexpected_outputs=met.contradiction).leaving(*met.unfinished)


def _require_provider(harness: Harness, subject: Subject) -> None:
    logged = harness.placement.of_nodes(subject.untouched, subject.target).logged
    if logged.is_all_on_cpu:
        reason = "The provider may lack these operators, this opset or these data types."
        if subject.target.facts.compiles_graphs and frozen_inputs(subject.untouched):
            reason += " Or it takes only static shapes: try --free-dim NAME=SIZE."
        if logged.errors:
            reason = "\n".join(["ONNX Runtime logged:", *logged.errors])
        raise NothingTakenError(subject.target.provider, reason, has_logged_reason=bool(logged.errors))
