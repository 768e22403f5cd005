"""The steps of a conversion's fault, which `--original` finds together with its nodes and its cause."""

from collections.abc import Iterator
from dataclasses import replace

from bisect_ort.examine.conversion.fault import ConversionFault
from bisect_ort.examine.conversion.region_faults import other_faults
from bisect_ort.facts.fault import Keep, ignore
from bisect_ort.facts.repro import Cause, Repro
from bisect_ort.kinds.steps import Steps
from bisect_ort.reduction.confirm import GOING_BACK, as_in_repro, write_and_run
from bisect_ort.reduction.regions import refuse_to_publish_real_values, shrink_region


class ConversionSteps(Steps[ConversionFault]):
    needs_diagnosis = False

    def locate(self, fault: ConversionFault, keep: Keep = ignore) -> ConversionFault:
        keep(fault)
        return fault

    def minimize(self, fault: ConversionFault, keep: Keep = ignore) -> ConversionFault:
        """Shrinks the region beside the original's, since only that gives the answer for each smaller case."""
        if fault.search.is_stopped:
            return fault
        self.harness.progress.begin("simplify")
        return shrink_region(self.harness, fault, keep)

    def confirm(self, fault: ConversionFault, keep: Keep = ignore) -> tuple[ConversionFault, Repro | None]:
        """Goes back to the region as the model has it, if the shrunk one passes in a new process."""
        fault, repro = self._attempt(fault, keep)
        if repro is None:
            self.harness.progress.notice(GOING_BACK)
            fault, repro = self._attempt(replace(fault, best=fault.located), keep)
        if repro and fault.mismatch:
            fault = replace(fault, mismatch=as_in_repro(fault.mismatch, repro))
        return fault, repro

    def evident_cause(self, fault: ConversionFault, repro: Repro | None) -> Cause:
        return Cause(fault.diagnosis)

    def found_with(self, fault: ConversionFault) -> Iterator[ConversionFault]:
        return other_faults(self.harness, fault)

    def _attempt(self, fault: ConversionFault, keep: Keep) -> tuple[ConversionFault, Repro | None]:
        harness = self.harness
        if harness.rules.anonymize:
            harness.progress.begin("anonymize")
            if fault.search.is_stopped:  # shrinking is what replaces the user's values, so no limit may skip it
                with harness.budget.suspended():
                    fault = shrink_region(harness, fault, keep)
            refuse_to_publish_real_values(fault.best)
        return fault, write_and_run(harness, fault)
