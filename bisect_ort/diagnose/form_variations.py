"""Variations that give a node much the same work in another form, for which a provider may have other code."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
from onnx import NodeProto, helper

from bisect_ort.diagnose.variations import (
    MOST_TENSORS_TRIED,
    Variation,
    Variations,
    at_other_opsets,
    computed_on,
    formal_inputs,
    reshaped,
    without_declared_shapes,
)
from bisect_ort.graph.attributes import attribute_of
from bisect_ort.graph.case import Array, Case, Feed
from bisect_ort.graph.data import DataTensor, data_tensors, edit_data, read_data
from bisect_ort.graph.edits import add_initializer, drop_unread
from bisect_ort.graph.operator_groups import RECURRENT, ZERO_POINTS
from bisect_ort.graph.operators import is_quantizing
from bisect_ort.graph.opsets import at_newer_opset, opset_of, schema_of
from bisect_ort.graph.slices import with_outputs
from bisect_ort.graph.types import is_float
from bisect_ort.graph.walk import (
    all_nodes,
    is_constant,
    is_op,
    keep_items,
    operator_of,
    reads_of,
    unused_name,
    value_names,
)

_LATER_OPSETS = (17, 19, 21)
_MOST_ITEMS_SHOWN, _MOST_UNKNOWN_INPUTS = 8, 3


def with_separate_keys_and_values(case: Case) -> Variations:
    """Gives GroupQueryAttention its queries, keys and values as three inputs, where they are packed into one."""
    tensors = {tensor.name: tensor for tensor in computed_on(case)}
    for position, node in enumerate(case.model.graph.node):
        if node.op_type != "GroupQueryAttention" or node.input[1:3] != ["", ""] or node.input[0] not in tensors:
            continue
        (heads,), (shared,) = attribute_of(node, "num_heads", [1]), attribute_of(node, "kv_num_heads", [1])
        packed, model, feeds = tensors[node.input[0]], case.draft(), {}
        if not packed.shape or min(heads, shared) < 1:
            continue
        ends = [packed.shape[-1] * count // (heads + 2 * shared) for count in (0, heads, heads + shared)]
        arrays, edits = read_data(case, [packed.name])[packed.name], {packed.name: partial(_columns, 0, ends[1])}
        for place, wanted, start in ((1, "key", ends[1]), (2, "value", ends[2])):
            model.graph.node[position].input[place] = name = unused_name(wanted, value_names(model))
            edits[name] = partial(_columns, start, start + ends[2] - ends[1])
            if packed.is_fed:
                model.graph.input.append(next(each for each in model.graph.input if each.name == packed.name))
                model.graph.input[-1].name, feeds[name] = name, [Feed.of(array) for array in arrays]
            else:
                add_initializer(model, name, arrays[0])
        varied, failing = reshaped(case.with_model(model, feeds), edits), "with keys and values packed into its query"
        yield Variation("optional", varied, failing, "with inputs for them", node.op_type)


def _columns(start: int, end: int, array: Array) -> Array:
    return array[..., start:end]


def with_further_inputs(case: Case) -> Variations:
    """Adds one optional input that a node lacks, with a value that changes nothing or little."""
    tensors = {tensor.name: tensor for tensor in data_tensors(case)}
    for position, node in enumerate(case.model.graph.node):
        for place, role, value in _further_inputs(node, case, tensors):
            model = case.draft()
            inputs = model.graph.node[position].input
            inputs.extend([""] * (place + 1 - len(inputs)))
            inputs[place] = unused_name(f"input_{role}", value_names(model))
            add_initializer(model, inputs[place], value)
            passing = f"with {_text_of(value)} there"
            varied = without_declared_shapes(case.with_model(model))
            yield Variation("optional", varied, f"without its optional input {role}", passing, node.op_type)


def _further_inputs(node: NodeProto, case: Case, tensors: Mapping[str, DataTensor]) -> Iterator[tuple[int, str, Array]]:
    """Yields the position, the name and a value of each input that a node may be given too.

    ONNX has no definition of the runtime's own operators. They get zeros, as a zero point or a bias would have them.
    """
    schema = schema_of(node, case.model)
    count = len(schema.inputs) if schema else len(node.input) + _MOST_UNKNOWN_INPUTS
    given = [tensors[name] for name in node.input if name in tensors]
    zeros = [(each.shape[:0], each.dtype) for each in given[:2] if each.dtype.itemsize == 1]
    zeros += [(each.shape[-1:], each.dtype) for each in (*given[:1], *given[-1:]) if is_float(each.dtype)]
    for place in (place for place in range(count) if not any(node.input[place : place + 1])):
        owners = [tensors.get(node.input[each]) for each in ZERO_POINTS.get(operator_of(node), {}).get(place, ())]
        if owners and (integers := owners[0]) and (scale := owners[1]):
            yield place, str(place), np.zeros(scale.shape, integers.dtype)
        elif schema is None:
            yield from ((place, str(place), np.zeros(shape, dtype)) for shape, dtype in dict.fromkeys(zeros))
        elif (value := _neutral(node, role := schema.inputs[place].name, case, tensors)) is not None:
            yield place, role, value


def _neutral(node: NodeProto, role: str, case: Case, tensors: Mapping[str, DataTensor]) -> Array | None:
    """Returns a value for the optional input that a node's definition calls `role`, or None if none is known."""
    given = {formal.name: tensors[name] for name, formal in formal_inputs(node, case.model).items() if name in tensors}
    if not (data := next(iter(given.values()), None)):
        return None
    if role.endswith("zero_point"):
        owner = role.removesuffix("_zero_point")
        quantized, scale = given.get(owner) or given.get(owner.upper()), given.get(f"{owner}_scale")
        return np.zeros(scale.shape if scale else (), quantized.dtype if quantized else np.uint8)
    if is_op(node, *RECURRENT) and role == "B" and "W" in given and len(given["W"].shape) == 3:
        return np.zeros((given["W"].shape[0], 2 * given["W"].shape[1]), data.dtype)
    if is_op(node, *RECURRENT) and role == "sequence_lens" and len(data.shape) == 3:
        steps, batch = data.shape[1::-1] if attribute_of(node, "layout", [0])[0] else data.shape[:2]
        return np.full(batch, steps, np.int32)
    if role in ("C", "constant_value", "min", "max") and data.dtype != object:
        return np.asarray(role == "max").astype(data.dtype)
    count = given["starts"].size if "starts" in given else len(data.shape)
    integers = {
        "axes": np.arange(count),
        "steps": np.ones(count),
        "k": 0,
        "axis": len(data.shape) - 2,
        "dft_length": data.shape[-2] if len(data.shape) > 1 else None,
    }.get(role)
    return None if integers is None else np.asarray(integers, given["starts"].dtype if "starts" in given else np.int64)


