"""Checks the user's inputs against the model, and generates those that are missing."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import ModelProto, ValueInfoProto

from bisect_ort.errors import BadInputError, require_known
from bisect_ort.graph.case import Array, Feed, Feeds, Value
from bisect_ort.graph.types import allows_shape, describe_type, dtype_of, is_float, is_sequence, shape_of
from bisect_ort.graph.walk import required_inputs
from bisect_ort.inputs.files import Run, read_runs
from bisect_ort.inputs.generate import Steering, generate_inputs
from bisect_ort.inputs.maker import Maker
from bisect_ort.settings.options import InputSource

SHAPES_SHOWN = 6


@dataclass(frozen=True)
class Inputs:
    """The complete inputs of every run, and the names of those that were generated."""

    runs: list[Feeds]
    generated: list[str]
    expected: list[Feeds]  # for each run, the outputs that its test data holds
    makers: Sequence[Maker] = ()  # for each run


def gather_inputs(
    model: ModelProto, sources: Sequence[InputSource], steering: Steering, notice: Callable[[str], None]
) -> Inputs:
    """Reads the user's inputs, converts them to the model's types, and generates the missing ones."""
    declared = {value.name: value for value in model.graph.input}
    _check_steering(declared, steering)
    runs: list[Feeds] = []
    expected: list[Feeds] = []
    makers: list[Maker] = []
    for raw, outputs in read_runs(model, sources, notice) or [Run({}, {})]:
        expected.append({name: Feed.of(value) for name, value in outputs.items()})
        for name in raw:
            require_known(name, declared, "The model has no input")
        given = {name: _conform(value, declared[name], notice) for name, value in raw.items()}
        missing = [value for value in required_inputs(model) if value.name not in given]
        values = given | generate_inputs(model, missing, steering, given)
        runs.append({name: Feed.of(values[name]) for name in declared if name in values})
        makers.append(Maker(model, steering, given, runs[-1]))
    generated = list(dict.fromkeys(name for maker in makers for name in maker.generated))
    if generated:
        shapes = describe_shapes(runs[-1], generated)
        notice(f"Generated inputs (seed {steering.seed}): {shapes}. Real ones, with --inputs, are more telling.")
    return Inputs(runs, generated, expected, makers)


def describe_shapes(feeds: Feeds, names: Iterable[str]) -> str:
    shapes = [f"{name} {list(feeds[name].shape or [])}" for name in names]
    return ", ".join(
        shapes if len(shapes) <= SHAPES_SHOWN else [*shapes[:SHAPES_SHOWN], f"and {len(shapes) - SHAPES_SHOWN} more"]
    )


def _check_steering(declared: dict[str, ValueInfoProto], steering: Steering) -> None:
    named = {size for value in declared.values() for size in shape_of(value.type) or [] if isinstance(size, str)}
    for name in steering.dimensions:
        require_known(name, sorted(named), "The model has no dynamic dimension")
    for name, shape in steering.shapes.items():
        require_known(name, declared, "The model has no input")
        _require_fit(declared[name], tuple(shape))


def _require_fit(value: ValueInfoProto, shape: tuple[int, ...]) -> None:
    if not allows_shape(value.type, shape):
        raise BadInputError(
            f"Input {value.name!r} has shape {list(shape)}, but the model takes {describe_type(value.type)}."
        )


def _conform(raw: Any, value: ValueInfoProto, notice: Callable[[str], None]) -> Value:
    """Converts what the user gave to the input's declared type, and checks its shape."""
    if raw is None and value.type.HasField("optional_type"):
        return None
    if is_sequence(value.type):
        if not isinstance(raw, list | tuple | np.ndarray) or getattr(raw, "ndim", 1) == 0:
            raise BadInputError(f"Input {value.name!r} must be a sequence of tensors.")
        return [_convert(item, value, notice) for item in raw]
    array = _convert(raw, value, notice)
    declared = shape_of(value.type)
    if array.size == 0 and declared and not isinstance(raw, np.ndarray):  # nested lists stop at the first 0
        array = array.reshape(array.shape + tuple(s if isinstance(s, int) else 1 for s in declared[array.ndim :]))
    _require_fit(value, array.shape)
    return array


def _convert(raw: Any, value: ValueInfoProto, notice: Callable[[str], None]) -> Array:
    wanted = dtype_of(value.type)
    try:
        array = np.asarray(raw)
    except (ValueError, RecursionError) as error:
        raise BadInputError(f"Input {value.name!r} is not a tensor: its rows differ in length or depth.") from error
    if wanted is None:
        raise BadInputError(f"Input {value.name!r} is not a tensor or a sequence of tensors, so it cannot be fed.")
    if wanted.kind == "O" and (array.size == 0 or all(isinstance(item, str | bytes) for item in array.flat)):
        texts = [item.decode("utf-8", "replace") if isinstance(item, bytes) else str(item) for item in array.flat]
        return np.array(texts, object).reshape(array.shape)
    if array.dtype == wanted and wanted.kind != "O":
        return array
    if array.dtype.name == f"void{8 * wanted.itemsize}":  # how numpy stores bfloat16
        return array.view(wanted)
    converted = _convert_safely(array, wanted)
    if converted is None:
        holds = {"U": "text", "S": "text", "O": "nulls or mixed types"}.get(array.dtype.kind, array.dtype.name)
        raise BadInputError(
            f"Input {value.name!r} holds {holds}, and its values do not all fit the model's "
            f"{describe_type(value.type)}. Convert it yourself."
        )
    if isinstance(raw, np.ndarray) and array.dtype.name != wanted.name:  # else only the order of its bytes changed
        notice(f"Converted input {value.name!r} from {array.dtype.name} to {wanted.name}.")
    return converted


def _convert_safely(array: Array, wanted: np.dtype[Any]) -> Array | None:
    """Converts an array, or returns None if a value would overflow or an integer would change. Floats may round."""
    if wanted.kind == "O" or array.dtype.kind in "OSUcmM" or array.dtype.name.startswith("void"):
        return None
    with np.errstate(all="ignore"):
        converted = array.astype(wanted)
        if is_float(array.dtype) and is_float(wanted):
            is_safe = np.array_equal(np.isfinite(array), np.isfinite(converted))
        else:
            is_safe = np.array_equal(converted.astype(array.dtype), array) and np.array_equal(converted < 0, array < 0)
    return converted if is_safe else None
