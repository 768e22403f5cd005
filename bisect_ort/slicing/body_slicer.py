"""Turns a set of nodes inside an If, Loop or Scan into a case, leaving the owner where it is."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TypeProto, ValueInfoProto

from bisect_ort.graph.case import Array, Case
from bisect_ort.graph.edits import constant_node, drop_unread, placeholder_for
from bisect_ort.graph.index import Index
from bisect_ort.graph.slices import cut, declare, fill_graph
from bisect_ort.graph.types import is_known, tensor_type_of
from bisect_ort.graph.walk import (
    Scope,
    bodies_of,
    declarations_in,
    graph_at,
    is_op,
    reads_of,
    unused_name,
    value_names,
)
from bisect_ort.slicing.slicer import Slicer


class BodySlicer:
    """Slices a body in place.

    A value at a cut becomes an input of the main graph, which the body captures. An output whose producer is gone
    becomes a constant.
    """

    def __init__(self, case: Case, scope: Scope, values: Slicer) -> None:
        """`case` must have unique names, and `values` must slice a model in which the body is unfolded."""
        self._case, self._scope, self._values = case, scope, values
        self.index = Index(graph_at(case.model, scope))
        around = graph_at(case.model, scope[:-1])
        self._owner = around.node[scope[-1][0]]
        self._read_later = {name for node in around.node for name in reads_of(node)}

    def record_for(self, slices: Iterable[Collection[int]], before: int) -> None:
        names = dict.fromkeys(name for kept in slices for name in cut(self.index, kept).inputs)
        self._values.recorder.values([name for name in names if self.index.producer[name] < before])

    def build_if_ready(self, slices: Iterable[Collection[int]]) -> Iterator[Case]:
        """Yields nothing, since even a prefix of a body may need values recorded for its missing outputs."""
        return iter(())

    def build(self, kept: Collection[int]) -> Case | None:
        """Returns the case with only these nodes in the body, or None if a value for that cannot be had."""
        index, types = self.index, self._values.recorder.types
        piece = cut(index, kept, expose=is_op(self._owner, "If"))
        if (fed := self._values.feeds_for(piece.inputs)) is None:
            return None
        returned = [value.name for value in index.graph.output]
        inside = {name for position in kept for name in index.writes[position]}
        constants = {index.producer[name] for name in returned if name in index.constants and name in index.producer}
        piece = replace(piece, positions=sorted({*piece.positions, *constants}), names=piece.names | set(returned))
        body = GraphProto(input=index.graph.input)
        fill_graph(body, index, replace(piece, outputs=returned), types)

        model, taken = self._case.draft(), value_names(self._case.model)
        for number, value in enumerate(body.output):
            if (
                index.is_computed(value.name)
                and value.name not in inside
                and not self._stub(model, body, number, taken)
            ):
                return None
        graph_at(model, self._scope).CopyFrom(body)
        for name in piece.outputs:
            if name not in returned and name in types:
                self._return_too(model, declare(name, types), taken)
        model.graph.input.extend(declare(name, fed[1]) for name in piece.inputs)
        return self._case.with_model(drop_unread(model), fed[0])

    def _stub(self, model: ModelProto, body: GraphProto, number: int, taken: set[str]) -> bool:
        """Replaces an output of the body by a constant. Returns False if no value for it can be had."""
        value = body.output[number]
        result = self._owner.output[number] if is_op(self._owner, "If") and number < len(self._owner.output) else None
        array: Array | None = None
        if is_op(self._owner, "Loop") and number == 0:
            array = np.array(False)  # the loop must still end
        elif result is not None and result not in self._read_later:
            value_type = value.type if is_known(value.type) else self._values.recorder.types.get(value.name)
            array = placeholder_for(value_type, number)
            for declared in declarations_in(model.graph):
                if declared.name == result:
                    _forget_sizes(declared.type)
        if array is None and (fed := self._values.feeds_for([value.name])) and fed[0][value.name][0].shape is not None:
            array = np.asarray(fed[0][value.name][0].load())
        if array is None:
            return False
        value.name = unused_name("stub", taken)
        _forget_sizes(value.type)
        body.node.append(constant_node(value.name, array))
        return True

    def _return_too(self, model: ModelProto, value: ValueInfoProto, taken: set[str]) -> None:
        """Makes a value a further output of the body and its owner, so that its producer is not dead code."""
        owner: NodeProto = graph_at(model, self._scope[:-1]).node[self._scope[-1][0]]
        placeholder = placeholder_for(value.type, len(owner.output))
        has_axes = any(attribute.name.startswith("scan_output") for attribute in owner.attribute)
        if placeholder is None or has_axes or not is_op(owner, "If", "Loop", "Scan"):
            return
        for number, body in enumerate(bodies_of(owner)):
            body.output.append(value)
            if number != self._scope[-1][1]:
                body.output[-1].name = unused_name("stub", taken)
                _forget_sizes(body.output[-1].type)
                body.node.append(constant_node(body.output[-1].name, placeholder))
        owner.output.append(unused_name(f"{value.name}_out", taken))
        if len(self._scope) == 1:
            model.graph.output.add(name=owner.output[-1]).type.tensor_type.elem_type = value.type.tensor_type.elem_type


def _forget_sizes(value_type: TypeProto) -> None:
    for dimension in tensor_type_of(value_type).shape.dim:
        dimension.Clear()
