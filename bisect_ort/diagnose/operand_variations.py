"""Variations in what a node is given: operands that are broadcast, optional, constant, a cache, or empty."""

import itertools
import operator
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import onnx
from onnx import NodeProto, helper

from bisect_ort.diagnose.variations import (
    MOST_TENSORS_TRIED,
    Variation,
    Variations,
    computed_on,
    drop_outputs,
    formal_inputs,
    reshaped,
    without_declared_shapes,
)
from bisect_ort.graph.attributes import attribute_of
from bisect_ort.graph.case import Array, Case, Feed, Feeds
from bisect_ort.graph.data import data_tensors, edit_data, read_data
from bisect_ort.graph.edits import add_initializer, drop_unread, without_overriding
from bisect_ort.graph.operator_groups import BROADCASTING
from bisect_ort.graph.operators import SELECTING_BY_VALUE, shape_operands
from bisect_ort.graph.opsets import schema_of
from bisect_ort.graph.slices import with_outputs
from bisect_ort.graph.walk import all_nodes, is_constant, is_op, keep_items, unused_name, value_names
from bisect_ort.units import listed

Shape = tuple[int, ...]
_AXIS_OF_BIAS = {"Conv": 0, "ConvTranspose": 1, "LayerNormalization": -1}  # the weights' axis of the same length
_LARGE, _USUALLY_REQUIRED = 1000, 3


def with_expanded_operands(case: Case) -> Variations:
    """Expands one broadcast operand at a time to its full shape."""
    shapes = {tensor.name: tensor.shape for tensor in computed_on(case)}
    for node in case.model.graph.node:
        for name in [name for name in node.input if name in shapes][:MOST_TENSORS_TRIED]:
            others = [shapes[other] for other in node.input if other in shapes and other != name]
            if others and (full := _expanded(node, shapes[name], others)) != shapes[name]:
                varied = reshaped(case, {name: partial(np.broadcast_to, shape=full)})
                failing = f"with {name!r} broadcast from {list(shapes[name])}"
                yield Variation("broadcast", varied, failing, f"with it expanded to {list(full)}", node.op_type)


def without_broadcasting(case: Case) -> Variations:
    """Expands all the operands of a node at once."""
    shapes = {tensor.name: tensor.shape for tensor in computed_on(case)}
    for node in case.model.graph.node:
        given = {name: shapes[name] for name in node.input if name in shapes}
        full = {name: _expanded(node, shape, list(given.values())) for name, shape in given.items()}
        if full != given:
            varied = reshaped(case, {name: partial(np.broadcast_to, shape=shape) for name, shape in full.items()})
            yield Variation("broadcast", varied, "with operands that are broadcast", "with all expanded", node.op_type)


def _expanded(node: NodeProto, own: Shape, others: list[Shape]) -> Shape:
    """Returns the shape that an operand is broadcast to. For attention, that changes only the batch."""
    if is_op(node, "MatMul") and len(own) > 1:
        others = [(*other[:-2], 1, 1) for other in others]
    if is_op(node, "MatMul", *BROADCASTING) and (len(own) > 1 or node.op_type != "MatMul"):
        sizes = itertools.zip_longest(*(shape[::-1] for shape in (own, *others)), fillvalue=1)
        return tuple(next((size for size in each if size != 1), 1) for each in sizes)[::-1]
    is_shared = "Attention" in node.op_type and own[:1] == (1,) and len(own) > 1 and others[0]
    return (others[0][0], *own[1:]) if is_shared else own


def with_spanning_indices(case: Case) -> Variations:
    """Cuts the data of a gather or scatter of elements to the size of its indices, along the other axes."""
    shapes = {tensor.name: tensor.shape for tensor in computed_on(case)}
    for node in (node for node in case.model.graph.node if is_op(node, "GatherElements", "ScatterElements", "Scatter")):
        data, indices = (shapes.get(name, ()) for name in [*node.input, "", ""][:2])
        (axis,) = attribute_of(node, "axis", [0])
        if len(data) == len(indices) and -len(data) <= axis < len(data):
            wanted = [size if other == axis % len(data) else indices[other] for other, size in enumerate(data)]
            if wanted != list(data):
                varied = reshaped(case, {node.input[0]: operator.itemgetter(tuple(map(slice, wanted)))})
                failing = f"with indices of shape {list(indices)}, which do not span its data of shape {list(data)}"
                yield Variation("size", varied, failing, f"with that cut to {wanted}", node.op_type)


