"""Matches and prunes the few nodes around a rewrite, with onnx-graphsurgeon.

graphsurgeon gets only how the nodes are wired, and each of its nodes keeps the original protobuf. Its own import and
export change some valid models and crash on others, and a malformed node may be the very fault.
"""

import ast
import math
from collections.abc import Callable, Collection, Iterable
from typing import Any

from onnx import NodeProto

from bisect_ort.graph.flatten import place_of
from bisect_ort.graph.walk import operator_of, reads_of

SourceOf = Callable[[str], NodeProto | None]  # gives the node that computes a value, or None to stop there


def needed_for(values: Collection[str], nodes: Iterable[NodeProto]) -> list[NodeProto]:
    """Returns those of `nodes` that `values` are computed from, in the same order."""
    return [node.attrs["proto"] for node in _graph_of(nodes, values).cleanup().nodes]


def nodes_above(node: NodeProto, source_of: SourceOf, depth: float = math.inf) -> list[NodeProto]:
    """Returns the nodes that lead to `node` in at most `depth` steps, in running order."""
    found: dict[str, NodeProto] = {}
    level = [node]
    while level and (depth := depth - 1) >= 0:
        sources = filter(None, (source_of(name) for each in level for name in each.input if name))
        new = {key: source for source in sources if (key := place_of(source).output) not in found}
        found, level = found | new, list(new.values())
    return [each.attrs["proto"] for each in _graph_of(found.values()).toposort().nodes] if found else []


def match_chain(formula: str, last: NodeProto, source_of: SourceOf) -> list[NodeProto] | None:
    """Returns the other nodes of the chain that ends in `last`, as the formula names them, or None if there is none.

    In a formula such as `Clip(Relu(x), low, high)`, a name stands for any value, or for an input that is left out.
    The same name twice stands for the same value.
    """
    import onnx_graphsurgeon as gs
    from onnx_graphsurgeon.logger import G_LOGGER

    pattern, variables = gs.GraphPattern(), dict[str, int]()
    calls: list[ast.Call] = []

    def added(term: ast.expr) -> Any:
        if not isinstance(term, ast.Call):
            name = ast.unparse(term)
            return variables[name] if name in variables else variables.setdefault(name, pattern.variable())
        calls.append(term)
        return pattern.add(str(len(calls) - 1), ast.unparse(term.func), inputs=list(map(added, term.args)))

    pattern.set_output_tensors([added(ast.parse(formula, mode="eval").body)])
    arities = {ast.unparse(call.func): len(call.args) for call in calls}
    above = nodes_above(last, source_of, len(calls) - 1)
    # Other readers of the chain's values are left out, since graphsurgeon would refuse a chain that has any.
    graph = _graph_of([*(node for node in above if operator_of(node) in arities), last])
    for node in graph.nodes:
        node.inputs += [gs.Variable.empty() for _ in range(arities[node.op] - len(node.attrs["proto"].input))]
    with G_LOGGER.suppress():  # it prints every step
        matches = [each for each in pattern.match_all(graph) if each.get("0").attrs["proto"] is last]
    return [matches[0].get(str(number)).attrs["proto"] for number in range(1, len(calls))] if matches else None


def _graph_of(nodes: Iterable[NodeProto], outputs: Collection[str] = ()) -> Any:
    """Builds a `gs.Graph`. What a node's bodies read from outside counts among its inputs."""
    import onnx_graphsurgeon as gs

    known: dict[str, Any] = {}

    def tensors(names: Iterable[str]) -> list[Any]:
        return [known.setdefault(name, gs.Variable(name)) if name else gs.Variable.empty() for name in names]

    graph = gs.Graph(outputs=tensors(filter(None, outputs)))
    for node in nodes:
        inputs = tensors([*node.input, *(name for name in reads_of(node) if name not in node.input)])
        name, attrs = place_of(node).output, {"proto": node}
        graph.nodes.append(gs.Node(operator_of(node), name, attrs, inputs, tensors(node.output)))
    return graph
