"""Decides which of the user's arrays is which input, and tells the user unless the names agree."""

import difflib
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, ValueInfoProto

from bisect_ort.errors import BadInputError, require_known
from bisect_ort.graph.types import allows_shape, dtype_of
from bisect_ort.graph.walk import required_inputs
from bisect_ort.units import listed

Values = dict[str, Any]
Notice = Callable[[str], None]
_NUMBERED = re.compile(r"(?:arr_|input_?)?([0-9]{1,9})")
_MOST_INPUTS_TO_PLACE = 16


def by_name(model: ModelProto, arrays: Mapping[str, Any], source: str, notice: Notice) -> Values:
    """Returns the arrays of one file or table under the names of their inputs. Surplus arrays are left out."""
    names, required = [value.name for value in model.graph.input], required_inputs(model)
    matched = {key: name for key in arrays if (name := _input_called(key, names))}
    if not matched and arrays and all(_NUMBERED.fullmatch(key) for key in arrays):
        return _in_order(required, arrays, source, notice)
    if not matched and len(arrays) == len(required) == 1:
        matched = {next(iter(arrays)): required[0].name}
    if len(set(matched.values())) < len(matched):
        raise BadInputError(f"{source} gives one input under two names: {listed([repr(key) for key in matched])}.")
    missing = [value.name for value in required if value.name not in matched.values()]
    extra = [key for key in arrays if key not in matched]
    for key in extra:
        if not matched:
            require_known(key, names, "The model has no input")
        if meant := _misspelt(key, missing):
            raise BadInputError(
                f"The model has no input {key!r}. Did you mean {meant!r}? If not, remove it from {source}."
            )
    if renamed := [f"{key!r} as {name!r}" for key, name in matched.items() if key != name]:
        notice(f"From {source}, took {listed(renamed)}.")
    if extra:
        notice(f"Ignored {listed([repr(key) for key in extra])} in {source}: the model has no such input.")
    return {name: arrays[key] for key, name in matched.items()}


def _input_called(key: str, names: Sequence[str]) -> str | None:
    """Returns the input that `key` names, with or without TensorFlow's `:0`, which no Windows file name can hold."""
    return next((name for name in (key, f"{key}:0", key.removesuffix(":0")) if name in names), None)


def _misspelt(key: str, missing: Sequence[str]) -> str | None:
    """Returns the missing input that `key` was probably meant to name, if any.

    To ignore that array and generate the input would test nothing of the user's data.
    """
    close = difflib.get_close_matches(key.lower(), [name.lower() for name in missing], 1)
    is_part = (name for name in missing if key.lower() in re.split(r"[\W_]", name.lower()))
    return next((name for name in missing if [name.lower()] == close), next(is_part, None))


def _in_order(required: Sequence[ValueInfoProto], arrays: Mapping[str, Any], source: str, notice: Notice) -> Values:
    """Matches numbered arrays, such as numpy's `arr_0`, with the inputs by position."""
    numbers = {key: int(re.sub(r"\D", "", key)) for key in arrays}
    keys = sorted(arrays, key=numbers.__getitem__)
    if len(keys) >= len(required):
        chosen = list(required)
    else:
        chosen = _only_way_to_place([arrays[key] for key in keys], required, source)
    taken = [f"{key} as {value.name!r}" for key, value in zip(keys, chosen, strict=False)]
    notice(f"From {source}, by position, took {listed(taken)}.")
    if extra := keys[len(chosen) :]:
        notice(f"Ignored {listed(extra)} in {source}: the model has no further input.")
    return {value.name: arrays[key] for key, value in zip(keys, chosen, strict=False)}


def _only_way_to_place(arrays: list[Any], required: Sequence[ValueInfoProto], source: str) -> list[ValueInfoProto]:
    """Returns the inputs for fewer arrays than the model takes, if their order, shapes and types allow one choice."""
    choices = itertools.combinations(required[:_MOST_INPUTS_TO_PLACE], len(arrays))
    ways = [way for way in choices if all(map(_could_be, arrays, way))]
    if len(ways) != 1:
        why = "they could be more than one choice of its inputs" if ways else "their shapes and types fit none"
        names = listed([repr(value.name) for value in required[:8]])
        raise BadInputError(
            f"{source} holds fewer unnamed arrays than the model has inputs, and {why}. "
            f"Save them under the names {names}."
        )
    return list(ways[0])


def _could_be(array: Any, value: ValueInfoProto) -> bool:
    wanted = dtype_of(value.type)
    if not isinstance(array, np.ndarray) or wanted is None:
        return True
    is_fraction_for_integer = array.dtype.kind == "f" and wanted.kind in "iub"
    return allows_shape(value.type, array.shape) and not is_fraction_for_integer
