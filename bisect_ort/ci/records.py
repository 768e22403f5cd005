"""Reads the JSON that earlier runs wrote. People edit it too, so every field is checked."""

import dataclasses
import reprlib
import types
import typing
from pathlib import Path
from typing import Any, Literal, TypeVar

from bisect_ort.errors import BadInputError
from bisect_ort.graph.input_files import read_json

T = TypeVar("T")


class _MisfitError(Exception):
    pass


def read_record(path: Path, record_type: type[T], newest_version: int) -> T:
    content = read_json(path)
    version = content.get("version") if isinstance(content, dict) else None
    if type(version) is not int or version < 1:
        raise BadInputError(f"{path} has no version number, so bisect-ort did not write it.")
    if version > newest_version:
        raise BadInputError(
            f"{path} has format version {version}, and this release reads {newest_version}. Upgrade it."
        )
    try:
        return typing.cast(T, parsed(content, record_type))
    except _MisfitError as error:
        raise BadInputError(f"{path} is damaged: {error}.") from error


def parsed(value: Any, wanted: Any, where: str = "the file") -> Any:
    origin, arguments = typing.get_origin(wanted), typing.get_args(wanted)
    if wanted is Any or (value is None and type(None) in arguments):
        return value
    if origin in (types.UnionType, typing.Union):
        return parsed(value, arguments[0], where)
    if isinstance(wanted, type) and dataclasses.is_dataclass(wanted) and isinstance(value, dict):
        return _record(value, wanted, where)
    if origin in (list, tuple) and isinstance(value, list):
        return origin(parsed(item, arguments[0], where) for item in value)
    if origin is dict and isinstance(value, dict):
        return {key: parsed(item, arguments[1], repr(key)) for key, item in value.items()}
    if value in arguments if origin is Literal else type(value) is wanted or (wanted is float and type(value) is int):
        return value
    raise _MisfitError(f"{where} cannot be {reprlib.repr(value)}")


def _record(value: dict[str, Any], wanted: Any, where: str) -> Any:
    hints = typing.get_type_hints(wanted)
    if unknown := [key for key in value if key not in hints]:
        raise _MisfitError(f"{where} has the unknown key {unknown[0]!r}")
    for field in dataclasses.fields(wanted):
        if field.name not in value and field.default is field.default_factory is dataclasses.MISSING:
            raise _MisfitError(f"{where} lacks {field.name!r}")
    return wanted(**{key: parsed(item, hints[key], repr(key)) for key, item in value.items()})
