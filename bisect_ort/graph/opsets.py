"""Converts a model to another opset where that keeps its meaning, and finds the lowest IR version that holds it."""

import functools
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, TypeProto, helper

from bisect_ort.graph.edits import add_initializer
from bisect_ort.graph.flatten import flattened
from bisect_ort.graph.operator_groups import POOLS, QUANTIZERS, REDEFINED_IN
from bisect_ort.graph.provable import enforced_only, provable_types
from bisect_ort.graph.translations import (
    TRANSLATIONS,
    Integers,
    Known,
    Types,
    integers_given_by,
    integers_stored_in,
    translate,
)
from bisect_ort.graph.types import dtype_of, is_float, is_valid, shape_of, tensor_type_of
from bisect_ort.graph.walk import (
    all_nodes,
    copy_of,
    declarations_in,
    graphs_from_the_inside,
    graphs_in,
    is_constant,
    is_op,
    keep_items,
    nodes_in,
    nodes_in_bodies,
    opsets_of,
    replace_items,
    tensors_in,
    unused_name,
    used_in,
    value_names,
)
from bisect_ort.units import release_of

_IR_WITH_FUNCTIONS, _IR_WITH_OVERLOADS = 9, 10
_FIRST_WITH_CLIP_BOUNDS_AS_INPUTS, _FIRST_WITH_A_FLOAT16_CLIP_KERNEL = 11, 12
_FIRST_SOUND_CONVERTER = (1, 24)  # before, onnx changes what Resize, Upsample and Hardmax compute, and can crash
# The last element type that each IR version knows.
_LAST_TYPE_BY_IR = {8: 16, 9: 20, 10: 22, 11: 23, 12: 24, 13: 26}
FIRST_WITH_NEGATIVE_AXES = 11


def opset_of(model: ModelProto) -> int:
    """Returns the model's opset for ONNX's own operators, or zero if it imports none."""
    return opsets_of(model).get("", 0)


def schema_of(node: NodeProto, model: ModelProto) -> onnx.defs.OpSchema | None:
    """Returns ONNX's definition of a node's operator at the model's opset, or None if it has none."""
    domain = "" if is_op(node, node.op_type) else node.domain
    try:
        return onnx.defs.get_schema(node.op_type, opsets_of(model).get(domain, 0), domain)
    except onnx.defs.SchemaError:
        return None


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


def has_equal_in(node: NodeProto, current: int, wanted: int, known: Known) -> bool:
    """Whether an older opset has one node that means the same, as far as operator, inputs and attributes go."""
    return not is_op(node, node.op_type) or _fit_to_opset(copy_of(node), current, wanted, known)


