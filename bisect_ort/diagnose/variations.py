"""Makes copies of a small case that differ from it in one aspect and have the same operators.

Each function that returns `Variations` is one kind of change, and yields the closest copy first. Nothing is run here:
`search.py` tries them.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from bisect_ort.graph.attributes import attribute_text
from bisect_ort.graph.case import Array, Case
from bisect_ort.graph.data import DataTensor, data_tensors, edit_data, read_data
from bisect_ort.graph.operator_groups import RECURRENT
from bisect_ort.graph.operators import shape_operands
from bisect_ort.graph.opsets import (
    at_newer_opset,
    at_older_opset,
    last_opset_without,
    opset_of,
    opsets_before_revisions,
    schema_of,
)
from bisect_ort.graph.types import (
    dynamic_inputs,
    frozen_inputs,
    is_float,
    shape_of,
    tensor_type_of,
    with_refreshed_shapes,
)
from bisect_ort.graph.value_facts import Facts
from bisect_ort.graph.walk import all_nodes, bodies_of, declarations_in, graphs_in, is_constant, is_op, keep_items
from bisect_ort.units import listed

OLDEST_OPSET, USUAL_OPSET = 7, 13  # that ONNX Runtime supports, and that every provider has kernels for
_TAME = 4  # values up to this size overflow nothing
_SPREAD = 100
_EXACT_IN_FLOAT32 = 2**24
MOST_TENSORS_TRIED = 4
_USUAL_TYPES = {
    **dict.fromkeys(("float64", "float16", "bfloat16"), "float32"),
    **dict.fromkeys(("int64", "uint64", "uint32", "int16", "uint16"), "int32"),
    "int4": "int8",
    "uint4": "uint8",
    "int8": "uint8",
    "uint8": "int8",
}
_MOST_ITEMS_SHOWN = 6


@dataclass(frozen=True)
class Variation:
    """A case with one aspect changed, and the words for that change."""

    aspect: str
    case: Case
    failing: str  # completes "It fails ...", of the case as it was
    passing: str  # completes "It passes ...", should this one pass
    operator: str | None = None  # if the change concerns one node


Variations = Iterator[Variation]
Kind = Callable[[Case], Variations]


def computed_on(case: Case) -> list[DataTensor]:
    """Returns the tensors that the nodes compute with, as opposed to sizes and axes."""
    shapes = shape_operands(case.model)
    return [tensor for tensor in data_tensors(case) if tensor.name not in shapes and not tensor.is_sparse]


def formal_inputs(node: NodeProto, model: ModelProto) -> dict[str, Any]:
    """Returns the definition of each input of a node, by its name in the model. It is empty outside ONNX's domain."""
    formal = schema.inputs if is_op(node, node.op_type) and (schema := schema_of(node, model)) else []
    return {name: formal[min(at, len(formal) - 1)] for at, name in enumerate(node.input) if name and formal}


def without_declared_shapes(case: Case) -> Case:
    """Returns the case with the shapes of its computed values inferred anew, for use after a change."""
    model = case.draft()
    for graph in graphs_in(model.graph):
        for value in (*graph.output, *graph.value_info):
            if shape_of(value.type) is not None:  # clearing would give a value of no type that of an untyped tensor
                tensor_type_of(value.type).ClearField("shape")
    return with_refreshed_shapes(case.with_model(model))


def reshaped(
    case: Case, edits: Mapping[str, Callable[[Array], Array]], edit_node: Callable[[NodeProto], None] | None = None
) -> Case:
    """Returns the case with the named tensors edited into other shapes. An input stays static if it was."""
    before = {tensor.name: tensor.shape for tensor in data_tensors(case) if tensor.name in edits}
    if edits:
        case = edit_data(case, set(edits), lambda name, array: np.asarray(edits[name](array))) or case
    model, after = case.draft(), {tensor.name: tensor.shape for tensor in data_tensors(case) if tensor.name in before}
    for value in (value for value in model.graph.input if value.name in after):
        _declare_shape(value, after[value.name])
    for body in (body for node in all_nodes(model) for body in bodies_of(node)):
        for value in body.input:  # a state that a loop carries has the shape of its first value
            if like := next((name for name in after if list(before[name] or [-1]) == shape_of(value.type)), None):
                _declare_shape(value, after[like])
    for node in all_nodes(model) if edit_node else ():
        assert edit_node
        edit_node(node)
    return without_declared_shapes(case.with_model(model))


