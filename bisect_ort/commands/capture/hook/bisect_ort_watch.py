"""Records sessions inside the user's program. Everything is on disk before ORT is called, since that may crash.

Each session has a folder: `session.json`, the weights that it was given in memory, the inputs of some of its runs,
a `busy-N` file for each call that is under way, `threads-N` if N runs of the program have overlapped with one of its
own, `error.txt` once a call has failed, and `keep` if it is to be saved whatever happens.
The program must behave as it would without this.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib.util
import itertools
import json
import os
import shutil
import tempfile
import threading
import traceback
import weakref
from pathlib import Path
from typing import Any, Callable, Iterator

import numpy as np
from bisect_ort_settings import CPU, NOTED_METHODS, calls_on, note_call, settings_of, with_providers_in_use

FIRST_RUNS, LAST_RUNS, MOST_SHAPES = 4, 8, 32
MOST_BYTES = 512 * 1024**2  # of the inputs of one session


def _load_worker() -> Any:
    """Loads the worker's file for its format of values. bisect-ort need not be installed in this interpreter."""
    spec: Any = importlib.util.spec_from_file_location("bisect_ort_worker", os.environ["BISECT_ORT_WORKER"])
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


worker = _load_worker()
recordings: weakref.WeakKeyDictionary[Any, Recording] = weakref.WeakKeyDictionary()
bound_inputs: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()


class KeptRuns:
    """Chooses the runs to keep: the first ones, the last ones, and the first with each set of shapes."""

    def __init__(self) -> None:
        self.sizes: dict[int, int] = {}  # by the run's number, in order
        self.first_with: dict[str, int] = {}  # by the shapes

    def add(self, number: int, shapes: str, size: int) -> list[int]:
        """Adds a run, and returns those to delete. Over the disk limit the first runs go last, and this one stays."""
        self.sizes[number] = size
        if len(self.first_with) < MOST_SHAPES:
            self.first_with.setdefault(shapes, number)
        earlier, of_a_shape = list(self.sizes)[:-1], set(self.first_with.values())
        first = [run for run in earlier if run <= FIRST_RUNS]
        shaped = [run for run in earlier if run > FIRST_RUNS and run in of_a_shape]
        others = [run for run in earlier if run > FIRST_RUNS and run not in of_a_shape]
        dropped = []
        for run in (*others, *reversed(shaped), *reversed(first)):
            is_too_old = run in others and run <= number - LAST_RUNS
            if is_too_old or sum(self.sizes.values()) > MOST_BYTES:
                del self.sizes[run]
                dropped.append(run)
        return dropped


class RunsUnderWay:
    """Notices runs that overlap, in one session or in several, and marks the folder of each such session."""

    def __init__(self) -> None:
        self.runs: set[tuple[Recording, int]] = set()
        self.lock = threading.Lock()

    def add(self, recording: Recording, number: int) -> None:
        with self.lock:
            self.runs.add((recording, number))
            for each, _ in self.runs:
                if len(self.runs) > each.most_at_once:
                    each.most_at_once = len(self.runs)
                    (each.folder / f"threads-{each.most_at_once}").touch()

    def discard(self, recording: Recording, number: int) -> None:
        with self.lock:
            self.runs.discard((recording, number))


under_way = RunsUnderWay()


