"""Changes the types in which a model computes, mostly to wider ones, by adding casts. The weights stay as they are."""

from collections.abc import Callable, Collection, Mapping

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper

from bisect_ort.graph.index import Index
from bisect_ort.graph.operators import is_quantizing
from bisect_ort.graph.types import inferred, types_in
from bisect_ort.graph.walk import (
    bodies_of,
    copy_of,
    graphs_from_the_inside,
    is_constant,
    is_op,
    keep_items,
    nodes_in,
    replace_items,
    unused_name,
    value_names,
)

FLOAT_BYTES: dict[int, int] = {
    TensorProto.FLOAT16: 2,
    TensorProto.BFLOAT16: 2,
    TensorProto.FLOAT: 4,
    TensorProto.DOUBLE: 8,
}
_WIDER_FLOATS: dict[int, int] = dict.fromkeys((TensorProto.FLOAT16, TensorProto.BFLOAT16), TensorProto.FLOAT)
_WIDER_INTEGERS: dict[int, int] = {
    TensorProto.DataType.Value(name): TensorProto.INT64
    for name in ("INT8", "INT16", "INT32", "UINT8", "UINT16", "UINT32")
}


def half_values(types: Mapping[str, TypeProto]) -> set[str]:
    """Returns the names of the float16 values."""
    return {name for name, value_type in types.items() if value_type.tensor_type.elem_type == TensorProto.FLOAT16}


def widened(
    model: ModelProto, halves: set[str], is_chosen: Callable[[NodeProto], bool]
) -> tuple[ModelProto, dict[str, str]]:
    """Returns a copy that computes the chosen nodes in float32, and the float32 name of each of their outputs.

    No float16 value remains between two chosen nodes, and the weights stay as they are. `model` must be flattened, and
    `halves` has the names of its float16 values.
    """
    model, originals, wide_names = copy_of(model), value_names(model), dict[str, str]()
    taken = originals | {node.name for node in nodes_in(model.graph)}
    for graph in graphs_from_the_inside(model.graph):
        nodes, read = list[NodeProto](), dict[str, str]()
        for node in graph.node:
            is_fixed = is_constant(node) or bodies_of(node) or is_quantizing(node)
            if is_fixed or halves.isdisjoint([*node.input, *node.output]) or not is_chosen(node):
                nodes.append(node)
                continue
            for name in (name for name in node.input if name in halves and name not in read):
                read[name] = unused_name(f"{name}_as_float32", taken)
                nodes.append(cast_node(name, read[name], TensorProto.FLOAT, taken))
            given = {name: unused_name(f"{name}_float32", taken) for name in node.output if name in halves}
            nodes.append(node := copy_of(node))
            node.input[:] = [read.get(name, name) for name in node.input]
            node.output[:] = [given.get(name, name) for name in node.output]
            widen_attributes(node)
            nodes += [cast_node(result, name, TensorProto.FLOAT16, taken) for name, result in given.items()]
            wide_names |= given
        replace_items(graph.node, nodes)
        join_widened_nodes(graph, originals)
    return model, wide_names


def join_widened_nodes(graph: GraphProto, originals: Collection[str]) -> None:
    """Lets a widened node read the wide result of another, since the narrow type between them may overflow.

    `originals` has the names from before widening, so that only the casts which widening has added are bypassed.
    """
    index, wide_for, narrow = Index(graph), {}, set()
    for cast in (node for node in graph.node if is_op(node, "Cast") and node.output[0] not in originals):
        source = index.nodes[index.producer[cast.input[0]]] if cast.input[0] in index.producer else None
        if source and _is_undone(source, cast) and source.input[0] not in originals and cast.input[0] in originals:
            wide_for[cast.output[0]] = source.input[0]
            narrow.add(cast.input[0])
    for node in graph.node:
        node.input[:] = [wide_for.get(name, name) for name in node.input]
    keep_items(graph.node, lambda node: wide_for.keys().isdisjoint(node.output))
    unread = narrow - Index(graph).readers.keys() - {value.name for value in graph.output}
    keep_items(graph.node, lambda node: unread.isdisjoint(node.output))
    keep_items(graph.value_info, lambda value: value.name not in unread)


