"""Small edits of a model that several modules share."""

from collections.abc import Collection

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TypeProto, helper, numpy_helper

from bisect_ort.graph.case import Array
from bisect_ort.graph.slices import drop_unused_functions
from bisect_ort.graph.types import dtype_of, is_float, shape_of
from bisect_ort.graph.walk import (
    copy_of,
    defined_in,
    graphs_from_the_inside,
    is_constant,
    keep_items,
    reads_of,
    used_in,
)


def drop_unread(model: ModelProto) -> ModelProto:
    """Removes the inputs, constants, declarations and functions that nothing uses, and returns the same model.

    Nodes other than Constants stay, used or not.
    """
    for graph in graphs_from_the_inside(model.graph):
        _drop_unread_in(graph)
    used = used_in(model.graph)
    keep_items(model.graph.input, lambda value: value.name in used)
    drop_unused_functions(model)
    return model


def _drop_unread_in(graph: GraphProto) -> None:
    used = used_in(graph)
    keep_items(graph.node, lambda node: not is_constant(node) or node.output[0] in used)
    keep_items(graph.initializer, lambda tensor: tensor.name in used)
    keep_items(graph.sparse_initializer, lambda tensor: tensor.values.name in used)
    defined = defined_in(graph)
    keep_items(graph.value_info, lambda value: value.name in defined)


def drop_dead_nodes(graph: GraphProto, spared: Collection[str] = ()) -> None:
    """Removes the nodes that contribute neither to an output nor to one of `spared`."""
    needed = {value.name for value in graph.output} | set(spared)
    for position in reversed(range(len(graph.node))):
        if needed.isdisjoint(graph.node[position].output):
            del graph.node[position]
        else:
            needed.update(reads_of(graph.node[position]))


def add_initializer(model: ModelProto, name: str, array: Array) -> None:
    """Stores `array` under `name`, in place of the input of that name if there is one."""
    tensor = numpy_helper.from_array(array, name)
    model.graph.initializer.append(tensor)
    keep_items(model.graph.input, lambda value: value.name != name)
    if model.ir_version < 4:  # those versions require every initializer to be an input too
        model.graph.input.append(helper.make_tensor_value_info(name, tensor.data_type, tensor.dims))


def without_overriding(original: ModelProto, names: Collection[str]) -> ModelProto | None:
    """Returns a copy in which the named initializers are no longer inputs, so that ORT takes them as constants.

    Returns None if none of them is an input, or if the model's IR version requires them to be.
    """
    stored = {tensor.name for tensor in original.graph.initializer if tensor.name in names}
    if original.ir_version < 4 or all(value.name not in stored for value in original.graph.input):
        return None
    model = copy_of(original)
    keep_items(model.graph.input, lambda value: value.name not in stored)
    return model


def constant_node(name: str, array: Array) -> NodeProto:
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(array))


def placeholder_for(value_type: TypeProto | None, position: int = 0) -> Array | None:
    """Returns a one-element tensor of this type and rank for the output at `position`, or None for other types.

    An output that is never written may hold zero or the value of another, so each float output gets its own number.
    """
    if value_type is None or not value_type.HasField("tensor_type") or (dtype := dtype_of(value_type)) is None:
        return None
    return np.full(
        [1] * len(shape_of(value_type) or []), "" if dtype.kind == "O" else (position + 1) * is_float(dtype), dtype
    )
