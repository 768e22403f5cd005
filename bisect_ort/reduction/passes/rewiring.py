"""Bypasses nodes that only connect two needed ones."""

from collections.abc import Iterator

from onnx import ModelProto

from bisect_ort.graph.case import Case
from bisect_ort.graph.edits import drop_unread
from bisect_ort.graph.index import Index
from bisect_ort.graph.types import dtype_of, known_types, with_refreshed_shapes
from bisect_ort.graph.walk import graphs_in
from bisect_ort.slicing.problem import Problem

MAX_NODES = 200


def bypass_nodes(problem: Problem) -> None:
    """A bypass changes the values downstream, so it needs a reference or a message to expose a look-alike."""
    case = problem.best
    if problem.traits.is_blind or case.node_count > MAX_NODES:
        return
    for source, result in _shortcuts(case):
        if (model := _rewired(problem.best.model, source, result)) is not None:
            problem.consider(with_refreshed_shapes(problem.best.with_model(drop_unread(model))))


def _shortcuts(case: Case) -> Iterator[tuple[str, str]]:
    """An input and an output of one node, of one element type, where another node reads the output."""
    types = {name: dtype_of(t) for name, t in known_types(case).items()}
    for index in map(Index, graphs_in(case.model.graph)):
        for position in index.operators:
            results = [name for name in index.writes[position] if name in index.readers]
            for source in dict.fromkeys(index.nodes[position].input) if len(results) == 1 else ():
                dtypes = {types.get(source), types.get(results[0])} - {None}
                if source and source not in index.constants and len(dtypes) < 2:
                    yield source, results[0]


def _rewired(model: ModelProto, source: str, result: str) -> ModelProto | None:
    """None if an earlier bypass took the node, or if graphsurgeon cannot represent this model."""
    import onnx_graphsurgeon as gs

    gs.logger.G_LOGGER.severity = gs.logger.G_LOGGER.CRITICAL
    try:
        graph = gs.import_onnx(model)
        graphs = [graph, *graph.subgraphs(recursive=True)]
        home, node = next((g, n) for g in graphs for n in g.nodes if any(out.name == result for out in n.outputs))
        replacement = next(tensor for tensor in node.inputs if tensor.name == source)
        for reader in (reader for each in graphs for reader in each.nodes):
            reader.inputs = [replacement if tensor.name == result else tensor for tensor in reader.inputs]
        gone = {tensor.name for tensor in node.outputs}
        home.outputs = [tensor for tensor in home.outputs if tensor.name not in gone]
        home.nodes = [other for other in home.nodes if other is not node]
        rewired: ModelProto = gs.export_onnx(graph, do_type_check=False)
    except Exception:
        return None
    rewired.ir_version = model.ir_version
    return rewired if rewired.graph.output else None
