"""Walks the nested graphs of a model, and their nodes, names and tensors."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import onnx
from google.protobuf.message import Message
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

# The path to a body: for each level from the main graph inwards, the position of a node and the number of its body.
Scope = tuple[tuple[int, int], ...]
M = TypeVar("M", bound=Message)
RUNTIME_DOMAIN = "com.microsoft"  # of ONNX Runtime's own operators
FunctionKey = tuple[str, str, str]


def copy_of(message: M) -> M:
    twin = type(message)()
    twin.CopyFrom(message)
    return twin


def replace_items(field: Any, items: Iterable[M]) -> None:
    """Replaces the contents of a repeated protobuf field. `items` may come from that field."""
    copies = [copy_of(item) for item in items]
    del field[:]
    field.extend(copies)


def keep_items(field: Any, is_wanted: Callable[[Any], bool]) -> None:
    """Removes the unwanted items from a repeated protobuf field."""
    for position in reversed(range(len(field))):
        if not is_wanted(field[position]):
            del field[position]


def is_op(node: NodeProto, *op_types: str) -> bool:
    """Whether a node is one of these operators, in ONNX's own domain."""
    return node.op_type in op_types and node.domain in ("", "ai.onnx")


def operator_of(node: NodeProto) -> str:
    """Returns a node's type, after its domain unless that is ONNX's own. Trilu and com.microsoft.Trilu differ."""
    return node.op_type if is_op(node, node.op_type) else f"{node.domain}.{node.op_type}"


def opsets_of(model: ModelProto) -> dict[str, int]:
    """Returns the opset of each domain. ONNX's own is under "", even if the model calls it "ai.onnx"."""
    return {"" if each.domain == "ai.onnx" else each.domain: each.version for each in model.opset_import}


def is_constant(node: NodeProto) -> bool:
    """Whether a node is a Constant. ORT loads those as initializers, so they are never counted or cut."""
    return is_op(node, "Constant")


def bodies_of(node: NodeProto) -> list[GraphProto]:
    if _never_has_a_body(node.op_type) and not node.domain:  # quicker than a look at the attributes
        return []
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


@functools.cache
def _never_has_a_body(op_type: str) -> bool:
    if not onnx.defs.has(op_type):
        return False
    graph = onnx.defs.OpSchema.AttrType.GRAPH
    return all(each.type != graph for each in onnx.defs.get_schema(op_type).attributes.values())


def scopes_in(graph: GraphProto, scope: Scope = ()) -> Iterator[tuple[Scope, GraphProto]]:
    """Yields the graph and every body inside it, each after its scope."""
    yield scope, graph
    for position, node in enumerate(graph.node):
        for number, body in enumerate(bodies_of(node)):
            yield from scopes_in(body, (*scope, (position, number)))


def graph_at(model: ModelProto, scope: Scope) -> GraphProto:
    graph = model.graph
    for position, number in scope:
        graph = bodies_of(graph.node[position])[number]
    return graph


def graphs_in(graph: GraphProto) -> Iterator[GraphProto]:
    """Yields the graph and every body inside it, the outer ones first."""
    return (inner for _, inner in scopes_in(graph))


def graphs_from_the_inside(graph: GraphProto) -> list[GraphProto]:
    """Returns every body before the graph that holds it. Edit in this order: replacing nodes copies their bodies."""
    return list(graphs_in(graph))[::-1]


def nodes_in_bodies(node: NodeProto) -> Iterator[NodeProto]:
    """Yields the nodes inside an If, a Loop or a Scan, at any depth."""
    return (inner for body in bodies_of(node) for inner in nodes_in(body))


def nodes_in(graph: GraphProto) -> Iterator[NodeProto]:
    """Yields the nodes of a graph and of its bodies, at any depth."""
    return (node for inner in graphs_in(graph) for node in inner.node)


def all_nodes(model: ModelProto) -> Iterator[NodeProto]:
    """Yields the nodes of the main graph, of the local functions, and of all their bodies."""
    yield from nodes_in(model.graph)
    for function in model.functions:
        for node in function.node:
            yield node
            yield from nodes_in_bodies(node)


def operators_in(model: ModelProto) -> list[str]:
    """Returns the type of every node but the Constants, including those in bodies and functions."""
    return [node.op_type for node in all_nodes(model) if not is_constant(node)]


