"""Runs a child process whose whole tree ends when we say so, or when we die. This contains faults, not attackers."""

import contextlib
import functools
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal

import psutil

from bisect_ort.interrupts import pause, uninterrupted

KEPT_OUTPUT = 64 * 1024
MAX_OUTPUT = 64 * 1024**2  # past this, the earlier output is dropped
MEMORY_CHECK_SECONDS = 0.02
DYING_SECONDS = 30  # a process stuck in a driver dies late
Stop = Literal["done", "exited", "hang", "memory"]
_WIDE_LINES = re.compile(rb"((?:[\x01-\x7f]\0){2}(?:..)*?(?:\n\0|\Z))", re.S)

if sys.platform == "win32":
    from bisect_ort.runtime.job_object import CREATE_SUSPENDED, JobObject

    _FLAGS = CREATE_SUSPENDED | subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW
    ProcessGroup = JobObject
    _forbid_core_dumps = None  # the job suppresses crash dialogs
else:
    import resource

    _FLAGS = 0
    _forbid_core_dumps = functools.partial(resource.setrlimit, resource.RLIMIT_CORE, (0, 0))

    class ProcessGroup:
        """A watcher holds a pipe from this process, and kills the group when the pipe closes for any reason."""

        def __init__(self, leader: int) -> None:
            self._leader = leader
            script = ["/bin/sh", "-c", 'read _; kill -s KILL -- "-$0"', str(leader)]
            self._watcher = subprocess.Popen(
                script, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
                start_new_session=True,
            )  # fmt: skip

        def members(self) -> list[psutil.Process]:
            with contextlib.suppress(psutil.Error):
                leader = psutil.Process(self._leader)
                return [leader, *leader.children(recursive=True)]
            return []

        def end(self) -> None:
            with contextlib.suppress(OSError):
                os.killpg(self._leader, signal.SIGKILL)
            self._watcher.kill()
            self._watcher.communicate()


def readable(output: bytes) -> str:
    """Decodes a process's output. On Windows, ORT logs lines in UTF-16 with colour codes, between Python's UTF-8."""
    pieces = _WIDE_LINES.split(output)
    text = "".join(piece.decode("utf-16-le" if at % 2 else "utf-8", "replace") for at, piece in enumerate(pieces))
    return re.sub(r"\x1b\[[0-9;]*m|[\r\0]", "", text)


def default_memory_limit() -> int:
    """Returns most of the memory that is free now, so that a runaway trial does not push the machine into swap."""
    free = psutil.virtual_memory().available
    with contextlib.suppress(OSError, ValueError):  # a container has less than its host
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return max(int(free * 0.8), 512 * 1024**2)


