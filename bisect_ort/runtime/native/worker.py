"""Runs models in a native library: `python worker.py REPLIES LIBRARY [NAME PLUGIN]`.

It is the worker for Python packages, with `onnxruntime_library` in the place of `onnxruntime`. That package is never
imported here, since its own copies of ONNX Runtime and DirectML would then answer.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[3])
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads would double the cost of starting

from bisect_ort.runtime import worker
from bisect_ort.runtime.native import onnxruntime_library
from bisect_ort.runtime.native.libraries import usual_name

FIRST_TO_DISABLE_OPTIMIZERS = 18


class NativeLibrary(worker.OnnxRuntime):
    def __init__(self, path: str, plugin: list[str]) -> None:
        try:
            onnxruntime_library.load(path)
        except (OSError, onnxruntime_library.OnnxRuntimeError) as error:
            sys.exit(str(error))
        super().__init__(onnxruntime_library, plugin)

    def describe(self) -> dict[str, Any]:
        return {
            "version": self.ort.__version__,
            "providers": self.ort.get_available_providers(),
            "capabilities": dict.fromkeys(("settings", "outputs", "log", "profile", "native_code", "threads"), True),
            "file": usual_name(self.ort.library.path),
            "directml": self.ort.directml_version(),
            **(self.register_given_library() if self.given_library else {}),
        }

    def prepare(self, job: dict[str, Any]) -> Callable[[], Any]:
        if job["target"]["disabled_optimizers"] and self.ort.library.api_version < FIRST_TO_DISABLE_OPTIMIZERS:
            raise ValueError(f"The C API can disable single optimizers only from 1.{FIRST_TO_DISABLE_OPTIMIZERS}")
        return super().prepare(job)

    def read_input(self, name: str, path: str) -> Any:
        value = super().read_input(name, path)
        if isinstance(value, list) and not value:
            raise ValueError(f"The C API cannot make an empty sequence, which {name!r} is")
        return value


if __name__ == "__main__":
    worker.main(lambda: NativeLibrary(sys.argv[2], sys.argv[3:]))
