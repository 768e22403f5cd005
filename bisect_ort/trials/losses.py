"""Counts the GPU resets of a run, and remembers the kinds of candidate that have caused one."""

import contextlib
from collections.abc import Iterator

from bisect_ort.failure.failure import Failure
from bisect_ort.runtime.target import Target


class Losses:
    """A resumed run counts those in its journal too, so that it makes the same choices as before."""

    def __init__(self) -> None:
        self.count = 0
        self.harmful: set[str] = set()

    def note(self, target: Target, failure: Failure | None) -> None:
        if failure and failure.may_reset_a_gpu and (target.uses_gpu or failure.kind == "device_lost"):
            self.count += 1

    @contextlib.contextmanager
    def blamed_on(self, kind: str) -> Iterator[None]:
        """Marks `kind` as harmful if the GPU is reset within the block."""
        before = self.count
        try:
            yield
        finally:
            if self.count > before:
                self.harmful.add(kind)