def _peak_memory(process: psutil.Process) -> int:
    """Returns the high-water mark where the system keeps one, so that a spike between two checks still counts."""
    try:
        if sys.platform == "linux":
            peak = re.search(rb"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_bytes())
            if peak:
                return int(peak[1]) * 1024
        usage = process.memory_info()
    except (OSError, psutil.Error):
        return 0
    return max(usage.rss, int(getattr(usage, "peak_wset", 0)))


class Sandbox:
    """A running program with a private folder, watched for time and memory."""

    @uninterrupted()
    def __init__(
        self, command: Sequence[str], folder: Path, *, is_foreign: bool = False, environment: Mapping[str, str] = {}
    ) -> None:
        """Starts the program. A foreign one has its core dumps turned off first, which our own worker does itself."""
        (folder / "own").mkdir(parents=True, exist_ok=True)
        # A file from the start: it is whole even if the process dies, and a library with a C runtime of its own,
        # as Windows ML has, would not follow a later redirection.
        self._output_path = folder / "output"
        self._output = self._output_path.open("wb", buffering=0)
        self.process = subprocess.Popen(
            command,
            cwd=folder / "own",
            env=os.environ | {"ORT_DISABLE_TELEMETRY": "1", "PYTHONIOENCODING": "utf-8:replace", **environment},
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            bufsize=0,
            start_new_session=True,
            creationflags=_FLAGS,
            preexec_fn=_forbid_core_dumps if is_foreign else None,
        )
        try:
            self._group: ProcessGroup | None = ProcessGroup(self.process.pid)
        except BaseException:
            self.process.kill()
            raise
        self._tree: list[psutil.Process] = []
        self._dying: list[psutil.Process] = []
        self.peak_memory = 0

    def output(self, most_bytes: int = KEPT_OUTPUT) -> str:
        """Returns the end of stdout and stderr together, since the last `send`."""
        with self._output_path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            file.seek(max(0, size - most_bytes))
            return readable(file.read(min(size, most_bytes)))  # a read takes time for all the bytes that it asks for

    def _drop_output(self) -> None:
        """Empties the output file. The child shares this handle's position, so it too writes from the start."""
        self._output.seek(0)
        self._output.truncate()

    def send(self, line: str) -> None:
        """Writes a line to the program's stdin, and forgets its output so far."""
        assert self.process.stdin
        self._drop_output()
        unsent = memoryview(line.encode() + b"\n")
        with contextlib.suppress(OSError):  # a dead process is noticed by `wait`
            while unsent:
                unsent = unsent[self.process.stdin.write(unsent) :]

    def close_input(self) -> None:
        assert self.process.stdin
        with contextlib.suppress(OSError):
            self.process.stdin.close()

    def find_descendants(self) -> None:
        """Lists the process tree anew. On Windows, a virtual environment's python.exe only launches the real one."""
        if self._group and self.process.returncode is None:
            self._tree = self._group.members() or self._tree

    def current_memory(self) -> int:
        with contextlib.suppress(psutil.Error):
            return sum(process.memory_info().rss for process in self._tree)
        return 0

    def _exceeds(self, memory_limit: int) -> bool:
        peak = sum(map(_peak_memory, self._tree))
        if peak > self.peak_memory:  # one that has died since the tree was listed may have left its id to a stranger
            self.peak_memory = max(
                self.peak_memory, sum(_peak_memory(each) for each in self._tree if each.is_running())
            )
        return self.peak_memory > memory_limit

    def wait(self, is_done: Callable[[], bool], seconds: float, memory_limit: int) -> Stop:
        """Waits until `is_done` is true, the program exits, or it exceeds a limit. Returns which of these it was."""
        started = last_look = last_census = time.monotonic()
        while True:
            with uninterrupted():  # Popen would keep its lock
                exited = self.process.poll() is not None
            if is_done():
                return "memory" if self._exceeds(memory_limit) else "done"
            if exited:
                return "exited"
            now = time.monotonic()
            if now - last_look > MEMORY_CHECK_SECONDS:
                last_look = now
                # Not `tell`: on Windows it sets the shared position again, and the child's next write would be lost.
                if os.fstat(self._output.fileno()).st_size > MAX_OUTPUT:
                    self._drop_output()
                if not self._tree or now - last_census > 0.5:
                    last_census = now
                    self.find_descendants()
                if self._exceeds(memory_limit):
                    return "memory"
            if now - started > seconds:
                return "hang"
            pause(min(MEMORY_CHECK_SECONDS, 0.0002 + (now - started) / 20))

    @uninterrupted()
    def kill(self) -> None:
        """Kills the whole tree, and does not wait for it."""
        if self._group is None:
            return
        self.find_descendants()
        group, self._group = self._group, None
        self._dying = [each for each in self._tree if each.pid != self.process.pid and each.is_running()]
        group.end()
        for descendant in self._dying:  # one may have left the group
            with contextlib.suppress(psutil.Error):
                descendant.kill()

    @uninterrupted()
    def end(self) -> None:
        """Kills the whole tree, and waits until it has let go of its files, which takes a while on Windows."""
        if self._output.closed:
            return
        self.kill()
        self.close_input()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(DYING_SECONDS)
        if sys.platform == "win32":  # elsewhere an open file is in nobody's way, and an orphan may stay a zombie
            with contextlib.suppress(psutil.Error):
                psutil.wait_procs(self._dying, DYING_SECONDS)
        self._output.close()
