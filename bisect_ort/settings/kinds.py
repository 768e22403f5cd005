"""The kinds of value that a setting can have, and how each is read from a flag, from TOML and from Python."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from bisect_ort.settings.targets import Targets, targets_named
from bisect_ort.units import parse_shape


def _unchanged(value: Any, *_: Any) -> Any:
    return value


@dataclass(frozen=True)
class Kind:
    """A type of setting. `accepts` is what people may write, and `tidy` converts that to the stored form."""

    description: str
    accepts: Any
    tidy: Callable[[Any], Any] = _unchanged
    flag_type: Any = str
    pair_value: Callable[[str], Any] | None = None  # reads the VALUE of a flag that takes KEY=VALUE
    anchored: Callable[[Any, Path], Any] = _unchanged  # resolves its paths against a settings file's folder

    def read(self, value: Any) -> Any:
        """Returns the stored form of `value`. Raises TypeError if it is not of this kind."""
        import msgspec  # here, so that --help does not wait for it

        try:
            return self.tidy(msgspec.convert(_plain(value), self.accepts))
        except msgspec.ValidationError as error:
            raise TypeError from error


def _plain(value: Any) -> Any:
    """Converts paths, numpy's numbers, mappings and tuples to the built-in types that msgspec takes."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Real) and not isinstance(value, bool):
        return int(value) if isinstance(value, Integral) else float(value)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


class _InputsKind(Kind):
    """Paths, or tables of arrays. A table is passed on uncopied, and is later checked against the model."""

    def read(self, value: Any) -> Any:
        sources = value if isinstance(value, list | tuple) else [value]
        return tuple(source if isinstance(source, Mapping) else PATH.read(source) for source in sources)


class _ModelKind(Kind):
    """A path, or from Python an onnx.ModelProto."""

    def read(self, value: Any) -> Any:
        return value if hasattr(value, "SerializeToString") else PATH.read(value)


def _as_targets(given: str | list[str] | dict[str, dict[str, Any]]) -> Targets:
    return given if isinstance(given, dict) else targets_named(_as_tuple(given), {})


def _as_tuple(value: str | list[str]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value)


def _as_provider_options(table: dict[str, Any]) -> dict[str, str]:
    """Converts the values to text, which is how ONNX Runtime takes every option."""
    return {key: str(value).lower() if isinstance(value, bool) else str(value) for key, value in table.items()}


def _as_session_config(table: dict[str, Any]) -> dict[str, str]:
    """Converts the values to text. Booleans become 1 and 0, since ORT can read "false" as on.

    TOML reads an unquoted `ep.dml.disable_graph_fusion` as nested tables, which are joined again here.
    """
    entries: dict[str, str] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            entries |= {f"{key}.{inner}": text for inner, text in SESSION_CONFIG.read(value).items()}
        else:
            entries[key] = str(int(value) if isinstance(value, bool) else value)
    return entries


def _as_shapes(table: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    return {name: parse_shape(shape) if isinstance(shape, str) else tuple(shape) for name, shape in table.items()}


def _anchored_program(program: str, folder: Path) -> str:
    """Resolves a program against `folder` if it is there. Any other name is left to be looked up on the PATH."""
    return str(folder / program) if (folder / program).exists() else program


def _anchored_paths(paths: tuple[str, ...], folder: Path) -> list[str]:
    return [str(folder / path) for path in paths]


def _anchored_inputs(sources: tuple[Any, ...], folder: Path) -> list[Any]:
    return [_anchored_source(source, folder) if isinstance(source, str) else source for source in sources]


def _anchored_source(source: str, folder: Path) -> str:
    name, _, path = source.partition("=")
    return f"{name}={folder / path}" if path and not (folder / source).exists() else str(folder / source)


TEXT = Kind("text", str)
PATH = Kind("a path", str)
PROGRAM = Kind("a path", str, anchored=_anchored_program)
FILE = Kind("a path", str, anchored=lambda path, folder: str(folder / path))
MODEL = _ModelKind("a path or an onnx.ModelProto", Any, anchored=FILE.anchored)
WHOLE_NUMBER = Kind("a whole number", int, flag_type=int)
NUMBER = Kind("a number", int | float, flag_type=float)
DURATION = Kind("seconds, or text such as '10m'", int | float | str)
SIZE = Kind("bytes, or text such as '2GB'", int | str)
SWITCH = Kind("true or false", bool, flag_type=bool)
NAMES = Kind("a list of names", str | list[str], _as_tuple, list[str])
PATHS = Kind("a list of paths", str | list[str], _as_tuple, list[str], anchored=_anchored_paths)
TARGETS = Kind(
    "a list such as ['dml', 'webgpu@PATH'], or a table of settings for each name",
    str | list[str] | dict[str, dict[str, Any]],
    _as_targets,
    list[str],
)
COMMAND = Kind("a command", str | tuple[str, ...])
INPUTS = _InputsKind("a list of paths, or of tables of arrays", Any, flag_type=list[str], anchored=_anchored_inputs)
PROVIDER_OPTIONS = Kind(
    "a table of text values", dict[str, str | bool | int | float], _as_provider_options, list[str], pair_value=str
)
SESSION_CONFIG = Kind(
    "a table of text values",
    dict[str, str | bool | int | float | dict[str, Any]],
    _as_session_config,
    list[str],
    pair_value=str,
)
SIZES = Kind("a table of whole numbers", dict[str, int], flag_type=list[str], pair_value=int)
SHAPES = Kind("a table of shapes", dict[str, str | list[int]], _as_shapes, list[str], pair_value=parse_shape)