def _text_of(array: Array) -> str:
    if array.size > _MOST_ITEMS_SHOWN:
        return "other values" if array.any() else "zeros"
    items = ", ".join(f"{float(item):g}" for item in array.flat)
    return f"[{items}]" if array.shape else items


def with_one_scale(case: Case) -> Variations:
    """Quantizes with one scale and zero point, where a node has one for each channel or block."""
    tensors = {tensor.name: tensor for tensor in computed_on(case) if tensor.size}
    for position, node in enumerate(all_nodes(case.model)):
        given = [tensors[name] for name in node.input[1:] if name in tensors and is_quantizing(node)]
        for scale in (each for each in given if each.shape and each.dtype in (np.float32, np.float16)):
            points = [each for each in given[given.index(scale) :] if each.shape == scale.shape]
            names = [scale.name, *(each.name for each in points if each.dtype.itemsize == 1)]
            model = case.draft()
            if "QuantizeLinear" in node.op_type or "DequantizeLinear" in node.op_type:
                keep_items(list(all_nodes(model))[position].attribute, lambda each: each.name != "block_size")
            varied = reshaped(case.with_model(model), dict.fromkeys(names, lambda array: array.ravel()[0]))
            failing = f"with scales of shape {list(scale.shape)} in {scale.name!r}"
            yield Variation("rank", varied, failing, "with one for the whole tensor", node.op_type)


