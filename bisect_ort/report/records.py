"""Reads the JSON that earlier runs wrote. People edit it too, so every field is checked."""

from pathlib import Path
from typing import TypeVar

import msgspec

from bisect_ort.errors import BadInputError
from bisect_ort.inputs.files import read_json
from bisect_ort.report.schema import SCHEMA_VERSION, Report

T = TypeVar("T")


def read_record(path: Path, record_type: type[T], newest_version: int, version_key: str = "version") -> T:
    """Reads and checks a versioned file. It passes over unknown fields, since a later release may add some."""
    content = read_json(path)
    version = content.get(version_key) if isinstance(content, dict) else None
    if type(version) is not int or version < 1:
        raise BadInputError(f"{path} has no version number, so bisect-ort did not write it.")
    if version > newest_version:
        raise BadInputError(
            f"{path} has format version {version}, and this release reads {newest_version}. Upgrade it."
        )
    try:
        return msgspec.convert(content, record_type)
    except msgspec.ValidationError as error:
        raise BadInputError(f"{path} is damaged: {error}.") from error


def read_report(folder: Path) -> Report:
    return read_record(folder / "report.json", Report, SCHEMA_VERSION, "schema_version")
