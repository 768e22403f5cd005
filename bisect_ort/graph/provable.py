"""Infers the types and shapes that hold for every input, whatever the model declares.

ONNX Runtime enforces the declared element types, and the sizes of the model's inputs. It enforces no inner shape, not
even a rank, and exporters write those from the one example that they traced. So inner shapes are inferred anew.
"""

from collections.abc import Iterator

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, helper

from bisect_ort.graph.attributes import attribute_of
from bisect_ort.graph.operator_groups import POOLS
from bisect_ort.graph.types import inferred, shape_of, tensor_type_of, types_in
from bisect_ort.graph.walk import RUNTIME_DOMAIN, bodies_of, copy_of, graphs_in, is_op, keep_items, nodes_in, opsets_of

# ONNX cannot infer through ONNX Runtime's own operators. These say what the first output of some of them is like.
_SHAPED_AS_FIRST_INPUT = {
    *("Gelu", "FastGelu", "BiasGelu", "QuickGelu", "BiasSoftmax", "BiasAdd", "GroupNorm", "RotaryEmbedding"),
    *("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"),
}
_RANKED_AS_FIRST_INPUT = {"MatMulNBits", "DynamicQuantizeMatMul"}
_GIVE_THREE_AXES = {"Attention", "QAttention", "MultiHeadAttention", "GroupQueryAttention", "EmbedLayerNormalization"}
_FIRST_WITH_RANK_OF_RESHAPE = 14
_HELPERS = "bisect_ort.inference"
Ranks = dict[str, int]


def enforced_only(original: ModelProto) -> ModelProto:
    """Returns a copy without what ORT does not enforce: inner shapes, defaults of inputs, and names of dimensions."""
    model = copy_of(original)
    if model.ir_version >= 4:
        fed = {value.name for value in model.graph.input}
        keep_items(model.graph.initializer, lambda tensor: tensor.name not in fed)
    given = {value.name for value in model.graph.input}
    for number, graph in enumerate(graphs_in(model.graph)):
        for value in (*graph.output, *graph.value_info, *(graph.input if number else ())):
            if tensor_type_of(value.type).HasField("shape"):
                tensor_type_of(value.type).ClearField("shape")
        # A declaration without a shape would hide that of a stored tensor, and exporters declare every weight.
        stored = {tensor.name: tensor for tensor in graph.initializer}
        keep_items(graph.value_info, lambda value: value.name not in given and value.name not in stored)  # noqa: B023
        for value in (value for value in graph.output if value.name in stored):
            value.type.CopyFrom(helper.make_tensor_type_proto(stored[value.name].data_type, stored[value.name].dims))
    for number, value in enumerate(model.graph.input):  # nothing makes two sizes of one name equal
        for axis, dimension in enumerate(tensor_type_of(value.type).shape.dim):
            if dimension.dim_param or dimension.dim_value < 0:
                dimension.dim_param = f"input {number}, axis {axis}"
    return model


def provable_types(original: ModelProto) -> dict[str, TypeProto]:
    """Returns the types of a flattened model's values that hold for every input.

    The declared rank of a loop's state is assumed at first, and kept only if an iteration is shown to preserve it.
    """
    model, declared = enforced_only(original), types_in(original)
    enforced = _enforced_ranks(model.graph)
    _make_inferable(model)
    states = [state for node in nodes_in(model.graph) if is_op(node, "Loop") for state in _states_of(node)]
    assumed = {state: rank for state in states if (rank := _rank(declared.get(state[1]))) is not None}
    while True:
        ranks = {name: rank for (_, inside, _, last), rank in assumed.items() for name in (inside, last)}
        types = types_in(inferred(_with_ranks(model, enforced | ranks)))
        kept = {
            state: rank
            for state, rank in assumed.items()
            if _rank(types.get(state[0])) == rank == _rank(types.get(state[2]))
        }
        if kept == assumed:
            return types
        assumed = kept


