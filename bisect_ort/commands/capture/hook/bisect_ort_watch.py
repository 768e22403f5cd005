"""Records sessions inside the user's program. Everything is on disk before ORT is called, since that may crash.

Each session has a folder: `session.json`, the inputs of some of its runs, a `busy-N` file for each call that is under
way, `error.txt` once one has failed, and `keep` if it is to be saved whatever happens. The program must behave as it
would without this.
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
import sys
import tempfile
import threading
import weakref
from pathlib import Path
from typing import Any, Callable, Iterator

import numpy as np

FIRST_RUNS, LAST_RUNS, MOST_SHAPES = 4, 8, 32
MOST_BYTES = 512 * 1024**2  # of the inputs of one session
_LEVELS = {0: "disable", 1: "basic", 2: "extended", 3: "layout"}
_OPTION_METHODS = ("add_session_config_entry", "add_free_dimension_override_by_name", "register_custom_ops_library")


def _load_worker() -> Any:
    """For its format of values. The package itself need not be installed here."""
    spec: Any = importlib.util.spec_from_file_location("bisect_ort_worker", os.environ["BISECT_ORT_WORKER"])
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


worker = _load_worker()
option_calls: weakref.WeakKeyDictionary[Any, list[tuple[str, Any]]] = weakref.WeakKeyDictionary()
recordings: weakref.WeakKeyDictionary[Any, Recording] = weakref.WeakKeyDictionary()
bound_inputs: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()


class KeptRuns:
    """Chooses the runs to keep: the first ones, the last ones, and the first with each set of shapes."""

    def __init__(self) -> None:
        self.sizes: dict[int, int] = {}  # by the run's number, in order
        self.first_with: dict[str, int] = {}  # by the shapes

    def add(self, number: int, shapes: str, size: int) -> list[int]:
        """Returns the runs that go. Past the disk limit the first runs go last, and the latest run always stays."""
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


class Recording:
    def __init__(self, root: Path, session: Any, settings: dict[str, Any]) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="session-", dir=root))
        self.model = session._model_path and str(Path(session._model_path).absolute())
        self.numbers = itertools.count()
        self.has_failed = False
        self.runs = KeptRuns()
        self.lock = threading.Lock()
        self.is_kept = len(list(root.glob("session-*/keep"))) < int(os.environ["BISECT_ORT_KEPT_SESSIONS"])
        if not self.model:
            (self.folder / "model.onnx").write_bytes(session._model_bytes)
        elif self.is_kept:  # it may be a temporary file
            shutil.copyfile(self.model, self.folder / "model.onnx")
        (self.folder / "session.json").write_text(json.dumps(dict(settings, model=self.model), default=str))
        (self.folder / "keep" if self.is_kept else root / "passed-over").touch()
        weakref.finalize(session, self.forget, os.getpid()).atexit = False

    def forget(self, owner: int) -> None:
        if not (self.has_failed or self.is_kept) and os.getpid() == owner:
            shutil.rmtree(self.folder, ignore_errors=True)

    def save_run(self, number: int, feeds: dict[str, Any]) -> None:
        values = {name: _as_arrays(value) for name, value in feeds.items()}
        with (self.folder / f"run-{number}").open("wb") as file:
            file.write(json.dumps(list(values)).encode() + b"\n")
            for value in values.values():
                worker.write_value(file, value)
            size = file.tell()
        shapes = repr(sorted((name, getattr(value, "shape", None)) for name, value in values.items()))
        with self.lock:
            dropped = self.runs.add(number, shapes, size)
        for old in dropped:
            (self.folder / f"run-{old}").unlink(missing_ok=True)

    @contextlib.contextmanager
    def call(self, feeds: dict[str, Any] | None) -> Iterator[None]:
        if self.has_failed:
            yield
            return
        number = next(self.numbers)
        busy = self.folder / f"busy-{number}"
        with contextlib.suppress(Exception):
            if feeds is not None:
                self.save_run(number, feeds)
        with contextlib.suppress(OSError):
            busy.touch()
        try:
            yield
        except Exception as error:
            self.has_failed = True
            with contextlib.suppress(OSError):
                (self.folder / "error.txt").write_text(f"{number}\n{worker.message_of(error)}", "utf-8", "replace")
                if self.model:  # it may be a temporary file
                    shutil.copyfile(self.model, self.folder / "model.onnx")
            raise
        finally:
            with contextlib.suppress(OSError):
                busy.unlink()


def _as_arrays(value: Any) -> Any:
    if isinstance(value, list) and all(isinstance(item, np.ndarray) for item in value):
        return value
    return None if value is None else np.asarray(value.numpy() if hasattr(value, "numpy") else value)


def _settings(session: Any, providers: Any, provider_options: Any, disabled: Any) -> dict[str, Any]:
    options = session._sess_options
    calls = option_calls.get(options, []) if options else []
    provider = providers[0] if providers else "CPUExecutionProvider"
    name, own = provider if isinstance(provider, tuple) else (provider, provider_options[0] if provider_options else {})
    for method, arguments in calls:
        if method == "add_provider_for_devices" and not providers:
            name, own = arguments[0][0].ep_name, arguments[1]
    config, dimensions, libraries = ([arguments for method, arguments in calls if method == m] for m in _OPTION_METHODS)
    return {
        "ep": name,
        "provider_options": {str(key): str(value) for key, value in own.items()},
        "session_config": dict(config),
        "free_dimensions": dict(dimensions),
        "custom_ops": [str(Path(arguments[0]).absolute()) for arguments in libraries],
        "optimization_level": _LEVELS.get(int(options.graph_optimization_level), "all") if options else "all",
        "disabled_optimizers": sorted(disabled or []),
        "python": sys.executable,
    }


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


def watch(module: Any, root: Path) -> None:
    def create(session: Any, providers: Any, provider_options: Any, disabled_optimizers: Any = None) -> Any:
        recordings[session] = Recording(
            root, session, _settings(session, providers, provider_options, disabled_optimizers)
        )
        return recordings[session].call(None)

    def run(session: Any, output_names: Any, *feeds: Any, **keywords: Any) -> Any:
        given: Any = feeds[0] if feeds else keywords.get("input_feed", keywords.get("input_dict_ort_values"))
        return recordings[session].call(dict(given))

    def run_bound(session: Any, iobinding: Any, run_options: Any = None) -> Any:
        return recordings[session].call(dict(bound_inputs.get(iobinding, {})))

    def note_option(method: str, options: Any, *arguments: Any) -> None:
        option_calls.setdefault(options, []).append((method, arguments))

    (root / "watching").touch()
    _around(module.InferenceSession, "_create_inference_session", create)
    _around(module.Session, "run", run)
    _around(module.Session, "run_with_ort_values", run)
    _around(module.Session, "run_with_iobinding", run_bound)
    _watch_bindings(module.IOBinding)
    for method in (*_OPTION_METHODS, "add_provider_for_devices"):
        _around(module.C.SessionOptions, method, functools.partial(note_option, method))
