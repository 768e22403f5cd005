"""Compares the target's outputs with the expected ones, and measures how much of a difference rounding explains."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from bisect_ort.failure.compare import Compared, Difference, Tolerance, differences_between, sample_pairs
from bisect_ort.failure.distance import in_types_of, largest_distance
from bisect_ort.failure.precision import Precision
from bisect_ort.failure.thresholds import Threshold, Weighing, suspicious
from bisect_ort.graph.case import Case, Feeds
from bisect_ort.rounding.allowances import Results, measure_allowances
from bisect_ort.rounding.float64 import Calculators
from bisect_ort.trials.references import Evaluators
from bisect_ort.trials.runner import Observation, Run, Trial


class Comparer:
    """Compares outputs under the user's tolerance. The same pair of values is compared only once."""

    def __init__(self, tolerance: Tolerance | None, evaluators: Evaluators) -> None:
        self._tolerance = tolerance
        self._calculators = Calculators(evaluators.on_reference_or_cpu, evaluators.on_onnx_reference)
        self._known: Compared = {}

    def differences(self, case: Case, got: Sequence[Feeds], want: Sequence[Feeds]) -> list[Difference]:
        return differences_between(case, got, want, self._tolerance, self._known)

    def measure_allowances(
        self, case: Case, results: Results, how: Weighing, lowered: Precision | None = None
    ) -> list[Difference]:
        """Returns the suspicious differences with their allowances. `lowered` is what float32 was computed in."""
        return measure_allowances(case, results, lowered, self._calculators, how)

    def compared(
        self, case: Case, trial: Trial, run: Run, expected: Sequence[Feeds], lowered: Callable[[], Precision | None]
    ) -> Observation:
        """Returns what a run showed, with all that the trial asks to know of its outputs.

        `lowered` takes a trial of its own, so it is called only if a difference has to be weighed.
        """
        seen, outputs = run
        if case.answers:  # another model's types may differ
            outputs = in_types_of(outputs, expected)
            seen = replace(seen, distance=largest_distance(outputs, expected))
        differences = self.differences(case, outputs, expected)
        if trial.weighing and suspicious().worst(differences):
            results = Results(outputs, expected, differences)
            differences = [*differences, *self.measure_allowances(case, results, trial.weighing, lowered())]
        pairs = []
        if trial.plot and (worst := Threshold().worst(differences)):
            pairs = sample_pairs(outputs[worst.run][worst.output].load(), expected[worst.run][worst.output].load())
        unfetched = [
            value.name
            for value in case.model.graph.output
            if any(value.name not in run for run in (*outputs, *expected))
        ]
        return replace(seen, differences=differences, pairs=pairs, unfetched=unfetched)
