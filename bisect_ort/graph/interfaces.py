"""Describes how the inputs and outputs of two models differ for their callers."""

from collections.abc import Iterator, Sequence

from onnx import ModelProto, ValueInfoProto

from bisect_ort.graph.types import describe_type
from bisect_ort.graph.walk import required_inputs
from bisect_ort.units import listed

_MOST_NAMED = 5


def interface_changes(before: ModelProto, after: ModelProto) -> list[str]:
    """Lists the differences, each as the rest of a sentence that starts "The later model"."""
    outputs = _changes("output", list(before.graph.output), list(after.graph.output))
    return [*_changes("input", _inputs(before), _inputs(after)), *outputs]


def _inputs(model: ModelProto) -> Sequence[ValueInfoProto]:
    """Returns the inputs that a caller can feed, including those with a default.

    Before IR version 4, every weight had to be listed as an input, and none could be fed.
    """
    return required_inputs(model) if model.ir_version < 4 else list(model.graph.input)


def _changes(kind: str, before: Sequence[ValueInfoProto], after: Sequence[ValueInfoProto]) -> Iterator[str]:
    old, new = ({value.name: describe_type(value.type) for value in values} for values in (before, after))
    if gone := [repr(name) for name in old if name not in new]:
        yield f"no longer has the {_named(kind, gone)}"
    if added := [repr(name) for name in new if name not in old]:
        yield f"has the new {_named(kind, added)}"
    kept = [name for name in old if name in new]
    if retyped := [f"{name!r} as {new[name]} (it was {old[name]})" for name in kept if new[name] != old[name]]:
        yield f"declares the {_named(kind, retyped)}"
    if kept != [name for name in new if name in old]:
        yield f"has its {kind}s in another order"


def _named(kind: str, items: list[str]) -> str:
    some = items if len(items) <= _MOST_NAMED else [*items[:_MOST_NAMED], f"{len(items) - _MOST_NAMED:,} more"]
    return f"{kind}{'s' * (len(items) > 1)} {listed(some)}"
