"""The one check of every remedy: `examine` finds nothing in the whole model."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

from bisect_ort.errors import NotTestedError, UnconfirmedError
from bisect_ort.examine.examine import examine
from bisect_ort.examine.expectation import Expectation
from bisect_ort.facts.changed_settings import Cure, Workaround
from bisect_ort.facts.endings import Passes
from bisect_ort.facts.fault import Fault
from bisect_ort.facts.subject import Subject
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.shown import Shown
from bisect_ort.trials.verdict import Verdict

FAILED_ONCE = "failed once, and not again"


@dataclass(frozen=True)
class Candidate:
    """A whole model and a way to run it that should pass: a fixed file, a restored one, stages, or other settings."""

    subject: Subject
    expected: Expectation

    @classmethod
    def for_the_same_run(cls, fault: Fault, subject: Subject) -> "Candidate":
        """Returns one that only has to get through the run in which `fault` showed."""
        return cls(subject, Expectation(cured=fault, on_usual_inputs=False))


@dataclass(frozen=True)
class Verification:
    verdict: Verdict
    result: str  # completes "The whole model ..."
    fault: Fault | None = None  # the first that is left
    passes: Passes = field(default_factory=Passes)  # what can be said of all sets of inputs together
    on_each_set: Sequence[Passes] = ()
    session: Shown | None = None  # as in `Examined`


def verify(harness: Harness, candidate: Candidate) -> Verification:
    """Checks that the candidate is rid of the fault that it is meant for, and has no other."""
    cured = candidate.expected.cured
    assert cured
    if not cured.inputs.runs:
        return Verification(Verdict.INVALID, "cannot be run, for lack of inputs")
    try:
        examined = examine(harness, candidate.subject, candidate.expected)
    except UnconfirmedError:
        return Verification(Verdict.INVALID, FAILED_ONCE)
    except NotTestedError as error:
        return Verification(Verdict.INVALID, error.result)
    outcome = examined.outcome
    if isinstance(outcome, Fault):
        return _with_fault_left(cured, outcome)
    if not isinstance(outcome, Passes):
        return Verification(Verdict.INVALID, outcome.result)
    if outcome.agreement == "not_compared" and cured.oracle.threshold:
        return Verification(Verdict.INVALID, "runs, but cannot be compared with the reference")
    return Verification(
        Verdict.PASS, "passes", passes=outcome, on_each_set=examined.on_each_set, session=examined.session
    )


def as_workaround(cure: Cure, passes: Passes) -> Workaround:
    """Returns the cure with what can be said of the whole model that has passed with it."""
    return Workaround(**asdict(cure), agreement=passes.agreement, unfinished=list(passes.unfinished))


def _with_fault_left(cured: Fault, fault: Fault) -> Verification:
    if not cured.oracle.recognizes(fault.failure, fault.oracle.signature):
        what = "a wrong result" if fault.measured else fault.failure.phrase
        return Verification(Verdict.OTHER, f"fails in a new way: {what}", fault)
    return Verification(Verdict.SAME, "still gives a wrong result" if fault.measured else "fails the same way", fault)
