"""Runs models for the parent: `python worker.py REPLIES [onnx | NAME LIBRARY]`, the last for a plugin provider.

This is the only place that imports onnxruntime. It runs under the user's interpreter, so it stays one file
that needs only numpy, on Python 3.8 and later. `docs/protocol.md` describes its messages.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import importlib
import itertools
import json
import math
import os
import runpy
import sys
import threading
import time
from pathlib import Path
from typing import Any, BinaryIO, Callable

if __name__ == "__main__":
    # The files beside this one must not shadow the modules that numpy and onnxruntime import.
    sys.path[:] = [entry for entry in sys.path if Path(entry) != Path(__file__).parent]
    if sys.argv[2:] != ["onnx"]:  # ORT never uses numpy's BLAS, whose idle threads would double the cost of starting
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.disable()  # until the imports are done, which make no garbage

import numpy as np

PROTOCOL_VERSION = 1
# Types that numpy lacks travel as their bits, with a whole byte for a smaller element.
# name -> (ONNX element type, ORT's name, bits)
BIT_TYPES = {
    "bfloat16": (16, "tensor(bfloat16)", 16),
    "float8_e4m3fn": (17, "tensor(float8e4m3fn)", 8),
    "float8_e4m3fnuz": (18, "tensor(float8e4m3fnuz)", 8),
    "float8_e5m2": (19, "tensor(float8e5m2)", 8),
    "float8_e5m2fnuz": (20, "tensor(float8e5m2fnuz)", 8),
    "uint4": (21, "tensor(uint4)", 4),
    "int4": (22, "tensor(int4)", 4),
    "float4_e2m1fn": (23, "tensor(float4e2m1)", 4),
    "float8_e8m0fnu": (24, "tensor(float8e8m0)", 8),
    "uint2": (25, "tensor(uint2)", 2),
    "int2": (26, "tensor(int2)", 2),
}
CAPABILITIES = ("settings", "outputs", "log", "profile", "stages", "native_code", "replays", "threads")
PLUGIN_PREFIXES = ("onnxruntime_ep_", "onnxruntime_qnn")
CATALOG = "windowsml"
# Of the providers that can capture a graph, what an OrtValue calls their memory.
DEVICE_NAMES = {"DmlExecutionProvider": "dml", "CUDAExecutionProvider": "cuda", "TensorrtExecutionProvider": "cuda"}


def write_value(file: BinaryIO, value: Any, dtype: str | None = None) -> None:
    """Writes a JSON line and then the raw elements. A sequence is a count followed by its items."""
    if value is None or isinstance(value, list):
        file.write(json.dumps({"items": None if value is None else len(value)}).encode() + b"\n")
        for item in value or []:
            write_value(file, item)
        return
    array = np.asarray([value[key] for key in sorted(value)] if isinstance(value, dict) else value)
    header: dict[str, Any] = {"dtype": dtype or array.dtype.name, "shape": array.shape}
    if array.dtype.kind in "OSU":
        texts = [s.decode("utf-8", "replace") if isinstance(s, bytes) else str(s) for s in array.ravel()]
        header.update(dtype="object", strings=texts)
    file.write(json.dumps(header).encode() + b"\n")
    if "strings" not in header:
        file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def read_value(file: BinaryIO, from_bits: Callable[[Any, str], Any] = lambda bits, dtype: bits.view(dtype)) -> Any:
    """Reads what `write_value` wrote. `from_bits` makes a value of a type that numpy lacks."""
    header = json.loads(file.readline())
    if "items" in header:
        return None if header["items"] is None else [read_value(file, from_bits) for _ in range(header["items"])]
    if "strings" in header:
        return np.array(header["strings"], dtype=object).reshape(header["shape"])
    dtype = header["dtype"]
    array = np.empty(math.prod(header["shape"]), f"uint{max(8, BIT_TYPES[dtype][2])}" if dtype in BIT_TYPES else dtype)
    file.readinto(array.view(np.uint8).data)  # type: ignore[attr-defined]
    array = array.reshape(header["shape"])
    return from_bits(array, dtype) if dtype in BIT_TYPES else array


def message_of(error: BaseException) -> str:
    """Returns an error's text. On localized Windows, ORT's text arrives as bytes that Python failed to decode."""
    if isinstance(error, UnicodeDecodeError):
        return bytes(error.object).decode("mbcs" if os.name == "nt" else "utf-8", "replace")
    return str(error) or (type(error).__name__ if isinstance(error, MemoryError) else "")


class OnnxReference:
    """Runs models with onnx.reference in place of ONNX Runtime."""

    def __init__(self) -> None:
        self.onnx = importlib.import_module("onnx")
        self.evaluator = importlib.import_module("onnx.reference").ReferenceEvaluator

    def describe(self) -> dict[str, Any]:
        return {"version": self.onnx.__version__, "providers": [], "capabilities": {"outputs": True}}

    def prepare(self, job: dict[str, Any]) -> Callable[[], Any]:
        return lambda: self.evaluator(self.onnx.load(job["model"]))

    def end_log(self) -> None:
        pass

    def read_input(self, name: str, path: str) -> Any:
        with Path(path).open("rb") as file:
            return read_value(file)

    def run(self, session: Any, feeds: dict[str, Any]) -> list[tuple[str, Any, str | None]]:
        with np.errstate(all="ignore"):
            return [(name, value, None) for name, value in zip(session.output_names, session.run(None, feeds))]


class OnnxRuntime:
    """Makes and runs sessions of the onnxruntime package."""

    def __init__(self, onnxruntime: Any, given_library: list[str]) -> None:
        self.ort = onnxruntime
        onnxruntime.disable_telemetry_events()
        self.given_library = given_library
        self.registered: set[str] = set()
        self.has_cuda_libraries = False
        self.run_options = onnxruntime.RunOptions()
        self.run_options.log_severity_level = 3  # even in a session that was made with the verbose log

        class Session(onnxruntime.InferenceSession):  # type: ignore[misc]
            # Before 1.23 nothing else stops the constructor from quietly retrying on the CPU.
            _enable_fallback = property(lambda self: False, lambda self, value: None)
            has_answered = False
            replays: Replays | None = None

        self.session_class = Session

    def describe(self) -> dict[str, Any]:
        installed = {name for folder in sys.path for name in entries_of(folder)}
        built_in, plugins, broken = self.ort.get_available_providers(), {}, []
        for name in sorted(filter(str.isidentifier, installed)):
            try:
                if name == CATALOG or name.startswith(PLUGIN_PREFIXES):
                    plugins.update({provider: name for provider in providers_of(name) if provider not in built_in})
            except Exception as error:
                broken.append(f"{name}: {error}")
        packages = [n[: -len(".dist-info")] for n in installed if n.startswith("onnxruntime") and "dist-info" in n]
        return {
            "version": self.ort.__version__,
            "providers": [*built_in, *plugins],
            "capabilities": dict.fromkeys(CAPABILITIES, True),
            "packages": sorted(packages),
            "plugins": plugins,
            "broken_plugins": broken,
            **(self.register_given_library() if self.given_library else {}),
        }

    def register_given_library(self) -> dict[str, Any]:
        """Registers the library of --ep-library. Its providers show only through the devices that it adds."""
        try:
            if not hasattr(self.ort, "get_ep_devices"):
                raise ValueError("plugin providers need ONNX Runtime 1.23 or later")
            before = len(self.ort.get_ep_devices())
            self.ort.register_execution_provider_library(*self.given_library)
            added = self.ort.get_ep_devices()[before:]
        except Exception as error:
            return {"library_problem": message_of(error)}
        return {"library_providers": list(dict.fromkeys(device.ep_name for device in added))}

    def prepare(self, job: dict[str, Any]) -> Callable[[], Any]:
        """Does the setup, whose errors are not the model's, and returns the function that makes the session."""
        if job["script"]:
            return runpy.run_path(job["script"])["Stages"]  # type: ignore[no-any-return]
        links, options = job["links"], self.session_options(job)
        if any(link["needs_cuda_libraries"] for link in links) and not self.has_cuda_libraries:
            getattr(self.ort, "preload_dlls", lambda: None)()  # from 1.21
            self.has_cuda_libraries = True
        arguments: dict[str, Any] = {"disabled_optimizers": list(job["target"]["disabled_optimizers"])}
        if any(link["module"] or link["library"] for link in links):  # `providers` would replace the plugins
            for link in links:
                self.add_provider(options, link)
        else:
            arguments["providers"] = [(link["provider"], link["options"]) for link in links]

        def create() -> Any:
            session = self.session_class(job["model"], options, **arguments)
            in_use = session.get_providers()
            for link in links:
                if link["provider"] not in in_use:
                    raise FellBackError(f"{link['provider']} is not in use: the session fell back to {in_use[0]}")
            return session

        return create

    def session_options(self, job: dict[str, Any]) -> Any:
        target, level, options = job["target"], job["level"], self.ort.SessionOptions()
        options.log_severity_level = 0 if job["log"] else 3
        options.enable_mem_pattern, options.enable_mem_reuse = job["memory_pattern"], job["memory_reuse"]
        if not hasattr(self.ort.GraphOptimizationLevel, level):
            raise ValueError(f"ONNX Runtime {self.ort.__version__} has no optimization level {level}")
        options.graph_optimization_level = getattr(self.ort.GraphOptimizationLevel, level)
        options.enable_profiling = job["profile"]
        self.ort.set_default_logger_severity(1 if job["log"] else 2)  # older releases log some placements only there
        if job["log"]:
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        for key, value in target["session_config"].items():
            options.add_session_config_entry(key, value)
        for name, size in target["free_dimensions"].items():
            options.add_free_dimension_override_by_name(name, size)
        for library in target["custom_ops"]:
            options.register_custom_ops_library(library)
        return options

    def add_provider(self, options: Any, link: dict[str, Any]) -> None:
        provider = link["provider"]
        if not (link["module"] or link["library"]):
            options.add_provider(provider, link["options"])
            return
        if link["module"] and provider not in self.registered:
            self.ort.register_execution_provider_library(provider, library_of(link["module"], provider))
            self.registered.add(provider)
        devices = [device for device in self.ort.get_ep_devices() if device.ep_name == provider]
        devices.sort(key=lambda device: device.device.type.name != link["device_kind"])
        if link["device"] >= len(devices):
            raise ValueError(f"{provider} has {len(devices)} devices here, so there is no device {link['device']}")
        options.add_provider_for_devices([devices[link["device"]]], link["options"])

    def end_log(self) -> None:
        """Turns the verbose log off once the session is made. Some providers would log every kernel that they run."""
        self.ort.set_default_logger_severity(2)

    def read_input(self, name: str, path: str) -> Any:
        with Path(path).open("rb") as file:
            value = read_value(file, self.from_bits)
        if isinstance(value, list) and not all(isinstance(item, np.ndarray) for item in value):
            raise ValueError(f"Python cannot give ONNX Runtime a sequence of the type that {name!r} has")
        return value

    def from_bits(self, bits: Any, dtype: str) -> Any:
        try:
            return to_ort_value(self.ort, bits, dtype)
        except Exception as error:
            raise ValueError(f"ONNX Runtime {self.ort.__version__} cannot take {dtype} inputs from Python") from error

    def run(self, session: Any, feeds: dict[str, Any]) -> list[tuple[str, Any, str | None]]:
        if isinstance(session, self.session_class):
            outputs = {} if session.replays else run_session(self.ort, session, feeds, self.run_options)
            if not outputs and session.has_answered and session.get_providers()[0] in DEVICE_NAMES:
                session.replays = session.replays or Replays(self.ort)
                outputs = session.replays.run(session, feeds)
            session.has_answered = bool(outputs)
        else:  # the stages of a script
            outputs = dict(zip(session.output_names, session.run(None, feeds)))
        results = []
        for name, value in outputs.items():
            dtype, array = bits_of(value) if isinstance(value, self.ort.OrtValue) else (None, value)
            results.append((name, array, dtype))
        return results


