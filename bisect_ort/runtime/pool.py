"""The tool's side of the protocol: starts workers, keeps them warm, and says how each job ended."""

import errno
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bisect_ort.disk import discard
from bisect_ort.errors import BisectError, RuntimeUnusableError
from bisect_ort.interrupts import uninterrupted
from bisect_ort.runtime.confinement import confined
from bisect_ort.runtime.hosts import Host, WorkerProcess
from bisect_ort.runtime.kinds import KINDS, WEB, Runtime
from bisect_ort.runtime.ort_log import complaints_in, without_verbose_lines
from bisect_ort.runtime.protocol import Ending, Job, RuntimeInfo, read_greeting
from bisect_ort.runtime.sandbox import MAX_OUTPUT, Stop
from bisect_ort.runtime.scheduler import PreemptedError
from bisect_ort.units import release_of

if TYPE_CHECKING:
    from bisect_ort.runtime.web.bridge import Bridge

STARTUP_SECONDS = 120
REPLY_BYTES = 64 * 1024
_LAST_REPLIES = ("outputs", "error", "child_exit_code")
DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
LEAST_FREE_BYTES = 64 * 1024
# What a worker keeps between trials counts against the later ones. A GPU's driver alone can take most of a gigabyte.
KEPT_BYTES, KEPT_SHARE_OF_THE_LIMIT = 1024**3, 1 / 8


def require_free_space(folder: Path) -> None:
    """Raises if the disk is full. A worker then dies of its own reply or cuts its log short, which is no result."""
    if shutil.disk_usage(folder).free < LEAST_FREE_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


