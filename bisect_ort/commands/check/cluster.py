"""Spreads `check` over a Dask cluster. Files travel inside the tasks, so no folder has to be shared."""

import contextlib
import os
import tempfile
import time
import warnings
from collections import Counter, deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from bisect_ort.commands.check.checked import Checked, Task, check_model, skipped
from bisect_ort.commands.travelling import input_files, model_files
from bisect_ort.disk import cache_folder
from bisect_ort.errors import BadInputError, BisectError, RuntimeUnusableError
from bisect_ort.progress import Listener
from bisect_ort.report.known_files import catalog_file
from bisect_ort.report.workspace import LOCK, files_in, is_own_file, target_folders
from bisect_ort.runtime.providers import first_provider_in
from bisect_ort.settings.options import InputSource, Options
from bisect_ort.settings.time_shares import TimeShares

MAX_ATTEMPTS = 3
POLL_SECONDS = 0.2
CONNECT_SECONDS = 30
WAIT_FOR_WORKERS_SECONDS = 120


@dataclass(frozen=True)
class Parcel:
    """A task with its files. Paths are in POSIX form, since the worker may run another system."""

    name: str
    model: str
    settings: dict[str, Any]
    inputs: list[tuple[str | None, str] | Mapping[str, Any]]  # (input name, path), or the values themselves
    files: dict[str, bytes]


@contextlib.contextmanager
def connect(address: str) -> Iterator[Any]:
    """Gives a Dask client for the scheduler at `address`."""
    try:
        from distributed import Client
    except ImportError as error:
        raise BadInputError('--scheduler needs Dask: pip install "bisect-ort[cluster]".') from error
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RuntimeUnusableError(f"Cannot reach the Dask scheduler at {address}: {error}") from error
    with client:
        yield client


def check_on_cluster(
    client: Any, tasks: Sequence[Task], shares: TimeShares, listener: Listener
) -> Generator[Checked, None, None]:
    """Yields the results as they come. Each worker has one model at a time, so a lost worker loses only that one."""
    waiting, running, attempts = deque(tasks), dict[Any, Task](), Counter[str]()
    while waiting or running:
        workers = _workers_of(client)
        while waiting and len(running) < len(workers):
            task = waiting.popleft()
            if (granted := shares.grant(task.options, 1 + len(waiting) // len(workers))) is None:
                yield from skipped(task)
                continue
            try:
                running[_submit(client, pack(replace(task, options=granted)), workers)] = task
            except BisectError as error:
                yield from task.records("error", error.exit_code, str(error))
        time.sleep(POLL_SECONDS)
        for future in [future for future in running if future.done()]:
            task = running.pop(future)
            attempts[task.name] += 1
            try:
                results, files = future.result()
            except (Exception, CancelledError) as error:
                listener.notice(f"{task.name} was lost on the cluster: {error!r}")
                if attempts[task.name] < MAX_ATTEMPTS:
                    waiting.append(task)
                else:
                    yield from task.records("error", 3, f"It failed on the cluster {MAX_ATTEMPTS} times: {error!r}")
                continue
            _write(Path(task.options.out or ""), {name: data for name, data in files.items() if _is_result(task, name)})
            for checked in results:
                listener.notice(f"{checked.title}: {checked.status}")
                yield replace(checked, folder=Path(task.folder, *Path(checked.folder).parts[1:]).as_posix())


def _is_result(task: Task, name: str) -> bool:
    folder, _, inner = name.partition("/")
    return is_own_file(name) or (folder in target_folders(task.options.targets).values() and is_own_file(inner))


def _workers_of(client: Any) -> dict[str, Any]:
    try:
        client.wait_for_workers(1, timeout=WAIT_FOR_WORKERS_SECONDS)
        return dict(client.scheduler_info(n_workers=-1)["workers"])
    except OSError as error:  # a timeout is one
        raise RuntimeUnusableError(f"The Dask cluster has no worker, or its scheduler is gone: {error}") from error


def _submit(client: Any, parcel: Parcel, workers: Mapping[str, Any]) -> Any:
    resources = {"GPU": 1} if any(worker["resources"].get("GPU") for worker in workers.values()) else None
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")  # data that was scattered would die with a worker
        return client.submit(check_parcel, parcel, pure=False, resources=resources)


def pack(task: Task) -> Parcel:
    """Reads the model, its original, its inputs and the team's known faults into a parcel."""
    model, paths = f"model/{task.model.name}", model_files(task.model, "model")
    original = task.options.original and f"original/{Path(task.options.original).name}"
    paths |= model_files(Path(task.options.original), "original") if original else {}
    inputs: list[tuple[str | None, str] | Mapping[str, Any]] = []
    for number, source in enumerate(task.options.inputs):
        if isinstance(source, Mapping):
            inputs.append(source)
            continue
        name, home, own = input_files(str(source), f"inputs/{number}")
        paths |= own
        inputs.append((name, home))
    known = {f"known/{number}.json": catalog_file(Path(each)) for number, each in enumerate(task.options.known_faults)}
    paths |= known
    try:
        files = {name: path.read_bytes() for name, path in paths.items()}
    except OSError as error:
        raise BadInputError(f"Cannot read {error.filename}: {error.strerror}.") from error
    settings = vars(task.options) | {"inputs": (), "out": None, "original": original, "known_faults": list(known)}
    plain = {key: os.fspath(value) if isinstance(value, os.PathLike) else value for key, value in settings.items()}
    return Parcel(task.name, model, plain, inputs, files)


def _write(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def check_parcel(parcel: Parcel) -> tuple[list[Checked], dict[str, bytes]]:
    """Checks a parcel on a Dask worker, and returns the record and the files of its result.

    It works in the worker's own folder, which Dask clears even after the worker was killed.
    """
    from distributed import get_worker

    with tempfile.TemporaryDirectory(dir=get_worker().local_directory, ignore_cleanup_errors=True) as name:
        folder = Path(name)
        _write(folder, parcel.files)
        inputs: list[InputSource] = [
            each if isinstance(each, Mapping) else "=".join(filter(None, (each[0], str(folder / each[1]))))
            for each in parcel.inputs
        ]
        options = replace(Options(**parcel.settings), inputs=inputs, out=folder / "out")
        options = replace(options, original=options.original and str(folder / options.original))
        options = replace(options, known_faults=[folder / name for name in options.known_faults])
        if device := os.environ.get("BISECT_ORT_DEVICE_ID"):
            options = replace(options, device_id=int(device))
        needs_gpu = any(first_provider_in(each.ep or "").is_gpu for each in options.on_each_target())
        with (
            FileLock(cache_folder() / f"device-{options.device_id or 0}.lock")
            if needs_gpu
            else contextlib.nullcontext()
        ):
            checked = check_model(Task(parcel.name, folder / parcel.model, options), Listener())
        return checked, {
            each: (folder / "out" / each).read_bytes() for each in files_in(folder / "out") if each != LOCK
        }
