"""The user's settings for judging trials, and the time limits that follow from it."""

import sys
from dataclasses import dataclass

from bisect_ort.failure.compare import Tolerance
from bisect_ort.graph.case import Case

FIRST_LIMIT_SECONDS = 120
BYTES_PER_SECOND = 10 * 1024**2
SHORTEST_LIMIT = 10


@dataclass(frozen=True)
class Rules:
    """What holds for every trial of one call."""

    tolerance: Tolerance | None = None
    tries: int | None = None  # None: measured
    pattern: str | None = None  # --match
    timeout: float | None = None  # None: the limit adapts
    memory_limit: int = sys.maxsize
    loading_seconds: float = 0  # the extra time that the model's size calls for
    anonymize: bool = False  # a repro must fail with made-up values and names

    @property
    def full_seconds(self) -> float:
        """The time limit while nothing is known about a run, and for every verdict that is reported."""
        return self.timeout or FIRST_LIMIT_SECONDS + self.loading_seconds

    @property
    def reference_seconds(self) -> float:
        """The reference's time limit, which a short --timeout does not lower."""
        return max(self.full_seconds, FIRST_LIMIT_SECONDS + self.loading_seconds)

    def seconds_for_slices(self, whole_took: float) -> float:
        """Returns the time limit of a search's trials, once the whole model has been timed."""
        return self.timeout or round(max(SHORTEST_LIMIT, 5 * whole_took + 5))

    def seconds_for_hangs(self, reference_took: float, whole: Case) -> float:
        """Returns the time limit of the search for a hang. A hang has no duration, so the reference's stands in."""
        adapted = round(SHORTEST_LIMIT + 20 * reference_took + whole.weight_bytes / 1e7)
        return self.timeout or min(self.full_seconds, adapted)
