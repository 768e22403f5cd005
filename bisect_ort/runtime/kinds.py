"""The one table of the kinds of runtime. A new kind is a worker that follows `docs/protocol.md`, and a row here."""

import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from bisect_ort.errors import BadInputError, RuntimeUnusableError
from bisect_ort.runtime.native.libraries import library_below, library_file
from bisect_ort.runtime.web.bundles import bundle_at

WORKER = Path(__file__).with_name("worker.py")
OLDEST_RUNTIME = (1, 17)
LIBRARY_WORKER = Path(__file__).parent / "native" / "worker.py"
PYTHON, LIBRARY, WEB, ONNX_REFERENCE = "python", "library", "web", "onnx.reference"


@dataclass(frozen=True)
class Runtime:
    """One installation of ONNX Runtime on this machine, from which a worker can be started."""

    kind: str  # its key in `KINDS`
    path: str
    plugin: tuple[str, ...] = ()  # for --ep-library: the name to register a provider under, and its library
    browser: str | None = None  # for onnxruntime-web, the value of --browser
    # The release of any runtime but the user's own. The journal tells their trials apart by it.
    label: str | None = field(default=None, compare=False)

    def command(self, replies: Path) -> list[str]:
        """Returns the command that starts a worker, which will append its messages to the file `replies`."""
        return KINDS[self.kind].command(self, str(replies))


@dataclass(frozen=True, kw_only=True)
class Kind:
    """How to find a kind of runtime, and how to start its worker."""

    locate: Callable[[str], str | None]  # the runtime's own path, if what the user has named is of this kind
    command: Callable[[Runtime, str], list[str]] = lambda runtime, replies: []  # `Pool` starts a browser's workers
    advice: str  # for a worker that does not start
    oldest: tuple[int, ...] = OLDEST_RUNTIME
    can_be_reference: bool = True  # its CPU provider takes every type, and values of any size


def _interpreter_at(path: str) -> str | None:
    """Finds Python by its name, its path or its environment's folder. conda on Windows has it at the root."""
    inside = [Path(path, "Scripts", "python.exe"), Path(path, "bin", "python"), Path(path, "python.exe")]
    found = next(filter(None, map(shutil.which, map(str, [path, *inside]))), None)
    return found and str(Path(found).absolute())  # links are not followed: a virtual environment's interpreter is one


def _bundle_at(path: str) -> str | None:
    """Finds a bundle of onnxruntime-web. A folder that also holds a native library is refused as ambiguous."""
    bundle = bundle_at(path)
    if bundle and Path(bundle).parents[1] != Path(path).absolute() and (library := library_below(path)):
        raise BadInputError(f"{path} holds two runtimes. Give one: {Path(bundle).parents[1]} or {library}.")
    return bundle


def _library_at(path: str) -> str | None:
    """Finds a native library. A Python environment is left to its interpreter, though its package holds one."""
    return library_file(path) or (None if _interpreter_at(path) else library_below(path))


# The first row that locates a path gets it. Any program passes for Python, so other kinds go above that.
KINDS = {
    WEB: Kind(
        locate=_bundle_at,
        advice="The bundle needs its .wasm and .mjs files beside it, as they are in the package's dist folder.",
        oldest=(1, 19),  # before that, some bundles cannot read external data, which slices share
        can_be_reference=False,
    ),
    LIBRARY: Kind(
        locate=_library_at,
        command=lambda runtime, replies: [sys.executable, str(LIBRARY_WORKER), replies, runtime.path, *runtime.plugin],
        advice="Give the onnxruntime.dll or libonnxruntime.so that the application loads, in its own folder.",
    ),
    PYTHON: Kind(
        locate=_interpreter_at,
        command=lambda runtime, replies: [runtime.path, str(WORKER), replies, *runtime.plugin],
        advice="Install onnxruntime there (onnxruntime-directml for DirectML), "
        "or name another interpreter with --runtime.",
    ),
    ONNX_REFERENCE: Kind(
        locate=lambda path: None,  # it is never the target
        command=lambda runtime, replies: [runtime.path, str(WORKER), replies, "onnx"],
        advice="Install onnx there again.",
        oldest=(),
    ),
}


def find_runtime(path: str | os.PathLike[str] | None) -> Runtime:
    """Returns the runtime at a path that the user has given, or without one, that of the tool's own interpreter."""
    if path is None:
        return Runtime(PYTHON, sys.executable)
    for name, kind in KINDS.items():
        if found := kind.locate(os.fspath(path)):
            return Runtime(name, found)
    wanted = (
        "a Python interpreter or environment, ONNX Runtime's library or its folder, or the folder of onnxruntime-web"
    )
    if Path(path).is_file():
        unpack = " Unpack it first." if Path(path).suffix in (".nupkg", ".tgz", ".zip", ".whl") else ""
        raise RuntimeUnusableError(f"{path} is no ONNX Runtime.{unpack} Give {wanted}.")
    raise BadInputError(f"No Python interpreter and no ONNX Runtime at {path}. Give {wanted}.")


def find_python(path: str | os.PathLike[str] | None) -> str:
    """Returns the interpreter at a path, for work that no other kind of runtime can do."""
    if (runtime := find_runtime(path)).kind != PYTHON:
        raise BadInputError(f"This needs a Python interpreter, and {path} is none.")
    return runtime.path
