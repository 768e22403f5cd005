"""Python imports this at start-up when `bisect-ort capture` puts its folder on PYTHONPATH.

It runs under the user's interpreter, 3.8 or later, and does nothing until their program imports onnxruntime.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
WATCHED = "onnxruntime.capi.onnxruntime_inference_collection"


class Finder:
    """An import hook that starts the recording once ORT's session module has been loaded."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path) if name == WATCHED else None
        if spec is not None:
            execute = spec.loader.exec_module

            def execute_and_watch(module: Any) -> None:
                execute(module)
                importlib.import_module("bisect_ort_watch").watch(module, Path(os.environ["BISECT_ORT_CAPTURE"]))

            spec.loader.exec_module = execute_and_watch
        return spec


def run_shadowed_sitecustomize() -> None:
    """Runs the user's own `sitecustomize`, which this file hides."""
    others = [entry for entry in sys.path if Path(entry) != HERE]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if "BISECT_ORT_CAPTURE" in os.environ:
    sys.meta_path.insert(0, Finder())
    run_shadowed_sitecustomize()
