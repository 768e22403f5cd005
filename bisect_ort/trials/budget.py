"""The user's limits on time and trials."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass


class BudgetSpentError(Exception):
    """`--max-time` or `--max-trials` has been reached. Only `run.py` catches this."""


@dataclass(frozen=True)
class Limits:
    deadline: float = math.inf  # on the monotonic clock
    max_trials: float = math.inf


class Budget:
    """Says whether the limits allow another trial. Every trial asks, so most steps never have to."""

    def __init__(self, limits: Limits, count_trials: Callable[[], int]) -> None:
        self._limits, self._count_trials = limits, count_trials
        self._is_suspended = False

    @property
    def is_spent(self) -> bool:
        """Whether a limit has been reached. One trial is kept back for confirming the repro."""
        return self._count_trials() + 1 >= self._limits.max_trials or time.monotonic() > self._limits.deadline

    def require(self) -> None:
        """Raises `BudgetSpentError` past the limits, as any trial does. Long work that runs no trial calls this."""
        if self.is_spent and not self._is_suspended:
            raise BudgetSpentError

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        """Lets the block run past the limits, for work that a result cannot do without, such as confirming a repro."""
        before, self._is_suspended = self._is_suspended, True
        try:
            yield
        finally:
            self._is_suspended = before

    @contextlib.contextmanager
    def within_share(self, share: float) -> Iterator[None]:
        """Gives the block only a share of what is left, so that the work after it has the rest."""
        whole, now, trials = self._limits, time.monotonic(), self._count_trials()
        self._limits = Limits(now + share * (whole.deadline - now), trials + share * (whole.max_trials - trials))
        try:
            yield
        finally:
            self._limits = whole
