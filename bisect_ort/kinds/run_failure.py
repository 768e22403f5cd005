"""The steps of a model that does not get through: an error, a crash, a hang, a lost device or too much memory."""

from bisect_ort.facts.fault import Keep, RunFailure, ignore
from bisect_ort.kinds.steps import Steps
from bisect_ort.reduction.locate import locate_in_whole


class RunFailureSteps(Steps[RunFailure]):
    def locate(self, fault: RunFailure, keep: Keep = ignore) -> RunFailure:
        """Searches the whole model, with more tries from the start if the same runs have passed before."""
        return locate_in_whole(self.harness, fault, keep, is_flaky=fault.has_passed_before)
