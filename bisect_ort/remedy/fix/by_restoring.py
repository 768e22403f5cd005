"""Proposes the remedy for a conversion: the regions that cost the most are taken from the original."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from bisect_ort.examine.conversion.comparison import AccuracyCheck, Comparison, answers_of
from bisect_ort.examine.conversion.fault import ConversionFault
from bisect_ort.examine.conversion.pairing import Region
from bisect_ort.examine.conversion.summary import described, original_places
from bisect_ort.examine.expectation import Expectation
from bisect_ort.examine.input_sets import Explorer
from bisect_ort.facts.costs import Conversion
from bisect_ort.facts.fix import Change, Restoration
from bisect_ort.remedy.fix.converter_argument import converter_argument
from bisect_ort.remedy.fix.drafts import Draft, Failed, Proposal, Proposer, Stuck, Verified
from bisect_ort.trials.harness import Harness
from bisect_ort.units import format_share

RESTORE = "restore_original", "Takes nodes and their weights from the original."


class Restoring(Proposer):
    """The runtime's optimizers may break the restored nodes as the converter did. The search then repairs that too."""

    def __init__(self, harness: Harness, start: Draft, fault: ConversionFault) -> None:
        self._harness, self._draft, self._fault = harness, start, fault
        self._comparison = fault.comparison
        self._regions: Sequence[Region] = fault.comparison.culprits()
        self._stuck: Stuck | None = None

    def proposals(self) -> Iterator[Proposal]:
        """Yields the regions as chosen on the inputs that failed, and then as chosen on all sets of inputs."""
        if not self._regions:
            return
        yield self._proposal()
        self._harness.progress.begin("fix")
        if (again := self._compared_on_all_inputs()) and (regions := again.culprits()):
            self._comparison, self._regions = again, regions
            yield self._proposal()

    def take_back(self, outcome: Failed | Stuck) -> None:
        if isinstance(outcome, Failed):
            outcome = self._draft.given_up(f"With those changes, the whole model {outcome.why}.")
        self._stuck = outcome

    def choose(self, verified: Sequence[Verified]) -> Verified | None:
        """Returns the verified model with what the restored regions have achieved."""
        if not verified:
            return None
        fixed, comparison = verified[-1], self._comparison
        errors = [each.conversion.error or 0 for each in fixed.verification.on_each_set if each.conversion]
        option, names = converter_argument(comparison, self._regions)
        restoration = Restoration(
            regions=len(self._regions),
            error=errors[0],
            error_on_other_inputs=max(errors[1:], default=None),
            bytes_before=comparison.size_with(()),
            bytes_after=sum(file.stat().st_size for file in fixed.folder.iterdir()),
            converter_option=option,
            node_names=names,
        )
        return replace(fixed, fix=replace(fixed.fix, restoration=restoration))

    def give_up(self) -> Stuck:
        if self._stuck:
            return self._stuck
        left = format_share(self._comparison.error_with(self._comparison.suspects))
        draft = replace(self._draft, conversion=self._summary())
        return draft.given_up(f"No regions bring the model close enough. With all restored, it is off by {left}.")

    def _proposal(self) -> Proposal:
        comparison, regions = self._comparison, self._regions
        summary = self._summary()
        places = (each for region in regions for each in original_places(self._fault.original, comparison, region))
        case, change = comparison.with_restored(regions), Change(*RESTORE, list(dict.fromkeys(places)))
        goals = tuple(replace(goal, expected=self._expectation()) for goal in self._draft.goals)
        self._draft = replace(self._draft, case=case, goals=goals, start=case, changes=(change,), conversion=summary)
        return Proposal(self._draft, 1, self._fault)

    def _summary(self) -> Conversion | None:
        """Returns the comparison with the trade-off of size and error, unless the user's tolerance is the aim."""
        if self._harness.rules.tolerance:
            return None
        return described(self._fault.original, self._comparison, self._fault.summary, with_steps=True)

    def _expectation(self) -> Expectation:
        """Asks that the file be about as close with the user's own settings as the choice of regions measured."""
        original, aim = self._fault.original, self._comparison.error_with(self._regions)
        return Expectation(original=original, aim=aim, cured=self._fault, on_usual_inputs=False, on_nearby_inputs=True)

    def _compared_on_all_inputs(self) -> Comparison | None:
        """Compares the two models again, on every set of inputs that a fix is checked on.

        Other inputs can need further regions: one that mixes the rows of a batch is right on a single row. Returns
        None if there are no other inputs, if the first choice holds on them, or if the conversion is not the cause.
        """
        harness, original, first = self._harness, self._fault.original, self._comparison
        expected = replace(self._expectation(), on_usual_inputs=True)
        sets = list(Explorer(harness, self._fault.subject.with_case(original.case)).sets_for(expected))
        if len(sets) < 2:
            return None
        runs = [run for inputs in sets for run in inputs.runs]
        answers = answers_of(harness, original.case.with_runs(runs))
        accuracy = AccuracyCheck(harness, answers, first.accuracy.converted.with_runs(runs))
        if accuracy.is_close(accuracy.observe(self._draft.case.with_runs(runs), first.target)):
            return None
        comparison = Comparison(accuracy, original.case.with_runs(runs), first.target)
        return comparison if comparison.is_the_cause else None
