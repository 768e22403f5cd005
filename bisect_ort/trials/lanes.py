"""Holds the runs that were started before anyone asked for them. One that is never asked for leaves no trace."""

import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass

from bisect_ort.interrupts import WAKE_SECONDS, pause
from bisect_ort.runtime.scheduler import SHARED_PART_OF_A_TIME_LIMIT, Slot
from bisect_ort.trials.runner import Run


@dataclass(frozen=True)
class _Started:
    slot: Slot
    result: Future[Run]


class Lanes:
    """A few lanes, each of which watches one worker from a thread."""

    def __init__(self, lanes: int) -> None:
        self._lanes = lanes
        self._threads = ThreadPoolExecutor(max(1, lanes), "ahead")
        self._started: dict[Hashable, _Started] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._started

    @property
    def has_free_lane(self) -> bool:
        return sum(not each.result.done() for each in self._started.values()) < self._lanes

    def start(self, key: Hashable, slot: Slot, work: Callable[[], Run]) -> None:
        """Starts `work` in a lane, and drops the oldest runs that have ended without being collected."""
        finished = [other for other, each in self._started.items() if each.result.done()]
        for other in finished[: -self._lanes]:  # their outputs take room on the disk
            del self._started[other]
        self._started[key] = _Started(slot, self._threads.submit(work))

    def collect(self, key: Hashable, seconds: float) -> Run | None:
        """Waits for a run and returns it. Returns None if there is none that equals a run under this time limit."""
        if (started := self._started.get(key)) is None or started.slot.seconds != seconds:
            return None
        started.slot.is_ahead, asked = False, time.monotonic()
        while not started.result.done():
            wait([started.result], WAKE_SECONDS)
            pause(0)
        del self._started[key]
        if started.result.exception():  # it had to make room, or met an error that the caller will meet too
            return None
        run, had_the_cores = started.result.result(), time.monotonic() - asked
        return None if run.seen.hung and had_the_cores < (1 - SHARED_PART_OF_A_TIME_LIMIT) * seconds else run

    def close(self) -> None:
        for started in self._started.values():
            started.slot.is_cancelled = True
        self._threads.shutdown()
        self._started.clear()
