"""Flattens a model for searching: local functions are inlined, and no two graphs define the same name.

A table remembers where each node came from, since a report must name nodes as the user's model does. onnx.inliner does
not say which call a node belongs to.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, helper

from bisect_ort.graph.hoist import with_unique_names
from bisect_ort.graph.walk import (
    callee_of,
    copy_of,
    defined_in,
    functions_of,
    graphs_in,
    nodes_in,
    replace_items,
    unused_name,
    value_names,
)


@dataclass(frozen=True)
class Place:
    """Identifies a node of the user's model, in the terms that a report uses."""

    name: str
    op_type: str
    output: str
    function: str | None = None  # the local function that holds it
    caller: str | None = None  # the node that calls that function, in words

    def __str__(self) -> str:
        node = f"{self.op_type} {self.name!r}" if self.name else f"the {self.op_type} that gives {self.output!r}"
        return f"{node} in the function {self.function!r}, called by {self.caller}" if self.function else node


def place_of(node: NodeProto) -> Place:
    """Identifies a node by its own name, its type and its first output."""
    return Place(node.name, node.op_type, next(filter(None, node.output), ""))


def passed_through(call: NodeProto, function: FunctionProto) -> list[tuple[str, str]]:
    """Returns the results of a call that need an Identity, each as its names in the function and in the caller.

    Those are the inputs that the function returns, and the values that it returns more than once.
    """
    fresh, copied = {name for node in function.node for name in node.output}, []
    for own, result in zip(function.output, call.output, strict=False):
        if result and own in fresh:
            fresh.remove(own)
        elif result:
            copied.append((own, result))
    return copied


def with_functions_inlined(model: ModelProto) -> tuple[ModelProto, dict[str, Place]]:
    """Returns the model without local functions, and the place of each value that was computed inside one."""
    inliner, result = _Inliner(model), copy_of(model)
    inliner.expand_graph(result.graph, None)
    del result.functions[:]
    imported = {opset.domain for opset in result.opset_import}
    for opset in (opset for function in model.functions for opset in function.opset_import):
        if opset.domain not in imported:
            imported.add(opset.domain)
            result.opset_import.append(opset)
    return result, inliner.places


@dataclass(frozen=True)
class _Call:
    """One call of a function that is being inlined."""

    place: Place
    prefix: str  # of the names that its nodes and values get
    values: Mapping[str, str]  # from the function's names for values to the model's
    attributes: Mapping[str, AttributeProto]

    def place_of(self, node: NodeProto, output: str) -> Place:
        return Place(node.name, node.op_type, output, self.place.op_type, str(self.place))


class _Inliner:
    def __init__(self, model: ModelProto) -> None:
        self.places: dict[str, Place] = {}
        self._functions = functions_of(model)
        self._value_names = value_names(model)
        self._node_names = {node.name for node in nodes_in(model.graph)}
        self._prefixes: set[str] = set()

    def expand_graph(self, graph: GraphProto, call: _Call | None) -> None:
        if call:  # a body inside a function
            call = replace(call, values={**call.values, **self._new_names(call.prefix, sorted(defined_in(graph)))})
            sparse = [tensor.values for tensor in graph.sparse_initializer]
            for value in (*graph.input, *graph.output, *graph.value_info):
                value.name = call.values.get(value.name, value.name)
            for tensor in (*graph.initializer, *sparse):
                tensor.name = call.values[tensor.name]
        replace_items(graph.node, self._expand_nodes(graph.node, call))

    def _new_names(self, prefix: str, names: Iterable[str]) -> dict[str, str]:
        return {name: unused_name(f"{prefix}/{name}", self._value_names) for name in names if name}

    def _expand_nodes(self, nodes: Iterable[NodeProto], call: _Call | None) -> list[NodeProto]:
        expanded = []
        for original in nodes:
            node = copy_of(original)
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    self.expand_graph(attribute.g, call)
            place = place_of(original)
            if call:
                self._move_out(node, call)
                place = call.place_of(original, place.output)
            if function := self._functions.get(callee_of(node)):
                expanded += self._expand_call(node, place, function)
            else:
                expanded.append(node)
        return expanded

    def _move_out(self, node: NodeProto, call: _Call) -> None:
        """Gives a copy of a function's node the value names and the attributes of one call."""
        for output in filter(None, node.output):
            self.places[call.values[output]] = call.place_of(node, output)
        node.input[:] = [call.values.get(name, "") for name in node.input]
        node.output[:] = [call.values.get(name, "") for name in node.output]
        if node.name:
            node.name = unused_name(f"{call.prefix}/{node.name}", self._node_names)
        attributes = []
        for attribute in node.attribute:
            if not attribute.ref_attr_name:
                attributes.append(attribute)
            elif attribute.ref_attr_name in call.attributes:
                attributes.append(copy_of(call.attributes[attribute.ref_attr_name]))
                attributes[-1].name = attribute.name
        replace_items(node.attribute, attributes)

    def _expand_call(self, node: NodeProto, place: Place, function: FunctionProto) -> list[NodeProto]:
        prefix = unused_name(node.name or function.name, self._prefixes)
        computed = [name for inner in function.node for name in inner.output]
        values = self._new_names(prefix, computed) | dict(zip(function.input, node.input, strict=False))
        uncomputed = passed_through(node, function)
        results = zip(function.output, node.output, strict=False)
        values |= {own: result for own, result in results if result and (own, result) not in uncomputed}
        copies = [helper.make_node("Identity", [values.get(own, "")], [result]) for own, result in uncomputed]
        attributes = {attribute.name: attribute for attribute in (*function.attribute_proto, *node.attribute)}
        return self._expand_nodes(function.node, _Call(place, prefix, values, attributes)) + copies


@dataclass(frozen=True)
class Flattened:
    """A flattened model, and the node of the user's model that computes each of its values.

    Names of values are unique, so they identify that node in any slice and after any edit.
    """

    model: ModelProto
    places: dict[str, Place]  # by the name of the value

    def place_of(self, node: NodeProto) -> Place:
        """Returns the node of the user's model that `node` came from. A node made by an edit stands for itself."""
        own = place_of(node)
        known = self.places.get(own.output)
        return known if known and known.op_type == node.op_type else own


def is_flat(model: ModelProto) -> bool:
    """Whether a model has no local functions, and no value name that two of its graphs define."""
    names = [name for graph in graphs_in(model.graph) for name in defined_in(graph)]
    return not model.functions and len(names) == len(set(names))


def flattened(model: ModelProto) -> Flattened:
    """Inlines the local functions of a model, and gives its values unique names."""
    inlined, in_functions = with_functions_inlined(model) if model.functions else (model, {})
    unique = inlined if is_flat(inlined) else with_unique_names(inlined)
    places = {}
    for before, after in zip(nodes_in(inlined.graph), nodes_in(unique.graph), strict=True):
        for old, new in zip(before.output, after.output, strict=True):
            places[new] = in_functions.get(old) or Place(before.name, before.op_type, old)
    return Flattened(unique, places)
