"""Reads the files that `--inputs` names, and groups them into runs."""

import json
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, ValueInfoProto

from bisect_ort.errors import BadInputError, require_known
from bisect_ort.graph import test_data
from bisect_ort.graph.walk import required_inputs
from bisect_ort.inputs.naming import Notice, Values, by_name
from bisect_ort.settings.options import InputSource
from bisect_ort.units import listed

MAX_JSON_BYTES = 256 * 1024**2


class Run(NamedTuple):
    """The inputs of one run, and the outputs that its test data expects."""

    inputs: Values
    outputs: Values


def read_runs(model: ModelProto, sources: Sequence[InputSource], notice: Notice) -> list[Run]:
    """Reads the sources, and returns their runs.

    Sources add up to one run until one of them gives an input again, which starts the next run.
    """
    runs: list[Run] = []
    for source in sources:
        given = len(runs[-1].inputs) if runs else 0
        for number, found in enumerate(_read(model, source, given, notice)):
            part = found if isinstance(found, Run) else Run(found, {})
            if runs and number == 0 and runs[-1].inputs.keys().isdisjoint(part.inputs):
                runs[-1] = Run(runs[-1].inputs | part.inputs, {})
            else:
                runs.append(part)
    return runs


def split_source(source: str) -> tuple[str | None, Path]:
    """Splits `NAME=FILE`, or returns None and the path for `FILE`.

    Both parts may contain an equals sign, so the reading that names an existing file wins.
    """
    if "=" not in source or Path(source).exists():
        return None, Path(source)
    readings = [(source[:at], Path(source[at + 1 :])) for at, letter in enumerate(source) if letter == "="]
    return next((reading for reading in readings if reading[1].exists()), readings[0])


def _read(model: ModelProto, source: InputSource, given: int, notice: Notice) -> Iterator[Run | Values]:
    """Yields the runs in one source. `given` is the number of inputs that the current run has so far."""
    if isinstance(source, Mapping):
        yield by_name(model, source, "the table of inputs", notice)
        return
    name, path = split_source(str(source))
    if not path.exists():
        raise BadInputError(f"The input file {path} does not exist.")
    suffix = path.suffix.lower()
    try:
        if path.is_dir():
            yield from _read_folder(path, model, notice)
        elif suffix == ".json":
            yield from (by_name(model, run, str(path), notice) for run in _read_json(path, name))
        elif suffix == ".pb":
            yield _read_lone_tensor(path, name, model, given, notice)
        elif suffix == ".npz" and name is None:
            yield by_name(model, _read_numpy(path, ""), str(path), notice)
        elif suffix == ".npy":
            yield _read_lone_array(path, name, model, notice)
        else:
            raise BadInputError(f"Cannot tell what {source} is. Give .npz, NAME=file.npy, .pb, .json or a folder.")
    except OSError as error:
        raise BadInputError(f"Cannot read {path}: {error.strerror or error}.") from error


def _read_lone_array(path: Path, name: str | None, model: ModelProto, notice: Notice) -> Values:
    names = [value.name for value in required_inputs(model)]
    if name is None and len(names) != 1 and not {path.stem, f"{path.stem}:0"} & set(names):
        raise BadInputError(f"Say which input {path} is: --inputs NAME={path}. The model takes {names}.")
    return _named(model, _read_numpy(path, name or path.stem), path, notice, by_the_user=name is not None)


def _named(model: ModelProto, values: Values, path: Path, notice: Notice, *, by_the_user: bool) -> Values:
    """Matches `values` with the model's inputs. A name that the user typed must be exact, apart from a `:0`."""
    names = [value.name for value in model.graph.input]
    for name in values if by_the_user else ():
        if f"{name}:0" not in names:
            require_known(name, names, "The model has no input")
    return by_name(model, values, str(path), notice)


