"""Keys that are equal for nodes that are alike, so that the 50 layers of a model need one experiment and not 50.

There are two, since there are two questions. A `fingerprint` keeps all that decides what nodes compute, so one trial
or proof may stand for all nodes that share it. An `outline` keeps only what a provider looks at when it chooses its
nodes, so nodes of other sizes share it too.
"""

import math
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, TypeProto

from bisect_ort.graph.data import LONGEST_SHAPE
from bisect_ort.graph.types import describe_type, dtype_of, shape_of
from bisect_ort.graph.value_facts import Facts
from bisect_ort.graph.walk import all_nodes, is_constant, operator_of, reads_of, rename_values, tensors_in
from bisect_ort.graph.weights import byte_size

_SHAPE_DEPTH = 3  # how far to follow the nodes that build a list of sizes


def fingerprint(graph: GraphProto, inputs: Mapping[str, Hashable]) -> Hashable:
    """Returns a key that is equal for graphs that differ only in names, in metadata and in the elements of weights.

    `inputs` has what the caller knows of each value that the graph reads. That must be equal too.
    """
    model, numbers = ModelProto(graph=graph), {name: str(number) for number, name in enumerate(inputs)}
    rename_values(model.graph, lambda name: numbers.setdefault(name, str(len(numbers))))
    for node in all_nodes(model):
        for field in ("name", "doc_string", "metadata_props"):
            node.ClearField(field)
    attributes = (each for node in all_nodes(model) if not is_constant(node) for each in node.attribute)
    tables = [each.t.SerializeToString() for each in attributes if each.HasField("t")]  # these are no weights
    for tensor in tensors_in(model):
        if math.prod(tensor.dims) > LONGEST_SHAPE:
            tensor.CopyFrom(TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims))
    return model.SerializeToString(deterministic=True), *tables, *inputs.values()


def static_fingerprint(nodes: Sequence[NodeProto], facts: Facts, depth: int = _SHAPE_DEPTH) -> Hashable:
    """Returns the fingerprint of some nodes of a model, with all that is known of their inputs without running it."""

    def known_of(name: str) -> Hashable:
        described = describe_type(facts.types.get(name))
        if (stored := facts.stored(name)) is not None:
            small = facts.constant(name) if byte_size(stored) <= 8 * LONGEST_SHAPE else None
            return described, "stored" if small is None else str(small.tolist())
        may_hold_sizes = described.startswith("int64") and "," not in described
        if may_hold_sizes and depth and (source := facts.producer(name)):
            return described, static_fingerprint([source], facts, depth - 1)
        return described

    return fingerprint(GraphProto(node=nodes), {name: known_of(name) for node in nodes for name in reads_of(node)})


def outline(node: NodeProto, types: Mapping[str, TypeProto], stored: Container[str]) -> Hashable:
    """Returns a key of a node's operator, its modes and switches, and the type, rank and constancy of its inputs."""
    switches = [
        (each.name, each.s, bool(each.i))
        for each in node.attribute
        if each.type in (AttributeProto.INT, AttributeProto.STRING)
    ]
    values = types_and_ranks([*node.input, *node.output[:1]], types)
    return operator_of(node), *switches, values, *(name in stored for name in node.input)


def types_and_ranks(names: Iterable[str], types: Mapping[str, TypeProto]) -> Hashable:
    """Returns the element type and the rank of each value, with None for what is unknown."""
    known = (types.get(name, TypeProto()) for name in names)
    return tuple((dtype_of(each), None if (shape := shape_of(each)) is None else len(shape)) for each in known)
