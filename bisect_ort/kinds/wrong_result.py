"""The steps of a model that runs and gives wrong numbers."""

from dataclasses import replace

from bisect_ort.diagnose.conclusion import conclude
from bisect_ort.diagnose.voting import Disagreement
from bisect_ort.examine.numerics.wrong_slice import differences_with_allowances
from bisect_ort.facts.diagnosis import Evidence
from bisect_ort.facts.fault import Keep, WrongResult, ignore
from bisect_ort.facts.measurements import Side
from bisect_ort.facts.repro import Cause, Repro
from bisect_ort.failure.thresholds import Threshold
from bisect_ort.kinds.steps import Steps
from bisect_ort.reduction.confirm import as_in_repro
from bisect_ort.reduction.locate import locate_from_best


class WrongResultSteps(Steps[WrongResult]):
    def locate(self, fault: WrongResult, keep: Keep = ignore) -> WrongResult:
        """Goes on from the slice that the examination needed in order to tell the fault from drift."""
        return locate_from_best(self.harness, fault, keep)

    def confirm(self, fault: WrongResult, keep: Keep = ignore) -> tuple[WrongResult, Repro | None]:
        """Also measures the error again on the repro, since what is said of a repro must have been measured on it."""
        fault, repro = super().confirm(fault, keep)
        if repro is None:
            return fault, None
        mismatch = as_in_repro(fault.mismatch, repro)
        if fault.mismatch.worst.allowance:
            with self.harness.budget.suspended():
                weighed = differences_with_allowances(self.harness, repro.oracle, repro.case)
            worst = Threshold(mismatch.worst.sort, weighing="truth").worst(weighed)
            mismatch = replace(mismatch, worst=worst or mismatch.worst)
        side = self._side_of_second_opinion(repro)
        return replace(fault, mismatch=replace(mismatch, onnx_reference_sides_with=side)), repro

    def evident_cause(self, fault: WrongResult, repro: Repro | None) -> Cause | None:
        """Names a result that ONNX leaves open, which would otherwise become a report against an innocent provider."""
        return Cause(conclude(fault, repro, Evidence())) if repro and fault.open_result else None

    def _side_of_second_opinion(self, repro: Repro) -> Side | None:
        harness = self.harness
        if harness.budget.is_spent or not (third := harness.evaluators.second_opinion(repro.case)):
            return None
        disagreement = Disagreement.over(harness, repro.oracle, repro.case)
        return disagreement.side_of(third) if disagreement else None