def _is_undone(first: NodeProto, second: NodeProto) -> bool:
    """Whether `first` casts to a float type, and `second` to a wider one."""
    sizes = [FLOAT_BYTES.get(each.i, 0) for node in (first, second) for each in node.attribute if each.name == "to"]
    return is_op(first, "Cast") and len(sizes) == 2 and 0 < sizes[0] < sizes[1]


def cast_node(source: str, result: str, to: int, taken: set[str]) -> NodeProto:
    return helper.make_node("Cast", [source], [result], unused_name(f"{result}/Cast", taken), to=to)


def widen_attributes(node: NodeProto) -> None:
    """Changes float16 to float32 in the attributes that set the type of a node's output."""
    for attribute in node.attribute:
        if attribute.name in ("to", "dtype") and attribute.i == TensorProto.FLOAT16:
            attribute.i = TensorProto.FLOAT
        elif node.op_type == "ConstantOfShape" and attribute.t.data_type == TensorProto.FLOAT16:
            attribute.t.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(attribute.t).astype(np.float32)))


def with_wider_floats(model: ModelProto) -> ModelProto | None:
    """Returns a model that computes in float32 what `model` does in 16 bits, or None if it has no such part.

    The inputs keep their types. `model` must declare no other types.
    """
    wider = _with_sources_cast(model, _WIDER_FLOATS)
    for node in wider.graph.node:
        widen_attributes(node)
    return None if wider == model else wider


def with_float64_sources(model: ModelProto) -> ModelProto:
    """Returns a model that reads every float input and constant as float64. `model` must declare only its inputs."""
    narrower = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT)
    return _with_sources_cast(model, dict.fromkeys(narrower, TensorProto.DOUBLE))


def with_wider_integers(model: ModelProto) -> ModelProto | None:
    """Returns a model that computes in int64 what `model` does in narrower integers, or None if it has none.

    The inputs keep their types. `model` must declare no other types.
    """
    wider = _with_sources_cast(model, _WIDER_INTEGERS)
    return None if wider == model else wider


def _with_sources_cast(original: ModelProto, wider: Mapping[int, int]) -> ModelProto:
    """Returns a copy that reads each input and constant of a type in `wider` through a Cast to its wider type."""
    model, taken = copy_of(original), value_names(original)
    graph = model.graph
    constants = [node for node in graph.node if is_constant(node)]
    types = {value.name: value.type.tensor_type.elem_type for value in graph.input}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    types |= {node.output[0]: node.attribute[0].t.data_type for node in constants}
    names = {name: unused_name(f"{name}/wider", taken) for name, code in types.items() if code in wider}
    others = [node for node in graph.node if not is_constant(node)]
    for node in others:
        node.input[:] = [names.get(name, name) for name in node.input]
    if names:
        casts = (helper.make_node("Cast", [name], [wide], to=wider[types[name]]) for name, wide in names.items())
        replace_items(graph.node, [*constants, *casts, *others])
    return model


def with_halves_rounded(original: ModelProto) -> ModelProto:
    """Returns a model in which the CPU provider really rounds each float16 value between two nodes.

    That provider has few float16 kernels. It computes the other nodes in float32, and drops the casts between them. It
    keeps the casts around two Identity nodes in a row, but not around one.
    """
    read = {name for node in original.graph.node for name in node.input}
    inner = {name for node in original.graph.node if not is_constant(node) for name in node.output} & read
    if not (halves := inner and inner & half_values(types_in(inferred(original)))):
        return original
    model, taken, nodes = copy_of(original), value_names(original), []
    for node in model.graph.node:
        nodes.append(node)
        for position, name in [(position, name) for position, name in enumerate(node.output) if name in halves]:
            node.output[position], stored = (unused_name(f"{name}/{step}", taken) for step in ("computed", "stored"))
            nodes.append(helper.make_node("Identity", [node.output[position]], [stored]))
            nodes.append(helper.make_node("Identity", [stored], [name]))
    replace_items(model.graph.node, nodes)
    return model
