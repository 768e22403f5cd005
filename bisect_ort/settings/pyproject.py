"""Reads `[tool.bisect-ort]` of `pyproject.toml`."""

import fnmatch
import os
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bisect_ort.errors import BadInputError, require_known
from bisect_ort.settings import kinds
from bisect_ort.settings.options import (
    SETTINGS,
    Options,
    options_from,
    overridden,
    refuse_ep_beside_targets,
    under_own_names,
)
from bisect_ort.settings.targets import Targets, targets_named

MAX_TOML_BYTES = 4 * 1024**2
_KEYS = {name for name, setting in SETTINGS.items() if not setting.is_flag_only}
Values = dict[str, Any]


@dataclass(frozen=True)
class SettingsFile:
    """The settings that a project keeps: some for all its models, and some for those that match a pattern."""

    path: Path | None = None
    common: Values = field(default_factory=dict)
    models: dict[str, Values] = field(default_factory=dict)  # by pattern

    def options_for(self, model: Path | None, flags: Mapping[str, Any]) -> Options:
        """Returns the options for one model.

        Flags win over the model's table, which wins over the common one. Settings that are tables are merged by key.
        """
        own = [values for pattern, values in self.models.items() if model and self._matches(pattern, model)]
        flags = under_own_names(flags)
        merged: Values = {}
        for layer in (self.common, *own, flags):
            for name, value in layer.items():
                if name != "targets":
                    merged[name] = overridden(merged.get(name), value)
        return options_from(merged | {"targets": self._targets([*own, flags], flags)})

    def _targets(self, layers: Sequence[Mapping[str, Any]], flags: Values) -> Targets:
        """Returns the targets that the flags name, else those that the model's table names, else all in the file.

        --ep or --runtime alone asks for one target of its own. Other flags win over what a target's table says.
        """
        refuse_ep_beside_targets(flags)
        tables = {
            name: {key: overridden(value, flags.get(key)) for key, value in table.items()}
            for name, table in self.common.get("targets", {}).items()
        }
        if "targets" not in flags and ("ep" in flags or "runtime" in flags or "test" in flags):
            return {}
        chosen = next((layer["targets"] for layer in reversed(layers) if layer.get("targets")), tables)
        return chosen if isinstance(chosen, Mapping) else targets_named(chosen, tables)

    def _matches(self, pattern: str, model: Path) -> bool:
        assert self.path
        wanted, actual = (os.path.abspath(path) for path in (self.path.parent / pattern, model))  # noqa: PTH100
        folder = os.path.join(os.path.abspath(self.path.parent), "")  # noqa: PTH100, PTH118
        return wanted == actual or fnmatch.fnmatch(actual.removeprefix(folder), wanted.removeprefix(folder))


def load_settings(file: Path | None) -> SettingsFile:
    """Reads and checks the settings in `file`, or else in the nearest `pyproject.toml` at or above this folder."""
    nearest = (folder / "pyproject.toml" for folder in (Path.cwd(), *Path.cwd().parents))
    path = file or next(filter(Path.is_file, nearest), None)
    if path is None:
        return SettingsFile()
    tools = _read_toml(path).get("tool", {})
    tools = tools if isinstance(tools, dict) else {}
    for name in tools:
        if name != "bisect-ort" and name.strip().lower().replace("_", "-") == "bisect-ort":
            raise BadInputError(f"{path}: the table must be called [tool.bisect-ort], not [tool.{name}].")
    if "bisect-ort" not in tools:
        if file:
            raise BadInputError(f"{path} has no [tool.bisect-ort] table.")
        return SettingsFile()
    path = path.absolute()
    try:
        common = dict(_table(tools["bisect-ort"], "tool.bisect-ort"))
        models = _table(common.pop("models", {}), "models")
        targets = _target_tables(common.pop("targets", {}), path.parent)
        settings = SettingsFile(
            path,
            _values(common, path.parent) | {"targets": targets},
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
        return tomllib.loads(path.read_text("utf-8-sig"))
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


def _target_tables(given: Any, folder: Path) -> Targets:
    """Reads `[tool.bisect-ort.targets.NAME]`, or a list of what --target takes."""
    if not isinstance(given, dict):
        return targets_named(_target_words(given, folder), {})
    return {name: _values(_table(table, f"targets.{name}"), folder) for name, table in given.items()}


def _target_words(given: Any, folder: Path) -> list[str]:
    if not isinstance(given, list) or not all(isinstance(word, str) for word in given):
        raise BadInputError('targets must be a list such as ["dml", "cpu"], or at the top a table for each name.')
    split = (word.partition("@") for word in given)
    return [f"{ep}@{kinds.PROGRAM.anchored(runtime, folder)}" if runtime else ep + at for ep, at, runtime in split]


def _values(table: Values, folder: Path) -> Values:
    """Checks and returns the settings of one table. Paths are resolved against `folder`, which holds the file."""
    values: Values = {}
    for key, value in under_own_names(table).items():
        name = key.replace("-", "_")
        if name not in _KEYS:
            require_known(key, {known.replace("_", "-") for known in (*_KEYS, "models")} - {key}, "Unknown key")
        if name in values:
            raise BadInputError(f"{key!r} is given twice, with dashes and with underscores.")
        if name == "targets":  # in a model's table, which chooses among them
            values[name] = _target_words(value, folder)
        else:
            values[name] = SETTINGS[name].kind.anchored(SETTINGS[name].read(name, value), folder)
    return values
