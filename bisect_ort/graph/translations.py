"""Spells a node as an older opset does, where ONNX has only renamed a value, or moved an attribute to an input."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from onnx import ModelProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper

from bisect_ort.graph.attributes import attribute_of
from bisect_ort.graph.operator_groups import REDUCTIONS
from bisect_ort.graph.types import Dimension, shape_of
from bisect_ort.graph.walk import defined_in, graphs_in, is_constant, keep_items, nodes_in

Types = Callable[[], Mapping[str, TypeProto]]  # the proved types of a model's values; most nodes do not need them
Integers = Mapping[str, list[int]]  # the constants that could be axes or sizes, by name
_MOST_INTEGERS = 1024
_OLD_SAMPLING_MODES = {b"linear": "bilinear", b"cubic": "bicubic", b"nearest": "nearest"}


@dataclass(frozen=True)
class Known:
    """What is known of the values that a node reads."""

    integers: Integers
    types: Types | None  # None if the node only has to show where it would run, so that shapes need no proof

    def shape_of(self, name: str) -> list[Dimension]:
        return shape_of(self.types().get(name, TypeProto())) or [] if self.types else []


def integers_given_by(nodes: Iterable[NodeProto]) -> dict[str, list[int]]:
    """Returns the short lists of int64 that the Constants among these nodes give."""
    found = {}
    for node in filter(is_constant, nodes):
        for each in (each for each in node.attribute if not each.ref_attr_name):
            if each.name in ("value_int", "value_ints"):
                found[node.output[0]] = list(each.ints) if each.name == "value_ints" else [each.i]
            elif (integers := _integers_in(each.t)) is not None:
                found[node.output[0]] = integers
    return found


def integers_stored_in(model: ModelProto) -> dict[str, list[int]]:
    """Returns the short lists of int64 in a model's graph. A name that two bodies define, or an input, is left out."""
    graphs = list(graphs_in(model.graph))
    stored = {tensor.name: _integers_in(tensor) for graph in graphs for tensor in graph.initializer}
    definitions = Counter(name for graph in graphs for name in defined_in(graph))
    definitions.update(value.name for graph in graphs for value in graph.input)
    found = {**stored, **integers_given_by(nodes_in(model.graph))}
    return {name: integers for name, integers in found.items() if integers is not None and definitions[name] == 1}


def _integers_in(tensor: TensorProto) -> list[int] | None:
    if tensor.data_type != TensorProto.INT64 or tensor.external_data or math.prod(tensor.dims) > _MOST_INTEGERS:
        return None
    try:
        return list(numpy_helper.to_array(tensor).ravel().tolist())
    except ValueError:  # a malformed tensor may be the very fault
        return None


def translate(node: NodeProto, current: int, wanted: int, known: Known) -> bool:
    """Edits a node for each such revision between two opsets, and returns whether it can be spelled the old way."""
    steps = [step for opset, step in TRANSLATIONS.get(node.op_type, {}).items() if wanted < opset <= current]
    is_open = any(each.ref_attr_name for each in node.attribute)  # the caller of its function sets that
    return all(not is_open and step(node, known) for step in steps)


def _set(node: NodeProto, name: str, value: Any) -> None:
    """Gives a node an attribute, or removes it for None."""
    keep_items(node.attribute, lambda each: each.name != name)
    if value is not None:
        node.attribute.append(helper.make_attribute(name, value))


def _text_of(node: NodeProto, name: str, default: bytes) -> bytes:
    return next((each.s for each in node.attribute if each.name == name), default)


def _second_input_as_attribute(name: str, node: NodeProto, known: Known) -> bool:
    if any(node.input[1:]):
        if not (integers := known.integers.get(node.input[1])):  # an empty list is not the same as none
            return False
        _set(node, name, integers)
        _set(node, "noop_with_empty_axes", None)
    del node.input[1:]
    return True


def _transform_with_axis_attribute(node: NodeProto, known: Known) -> bool:
    axis = known.integers.get(node.input[2], []) if any(node.input[2:]) else [-2]
    if len(axis) != 1:
        return False
    _set(node, "axis", axis[0])
    del node.input[2 if any(node.input[1:2]) else 1 :]
    return True


def _sampling_with_old_mode(node: NodeProto, known: Known) -> bool:
    """The old GridSample takes only images."""
    mode = _OLD_SAMPLING_MODES.get(_text_of(node, "mode", b"linear"))
    _set(node, "mode", mode)
    return bool(mode) and (not known.types or any(len(known.shape_of(name)) == 4 for name in node.input))


def _boxes_without_a_shift(node: NodeProto, known: Known) -> bool:
    is_as_before = _text_of(node, "coordinate_transformation_mode", b"half_pixel") == b"output_half_pixel"
    _set(node, "coordinate_transformation_mode", None)
    return is_as_before


def _split_without_a_count(node: NodeProto, known: Known) -> bool:
    """The old Split makes equal parts, and has no shorter last one."""
    if not attribute_of(node, "num_outputs", []):
        return True
    _set(node, "num_outputs", None)
    shape, (axis,) = known.shape_of(node.input[0]), attribute_of(node, "axis", [0])
    size = shape[axis] if -len(shape) <= axis < len(shape) else None
    return not known.types or (isinstance(size, int) and size % len(node.output) == 0)


_axes_as_attribute = partial(_second_input_as_attribute, "axes")
# By operator, the opsets that brought a new spelling, the newest first, each with the step that undoes it.
TRANSLATIONS: dict[str, dict[int, Callable[[NodeProto, Known], bool]]] = {
    **{reduction: {18: _axes_as_attribute} for reduction in REDUCTIONS},
    **{operator: {13: _axes_as_attribute} for operator in ("ReduceSum", "Squeeze", "Unsqueeze")},
    "Split": {18: _split_without_a_count, 13: partial(_second_input_as_attribute, "split")},
    "DFT": {20: _transform_with_axis_attribute},
    "GridSample": {20: _sampling_with_old_mode},
    "RoiAlign": {16: _boxes_without_a_shift},
}