def declarations_in(graph: GraphProto) -> Iterator[ValueInfoProto]:
    """Yields the inputs, outputs and `value_info` of a graph and its bodies."""
    return (value for inner in graphs_in(graph) for value in (*inner.input, *inner.output, *inner.value_info))


def stored_names(graph: GraphProto) -> list[str]:
    """Returns the names of a graph's initializers, dense and sparse."""
    return [tensor.name for tensor in graph.initializer] + [sparse.values.name for sparse in graph.sparse_initializer]


def constant_tensors(graph: GraphProto) -> dict[str, TensorProto]:
    """Returns the dense initializers and the Constants of a graph and its bodies, by name.

    A Constant that has no `value` attribute, but one such as `value_int`, gets an empty tensor of no type.
    """
    tensors = {tensor.name: tensor for inner in graphs_in(graph) for tensor in inner.initializer}
    constants = (node for node in nodes_in(graph) if is_constant(node) and node.attribute)
    return tensors | {node.output[0]: node.attribute[0].t for node in constants}


def required_inputs(model: ModelProto) -> list[ValueInfoProto]:
    """Returns the inputs that have no initializer as a default."""
    defaults = set(stored_names(model.graph))
    return [value for value in model.graph.input if value.name not in defaults]


def defined_in(graph: GraphProto) -> set[str]:
    """Returns the names of a graph's inputs, initializers and node outputs, without those inside its bodies."""
    produced = (name for node in graph.node for name in node.output if name)
    return {*(value.name for value in graph.input), *stored_names(graph), *produced}


def reads_of(node: NodeProto) -> list[str]:
    """Returns a node's inputs, and the values that its bodies capture from outer scopes."""
    names = [name for name in node.input if name]
    for body in bodies_of(node):
        local = defined_in(body)
        used = [name for inner in body.node for name in reads_of(inner)] + [value.name for value in body.output]
        names += [name for name in used if name not in local]
    return list(dict.fromkeys(names))


def used_in(graph: GraphProto) -> set[str]:
    """Returns the values that a graph returns, or that its nodes or their bodies read."""
    return {name for node in graph.node for name in reads_of(node)} | {value.name for value in graph.output}


def value_names(model: ModelProto) -> set[str]:
    """Returns the names of all values in the main graph and its bodies. Those in functions are left out."""
    return {name for graph in graphs_in(model.graph) for name in defined_in(graph)}


def tensors_in(model: ModelProto) -> Iterator[TensorProto]:
    """Yields every tensor that a model stores, as an initializer or in an attribute."""
    for graph in graphs_in(model.graph):
        yield from graph.initializer
        for sparse in graph.sparse_initializer:
            yield from (sparse.values, sparse.indices)
    for node in all_nodes(model):
        for attribute in node.attribute:
            if attribute.HasField("t"):
                yield attribute.t
            if attribute.HasField("sparse_tensor"):
                yield from (attribute.sparse_tensor.values, attribute.sparse_tensor.indices)
            yield from attribute.tensors


def rename_values(graph: GraphProto, new_name: Callable[[str], str]) -> None:
    """Renames every value of a graph and its bodies in place."""
    for inner in graphs_in(graph):
        sparse = (tensor.values for tensor in inner.sparse_initializer)
        named: list[Any] = [*inner.input, *inner.output, *inner.value_info, *inner.initializer, *sparse]
        for item in named:
            item.name = new_name(item.name)
        for node in inner.node:
            node.input[:] = [name and new_name(name) for name in node.input]
            node.output[:] = [name and new_name(name) for name in node.output]


def rename_in_node(node: NodeProto, names: Mapping[str, str]) -> None:
    """Renames the inputs and outputs of a node in place, and the same values inside its bodies."""
    node.input[:] = [names.get(name, name) for name in node.input]
    node.output[:] = [names.get(name, name) for name in node.output]
    for body in bodies_of(node):
        rename_values(body, lambda name: names.get(name, name))


def unused_name(wanted: str, taken: set[str]) -> str:
    """Returns `wanted`, with a number added if it is in `taken`, and adds the result to `taken`."""
    name, number = wanted, 1
    while name in taken:
        number += 1
        name = f"{wanted}_{number}"
    taken.add(name)
    return name


def functions_of(model: ModelProto) -> dict[FunctionKey, FunctionProto]:
    return {(function.domain, function.name, function.overload): function for function in model.functions}


def callee_of(node: NodeProto) -> FunctionKey:
    """Returns the key under which `functions_of` has the function that a node calls, if it calls one."""
    return node.domain, node.op_type, node.overload
