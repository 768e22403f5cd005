"""What a diagnosis starts from."""

from dataclasses import dataclass

from bisect_ort.facts.measurements import Mismatch, SizeDependence
from bisect_ort.failure.failure import Failure
from bisect_ort.graph.case import Case
from bisect_ort.runtime.environment import Environment
from bisect_ort.trials.oracle import Oracle


@dataclass(frozen=True, kw_only=True)
class Exhibit:
    """A confirmed repro, with what the earlier steps measured about it."""

    case: Case
    oracle: Oracle
    failure: Failure
    reference_failure: Failure | None
    mismatch: Mismatch | None
    size_dependence: SizeDependence | None
    environment: Environment
    inputs_were_generated: bool
    original: Case  # the user's whole model
    # An anonymized repro has lost the user's names, and has the free-dimension overrides built in. These two have not.
    named_case: Case
    named_oracle: Oracle
    producer: str | None  # the tool that wrote the model, if that is known and may be told
