"""Finds the places in which two models differ. It reads only the models, and trusts no list of what was rewritten."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, ValueInfoProto, helper, numpy_helper

from bisect_ort.graph.case import Case
from bisect_ort.graph.walk import Scope, bodies_of, defined_in, graphs_in, is_constant, nodes_in, opsets_of, reads_of
from bisect_ort.rewrites.wiring import needed_for


class Version:
    """One of the two flattened models, with the lookups that it takes to make a model of a few of its nodes."""

    def __init__(self, case: Case) -> None:
        self.case, self.opsets = case, opsets_of(case.model)
        graphs, fed = list(graphs_in(case.model.graph)), {name for run in case.runs for name in run}
        self.dense = {each.name: each for graph in graphs for each in graph.initializer if each.name not in fed}
        self.sparse = {each.values.name: each for graph in graphs for each in graph.sparse_initializer}
        self.constant_nodes = {node.output[0]: node for node in nodes_in(case.model.graph) if is_constant(node)}

    def is_stored(self, name: str) -> bool:
        return name in self.dense or name in self.sparse or name in self.constant_nodes

    def revision_of(self, node: NodeProto) -> int | None:
        """Returns the opset in which the node's operator got the definition that it has in this model."""
        domain = "" if node.domain == "ai.onnx" else node.domain
        return _revision(domain, node.op_type, self.opsets[domain]) if domain in self.opsets else None


@functools.cache
def _revision(domain: str, op_type: str, opset: int) -> int:
    is_known = onnx.defs.has(op_type, opset, domain) and opset <= onnx.defs.onnx_opset_version()
    return int(onnx.defs.get_schema(op_type, opset, domain).since_version) if is_known else opset


@dataclass(frozen=True)
class Side:
    """The nodes that one of the two models has at a changed place."""

    version: Version
    scope: Scope
    nodes: Sequence[NodeProto]
    outputs: Sequence[str]  # the values that both models have

    @functools.cached_property
    def reads(self) -> list[str]:
        """What the nodes take from the rest of the model."""
        own = {name for node in self.nodes for name in node.output}
        needed = [*(name for node in self.nodes for name in reads_of(node)), *self.outputs]
        return [name for name in dict.fromkeys(needed) if name not in own]

    @property
    def inputs(self) -> list[str]:
        return [name for name in self.reads if not self.version.is_stored(name)]

    def as_model(self, input_types: Mapping[str, TypeProto]) -> ModelProto:
        """Returns the nodes as a model. It declares only its inputs, so the file's declarations cannot affect it."""
        version, whole = self.version, self.version.case.model
        graph = GraphProto(
            name="place",
            node=[*(version.constant_nodes[n] for n in self.reads if n in version.constant_nodes), *self.nodes],
            input=[ValueInfoProto(name=name, type=value_type) for name, value_type in input_types.items()],
            output=[ValueInfoProto(name=name) for name in self.outputs],
            initializer=[version.dense[name] for name in self.reads if name in version.dense],
            sparse_initializer=[version.sparse[name] for name in self.reads if name in version.sparse],
        )
        # Before version 4 of the format, an initializer had to be an input too.
        return ModelProto(ir_version=max(whole.ir_version, 4), opset_import=whole.opset_import, graph=graph)


@dataclass(frozen=True, eq=False)
class ChangedPlace:
    """Nodes of the earlier model, and those of the later one that give the same values from the same values."""

    old: Side
    new: Side

    @property
    def inputs(self) -> list[str]:
        return list(dict.fromkeys([*self.old.inputs, *self.new.inputs]))


def changed_places(before: Case, after: Case) -> list[ChangedPlace]:
    """Returns the places in which two flattened models differ.

    A node also counts as changed if its operator's definition or one of its weights has.
    """
    before = _with_owners_named_as_in(after, before)
    return list(_Differ(Version(before), Version(after)).places_in(before.model.graph, after.model.graph, (), ()))


def _with_owners_named_as_in(after: Case, before: Case) -> Case:
    """Returns the earlier model with the results of each If, Loop and Scan named as in the later one.

    Such a node gets new names when its results go on through further nodes. An Identity gives the old names back, so
    the bodies are no part of the change.
    """
    owners = {repr(_outline(node)): node for node in nodes_in(after.model.graph) if bodies_of(node)}

    def new_names(node: NodeProto) -> dict[str, str]:
        other = owners.get(repr(_outline(node))) if bodies_of(node) else None
        return {old: new for old, new in zip(node.output, other.output if other else (), strict=False) if old != new}

    if not any(map(new_names, nodes_in(before.model.graph))):
        return before
    model = before.draft()
    for graph in graphs_in(model.graph):
        for position in reversed(range(len(graph.node))):
            node = graph.node[position]
            for old, new in new_names(node).items():
                node.output[list(node.output).index(old)] = new
                graph.node.insert(position + 1, helper.make_node("Identity", [new], [old], node.name))
    return before.with_model(model)


