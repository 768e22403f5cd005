"""Reads, infers and edits the types and shapes of a model's values."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx import GraphProto, ModelProto, TensorProto, TensorShapeProto, TypeProto, ValueInfoProto, helper

from bisect_ort.graph.case import Case, Feed, Feeds
from bisect_ort.graph.walk import copy_of, declarations_in, graphs_from_the_inside, graphs_in

Dimension = int | str | None


def inferred(model: ModelProto) -> ModelProto:
    """Returns a copy with the types that ONNX can infer, or the model itself if ONNX rejects it."""
    try:
        result = onnx.shape_inference.infer_shapes(_without_negative_sizes(model), data_prop=True)
    except Exception:  # ONNX raises several unrelated classes for a model that ORT may still load
        return model
    for dimension in dimensions_in(result.graph):
        if dimension.dim_param.startswith("unk__"):  # a name that ONNX has made up
            dimension.ClearField("dim_param")
    return result


def _without_negative_sizes(model: ModelProto) -> ModelProto:
    """Returns the model with sizes of -1 left open. Exporters mean "dynamic", but ONNX would calculate with them."""
    if any(dimension.dim_value < 0 for dimension in dimensions_in(model.graph)):
        model = copy_of(model)
        for dimension in (each for each in dimensions_in(model.graph) if each.dim_value < 0):
            dimension.Clear()
    return model


def types_in(model: ModelProto) -> dict[str, TypeProto]:
    """Returns the type of each value that the model declares or stores, in bodies too. Nothing is inferred."""
    types = {}
    for graph in graphs_from_the_inside(model.graph):  # an outer scope's name wins
        for tensor in graph.initializer:
            types[tensor.name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        types |= {v.name: v.type for v in (*graph.value_info, *graph.output, *graph.input) if is_known(v.type)}
    return types


def tensor_type_of(value_type: TypeProto) -> TypeProto.Tensor:
    """Returns the tensor type itself, or that of the tensors inside a sequence or an optional."""
    while (kind := value_type.WhichOneof("value")) in ("sequence_type", "optional_type"):
        value_type = getattr(value_type, kind).elem_type
    return value_type.tensor_type


def dimensions_in(graph: GraphProto) -> Iterator[TensorShapeProto.Dimension]:
    """Yields every declared dimension of a graph and its bodies, to read or to edit."""
    return (dimension for value in declarations_in(graph) for dimension in tensor_type_of(value.type).shape.dim)


def is_known(value_type: TypeProto) -> bool:
    """Whether a type states its element type."""
    return tensor_type_of(value_type).elem_type != TensorProto.UNDEFINED or value_type.HasField("map_type")


def is_sequence(value_type: TypeProto) -> bool:
    return value_type.HasField("sequence_type") or value_type.optional_type.elem_type.HasField("sequence_type")


def dtype_of(value_type: TypeProto) -> np.dtype[Any] | None:
    """Returns the numpy type of the elements, or None if the type states none."""
    try:
        return helper.tensor_dtype_to_np_dtype(tensor_type_of(value_type).elem_type)
    except KeyError:
        return None


def is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name  # numpy does not count bfloat16 as floating


def shape_of(value_type: TypeProto) -> list[Dimension] | None:
    """Returns a size, a name or None for each axis, or None if the rank is unknown. A size of -1 counts as unknown."""
    tensor = tensor_type_of(value_type)
    if not tensor.HasField("shape"):
        return None
    return [
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or None for d in tensor.shape.dim
    ]


def type_of_feeds(feeds: Sequence[Feed], *, static: bool) -> TypeProto | None:
    """Returns a type that fits all of `feeds`, or None if none has a dtype. With `static`, equal sizes are kept."""
    dtype = next((feed.dtype for feed in feeds if feed.dtype is not None), None)
    if dtype is None:
        return None
    element = helper.np_dtype_to_tensor_dtype(dtype)
    shapes = [feed.shape for feed in feeds if feed.shape is not None]
    if not shapes:
        return helper.make_sequence_type_proto(helper.make_tensor_type_proto(element, None))
    if len({len(shape) for shape in shapes}) > 1:
        return helper.make_tensor_type_proto(element, None)
    sizes = [set(axis) for axis in zip(*shapes, strict=True)]
    return helper.make_tensor_type_proto(element, [min(s) if static and len(s) == 1 else None for s in sizes])


def fits(value_type: TypeProto, feed: Feed) -> bool:
    """Whether the shape of `feed` agrees with the declared one. Element types are not compared."""
    return feed.shape is None or allows_shape(value_type, feed.shape)


def allows_shape(value_type: TypeProto, shape: Sequence[int]) -> bool:
    """Whether a tensor of this shape agrees with the declared rank and fixed sizes."""
    if (declared := shape_of(value_type)) is None:
        return True
    return len(declared) == len(shape) and all(
        not isinstance(wanted, int) or wanted == size for wanted, size in zip(declared, shape, strict=True)
    )


def known_types(case: Case) -> dict[str, TypeProto]:
    """Returns the types of a case's values: inferred if that is safe, and else as declared."""
    return types_in(inferred(case.model) if case.may_infer else case.model)