def _fit_to_opset(node: NodeProto, current: int, wanted: int, known: Known) -> bool:
    """Spells a node the old way, without attributes that only state a newer default. Returns whether it then fits.

    If no types are `known`, the node may fit and still give other results for some inputs.
    """
    try:
        new, old = (onnx.defs.get_schema(node.op_type, version) for version in (current, wanted))
    except onnx.defs.SchemaError:
        return not onnx.defs.has(node.op_type)  # ONNX Runtime has a few operators of its own in ONNX's domain
    if not translate(node, current, wanted, known):
        return False
    defaults = [{name: a.default_value for name, a in schema.attributes.items()} for schema in (new, old)]
    keep_items(node.attribute, lambda each: each.name in old.attributes or each != defaults[0].get(each.name))
    used = [[each.name for each in schema.inputs][: len(node.input)] for schema in (new, old)]
    given = {each.name for each in node.attribute}
    implied = {name: default for name, default in defaults[1].items() if name not in given}
    return (
        (node.op_type in TRANSLATIONS or not wanted < REDEFINED_IN.get(node.op_type, 0) <= current)
        and (known.types is None or _means_the_same(node, current, wanted, known.types))
        and not _has_a_newer_value(node, current, wanted)
        and used[0] == used[1]
        and given <= old.attributes.keys()
        and all(defaults[0].get(name, default) == default for name, default in implied.items())
        and not any(default.type for name, default in implied.items() if name not in defaults[0])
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
    for node, integers in _nodes_with_their_integers(model):
        types: Types = proved if outside_functions.intersection(node.output) else dict
        known = Known(integers, None if is_for_placement else types)
        if is_op(node, node.op_type) and not _fit_to_opset(node, current, wanted, known):
            return None
    _drop_constants_that_became_attributes(model, original)
    for opset in (*model.opset_import, *(each for function in model.functions for each in function.opset_import)):
        if opset.domain in ("", "ai.onnx"):
            opset.version = wanted
    if is_valid(original) and not is_valid(model):  # as for a type that an operator took only later
        return None
    model.ir_version = least_ir_version(model)
    return model


def _nodes_with_their_integers(model: ModelProto) -> Iterator[tuple[NodeProto, Integers]]:
    yield from zip(nodes_in(model.graph), itertools.repeat(integers_stored_in(model)))
    for function in model.functions:
        integers = integers_given_by(function.node)
        yield from ((inner, integers) for node in function.node for inner in (node, *nodes_in_bodies(node)))


def _drop_constants_that_became_attributes(model: ModelProto, original: ModelProto) -> None:
    """ONNX Runtime would warn of each, since nothing reads it any more."""
    before, after = ({name for graph in graphs_in(each.graph) for name in used_in(graph)} for each in (original, model))
    unread = before - after
    for graph in graphs_from_the_inside(model.graph):
        keep_items(graph.node, lambda node: not (is_constant(node) and node.output[0] in unread))
        for named in (graph.initializer, graph.value_info):
            keep_items(named, lambda each: each.name not in unread)


def at_newer_opset(original: ModelProto, wanted: int) -> ModelProto | None:
    """Returns a copy at a newer opset, made by ONNX's converter, or None if that fails or is known to be unsound."""
    current = opset_of(original)
    if not 0 < current < wanted or original.functions or release_of(onnx.__version__) < _FIRST_SOUND_CONVERTER:
        return None
    if current < REDEFINED_IN["PRelu"] and any(is_op(node, "PRelu") for node in all_nodes(original)):
        return None  # the converter keeps its slopes as they are, which then belong to the last axis
    if current < _FIRST_WITH_CLIP_BOUNDS_AS_INPUTS <= wanted and _clips_of(original, TensorProto.DOUBLE):
        return None  # the converter keeps the given bounds in float32, and widens those that are left out
    try:
        converted = onnx.version_converter.convert_version(enforced_only(original), wanted)
    except Exception:  # ONNX raises several unrelated classes for a node that it cannot convert
        return None
    model, known = copy_of(original), value_names(original)
    replace_items(model.graph.node, converted.graph.node)
    model.graph.initializer.extend(each for each in converted.graph.initializer if each.name not in known)
    model.graph.input.extend(each for each in converted.graph.input if each.name not in known)
    replace_items(model.opset_import, converted.opset_import)
    if current < _FIRST_WITH_A_FLOAT16_CLIP_KERNEL <= wanted:
        _keep_infinities_in_float16_clips(model)
    return model


def _clips_of(model: ModelProto, element_type: int) -> list[NodeProto]:
    clips = [node for node in all_nodes(model) if is_op(node, "Clip")]
    types = provable_types(model) if clips else {}
    return [node for node in clips if types.get(node.input[0], TypeProto()).tensor_type.elem_type == element_type]


def _keep_infinities_in_float16_clips(model: ModelProto) -> None:
    """Gives infinity for each bound that a Clip of float16 leaves out.

    ONNX Runtime computes the older Clip in float32, so infinity gets past a missing bound. The newer stops it at 65504.
    """
    taken = set(value_names(model))
    for node in _clips_of(model, TensorProto.FLOAT16):
        node.input.extend([""] * (3 - len(node.input)))
        for position, bound in ((1, -np.inf), (2, np.inf)):
            if not node.input[position]:
                node.input[position] = unused_name("no_bound", taken)
                add_initializer(model, node.input[position], np.array(bound, np.float16))


def _means_the_same(node: NodeProto, current: int, wanted: int, types: Types) -> bool:
    """Whether a node gives the same results for every input in the older opset `wanted`, which has its operator.

    ONNX's checker cannot tell, since it compares only names and types.
    """
    if wanted < FIRST_WITH_NEGATIVE_AXES <= current and _has_a_negative_axis(node):
        return False
    opset, is_concerned = _REVISIONS.get(node.op_type, (0, None))
    return not (is_concerned and wanted < opset <= current and is_concerned(node, types))


def _has_a_newer_value(node: NodeProto, current: int, wanted: int) -> bool:
    """Whether a string attribute has a value that only the newer opset describes, such as Pad's `wrap`."""
    new, old = (onnx.defs.get_schema(node.op_type, version).attributes for version in (current, wanted))
    for each in (each for each in node.attribute if each.s and each.name in new and each.name in old):
        word = re.compile(rf"\b{re.escape(each.s.decode(errors='replace'))}\b")
        if word.search(new[each.name].description) and not word.search(old[each.name].description):
            return True
    return False


def _settings(node: NodeProto) -> dict[str, Any]:
    """Returns a node's attributes by name. None stands for a value that a function gets from its caller."""
    return {each.name: None if each.ref_attr_name else helper.get_attribute_value(each) for each in node.attribute}


def _has_a_negative_axis(node: NodeProto) -> bool:
    return any(min([each.i, *each.ints]) < 0 for each in node.attribute if each.name in ("axis", "axes"))


def _may_start_in_the_padding(node: NodeProto, types: Types) -> bool:
    """Whether a pool may have a window that starts past its input.

    From opset 22 on such a window is dropped. In older opsets DirectML keeps it.
    """
    settings = _settings(node)
    if settings.get("ceil_mode", 0) == 0:
        return False
    if None in settings.values():
        return True
    count = len(kernel := settings.get("kernel_shape", []))
    strides, dilations = (settings.get(name, [1] * count) for name in ("strides", "dilations"))
    pads = settings.get("pads", [0] * 2 * count)
    axes = zip(kernel, strides, dilations, pads[:count], pads[count:], strict=False)
    for axis, (length, stride, dilation, before, after) in enumerate(axes, start=2):
        span = (length - 1) * dilation + 1
        if after + stride > span:
            size = next(iter((shape_of(types().get(node.input[0], TypeProto())) or [])[axis:]), None)
            if not isinstance(size, int) or -((span - before - size - after) // stride) * stride >= before + size:
                return True
    return False


def _has_implied_pads(node: NodeProto, types: Types) -> bool:
    """Whether a ConvTranspose works out its own pads. Opset 11 moved an odd one to the other end."""
    settings = _settings(node)
    return "output_shape" in settings or settings.get("auto_pad", b"NOTSET") not in (b"NOTSET", b"VALID")


def _may_have_several_scales(node: NodeProto, types: Types) -> bool:
    """Whether a quantizer may have more than one scale, which takes opset 13."""
    return shape_of(types().get(node.input[1], TypeProto())) not in ([], [1])


def _may_floor_floats(node: NodeProto, types: Types) -> bool:
    """Whether a Mod without `fmod` may get floats, which takes opset 28."""
    if _settings(node).get("fmod"):
        return False
    dtype = dtype_of(types().get(node.input[0], TypeProto()))
    return dtype is None or is_float(dtype)


def _saturates_infinity(node: NodeProto, types: Types) -> bool:
    """Whether a cast saturates to a FNUZ float8 type, in which infinity became NaN before opset 24."""
    settings = _settings(node)
    like = types().get(node.input[1], TypeProto()).tensor_type.elem_type if node.input[1:] else None
    is_concerned = settings.get("to", like) in (TensorProto.FLOAT8E4M3FNUZ, TensorProto.FLOAT8E5M2FNUZ)
    return is_concerned and settings.get("saturate") != 0


# The opset from which an operator means something else for some of its nodes, and the test for such a node.
_REVISIONS: dict[str, tuple[int, Callable[[NodeProto, Types], bool]]] = {
    **dict.fromkeys(POOLS, (22, _may_start_in_the_padding)),
    **dict.fromkeys(QUANTIZERS, (13, _may_have_several_scales)),
    **dict.fromkeys(("Cast", "CastLike"), (24, _saturates_infinity)),
    "ConvTranspose": (11, _has_implied_pads),
    "OneHot": (11, lambda node, types: True),  # a negative index has come to count from the end
    "Mod": (28, _may_floor_floats),
}
