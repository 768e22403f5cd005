"""Finds the smallest part of an ONNX model that fails in ONNX Runtime."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bisect_ort.errors import BadInputError, BisectError, RuntimeUnusableError

if TYPE_CHECKING:
    from bisect_ort.api import assert_passes, reduce
    from bisect_ort.facts.unfinished import Unfinished
    from bisect_ort.result import Fault, Result

__all__ = [
    "BadInputError",
    "BisectError",
    "Fault",
    "Result",
    "RuntimeUnusableError",
    "Unfinished",
    "assert_passes",
    "reduce",
]
_MODULES = {
    "assert_passes": "api",
    "reduce": "api",
    "Fault": "result",
    "Result": "result",
    "Unfinished": "facts.unfinished",
}


def __getattr__(name: str) -> Any:
    """Imports the public names on first use, so that `--help` is quick."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
