"""Reads a user's model, and says exactly what is wrong with one that cannot be read."""

import os
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from google.protobuf.message import DecodeError
from onnx import ModelProto, NodeProto

from bisect_ort.errors import BadInputError
from bisect_ort.graph.contexts import context_files, context_names
from bisect_ort.graph.index import sort_nodes
from bisect_ort.graph.walk import FunctionKey, bodies_of, callee_of, copy_of, functions_of, graphs_in, tensors_in
from bisect_ort.graph.weights import (
    WEIGHTS_FILE,
    drop_weights,
    extent_of,
    is_external,
    is_too_large,
    repack,
    short_digest,
)

MAX_FILE_BYTES = 2**31 - 1
MAX_NESTING = 24
MAX_CALL_DEPTH = 64
MAX_NODES = 2_000_000


@dataclass(frozen=True)
class LoadedModel:
    """A model that is ready to be sliced, and how the user's own file stores its data."""

    model: ModelProto  # sorted, with its large tensors in the scratch folder
    has_linked_data: bool  # a data file is a symbolic link, for which ORT may refuse the user's own file
    has_external_data: bool


def read_model(path: Path) -> ModelProto:
    """Parses a model file without reading its external data. Raises `BadInputError` if it is unusable."""
    if not path.is_file():
        problem = "is a folder: name one model, or use `bisect-ort check`" if path.is_dir() else "does not exist"
        raise BadInputError(f"{path} {problem}.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise BadInputError(f"{path} is over 2 GB, which no ONNX file can be. Save it with external data.")
    try:
        data = path.read_bytes()
    except OSError as error:
        raise BadInputError(f"Cannot read {path}: {error.strerror}.") from error
    if not data:
        raise BadInputError(f"{path} is empty. Export or download it again.")
    _refuse_lfs_pointer(path, data[:64])
    if data[4:8] == b"ORTM" or path.suffix.lower() == ".ort":
        raise BadInputError(f"{path} is in the .ort format, which cannot be sliced. Give the .onnx it was made from.")
    try:
        model = ModelProto.FromString(data)
    except DecodeError as error:
        raise BadInputError(
            f"{path} is truncated, nested too deeply, or not an ONNX model. Export or download it again."
        ) from error
    if not model.HasField("graph") or not (model.opset_import or 0 < model.ir_version < 3):
        raise BadInputError(f"{path} has no graph or no opset: it is truncated or not an ONNX model. Export it again.")
    _refuse_past_limits(path, model)
    return model


def _refuse_lfs_pointer(path: Path, start: bytes) -> None:
    if start.startswith(b"version https://git-lfs"):
        raise BadInputError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")


def _link_target_folder(path: Path) -> str | None:
    return os.path.realpath((path.parent / path.readlink()).parent) if path.is_symlink() else None


def external_files(model: ModelProto, path: Path) -> list[str]:
    """Returns the names of the files that the model at `path` refers to, after checking that they are whole.

    A file outside the model's folder is refused, since its bytes would end up in a public attachment.
    """
    needed = dict.fromkeys(context_files(model), 0)
    for tensor in filter(is_external, tensors_in(model)):
        try:
            location, offset, length = extent_of(tensor)
            if min(offset, length) < 0:
                raise ValueError
        except ValueError:
            raise BadInputError(f"The external data of tensor {tensor.name!r} has a bad offset or length.") from None
        needed[location] = max(needed.get(location, 0), offset + length)
    for location, end in needed.items():
        file, written = path.parent / location, PureWindowsPath(location)
        escapes = bool(written.anchor) or ".." in written.parts or "\0" in location
        if not escapes and not file.is_file():
            raise BadInputError(f"The external data file {location!r} is missing. Put it beside {path}.")
        # A Hugging Face cache links the model and its data into one folder of blobs.
        if escapes or not (
            file.resolve().is_relative_to(path.parent.resolve())
            or (file.is_symlink() and _link_target_folder(file) == _link_target_folder(path))
        ):
            raise BadInputError(
                f"The external data {location!r} lies outside the model's folder, and would end up in the repro. "
                "If it belongs to the model, copy it beside the model and name it relative to that folder."
            )
        if file.stat().st_size < end:
            with file.open("rb") as start:
                _refuse_lfs_pointer(file, start.read(64))
            raise BadInputError(f"{file} is truncated: the model needs {end:,} bytes of it. Download it again.")
    return list(needed)


def save_given_model(model: ModelProto, folder: Path) -> Path:
    """Writes a model that the API's caller holds in memory into a new folder, and returns its path."""
    if any(map(is_external, tensors_in(model))) or context_files(model):
        raise BadInputError("The ModelProto refers to external data. Give the model's path, or load it with its data.")
    folder.mkdir()
    if is_too_large(model):
        repack(model := copy_of(model), folder, folder / "model.onnx.data")
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def load_model(path: Path, scratch: Path, weights: str = WEIGHTS_FILE) -> LoadedModel:
    """Reads a model, moves its large tensors into the file `weights` in `scratch`, and sorts its nodes."""
    model = read_model(path)
    files, has_external_data = external_files(model, path), any(map(is_external, tensors_in(model)))
    _take_context_files(model, path.parent, scratch)
    repack(model, path.parent, scratch / weights)
    has_linked_data = any((path.parent / name).is_symlink() for name in files)
    return LoadedModel(_compacted_and_sorted(model), has_linked_data, has_external_data)


def read_outline(path: Path) -> ModelProto:
    """Reads a model without its weights, and sorts its nodes. It can be looked at, and not run."""
    model = read_model(path)
    external_files(model, path)
    drop_weights(model, path.parent)
    return _compacted_and_sorted(model)


def _compacted_and_sorted(model: ModelProto) -> ModelProto:
    """Returns a sorted copy. A protobuf message frees its memory only as a whole, so this releases the weights."""
    model = ModelProto.FromString(model.SerializeToString())
    for graph in graphs_in(model.graph):
        sort_nodes(graph)
    return model


def _take_context_files(model: ModelProto, folder: Path, scratch: Path) -> None:
    """Copies the context files into `scratch` under neutral, unique names, and points the model at the copies."""
    names = {}
    for name in context_files(model):
        suffix = Path(name).suffix.lower()
        names[name] = (
            f"context.{short_digest(folder / name)}{suffix if re.fullmatch(r'[.][a-z]{1,8}', suffix) else '.bin'}"
        )
        shutil.copyfile(folder / name, scratch / names[name])
    for attribute in context_names(model):
        attribute.s = names[attribute.s.decode(errors="replace")].encode()


@dataclass(frozen=True)
class _Extent:
    nodes: int = 0
    nesting: int = 0  # of bodies
    call_depth: int = 0


def _refuse_past_limits(path: Path, model: ModelProto) -> None:
    """Refuses a model that is too deep or too large to walk, or has a recursive function or damaged names.

    The nodes of a local function count once for each call.
    """
    functions, known = functions_of(model), dict[FunctionKey, _Extent]()

    def refuse_if(is_past: bool, problem: str) -> None:
        if is_past:
            raise BadInputError(f"{path} {problem}, which is the limit.")

    def check(extent: _Extent) -> _Extent:
        refuse_if(extent.nesting > MAX_NESTING, f"nests subgraphs more than {MAX_NESTING} deep")
        refuse_if(extent.call_depth > MAX_CALL_DEPTH, f"nests calls of functions more than {MAX_CALL_DEPTH} deep")
        refuse_if(extent.nodes > MAX_NODES, f"has more than {MAX_NODES:,} nodes")
        return extent

    def of_function(key: FunctionKey, callers: tuple[FunctionKey, ...], nesting: int) -> _Extent:
        if key in callers:
            raise BadInputError(f"{path} has a function, {key[1]!r}, that calls itself. ONNX does not allow that.")
        if key not in known:
            known[key] = of_nodes(functions[key].node, (*callers, key), nesting)
        return known[key]

    def of_nodes(nodes: Iterable[NodeProto], callers: tuple[FunctionKey, ...], nesting: int) -> _Extent:
        check(_Extent(0, nesting, len(callers)))
        count = deepest = longest = 0
        for node in nodes:
            if any(isinstance(name, bytes) for name in (node.name, node.op_type, *node.input, *node.output)):
                raise BadInputError(f"{path} has names that are not UTF-8, so it is damaged. Export it again.")
            count += 1
            for body in bodies_of(node):
                inner = of_nodes(body.node, callers, nesting + 1)
                count += inner.nodes
                deepest, longest = max(deepest, inner.nesting + 1), max(longest, inner.call_depth)
            if functions and callee_of(node) in functions:
                inner = of_function(callee_of(node), callers, nesting)
                count += inner.nodes
                deepest, longest = max(deepest, inner.nesting), max(longest, inner.call_depth + 1)
        return check(_Extent(count, deepest, longest))

    of_nodes(model.graph.node, (), 0)
    for key in functions:  # those that nothing calls are walked too
        of_function(key, (), 0)
