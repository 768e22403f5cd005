"""What has come of one model on each of several targets."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class FaultOnTarget:
    """One fault, in brief. Its own `report.json` has the rest."""

    headline: str
    operators: list[str]
    cause: str | None
    folder: str  # of its repro and its report, relative to the output folder
    is_confirmed: bool


@dataclass(frozen=True)
class OnTarget:
    """One row of the table of targets."""

    name: str
    folder: str  # of all its results, relative to the output folder
    status: str  # that of its own `report.json`, or "error"
    runtime: str  # the provider, the release and the build
    faults: list[FaultOnTarget] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)  # what a pass covers, or why there is no verdict
