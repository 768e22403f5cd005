"""Shares the time of --max-time among the models of a `check`, or among the targets of a model."""

import math
import time
from dataclasses import replace

from bisect_ort.settings.options import Options

TIME_SPENT = "The time was spent before its turn."
LEAST_SECONDS = 0.01  # that are worth starting a run with


class TimeShares:
    """Gives each run a part of the time that is left. Most pass quickly, so each may take twice an even share."""

    def __init__(self, seconds: float | None) -> None:
        self._deadline = time.monotonic() + (seconds or math.inf)

    def grant(self, options: Options, rounds_left: int) -> Options | None:
        """Gives a run up to twice an even share of the time left, or returns None if there is none.

        `rounds_left` is how many runs must still come one after the other, this one included.
        """
        left = self._deadline - time.monotonic()
        if left == math.inf:
            return options
        share = min(left, 2 * left / rounds_left, options.max_seconds or left)
        return replace(options, max_time=share) if share > LEAST_SECONDS else None
