"""The parent's side of the worker: starts them, keeps them warm, and says how a job ended."""

import errno
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from bisect_ort.disk import discard
from bisect_ort.errors import BadInputError, BisectError, RuntimeUnusableError
from bisect_ort.interrupts import uninterrupted
from bisect_ort.runtime.confinement import confined
from bisect_ort.runtime.crowd import CrowdedOutError
from bisect_ort.runtime.ending import Ending
from bisect_ort.runtime.links import links_of
from bisect_ort.runtime.ort_log import complaints_in
from bisect_ort.runtime.sandbox import MAX_OUTPUT, Sandbox
from bisect_ort.runtime.target import OPTIMIZATION_LEVELS, Target
from bisect_ort.units import release_of

WORKER = Path(__file__).with_name("worker.py")
OLDEST_RUNTIME = (1, 17)
STARTUP_SECONDS = 120
DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
LEAST_FREE_BYTES = 64 * 1024
# What a worker keeps between trials counts against the later ones.
RETIRE_ABOVE = 1024**3


@dataclass(frozen=True)
class Job:
    """One session for a worker to make, and the runs to do in it."""

    model: Path
    target: Target
    runs: Sequence[Mapping[str, Path]]
    seconds: float
    memory_limit: int
    outputs: Path | None = None  # prefix of the files that the outputs are saved in
    log: bool = False
    profile: bool = False
    script: Path | None = None  # a written `run_stages.py`, whose `Stages` takes the place of the session


@dataclass(frozen=True)
class RuntimeInfo:
    version: str
    providers: list[str]
    python: str
    packages: list[str] = field(default_factory=list)
    plugins: dict[str, str] = field(default_factory=dict)  # provider -> module
    broken_plugins: list[str] = field(default_factory=list)
    library_providers: list[str] = field(default_factory=list)  # those that --ep-library brings, and has a device for
    library_problem: str | None = None


def find_python(python: str | os.PathLike[str] | None) -> str:
    """Links are not followed: a virtual environment's interpreter is one. conda on Windows has its own at the root."""
    if python is None:
        return sys.executable
    inside = [Path(python, "Scripts", "python.exe"), Path(python, "bin", "python"), Path(python, "python.exe")]
    found = next(filter(None, map(shutil.which, map(str, [python, *inside]))), None)
    if found is None:
        raise BadInputError(f"No Python interpreter at {python}. Give the path of python or python.exe.")
    return str(Path(found).absolute())


def require_free_space(folder: Path) -> None:
    """On a full disk a worker dies of its own reply, and a log is cut short. Neither may count as a result."""
    if shutil.disk_usage(folder).free < LEAST_FREE_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


