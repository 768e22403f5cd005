"""Keeps count of where the trials and the time went, and shows that to the user."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from bisect_ort.progress import Listener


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


class Progress:
    """Books trials and time to the phase of the work that is under way, and tells the listener how the work goes."""

    def __init__(self, listener: Listener, count_trials: Callable[[], int], started: float) -> None:
        self.phase = "load"
        self._listener, self._count_trials = listener, count_trials
        self._started = self._booked_until = started
        self._booked_trials = self._unbooked_large = self._most_nodes = self._nodes_left = 0
        self._phases: dict[str, Phase] = {}

    @property
    def trial_count(self) -> int:
        """Every run on the target, those before a resume included."""
        return self._count_trials()

    def begin(self, phase: str) -> None:
        """Books all further trials and time to `phase`."""
        if phase != self.phase:
            self.counts()
            self.phase = phase
            self._listener.phase(phase)

    def note_run(self, nodes: int) -> None:
        """Counts a run as large if it has over half of the model's nodes. The whole model always runs first."""
        self._most_nodes = max(self._most_nodes, nodes)
        self._unbooked_large += 2 * nodes > self._most_nodes

    def counts(self) -> Counts:
        """Returns the cost of the run so far."""
        now, trials, before = time.monotonic(), self.trial_count, self._phases.get(self.phase, Phase())
        self._phases[self.phase] = Phase(
            before.trials + trials - self._booked_trials,
            round(before.seconds + now - self._booked_until, 3),
            before.large_trials + self._unbooked_large,
        )
        self._booked_trials, self._booked_until, self._unbooked_large = trials, now, 0
        return Counts(trials, round(now - self._started, 2), dict(self._phases))

    def show(self, nodes_left: int | None = None) -> None:
        """Updates the progress line."""
        self._nodes_left = nodes_left or self._nodes_left
        self._listener.advance(self._nodes_left, self.trial_count)

    def show_parts(self, done: int, in_all: int) -> None:
        self._listener.parts(done, in_all)

    def announce(self, text: str) -> None:
        """Shows which failure is being looked into."""
        self._listener.hunting(text)

    def notice(self, text: str) -> None:
        """Shows a sentence that the user should read."""
        self._listener.notice(text)
