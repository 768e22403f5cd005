"""The later stages of a fault: `confirm` gives its repro, and `diagnose` its cause."""

from dataclasses import dataclass
from pathlib import Path

from bisect_ort.facts.diagnosis import Diagnosis, Evidence
from bisect_ort.facts.fault import Fault
from bisect_ort.facts.measurements import Overflow
from bisect_ort.failure.failure import Failure
from bisect_ort.graph.anonymize import NameMap
from bisect_ort.graph.case import Case, Feeds
from bisect_ort.trials.oracle import Oracle
from bisect_ort.trials.runner import Observation


@dataclass(frozen=True, kw_only=True)
class Repro:
    """The files that have failed in a new process. If they are anonymized, nothing here has the user's names."""

    case: Case
    folder: Path  # in the scratch folder until it is published
    oracle: Oracle
    failure: Failure
    expected: list[Feeds] | None
    reference_failure: Failure | None
    names: NameMap | None  # if anonymized
    seen: Observation  # what the files showed
    digest: str = ""  # of the files, if a baseline has some to compare them with


@dataclass(frozen=True)
class Twin:
    """The nearest case to the repro that has passed from its written files, in a new process."""

    case: Case
    folder: Path  # in the scratch folder until it is published


@dataclass(frozen=True)
class Cause:
    """Why a fault happens, with the experiments that show it."""

    diagnosis: Diagnosis
    evidence: Evidence | None = None  # None if the cause needed no experiments
    overflow: Overflow | None = None  # if float16's range is the cause
    twin: Twin | None = None

    @property
    def needs_dynamic_shapes(self) -> bool:
        return self.evidence is not None and self.evidence.static_helps


@dataclass(frozen=True)
class Diagnosed:
    """A fault with its cause, which is what a remedy starts from."""

    fault: Fault
    cause: Cause

    def is_repeated_by(self, other: Fault) -> bool:
        """Whether `other` is this fault in another place."""
        return self.fault.is_repeated_by(other, self.cause.diagnosis.aspects)