def with_other_optional_values(case: Case) -> Variations:
    """Drops one optional output or input of a node at a time, and adds a bias of zeros where it has none."""
    tensors = {tensor.name: tensor for tensor in computed_on(case)}
    for position, node in enumerate(case.model.graph.node):
        for side in ("output", "input"):
            for place in _optional_places(node, side, case)[:MOST_TENSORS_TRIED]:
                model = case.draft()
                names = getattr(model.graph.node[position], side)
                name, names[place] = names[place], ""
                while not names[-1]:
                    del names[-1]
                drop_outputs(model, node, [name] if side == "output" else [])
                failing = f"with the optional {side} {name!r}"
                yield Variation("optional", case.with_model(drop_unread(model)), failing, "without it", node.op_type)
        if is_op(node, *_AXIS_OF_BIAS) and len(node.input) == 2 and (weights := tensors.get(node.input[1])):
            model = case.draft()
            model.graph.node[position].input.append(name := unused_name("bias", value_names(model)))
            add_initializer(model, name, np.zeros(weights.shape[_AXIS_OF_BIAS[node.op_type] :][:1], weights.dtype))
            yield Variation("optional", case.with_model(model), "without a bias", "with one of zeros", node.op_type)


def _optional_places(node: NodeProto, side: str, case: Case) -> list[int]:
    """Returns the positions of a node's inputs or outputs that may go, from the last. One of them must stay.

    For ONNX Runtime's own operators, the trial must tell. Their first few inputs are seldom optional.
    """
    places = [place for place, name in enumerate(getattr(node, side)) if name][::-1]
    if len(places) < 2 or node.op_type == "Loop":
        return []
    if not is_op(node, node.op_type):
        return [places[0], *(place for place in places[1:] if place >= _USUALLY_REQUIRED)]
    formal = getattr(schema, f"{side}s") if (schema := schema_of(node, case.model)) else []
    optional = onnx.defs.OpSchema.FormalParameterOption.Optional
    return [place for place in places if place < len(formal) and formal[place].option == optional]


def with_other_constants(case: Case) -> Variations:
    """Turns the stored data into inputs, and then the inputs that hold sizes into constants.

    Optimizers and some kernels read constants while the session is made.
    """
    shapes = shape_operands(case.model)
    yield from _with_inputs_for(case, [name for name in _stored_names(case) if name not in shapes])
    if fed := [tensor.name for tensor in data_tensors(case) if tensor.is_fed and tensor.name in shapes]:
        failing = f"with an input for {listed([repr(name) for name in fed])}"
        yield Variation("constant", _with_constants(case, fed), failing, "with a constant")


def with_one_other_constant(case: Case) -> Variations:
    """Turns one input at a time into a constant, and one constant into an input.

    Some data stays fed, since the nodes would otherwise be computed once, on the CPU.
    """
    fed, data = [t.name for t in data_tensors(case) if t.is_fed], {t.name for t in computed_on(case) if t.is_fed}
    tensors = {value.name for value in case.model.graph.input if value.type.HasField("tensor_type")}
    for name in [name for name in reversed(fed) if data - {name} and name in tensors][:MOST_TENSORS_TRIED]:
        yield Variation("constant", _with_constants(case, [name]), f"with an input for {name!r}", "with a constant")
    for name in _stored_names(case)[:MOST_TENSORS_TRIED]:
        yield from _with_inputs_for(case, [name])


def _stored_names(case: Case) -> list[str]:
    main = case.model.graph
    return sorted(
        {each.name for each in main.initializer} | {node.output[0] for node in main.node if is_constant(node)}
    )


def _with_inputs_for(case: Case, stored: Iterable[str]) -> Variations:
    if (arrays := _first_values(case, stored)) and case.runs:
        model = case.draft()
        for items in (model.graph.initializer, model.graph.input, model.graph.value_info):
            keep_items(items, lambda item: item.name not in arrays)
        keep_items(model.graph.node, lambda node: not is_constant(node) or node.output[0] not in arrays)
        for name, array in arrays.items():
            code = helper.np_dtype_to_tensor_dtype(array.dtype)
            model.graph.input.append(helper.make_tensor_value_info(name, code, array.shape))
        feeds = {name: [Feed.of(np.array(array))] * len(case.runs) for name, array in arrays.items()}
        names = listed([repr(name) for name in arrays][:MOST_TENSORS_TRIED])
        yield Variation("constant", case.with_model(model, feeds), f"with a constant for {names}", "with an input")


