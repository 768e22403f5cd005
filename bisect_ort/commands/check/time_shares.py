"""Shares a job's time among its models."""

import math
import time
from dataclasses import replace

from bisect_ort.commands.check.checked import Checked, Task


class TimeShares:
    """Most models pass quickly, so one that fails may take twice its share."""

    def __init__(self, seconds: float | None) -> None:
        self._deadline = time.monotonic() + (seconds or math.inf)

    def grant(self, task: Task, rounds_left: int) -> Task | None:
        left = self._deadline - time.monotonic()
        if left == math.inf:
            return task
        share = min(left, 2 * left / rounds_left, task.options.max_seconds or left)
        return replace(task, options=replace(task.options, max_time=share)) if share > 0.01 else None


def skipped(task: Task, why: str = "The time budget was spent before its turn.") -> Checked:
    return task.record("skipped", 1, why)
