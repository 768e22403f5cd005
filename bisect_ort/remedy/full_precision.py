"""For a model that drifts because its provider computes float32 in less: says so, and verifies the switch."""

import contextlib
from dataclasses import replace

from bisect_ort.diagnose.lost_precision import switches_to_float32
from bisect_ort.errors import NotTestedError, UnconfirmedError
from bisect_ort.examine.examine import examine
from bisect_ort.examine.expectation import Expectation
from bisect_ort.facts.diagnosis import Diagnosis
from bisect_ort.facts.endings import Passes
from bisect_ort.facts.findings import Findings
from bisect_ort.remedy.verify import as_workaround
from bisect_ort.trials.harness import Harness

MUCH_CLOSER = 10  # times


def raise_precision(harness: Harness, findings: Findings) -> None:
    ending, subject = findings.ending, findings.subject
    if not isinstance(ending, Passes) or ending.status != "drift" or not (mismatch := ending.mismatch):
        return
    worst = mismatch.worst
    if not worst.allowance or not worst.precision != worst.allowance.precision == mismatch.computes_in:
        return
    facts = subject.target.facts
    measured = f"{facts.title} computes float32 in {mismatch.computes_in} here, as a product with a known answer shows."
    sentence = " ".join(filter(None, [measured, "That explains an error of this size.", facts.precision_advice]))
    findings.ending = replace(ending, diagnosis=Diagnosis("precision", sentence, report_to=None))
    harness.progress.begin("workaround")
    for cure in switches_to_float32(harness, subject.target, subject.case.folder):
        examination = examine(harness, replace(subject, target=cure.applied_to(subject.target)), Expectation())
        with contextlib.suppress(NotTestedError, UnconfirmedError):  # as with an option that this build refuses
            fault = next(iter(examination), None)
            if fault and fault.mismatch:
                findings.note(
                    f"With {cure} the model gives a wrong result. Give that as --provider-option to reduce it."
                )
            after = examination.findings.ending
            if isinstance(after, Passes) and (
                not after.mismatch or after.mismatch.worst.error * MUCH_CLOSER < worst.error
            ):
                findings.remedies.workaround = as_workaround(cure, after)
                return
