"""A pass that bypasses nodes which only connect two needed ones."""

from collections.abc import Iterator

from onnx import ModelProto

from bisect_ort.graph.case import Case
from bisect_ort.graph.edits import drop_unread
from bisect_ort.graph.index import Index
from bisect_ort.graph.types import dtype_of, known_types, with_refreshed_shapes
from bisect_ort.graph.walk import copy_of, graphs_from_the_inside, graphs_in, keep_items, nodes_in
from bisect_ort.slicing.problem import Problem

MAX_NODES = 200


def bypass_nodes(problem: Problem) -> None:
    """Removes nodes from the middle of the graph, by connecting their readers to one of their inputs.

    That changes the values downstream. So it is skipped when nothing could tell a new bug from the user's.
    """
    case = problem.best
    if problem.traits.is_blind or case.node_count > MAX_NODES:
        return
    for source, result in _bypasses(case):
        if (model := _rewired(problem.best.model, source, result)) is not None:
            problem.consider(with_refreshed_shapes(problem.best.with_model(drop_unread(model))))


def _bypasses(case: Case) -> Iterator[tuple[str, str]]:
    """Yields the possible bypasses: an input of a node and its only output that is read, of one element type."""
    types = {name: dtype_of(t) for name, t in known_types(case).items()}
    for index in map(Index, graphs_in(case.model.graph)):
        for position in index.operators:
            results = [name for name in index.writes[position] if name in index.readers]
            for source in dict.fromkeys(index.nodes[position].input) if len(results) == 1 else ():
                dtypes = {types.get(source), types.get(results[0])} - {None}
                if source and source not in index.constants and len(dtypes) < 2:
                    yield source, results[0]


def _rewired(whole: ModelProto, source: str, result: str) -> ModelProto | None:
    """Returns a copy in which the readers of `result` read `source`, and the producer of `result` is gone.

    Returns None if an earlier bypass has removed either value, or if no output would be left. graphsurgeon gets only
    the wiring. Its own import and export change some valid models and crash on others, and a malformed node may be the
    fault.
    """
    import onnx_graphsurgeon as gs

    model = copy_of(whole)
    protos = list(nodes_in(model.graph))
    values = {name: gs.Variable(name) for node in protos for name in (*node.input, *node.output)}
    nodes = [
        gs.Node(
            node.op_type, inputs=[values[name] for name in node.input], outputs=[values[name] for name in node.output]
        )
        for node in protos
    ]
    producers = values[result].inputs if result in values else []
    if not any(each.name == source for producer in producers for each in producer.inputs):
        return None
    gone = {each.name for each in producers[0].outputs} - {""}
    for reader in list(values[result].outputs):
        reader.inputs = [values[source] if each.name == result else each for each in reader.inputs]
    for proto, node in zip(protos, nodes, strict=True):
        proto.input[:] = [each.name for each in node.inputs]
    for graph in graphs_from_the_inside(model.graph):
        keep_items(graph.node, lambda node: result not in node.output)
        keep_items(graph.output, lambda value: value.name not in gone)
    return model if model.graph.output else None
