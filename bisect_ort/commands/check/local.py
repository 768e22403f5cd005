"""Checks several models at once on this machine. Each lane keeps its workers from one model to the next."""

import contextlib
import queue
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path

from bisect_ort.commands.check.checked import Checked, Task, check_model, skipped
from bisect_ort.interrupts import WAKE_SECONDS, interrupting_threads
from bisect_ort.progress import Labelled, Listener
from bisect_ort.runtime.scheduler import Scheduler
from bisect_ort.settings.session import KeptRuntimes
from bisect_ort.settings.time_shares import TimeShares


def check_here(
    tasks: Sequence[Task], jobs: int, scratch: Path, shares: TimeShares, listener: Listener
) -> Generator[Checked, None, None]:
    """Yields the results as they come. The jobs that no lane needs go to the models, for trials that run ahead."""
    needs_the_user = any(task.options.needs_the_users_browser for task in tasks)  # who should open only one page
    lanes, scheduler = 1 if needs_the_user else min(jobs, len(tasks)), Scheduler()
    all_kept = [KeptRuntimes(scratch, scheduler) for _ in range(lanes)]
    idle = queue.LifoQueue[KeptRuntimes]()
    for kept in all_kept:
        idle.put(kept)

    def check(number: int, task: Task) -> list[Checked]:
        labelled, kept = Labelled(listener, f"[{number + 1}/{len(tasks)}] {task.name}:"), idle.get()
        try:
            labelled.notice("started")
            granted = shares.grant(replace(task.options, jobs=jobs // lanes), -(-(len(tasks) - number) // lanes))
            return check_model(replace(task, options=granted), labelled, kept) if granted else skipped(task)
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
                yield from (checked for future in done for checked in future.result())
        finally:
            with interrupting_threads():  # each then writes its best repro
                threads.shutdown(cancel_futures=True)
