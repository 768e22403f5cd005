"""The user's limits on time and trials."""

import math
import time
from dataclasses import dataclass


class BudgetSpentError(Exception):
    """`--max-time` or `--max-trials` has been reached. Only `run.py` catches this."""


@dataclass(frozen=True)
class Budget:
    deadline: float = math.inf  # on the monotonic clock
    max_trials: float = math.inf

    def is_spent_after(self, trials: int) -> bool:
        """One trial is kept back for confirming the repro."""
        return trials + 1 >= self.max_trials or time.monotonic() > self.deadline

    def part(self, share: float, trials: int) -> "Budget":
        """A share of what is left after so many trials."""
        now = time.monotonic()
        return Budget(now + share * (self.deadline - now), trials + share * (self.max_trials - trials))