class Worker:
    """One sandboxed process, or one Web Worker of `bridge`, that follows the protocol."""

    def __init__(self, runtime: Runtime, scratch: Path, bridge: "Bridge | None" = None) -> None:
        self._runtime = runtime
        self._folder = Path(tempfile.mkdtemp(prefix="worker-", dir=scratch))
        replies = self._folder / "replies"
        replies.touch()
        try:
            self._host: Host = (
                bridge.start(replies) if bridge else WorkerProcess(runtime.command(replies), self._folder)
            )
        except OSError as error:
            if error.errno in DISK_FULL:
                raise
            raise RuntimeUnusableError(f"Cannot start {runtime.path}: {error}") from error
        self._replies = replies.open("rb", buffering=0)
        self._unread = b""
        self._state: dict[str, Any] = {}
        self._info: RuntimeInfo | None = None
        self.alive = True
        self.has_failed = False

    def _has_replied(self, *keys: str) -> bool:
        while more := self._replies.read(REPLY_BYTES):  # reading all at once takes several calls of the system
            self._unread += more
        *lines, self._unread = self._unread.split(b"\n")
        for line in lines:
            self._state.update(json.loads(line))
        return any(key in self._state for key in keys)

    def info(self) -> RuntimeInfo:
        """Waits for the greeting and returns it. No trial's time limit should pay for the worker's start."""
        if self._info is None:
            if self._host.wait_until_started(lambda: self._has_replied("ready"), STARTUP_SECONDS) != "done":
                last = self._host.output().strip().rpartition("\n")[2] or "it printed nothing"
                self.end()
                require_free_space(self._folder.parent)
                advice = KINDS[self._runtime.kind].advice
                raise RuntimeUnusableError(f"ONNX Runtime does not load in {self._runtime.path}: {last}. {advice}")
            self._info = read_greeting(self._state["ready"], self._runtime.path)
        return self._info

    @property
    def is_lost(self) -> bool:
        return self._host.is_lost

    def memory(self) -> int:
        return self._host.current_memory()

    def run(
        self, job: Job, must_yield: Callable[[], bool] = lambda: False, meanwhile: Callable[[], None] = lambda: None
    ) -> Ending:
        """Sends a job and waits for its end. `meanwhile` is called once the worker has the job.

        Raises `PreemptedError` as soon as `must_yield` is true. A worker that is unfit for another job is ended.
        """
        info, written = self.info(), self._folder / "written"
        target = confined(job.target, lambda name: str(written / name))
        if target != job.target:
            discard(written)
            written.mkdir(exist_ok=True)
        request = replace(job, target=target).as_request(info.plugins, info.capabilities)
        self._state = {"activity": "setup"}
        started = time.monotonic()
        try:
            self._host.send_job(job, request)
            meanwhile()
            stop = self._wait_for(job, must_yield)
        except BaseException:  # it is in the middle of this job, and must not be given another
            self.end()
            raise
        if stop == "exited" and self.is_lost and self._state["activity"] == "setup":  # it had gone before the job came
            self.end()
            raise PreemptedError
        seconds, peak = time.monotonic() - started, self._host.peak_memory
        has_survived, exit_code = stop == "done", self._host.exit_code
        if not has_survived:
            self._host.end()
        elif "child_exit_code" in self._state:
            stop, exit_code = "exited", self._state["child_exit_code"]
            has_survived = self._state["activity"] != "setup"  # else the child had died before, and the job still runs
        if self._state.get("errno") in DISK_FULL:
            raise OSError(self._state["errno"], os.strerror(self._state["errno"]))
        if stop == "exited" or job.log:
            require_free_space(self._folder)
        if self._state.get("errno") and self._state["activity"] == "files":
            raise BisectError(f"A scratch file cannot be used: {self._state['error']}. --resume makes them anew.")
        ending = Ending(
            how=stop if stop != "done" else "error" if "error" in self._state else "pass",
            activity=self._state["activity"],
            text=self._error_text() if stop == "done" else without_verbose_lines(self._host.output()),
            is_wrong_result=self._state.get("is_wrong_result", False),
            exit_code=exit_code if stop == "exited" else None,
            seconds=seconds,
            peak_memory=peak,
            outputs=self._state.get("outputs", ()),
            assigned=self._state.get("assigned", ()),
            timings=self._state.get("timings", {}),
            run=self._state.get("run"),
            skipped_runs=self._state.get("skipped_runs", ()),
            run_seconds=self._state.get("run_seconds", ()),
            log=self._host.output(MAX_OUTPUT) if request["log"] else "",
        )
        self.has_failed = self.has_failed or ending.how != "pass"
        most_kept = max(KEPT_BYTES, KEPT_SHARE_OF_THE_LIMIT * job.memory_limit)
        if (
            not has_survived
            or self._state.get("is_spoiled")
            or peak > job.memory_limit // 2
            or self.memory() > most_kept
        ):
            self.end()
        return ending

    def _wait_for(self, job: Job, must_yield: Callable[[], bool]) -> Stop:
        """Waits for the end of the job, or until it exceeds a limit."""
        timed_run = 0

        def has_ended_or_moved_on() -> bool:
            if self._has_replied(*_LAST_REPLIES):
                return True
            if must_yield():
                raise PreemptedError
            return job.has_limit_per_run and self._state.get("run", 0) > timed_run

        while True:
            stop = self._host.wait(has_ended_or_moved_on, job.seconds, job.memory_limit)
            if stop != "done" or not self._state.keys().isdisjoint(_LAST_REPLIES):
                return stop
            timed_run = self._state["run"]

    def _error_text(self) -> str:
        """Returns the job's error. For a provider that cannot start it adds the log, often the only explanation."""
        error = str(self._state.get("error", ""))
        reasons = complaints_in(self._host.output()) if error and self._state["activity"] == "setup" else []
        return "\n".join([f"{error}. ONNX Runtime logged:", *reasons]) if reasons else error

    def kill(self) -> None:
        self._host.kill()

    def end(self) -> None:
        self.alive = False
        self._host.end()
        self._replies.close()
        shutil.rmtree(self._folder, ignore_errors=True)


