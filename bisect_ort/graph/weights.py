"""Reads, moves and saves the weights of a model. Large ones are written once, to a file that all slices share."""

import contextlib
import hashlib
import math
import re
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, TensorProto, helper, numpy_helper

from bisect_ort.disk import move, remove
from bisect_ort.graph.contexts import copy_context_files
from bisect_ort.graph.walk import copy_of, tensors_in

WEIGHTS_FILE = "weights.bin"
# ORT reads shape-like tensors while it loads the graph, and needs them inline for that.
INLINE_BELOW = 1024
ALIGNMENT = 4096
PROTOBUF_LIMIT = 2**31 - 2**24
_CHUNK = 8 * 1024**2


def is_external(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def bits_per_element(data_type: int) -> int:
    name = TensorProto.DataType.Name(data_type) if data_type in TensorProto.DataType.values() else ""
    for prefix, bits in {"INT4": 4, "FLOAT4": 4, "INT2": 2, "FLOAT6": 6}.items():
        if name.removeprefix("U").startswith(prefix):
            return bits
    with contextlib.suppress(KeyError):
        return 8 * helper.tensor_dtype_to_np_dtype(data_type).itemsize
    return 8


def byte_size(tensor: TensorProto) -> int:
    """Returns the size of a tensor's data from its shape and type, without reading it."""
    return -(-max(0, math.prod(tensor.dims)) * bits_per_element(tensor.data_type) // 8)


def extent_of(tensor: TensorProto) -> tuple[str, int, int]:
    """Returns the file, the offset and the length of an external tensor."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    return entries.get("location", ""), int(entries.get("offset", 0)), int(entries.get("length", byte_size(tensor)))


def _point_to(tensor: TensorProto, location: str, offset: int, length: int) -> None:
    tensor.ClearField("raw_data")
    del tensor.external_data[:]
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))


def _inline(tensor: TensorProto, folder: Path) -> None:
    location, offset, length = extent_of(tensor)
    with (folder / location).open("rb") as source:
        source.seek(offset)
        tensor.raw_data = source.read(length)
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")


def _copy_bytes(tensor: TensorProto, folder: Path, destination: BinaryIO) -> None:
    location, offset, length = extent_of(tensor)
    with (folder / location).open("rb") as source:
        source.seek(offset)
        for done in range(0, length, _CHUNK):
            destination.write(source.read(min(_CHUNK, length - done)))


def repack(model: ModelProto, folder: Path, weights: Path) -> None:
    """Moves the large tensors of `model`, whose external data lies in `folder`, into the file `weights`."""
    shared: dict[tuple[str, int, int], int] = {}
    with weights.open("wb") as file:
        for tensor in tensors_in(model):
            if is_external(tensor) and extent_of(tensor)[2] < INLINE_BELOW:
                _inline(tensor, folder)
            elif is_external(tensor):
                extent = extent_of(tensor)
                if extent not in shared:
                    shared[extent] = _pad(file)
                    _copy_bytes(tensor, folder, file)
                _point_to(tensor, weights.name, shared[extent], extent[2])
            elif byte_size(tensor) >= INLINE_BELOW and (data := _raw_bytes(tensor)):
                offset = _pad(file)
                file.write(data)
                for typed in ("float_data", "int32_data", "int64_data", "double_data", "uint64_data"):
                    tensor.ClearField(typed)
                _point_to(tensor, weights.name, offset, len(data))


def drop_weights(model: ModelProto, folder: Path) -> None:
    """Keeps only the types and shapes of the large tensors of `model`, and takes in its small external ones."""
    for tensor in tensors_in(model):
        if byte_size(tensor) >= INLINE_BELOW:
            tensor.CopyFrom(TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims))
            _point_to(tensor, "", 0, 0)
        elif is_external(tensor):
            _inline(tensor, folder)


def _pad(file: BinaryIO) -> int:
    file.write(bytes(-file.tell() % ALIGNMENT))
    return file.tell()


def _raw_bytes(tensor: TensorProto) -> bytes:
    """Returns a tensor's data as raw bytes, or b"" if it holds strings or is malformed, which may be the fault."""
    data = tensor.raw_data
    if not data and tensor.data_type != TensorProto.STRING:
        with contextlib.suppress(ValueError, TypeError, KeyError):
            data = numpy_helper.from_array(numpy_helper.to_array(tensor)).raw_data
    return data if len(data) == byte_size(tensor) else b""


def inlined(model: ModelProto, folder: Path) -> ModelProto:
    """Returns a copy that holds its external data itself."""
    whole = copy_of(model)
    for tensor in filter(is_external, tensors_in(whole)):
        _inline(tensor, folder)
    return whole


def read_tensor(tensor: TensorProto, folder: Path) -> NDArray[Any]:
    """Returns a tensor as an array. External data is memory-mapped, so only the part that is used gets read."""
    if not is_external(tensor):
        return numpy_helper.to_array(tensor)
    if bits_per_element(tensor.data_type) >= 8:
        location, offset, _ = extent_of(tensor)
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        return np.asarray(np.memmap(folder / location, dtype, "r", offset, tuple(tensor.dims)))
    packed = copy_of(tensor)
    _inline(packed, folder)
    return numpy_helper.to_array(packed)


def save_self_contained(model: ModelProto, folder: Path, path: Path) -> None:
    """Saves a model as one file. Context files lie beside it, and so do the weights if they exceed 2 GB."""
    copy_context_files(model, folder, path.parent)
    if is_too_large(model):
        repack(model := copy_of(model), folder, path.with_name(path.name + ".data"))
        path.write_bytes(model.SerializeToString(deterministic=True))
    else:
        _write_piece_by_piece(model, folder, path)


def save_to_ship(model: ModelProto, folder: Path, path: Path, users_name: str, *, has_external_data: bool) -> None:
    """Saves a model that the user may rename and put into a folder with others.

    A model finds its external weights by their file's name, and takes whatever bytes are there. So that name is the
    user's own plus a digest of the weights: two models called model.onnx, or a fixed one and its original, never mix
    them up.
    """
    if not (has_external_data or is_too_large(model)):
        save_self_contained(model, folder, path)
        return
    copy_context_files(model, folder, path.parent)
    repack(model := copy_of(model), folder, draft := path.with_name(WEIGHTS_FILE))
    if external := list(filter(is_external, tensors_in(model))):  # small tensors lie in the model itself
        plain_name = re.sub(r"\.+", ".", re.sub(r"[^\w.-]", "_", users_name, flags=re.ASCII)).strip(".")[:100]
        move(draft, weights := path.with_name(f"{plain_name}.{short_digest(draft)}.data"))
        for tensor in external:
            _point_to(tensor, weights.name, *extent_of(tensor)[1:])
    remove(draft)  # if it is empty, or had to be copied
    path.write_bytes(model.SerializeToString(deterministic=True))


def short_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:8]


def is_too_large(model: ModelProto) -> bool:
    """Whether a model with its weights inside would exceed protobuf's limit of 2 GB."""
    return sum(map(byte_size, tensors_in(model))) >= PROTOBUF_LIMIT


def _write_piece_by_piece(model: ModelProto, folder: Path, path: Path) -> None:
    """Writes a model as one file, and copies its weights from file to file. Serializing it whole takes three copies.

    A protobuf message is its fields one after the other, so only the lengths must be known beforehand.
    """
    rest = copy_of(model)
    rest.graph.ClearField("initializer")
    rest = inlined(rest, folder)
    graph = rest.graph.SerializeToString(deterministic=True)
    rest.ClearField("graph")
    starts = [(tensor, *_start_of_initializer(tensor)) for tensor in model.graph.initializer]
    with path.open("wb") as file:
        file.write(rest.SerializeToString(deterministic=True))
        length = len(graph) + sum(len(start) + missing for _, start, missing in starts)
        file.write(_field_header(ModelProto.GRAPH_FIELD_NUMBER, length) + graph)
        for tensor, start, _ in starts:
            file.write(start)
            if is_external(tensor):
                _copy_bytes(tensor, folder, file)


def _start_of_initializer(tensor: TensorProto) -> tuple[bytes, int]:
    """Serializes an initializer up to its external data. Also returns the length of that, which must follow."""
    length, data_header = 0, b""
    if is_external(tensor):
        length, tensor = extent_of(tensor)[2], copy_of(tensor)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
        data_header = _field_header(TensorProto.RAW_DATA_FIELD_NUMBER, length)
    start = tensor.SerializeToString(deterministic=True) + data_header
    return _field_header(GraphProto.INITIALIZER_FIELD_NUMBER, len(start) + length) + start, length


def _field_header(number: int, length: int) -> bytes:
    """Returns what comes before the bytes of a field: a tag with protobuf's wire type 2, and the length as a varint."""
    groups = [length >> shift & 0x7F for shift in range(0, max(length.bit_length(), 1), 7)]
    return bytes([number << 3 | 2, *(group | 0x80 for group in groups[:-1]), groups[-1]])