def without_computed_sizes(model: ModelProto) -> ModelProto:
    """Returns a copy that declares no fixed size for any computed value. Ranks and dimension names stay."""
    model = copy_of(model)
    for value in _computed_declarations(model):
        for dimension in tensor_type_of(value.type).shape.dim:
            dimension.ClearField("dim_value")
    return model


def with_refreshed_shapes(case: Case) -> Case:
    """Returns the case with the sizes of its computed values inferred anew, for use after sizes have changed."""
    model = without_computed_sizes(case.model)
    types = types_in(inferred(model)) if case.may_infer else {}
    for value in _computed_declarations(model):
        if value.name in types:
            value.type.CopyFrom(types[value.name])
    return case.with_model(model)


def _computed_declarations(model: ModelProto) -> list[ValueInfoProto]:
    return [value for graph in graphs_in(model.graph) for value in (*graph.output, *graph.value_info)]


def is_valid(model: ModelProto) -> bool:
    """Whether types and shapes agree, as far as ONNX knows the operators."""
    try:
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except Exception:
        return False
    return True


def describe_type(value_type: TypeProto | None) -> str:
    """Formats a type, as in `float32[batch,3,?]`."""
    if value_type is None or (dtype := dtype_of(value_type)) is None:
        return "unknown"
    shape = shape_of(value_type)
    sizes = "" if shape is None else f"[{','.join('?' if size is None else str(size) for size in shape)}]"
    text = ("string" if dtype.kind == "O" else dtype.name) + sizes
    return f"sequence of {text}" if is_sequence(value_type) else text


def frozen_inputs(case: Case) -> Case | None:
    """Returns the case with its inputs declared in the shapes that they are fed, or None if they already are."""
    model = case.draft()
    for value in model.graph.input:
        if value.type.HasField("tensor_type") and case.runs and all(value.name in run for run in case.runs):
            value.type.CopyFrom(type_of_feeds([run[value.name] for run in case.runs], static=True) or value.type)
    before, after = ([shape_of(value.type) for value in each.graph.input] for each in (case.model, model))
    return case.with_model(model) if before != after else None


def dynamic_inputs(case: Case) -> Case | None:
    """Returns the case with only the ranks of its inputs declared, or None if that is so already."""
    model = case.draft()
    for value in model.graph.input:
        if all(value.name in run for run in case.runs):
            for dimension in value.type.tensor_type.shape.dim:
                dimension.Clear()
    return case.with_model(model) if model != case.model else None


def named_sizes(case: Case) -> dict[str, int]:
    """Returns the size of each named input dimension that is the same in every run."""
    sizes: dict[str, set[int]] = {}
    for value in case.model.graph.input:
        for feed in (run[value.name] for run in case.runs if value.name in run):
            for name, size in zip(shape_of(value.type) or [], feed.shape or (), strict=False):
                if isinstance(name, str):
                    sizes.setdefault(name, set()).add(size)
    return {name: min(seen) for name, seen in sizes.items() if len(seen) == 1}


def float_limits(dtype: np.dtype[Any]) -> Any:
    """Returns the `finfo` of a float type, also for bfloat16, which numpy's own does not know."""
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def integer_limits(element_type: int) -> tuple[int, int] | None:
    """Returns the least and the greatest value of an ONNX integer type, or None for any other type."""
    if "INT" not in onnx.TensorProto.DataType.Name(element_type):
        return None
    limits = ml_dtypes.iinfo(helper.tensor_dtype_to_np_dtype(element_type))  # type: ignore[no-untyped-call]
    return int(limits.min), int(limits.max)


def with_outputs_declared(case: Case, record: Callable[[Case], Sequence[Feeds] | None]) -> Case | None:
    """Gives the outputs that lack a type or a rank those of the results of `record`. Returns None if none gets any."""
    model = case.draft()
    vague = [value for value in model.graph.output if not is_known(value.type) or shape_of(value.type) is None]
    if not (vague and (results := record(case))):
        return None
    for value in vague:
        feeds = [run[value.name] for run in results if value.name in run]
        value.type.CopyFrom(type_of_feeds(feeds, static=False) or value.type)
    return case.with_model(model)
