"""Reads `[tool.bisect-ort]` of `pyproject.toml`."""

import codecs
import fnmatch
import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bisect_ort.errors import BadInputError, require_known
from bisect_ort.option_values import SETTING_NAMES, checked_setting, options_from
from bisect_ort.options import Options

MAX_TOML_BYTES = 4 * 1024**2
_ONLY_FLAGS = ("out", "overwrite", "resume")  # a file that is found by itself must not replace results
Values = dict[str, Any]


@dataclass(frozen=True)
class Settings:
    path: Path | None = None
    common: Values = field(default_factory=dict)
    models: dict[str, Values] = field(default_factory=dict)  # by pattern

    def options_for(self, model: Path | None, flags: Mapping[str, Any]) -> Options:
        """Flags win over a model's table, which wins over the common one. Tables of entries are merged."""
        own = [values for pattern, values in self.models.items() if model and self._matches(pattern, model)]
        merged: Values = {}
        for layer in (self.common, *own, flags):
            for name, value in layer.items():
                merged[name] = {**merged.get(name, {}), **value} if isinstance(value, Mapping) else value
        return options_from(merged)

    def _matches(self, pattern: str, model: Path) -> bool:
        assert self.path
        wanted, actual = (os.path.abspath(path) for path in (self.path.parent / pattern, model))  # noqa: PTH100
        folder = os.path.join(os.path.abspath(self.path.parent), "")  # noqa: PTH100, PTH118
        return wanted == actual or fnmatch.fnmatch(actual.removeprefix(folder), wanted.removeprefix(folder))


def load_settings(file: Path | None) -> Settings:
    """Without a file, the nearest `pyproject.toml` from the current folder upwards."""
    nearest = (folder / "pyproject.toml" for folder in (Path.cwd(), *Path.cwd().parents))
    path = file or next(filter(Path.is_file, nearest), None)
    if path is None:
        return Settings()
    tools = _read_toml(path).get("tool", {})
    tools = tools if isinstance(tools, dict) else {}
    for name in tools:
        if name != "bisect-ort" and name.strip().lower().replace("_", "-") == "bisect-ort":
            raise BadInputError(f"{path}: the table must be called [tool.bisect-ort], not [tool.{name}].")
    if "bisect-ort" not in tools:
        if file:
            raise BadInputError(f"{path} has no [tool.bisect-ort] table.")
        return Settings()
    path = path.absolute()
    try:
        common = dict(_table(tools["bisect-ort"], "tool.bisect-ort"))
        models = _table(common.pop("models", {}), "models")
        settings = Settings(
            path,
            _values(common, path.parent),
            {
                key.replace("\\", "/"): _values(_table(table, f"models.{key}"), path.parent)
                for key, table in models.items()
            },
        )
        for values in (settings.common, *settings.models.values()):
            options_from(values)
    except BadInputError as error:
        raise BadInputError(f"{path}: {error}") from error
    return settings


def _read_toml(path: Path) -> Values:
    try:
        if path.stat().st_size > MAX_TOML_BYTES:
            raise BadInputError(f"{path} is over 4 MB, which is the limit for settings.")
        data = path.read_bytes()
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # as PowerShell 5 writes
        return tomllib.loads(data.decode("utf-16" if is_wide else "utf-8-sig"))
    except OSError as error:
        raise BadInputError(f"Cannot read {path}: {error.strerror}.") from error
    except RecursionError as error:
        raise BadInputError(f"{path} is nested too deeply.") from error
    except UnicodeError as error:
        raise BadInputError(f"{path} is not UTF-8. Save it as that.") from error
    except ValueError as error:
        raise BadInputError(f"{path} is not valid TOML: {error}.") from error


def _table(value: Any, name: str) -> Values:
    if not isinstance(value, dict):
        raise BadInputError(f"{name} must be a table.")
    return value


def _values(table: Values, folder: Path) -> Values:
    values: Values = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if name not in SETTING_NAMES or name in _ONLY_FLAGS:
            known = (each.replace("_", "-") for each in (*SETTING_NAMES, "models") if each not in _ONLY_FLAGS)
            require_known(key, set(known) - {key}, "Unknown key")
        if name in values:
            raise BadInputError(f"{key!r} is given twice, with dashes and with underscores.")
        values[name] = _anchored(
            name, checked_setting(name, _flattened(value) if name == "session_config" else value), folder
        )
    return values


def _flattened(table: Any) -> Any:
    """TOML reads an unquoted `ep.dml.disable_graph_fusion` as nested tables."""
    if not isinstance(table, dict):
        return table
    flat: Values = {}
    for key, value in table.items():
        flat |= (
            {f"{key}.{inner}": v for inner, v in _flattened(value).items()} if isinstance(value, dict) else {key: value}
        )
    return flat


def _anchored(name: str, value: Any, folder: Path) -> Any:
    """Paths are relative to the file, wherever the command is run."""
    if name in ("python", "reference_python"):
        return str(folder / value) if (folder / value).exists() else value
    if name == "custom_ops":
        return [str(folder / path) for path in value]
    if name == "inputs":
        return [_anchored_source(source, folder) if isinstance(source, str) else source for source in value]
    return value


def _anchored_source(source: str, folder: Path) -> str:
    name, _, path = source.partition("=")
    return f"{name}={folder / path}" if path and not (folder / source).exists() else str(folder / source)
