"""Reads and writes ONNX's test-data layout: `model.onnx`, and `test_data_set_N/input_M.pb` and `output_M.pb`."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import OptionalProto, SequenceProto, TensorProto, ValueInfoProto, numpy_helper

from bisect_ort.disk import remove
from bisect_ort.errors import BadInputError
from bisect_ort.graph.case import Case, Feed, Feeds, Value
from bisect_ort.graph.load import external_files, read_model
from bisect_ort.graph.weights import is_external, save_self_contained


def numbered(folder: Path, pattern: str) -> list[Path]:
    """Returns the entries of `folder` that match `pattern`, sorted by the number in its one group."""
    found = [(int(match[1]), path) for path in folder.iterdir() if (match := re.fullmatch(pattern, path.name))]
    return [path for _, path in sorted(found)]


def data_sets_in(folder: Path) -> list[Path]:
    return numbered(folder, "test_data_set_([0-9]+)")


def write_inputs(folder: Path, case: Case) -> None:
    optional = {value.name for value in case.model.graph.input if value.type.HasField("optional_type")}
    for number, run in enumerate(case.runs):
        write_values(folder / f"test_data_set_{number}", "input", run, optional)


def write_values(folder: Path, prefix: str, values: Feeds, optional: Collection[str] = ()) -> None:
    """Writes each value as `PREFIX_N.pb`. Those named in `optional` are wrapped in ONNX's optional type."""
    folder.mkdir(exist_ok=True)
    for position, (name, feed) in enumerate(values.items()):
        value = feed.load()
        proto: TensorProto | SequenceProto | OptionalProto
        if name in optional or value is None:
            proto = numpy_helper.from_optional(value, name)
        elif isinstance(value, list):
            proto = numpy_helper.from_list(value, name)
        else:
            proto = numpy_helper.from_array(value, name)
        (folder / f"{prefix}_{position}.pb").write_bytes(proto.SerializeToString())


def read_value(path: Path, declared: list[ValueInfoProto], position: int) -> tuple[str, Value]:
    """Reads a .pb file, and returns the name stored in it, which may be empty, and its value.

    The file does not say whether it holds a tensor, a sequence or an optional. The declaration with its name decides
    that, or else the one at `position`.
    """
    data = path.read_bytes()
    by_name = {value.name: value.type.WhichOneof("value") for value in declared}
    try:
        name = _name_in(data, by_name)
        kind = by_name.get(name) or (by_name[declared[position].name] if position < len(declared) else None)
        if kind == "sequence_type":
            return name, numpy_helper.to_list(SequenceProto.FromString(data))
        if kind == "optional_type":
            return name, numpy_helper.to_optional(OptionalProto.FromString(data))
        tensor = TensorProto.FromString(data)
        if is_external(tensor):
            raise BadInputError(f"{path} refers to another file for its data. Save the tensor whole.")
        return name, numpy_helper.to_array(tensor)
    except (DecodeError, ValueError, TypeError, KeyError) as error:
        raise BadInputError(f"{path} is not a serialized ONNX tensor: {error}") from error


def _name_in(data: bytes, kinds: Mapping[str, str | None]) -> str:
    if any(kind != "tensor_type" for kind in kinds.values()):
        try:
            if (name := SequenceProto.FromString(data).name) in kinds:
                return name
        except DecodeError:
            pass
    try:
        return TensorProto.FromString(data).name
    except DecodeError:
        return ""


def read_values(folder: Path, prefix: str, declared: list[ValueInfoProto]) -> dict[str, Value]:
    """Reads every `PREFIX_N.pb` of a folder. A value without a name takes that of the declaration at its position."""
    files = numbered(folder, rf"{prefix}_([0-9]+)\.pb")
    values = (read_value(path, declared, position) for position, path in enumerate(files))
    return {
        name or declared[position].name: value
        for position, (name, value) in enumerate(values)
        if name or position < len(declared)
    }


def write_case(folder: Path, case: Case) -> None:
    """Empties `folder`, and writes the case there as `model.onnx` and a data set for each run."""
    folder.mkdir(exist_ok=True)
    for entry in list(folder.iterdir()):
        remove(entry)
    save_self_contained(case.model, case.folder, folder / "model.onnx")
    write_inputs(folder, case)


def read_case(folder: Path) -> Case:
    """Reads what `write_case` wrote. External data outside the folder is refused."""
    path = folder / "model.onnx"
    model = read_model(path)
    external_files(model, path)
    runs = [read_values(each, "input", list(model.graph.input)) for each in data_sets_in(folder)]
    return Case(model, [{name: Feed.of(value) for name, value in run.items()} for run in runs], folder, file=path)


def write_expected(folder: Path, expected: Sequence[Feeds] | None) -> None:
    """Adds the expected outputs of each run to the data sets in `folder`."""
    for number, run in enumerate(expected or ()):
        write_values(folder / f"test_data_set_{number}", "output", run)