class Pool:
    """The workers of one runtime.

    A worker serves one role (target, reference or ahead) and stays warm for it, so that what a failing trial leaves in
    a process cannot reach the reference. A spare has started and has had no job yet.
    """

    def __init__(self, runtime: Runtime, scratch: Path, notice: Callable[[str], None] = lambda text: None) -> None:
        """`notice` tells the user what to do, if the workers need their own browser."""
        self.runtime = runtime
        self._scratch, self._notice = scratch, notice
        self._bridge: Bridge | None = None
        self._spares: list[Worker] = []
        self._warm: dict[str, list[Worker]] = {}
        self._taken: set[Worker] = set()
        self._info: RuntimeInfo | None = None

    def start_spares(self, count: int = 1) -> None:
        """Starts workers until there are this many spares, without waiting for them."""
        self._drop_lost_workers()
        while len(self._spares) < count:
            with uninterrupted():  # a worker that is not in the list would never be ended
                if self.runtime.kind == WEB and not self._bridge:
                    from bisect_ort.runtime.web.bridge import Bridge  # other runtimes need no HTTP server

                    self._bridge = Bridge(Path(self.runtime.path), self.runtime.browser, self._scratch, self._notice)
                self._spares.append(Worker(self.runtime, self._scratch, self._bridge))

    def _drop_lost_workers(self) -> None:
        """Forgets the idle workers that have gone with their browser's tab."""
        for idle in (self._spares, *self._warm.values()):
            for worker in [each for each in idle if each.is_lost]:
                idle.remove(worker)
                worker.end()

    @property
    def has_independent_workers(self) -> bool:
        """Whether one job can crash or hang and leave the others alone. In a browser they share a tab."""
        return self.runtime.kind != WEB

    def warm_up(self) -> None:
        """Starts a worker without waiting for it, unless the pool has one."""
        if not (self._taken or any(self._warm.values())):
            self.start_spares()

    def info(self) -> RuntimeInfo:
        """Returns the greeting of the pool's workers, and waits for the first if need be."""
        if self._info is None:
            self.start_spares()
            info = self._spares[0].info()
            if release_of(info.version) < (oldest := KINDS[self.runtime.kind].oldest):
                needed = f"{'.'.join(map(str, oldest))} or later is needed"
                raise RuntimeUnusableError(f"{self.runtime.path} has ONNX Runtime {info.version}; {needed}.")
            self._info = info
        return self._info

    def has_warm(self, role: str) -> bool:
        return bool(self._warm.get(role))

    def take(self, role: str, *, fresh: bool = False) -> Worker:
        """Lends a worker until it is given back. A `fresh` one has had no job, and replaces the role's warm ones."""
        self.info()
        self._drop_lost_workers()
        if fresh:
            self.retire(role)
        if not self.has_warm(role):
            self.start_spares()
        with uninterrupted():
            worker = self._warm[role].pop() if self.has_warm(role) else self._spares.pop(0)
            self._taken.add(worker)
        return worker

    def give_back(self, role: str, worker: Worker) -> None:
        """Keeps the worker warm for its role, if it is alive. Any thread may call this."""
        if worker.alive:
            self._warm.setdefault(role, []).append(worker)
        self._taken.discard(worker)

    def retire(self, role: str) -> None:
        """Ends the warm workers of a role."""
        while self.has_warm(role):
            with uninterrupted():
                self._warm[role].pop().end()

    def retire_after_failures(self) -> None:
        """Ends the warm workers of each role in which a job has failed."""
        for role in [role for role, own in self._warm.items() if any(worker.has_failed for worker in own)]:
            self.retire(role)

    @property
    def _workers(self) -> list[Worker]:
        return [*self._spares, *self._taken, *(worker for own in self._warm.values() for worker in own)]

    def kill(self) -> None:
        """Kills all workers without waiting, so that they die side by side. `close` must follow."""
        for worker in self._workers:
            worker.kill()

    def close(self) -> None:
        for worker in self._workers:
            worker.end()
        if self._bridge:
            self._bridge.close()
        self._spares, self._warm, self._taken, self._bridge = [], {}, set(), None