class Worker:
    """One sandboxed process that runs `worker.py`."""

    def __init__(self, python: str, scratch: Path, arguments: Sequence[str]) -> None:
        self._python = python
        self._folder = Path(tempfile.mkdtemp(prefix="worker-", dir=scratch))
        replies = self._folder / "replies"
        replies.touch()
        try:
            self._sandbox = Sandbox([python, str(WORKER), str(replies), *arguments], self._folder)
        except OSError as error:
            if error.errno in DISK_FULL:
                raise
            raise RuntimeUnusableError(f"Cannot start {python}: {error}") from error
        self._replies = replies.open("rb", buffering=0)
        self._unread = b""
        self._state: dict[str, Any] = {}
        self._info: RuntimeInfo | None = None
        self.alive = True
        self.has_failed = False

    def _has_replied(self, *keys: str) -> bool:
        *lines, self._unread = (self._unread + self._replies.read()).split(b"\n")
        for line in lines:
            self._state.update(json.loads(line))
        return any(key in self._state for key in keys)

    def info(self) -> RuntimeInfo:
        """Waits for the imports, which no trial's time limit should pay for."""
        if self._info is None:
            if self._sandbox.wait(lambda: self._has_replied("ready"), STARTUP_SECONDS, sys.maxsize) != "done":
                last = self._sandbox.output().strip().rpartition("\n")[2] or "it printed nothing"
                self.end()
                require_free_space(self._folder.parent)
                raise RuntimeUnusableError(
                    f"ONNX Runtime does not load in {self._python}: {last}. Install onnxruntime there "
                    "(onnxruntime-directml for DirectML), or name another interpreter with --python."
                )
            self._sandbox.find_descendants()
            self._info = RuntimeInfo(**self._state["ready"])
        return self._info

    def memory(self) -> int:
        return self._sandbox.current_memory()

    def run(
        self, job: Job, must_leave: Callable[[], bool] = lambda: False, meanwhile: Callable[[], None] = lambda: None
    ) -> Ending:
        """`meanwhile` is called once the worker has its job. Raises `CrowdedOutError` as soon as it must leave."""

        def is_done() -> bool:
            if (has_replied := self._has_replied("outputs", "error")) or not must_leave():
                return has_replied
            raise CrowdedOutError

        plugins, written = self.info().plugins, self._folder / "written"
        target = confined(job.target, lambda name: str(written / name))
        if target != job.target:
            discard(written)
            written.mkdir(exist_ok=True)
        links = links_of(target, plugins)
        self._state = {"activity": "setup"}
        started = time.monotonic()
        request = {
            "model": job.model,
            "script": job.script,
            "level": OPTIMIZATION_LEVELS[job.target.optimization_level],
            "memory_pattern": job.target.facts.takes_memory_pattern,
            "target": asdict(target),
            "links": [asdict(link) for link in links],
            "runs": job.runs,
            "outputs": job.outputs,
            "log": job.log,
            "profile": job.profile,
        }
        try:
            self._sandbox.send(json.dumps(request, default=str))
            meanwhile()
            stop = self._sandbox.wait(is_done, job.seconds, job.memory_limit)
        except BaseException:  # it is in the middle of this job, and must not be given another
            self.end()
            raise
        seconds, peak = time.monotonic() - started, self._sandbox.peak_memory
        if stop != "done":
            self._sandbox.end()
        if self._state.get("errno") in DISK_FULL:
            raise OSError(self._state["errno"], os.strerror(self._state["errno"]))
        if stop == "exited" or job.log:
            require_free_space(self._folder)
        if self._state.get("errno") and self._state["activity"] == "files":
            raise BisectError(f"A scratch file cannot be used: {self._state['error']}. --resume makes them anew.")
        ending = Ending(
            how=stop if stop != "done" else "error" if "error" in self._state else "pass",
            activity=self._state["activity"],
            text=self._error_text() if stop == "done" else self._sandbox.output(),
            exit_code=self._sandbox.process.returncode if stop == "exited" else None,
            seconds=seconds,
            peak_memory=peak,
            outputs=self._state.get("outputs", ()),
            assigned=self._state.get("assigned", ()),
            timings=self._state.get("timings", {}),
            fastest_run=self._state.get("fastest_run"),
            log=self._sandbox.output(MAX_OUTPUT) if job.log else "",
        )
        self.has_failed = self.has_failed or ending.how != "pass"
        if stop != "done" or peak > job.memory_limit // 2 or self.memory() > RETIRE_ABOVE:
            self.end()
        return ending

    def _error_text(self) -> str:
        """A provider that cannot start often raises nothing itself, and only the log has its reason."""
        error = str(self._state.get("error", ""))
        reasons = complaints_in(self._sandbox.output()) if error and self._state["activity"] == "setup" else []
        return "\n".join([f"{error}. ONNX Runtime logged:", *reasons]) if reasons else error

    def end(self) -> None:
        self.alive = False
        self._sandbox.end()
        self._replies.close()
        shutil.rmtree(self._folder, ignore_errors=True)


class Pool:
    """The workers of one interpreter. Each role keeps its own warm workers, and spares start ahead of need."""

    def __init__(self, python: str, scratch: Path, arguments: Sequence[str] = ()) -> None:
        """The arguments are those of `worker.py`."""
        self.python = python
        self._scratch = scratch
        self._arguments = list(arguments)
        self._spares: list[Worker] = []
        self._warm: dict[str, list[Worker]] = {}
        self._taken: set[Worker] = set()
        self._info: RuntimeInfo | None = None

    def start_spares(self, count: int = 1) -> None:
        while len(self._spares) < count:
            with uninterrupted():  # a worker that is not in the list would never be ended
                self._spares.append(Worker(self.python, self._scratch, self._arguments))

    def info(self) -> RuntimeInfo:
        if self._info is None:
            self.start_spares()
            info = self._spares[0].info()
            if self._arguments != ["onnx"] and release_of(info.version) < OLDEST_RUNTIME:
                raise RuntimeUnusableError(f"{self.python} has ONNX Runtime {info.version}; 1.17 or later is needed.")
            self._info = info
        return self._info

    def has_warm(self, role: str) -> bool:
        return bool(self._warm.get(role))

    def take(self, role: str, *, fresh: bool = False) -> Worker:
        """A worker that is the caller's alone, until it is given back."""
        self.info()
        if fresh:
            self.retire(role)
        if not self.has_warm(role):
            self.start_spares()
        with uninterrupted():
            worker = self._warm[role].pop() if self.has_warm(role) else self._spares.pop(0)
            self._taken.add(worker)
        return worker

    def give_back(self, role: str, worker: Worker) -> None:
        """Any thread may call this."""
        if worker.alive:
            self._warm.setdefault(role, []).append(worker)
        self._taken.discard(worker)

    def retire(self, role: str) -> None:
        while self.has_warm(role):
            with uninterrupted():
                self._warm[role].pop().end()

    def retire_the_tainted(self) -> None:
        for role in [role for role, own in self._warm.items() if any(worker.has_failed for worker in own)]:
            self.retire(role)

    def close(self) -> None:
        for worker in [*self._spares, *self._taken, *(worker for own in self._warm.values() for worker in own)]:
            worker.end()
        self._spares, self._warm, self._taken = [], {}, set()