def _read_lone_tensor(path: Path, name: str | None, model: ModelProto, given: int, notice: Notice) -> Values:
    """Reads one .pb file, and decides which input it is.

    That goes by the name that the user gave, the tensor's own name, the number in the file's name, or else by order.
    """
    declared = required_inputs(model)
    if name is not None:
        wanted = [value for value in declared if value.name in (name, f"{name}:0")]
        return _named(model, {name: test_data.read_value(path, wanted, 0)[1]}, path, notice, by_the_user=True)
    numbered = re.fullmatch(r"input_?([0-9]{1,9})", path.stem, re.I)
    position = int(numbered[1]) if numbered else given % max(1, len(declared))
    own_name, value = test_data.read_value(path, declared, position)
    if any(own_name in (each.name, each.name.removesuffix(":0")) for each in model.graph.input):
        return by_name(model, {own_name: value}, str(path), notice)
    if own_name and not numbered and len(declared) > 1:
        require_known(own_name, [each.name for each in declared], f"{path} holds a tensor for no input of the model:")
    return _by_position({path: (position, value)}, declared, "input", notice)


def _read_folder(folder: Path, model: ModelProto, notice: Notice) -> list[Run]:
    declared, said = required_inputs(model), set[str]()

    def notice_once(text: str) -> None:
        if text not in said:
            said.add(text)
            notice(text)

    runs = []
    for each in test_data.data_sets_in(folder) or [folder]:
        inputs = _read_test_data(each, "input", declared, list(model.graph.input), notice_once)
        outputs = _read_test_data(each, "output", list(model.graph.output), list(model.graph.output), notice_once)
        if not inputs:
            files = sorted(path for path in each.iterdir() if path.suffix.lower() == ".npy" and path.name[0] != ".")
            arrays = {path.stem: _read_numpy(path, path.stem).popitem()[1] for path in files}
            inputs = by_name(model, arrays, str(each), notice_once)
            if inputs:
                notice_once(f"Read {listed([repr(name) for name in inputs])} from the .npy files in {each}.")
        if declared and not inputs:
            nor_in_a_set = ", in itself or in test_data_set_0" if each == folder else ""
            raise BadInputError(f"{each} has no input_0.pb and no .npy files{nor_in_a_set}.")
        runs.append(Run(inputs, outputs))
    return runs


def _read_test_data(
    folder: Path, prefix: str, ordered: list[ValueInfoProto], known: list[ValueInfoProto], notice: Notice
) -> Values:
    """Reads the `PREFIX_N.pb` files of a folder.

    They are matched by their tensors' names if the model has them all, and else by position, as ONNX's test runner
    does.
    """
    files = {path: int(path.stem.rpartition("_")[2]) for path in test_data.numbered(folder, rf"{prefix}_([0-9]+)\.pb")}
    tensors = {path: test_data.read_value(path, ordered, position) for path, position in files.items()}
    names, own_names = {value.name for value in known}, [name for name, _ in tensors.values()]
    if names.issuperset(own_names) and len(set(own_names)) == len(own_names):
        return dict(tensors.values())
    for path, (name, _) in tensors.items():
        if name in names and own_names.count(name) == 1 and name not in [v.name for v in ordered[files[path] :][:1]]:
            raise BadInputError(
                f"{path} is named {name!r}, which is not the model's {prefix} number {files[path]}, while other files "
                f"in {folder} have no name that the model knows. Name them all, or number them in the model's order."
            )
    return _by_position({path: (files[path], value) for path, (_, value) in tensors.items()}, ordered, prefix, notice)


def _by_position(
    files: Mapping[Path, tuple[int, Any]], ordered: list[ValueInfoProto], what: str, notice: Notice
) -> Values:
    for path, (position, _) in files.items():
        if position >= len(ordered):
            raise BadInputError(f"{path} would be {what} number {position}, but the model has only {len(ordered)}.")
    taken = [f"{path.name} as {ordered[position].name!r}" for path, (position, _) in files.items()]
    notice(f"By position, took {listed(taken if len(taken) <= 6 else [*taken[:5], 'so on'])}.")
    return {ordered[position].name: value for position, value in files.values()}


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
    """Reads a JSON file in UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""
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
