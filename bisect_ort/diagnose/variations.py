"""Copies of a repro that differ from it in one aspect and have the same operators. Nothing is run here."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, ModelProto, NodeProto, helper

from bisect_ort.graph.attributes import attribute_text
from bisect_ort.graph.case import Array, Case, Feed
from bisect_ort.graph.data import DataTensor, data_tensors, edit_data, read_data
from bisect_ort.graph.edits import add_initializer
from bisect_ort.graph.operators import shape_operands
from bisect_ort.graph.types import (
    dynamic_inputs,
    frozen_inputs,
    is_float,
    shape_of,
    tensor_type_of,
    with_refreshed_shapes,
)
from bisect_ort.graph.value_facts import Facts
from bisect_ort.graph.walk import all_nodes, declarations_in, graphs_in, is_constant, is_op, keep_items
from bisect_ort.units import listed

_TAME = 4  # values up to this size overflow nothing
_EXACT_IN_FLOAT32 = 2**24
_MOST_AXES_DROPPED, _MOST_TENSORS_TRIED = 3, 4
_USUAL_TYPES = {
    **dict.fromkeys(("float64", "float16", "bfloat16"), "float32"),
    **dict.fromkeys(("int64", "uint64", "uint32", "int16", "uint16"), "int32"),
    "int4": "int8",
    "uint4": "uint8",
    "int8": "uint8",
    "uint8": "int8",
}
_WITH_WINDOWS = ("Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool")


@dataclass(frozen=True)
class Variation:
    """`failing` and `passing` complete "It fails ..." and "It passes ...", should the variation pass."""

    aspect: str
    case: Case
    failing: str
    passing: str
    operator: str | None = None  # if the change concerns one node


Variations = Iterator[Variation]


def computed_on(case: Case) -> list[DataTensor]:
    """The tensors that are computed on, as opposed to sizes and axes."""
    shapes = shape_operands(case.model)
    return [tensor for tensor in data_tensors(case) if tensor.name not in shapes and not tensor.is_sparse]


def without_declared_shapes(case: Case) -> Case:
    model = case.draft()
    for graph in graphs_in(model.graph):
        for value in (*graph.output, *graph.value_info):
            tensor_type_of(value.type).ClearField("shape")
    return with_refreshed_shapes(case.with_model(model))


def reshaped(
    case: Case, edits: Mapping[str, Callable[[Array], Array]], edit_node: Callable[[NodeProto], None] | None = None
) -> Case:
    """The case with tensors of other shapes. An input stays static if it was."""
    case = edit_data(case, set(edits), lambda name, array: np.asarray(edits[name](array))) or case
    model = case.draft()
    for value in (value for value in model.graph.input if value.name in edits and value.type.HasField("tensor_type")):
        shape = next(tensor.shape for tensor in data_tensors(case) if tensor.name == value.name)
        is_static = all(isinstance(size, int) for size in shape_of(value.type) or [None])
        sizes = shape if is_static or not shape else [None] * len(shape)
        value.type.CopyFrom(helper.make_tensor_type_proto(value.type.tensor_type.elem_type, sizes))
    for node in all_nodes(model) if edit_node else ():
        assert edit_node
        edit_node(node)
    return without_declared_shapes(case.with_model(model))


def tame_noise(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    random = np.random.default_rng(0)
    return np.asarray(random.uniform(0.25, 1, shape) if is_float(dtype) else np.zeros(shape)).astype(dtype)


def without_empty_tensors(case: Case) -> Variations:
    empty = [tensor for tensor in computed_on(case) if not tensor.size and tensor.dtype != object]
    if empty:
        edits = {t.name: lambda array: tame_noise(tuple(size or 1 for size in array.shape), array.dtype) for t in empty}
        shapes = listed(list(dict.fromkeys(str(list(tensor.shape)) for tensor in empty)))
        yield Variation("size", reshaped(case, edits), f"with an empty tensor, of shape {shapes}", "with no size of 0")


def _default_of(node: NodeProto, name: str, model: ModelProto) -> AttributeProto | None:
    """None if the attribute cannot be left out. It has no type if the operator works its value out."""
    version = next((each.version for each in model.opset_import if each.domain == node.domain), 1)
    try:
        attribute = onnx.defs.get_schema(node.op_type, version, node.domain).attributes.get(name)
    except onnx.defs.SchemaError:
        return AttributeProto()
    return None if attribute is None or attribute.required else attribute.default_value


def with_default_attributes(case: Case) -> Variations:
    for position, node in enumerate(all_nodes(case.model)):
        lists_last = sorted(node.attribute, key=lambda each: bool(each.ints))  # a switch or a mode tells more
        for attribute in [] if is_constant(node) else lists_last:
            default = _default_of(node, attribute.name, case.model)
            if default is None or not attribute_text(attribute) or attribute_text(default) == attribute_text(attribute):
                continue
            model = case.draft()
            keep_items(list(all_nodes(model))[position].attribute, lambda each: each != attribute)  # noqa: B023
            varied = without_declared_shapes(case.with_model(model))
            if attribute.name == "group" and is_op(node, "Conv", "ConvTranspose"):
                repeat = lambda weight: np.concatenate([weight] * attribute.i, axis=1)  # noqa: B023, E731
                varied = reshaped(varied, {node.input[1]: repeat})
            passing = f"with {attribute_text(default)}" if attribute_text(default) else "without it"
            failing = f"with {attribute_text(attribute)}"
            yield Variation(f"attribute:{attribute.name}", varied, failing, passing, node.op_type)


def _drop_first_axis(node: NodeProto) -> None:
    for attribute in node.attribute:
        if attribute.name == "axis" and attribute.i > 0:
            attribute.i -= 1
        elif attribute.name in ("axes", "perm"):
            attribute.ints[:] = [axis - (axis > 0) for axis in attribute.ints if axis]


def _first_row(array: Array) -> Array:
    return np.asarray(array[0]) if len(array) else np.zeros(array.shape[1:], array.dtype)


def _add_spatial_axis(node: NodeProto) -> None:
    for attribute in node.attribute if is_op(node, *_WITH_WINDOWS) else ():
        neutral = 0 if "pad" in attribute.name else 1
        attribute.ints[:] = [each for item in attribute.ints for each in (neutral, item)]


def with_other_ranks(case: Case) -> Variations:
    tensors = [tensor for tensor in computed_on(case) if tensor.size]
    rank = max((len(tensor.shape) for tensor in tensors), default=0)
    if any(is_op(node, *_WITH_WINDOWS) for node in all_nodes(case.model)):
        if rank == 3:
            edits = {tensor.name: lambda array: array[:, :, None] for tensor in tensors if len(tensor.shape) == 3}
            varied = reshaped(case, edits, _add_spatial_axis)
            yield Variation("rank", varied, "with one spatial axis", "with two")
        return
    ranks = {len(tensor.shape) for tensor in tensors}
    for tensor in [tensor for tensor in tensors if len(tensor.shape) == 1][:_MOST_TENSORS_TRIED]:
        if len(ranks) > 1 or "MatMul" in case.operators:
            varied = reshaped(case, {tensor.name: lambda array: array[:, None]})
            yield Variation("rank", varied, f"with a vector as {tensor.name!r}", "with a matrix of one column")
    padded = [t for t in tensors if not t.is_fed and len(t.shape) > 1 and math.prod(t.shape[:-1]) == 1]
    if padded and len(padded) < len(tensors):
        varied = reshaped(case, {tensor.name: np.ravel for tensor in padded})
        yield Variation("rank", varied, f"with a constant of shape {list(padded[-1].shape)}", "with a vector")
    for lower in range(rank - 1, max(rank - 1 - _MOST_AXES_DROPPED, 0), -1):
        if any(len(tensor.shape) > lower and not tensor.shape[0] for tensor in computed_on(case)):
            return  # without that axis it would no longer be empty
        edits = {tensor.name: _first_row for tensor in computed_on(case) if len(tensor.shape) > lower}
        case = reshaped(case, edits, _drop_first_axis)
        yield Variation("rank", case, f"at rank {rank}", f"at rank {lower}")


def _retyped(case: Case, old: np.dtype[Any], new: np.dtype[Any]) -> Case:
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
    dtypes = [tensor.dtype for tensor in computed_on(case)]
    targets = [a.i for node in all_nodes(case.model) for a in node.attribute if a.name == "to"]
    dtypes += [helper.tensor_dtype_to_np_dtype(code) for code in targets if code in helper.get_all_tensor_dtypes()]
    for dtype in dict.fromkeys(dtypes):
        if usual := _USUAL_TYPES.get(dtype.name):
            yield Variation("type", _retyped(case, dtype, np.dtype(usual)), f"in {dtype.name}", f"in {usual}")


def with_tame_values(case: Case) -> Variations:
    floats = read_data(case, (tensor.name for tensor in computed_on(case) if is_float(tensor.dtype) and tensor.size))
    arrays = {name: np.concatenate([a.astype(float).ravel() for a in found]) for name, found in floats.items() if found}

    def varied(names: set[str], failing: str, passing: str) -> Variations:
        if names and (tame := edit_data(case, names, lambda _, array: tame_noise(array.shape, array.dtype))):
            yield Variation("values", tame, failing, passing)

    odd = {name for name, array in arrays.items() if not np.isfinite(array).all()}
    yield from varied(odd, "on NaN or infinity", "on finite values")
    peaks = {name: float(np.abs(array[np.isfinite(array)]).max(initial=0)) for name, array in arrays.items()}
    large = {name for name, peak in peaks.items() if peak > _TAME}
    yield from varied(large, f"on values as large as {max(peaks.values(), default=0):.3g}", "on values below 1")
    fed = {tensor.name for tensor in computed_on(case) if tensor.is_fed}
    negative = {name for name in fed & arrays.keys() if (arrays[name] < 0).any()}
    yield from varied(negative, "on negative values", "on positive ones")
    yield from varied({name for name in fed & arrays.keys() if not arrays[name].any()}, "on zeros", "on other values")
    wide = read_data(case, (tensor.name for tensor in computed_on(case) if tensor.dtype.kind in "iu" and tensor.size))
    inexact = {
        name for name, found in wide.items() if any(np.abs(a.astype(float)).max() >= _EXACT_IN_FLOAT32 for a in found)
    }
    if inexact and (small := edit_data(case, inexact, lambda _, array: np.asarray(array % 100 + 1))):
        yield Variation("values", small, "on integers too large for float32 to hold", "on small ones")


def without_negative_integers(case: Case) -> Variations:
    """A negative size, index or margin is a shorthand, which takes code of its own in a kernel."""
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


def with_other_dynamism(case: Case) -> Variations:
    frozen = frozen_inputs(case)
    if changed := frozen or dynamic_inputs(case):
        words = ("with dynamic shapes", "with static ones") if frozen else ("with static shapes", "with dynamic ones")
        yield Variation("dynamic_shape", without_declared_shapes(changed), *words)


def with_other_constants(case: Case) -> Variations:
    """Optimizers and some kernels read constants while the session is made."""
    main, shapes = case.model.graph, shape_operands(case.model)
    stored = {tensor.name for tensor in main.initializer} | {node.output[0] for node in main.node if is_constant(node)}
    arrays = {name: found[0] for name, found in read_data(case, sorted(stored - shapes)).items() if found}
    if arrays and case.runs:
        model = case.draft()
        for items in (model.graph.initializer, model.graph.input, model.graph.value_info):
            keep_items(items, lambda item: item.name not in arrays)
        keep_items(model.graph.node, lambda node: not is_constant(node) or node.output[0] not in arrays)
        for name, array in arrays.items():
            code = helper.np_dtype_to_tensor_dtype(array.dtype)
            model.graph.input.append(helper.make_tensor_value_info(name, code, array.shape))
        feeds = {name: [Feed.of(np.array(array))] * len(case.runs) for name, array in arrays.items()}
        names = listed([repr(name) for name in arrays][:_MOST_TENSORS_TRIED])
        yield Variation("constant", case.with_model(model, feeds), f"with a constant for {names}", "with an input")
    fed = [tensor.name for tensor in data_tensors(case) if tensor.is_fed and tensor.name in shapes]
    if fed:
        model = case.draft()
        for name, found in read_data(case, fed).items():
            add_initializer(model, name, found[0])
        names = listed([repr(name) for name in fed])
        yield Variation("constant", case.with_model(model), f"with an input for {names}", "with a constant")
