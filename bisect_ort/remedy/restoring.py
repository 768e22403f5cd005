"""The remedy for a conversion: the regions that cost the most are taken from the original, and the rest stays."""

from dataclasses import replace
from pathlib import Path

from bisect_ort.examine.conversion.comparison import Comparison, Yardstick, answers_of
from bisect_ort.examine.conversion.summing_up import described, original_places
from bisect_ort.examine.expectation import Expectation
from bisect_ort.examine.input_sets import Explorer
from bisect_ort.facts.fault import Fault
from bisect_ort.facts.fix import Change, Restoration
from bisect_ort.facts.subject import Original
from bisect_ort.graph.case import Case
from bisect_ort.remedy.exclusions import converter_argument
from bisect_ort.remedy.verify import Verification
from bisect_ort.trials.harness import Harness
from bisect_ort.units import format_share

RESTORE = "restore_original", "Takes nodes and their weights from the original."


class Restoring:
    """The regions that are worth restoring, which may be none, and the model with those."""

    def __init__(self, original: Original, comparison: Comparison) -> None:
        self.regions = comparison.culprits()
        self._original, self._comparison = original, comparison

    @property
    def case(self) -> Case:
        return self._comparison.with_restored(self.regions)

    @property
    def change(self) -> Change:
        places = (each for region in self.regions for each in original_places(self._original, self._comparison, region))
        return Change(*RESTORE, list(dict.fromkeys(places)))

    def expectation(self, fault: Fault) -> Expectation:
        """With the user's own settings the file must be about as close as the choice of regions measured."""
        aim = self._comparison.error_with(self.regions)
        return Expectation(original=self._original, aim=aim, cured=fault, on_usual_inputs=False, on_nearby_inputs=True)

    def for_all_inputs(self, harness: Harness, fault: Fault) -> "Restoring | None":
        """The choice made again, for every set of inputs that a fix is checked on.

        Other inputs can need further regions: one that mixes the rows of a batch is right on a single row. None if
        there are no other inputs, if the first choice holds on them, or if no regions help there.
        """
        subject, original = fault.subject, self._original
        expected = replace(self.expectation(fault), on_usual_inputs=True)
        sets = list(Explorer(harness, subject.with_case(original.case)).sets_for(expected))
        if len(sets) < 2:
            return None
        runs = [run for inputs in sets for run in inputs.runs]
        converted = self._comparison.yardstick.converted.with_runs(runs)
        yardstick = Yardstick(harness, answers_of(harness, original.case.with_runs(runs)), converted)
        if yardstick.is_close(yardstick.observe(self.case.with_runs(runs), self._comparison.target)):
            return None
        comparison = Comparison(yardstick, original.case.with_runs(runs), self._comparison.target)
        again = Restoring(original, comparison) if comparison.is_the_cause else None
        return again if again and again.regions else None

    def with_trade_off(self, fault: Fault) -> Fault:
        assert fault.conversion
        return replace(fault, conversion=described(self._original, self._comparison, fault.conversion, with_steps=True))

    @property
    def why_none(self) -> str:
        left = format_share(self._comparison.error_with(self._comparison.suspects))
        return f"No regions bring the model close enough. With all restored, it is off by {left}."

    def achieved(self, verified: Verification, folder: Path) -> Restoration:
        errors = [each.conversion.error or 0 for each in verified.on_each_set if each.conversion]
        option, names = converter_argument(self._comparison, self.regions)
        return Restoration(
            regions=len(self.regions),
            error=errors[0],
            error_on_other_inputs=max(errors[1:], default=None),
            bytes_before=self._comparison.size_with(()),
            bytes_after=sum(file.stat().st_size for file in folder.iterdir()),
            converter_option=option,
            node_names=names,
        )
