"""Runs the repro with one thing changed, and keeps a record of what happened."""

from dataclasses import replace

from bisect_ort.findings import Experiment
from bisect_ort.graph.case import Case
from bisect_ort.oracle.compare import GROSS_FLOOR, Bar, precision_of
from bisect_ort.oracle.lab import Observation, Trial
from bisect_ort.oracle.oracle import Oracle
from bisect_ort.oracle.verdict import Verdict
from bisect_ort.runtime.ort_log import LogFacts
from bisect_ort.runtime.target import Target


class Experiments:
    def __init__(self, oracle: Oracle, case: Case) -> None:
        self.oracle, self.case, self.target = oracle, case, oracle.target
        self.record: list[Experiment] = []

    def outcome(self, target: Target, case: Case | None = None) -> tuple[Verdict, Observation]:
        """A change that turns an error into a wrong result cures nothing."""
        oracle, case = self.oracle, case or self.case
        runs_well = oracle.reference_reaches == "run" or oracle.bar is not None
        trial = Trial(
            target, compare=runs_well, create_only=oracle.reference_reaches == "create", fresh=oracle.isolated
        )
        verdict, seen = oracle.persist(case, trial)
        precision = precision_of(case.model)
        is_wrong = Bar(None, precision.gross, GROSS_FLOOR).worst(seen.differences or [])
        may_drift = precision.drifts and not oracle.bar
        return Verdict.OTHER if verdict is Verdict.PASS and is_wrong and not may_drift else verdict, seen

    def run(self, change: str, target: Target, case: Case | None = None) -> Verdict:
        verdict, seen = self.outcome(target, case)
        other = seen.failure.headline if seen.failure else "A wrong result"
        results = {
            Verdict.SAME: "fails the same way",
            Verdict.PASS: "passes",
            Verdict.OTHER: f"fails differently: {other[0].lower()}{other[1:]}",
            Verdict.INVALID: "cannot be run",
        }
        self.record.append(Experiment(change, results[verdict]))
        return verdict

    def log_of(self, case: Case) -> LogFacts:
        trial = replace(self.oracle.trial(), compare=False, create_only=True, log=True)
        return self.oracle.lab.observe(case, trial).facts
