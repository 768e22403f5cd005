"""`--original`: judges a converted model by the answers of the model that it was made from."""

import logging
from dataclasses import replace
from functools import partial

from bisect_ort.examine.conversion.choice import RUINED
from bisect_ort.examine.conversion.comparison import AccuracyCheck, Comparison, answers_of
from bisect_ort.examine.conversion.region_faults import fault_in
from bisect_ort.examine.conversion.summary import described
from bisect_ort.examine.expectation import Expectation
from bisect_ort.facts.costs import Conversion
from bisect_ort.facts.covered import InputSet
from bisect_ort.facts.endings import Inconclusive, Passes
from bisect_ort.facts.fault import Fault, FirstFailure, Outcome, Watcher
from bisect_ort.facts.subject import Subject
from bisect_ort.failure.compare import as_failure
from bisect_ort.failure.failure import Failure
from bisect_ort.failure.thresholds import Threshold
from bisect_ort.runtime.target import Target
from bisect_ort.trials.harness import Harness
from bisect_ort.units import counted, format_share

_log = logging.getLogger(__name__)

MOST_REGIONS_TRIED = 6
ABOUT_AS_GOOD = 1.5  # as the aim, since optimizers round in their own way
ON_OTHER_INPUTS = 2  # times the aim


class ConversionJudge:
    """Judges a converted model by the answers of its original, on one set of inputs at a time."""

    def __init__(self, harness: Harness, subject: Subject, expected: Expectation, watcher: Watcher) -> None:
        assert expected.original
        self._harness, self._subject, self._original, self._watcher = harness, subject, expected.original, watcher
        self._takes_any_gain = expected.takes_any_gain

    def judge(self, inputs: InputSet, aim: float | None, *, is_first: bool) -> Outcome:
        """Returns a pass, or the fault of a region. The outcome is inconclusive if no changed region explains an error.

        A model with an `aim` has been restored already, and is not matched again. It must meet the user's tolerance on
        every set of inputs, or without one stay near that aim.
        """
        harness, subject = self._harness, self._subject
        if subject.input_problem:
            raise subject.input_problem
        converted = subject.untouched.with_runs(inputs.runs)
        harness.progress.begin("reproduce")
        harness.progress.show(converted.node_count)
        accuracy = AccuracyCheck(harness, answers_of(harness, self._original.case.with_runs(inputs.runs)), converted)
        seen = accuracy.observe(converted, subject.target, fresh=is_first)
        error, worst = accuracy.error(seen), Threshold().worst(seen.differences)
        summary = Conversion(original=self._original.name, error=None if seen.failure else error)
        if not seen.failure:
            off, usual = format_share(error), format_share(accuracy.healthy)
            _log.info("The model is off the original by %s. Up to %s is usual for its types.", off, usual)
        if accuracy.is_close(seen) or (aim is not None and self._meets(aim, error, is_first=is_first)):
            return Passes(conversion=summary, from_original=worst)
        if aim is not None:
            where = "with your settings" if is_first else f"with {inputs.description}"
            return Inconclusive("", result=f"is off the original by {format_share(error)} {where}")
        failure = seen.failure or (
            as_failure(worst, "the original") if worst else Failure("mismatch", "run", "", sort="values")
        )
        self._watcher.on_failure(FirstFailure(failure))
        reference = harness.reference.observe(converted)
        if seen.failure and reference.ran_through:
            return self._check_on_cpu(accuracy, seen.failure, inputs)
        if reference.died_loading:
            accuracy = replace(accuracy, converted=replace(converted, may_infer=False))
        what = "fails" if seen.failure else f"is off the original by {format_share(error)}"
        unexplained = Inconclusive(f"The model {what}, but no region that the conversion changed explains that.")
        return self._explain(accuracy, subject.target, summary, failure, inputs) or unexplained

    def _check_on_cpu(self, accuracy: AccuracyCheck, failure: Failure, inputs: InputSet) -> Fault | Inconclusive:
        """Checks the conversion on the CPU provider, for a model that fails only on the target.

        The conversion is not what fails there, but it may be wrong too, and a fix must not ship that.
        """
        on_cpu = self._subject.target.as_reference()
        seen = accuracy.observe(accuracy.converted, on_cpu)
        not_the_cause = "The reference runs the converted model, so the conversion is not what fails."
        if not seen.ran_through or accuracy.is_close(seen):
            return Inconclusive(not_the_cause)
        error = accuracy.error(seen)
        off = f"On the CPU provider the model is off the original by {format_share(error)}"
        fault = self._explain(accuracy, on_cpu, Conversion(original=self._original.name, error=error), failure, inputs)
        if not isinstance(fault, Fault):
            return Inconclusive(f"{not_the_cause} {off}, though, and a fix keeps that. Check it with --original again.")
        return replace(
            fault,
            notes=(f"That is on the CPU provider. With your settings it has {failure.phrase}, another fault.",),
        )

    def _meets(self, aim: float, error: float, *, is_first: bool) -> bool:
        """Whether a restored model's error is near its aim. Where the user has given a tolerance, only that counts."""
        most = ABOUT_AS_GOOD * aim if is_first else min(ON_OTHER_INPUTS * aim, RUINED)
        return not self._harness.rules.tolerance and error <= most

    def _explain(
        self, accuracy: AccuracyCheck, target: Target, summary: Conversion, failure: Failure, inputs: InputSet
    ) -> Fault | Passes | None:
        """Returns the fault of the costliest region, a pass for drift, or None if the conversion is not the cause."""
        harness, subject, original = self._harness, self._subject, self._original
        harness.progress.begin("match")
        comparison = Comparison(accuracy, original.case.with_runs(inputs.runs), target)
        harness.progress.begin("search")
        if not comparison.is_the_cause:
            _log.info(
                "The conversion is not the cause: without optimizers the model is close, or restoring it gains little."
            )
            return None
        comparison.rank()
        summary, drift = replace(summary, command=subject.command_with("--fix")), None
        if not (comparison.is_clear_failure or comparison.has_few_culprits):
            _log.info("The error is drift: it is spread over %s.", counted(len(comparison.suspects), "changed region"))
            drift = Passes("drift", conversion=described(original, comparison, summary, with_steps=True))
            if not (self._takes_any_gain and comparison.step_to_ship.regions):
                return drift
        summary = described(original, comparison, summary)
        readings = comparison.readings
        ranked = [group.regions[0] for group in comparison.ranking.costliest if readings[group.regions[0]].error]
        find = partial(fault_in, inputs=inputs, failure=failure, summary=summary)
        for region in sorted(ranked[:MOST_REGIONS_TRIED], key=lambda region: readings[region].overflows_on_entry):
            if fault := find(harness, subject, original, comparison, region):
                return fault
        return drift
