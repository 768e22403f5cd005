"""Computes chosen float16 nodes in float32, with no float16 value between two of them. The weights stay as they are."""

from collections.abc import Callable, Mapping

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper

from bisect_ort.graph.operators import is_quantizing
from bisect_ort.graph.walk import (
    bodies_of,
    copy_of,
    graphs_in,
    is_constant,
    keep_items,
    reads_of,
    replace_items,
    unused_name,
    value_names,
)


def half_values(types: Mapping[str, TypeProto]) -> set[str]:
    return {name for name, value_type in types.items() if value_type.tensor_type.elem_type == TensorProto.FLOAT16}


def widened(
    model: ModelProto, halves: set[str], is_chosen: Callable[[NodeProto], bool]
) -> tuple[ModelProto, dict[str, str]]:
    """The model, and for each float16 value that a chosen node gives, the name of its float32 form.

    `model` is flattened, and `halves` has the names of its float16 values.
    """
    model, taken, wide_names = copy_of(model), value_names(model), dict[str, str]()
    for graph in reversed(list(graphs_in(model.graph))):  # bodies first, since the list of nodes is replaced
        wide_names |= _widen_in(graph, halves, is_chosen, taken)
    return model, wide_names


def _widen_in(
    graph: GraphProto, halves: set[str], is_chosen: Callable[[NodeProto], bool], taken: set[str]
) -> dict[str, str]:
    nodes: list[NodeProto] = []
    wide: dict[str, str] = {}
    given: dict[str, str] = {}
    for node in graph.node:
        is_fixed = is_constant(node) or bodies_of(node) or is_quantizing(node)
        if is_fixed or halves.isdisjoint([*node.input, *node.output]) or not is_chosen(node):
            nodes.append(node)
            continue
        node = copy_of(node)
        for name in (name for name in node.input if name in halves and name not in wide):
            wide[name] = unused_name(f"{name}_float32", taken)
            nodes.append(_cast(name, wide[name], TensorProto.FLOAT))
        results = {name: unused_name(f"{name}_float32", taken) for name in node.output if name in halves}
        node.input[:] = [wide.get(name, name) for name in node.input]
        node.output[:] = [results.get(name, name) for name in node.output]
        widen_attributes(node)
        nodes += [node, *(_cast(result, name, TensorProto.FLOAT16) for name, result in results.items())]
        wide |= results
        given |= results
    unread = given.keys() - {name for node in nodes for name in reads_of(node)} - {value.name for value in graph.output}
    if wide:
        replace_items(graph.node, (node for node in nodes if unread.isdisjoint(node.output)))
        keep_items(graph.value_info, lambda value: value.name not in unread)
    return given


def _cast(source: str, result: str, to: int) -> NodeProto:
    return helper.make_node("Cast", [source], [result], f"{result}/Cast", to=to)


def widen_attributes(node: NodeProto) -> None:
    for attribute in node.attribute:
        if attribute.name in ("to", "dtype") and attribute.i == TensorProto.FLOAT16:
            attribute.i = TensorProto.FLOAT
        elif node.op_type == "ConstantOfShape" and attribute.t.data_type == TensorProto.FLOAT16:
            attribute.t.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(attribute.t).astype(np.float32)))