def with_constant_operands(case: Case) -> Variations:
    """Makes constants of the weights that a caller could replace, of each input but the first, and of all those."""
    nodes = [node for node in all_nodes(case.model) if not is_constant(node)]
    given = {name for run in case.runs for name in run}
    if stored := without_overriding(case.model, {value.name for value in case.model.graph.input} - given):
        yield Variation("constant", case.with_model(stored), "with weights that are inputs too", "with constant ones")
    formal, first_inputs = formal_inputs(nodes[-1], case.model), {name for node in nodes for name in node.input[:1]}
    fed = _first_values(case, (t.name for t in data_tensors(case) if t.is_fed and t.name not in first_inputs))
    for names in filter(None, dict.fromkeys([*((name,) for name in fed), tuple(fed)])):
        roles = [f"its input {formal[name].name}" if name in formal else "an input" for name in names]
        failing = f"with {listed(list(dict.fromkeys(roles)))} known only at run time"
        yield Variation("constant", _with_constants(case, names), failing, "with a constant there")


def _first_values(case: Case, names: Iterable[str]) -> dict[str, Array]:
    return {name: found[0] for name, found in read_data(case, names).items() if found}


def _with_constants(case: Case, inputs: Iterable[str]) -> Case:
    """Returns the case with these inputs stored, at the values of its first run."""
    model = case.draft()
    for name, array in _first_values(case, inputs).items():
        add_initializer(model, name, array)
    return case.with_model(model)


def with_other_caches(case: Case) -> Variations:
    """Gives GroupQueryAttention a cache that has its full length already, and then one with no earlier tokens.

    A kernel may take the past and the present for one buffer, which has its full length and needs no copy.
    """
    shapes = {tensor.name: tensor.shape for tensor in computed_on(case)}
    for node in (node for node in case.model.graph.node if node.op_type == "GroupQueryAttention" and node.input[6:]):
        query, _, _, *caches, last, total = node.input[:7]
        told = [int(array.max(initial=0)) for array in read_data(case, [total])[total]]
        if not told or len(shapes.get(query, ())) != 3 or any(len(shapes.get(name, ())) != 4 for name in caches):
            continue
        new, past, length = shapes[query][1], shapes[caches[0]][2], told[-1]
        failing = "with earlier tokens in its cache"
        if length > past:
            failing = f"with a cache that grows from {past:,} to {length:,}"
            varied = reshaped(case, dict.fromkeys(caches, partial(_with_length, length)))
            yield Variation("size", varied, failing, "with one that has that length already", node.op_type)
        for room in (0, new):
            edits = {last: partial(np.full_like, fill_value=new - 1), total: partial(np.full_like, fill_value=new)}
            varied = reshaped(case, {**dict.fromkeys(caches, partial(_with_length, room)), **edits})
            yield Variation("size", varied, failing, "in a first step, with no earlier tokens", node.op_type)


def _with_length(length: int, cache: Array) -> Array:
    return np.pad(cache[:, :, :length], [(0, 0), (0, 0), (0, max(0, length - cache.shape[2])), (0, 0)])


def without_inner_empties(case: Case, record: Callable[[Case], list[Feeds] | None]) -> Variations:
    """Looks for inputs on which no computed tensor is empty, as one is when no score is over a threshold.

    `record` runs a case on the reference.
    """
    tensors = computed_on(case)
    inner = [name for node in case.model.graph.node if not is_constant(node) for name in node.output if name]

    def empties_in(other: Case) -> list[str] | None:
        runs = record(with_outputs(other, inner))
        return [name for name, feed in runs[-1].items() if 0 in (feed.shape or ())] if runs else None

    if set(SELECTING_BY_VALUE).isdisjoint(case.operators):
        return
    if not all(tensor.size for tensor in tensors) or not (empty := empties_in(case)):
        return
    fed = [tensor.name for tensor in tensors if tensor.is_fed and tensor.dtype != object][:MOST_TENSORS_TRIED]
    for names, number in itertools.product([*([name] for name in fed), fed], (1, _LARGE, -_LARGE, 0)):
        varied = edit_data(case, set(names), partial(_filled, number))
        if varied and empties_in(varied := without_declared_shapes(varied)) == []:
            yield Variation("size", varied, f"when {empty[0]!r} is empty", "on values that give it elements")
            return


def _filled(number: int, name: str, like: Array) -> Array:
    return np.full(like.shape, number).astype(like.dtype)
