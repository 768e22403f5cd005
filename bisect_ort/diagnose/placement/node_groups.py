"""Sorts the nodes that a provider leaves into groups, and cuts out a sample of each for the experiments."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from onnx import NodeProto, TypeProto

from bisect_ort.graph.case import Case, Feeds
from bisect_ort.graph.likeness import outline
from bisect_ort.graph.placement import LeftNode, Placed
from bisect_ort.graph.types import known_types
from bisect_ort.graph.walk import Scope, graphs_in, is_constant, scopes_in, stored_names
from bisect_ort.runtime.target import Target
from bisect_ort.slicing.search import LOCAL
from bisect_ort.slicing.sequences import minimize
from bisect_ort.slicing.slicer import Slicer, slicers_by_scope
from bisect_ort.trials.harness import Harness

MOST_PATTERNS_TRIED = 12  # of the nodes that optimizers have merged


@dataclass(frozen=True)
class NodeGroup:
    """Nodes that are left to the CPU provider, and that have the same `outline`."""

    op_type: str
    left: Sequence[LeftNode]
    nodes: Sequence[NodeProto]  # the model's own. Where an optimizer merges several, the last of them.
    sample: Case | None  # has the first of `nodes`, and is left too. None if no small case is.
    is_made: bool = False  # whether an optimizer makes these nodes
    merged: Sequence[NodeProto] = ()  # all the nodes that the optimizer makes them of
    needs_neighbours: bool = False  # the provider takes such a node alone


class Sampler:
    """Groups the nodes that a session has left, and cuts samples out of any graph with the values that they get."""

    def __init__(self, harness: Harness, placed: Placed, runs: Sequence[Feeds], target: Target) -> None:
        self._harness, self._placed, self._target = harness, placed, target
        self._case = placed.case.with_runs(runs[-1:])
        graphs = scopes_in(self._case.model.graph)
        self._scopes = {node.name: scope for scope, graph in graphs for node in graph.node if not is_constant(node)}
        self._slicer_at = slicers_by_scope(self._case, harness.reference.record, may_invent=True)

    def groups(self) -> list[NodeGroup]:
        """Returns the groups in the order of the model, and then those of the nodes that optimizers make."""
        alike: dict[Hashable, list[LeftNode]] = defaultdict(list)
        for left in self._placed.left:
            alike[outline(left.node, self._types, self._stored) if left.node else left.op_type].append(left)
        self._record_for([node for same in alike.values() if (node := same[0].node)])
        groups = (self._own_group(same) if same[0].node else self._made_group(same) for same in alike.values())
        return [group for group in groups if not self._is_shape_arithmetic(group)]

    def _is_shape_arithmetic(self, group: NodeGroup) -> bool:
        """Whether a group only works out sizes, for an operator that ONNX Runtime has expanded into others.

        The sign of that is a sample which runs on the provider with no copy to or from the CPU.
        """
        if not (group.is_made and group.sample) or self._target.facts.compiles_graphs:
            return False
        logged = self._harness.placement.of_nodes(group.sample, self._target).logged
        return not (logged.is_all_on_cpu or logged.copies)

    def _own_group(self, same: list[LeftNode]) -> NodeGroup:
        """Returns the group of some of the model's own nodes. Its sample has neighbours only if it needs them."""
        nodes = list({left.node.name: left.node for left in same if left.node}.values())
        op_type, alone = nodes[0].op_type, self._cut_out(nodes[:1])
        if alone is None or self._leaves(alone, op_type):
            return NodeGroup(op_type, same, nodes, alone)
        around = self._cut_out(nodes[:1], neighbours=LOCAL)
        sample = around if around and self._leaves(around, op_type) else None
        is_taken_alone = bool(self._harness.placement.of_nodes(alone, self._target).logged.node_counts)
        return NodeGroup(op_type, same, nodes, sample, needs_neighbours=is_taken_alone)

    def _made_group(self, same: list[LeftNode]) -> NodeGroup:
        """Returns the group of nodes that an optimizer has made.

        The log does not say what they were made of, so the nodes that it no longer lists are tried.
        """
        op_type, samples, patterns = same[0].op_type, [], list[list[NodeProto]]()

        def makes_it(nodes: list[NodeProto]) -> bool:
            return (case := self._cut_out(nodes)) is not None and self._leaves(case, op_type)

        for places in self._vanished_patterns[:MOST_PATTERNS_TRIED]:
            if len(patterns) < len(same) and makes_it(places[0]):
                needed = minimize(places[0], makes_it, allow_empty=False)
                samples.append(self._cut_out(needed))
                patterns += [[place[places[0].index(node)] for node in needed] for place in places]
        last_nodes, merged = [each[-1] for each in patterns], [node for each in patterns for node in each]
        return NodeGroup(op_type, same, last_nodes, samples[0] if samples else None, is_made=True, merged=merged)

    @cached_property
    def _vanished_patterns(self) -> list[list[list[NodeProto]]]:
        """The places of each pattern of connected nodes that optimizers have removed, the most nodes in all first."""
        places: dict[Hashable, list[list[NodeProto]]] = defaultdict(list)
        for nodes in _connected([node for node in self._placed.vanished if not self._is_folded(node)], self._scopes):
            if len(nodes) <= LOCAL:
                places[tuple(node.op_type for node in nodes)].append(nodes)
        return sorted(places.values(), key=lambda found: -len(found[0]) * len(found))

    def _is_folded(self, node: NodeProto) -> bool:
        slicer = self._slicer(node)
        return slicer is None or node.op_type in ("Shape", "Size") or slicer.foldable.issuperset(node.output)

    def _leaves(self, case: Case, op_type: str) -> bool:
        return any(left.op_type == op_type for left in self._harness.placement.of_nodes(case, self._target).left)

    def _slicer(self, node: NodeProto) -> Slicer | None:
        return self._slicer_at(self._scopes[node.name])

    def _positions(self, slicer: Slicer, nodes: Sequence[NodeProto]) -> list[int]:
        """Returns the positions of some nodes, and of those that compute their constants, which ORT folds."""
        own = [slicer.index.producer[next(filter(None, node.output))] for node in nodes]
        constants = {name for position in own for name in slicer.index.reads[position]} & slicer.foldable
        return sorted({*own, *slicer.index.ancestors(constants)})

    def _record_for(self, nodes: Sequence[NodeProto]) -> None:
        """Records the inputs of all these nodes, in one run of the reference for each graph."""
        for scope in dict.fromkeys(self._scopes[node.name] for node in nodes):
            inside = [node for node in nodes if self._scopes[node.name] == scope]
            if slicer := self._slicer(inside[0]):
                slicer.record_for((self._positions(slicer, [node]) for node in inside), len(slicer.index.nodes))

    def _cut_out(self, nodes: Sequence[NodeProto], neighbours: int = 0) -> Case | None:
        if (slicer := self._slicer(nodes[0])) is None:
            return None
        index, kept = slicer.index, self._positions(slicer, nodes)
        return slicer.build({*kept, *index.by_distance(kept[-1:], index.operators, neighbours)})

    @cached_property
    def _types(self) -> dict[str, TypeProto]:
        return known_types(self._case)

    @cached_property
    def _stored(self) -> set[str]:
        graphs = list(graphs_in(self._case.model.graph))
        constants = (node.output[0] for graph in graphs for node in graph.node if is_constant(node))
        return {*constants, *(name for graph in graphs for name in stored_names(graph))}


def _connected(nodes: Sequence[NodeProto], scopes: dict[str, Scope]) -> Iterator[list[NodeProto]]:
    """Yields the sets of nodes of one graph that read from each other, each in running order."""
    producers = {(scopes[node.name], name): position for position, node in enumerate(nodes) for name in node.output}
    neighbours: dict[int, set[int]] = defaultdict(set)
    for position, node in enumerate(nodes):
        for name in filter(None, node.input):
            if (source := producers.get((scopes[node.name], name))) is not None:
                neighbours[position].add(source)
                neighbours[source].add(position)
    placed: set[int] = set()
    for first in (position for position in range(len(nodes)) if position not in placed):
        group, pending = {first}, [first]
        while pending:
            pending += (joined := neighbours[pending.pop()] - group)
            group |= joined
        placed |= group
        yield [nodes[position] for position in sorted(group)]
