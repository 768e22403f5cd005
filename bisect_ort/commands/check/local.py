"""Checks several models at once on this machine. Each lane keeps its workers from one model to the next."""

import contextlib
import queue
import threading
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path

from bisect_ort.commands.check.checked import Checked, Task, TimeShares, check_model, skipped
from bisect_ort.interrupts import WAKE_SECONDS, interrupting_threads
from bisect_ort.progress import Listener
from bisect_ort.runtime.scheduler import Scheduler
from bisect_ort.settings.session import KeptRuntimes

_ONE_AT_A_TIME = threading.Lock()


class _Labelled(Listener):
    """Puts a model's name before each line of progress, since the lines of several models are mixed."""

    def __init__(self, listener: Listener, label: str) -> None:
        self._listener, self._label, self._phase = listener, label, "start"

    def advance(self, nodes: int, trials: int) -> None:
        with _ONE_AT_A_TIME:  # else these counts could show under the name of another model
            self._listener.phase(f"{self._label} {self._phase}")
            self._listener.advance(nodes, trials)

    def phase(self, name: str) -> None:
        self._phase = name

    def hunting(self, text: str) -> None:
        self._listener.hunting(f"{self._label} {text}")

    def notice(self, text: str) -> None:
        self._listener.notice(f"{self._label} {text}")


def check_here(
    tasks: Sequence[Task], jobs: int, scratch: Path, shares: TimeShares, listener: Listener
) -> Generator[Checked, None, None]:
    """Yields the results as they come. The jobs that no lane needs go to the models, for trials that run ahead."""
    lanes, scheduler = min(jobs, len(tasks)), Scheduler()
    all_kept = [KeptRuntimes(scratch, scheduler) for _ in range(lanes)]
    idle = queue.LifoQueue[KeptRuntimes]()
    for kept in all_kept:
        idle.put(kept)

    def check(number: int, task: Task) -> Checked:
        labelled, kept = _Labelled(listener, f"[{number + 1}/{len(tasks)}] {task.name}:"), idle.get()
        try:
            labelled.notice("started")
            task = replace(task, options=replace(task.options, jobs=jobs // lanes))
            granted = shares.grant(task, -(-(len(tasks) - number) // lanes))
            return check_model(granted, labelled, kept) if granted else skipped(task)
        finally:
            idle.put(kept)

    with contextlib.ExitStack() as stack:
        for kept in all_kept:
            stack.callback(kept.close)
        threads = ThreadPoolExecutor(lanes, "check")
        try:
            waiting = {threads.submit(check, number, task) for number, task in enumerate(tasks)}
            while waiting:
                done, waiting = wait(waiting, WAKE_SECONDS, FIRST_COMPLETED)
                yield from (future.result() for future in done)
        finally:
            with interrupting_threads():  # each then writes its best repro
                threads.shutdown(cancel_futures=True)
