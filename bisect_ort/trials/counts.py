"""Keeps count of where the trials and the time went."""

import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Phase:
    trials: int = 0
    seconds: float = 0
    large_trials: int = 0  # those that were run with over half of the model's nodes


@dataclass(frozen=True)
class Counts:
    """The cost of a run up to some moment."""

    trials: int
    seconds: float
    phases: dict[str, Phase]


class Stopwatch:
    """Books trials and time to the phase of the work that is under way."""

    def __init__(self, started: float) -> None:
        self.phase = "load"
        self._started = self._booked_until = started
        self._booked_trials = self._unbooked_large = self._most_nodes = 0
        self._phases: dict[str, Phase] = {}

    def note_run(self, nodes: int) -> None:
        """The whole model runs first, so the most nodes so far are its own."""
        self._most_nodes = max(self._most_nodes, nodes)
        self._unbooked_large += 2 * nodes > self._most_nodes

    def switch(self, phase: str, trials: int) -> None:
        self.read(trials)
        self.phase = phase

    def read(self, trials: int) -> Counts:
        now, before = time.monotonic(), self._phases.get(self.phase, Phase())
        self._phases[self.phase] = Phase(
            before.trials + trials - self._booked_trials,
            round(before.seconds + now - self._booked_until, 3),
            before.large_trials + self._unbooked_large,
        )
        self._booked_trials, self._booked_until, self._unbooked_large = trials, now, 0
        return Counts(trials, round(now - self._started, 2), dict(self._phases))
