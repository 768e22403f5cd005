"""Finds what is wrong with a model itself: what ONNX's checker rejects, and declarations that its values contradict."""

import contextlib
from collections.abc import Callable

import onnx
from onnx import ModelProto, TensorProto, TypeProto, ValueInfoProto, helper

from bisect_ort.graph.case import Case, Feed, Feeds
from bisect_ort.graph.types import describe_type, dtype_of, fits, is_known, shape_of, type_of_feeds
from bisect_ort.graph.walk import declarations_in, graphs_in, keep_items, tensors_in
from bisect_ort.graph.weights import is_external


def checker_complaint(case: Case) -> str | None:
    """Returns why ONNX's full checker rejects the model, or None if it does not."""
    try:
        onnx.checker.check_model(_for_the_checker(case), full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return " ".join(str(error).split())
    except Exception:  # the checker's own trouble says nothing about the model
        return None
    return None


def _for_the_checker(case: Case) -> ModelProto:
    """Returns a copy that meets the checker's demands which ORT does not share, such as graph names and ranks.

    External weights are marked so that the checker does not read them.
    """
    model = case.draft()
    for graph in graphs_in(model.graph):
        graph.name = graph.name or "graph"
    for value in model.graph.input:
        if value.type.HasField("tensor_type") and shape_of(value.type) is None:
            fed = type_of_feeds([run[value.name] for run in case.runs if value.name in run], static=False)
            value.type.CopyFrom(fed or value.type)
    for value in declarations_in(model.graph):
        for dimension in value.type.tensor_type.shape.dim:
            if dimension.dim_value < 0:  # some exporters write -1 for a dynamic size
                dimension.Clear()
    model.graph.value_info.extend(value for value in model.graph.output if is_known(value.type))
    del model.graph.output[:]
    for tensor in filter(is_external, tensors_in(model)):
        del tensor.external_data[:]
        tensor.external_data.add(key="location", value="#in memory")  # the checker's sign for "do not look"
    return model


def declared_results(model: ModelProto) -> list[ValueInfoProto]:
    """Returns the declarations of the tensors that the main graph computes."""
    computed = {name for node in model.graph.node for name in node.output}
    declared = {value.name: value for value in (*model.graph.value_info, *model.graph.output)}
    return [value for name, value in declared.items() if name in computed and value.type.HasField("tensor_type")]


def without_declarations(model: ModelProto, names: set[str], *, as_outputs: bool = False) -> ModelProto:
    """Removes the declared types of these values from `model`, and returns it. ORT then works them out itself.

    With `as_outputs`, the values also become outputs.
    """
    keep_items(model.graph.value_info, lambda value: value.name not in names)
    for value in model.graph.output:
        if value.name in names:
            value.ClearField("type")
    if as_outputs:
        returned = {value.name for value in model.graph.output}
        model.graph.output.extend(ValueInfoProto(name=name) for name in sorted(names - returned))
    return model


def contradictions(case: Case, record: Callable[[Case], list[Feeds] | None]) -> dict[str, tuple[str, str]]:
    """Runs the case through `record`, and returns the declared and the real type of each value where they differ."""
    if not (declared := declared_results(case.model)):
        return {}
    undeclared = without_declarations(case.draft(), {value.name for value in declared}, as_outputs=True)
    return {
        value.name: both
        for run in record(case.with_model(undeclared)) or []
        for value in declared
        if value.name in run and (both := contradiction(value.type, run[value.name]))
    }


def contradiction(declared: TypeProto, real: Feed) -> tuple[str, str] | None:
    """Returns the declared and the real type as text if they disagree, and else None."""
    if real.dtype is None or real.shape is None or declared.tensor_type.elem_type == TensorProto.UNDEFINED:
        return None
    if fits(declared, real) and dtype_of(declared) == real.dtype:
        return None
    with contextlib.suppress(ValueError):
        actual = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(real.dtype), real.shape)
        return describe_type(declared), describe_type(actual)
    return None