class Replays:
    """Runs a session that captures its graph, whose plain runs after the first ignore their feeds and return nothing.

    An application binds buffers on the device and writes each input into them, so this does the same. Each set of
    shapes is a graph of its own.
    """

    def __init__(self, ort: Any) -> None:
        self.ort = ort
        self.graphs: dict[str, tuple[Any, Any, dict[str, Any]]] = {}

    def run(self, session: Any, feeds: dict[str, Any]) -> dict[str, Any]:
        if not all(isinstance(value, np.ndarray) and value.dtype != object for value in feeds.values()):
            return {}
        shapes = repr([value.shape for value in feeds.values()])
        if shapes not in self.graphs:
            self.graphs[shapes] = self.capture(session, feeds)
        binding, options, buffers = self.graphs[shapes]
        for name, value in feeds.items():
            buffers[name].update_inplace(value)
        session.run_with_iobinding(binding, options)
        return dict(zip([output.name for output in session.get_outputs()], binding.copy_outputs_to_cpu()))

    def capture(self, session: Any, feeds: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
        device, binding, options = DEVICE_NAMES[session.get_providers()[0]], session.io_binding(), self.ort.RunOptions()
        options.log_severity_level = 3
        number = int(session.get_provider_options()[session.get_providers()[0]].get("device_id", 0))
        options.add_run_config_entry("gpu_graph_id", str(len(self.graphs) + 1))
        buffers = {name: self.ort.OrtValue.ortvalue_from_numpy(value, device, number) for name, value in feeds.items()}
        for name, buffer in buffers.items():
            binding.bind_ortvalue_input(name, buffer)
        for output in session.get_outputs():
            binding.bind_output(output.name, device, number)
        session.run_with_iobinding(binding, options)
        return binding, options, buffers


class FellBackError(Exception):
    """The session was made without a provider that the job asked for."""


def providers_of(module_name: str) -> list[str]:
    module = importlib.import_module(module_name)
    if module_name != CATALOG:
        return [module.get_ep_name()]
    with module.EpCatalog() as catalog:
        return [entry.name for entry in catalog.find_all_providers()]


def library_of(module_name: str, provider: str) -> str:
    """Returns the path of a plugin's library. A provider that Windows ML has not installed is never downloaded."""
    module = importlib.import_module(module_name)
    if module_name != CATALOG:
        return str(module.get_library_path())
    with module.EpCatalog() as catalog:
        entry = next(entry for entry in catalog.find_all_providers() if entry.name == provider)
        if entry.ready_state == module.EpReadyState.NotPresent:
            raise ValueError(f"Windows ML has not downloaded {provider}. Let your application call ensure_ready() once")
        entry.ensure_ready()
        return str(entry.library_path)


def entries_of(folder: str) -> list[str]:
    try:
        return [entry.name for entry in Path(folder).iterdir()]
    except OSError:
        return []


def to_ort_value(ort: Any, bits: Any, dtype: str) -> Any:
    """Makes an input of a type that numpy lacks. Elements below a byte are packed, the first in the lowest bits."""
    element_type, _, width = BIT_TYPES[dtype]
    data = np.ascontiguousarray(bits).reshape(-1)
    if width < 8:
        data = np.unpackbits(data[:, None], axis=1, count=width, bitorder="little")
        data = np.packbits(data, bitorder="little")
    value = ort.OrtValue.ortvalue_from_shape_and_type(list(bits.shape), element_type)
    if data.size:
        ctypes.memmove(value.data_ptr(), data.ctypes.data, data.nbytes)
    return value


def bits_of(value: Any) -> tuple[str, Any]:
    """Returns the type's name and the bits of an output whose type numpy lacks."""
    dtype, width = next((name, row[2]) for name, row in BIT_TYPES.items() if row[1] == value.data_type())
    count = math.prod(value.shape())
    raw = ctypes.string_at(value.data_ptr(), math.ceil(count * width / 8)) if count else b""
    data: Any = np.frombuffer(raw, np.uint16 if width == 16 else np.uint8)
    if width < 8:
        data = np.unpackbits(data, count=count * width, bitorder="little").reshape(count, width)
        data = np.packbits(data, axis=1, bitorder="little")
    return dtype, data.reshape(value.shape())


def run_session(ort: Any, session: Any, feeds: dict[str, Any], options: Any = None) -> dict[str, Any]:
    """Returns the outputs that Python can fetch, by name. One of a type that numpy lacks stays an OrtValue.

    Only `run_with_ort_values` returns those, and only `run` takes strings and sequences or returns sequences.
    """
    types = {output.name: output.type for output in session.get_outputs()}
    plain = [name for name in types if not any(row[1] in types[name] for row in BIT_TYPES.values())]
    if len(plain) == len(types):
        return dict(zip(plain, session.run(None, feeds, options)))
    results = {}
    tensors = [name for name in types if types[name].startswith("tensor(")]
    numbers = {name: value for name, value in feeds.items() if isinstance(value, np.ndarray) and value.dtype != object}
    if tensors and all(name in numbers or isinstance(value, ort.OrtValue) for name, value in feeds.items()):
        wrapped = {**feeds, **{name: ort.OrtValue.ortvalue_from_numpy(value) for name, value in numbers.items()}}
        for name, value in zip(tensors, session.run_with_ort_values(tensors, wrapped, options)):
            results[name] = value.numpy().copy() if name in plain else value
    missing = [name for name in plain if name not in results]
    if missing:
        results.update(zip(missing, session.run(missing, feeds, options)))
    elif not results:
        try:
            session.run(None, feeds, options)
        except RuntimeError as error:  # the run itself has ended by then
            if "No corresponding Numpy type" not in str(error):
                raise
    return {name: results[name] for name in types if name in results}


class WrongResultError(Exception):
    """A run beside others has given another result than it gives alone."""


def is_like(got: Any, want: Any) -> bool:
    """Whether two results of a run are the same, apart from the rounding of a kernel that adds in any order."""
    if isinstance(want, list):
        return len(got) == len(want) and all(map(is_like, got, want))
    if not isinstance(want, np.ndarray):
        return True
    if want.dtype.kind != "f" or got.shape != want.shape:
        return bool(np.array_equal(got, want))
    margin = 0.01 * float(np.abs(want[np.isfinite(want)]).max(initial=0))
    return bool(np.allclose(got.astype(np.float64), want, rtol=0, atol=margin, equal_nan=True))


def race(run: Callable[[Any, Any], dict[str, Any]], sessions: list[Any], runs: list[Any], has_lock: bool) -> None:
    """Goes through the inputs from a thread for each of `sessions`, all at once, and raises the first error.

    Each thread starts at other inputs, and stops after 200 runs or half a second. Its results must be those that the
    inputs give alone, unless they differ from run to run even then.
    """
    first, second = ([run(sessions[0], feeds) for feeds in runs] for _ in range(2))
    steady = [{name: one[name] for name in one if is_like(two[name], one[name])} for one, two in zip(first, second)]
    lock: Any = threading.Lock() if has_lock else contextlib.nullcontext()
    barrier, finished = threading.Barrier(len(sessions)), threading.Semaphore(0)
    errors: list[Exception] = []

    def work(session: Any, start: int) -> None:
        barrier.wait()
        deadline = time.monotonic() + 0.5
        try:
            for count in range(1, 201):
                number = (start + count) % len(runs)
                with lock:
                    outputs = run(session, runs[number])
                for name, want in steady[number].items():
                    if not is_like(outputs[name], want):
                        raise WrongResultError(f"Beside other runs, output {name!r} differs from what it is alone.")
                if errors or (count > len(runs) and time.monotonic() > deadline):
                    break
        except Exception as error:
            errors.append(error)
        finished.release()

    for start, session in enumerate(sessions):
        threading.Thread(target=work, args=(session, start), daemon=True).start()
    for _ in sessions:  # after an error, the other threads may never return
        finished.acquire()
        if errors:
            raise errors[0]


def run_in_threads(
    backend: OnnxRuntime | OnnxReference, job: dict[str, Any], session: Any, reply: Callable[..., None]
) -> None:
    """Runs a job's inputs again, from its threads. They report now and then, since the time limit is for each run."""
    target, numbers, reported_at = job["target"], itertools.count(len(job["runs"]) + 1), time.monotonic()

    def run(session: Any, feeds: dict[str, Any]) -> dict[str, Any]:
        nonlocal reported_at
        outputs = backend.run(session, feeds)
        if time.monotonic() - reported_at > 0.2:
            reported_at = time.monotonic()
            reply(run=next(numbers))
        return {name: value for name, value, dtype in outputs if dtype is None}

    runs = [{name: backend.read_input(name, path) for name, path in files.items()} for files in job["runs"]]
    reply(is_spoiled=True)  # if the threads fail, nothing in this process can be trusted
    sessions = [session]
    while len(sessions) < target["threads"]:
        reply(run=next(numbers))
        sessions.append(backend.prepare(job)() if target["session_per_thread"] else session)
    race(run, sessions, runs, target["has_lock"])
    reply(is_spoiled=False)


def serve(
    backend: OnnxRuntime | OnnxReference, job: dict[str, Any], reply: Callable[..., None]
) -> list[dict[str, str]]:
    """Does one job and returns the files of its outputs. It announces each activity first, so that a crash has one."""
    reply(activity="setup")
    create = backend.prepare(job)
    reply(activity="create")
    session = create()
    if job["log"] and hasattr(session, "get_provider_graph_assignment_info"):  # from 1.24
        parts = session.get_provider_graph_assignment_info()
        reply(assigned=[[part.ep_name, f"{node.op_type} ({node.name})"] for part in parts for node in part.get_nodes()])
    backend.end_log()
    saved: list[dict[str, str]] = []
    run_seconds, skipped_runs = [], []
    for number, files in enumerate(job["runs"]):
        reply(activity="files", run=number)
        feeds = {name: backend.read_input(name, path) for name, path in files.items()}
        reply(activity="run")
        outputs = []  # those of the last run would double the memory of this one
        started = time.perf_counter()
        try:
            outputs = backend.run(session, feeds)
        except Exception:
            if not job["skips_errors"]:
                raise
            skipped_runs.append(number)
            reply(skipped_runs=skipped_runs)
        run_seconds.append(time.perf_counter() - started)
        if job["outputs"]:
            reply(activity="files")
            saved.append(write_outputs(outputs, f"{job['outputs']}-{number}"))
        if run_seconds[0] > (job["stop_if_slower_than"] or math.inf):
            break
    if job["runs"]:
        reply(activity="run", run=len(run_seconds), run_seconds=run_seconds)  # releasing the session can crash too
    if job["runs"] and job["target"]["threads"]:
        run_in_threads(backend, job, session, reply)
    if job["profile"]:
        reply(timings=timings_in(Path(session.end_profiling())))
    return saved


def write_outputs(outputs: list[tuple[str, Any, str | None]], prefix: str) -> dict[str, str]:
    """Saves the outputs of one run, and returns the file of each."""
    for position, (_, value, dtype) in enumerate(outputs):
        with Path(f"{prefix}-{position}").open("wb") as file:
            write_value(file, value, dtype)
    return {name: f"{prefix}-{position}" for position, (name, _, _) in enumerate(outputs)}


def timings_in(profile: Path) -> dict[str, list[float]]:
    """Returns the seconds, bytes read and bytes written of each node on the CPU provider. All copies count as ""."""
    events = json.loads(profile.read_text(encoding="utf-8", errors="replace"), strict=False)
    with contextlib.suppress(OSError):  # a virus scanner may have it open
        profile.unlink()
    timings: dict[str, list[float]] = {}
    for event in (event for event in events if event["name"].endswith("_kernel_time")):
        facts = event["args"]
        is_copy = facts["op_name"].startswith("Memcpy")
        if is_copy or facts["provider"] == "CPUExecutionProvider":
            name = "" if is_copy else event["name"][: -len("_kernel_time")]
            measured = [event["dur"] / 1e6, int(facts["activation_size"]), int(facts["output_size"])]
            timings[name] = [sum(pair) for pair in zip(timings.get(name, [0, 0, 0]), measured)]
    return timings


def answer(backend: OnnxRuntime | OnnxReference, job: dict[str, Any], reply: Callable[..., None]) -> None:
    """Does one job, and ends it with its outputs or its error."""
    try:
        reply(outputs=serve(backend, job, reply))
    except FellBackError as error:
        reply(activity="setup", error=str(error))
    except WrongResultError as error:
        reply(error=str(error), is_wrong_result=True)
    except OSError as error:
        reply(error=message_of(error), errno=error.errno)
    except Exception as error:
        reply(error=message_of(error))


def has_one_thread() -> bool:
    """Whether a copy of this Linux process would be whole, since it would lack any other thread."""
    return len(entries_of("/proc/self/task")) == 1


def silence_crashes() -> None:
    if sys.platform == "win32":
        ctypes.windll.kernel32.SetErrorMode(0x8003)  # no dialog for faults, critical errors or missing files
    else:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def backend_of_arguments() -> OnnxRuntime | OnnxReference:
    if sys.argv[2:] == ["onnx"]:
        return OnnxReference()
    import onnxruntime

    return OnnxRuntime(onnxruntime, sys.argv[2:])


def main(make_backend: Callable[[], OnnxRuntime | OnnxReference] = backend_of_arguments) -> None:
    silence_crashes()
    with Path(sys.argv[1]).open("ab", buffering=0) as replies:

        def reply(**fields: Any) -> None:
            replies.write(json.dumps(fields).encode() + b"\n")

        backend = make_backend()
        gc.freeze()
        gc.enable()
        reply(ready=dict(backend.describe(), protocol=PROTOCOL_VERSION, python=sys.version.split()[0]))
        is_child = False
        for line in sys.stdin.buffer:
            job = json.loads(line)
            if sys.platform == "linux" and job["in_child"] and not is_child and has_one_thread():
                # A copy of this process does the jobs until it crashes. It starts ten times as fast as a new one.
                if child := os.fork():
                    status = os.waitpid(child, 0)[1]
                    reply(child_exit_code=-os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status))
                    continue
                is_child = True
            answer(backend, job, reply)


if __name__ == "__main__":
    main()
