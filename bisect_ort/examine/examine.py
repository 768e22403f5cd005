"""The one question: does this model do what is expected of it here, and if not, where?

It is asked of the user's model, of a converted model, of a fixed model, of stages and of a workaround.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from bisect_ort.errors import NothingTakenError
from bisect_ort.examine.conversion.judging import ConversionJudge
from bisect_ort.examine.expectation import Expectation
from bisect_ort.examine.final_checks import nothing_taken, with_final_checks
from bisect_ort.examine.input_sets import Explorer
from bisect_ort.examine.reference_check import ReferenceCheck
from bisect_ort.examine.reproduce import Attempts
from bisect_ort.examine.sameness import compare_wholes
from bisect_ort.examine.sessions import Sessions, Turn
from bisect_ort.facts.covered import Coverage, InputSet
from bisect_ort.facts.endings import Inconclusive, Passes, weakest
from bisect_ort.facts.fault import Fault, Outcome, Watcher
from bisect_ort.facts.subject import Subject
from bisect_ort.facts.unfinished import Unfinished
from bisect_ort.graph.case import Case
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.shown import Shown

_ONLY_IN_PARTS = Unfinished(
    "inputs",
    "Rounding or chance alone changes its output, and it is slow here. So it was run on one set of inputs, and is "
    "verified by the proofs and by a check of each of its parts.",
)


@dataclass(frozen=True)
class Examined:
    """How the examination of a whole model has ended."""

    outcome: Outcome | NothingTakenError  # the last if the model runs, but wholly on the CPU provider
    first_inputs: InputSet
    on_each_set: Sequence[Passes] = ()  # for the sets of inputs that it has passed on
    unfinished: tuple[Unfinished, ...] = ()  # what a fault has kept it from looking into
    all_inputs: InputSet | None = None  # every set that was tried, as one
    session: Shown | None = None  # one that has run through, and began with the first set


def examine(harness: Harness, subject: Subject, expected: Expectation, watcher: Watcher | None = None) -> Examined:
    """Runs a whole model on each set of inputs, and returns its first fault, or what its pass covers.

    A wrong result comes with the nodes that are wrong, since only those tell it from drift. Any other fault is still
    to be located. Raises `NotTestedError` if the model gets no fair run.
    """
    with harness.reference.holding(filter(None, [subject.case, expected.same_as])):
        return _Examination(harness, subject, expected, watcher or Watcher()).result()


def examine_rest(
    harness: Harness,
    subject: Subject,
    rest: Case,
    inputs: InputSet,
    watcher: Watcher,
    *,
    is_known_to_fail: bool = False,
) -> Examined:
    """Looks for a further fault in `rest`: what is left of a model without the faults that these inputs have shown.

    If it `is_known_to_fail`, it gets a new process only if a warm one shows no fault.
    """
    check = ReferenceCheck(harness, subject, inputs_may_be_refused=False, watcher=watcher)
    in_a_warm_one = Attempts(is_repeated=False, new_processes="none")
    outcome = check.on(rest, inputs, in_a_warm_one) if is_known_to_fail else None
    if not isinstance(outcome, Fault):
        turn = next(Sessions(harness, subject, Expectation(), rest).turns(iter([replace(inputs, runs=rest.runs)])))
        outcome = check.on(rest, inputs, Attempts(shown=turn.shown))
    if isinstance(outcome, Passes) and (hidden := check.above_outputs(rest, inputs)[0]):
        outcome = check.look_into(hidden)
    if isinstance(outcome, Inconclusive):
        text = f"The rest of the model may be wrong. {outcome.reason}"
        return Examined(outcome, inputs, unfinished=(Unfinished("further_faults", text),))
    return Examined(outcome, inputs, unfinished=outcome.unfinished if isinstance(outcome, Passes) else ())


class _Examination:
    """Goes through the sets of inputs. A failure that stops the model leads, so differences wait until all have run."""

    def __init__(self, harness: Harness, subject: Subject, expected: Expectation, watcher: Watcher) -> None:
        self._harness, self._subject, self._expected, self._watcher = harness, subject, expected, watcher
        original = expected.original
        self._explorer = Explorer(harness, subject.with_case(original.case) if original else subject)
        self._conversion = original and ConversionJudge(harness, subject, expected, watcher)
        self._check = ReferenceCheck(
            harness,
            subject,
            watcher=watcher,
            inputs_may_be_refused=not expected.cured,
            is_verdict_enough=expected.is_verdict_enough,
            has_proofs=expected.same_as is not None,
        )
        self._sessions = Sessions(harness, subject, expected)
        self._passes: list[Passes] = []  # one for each set of inputs so far

    def result(self) -> Examined:
        if stop := self._on_each_set() or self._in_one_session():
            return self._ending(stop, self._check.not_looked_into() if isinstance(stop, Fault) else ())
        above_outputs = self._above_outputs()
        if stop := self._look_into_differences():
            return self._ending(stop)
        self._watcher.on_failure(None)
        with self._harness.budget.suspended():
            return self._ending(self._as_a_pass(above_outputs))

    def _ending(self, outcome: Outcome | NothingTakenError, unfinished: tuple[Unfinished, ...] = ()) -> Examined:
        explorer = self._explorer
        return Examined(outcome, explorer.first, self._passes, unfinished, explorer.together(), self._sessions.first)

    def _on_each_set(self) -> Fault | Inconclusive | None:
        """Judges each set of inputs, and returns what stops the examination, if anything."""
        for turn in self._sessions.turns(self._explorer.sets_for(self._expected)):
            outcome = self._on(turn)
            if not isinstance(outcome, Passes):
                return outcome
            self._passes.append(outcome)
            if not self._check.suspicions.waiting:
                self._watcher.on_failure(None)
            if self._check.is_slow_and_unstable and len(self._passes) == 1 and not self._sessions.of_all:
                # Further inputs would take long, and say nothing of its numbers.
                self._explorer.forget_all_but_the_first()
                self._passes[-1] = outcome.leaving(_ONLY_IN_PARTS)
                break
        return None

    def _on(self, turn: Turn) -> Outcome:
        """Compares the model with its original if there is one, with the reference, and with what it must equal."""
        subject, expected, inputs, is_first = self._subject, self._expected, turn.inputs, not self._passes
        case = subject.untouched.with_runs(inputs.runs)
        as_conversion = self._conversion.judge(inputs, expected.aim, is_first=is_first) if self._conversion else None
        if isinstance(as_conversion, Fault) or (isinstance(as_conversion, Passes) and not expected.same_as):
            return as_conversion
        attempts = replace(Attempts.for_set(expected, is_first=is_first), shown=turn.shown)
        may_wait = not (expected.original or (expected.cured and is_first))
        outcome = self._check.on(case, inputs, attempts, may_wait=may_wait)
        if isinstance(as_conversion, Inconclusive):  # only a fault of another kind can still explain that
            if isinstance(outcome, Fault):
                return replace(outcome, notes=(*outcome.notes, as_conversion.reason))
            return as_conversion
        if not isinstance(outcome, Passes):
            return outcome
        if as_conversion:
            outcome = replace(outcome, conversion=as_conversion.conversion, from_original=as_conversion.from_original)
            outcome = outcome.leaving(*as_conversion.unfinished)
        if expected.same_as and expected.cured:
            return compare_wholes(self._harness, expected.same_as.with_runs(inputs.runs), case, expected.cured, outcome)
        return outcome

    def _in_one_session(self) -> Fault | None:
        """Runs all sets in one session, as an application would: what one run leaves in it can spoil the next."""
        if self._expected.original or (len(self._passes) < 2 and not self._sessions.of_all):
            return None
        return self._check.again(self._explorer.together(), self._sessions.of_all)

    def _above_outputs(self) -> Coverage:
        """Compares the values that the outputs hide, and returns what that has covered."""
        if self._expected.original:
            return Coverage([], [])
        together, covered = self._explorer.together(), Coverage([], [])
        if not any(each.reference_fails for each in self._passes):
            hidden, covered = self._check.above_outputs(self._subject.case.with_runs(together.runs), together)
            if hidden:
                self._check.suspicions.add_repeat(hidden)
        return replace(covered, is_in_one_session_too=len(self._passes) > 1)

    def _look_into_differences(self) -> Fault | Inconclusive | None:
        """Settles the differences that have waited. One that is only drift weakens the pass of its set."""
        explorer = self._explorer
        for suspicion, outcome in self._check.suspicions.settle(self._check.look_into, explorer.bodies_run_by):
            if not isinstance(outcome, Passes):
                return outcome
            number = next((at for at, each in enumerate(explorer.sets) if each is suspicion.inputs), 0)
            self._passes[number] = self._passes[number].after(outcome)
        return None

    def _as_a_pass(self, above_outputs: Coverage) -> Passes | NothingTakenError:
        """Returns what can be said once every set has passed."""
        if self._subject.input_problem:
            raise self._subject.input_problem
        if error := nothing_taken(self._harness, self._subject):
            return error
        passes = weakest(self._passes)
        if not self._expected.is_verdict_enough:
            by_sets = self._explorer.coverage()
            notes = [*by_sets.notes, *above_outputs.notes]
            coverage = replace(above_outputs, inputs=by_sets.inputs, never_ran=by_sets.never_ran, notes=notes)
            passes = replace(passes, coverage=coverage)
        passes = passes.leaving(*(Unfinished("comparison", note, blocks_a_pass=False) for note in above_outputs.notes))
        return with_final_checks(self._harness, self._subject, self._expected, self._explorer.first, passes)
