"""Moves the body of an If, Loop or Scan out into the graph around it."""

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, helper

from bisect_ort.graph.attributes import attribute_of
from bisect_ort.graph.edits import constant_node
from bisect_ort.graph.walk import (
    Scope,
    bodies_of,
    copy_of,
    defined_in,
    graph_at,
    graphs_in,
    is_op,
    reads_of,
    rename_values,
    replace_items,
    unused_name,
    value_names,
)


def with_unique_names(model: ModelProto) -> ModelProto:
    """Returns a copy in which no two graphs define the same name.

    Sibling bodies may share names, which clash once one of them moves outwards.
    """
    model = copy_of(model)
    taken, seen = value_names(model), set[str]()
    for graph in graphs_in(model.graph):
        if renamed := {name: unused_name(name, taken) for name in sorted(defined_in(graph) & seen)}:
            rename_values(graph, lambda name: renamed.get(name, name))
        seen |= defined_in(graph)
    return model


def _splice(graph: GraphProto, position: int, body: GraphProto, nodes: list[NodeProto], *, replacing: bool) -> None:
    """Puts `nodes` before the node at `position`, or in its place, with the weights and declarations of `body`."""
    graph.initializer.extend(body.initializer)
    graph.sparse_initializer.extend(body.sparse_initializer)
    graph.value_info.extend([*body.input, *body.value_info])
    replace_items(graph.node, [*graph.node[:position], *nodes, *graph.node[position + replacing :]])


def _rename_results(graph: GraphProto, renamed: dict[str, str], *, is_main_graph: bool) -> None:
    """Renames values. Two outputs may then have one name, which a main graph lists only once."""
    rename_values(graph, lambda name: renamed.get(name, name))
    if is_main_graph:
        replace_items(graph.output, {value.name: value for value in graph.output}.values())


def take_branch(model: ModelProto, scope: Scope, position: int, number: int) -> ModelProto:
    """Returns a copy in which the If at `position` of `scope` is replaced by its body `number`.

    The model's names must be unique.
    """
    model = copy_of(model)
    graph = graph_at(model, scope)
    branch = copy_of(bodies_of(graph.node[position])[number])
    renamed = dict(zip(graph.node[position].output, (value.name for value in branch.output), strict=False))
    _splice(graph, position, branch, list(branch.node), replacing=True)
    _rename_results(graph, renamed, is_main_graph=not scope)
    return model


def scanned_inputs(scan: NodeProto) -> list[tuple[str, int, bool]]:
    """Returns the name and the axis of each input that a Scan iterates over, and whether it goes backwards."""
    count = attribute_of(scan, "num_scan_inputs", [0])[0]
    axes, directions = (attribute_of(scan, f"scan_input_{name}", [0] * count) for name in ("axes", "directions"))
    return list(zip(scan.input[len(scan.input) - count :], axes, map(bool, directions), strict=False))


def _first_iteration(owner: NodeProto, body: GraphProto, taken: set[str]) -> list[NodeProto] | None:
    """Returns nodes that give a body's inputs their first values, or None if the owner is unknown or malformed."""
    nodes: list[NodeProto] = []

    def constant(value: int | bool) -> str:
        nodes.append(constant_node(unused_name("first", taken), np.array(value, bool if value is True else np.int64)))
        return nodes[-1].output[0]

    if len(owner.input) != len(body.input) and not is_op(owner, "If"):
        return None
    if is_op(owner, "Loop"):
        sources = [constant(0), owner.input[1] or constant(True), *owner.input[2:]]
    elif is_op(owner, "Scan"):
        scanned = scanned_inputs(owner)
        sources = list(owner.input[: len(owner.input) - len(scanned)])
        for name, axis, backwards in scanned:
            sources.append(unused_name("element", taken))
            nodes.append(helper.make_node("Gather", [name, constant(-int(backwards))], sources[-1:], axis=axis))
    else:
        return [] if is_op(owner, "If") else None
    return nodes + [
        helper.make_node("Identity", [s], [value.name]) for s, value in zip(sources, body.input, strict=True)
    ]


def take_first_iteration(model: ModelProto, scope: Scope, position: int) -> ModelProto | None:
    """Returns a copy in which a Loop or a Scan is replaced by its first iteration, or None if it is malformed.

    The model's names must be unique.
    """
    model, taken = copy_of(model), value_names(model)
    graph = graph_at(model, scope)
    owner = copy_of(graph.node[position])
    body = bodies_of(owner)[0]
    if (bindings := _first_iteration(owner, body, taken)) is None:
        return None
    renamed = {node.output[0]: node.input[0] for node in bindings if is_op(node, "Identity")}
    nodes = [node for node in bindings if not is_op(node, "Identity")] + list(body.node)
    is_loop = is_op(owner, "Loop")
    states = len(owner.input) - (2 if is_loop else len(scanned_inputs(owner)))
    results = [renamed.get(value.name, value.name) for value in body.output[1 if is_loop else 0 :]]
    read = {name for node in graph.node for name in reads_of(node)}
    for number, (output, result) in enumerate(zip(owner.output, results, strict=False)):
        if number >= states and (output in read or scope):  # it stacks what each iteration gave
            nodes.append(constant_node(unused_name("axes", taken), np.array([0], np.int64)))
            nodes.append(helper.make_node("Unsqueeze", [result, nodes[-1].output[0]], [output]))
        elif output:
            renamed[output] = result
    for value in (*graph.output, *graph.value_info):
        if value.name in owner.output[states:]:
            value.type.tensor_type.ClearField("shape")
    del body.input[:]
    _splice(graph, position, body, nodes, replacing=True)
    _rename_results(graph, renamed, is_main_graph=not scope)
    return model


def unfolded(model: ModelProto, scope: Scope) -> ModelProto | None:
    """Returns a copy whose main graph also computes the values of the body at `scope`, as in its first iteration.

    The owners stay in the graph after the copies of their bodies, so the result is not a valid model: slice it to the
    ancestors of the values that are wanted. The model's names must be unique.
    """
    model, taken, start = copy_of(model), value_names(model), 0
    for offset, number in scope:
        owner = model.graph.node[start + offset]
        body = copy_of(bodies_of(owner)[number])
        if (bindings := _first_iteration(owner, body, taken)) is None:
            return None
        model.graph.value_info.extend(body.output)
        _splice(model.graph, start + offset, body, [*bindings, *body.node], replacing=False)
        start += offset + len(bindings)
    return model
