"""Explains drift that comes from a provider computing float32 in a smaller format, and verifies its switch."""

import contextlib
from dataclasses import replace

from bisect_ort.diagnose.lost_precision import switches_to_float32
from bisect_ort.errors import NotTestedError, UnconfirmedError
from bisect_ort.examine.examine import examine
from bisect_ort.examine.expectation import Expectation
from bisect_ort.facts.diagnosis import Diagnosis
from bisect_ort.facts.endings import Passes
from bisect_ort.facts.fault import WrongResult
from bisect_ort.facts.fix import WorkaroundSearch
from bisect_ort.facts.measurements import Mismatch
from bisect_ort.facts.subject import Subject
from bisect_ort.remedy.verify import as_workaround
from bisect_ort.trials.harness import Harness

MUCH_CLOSER = 10  # times


def lowered_precision_as_cause(subject: Subject, passes: Passes) -> Diagnosis | None:
    """Returns the cause of a model's drift, if it is that the provider computes float32 in a smaller format."""
    if passes.status != "drift" or not (mismatch := passes.mismatch):
        return None
    worst = mismatch.worst
    if not worst.allowance or not worst.precision != worst.allowance.precision == mismatch.computes_in:
        return None
    facts = subject.target.facts
    measured = f"{facts.title} computes float32 in {mismatch.computes_in} here, as a product with a known answer shows."
    sentence = " ".join(filter(None, [measured, "That explains an error of this size.", facts.precision_advice]))
    return Diagnosis("precision", sentence, report_to=None)


def raise_precision(harness: Harness, subject: Subject, drift: Mismatch) -> WorkaroundSearch:
    """Tries the provider's switches for float32 on the whole model, until one takes away most of the drift."""
    harness.progress.begin("workaround")
    notes = []
    for cure in switches_to_float32(harness, subject.target, subject.case.folder):
        with contextlib.suppress(NotTestedError, UnconfirmedError):  # as with an option that this build refuses
            after = examine(harness, replace(subject, target=cure.applied_to(subject.target)), Expectation()).outcome
            if isinstance(after, WrongResult):
                notes.append(
                    f"With {cure} the model gives a wrong result. Give that as --provider-option to reduce it."
                )
            if isinstance(after, Passes) and (
                not after.mismatch or after.mismatch.worst.error * MUCH_CLOSER < drift.worst.error
            ):
                return WorkaroundSearch(as_workaround(cure, after), notes=tuple(notes))
    return WorkaroundSearch(notes=tuple(notes))
