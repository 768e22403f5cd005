"""Converts a model to another opset where that keeps its meaning, and finds the lowest IR version that holds it."""

import functools

import onnx
from onnx import ModelProto, NodeProto, helper

from bisect_ort.graph.flatten import flattened
from bisect_ort.graph.meanings import Types, has_a_newer_value, means_the_same
from bisect_ort.graph.operator_groups import REDEFINED_IN
from bisect_ort.graph.provable import provable_types, without_claims
from bisect_ort.graph.types import is_valid, tensor_type_of
from bisect_ort.graph.walk import (
    all_nodes,
    copy_of,
    declarations_in,
    is_op,
    keep_items,
    nodes_in,
    opsets_of,
    replace_items,
    tensors_in,
    value_names,
)
from bisect_ort.units import release_of

_IR_WITH_FUNCTIONS, _IR_WITH_OVERLOADS = 9, 10
_FIRST_SOUND_CONVERTER = (1, 24)  # before, onnx changes what Resize, Upsample and Hardmax compute, and can crash
# The last element type that each IR version knows.
_LAST_TYPE_BY_IR = {8: 16, 9: 20, 10: 22, 11: 23, 12: 24, 13: 26}


def opset_of(model: ModelProto) -> int:
    """Returns the model's opset for ONNX's own operators, or zero if it imports none."""
    return opsets_of(model).get("", 0)


def opsets_before_revisions(op_type: str, current: int) -> list[int]:
    """Returns the last opset of each earlier revision of an operator, the newest first.

    Kernels are registered by revision, so a provider may have one for an older opset only.
    """
    if not onnx.defs.has(op_type, current):
        return []
    earlier = onnx.defs.get_schema(op_type, current).since_version - 1
    return [earlier, *opsets_before_revisions(op_type, earlier)] if onnx.defs.has(op_type, earlier) else []


def last_opset_without(op_type: str) -> int:
    """Returns the last opset that lacks an operator, or zero if ONNX has always had it or never has."""
    opsets = range(1, onnx.defs.onnx_opset_version() + 1)
    return next((opset - 1 for opset in opsets if onnx.defs.has(op_type, opset)), 0)


def least_ir_version(model: ModelProto) -> int:
    """Returns the lowest IR version that has all that the model uses. It is never above the model's own."""
    types = {tensor.data_type for tensor in tensors_in(model)}
    types |= {tensor_type_of(value.type).elem_type for value in declarations_in(model.graph)}
    types |= {a.i for node in all_nodes(model) for a in node.attribute if a.name in ("to", "output_dtype")}
    needs = [next((ir for ir, last in _LAST_TYPE_BY_IR.items() if each <= last), model.ir_version) for each in types]
    needs += [_IR_WITH_OVERLOADS if each.overload else _IR_WITH_FUNCTIONS for each in model.functions]
    try:
        needs.append(helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True))
    except ValueError:  # an opset that this release of onnx does not know
        return int(model.ir_version)
    return int(min(max(needs), model.ir_version))


def has_equal_in(node: NodeProto, current: int, wanted: int, types: Types) -> bool:
    """Whether a node can stay as it is in an older opset, as far as its operator, inputs and attributes go."""
    return not is_op(node, node.op_type) or _fit_to_opset(copy_of(node), current, wanted, types)


def _fit_to_opset(node: NodeProto, current: int, wanted: int, types: Types | None) -> bool:
    """Removes the attributes that only spell out a newer default, and returns whether the node then fits `wanted`.

    If `types` is None, the node may fit and still give other results for some inputs.
    """
    try:
        new, old = (onnx.defs.get_schema(node.op_type, version) for version in (current, wanted))
    except onnx.defs.SchemaError:
        return not onnx.defs.has(node.op_type)  # ONNX Runtime has a few operators of its own in ONNX's domain
    defaults = [{name: a.default_value for name, a in schema.attributes.items()} for schema in (new, old)]
    keep_items(node.attribute, lambda each: each.name in old.attributes or each != defaults[0].get(each.name))
    used = [[each.name for each in schema.inputs][: len(node.input)] for schema in (new, old)]
    return (
        not wanted < REDEFINED_IN.get(node.op_type, 0) <= current
        and (types is None or means_the_same(node, current, wanted, types))
        and not has_a_newer_value(node, current, wanted)
        and used[0] == used[1]
        and all(each.name in old.attributes for each in node.attribute)
        and all(defaults[0].get(name, default) == default for name, default in defaults[1].items())
        and not any(default.type for name, default in defaults[1].items() if name not in defaults[0])
    )


def at_older_opset(original: ModelProto, wanted: int, *, is_for_placement: bool = False) -> ModelProto | None:
    """Returns a copy at an older opset, or None unless every node means the same there, in bodies and functions too.

    With `is_for_placement`, the copy only has to show where its nodes would run, so results may differ on some inputs.
    """
    model, current = copy_of(original), opset_of(original)
    if not wanted < current <= onnx.defs.onnx_opset_version():
        return None
    proved = functools.cache(lambda: provable_types(flattened(original).model))
    outside_functions = {name for node in nodes_in(model.graph) for name in node.output} - {
        name for function in model.functions for node in function.node for name in node.output
    }
    for node in (node for node in all_nodes(model) if is_op(node, node.op_type)):
        types: Types = proved if outside_functions.intersection(node.output) else dict
        if not _fit_to_opset(node, current, wanted, None if is_for_placement else types):
            return None
    for opset in (*model.opset_import, *(each for function in model.functions for each in function.opset_import)):
        if opset.domain in ("", "ai.onnx"):
            opset.version = wanted
    if is_valid(original) and not is_valid(model):  # as for a type that an operator took only later
        return None
    model.ir_version = least_ir_version(model)
    return model


def at_newer_opset(original: ModelProto, wanted: int) -> ModelProto | None:
    """Returns a copy at a newer opset, made by ONNX's converter, or None if that fails or is known to be unsound."""
    current = opset_of(original)
    if not 0 < current < wanted or original.functions or release_of(onnx.__version__) < _FIRST_SOUND_CONVERTER:
        return None
    if current < REDEFINED_IN["PRelu"] and any(is_op(node, "PRelu") for node in all_nodes(original)):
        return None  # the converter keeps its slopes as they are, which then belong to the last axis
    try:
        converted = onnx.version_converter.convert_version(without_claims(original), wanted)
    except Exception:  # ONNX raises several unrelated classes for a node that it cannot convert
        return None
    model, known = copy_of(original), value_names(original)
    replace_items(model.graph.node, converted.graph.node)
    model.graph.initializer.extend(each for each in converted.graph.initializer if each.name not in known)
    model.graph.input.extend(each for each in converted.graph.input if each.name not in known)
    replace_items(model.opset_import, converted.opset_import)
    return model
