"""Runs the repro with one thing changed, and keeps a record of what happened."""

import logging
from dataclasses import replace

from bisect_ort.facts.changed_settings import Cure
from bisect_ort.facts.diagnosis import Experiment
from bisect_ort.facts.repro import Repro
from bisect_ort.failure.failure import Failure
from bisect_ort.failure.thresholds import Threshold, suspicious
from bisect_ort.graph.case import Case, Feeds
from bisect_ort.graph.operators import draws_random_numbers
from bisect_ort.runtime.ort_log import LogFacts
from bisect_ort.runtime.target import Target
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.oracle import Oracle
from bisect_ort.trials.runner import Observation
from bisect_ort.trials.verdict import Verdict

_log = logging.getLogger(__name__)

RESULTS = {
    Verdict.SAME: "fails the same way",
    Verdict.PASS: "passes",
    Verdict.OTHER: "fails differently",
    Verdict.INVALID: "cannot be run",
}


class Experiments:
    """Runs the experiments on one case. The report lists those in `record`, which `outcome` does not add to."""

    def __init__(self, harness: Harness, oracle: Oracle, case: Case) -> None:
        self.case, self.target = case, oracle.target
        self.record: list[Experiment] = []
        self._harness, self._oracle = harness, oracle

    def outcome(self, target: Target, case: Case | None = None) -> tuple[Verdict, Observation]:
        """Runs the case, or another in its place, on a target, and judges that by the fault's oracle.

        The results are compared too, since a change that turns an error into a wrong result cures nothing.
        """
        oracle, case = self._oracle, case or self.case
        trial = replace(
            oracle.trial(),
            target=target,
            compare=oracle.has_expected_outputs,
            create_only=oracle.reference_reaches == "create",
        )
        verdict, seen = oracle.try_case(self._harness, case, trial)
        if verdict is Verdict.PASS and suspicious().worst(seen.differences) and not draws_random_numbers(case):
            weighed = self._harness.trials.observe(case, replace(trial, weighing="truth"))
            return Verdict.OTHER if Threshold(weighing="truth").worst(weighed.differences) else verdict, seen
        return verdict, seen

    def run(self, change: str, target: Target, case: Case | None = None) -> Verdict:
        """Runs an experiment, and notes its result under the name `change`."""
        verdict, seen = self.outcome(target, case)
        how = f": {seen.failure.phrase if seen.failure else 'a wrong result'}" if verdict is Verdict.OTHER else ""
        self.note(change, RESULTS[verdict] + how)
        return verdict

    def run_with(self, cure: Cure) -> Verdict:
        """Runs the case with changed settings, and notes the result."""
        return self.run(str(cure), cure.applied_to(self.target))

    def note(self, change: str, result: str) -> None:
        """Adds an experiment's result to the record and to the log."""
        _log.info("Experiment, %s: %s.", change, result)
        self.record.append(Experiment(change, result))

    def runs_on_onnx_reference(self) -> bool:
        runs = self._harness.evaluators.second_opinion(self.case, self._oracle.reference_seconds) is not None
        self.note("onnx.reference", "runs it" if runs else "cannot run it")
        return runs

    def log_of(self, case: Case) -> LogFacts:
        """Returns what ONNX Runtime logs while it makes a session of a case."""
        trial = replace(self._oracle.trial(), compare=False, create_only=True, log=True)
        return self._harness.trials.observe(case, trial).facts


def reference_on_repro(harness: Harness, oracle: Oracle, case: Case) -> tuple[list[Feeds] | None, Failure | None]:
    """Returns the repro's expected outputs, or else how the reference fails on it."""
    if not harness.reference.exists:
        return None, None
    # If it only got as far as creating the original, the inputs may be unusable, which is beside the point.
    if not case.answers and oracle.reference_reaches != "create":
        seen = harness.reference.observe(case, oracle.reference_seconds)
        if not seen.ran_through:
            return None, seen.failure
    return harness.reference.record(case, oracle.reference_seconds), None


def newer_release_that_passes(harness: Harness, repro: Repro) -> str | None:
    """Returns the version of a newer installed release on which the repro passes, if there is one.

    A flaky failure is not tried, since it could pass by chance, and a costly one is not worth meeting again.
    """
    oracle = repro.oracle
    if oracle.flakiness or oracle.is_costly:
        return None
    compares = oracle.has_expected_outputs and harness.trials.can_compare
    trial = replace(oracle.trial(), seconds=harness.rules.full_seconds, compare=compares, create_only=False, fresh=True)
    for version, seen in harness.trials.on_newer_releases(repro.case, trial):
        if oracle.verdict_on(repro.case, seen) is Verdict.PASS and not suspicious().worst(seen.differences):
            return version
    return None
