"""What running a whole model can show."""

from dataclasses import dataclass, field
from typing import Literal

from bisect_ort.findings import Failure, Mismatch
from bisect_ort.graph.case import Case
from bisect_ort.oracle.oracle import Oracle


@dataclass
class Healthy:
    status: Literal["passes", "drift", "random"]
    mismatch: Mismatch | None = None
    notes: list[str] = field(default_factory=list)
    was_compared: bool = True


@dataclass
class Finding:
    whole: Case
    oracle: Oracle
    failure: Failure
    reference_failure: Failure | None = None
    mismatch: Mismatch | None = None
    # Telling a wrong result from drift takes a search, whose result is kept.
    located: Case | None = None
    anchor: str | None = None  # an output of the node at which the failure starts
    notes: list[str] = field(default_factory=list)
