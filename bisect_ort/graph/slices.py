"""Cuts a set of nodes out of a graph and leaves all else as it was, since almost any change can hide a fault."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from onnx import GraphProto, ModelProto, TypeProto, ValueInfoProto

from bisect_ort.graph.case import Case
from bisect_ort.graph.index import Index
from bisect_ort.graph.walk import all_nodes, keep_items


@dataclass(frozen=True)
class Cut:
    """The nodes and the boundary of a slice."""

    positions: list[int]  # the kept nodes, with the Constant nodes that they read
    inputs: list[str]  # values whose producer is gone
    outputs: list[str]  # values that the graph returned, then those whose reader is gone
    names: set[str]  # every value in the slice


def cut(index: Index, kept: Collection[int], outputs: Sequence[str] | None = None, *, expose: bool = True) -> Cut:
    """Works out the slice that keeps the nodes `kept`.

    Unless `outputs` are given, each value that loses a reader becomes an output. Without `expose`, it does so only if
    no kept node reads it.
    """
    inside = set(kept)
    ordered = sorted(inside)
    read = dict.fromkeys(name for position in ordered for name in index.reads[position])
    written = dict.fromkeys(name for position in ordered for name in index.writes[position])
    if outputs is None:
        outputs = [value.name for value in index.select("output", written)]
        orphaned = (name for name in written if any(r not in inside for r in index.readers.get(name, ())))
        outputs = list(dict.fromkeys([*outputs, *(name for name in orphaned if expose or name not in read)]))
        if not outputs and ordered:
            outputs = index.writes[ordered[-1]]
    used = {*read, *outputs}
    constants = {index.producer[name] for name in used if name in index.constants and name in index.producer}
    inputs = [name for name in read if name not in written and index.is_computed(name)]
    return Cut(sorted(inside | constants), inputs, list(outputs), {*used, *written})


def declare(name: str, types: Mapping[str, TypeProto]) -> ValueInfoProto:
    """Declares a value, without a type if `types` has none. ORT works out the type of such an output."""
    return ValueInfoProto(name=name, type=types.get(name))


def fill_graph(graph: GraphProto, index: Index, piece: Cut, types: Mapping[str, TypeProto]) -> None:
    """Fills `graph` with a slice, except for its inputs, which differ between a main graph and a body."""
    graph.name = index.graph.name
    graph.node.extend(index.nodes[position] for position in piece.positions)
    graph.initializer.extend(index.select("initializer", piece.names))
    graph.sparse_initializer.extend(index.select("sparse_initializer", piece.names))
    returned = {value.name: value for value in index.select("output", set(piece.outputs))}
    graph.output.extend(returned.get(name) or declare(name, types) for name in piece.outputs)
    interior = piece.names - {*piece.inputs, *piece.outputs}
    graph.value_info.extend(index.select("value_info", interior))


def slice_model(model: ModelProto, index: Index, piece: Cut, types: Mapping[str, TypeProto]) -> ModelProto:
    """Builds the model for a slice of the main graph. `types` has the types of its new inputs and outputs."""
    result = ModelProto(
        ir_version=model.ir_version,
        opset_import=model.opset_import,
        functions=model.functions,
        metadata_props=model.metadata_props,
    )
    fill_graph(result.graph, index, piece, types)
    result.graph.input.extend(index.select("input", piece.names))
    result.graph.input.extend(declare(name, types) for name in piece.inputs)
    drop_unused_functions(result)
    return result


def drop_unused_functions(model: ModelProto) -> None:
    while model.functions:
        called = {(node.domain, node.op_type) for node in all_nodes(model)}
        unused = {(function.domain, function.name) for function in model.functions} - called
        if not unused:
            return
        keep_items(model.functions, lambda function: (function.domain, function.name) not in unused)  # noqa: B023


def assign_stages(index: Index, apart: Collection[int]) -> list[list[int]]:
    """Splits the nodes into few stages that can run in order, none of which mixes nodes of `apart` with others."""
    levels: dict[int, int] = {}
    stages: dict[int, list[int]] = {}
    for position in index.operators:
        level = max((levels[producer] for producer in index.producers_for(position)), default=0)
        levels[position] = level + (level % 2 != (position in apart))
        stages.setdefault(levels[position], []).append(position)
    return [stages[level] for level in sorted(stages)]


def with_outputs(case: Case, names: Sequence[str]) -> Case:
    """Returns the case with these values of its main graph as further outputs."""
    model, declared = case.draft(), {value.name: value.type for value in case.model.graph.value_info}
    new = [name for name in names if all(name != value.name for value in model.graph.output)]
    model.graph.output.extend(declare(name, declared) for name in new)
    keep_items(model.graph.value_info, lambda value: value.name not in new)
    return case.with_model(model)


def with_only_outputs(case: Case, names: Sequence[str]) -> Case:
    """Returns the slice of the main graph that computes these values and no others."""
    index = Index(case.model.graph)
    return case.with_model(slice_model(case.model, index, cut(index, index.ancestors(names), names), {}))