def with_whole_scales(case: Case) -> Variations:
    """Rounds up the factors by which an image is resized."""
    for position, node in enumerate(all_nodes(case.model)):
        if not is_op(node, "Resize", "Upsample"):
            continue
        names = [name for name, formal in formal_inputs(node, case.model).items() if formal.name == "scales"]
        model = case.draft()
        scales = [array for found in read_data(case, names).values() for array in found[-1:]]
        for attribute in (each for each in list(all_nodes(model))[position].attribute if each.name == "scales"):
            scales.append(np.array(attribute.floats))
            attribute.floats[:] = np.ceil(scales[-1])
        if scales and (scales[0] != np.ceil(scales[0])).any():
            varied = reshaped(case.with_model(model), dict.fromkeys(names, np.ceil))
            yield Variation("values", varied, f"with the scales {_text_of(scales[0])}", "with whole ones", node.op_type)


def with_plain_integers(case: Case) -> Variations:
    """Makes the lengths, indices, counts or margins of one operand all equal: to their largest, to 1, or to 0."""
    firsts = {name for node in all_nodes(case.model) for name in node.input[:1]}
    names = [t.name for t in data_tensors(case) if t.dtype in (np.int32, np.int64) and t.size]
    for name, arrays in read_data(case, sorted(names, key=firsts.__contains__)[:MOST_TENSORS_TRIED]).items():
        for number in dict.fromkeys((int(arrays[-1].max()), 1, 0)) if arrays else ():
            fill = lambda _, array: np.full_like(array, number)  # noqa: B023, E731
            if (arrays[-1] != number).any() and (varied := edit_data(case, {name}, fill)):
                shown = _text_of(arrays[-1]) if arrays[-1].size <= _MOST_ITEMS_SHOWN else "the values"
                passing = f"with {number} {'throughout' if arrays[-1].size > 1 else 'there'}"
                yield Variation("values", without_declared_shapes(varied), f"with {shown} in {name!r}", passing)


def with_fewer_operands(case: Case) -> Variations:
    """Leaves two inputs, and then one, to a node that takes any number."""
    for position, node in enumerate(case.model.graph.node):
        for count in (2, 1) if is_op(node, "Sum", "Mean", "Max", "Min", "Concat", "SequenceConstruct") else ():
            if len(node.input) > count:
                model = case.draft()
                del model.graph.node[position].input[count:]
                varied = without_declared_shapes(case.with_model(drop_unread(model)))
                yield Variation("optional", varied, f"with {len(node.input)} inputs", f"with {count}", node.op_type)


def with_optional_types(case: Case) -> Variations:
    """Gives a node that is meant for optional values one of those, or else a sequence, where it gets a tensor."""
    nodes = [node for node in case.model.graph.node if is_op(node, "OptionalHasElement", "OptionalGetElement")]
    for position, value in enumerate(case.model.graph.input):
        if any(value.name in node.input for node in nodes) and value.type.HasField("tensor_type"):
            model, failing = case.draft(), f"with a plain tensor as {value.name!r}"
            model.graph.input[position].type.CopyFrom(helper.make_optional_type_proto(value.type))
            yield Variation("type", case.with_model(model), failing, "with an optional one")
            model = case.draft()
            model.graph.input[position].type.CopyFrom(helper.make_sequence_type_proto(value.type))
            feeds = [Feed.of([array]) for array in read_data(case, [value.name])[value.name]]
            if len(feeds) == len(case.runs):
                yield Variation("type", case.with_model(model, {value.name: feeds}), failing, "with a sequence of one")


def at_nearby_opsets(case: Case) -> Variations:
    """Declares the opset of each earlier revision of the operators, and then later ones."""
    current = opset_of(case.model)
    if case.operators:
        yield from at_other_opsets(case, case.operators[-1])
    for opset in _LATER_OPSETS:
        if model := at_newer_opset(case.model, opset):
            yield Variation("opset", case.with_model(model), f"at opset {current}", f"at opset {opset}")


def with_inner_outputs(case: Case) -> Variations:
    """Makes a value between two nodes an output too, and then all of them. No optimizer can fuse across it."""
    nodes, outputs = case.model.graph.node, {value.name for value in case.model.graph.output}
    read = {name for node in nodes for name in reads_of(node)} - outputs
    inner = [name for node in nodes if not is_constant(node) for name in node.output if name and name in read]
    for name in inner[::-1][:MOST_TENSORS_TRIED]:
        yield Variation(
            "fusion", with_outputs(case, [name]), f"when {name!r} can be fused away", "when it is an output"
        )
    if len(inner) > 1:
        failing, passing = "when its nodes can be fused", "when the result of each is an output"
        yield Variation("fusion", with_outputs(case, inner), failing, passing)