class Recording:
    """The folder of one session, and the calls that write to it."""

    def __init__(self, root: Path, session: Any, settings: dict[str, Any]) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="session-", dir=root))
        self.model = session._model_path and str(Path(session._model_path).absolute())
        self.numbers = itertools.count()
        self.has_failed = False
        self.most_at_once = 1  # runs of the whole program, while one of this session was under way
        self.runs = KeptRuns()
        self.lock = threading.Lock()
        self.is_kept = len(list(root.glob("session-*/keep"))) < int(os.environ["BISECT_ORT_KEPT_SESSIONS"])
        if not self.model:
            (self.folder / "model.onnx").write_bytes(session._model_bytes)
        elif self.is_kept:  # it may be a temporary file
            shutil.copyfile(self.model, self.folder / "model.onnx")
        self.save_settings(dict(settings, model=self.model))
        with contextlib.suppress(Exception):
            self.save_weights(session)
        (self.folder / "keep" if self.is_kept else root / "passed-over").touch()
        weakref.finalize(session, self.forget, os.getpid()).atexit = False

    def save_settings(self, settings: dict[str, Any]) -> None:
        self.settings = settings
        (self.folder / "session.json").write_text(json.dumps(settings, default=str))

    def save_weights(self, session: Any) -> None:
        arrays = dict(calls_on(session, "add_initializer"))
        for names, values in calls_on(session, "add_external_initializers"):
            arrays.update(zip(names, values))
        if arrays:
            _write_values(self.folder / "initializers", {name: _as_arrays(value) for name, value in arrays.items()})
        for call in calls_on(session, "add_external_initializers_from_files_in_memory"):
            for name, buffer, length in zip(*call):
                if not Path(name).anchor and ".." not in Path(name).parts:
                    (self.folder / "files" / name).parent.mkdir(parents=True, exist_ok=True)
                    (self.folder / "files" / name).write_bytes(memoryview(buffer).cast("B")[:length])

    def forget(self, owner: int) -> None:
        """Deletes the folder of a session that ended without a failure. A forked child leaves it alone."""
        if not (self.has_failed or self.is_kept) and os.getpid() == owner:
            shutil.rmtree(self.folder, ignore_errors=True)

    def save_run(self, number: int, feeds: dict[str, Any]) -> None:
        values = {name: _as_arrays(value) for name, value in feeds.items()}
        size = _write_values(self.folder / f"run-{number}", values)
        shapes = repr(sorted((name, getattr(value, "shape", None)) for name, value in values.items()))
        with self.lock:
            dropped = self.runs.add(number, shapes, size)
        for old in dropped:
            (self.folder / f"run-{old}").unlink(missing_ok=True)

    def begin(self, feeds: dict[str, Any] | None) -> int | None:
        """Records a call that is about to be made, and returns its number. After a failure it returns None."""
        if self.has_failed:
            return None
        number = next(self.numbers)
        with contextlib.suppress(Exception):
            if feeds is not None:
                under_way.add(self, number)
                self.save_run(number, feeds)
        with contextlib.suppress(OSError):
            (self.folder / f"busy-{number}").touch()
        return number

    def end(self, number: int | None, error: str | None = None) -> None:
        """Records that a call has returned, and its error if it is the session's first."""
        if number is None:
            return
        under_way.discard(self, number)
        with contextlib.suppress(OSError):
            (self.folder / f"busy-{number}").unlink()
        with contextlib.suppress(OSError):
            if error is not None and not self.has_failed:
                self.has_failed = True
                (self.folder / "error.txt").write_text(f"{number}\n{error}", "utf-8", "replace")
                if self.model:  # it may be a temporary file
                    shutil.copyfile(self.model, self.folder / "model.onnx")

    @contextlib.contextmanager
    def call(self, feeds: dict[str, Any] | None) -> Iterator[None]:
        number, message = self.begin(feeds), None
        try:
            yield
        except Exception as error:
            message = worker.message_of(error)
            raise
        finally:
            self.end(number, message)

    @contextlib.contextmanager
    def creation(self, session: Any) -> Iterator[None]:
        """Records the creation of a session, and the providers that it really got.

        ORT drops a provider that cannot start without an error, so only its own session object knows them.
        """
        with self.call(None):
            try:
                yield
            except Exception as error:
                frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
                self.note_providers(frames[-1].f_locals.get("sess"))
                raise
            self.note_providers(session)

    def note_providers(self, session: Any) -> None:
        with contextlib.suppress(Exception):
            if CPU in session.get_providers():  # it is added last, so the list is whole
                self.save_settings(with_providers_in_use(self.settings, list(session.get_providers())))


def _write_values(path: Path, values: dict[str, Any]) -> int:
    """Writes the values with their names, and returns the size of the file."""
    with path.open("wb") as file:
        file.write(json.dumps(list(values)).encode() + b"\n")
        for value in values.values():
            worker.write_value(file, value)
        return file.tell()


