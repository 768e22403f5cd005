"""What the Python API returns."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from bisect_ort.facts.unfinished import Unfinished
from bisect_ort.failure.failure import Kind, Stage

Status = Literal["reduced", "unconfirmed", "interrupted", "in_progress", "passes", "drift", "random", "inconclusive"]


@dataclass(frozen=True, kw_only=True)
class Fault:
    """One distinct fault of a model, with its confirmed repro."""

    kind: Kind
    stage: Stage
    message: str
    operators: list[str]  # of the repro
    cause: str | None  # the diagnosis, in one sentence
    workaround: dict[str, Any] | None  # as in report.json
    repro: Path  # the folder that holds model.onnx
    archive: Path
    report: Path  # report.json
    trigger: list[str] = field(default_factory=list)  # sentences on what about the nodes makes them fail


@dataclass(frozen=True, kw_only=True)
class Result:
    """How the examination of one model ended."""

    status: Status
    faults: list[Fault]  # those with a confirmed repro
    trials: int
    out: Path
    summary: str
    not_compared: str | None = None  # what a pass did not compare with the reference, and why
    coverage: str | None = None  # the inputs that a pass was tried on, and the branches that never ran
    fixed: Path | None = None  # with `fix`, the repaired model, if one was verified
    placement: str | None = None  # how much of the model the provider takes, and why it leaves the rest
    unfinished: list[Unfinished] = field(default_factory=list)  # what was not done, or could not be measured
    partly_fixed: Path | None = None  # with `fix`, the model with the repairs so far, if a fault remains
    targets: dict[str, "Result"] = field(default_factory=dict)  # with several `targets`, the result on each

    @property
    def failed(self) -> bool:
        """Whether the model fails, with or without a confirmed repro, or may fail and could not be cleared."""
        return self.status not in ("passes", "drift", "random")
