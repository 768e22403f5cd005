"""Decides which of the jobs that run at the same time must make room, so that none changes the result of another."""

import contextlib
import itertools
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import psutil

from bisect_ort.interrupts import pause
from bisect_ort.runtime.sandbox import default_memory_limit

MOST_DEFAULT_JOBS = 4  # each session spreads over the cores by itself, so only the making of sessions gains from more
LOOK_EVERY_SECONDS = 0.02
SHARED_PART_OF_A_TIME_LIMIT = 0.25


def default_jobs() -> int:
    """Returns the default of --jobs: one for each core that this process may use, up to a limit."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else psutil.cpu_count()
    return min(cores or 1, MOST_DEFAULT_JOBS)


class PreemptedError(Exception):
    """A job was ended to make room. That says nothing about its model."""


@dataclass(eq=False)
class Slot:
    """What the scheduler knows of one job."""

    number: int
    seconds: float  # the job's limits
    memory_limit: int
    is_ahead: bool  # nobody has asked for its result yet
    is_cancelled: bool = False
    memory: Callable[[], int] = lambda: 0
    started: float = field(default_factory=time.monotonic)
    last_look: float = field(default_factory=time.monotonic)

    @property
    def rank(self) -> tuple[bool, int]:
        """Jobs that were asked for come first, and then the older ones. The first never has to make room."""
        return self.is_ahead, self.number

    @property
    def is_slow(self) -> bool:
        return time.monotonic() - self.started > SHARED_PART_OF_A_TIME_LIMIT * self.seconds


class Scheduler:
    """Lets each job use the whole memory limit, as it could alone. If they do not all fit, the later ones are ended."""

    def __init__(self) -> None:
        self.default_memory_limit = default_memory_limit()  # measured before any of the jobs takes memory
        self._numbers = itertools.count()
        self._slots: list[Slot] = []

    def new_slot(self, seconds: float, memory_limit: int, *, is_ahead: bool = False) -> Slot:
        return Slot(next(self._numbers), seconds, memory_limit, is_ahead)

    @contextlib.contextmanager
    def running(self, slot: Slot, memory: Callable[[], int]) -> Iterator[None]:
        """Counts the job as running within the block. `memory` measures what it uses."""
        slot.memory, slot.started = memory, time.monotonic()
        self._slots.append(slot)
        try:
            yield
        finally:
            self._slots.remove(slot)

    def must_yield(self, slot: Slot) -> bool:
        """Whether the job must end now, because it does not fit in memory beside those that rank above it.

        A job that runs ahead also ends once another nears its time limit, so that shared cores cannot make a hang.
        """
        if slot.is_cancelled or time.monotonic() - slot.last_look < LOOK_EVERY_SECONDS:
            return slot.is_cancelled
        slot.last_look, above = time.monotonic(), self._ranked_above(slot)
        if slot.is_ahead and any(other.is_slow and not other.is_ahead for other in above):
            return True
        return bool(above) and sum(each.memory() for each in (slot, *above)) > slot.memory_limit

    def wait_for_room(self, slot: Slot) -> None:
        while self._ranked_above(slot):
            pause(LOOK_EVERY_SECONDS)

    def _ranked_above(self, slot: Slot) -> list[Slot]:
        return [other for other in list(self._slots) if other.rank < slot.rank]
