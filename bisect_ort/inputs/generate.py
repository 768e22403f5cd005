"""Generates seeded values for inputs, and a first guess at their sizes.

The first guess must not change between releases: a journal is resumed only with the inputs that it was written with.
"""

import math
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import ModelProto, TypeProto, ValueInfoProto

from bisect_ort.errors import BadInputError
from bisect_ort.graph.case import Array, Value
from bisect_ort.graph.types import Dimension, dtype_of, is_float, is_sequence, shape_of, types_in
from bisect_ort.graph.walk import nodes_in

MAX_GENERATED_BYTES = 2 * 1024**3
SEQUENCE_LENGTH, IMAGE_SIDE, AUDIO_SAMPLES, LARGEST_INDEX = 16, 64, 16000, 100
PASS_VALUES_ON = {"Cast", "Reshape", "Squeeze", "Unsqueeze", "Identity", "Flatten", "Transpose", "Expand", "Slice"}


class CannotGenerateError(BadInputError):
    """An input cannot be generated. That is reported only if the model does not already fail to load."""


@dataclass(frozen=True)
class Steering:
    """The user's settings for generated inputs: --shape, --dim, --seed and --free-dim."""

    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    dimensions: Mapping[str, int] = field(default_factory=dict)
    seed: int = 0
    overrides: Mapping[str, int] = field(default_factory=dict)  # from --free-dim; the model need not have them


def generate_inputs(
    model: ModelProto, wanted: Sequence[ValueInfoProto], steering: Steering, given: Mapping[str, Value]
) -> dict[str, Value]:
    """Generates a value for each of the `wanted` inputs.

    A named dimension has one size everywhere: the one that the user set, else that of a given shape, else a guess.
    """
    sizes: dict[str, int] = {}
    for value in model.graph.input:
        array = given.get(value.name)
        actual = array.shape if isinstance(array, np.ndarray) else steering.shapes.get(value.name, ())
        sizes |= {d: size for d, size in zip(shape_of(value.type) or [], actual, strict=False) if isinstance(d, str)}
    sizes |= {**steering.overrides, **steering.dimensions}
    shapes = {
        value.name: tuple(steering.shapes[value.name]) if value.name in steering.shapes else _shape(value, sizes)
        for value in wanted
    }
    limits = _index_limits(model) if wanted else {}
    lengths = [shape[1] for shape in shapes.values() if len(shape) > 1]
    values: dict[str, Value] = {}
    for value in wanted:
        random = np.random.default_rng([steering.seed, zlib.crc32(value.name.encode())])
        array = _array(value, shapes[value.name], random, limits.get(value.name), min(lengths, default=1))
        values[value.name] = [array, array.copy()] if is_sequence(value.type) else array
    return values


def stand_in(name: str, value_type: TypeProto) -> Value:
    """Makes up a value of this type, for a cut whose real value cannot be computed."""
    value = ValueInfoProto(name=name, type=value_type)
    shape = tuple(size if isinstance(size, int) else 1 for size in shape_of(value_type) or [])
    array = _array(value, shape, np.random.default_rng(0), 1, 1)
    return [array] if is_sequence(value_type) else array


def _shape(value: ValueInfoProto, sizes: dict[str, int]) -> tuple[int, ...]:
    declared: list[Dimension] | None = shape_of(value.type)
    if declared is None:
        return (1,)
    shape = []
    for axis, dimension in enumerate(declared):
        if isinstance(dimension, int):
            shape.append(dimension)
        else:
            guess = _guess_size((dimension or "").lower(), axis, len(declared))
            shape.append(sizes.setdefault(dimension, guess) if dimension else guess)
    return tuple(shape)


def _guess_size(name: str, axis: int, rank: int) -> int:
    if "batch" in name or (axis == 0 and rank > 1 and "seq" not in name):
        return 1
    if "past" in name and "+" not in name:
        return 0
    if "sample" in name:
        return AUDIO_SAMPLES
    if "channel" in name or (rank == 4 and axis == 1 and not name):
        return 3
    return IMAGE_SIDE if re.search("height|width", name) or (rank >= 4 and "seq" not in name) else SEQUENCE_LENGTH


def _index_limits(model: ModelProto) -> dict[str, int]:
    """Returns, for each value that is used as an index, the size of the smallest table that it indexes."""
    types, limits = types_in(model), dict[str, int]()
    for node in reversed(list(nodes_in(model.graph))):
        found: dict[str, Dimension] = {}
        if node.op_type.startswith(("Gather", "Scatter")) and len(node.input) > 1 and node.input[0] in types:
            axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 0)
            table = shape_of(types[node.input[0]]) or []
            found[node.input[1]] = table[axis] if -len(table) <= axis < len(table) else None
        elif node.op_type in PASS_VALUES_ON and node.input and node.output:
            found[node.input[0]] = limits.get(node.output[0])
        limits |= {name: min(size, limits.get(name, size)) for name, size in found.items() if isinstance(size, int)}
    return limits


def _array(
    value: ValueInfoProto, shape: tuple[int, ...], random: np.random.Generator, limit: int | None, length: int
) -> Array:
    """Generates an array whose values suit the input's name and type.

    `limit` bounds an index, and `length` is the value for an input that holds lengths.
    """
    name, dtype = value.name.lower(), dtype_of(value.type)
    if dtype is None:
        raise CannotGenerateError(
            f"Input {value.name!r} is not a tensor or a sequence of tensors, so it cannot be fed."
        )
    if math.prod(shape) * dtype.itemsize > MAX_GENERATED_BYTES:
        raise CannotGenerateError(
            f"Input {value.name!r} would be over 2 GB at shape {list(shape)}. Give it with --inputs."
        )
    result: Any
    if dtype.kind == "O":
        result = random.choice(["the", "quick", "brown", "fox"], shape)
    elif "mask" in name:
        result = np.ones(shape)
    elif dtype.kind == "b":
        result = np.zeros(shape) if "cache" in name else random.integers(0, 2, shape)
    elif is_float(dtype):
        is_setting = re.search("scale|speed|temperature|std|var", name)
        result = random.uniform(0.5, 1, shape) if is_setting else random.standard_normal(shape, np.float32)
    elif re.search("len(gth)?s?$", name):
        result = np.full(shape, length)
    elif "position" in name and shape:
        result = np.broadcast_to(np.arange(shape[-1]) % (limit or LARGEST_INDEX), shape)
    elif limit is None and re.search("^sr$|sampl.*rate", name):
        result = np.full(shape, AUDIO_SAMPLES)
    else:
        usual = LARGEST_INDEX if dtype.itemsize == 1 or re.search("input_ids|tokens", name) else 2
        result = random.integers(0, max(1, min(limit or usual, LARGEST_INDEX)), shape)
    return np.asarray(result).astype(dtype)
