"""Reads the files that `--inputs` names, and groups them into runs."""

import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto

from bisect_ort.errors import BadInputError
from bisect_ort.graph import test_data
from bisect_ort.graph.walk import required_inputs
from bisect_ort.settings.options import InputSource

MAX_JSON_BYTES = 256 * 1024**2
Values = dict[str, Any]


class Run(NamedTuple):
    inputs: Values
    outputs: Values  # expected


def read_runs(model: ModelProto, sources: Sequence[InputSource]) -> list[Run]:
    """Sources fill one run between them. A name that comes a second time starts the next run."""
    runs: list[Run] = []
    for source in sources:
        given = len(runs[-1].inputs) if runs else 0
        for number, found in enumerate(_read(model, source, given)):
            part = found if isinstance(found, Run) else Run(found, {})
            if runs and number == 0 and runs[-1].inputs.keys().isdisjoint(part.inputs):
                runs[-1] = Run(runs[-1].inputs | part.inputs, {})
            else:
                runs.append(part)
    return runs


def split_source(source: str) -> tuple[str | None, Path]:
    """`NAME=FILE` or `FILE`. Both may hold an equals sign, so the reading that names a file wins."""
    if "=" not in source or Path(source).exists():
        return None, Path(source)
    readings = [(source[:at], Path(source[at + 1 :])) for at, letter in enumerate(source) if letter == "="]
    return next((reading for reading in readings if reading[1].exists()), readings[0])


def _read(model: ModelProto, source: InputSource, given: int) -> Iterator[Run | Values]:
    if isinstance(source, Mapping):
        yield dict(source)
        return
    name, path = split_source(str(source))
    declared = required_inputs(model)
    names = [value.name for value in declared]
    if not path.exists():
        raise BadInputError(f"The input file {path} does not exist.")
    try:
        if path.is_dir():
            yield from _read_folder(path, model)
        elif path.suffix.lower() == ".json":
            yield from _read_json(path, name)
        elif path.suffix.lower() == ".pb":
            wanted = [value for value in declared if name in (None, value.name)]
            own_name, value = test_data.read_value(path, wanted, given % max(1, len(wanted)))
            yield {name or own_name: value}
        elif path.suffix.lower() == ".npz" and name is None:
            yield _read_numpy(path, "")
        elif path.suffix.lower() == ".npy":
            if name is None and len(names) != 1 and path.stem not in names:
                raise BadInputError(f"Say which input {path} is: --inputs NAME={path}. The model takes {names}.")
            yield _read_numpy(path, name or (path.stem if path.stem in names else names[0]))
        else:
            raise BadInputError(f"Cannot tell what {source} is. Give .npz, NAME=file.npy, .pb, .json or a folder.")
    except OSError as error:
        raise BadInputError(f"Cannot read {path}: {error.strerror or error}.") from error


def _read_folder(folder: Path, model: ModelProto) -> list[Run]:
    declared = required_inputs(model)
    runs = [
        Run(
            test_data.read_values(each, "input", declared),
            test_data.read_values(each, "output", list(model.graph.output)),
        )
        for each in test_data.data_sets_in(folder) or [folder]
    ]
    if declared and not all(run.inputs for run in runs):
        raise BadInputError(f"{folder} has no input_0.pb, in itself or in test_data_set_0.")
    return runs


def _read_numpy(path: Path, name: str) -> Values:
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return {name: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, MemoryError, SyntaxError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        if "Object arrays" in str(error) or path.read_bytes()[:1] == b"\x80":
            raise BadInputError(
                f"{path} holds pickled data, which can run code when loaded. "
                "Save plain arrays instead; for strings, use array.astype(str)."
            ) from error
        raise BadInputError(f"{path} is truncated or not a numpy file. Save it again.") from error


def read_json(path: Path, object_pairs_hook: Any = None) -> Any:
    """Takes UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
    try:
        if path.stat().st_size > MAX_JSON_BYTES:
            raise BadInputError(f"{path} is over 256 MB, which is the limit for JSON.")
        return json.loads(path.read_bytes(), object_pairs_hook=object_pairs_hook)
    except OSError as error:
        raise BadInputError(f"Cannot read {path}: {error.strerror}.") from error
    except RecursionError as error:
        raise BadInputError(f"{path} is nested too deeply.") from error
    except ValueError as error:
        raise BadInputError(f"{path} is not valid JSON: {error}.") from error


def _read_json(path: Path, name: str | None) -> list[Values]:
    def without_repeats(pairs: list[tuple[str, Any]]) -> Values:
        if len(dict(pairs)) < len(pairs):
            raise BadInputError(f"{path} gives one input twice. For several runs, write a list of objects.")
        return dict(pairs)

    content = read_json(path, without_repeats)
    runs = [{name: content}] if name else content if isinstance(content, list) else [content]
    if not runs or not all(isinstance(run, dict) for run in runs):
        raise BadInputError(f"{path} must hold an object from input names to nested lists, or a list of such objects.")
    return runs