def _as_arrays(value: Any) -> Any:
    if isinstance(value, list) and all(isinstance(item, np.ndarray) for item in value):
        return value
    return None if value is None else np.asarray(value.numpy() if hasattr(value, "numpy") else value)


def _around(owner: Any, method: str, guard: Callable[..., Any]) -> None:
    """Runs each call of the method inside the context that `guard` returns for the same arguments."""
    original = getattr(owner, method, None)
    if original is None:
        return

    @functools.wraps(original)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        context = None
        with contextlib.suppress(Exception):
            context = guard(*arguments, **keywords)
        with context or contextlib.nullcontext():
            return original(*arguments, **keywords)

    setattr(owner, method, wrapper)


def _watch_bindings(binding_class: Any) -> None:
    """Patches IOBinding so that `bound_inputs` has the inputs of each binding."""

    def bind(binding: Any, name: str, *value: Any, **keyword: Any) -> None:
        bound_inputs.setdefault(binding, {})[name] = next(iter((*value, *keyword.values())))

    def bind_memory(
        binding: Any, name: str, device_type: str, device_id: int, element_type: Any, shape: Any, buffer_ptr: int
    ) -> None:
        bound_inputs.setdefault(binding, {}).pop(name, None)
        if device_type == "cpu":  # a GPU's memory cannot be read from here
            size = int(np.prod(shape)) * np.dtype(element_type).itemsize
            bind(
                binding,
                name,
                np.frombuffer((ctypes.c_char * size).from_address(buffer_ptr), element_type).reshape(shape),
            )

    _around(binding_class, "bind_cpu_input", bind)
    _around(binding_class, "bind_ortvalue_input", bind)
    _around(binding_class, "bind_input", bind_memory)
    _around(binding_class, "clear_binding_inputs", lambda binding: bound_inputs.get(binding, {}).clear())


def _watch_asynchronous_runs(session_class: Any) -> None:
    """Patches `run_async`. Such a run ends in its callback, which gets the error as text."""
    original = getattr(session_class, "run_async", None)
    if original is None:
        return

    @functools.wraps(original)
    def run_async(session: Any, output_names: Any, input_feed: Any, callback: Any, *rest: Any, **keywords: Any) -> Any:
        recording = recordings.get(session)
        if recording is None:
            return original(session, output_names, input_feed, callback, *rest, **keywords)
        number = recording.begin(input_feed)

        def finish(results: Any, user_data: Any, error: str) -> Any:
            recording.end(number, error or None)
            return callback(results, user_data, error)

        try:
            return original(session, output_names, input_feed, finish, *rest, **keywords)
        except Exception as error:
            recording.end(number, worker.message_of(error))
            raise

    session_class.run_async = run_async


def watch(module: Any, root: Path) -> None:
    """Patches ORT's Python module so that every session is recorded under `root`."""

    def create(session: Any, providers: Any, provider_options: Any, disabled_optimizers: Any = None) -> Any:
        settings = settings_of(module.C, session, providers, provider_options, disabled_optimizers)
        recordings[session] = Recording(root, session, settings)
        return recordings[session].creation(session)

    def run(session: Any, output_names: Any, *feeds: Any, **keywords: Any) -> Any:
        given: Any = feeds[0] if feeds else keywords.get("input_feed", keywords.get("input_dict_ort_values"))
        return recordings[session].call(dict(given))

    def run_bound(session: Any, iobinding: Any, run_options: Any = None) -> Any:
        return recordings[session].call(dict(bound_inputs.get(iobinding, {})))

    (root / "watching").touch()
    _around(module.InferenceSession, "_create_inference_session", create)
    _around(module.Session, "run", run)
    _around(module.Session, "run_with_ort_values", run)
    _around(module.Session, "run_with_iobinding", run_bound)
    _watch_bindings(module.IOBinding)
    _watch_asynchronous_runs(module.Session)
    for method in NOTED_METHODS:
        _around(module.C.SessionOptions, method, functools.partial(note_call, method))
