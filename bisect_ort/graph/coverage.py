"""Instruments a model so that it reports which of its If, Loop and Scan bodies ran."""

from dataclasses import dataclass

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from bisect_ort.graph.edits import constant_node, drop_dead_nodes, drop_unread
from bisect_ort.graph.hoist import scanned_inputs
from bisect_ort.graph.walk import bodies_of, copy_of, is_constant, is_op, nodes_in, unused_name, value_names

_OWNERS = ("If", "Loop", "Scan")


@dataclass(frozen=True)
class Body:
    """A branch of an If, or the body of a Loop or a Scan."""

    owner: NodeProto
    attribute: str
    nodes: int  # those of nested bodies included
    around: int | None  # the number of the body that holds its owner


def bodies_in(model: ModelProto) -> list[Body]:
    """Returns all bodies of a model, in the order of the counters of `with_counters`."""
    bodies: list[Body] = []

    def visit(graph: GraphProto, around: int | None) -> None:
        for owner in (node for node in graph.node if is_op(node, *_OWNERS)):
            for attribute in (attribute for attribute in owner.attribute if attribute.HasField("g")):
                nodes = sum(not is_constant(node) for node in nodes_in(attribute.g))
                bodies.append(Body(owner, attribute.name, nodes, around))
                visit(attribute.g, len(bodies) - 1)

    visit(model.graph, None)
    return bodies


def with_counters(model: ModelProto) -> ModelProto:
    """Returns a model whose only output is a vector with the number of times that each body ran."""
    model = copy_of(model)
    counts = _Counters(model).count_in(model.graph, is_body=False)
    del model.graph.output[:]
    model.graph.output.append(counts)
    drop_dead_nodes(model.graph)
    return drop_unread(model)


class _Counters:
    """Adds the counting nodes. Each body returns its own unit vector plus the vectors of the bodies inside it."""

    def __init__(self, model: ModelProto) -> None:
        self._length = len(bodies_in(model))
        self._taken = value_names(model)
        self._next = 0

    def _new_value(self) -> ValueInfoProto:
        name = unused_name(f"counts_{len(self._taken)}", self._taken)
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, [self._length])

    def _add(self, graph: GraphProto, one: str, other: str) -> ValueInfoProto:
        total = self._new_value()
        graph.node.append(helper.make_node("Add", [one, other], [total.name]))
        return total

    def count_in(self, graph: GraphProto, *, is_body: bool) -> ValueInfoProto:
        """Adds the nodes that count in `graph`, and returns the value that holds its counts."""
        unit, zeros, total = np.zeros(self._length, np.float32), self._new_value(), self._new_value()
        graph.node.insert(0, constant_node(zeros.name, unit))
        if is_body:
            unit[self._next] = 1
            self._next += 1
        graph.node.append(constant_node(total.name, unit))
        for owner in [node for node in graph.node if is_op(node, *_OWNERS)]:
            total = self._add(graph, total.name, self._count_through(owner, zeros.name))
        return total

    def _count_through(self, owner: NodeProto, zeros: str) -> str:
        """Gives an If, Loop or Scan an output with the counts of its bodies, and returns its name."""
        result = self._new_value().name
        if is_op(owner, "If"):
            for branch in bodies_of(owner):
                branch.output.append(self.count_in(branch, is_body=True))
            owner.output.append(result)
            return result
        body, before = bodies_of(owner)[0], self._new_value()
        after = self._add(body, before.name, self.count_in(body, is_body=True).name)
        if is_op(owner, "Loop"):  # its first two inputs and its body's first output control it
            owner.input.extend([""] * (2 - len(owner.input)))
            position, body_output, output = len(owner.input), len(owner.input) - 1, len(owner.input) - 2
        else:
            position = body_output = output = len(owner.input) - len(scanned_inputs(owner))
        owner.input.insert(position, zeros)
        body.input.insert(position, before)
        body.output.insert(body_output, after)
        owner.output.insert(output, result)
        return result
