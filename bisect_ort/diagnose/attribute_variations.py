"""Variations that give an attribute another value, for one that has no default or fails with its default too."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

from onnx import AttributeProto, NodeProto, helper

from bisect_ort.diagnose.variations import Variation, Variations, computed_on, reshaped
from bisect_ort.graph.attributes import attribute_of, attribute_text
from bisect_ort.graph.case import Case
from bisect_ort.graph.opsets import schema_of
from bisect_ort.graph.walk import all_nodes, is_constant, is_op, keep_items

# The values of attributes that name a mode. An operator has those that its definition mentions.
_MODES = {
    "mode": ("nearest", "linear", "bilinear", "cubic", "constant", "edge", "reflect", "avg", "max", "DCR", "CRD"),
    "coordinate_transformation_mode": ("half_pixel", "asymmetric", "align_corners", "output_half_pixel"),
    "nearest_mode": ("floor", "round_prefer_floor"),
    "padding_mode": ("zeros", "border"),
    "auto_pad": ("VALID", "SAME_UPPER"),
    "direction": ("forward", "reverse", "LEFT", "RIGHT"),
    "reduction": ("none", "add", "sum", "mean"),
    "approximate": ("none", "tanh"),
    "activation": ("Relu", "Tanh"),
}
_NAMES_OF_TYPES = re.compile("^to$|type$|precision$")
_LENGTHS = ("output_height", "output_width")  # with 0 the result is empty, and so never wrong
_LARGE_EPSILON = 0.01


def with_other_attributes(case: Case) -> Variations:
    """Changes one attribute at a time, those that are given first. Each gets one value before any gets a second."""
    rank = max((len(tensor.shape) for tensor in computed_on(case)), default=0)
    changes = [
        [(position, attribute, value) for value in _other_values(attribute, description, rank)]
        for position, node in enumerate(all_nodes(case.model))
        for attribute, description in _attributes_in_force(node, case)
    ]
    for position, attribute, value in filter(None, itertools.chain(*itertools.zip_longest(*changes))):
        other = helper.make_attribute(attribute.name, value)
        if attribute_text(other) != attribute_text(attribute):
            model = case.draft()
            _replace(node := list(all_nodes(model))[position], other)
            failing, passing = f"with {attribute_text(attribute)}", f"with {attribute_text(other)}"
            varied = reshaped(case.with_model(model), {})
            yield Variation(f"attribute:{attribute.name}", varied, failing, passing, node.op_type)


def with_exchanged_axes(case: Case) -> Variations:
    """Exchanges the batch and time axes of a ReverseSequence, of which neither can change alone."""
    for position, node in enumerate(case.model.graph.node):
        if is_op(node, "ReverseSequence") and any(tensor.name == node.input[0] for tensor in computed_on(case)):
            (batch,), model = attribute_of(node, "batch_axis", [1]), case.draft()
            for name, axis in (("batch_axis", 1 - batch), ("time_axis", batch)):
                _replace(model.graph.node[position], helper.make_attribute(name, axis))
            varied = reshaped(case.with_model(model), {node.input[0]: lambda array: array.swapaxes(0, 1)})
            failing, passing = f"with batch_axis={batch}", f"with batch_axis={1 - batch}"
            yield Variation("attribute:batch_axis", varied, failing, passing, node.op_type)


def _replace(node: NodeProto, attribute: AttributeProto) -> None:
    keep_items(node.attribute, lambda each: each.name != attribute.name)
    node.attribute.append(attribute)


def _attributes_in_force(node: NodeProto, case: Case) -> Iterator[tuple[AttributeProto, str]]:
    """Yields the attributes of a node and then the defaults of its others, each with its description, if it has one."""
    defined = schema.attributes if (schema := schema_of(node, case.model)) else {}
    given = {each.name: each for each in node.attribute}
    defaults = {name: defined[name].default_value for name in sorted(defined.keys() - given.keys())}
    for name, attribute in () if is_constant(node) else (given | defaults).items():
        if not (attribute.ref_attr_name or _NAMES_OF_TYPES.search(name)):
            yield attribute, defined[name].description if name in defined else ""


def _other_values(attribute: AttributeProto, description: str, rank: int) -> list[Any]:
    """Returns values that may suit an attribute. The reference has to tell which of them do."""
    name, items = attribute.name, list(attribute.ints)
    if attribute.type == AttributeProto.STRING:
        modes = [each for each in _MODES.get(name, ()) if not description or re.search(rf"\b{each}\b", description)]
        return [each for each in modes if each.encode() != attribute.s]
    if attribute.type == AttributeProto.FLOAT:
        return [_LARGE_EPSILON if name == "epsilon" else 0.5 if attribute.f == 1 else 1.0]
    if attribute.type == AttributeProto.INT and name == "axis":
        counted = attribute.i % rank if rank else 0
        return [axis for axis in dict.fromkeys((counted, rank - 1, 0, 1)) if axis != attribute.i and 0 <= axis < rank]
    if attribute.type == AttributeProto.INT:
        return {0: [1], 1: [2] if name in _LENGTHS else [0, 2]}.get(attribute.i, [1, attribute.i // 2, attribute.i * 2])
    if not items:
        return []
    if name == "perm":
        return [sorted(items)[::-1], [*sorted(items)[:-2], *sorted(items)[:-3:-1]]]
    if name == "axes":
        return [axes for axes in ([rank - 1], [0], list(range(rank))) if rank]
    return [[max(items)] * len(items), [1] * len(items), [item + 1 for item in items]]
