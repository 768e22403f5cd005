"""Variations in what a node is given: operands that are broadcast, optional, a cache, or empty."""

import itertools
from collections.abc import Callable
from functools import partial

import numpy as np
import onnx
from onnx import NodeProto

from bisect_ort.diagnose.variations import Variation, Variations, computed_on, reshaped, without_declared_shapes
from bisect_ort.graph.case import Array, Case, Feeds
from bisect_ort.graph.data import edit_data, read_data
from bisect_ort.graph.edits import add_initializer, drop_unread
from bisect_ort.graph.operator_groups import BROADCASTING
from bisect_ort.graph.operators import SELECTING_BY_VALUE
from bisect_ort.graph.slices import with_outputs
from bisect_ort.graph.walk import is_constant, is_op, keep_items, opsets_of, unused_name, value_names

Shape = tuple[int, ...]
_MOST_TRIED = 4
_AXIS_OF_BIAS = {
    "Conv": 0,
    "ConvTranspose": 1,
    "LayerNormalization": -1,
}  # the weights' axis of the same length
_LARGE = 1000


def with_expanded_operands(case: Case) -> Variations:
    shapes = {tensor.name: tensor.shape for tensor in computed_on(case)}
    for node in case.model.graph.node:
        for name in [name for name in node.input if name in shapes][:_MOST_TRIED]:
            others = [shapes[other] for other in node.input if other in shapes and other != name]
            if others and (full := _expanded(node, shapes[name], others)) != shapes[name]:
                varied = reshaped(case, {name: partial(np.broadcast_to, shape=full)})
                failing = f"with {name!r} broadcast from {list(shapes[name])}"
                yield Variation("broadcast", varied, failing, f"with it expanded to {list(full)}", node.op_type)


def _expanded(node: NodeProto, own: Shape, others: list[Shape]) -> Shape:
    """Of an operator that does not broadcast as numpy does, only the batch is looked at."""
    if is_op(node, "MatMul") and len(own) > 1:
        others = [(*other[:-2], 1, 1) for other in others]
    if is_op(node, "MatMul", *BROADCASTING) and (len(own) > 1 or node.op_type != "MatMul"):
        sizes = itertools.zip_longest(*(shape[::-1] for shape in (own, *others)), fillvalue=1)
        return tuple(next((size for size in each if size != 1), 1) for each in sizes)[::-1]
    is_shared = "Attention" in node.op_type and own[:1] == (1,) and len(own) > 1 and others[0]
    return (others[0][0], *own[1:]) if is_shared else own


def with_other_optional_values(case: Case) -> Variations:
    tensors = {tensor.name: tensor for tensor in computed_on(case)}
    for position, node in enumerate(case.model.graph.node):
        for side in ("output", "input"):
            names = list(getattr(node, side))
            if len(names) > 1 and _is_last_optional(node, side, case):
                model = case.draft()
                del getattr(model.graph.node[position], side)[-1]
                keep_items(model.graph.output, lambda value: side == "input" or value.name != names[-1])  # noqa: B023
                failing = f"with the optional {side} {names[-1]!r}"
                yield Variation("optional", case.with_model(drop_unread(model)), failing, "without it", node.op_type)
        if is_op(node, *_AXIS_OF_BIAS) and len(node.input) == 2 and (weights := tensors.get(node.input[1])):
            model = case.draft()
            model.graph.node[position].input.append(name := unused_name("bias", value_names(model)))
            add_initializer(model, name, np.zeros(weights.shape[_AXIS_OF_BIAS[node.op_type] :][:1], weights.dtype))
            yield Variation("optional", case.with_model(model), "without a bias", "with one of zeros", node.op_type)


def _is_last_optional(node: NodeProto, side: str, case: Case) -> bool:
    """ONNX has no schemas of ONNX Runtime's own operators, so for those the trial must tell."""
    if not is_op(node, node.op_type):
        return True
    opset = opsets_of(case.model).get("", 0)
    if not onnx.defs.has(node.op_type, opset) or node.op_type == "Loop":
        return False
    formal = getattr(onnx.defs.get_schema(node.op_type, opset), f"{side}s")[len(getattr(node, side)) - 1 :][:1]
    return any(each.option == onnx.defs.OpSchema.FormalParameterOption.Optional for each in formal)


def with_other_caches(case: Case) -> Variations:
    """A kernel may take the past and the present for one buffer, which has its full length and needs no copy."""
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
    """For a tensor that is empty because of the values above it, as when nothing is over a threshold."""
    tensors = computed_on(case)
    inner = [name for node in case.model.graph.node if not is_constant(node) for name in node.output if name]

    def empties_in(other: Case) -> list[str] | None:
        runs = record(with_outputs(other, inner))
        return [name for name, feed in runs[-1].items() if 0 in (feed.shape or ())] if runs else None

    if set(SELECTING_BY_VALUE).isdisjoint(case.operators):
        return
    if not all(tensor.size for tensor in tensors) or not (empty := empties_in(case)):
        return
    fed = [tensor.name for tensor in tensors if tensor.is_fed and tensor.dtype != object][:_MOST_TRIED]
    for names, number in itertools.product([*([name] for name in fed), fed], (1, _LARGE, -_LARGE, 0)):
        varied = edit_data(case, set(names), partial(_filled, number))
        if varied and empties_in(varied := without_declared_shapes(varied)) == []:
            yield Variation("size", varied, f"when {empty[0]!r} is empty", "on values that give it elements")
            return


def _filled(number: int, name: str, like: Array) -> Array:
    return np.full(like.shape, number).astype(like.dtype)
