"""Keeps GPU resets rare. Windows stops with a blue screen after five within a minute."""

import contextlib
import json
import math
import time
from collections.abc import Iterator

from bisect_ort.disk import cache_folder, move
from bisect_ort.interrupts import pause
from bisect_ort.progress import Listener

MAX_LOSSES = 3
WINDOW_SECONDS = 60.0


class Pacer:
    """Lets one trial use the GPU at a time, and counts resets. It uses files, so that it holds across invocations."""

    def __init__(self, listener: Listener) -> None:
        from filelock import FileLock

        self._listener = listener
        self._lock = FileLock(cache_folder() / "gpu.lock")
        self._record = cache_folder() / "gpu-losses.json"
        self._warned = False

    def _losses(self) -> list[float]:
        try:
            return sorted(float(moment) for moment in json.loads(self._record.read_text())["losses"])
        except (OSError, ValueError, KeyError, TypeError):
            return []

    def _recent_losses(self) -> list[float]:
        return [moment for moment in self._losses() if abs(time.time() - moment) < WINDOW_SECONDS]

    def was_lost_since(self, moment: float) -> bool:
        """Whether any invocation has recorded a reset after this time."""
        return any(moment < loss <= time.time() for loss in self._losses())

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Holds the GPU for the block. Any trial may reset it, so this first waits until another reset is allowed."""
        with self._lock:
            while len(losses := self._recent_losses()) >= MAX_LOSSES:
                wait = max(0.01, losses[-MAX_LOSSES] + WINDOW_SECONDS - time.time())
                self._listener.notice(f"Waiting {math.ceil(wait)} s to let the GPU rest after {len(losses)} resets.")
                for _ in range(math.ceil(wait)):
                    pause(wait / math.ceil(wait))
            yield

    def note_loss(self) -> None:
        """Records a reset, and warns the user of the first. Call this within a turn."""
        draft = self._record.with_suffix(".new")
        draft.write_text(json.dumps({"version": 1, "losses": [*self._recent_losses(), time.time()]}))
        move(draft, self._record)
        if not self._warned:
            self._warned = True
            self._listener.notice(
                "The GPU was lost or hung, and the search will cause that again. The screen may flicker and other "
                f"programs may lose the GPU, so save your work. At most {MAX_LOSSES} resets a minute are allowed."
            )
