"""What a baseline stores of a fault, so that a later `check` can confirm it without reducing the model again."""

from dataclasses import dataclass, field

from bisect_ort.facts.diagnosis import Diagnosis


@dataclass(frozen=True)
class StoredPlace:
    """Where a fault was located."""

    nodes: list[str]  # each by its first output
    anchor: str | None
    fingerprint: str  # of those nodes, their inputs, the runtime and its settings


@dataclass(frozen=True)
class StoredFault:
    place: StoredPlace
    digest: str  # of the repro's files, which have failed in a new process
    diagnosis: Diagnosis | None = None
    # The repro's files in Base64, by their paths. There are none if it is large or holds any of the user's values.
    repro: dict[str, str] = field(default_factory=dict)
    is_one_minimal: bool = False
