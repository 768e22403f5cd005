"""Small models that compute what another does, in wider types or with every rounding of its own types.

They declare no types but those of their inputs, which stay as they are.
"""

from collections.abc import Mapping

from onnx import ModelProto, TensorProto, helper

from bisect_ort.graph.types import inferred, types_in
from bisect_ort.graph.walk import copy_of, is_constant, replace_items, unused_name, value_names
from bisect_ort.graph.widening import half_values, widen_attributes

_WIDER_FLOATS: dict[int, int] = dict.fromkeys((TensorProto.FLOAT16, TensorProto.BFLOAT16), TensorProto.FLOAT)
_WIDER_INTEGERS: dict[int, int] = {
    TensorProto.DataType.Value(name): TensorProto.INT64
    for name in ("INT8", "INT16", "INT32", "UINT8", "UINT16", "UINT32")
}


def with_wider_floats(model: ModelProto) -> ModelProto | None:
    """Returns a model that computes in float32 what `model` does in 16 bits, or None if it has no such part.

    The inputs keep their types. `model` must declare no other types.
    """
    wider = _with_sources_cast(model, _WIDER_FLOATS)
    for node in wider.graph.node:
        widen_attributes(node)
    return None if wider == model else wider


def with_float64_sources(model: ModelProto) -> ModelProto:
    """Returns a model that reads every float input and constant as float64. `model` must declare only its inputs."""
    narrower = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT)
    return _with_sources_cast(model, dict.fromkeys(narrower, TensorProto.DOUBLE))


def with_wider_integers(model: ModelProto) -> ModelProto | None:
    """Returns a model that computes in int64 what `model` does in narrower integers, or None if it has none.

    The inputs keep their types. `model` must declare no other types.
    """
    wider = _with_sources_cast(model, _WIDER_INTEGERS)
    return None if wider == model else wider


def _with_sources_cast(original: ModelProto, wider: Mapping[int, int]) -> ModelProto:
    """Returns a copy that reads each input and constant of a type in `wider` through a Cast to its wider type."""
    model, taken = copy_of(original), value_names(original)
    graph = model.graph
    constants = [node for node in graph.node if is_constant(node)]
    types = {value.name: value.type.tensor_type.elem_type for value in graph.input}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    types |= {node.output[0]: node.attribute[0].t.data_type for node in constants}
    names = {name: unused_name(f"{name}/wider", taken) for name, code in types.items() if code in wider}
    others = [node for node in graph.node if not is_constant(node)]
    for node in others:
        node.input[:] = [names.get(name, name) for name in node.input]
    if names:
        casts = (helper.make_node("Cast", [name], [wide], to=wider[types[name]]) for name, wide in names.items())
        replace_items(graph.node, [*constants, *casts, *others])
    return model


def with_halves_rounded(original: ModelProto) -> ModelProto:
    """Returns a model in which the CPU provider really rounds each float16 value between two nodes.

    That provider has few float16 kernels. It computes the other nodes in float32, and drops the casts between them. It
    keeps the casts around two Identity nodes in a row, but not around one.
    """
    read = {name for node in original.graph.node for name in node.input}
    inner = {name for node in original.graph.node if not is_constant(node) for name in node.output} & read
    if not (halves := inner and inner & half_values(types_in(inferred(original)))):
        return original
    model, taken, nodes = copy_of(original), value_names(original), []
    for node in model.graph.node:
        nodes.append(node)
        for position, name in [(position, name) for position, name in enumerate(node.output) if name in halves]:
            node.output[position], stored = (unused_name(f"{name}/{step}", taken) for step in ("computed", "stored"))
            nodes.append(helper.make_node("Identity", [node.output[position]], [stored]))
            nodes.append(helper.make_node("Identity", [stored], [name]))
    replace_items(model.graph.node, nodes)
    return model
