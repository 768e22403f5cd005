"""How a job in another process came to its end."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Ending:
    """The raw facts of one job. `failure.classify.failure_of` says what they mean."""

    how: Literal["pass", "error", "exited", "hang", "memory"]
    activity: str  # what the process was doing: setup, files, create or run for a worker, else command
    text: str = ""
    exit_code: int | None = None
    seconds: float = 0
    peak_memory: int = 0
    outputs: Sequence[Mapping[str, str]] = ()  # for each run, the file of each output
    log: str = ""
    fastest_run: float | None = None  # in seconds, without making the session
    assigned: Sequence[Sequence[str]] = ()  # with a log: each node that the session names, after its provider
    timings: dict[str, list[float]] = field(default_factory=dict)  # with a profile, as the worker sums it up
