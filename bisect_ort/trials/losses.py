"""Counts the GPU resets of a run, and remembers the kinds of candidate that have caused one."""

import contextlib
from collections.abc import Iterator

from bisect_ort.failure.failure import Failure
from bisect_ort.runtime.target import Target

MOST_FOR_A_FAULT = 8


def resets_gpu(target: Target, failure: Failure | None) -> bool:
    """Whether this failure on this target may have reset the GPU."""
    return bool(failure and failure.may_reset_a_gpu and (target.uses_gpu or failure.kind == "device_lost"))


class Losses:
    """Counts the resets so far. A resumed run counts those in its journal too, so that it chooses as before."""

    def __init__(self) -> None:
        self.count = 0
        self.harmful: set[str] = set()
        self.harmful_probes: set[str] = set()  # what has hung or lost the device in a proof
        self._faults = 0

    def note(self, target: Target, failure: Failure | None) -> None:
        self.count += resets_gpu(target, failure)

    def allow_for_a_fault(self) -> None:
        """Raises the number of resets that are allowed, as the search for another fault begins."""
        self._faults += 1

    @property
    def are_used_up(self) -> bool:
        """Whether optional work (finding the trigger, or suggesting a fix) must risk no further reset."""
        return self.count >= MOST_FOR_A_FAULT * max(self._faults, 1)

    @contextlib.contextmanager
    def blamed_on(self, kind: str) -> Iterator[None]:
        """Marks `kind` as harmful if the GPU is reset within the block."""
        before = self.count
        try:
            yield
        finally:
            if self.count > before:
                self.harmful.add(kind)