@dataclass(frozen=True)
class _Differ:
    before: Version
    after: Version

    def places_in(self, old: GraphProto, new: GraphProto, old_scope: Scope, new_scope: Scope) -> Iterator[ChangedPlace]:
        unmatched = {tuple(node.output): position for position, node in enumerate(new.node)}
        gone = []
        for position, node in enumerate(old.node):
            other = unmatched.get(tuple(node.output))
            if other is None or not self._is_same(node, new.node[other]):
                gone.append(node)
                continue
            del unmatched[tuple(node.output)]
            for number, bodies in enumerate(zip(bodies_of(node), bodies_of(new.node[other]), strict=True)):
                yield from self.places_in(*bodies, (*old_scope, (position, number)), (*new_scope, (other, number)))
        made, shared = [new.node[position] for position in unmatched.values()], defined_in(old) & defined_in(new)
        for old_nodes, new_nodes in _grouped(gone, made, shared, defined_in(old) ^ defined_in(new)):
            written = (name for node in (*old_nodes, *new_nodes) for name in node.output)
            if outputs := [name for name in dict.fromkeys(written) if name in shared]:
                sides = (
                    Side(self.before, old_scope, old_nodes, outputs),
                    Side(self.after, new_scope, new_nodes, outputs),
                )
                yield ChangedPlace(_with_nodes_between(old, *sides), sides[1])

    def _is_same(self, old: NodeProto, new: NodeProto) -> bool:
        """Whether two nodes are equal apart from their bodies, which are compared on their own."""
        if is_constant(old) and is_constant(new):
            return old.attribute == new.attribute or _holds_the_same(old.attribute[0].t, new.attribute[0].t)
        if _outline(old) != _outline(new):
            return False
        if not bodies_of(old) and self.before.revision_of(old) != self.after.revision_of(new):
            return False
        return all(
            self.before.sparse.get(name) == self.after.sparse.get(name)
            and _holds_the_same(self.before.dense.get(name), self.after.dense.get(name))
            for name in old.input
        )


def _with_nodes_between(graph: GraphProto, old: Side, new: Side) -> Side:
    """Adds the unchanged nodes that lead to the old nodes from a value that only the new ones read.

    When a chain is merged, its first node stays if something else reads it. It is still part of what the chain meant.
    """
    if not (reached := set(new.inputs) - set(old.reads)):
        return old
    below = []
    for node in graph.node:
        if node in old.nodes or not reached.isdisjoint(reads_of(node)):
            below.append(node)
            reached.update(node.output)
    return replace(old, nodes=needed_for([name for node in old.nodes for name in node.output], below))


def _outline(node: NodeProto) -> object:
    attributes = {
        each.name: [[value.name for value in values] for values in (each.g.input, each.g.output)]
        if each.HasField("g")
        else each
        for each in node.attribute
    }
    order_of_bodies = [each.name for each in node.attribute if each.HasField("g")]
    return node.op_type, node.domain.removesuffix("ai.onnx"), list(node.input), attributes, order_of_bodies


def _holds_the_same(old: TensorProto | None, new: TensorProto | None) -> bool:
    """Whether two tensors have the same elements, though they may be stored in different ways."""
    if old == new:
        return True
    if old is None or new is None or not old.data_type or old.external_data or new.external_data:
        return False
    return numpy_helper.from_array(numpy_helper.to_array(old)) == numpy_helper.from_array(numpy_helper.to_array(new))


def _grouped(
    gone: Sequence[NodeProto], made: Sequence[NodeProto], shared: set[str], private: set[str]
) -> Iterator[tuple[list[NodeProto], list[NodeProto]]]:
    """Yields the old and the new nodes of each place.

    Nodes belong to one place if they give the same value, or if a value that only one model has joins them.
    """
    nodes = [*gone, *made]
    ties = [[*shared.intersection(node.output), *private & {*node.output, *reads_of(node)}] for node in nodes]
    tied_by = defaultdict(list)
    for number, names in enumerate(ties):
        for name in names:
            tied_by[name].append(number)
    placed: set[int] = set()
    for first in (number for number in range(len(nodes)) if number not in placed):
        group, pending = {first}, [first]
        while pending:
            joined = {other for name in ties[pending.pop()] for other in tied_by.pop(name, ())} - group
            group |= joined
            pending += joined
        placed |= group
        yield [nodes[n] for n in sorted(group) if n < len(gone)], [nodes[n] for n in sorted(group) if n >= len(gone)]