def _declare_shape(value: ValueInfoProto, shape: tuple[int, ...]) -> None:
    declared = tensor_type_of(value.type)
    is_static = all(isinstance(size, int) for size in shape_of(value.type) or [None])
    sizes = shape if is_static or not shape else [None] * len(shape)
    declared.CopyFrom(helper.make_tensor_type_proto(declared.elem_type, sizes).tensor_type)


def tame_noise(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Returns values that are unlikely to cause trouble: floats from 0.25 to 1, or zeros of any other type."""
    random = np.random.default_rng(0)
    return np.asarray(random.uniform(0.25, 1, shape) if is_float(dtype) else np.zeros(shape)).astype(dtype)


def without_empty_tensors(case: Case) -> Variations:
    """Turns each size of 0 into 1."""
    empty = [tensor for tensor in computed_on(case) if not tensor.size and tensor.dtype != object]
    if empty:
        edits = {t.name: lambda array: tame_noise(tuple(size or 1 for size in array.shape), array.dtype) for t in empty}
        shapes = listed(list(dict.fromkeys(str(list(tensor.shape)) for tensor in empty)))
        yield Variation("size", reshaped(case, edits), f"with an empty tensor, of shape {shapes}", "with no size of 0")


def _default_of(node: NodeProto, name: str, model: ModelProto) -> AttributeProto | None:
    """Returns an attribute's default, or None if it is required. The default has no type if it is not known."""
    if (schema := schema_of(node, model)) is None:
        return AttributeProto()
    attribute = schema.attributes.get(name)
    return None if attribute is None or attribute.required else attribute.default_value


def _text_of(attribute: AttributeProto) -> str:
    """As `attribute_text`, but also for a short list of names or floats, such as the activations of an LSTM."""
    items = [
        *(each.decode("utf-8", "replace") for each in attribute.strings),
        *(f"{each:g}" for each in attribute.floats),
    ]
    is_short = 0 < len(items) <= _MOST_ITEMS_SHOWN
    return f"{attribute.name}=[{', '.join(items)}]" if is_short else attribute_text(attribute)


def with_default_attributes(case: Case) -> Variations:
    """Leaves out one attribute at a time."""
    for position, node in enumerate(all_nodes(case.model)):
        lists_last = sorted(node.attribute, key=lambda each: bool(each.ints))  # a switch or a mode tells more
        for attribute in [] if is_constant(node) else lists_last:
            default = _default_of(node, attribute.name, case.model)
            if default is None or not _text_of(attribute) or _text_of(default) == _text_of(attribute):
                continue
            model = case.draft()
            own = list(all_nodes(model))[position].attribute
            keep_items(own, lambda each: each != attribute)  # noqa: B023
            for each in own if attribute.s == b"bidirectional" else ():
                del each.strings[len(each.strings) // 2 :]  # the activations of the other direction
            if attribute.name == "training_mode" and node in case.model.graph.node:  # only training has more outputs
                del list(all_nodes(model))[position].output[1:]
                drop_outputs(model, node, node.output[1:])
            varied = reshaped(case.with_model(model), _edits_without(node, attribute))
            passing = f"with {_text_of(default)}" if _text_of(default) else "without it"
            yield Variation(f"attribute:{attribute.name}", varied, f"with {_text_of(attribute)}", passing, node.op_type)


def drop_outputs(model: ModelProto, node: NodeProto, names: Collection[str]) -> None:
    """Drops these outputs of a node from those of the model. If none would be left, another of the node's stands in."""
    keep_items(model.graph.output, lambda value: value.name not in names)
    if not model.graph.output:
        model.graph.output.add(name=next(name for name in node.output if name and name not in names))


def _edits_without(node: NodeProto, attribute: AttributeProto) -> dict[str, Callable[[Array], Array]]:
    """Returns how the inputs of a node must change to fit it when it loses this attribute."""
    if attribute.name == "group" and is_op(node, "Conv", "ConvTranspose", "ConvInteger"):
        return {node.input[1]: lambda weight: np.concatenate([weight] * attribute.i, axis=1)}
    if attribute.name == "pads" and is_op(node, "Col2Im"):
        return {node.input[1]: lambda sizes: sizes + np.reshape(attribute.ints, (2, -1)).sum(axis=0)}
    if attribute.name == "layout" and is_op(node, *RECURRENT):
        return dict.fromkeys(filter(None, [node.input[0], *node.input[5:7]]), lambda array: array.swapaxes(0, 1))
    if attribute.s == b"bidirectional" and is_op(node, *RECURRENT):
        return dict.fromkeys(filter(None, [*node.input[1:4], *node.input[5:]]), lambda array: array[:1])
    return {}


def _retyped(case: Case, old: np.dtype[Any], new: np.dtype[Any]) -> Case:
    """Returns the case with one element type replaced in its data, declarations and casts."""
    old_code, new_code = map(helper.np_dtype_to_tensor_dtype, (old, new))
    shapes, offset = shape_operands(case.model), {"int8uint8": 128, "uint8int8": -128}.get(old.name + new.name, 0)
    names = {tensor.name for tensor in computed_on(case) if tensor.dtype == old}
    with np.errstate(all="ignore"):
        case = edit_data(case, names, lambda _, array: np.asarray(array.astype(float) + offset).astype(new)) or case
    model = case.draft()
    for value in declarations_in(model.graph):
        if tensor_type_of(value.type).elem_type == old_code and value.name not in shapes:
            tensor_type_of(value.type).elem_type = new_code
    for attribute in (attribute for node in all_nodes(model) for attribute in node.attribute):
        if attribute.name in ("to", "output_dtype") and attribute.i == old_code:
            attribute.i = new_code
    return case.with_model(model)


def with_usual_types(case: Case) -> Variations:
    """Replaces one element type at a time by the nearest that kernels usually have."""
    dtypes = [tensor.dtype for tensor in computed_on(case)]
    targets = [a.i for node in all_nodes(case.model) for a in node.attribute if a.name == "to"]
    dtypes += [helper.tensor_dtype_to_np_dtype(code) for code in targets if code in helper.get_all_tensor_dtypes()]
    for dtype in dict.fromkeys(dtypes):
        if usual := _USUAL_TYPES.get(dtype.name):
            yield Variation("type", _retyped(case, dtype, np.dtype(usual)), f"in {dtype.name}", f"in {usual}")


def with_unusual_types(case: Case) -> Variations:
    """Replaces the types that `with_usual_types` leads to, in case it is their kernel that fails."""
    dtypes = {tensor.dtype.name for tensor in computed_on(case)}
    for usual, other in (("float32", "float16"), ("int32", "int64")):
        if usual in dtypes:
            yield Variation("type", _retyped(case, np.dtype(usual), np.dtype(other)), f"in {usual}", f"in {other}")


def with_float_data(case: Case) -> Variations:
    """Makes the last node's first input float32, which every provider has, with the inputs that must match it.

    Unlike in `with_usual_types`, indices of the same type stay as they are.
    """
    node = case.model.graph.node[-1]
    if not node.input:
        return
    kinds = {name: formal.type_str for name, formal in formal_inputs(node, case.model).items()}
    data = [tensor for tensor in data_tensors(case) if kinds.get(tensor.name, "") == kinds.get(node.input[0])]
    if not data or data[0].dtype in (np.float32, object):
        return
    names = {tensor.name for tensor in data}
    case = edit_data(case, names, lambda _, array: array.astype(np.float32)) or case
    model = case.draft()
    for value in (value for value in model.graph.input if value.name in names):
        value.type.tensor_type.elem_type = TensorProto.FLOAT
    for value in model.graph.output:
        value.ClearField("type")
    yield Variation("type", case.with_model(model), f"in {data[0].dtype.name}", "in float32")


def with_floats_for_integers(case: Case) -> Variations:
    """Replaces one integer type at a time by float32, and then only where the last node computes on it."""
    dtypes = dict.fromkeys(tensor.dtype for tensor in computed_on(case) if tensor.dtype.kind in "iub")
    for dtype in dtypes:
        yield Variation("type", _retyped(case, dtype, np.dtype(np.float32)), f"in {dtype.name}", "in float32")
    if dtypes and case.model.graph.node:
        yield from with_float_data(case)


def with_tame_values(case: Case) -> Variations:
    """Replaces values that are not finite, large, negative or all zero by harmless ones."""
    floats = read_data(case, (tensor.name for tensor in computed_on(case) if is_float(tensor.dtype) and tensor.size))
    arrays = {name: np.concatenate([a.astype(float).ravel() for a in found]) for name, found in floats.items() if found}

    def varied(names: set[str], failing: str, passing: str) -> Variations:
        if names and (tame := edit_data(case, names, lambda _, array: tame_noise(array.shape, array.dtype))):
            yield Variation("values", tame, failing, passing)

    odd = {name for name, array in arrays.items() if not np.isfinite(array).all()}
    yield from varied(odd, "on NaN or infinity", "on finite values")
    finite = {name: array[np.isfinite(array)] for name, array in arrays.items()}
    peaks = {name: max(array.max(initial=0), array.min(initial=0), key=abs) for name, array in finite.items()}
    large, peak = {name for name in peaks if abs(peaks[name]) > _TAME}, max(peaks.values(), key=abs, default=0)
    failing, passing = ("large", "below 1") if peak > 0 else ("low", "between 0 and 1")
    yield from varied(large, f"on values as {failing} as {peak:.3g}", f"on values {passing}")
    fed = {tensor.name for tensor in computed_on(case) if tensor.is_fed}
    negative = {name for name in fed & arrays.keys() if (arrays[name] < 0).any()}
    if negative and (positive := edit_data(case, negative, lambda _, array: np.asarray(np.abs(array)))):
        yield Variation("values", positive, "on negative values", "on positive ones")
    yield from varied({name for name in fed & arrays.keys() if not arrays[name].any()}, "on zeros", "on other values")
    wide = read_data(case, (tensor.name for tensor in computed_on(case) if tensor.dtype.kind in "iu" and tensor.size))
    inexact = {
        name for name, found in wide.items() if any(np.abs(a.astype(float)).max() >= _EXACT_IN_FLOAT32 for a in found)
    }
    if inexact and (small := edit_data(case, inexact, lambda _, array: np.asarray(array % 100 + 1))):
        yield Variation("values", small, "on integers too large for float32 to hold", "on small ones")


def with_other_values(case: Case) -> Variations:
    """Replaces the floats that are fed. That shows only that they matter, and not what about them does."""
    fed = {tensor.name for tensor in computed_on(case) if tensor.is_fed and is_float(tensor.dtype) and tensor.size}
    for factor in (1, _SPREAD) if fed else ():  # values that are far apart make an epsilon negligible
        edit = lambda _, like: np.asarray(tame_noise(like.shape, like.dtype) * factor, like.dtype)  # noqa: B023, E731
        if other := edit_data(case, fed, edit):
            yield Variation(
                "values", other, "on the values that it is fed", f"on others from {factor / 4:g} to {factor}"
            )


def without_negative_integers(case: Case) -> Variations:
    """Replaces a negative size, index or margin. That is a shorthand, for which a kernel needs code of its own."""
    tensors = [tensor for tensor in data_tensors(case) if tensor.dtype in (np.int32, np.int64)]
    arrays = read_data(case, (tensor.name for tensor in tensors))
    for node in all_nodes(case.model):
        for name in node.input[1:]:
            if not any((array < 0).any() for array in arrays.get(name, ())):
                continue
            filler, failing = 0, f"with a negative number in {name!r}"
            if is_op(node, "Reshape"):
                shape = shape_of(Facts.as_fed(case).types.get(node.output[0], onnx.TypeProto())) or []
                inferred = [size for size, given in zip(shape, arrays[name][-1], strict=False) if given < 0]
                if not inferred or not isinstance(inferred[0], int):
                    continue
                filler, failing = inferred[0], "with a -1 in its shape"
            edit = lambda _, array: np.where(array < 0, filler, array).astype(array.dtype)  # noqa: B023, E731
            if varied := edit_data(case, {name}, edit):
                varied = without_declared_shapes(varied)
                yield Variation("values", varied, failing, f"with {filler} there", node.op_type)


def with_static_shapes(case: Case) -> Variations:
    """Declares the inputs in the shapes that they are fed."""
    if frozen := frozen_inputs(case):
        yield Variation("dynamic_shape", without_declared_shapes(frozen), "with dynamic shapes", "with static ones")


def with_other_dynamism(case: Case) -> Variations:
    """Makes dynamic shapes static, or static ones dynamic."""
    if static := next(with_static_shapes(case), None):
        yield static
    elif dynamic := dynamic_inputs(case):
        yield Variation("dynamic_shape", without_declared_shapes(dynamic), "with static shapes", "with dynamic ones")


def at_other_opsets(case: Case, op_type: str, *, may_lack_it: bool = False) -> Variations:
    """Declares the opset of each earlier revision of an operator, and then raises a very old one.

    These only show where a node runs, since it may compute something else there. `may_lack_it` adds the last opset
    without the operator, in which no optimizer can make one.
    """
    current = opset_of(case.model)
    own_types = [op_type] if op_type in case.operators else [op_type, *case.operators]
    older = {opset for each in own_types for opset in opsets_before_revisions(each, current)}
    for opset in sorted(older | ({last_opset_without(op_type)} if may_lack_it else set()), reverse=True):
        if opset >= OLDEST_OPSET and (model := at_older_opset(case.model, opset, is_for_placement=True)):
            yield Variation("opset", case.with_model(model), f"at opset {current}", f"up to opset {opset}")
    if model := at_newer_opset(case.model, USUAL_OPSET):
        yield Variation("opset", case.with_model(model), f"at opset {current}", f"at opset {USUAL_OPSET}")
