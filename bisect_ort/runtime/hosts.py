"""What a worker runs in: a sandboxed process, or a Web Worker in a browser."""

import json
import sys
from collections.abc import Callable
from typing import Any, Protocol

from bisect_ort.runtime.protocol import Job
from bisect_ort.runtime.sandbox import Sandbox, Stop


class Host(Protocol):
    """Takes jobs, and appends the replies to the file that it was started with."""

    peak_memory: int

    @property
    def exit_code(self) -> int | None: ...

    @property
    def is_lost(self) -> bool:
        """Whether it has gone through no job of its own, so that it must not be given one."""

    def wait_until_started(self, is_done: Callable[[], bool], seconds: float) -> Stop: ...

    def send_job(self, job: Job, request: dict[str, Any]) -> None: ...

    def wait(self, is_done: Callable[[], bool], seconds: float, memory_limit: int) -> Stop: ...

    def output(self, most_bytes: int = ...) -> str: ...

    def current_memory(self) -> int: ...

    def kill(self) -> None: ...

    def end(self) -> None: ...


class WorkerProcess(Sandbox):
    """A worker that is a program, and reads its jobs from stdin."""

    is_lost = False

    @property
    def exit_code(self) -> int | None:
        return self.process.returncode

    def wait_until_started(self, is_done: Callable[[], bool], seconds: float) -> Stop:
        stop = self.wait(is_done, seconds, sys.maxsize)
        self.find_descendants()
        # What it keeps is measured with each job. A helper that came and went while it loaded does not count: Python
        # starts one on Windows, and Wine gives our own memory for a process that is starting or dying.
        self.peak_memory = 0
        return stop

    def send_job(self, job: Job, request: dict[str, Any]) -> None:
        if job.in_child and not (self._tree[1:] and self._tree[-1].is_running()):
            self._tree = []  # it is about to start a child, so the next look at the memory lists the tree anew
        self.send(json.dumps(request, default=str))