def _rank(value_type: TypeProto | None) -> int | None:
    shape = shape_of(value_type) if value_type is not None and value_type.HasField("tensor_type") else None
    return None if shape is None else len(shape)


def _states_of(loop: NodeProto) -> Iterator[tuple[str, str, str, str]]:
    """Yields the four names of each loop state: before the loop, before an iteration, after one, and after the loop."""
    for body in bodies_of(loop):
        inside, after = ([value.name for value in values] for values in (body.input[2:], body.output[1:]))
        yield from zip(loop.input[2:], inside, after, loop.output, strict=False)


def _enforced_ranks(graph: GraphProto) -> Ranks:
    """Returns the ranks without which a node cannot run. ONNX infers none of them from an input of unknown rank."""
    ranks = {}
    for inner in graphs_in(graph):
        own = {name for node in inner.node for name in node.output}
        for node in (node for node in inner.node if node.input and node.output):
            if node.domain == RUNTIME_DOMAIN and node.op_type in _GIVE_THREE_AXES:
                ranks[node.output[0]] = 3
            elif rank := _rank_of_data(node):
                # A value from around a body may have another rank whenever that body does not run.
                ranks |= dict.fromkeys(own.intersection([node.input[0], node.output[0]]), rank)
    return ranks


def _rank_of_data(node: NodeProto) -> int:
    """Returns the rank that a node's operator or attributes require of its first input and output, or zero."""
    if is_op(node, "Transpose"):
        return len(attribute_of(node, "perm", []))
    if is_op(node, "Conv", "ConvTranspose", "ConvInteger", *POOLS):
        kernel = attribute_of(node, "kernel_shape", [])
        return len(kernel) + 2 if kernel else 0
    return 2 if is_op(node, "Gemm") else 4 if is_op(node, "DepthToSpace", "SpaceToDepth") else 0


def _with_ranks(original: ModelProto, ranks: Ranks) -> ModelProto:
    """Returns a copy that declares these ranks for the values that have no shape."""
    model = copy_of(original)
    for graph in graphs_in(model.graph):
        values = [*graph.input, *graph.output, *graph.value_info]
        undeclared = {name for node in graph.node for name in node.output} - {value.name for value in values}
        values += [graph.value_info.add(name=name) for name in sorted(undeclared & ranks.keys())]
        for value in (value for value in values if value.name in ranks and shape_of(value.type) is None):
            shape = value.type.tensor_type.shape
            shape.SetInParent()
            for _ in range(ranks[value.name]):
                shape.dim.add()
    return model


def _make_inferable(model: ModelProto) -> None:
    """Replaces nodes of which ONNX infers little by stand-ins of which it infers more. The result is never run."""
    opset = opsets_of(model).get("", 0)
    for node in (node for node in nodes_in(model.graph) if node.input and node.output):
        own_operator = node.op_type if node.domain == RUNTIME_DOMAIN else None
        if own_operator in _SHAPED_AS_FIRST_INPUT or is_op(node, "SimplifiedLayerNormalization"):
            node.CopyFrom(helper.make_node("Identity", node.input[:1], node.output[:1]))
        elif own_operator in _RANKED_AS_FIRST_INPUT:
            node.CopyFrom(helper.make_node("Tile", [node.input[0], _HELPERS], node.output[:1]))
        elif is_op(node, "Reshape") and len(node.input) == 2 and opset < _FIRST_WITH_RANK_OF_RESHAPE:
            node.domain = _HELPERS
    model.graph.input.append(helper.make_tensor_value_info(_HELPERS, TensorProto.INT64, [None]))
    # A function may import another opset than its model does.
    reshape = helper.make_node("Reshape", ["data", "shape"], ["result"])
    newer = [helper.make_opsetid("", _FIRST_WITH_RANK_OF_RESHAPE)]
    model.functions.append(helper.make_function(_HELPERS, "Reshape", reshape.input, reshape.output, [reshape], newer))
    model.opset_import.append(helper.make_opsetid(_HELPERS, 1))
