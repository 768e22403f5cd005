"""Variations in the number of axes. The sizes and axes that a node is told change along with its data."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from onnx import NodeProto

from bisect_ort.diagnose.variations import (
    MOST_TENSORS_TRIED,
    Variation,
    Variations,
    computed_on,
    formal_inputs,
    reshaped,
)
from bisect_ort.graph.attributes import attribute_of
from bisect_ort.graph.case import Array, Case
from bisect_ort.graph.data import data_tensors
from bisect_ort.graph.operator_groups import POOLS
from bisect_ort.graph.walk import all_nodes, is_op

Edit = Callable[[Array], Array]
_MOST_AXES_DROPPED, _AXES_OF_AN_IMAGE = 3, 4
_WITH_WINDOWS = ("Conv", "ConvTranspose", "ConvInteger", "QLinearConv", *POOLS)


def with_other_ranks(case: Case) -> Variations:
    """Gives a window two axes, turns vectors into matrices and back, and drops leading axes."""
    if any(is_op(node, *_WITH_WINDOWS) for node in all_nodes(case.model)):
        yield from _with_two_spatial_axes(case)
        return
    tensors = [tensor for tensor in computed_on(case) if tensor.size]
    ranks = {len(tensor.shape) for tensor in tensors}
    for tensor in [tensor for tensor in tensors if len(tensor.shape) == 1][:MOST_TENSORS_TRIED]:
        if len(ranks) > 1 or "MatMul" in case.operators:
            varied = reshaped(case, {tensor.name: lambda array: array[:, None]})
            yield Variation("rank", varied, f"with a vector as {tensor.name!r}", "with a matrix of one column")
    padded = [t for t in tensors if not t.is_fed and len(t.shape) > 1 and math.prod(t.shape[:-1]) == 1]
    if padded and len(padded) < len(tensors):
        varied = reshaped(case, {tensor.name: np.ravel for tensor in padded})
        yield Variation("rank", varied, f"with a constant of shape {list(padded[-1].shape)}", "with a vector")
    yield from _with_fewer_axes(
        case, max([*ranks, *(rank for rank in _made_ranks(case) if rank > _AXES_OF_AN_IMAGE), 0])
    )


def _with_two_spatial_axes(case: Case) -> Variations:
    tensors = [tensor for tensor in computed_on(case) if tensor.size]
    rank = max((len(tensor.shape) for tensor in tensors), default=0)
    names = [tensor.name for tensor in tensors if len(tensor.shape) == rank]

    def edit_window(node: NodeProto) -> None:
        for attribute in node.attribute if is_op(node, *_WITH_WINDOWS) else ():
            if rank == 3:
                neutral = 0 if "pad" in attribute.name else 1
                attribute.ints[:] = [each for item in attribute.ints for each in (neutral, item)]
            else:
                attribute.ints[:] = [item for position, item in enumerate(attribute.ints) if position % 3]

    if rank in (3, 5):
        edit: Edit = (lambda array: array[:, :, None]) if rank == 3 else (lambda array: array[:, :, 0])
        failing = "with one spatial axis" if rank == 3 else "with three spatial axes"
        yield Variation("rank", reshaped(case, dict.fromkeys(names, edit), edit_window), failing, "with two")


def _made_ranks(case: Case) -> list[int]:
    """Returns the ranks of the results of those nodes that can give more axes than they get."""
    shapes, ranks = {tensor.name: tensor.shape for tensor in data_tensors(case)}, []
    for node in all_nodes(case.model):
        listed = math.prod(shapes.get(node.input[1], ())) if node.input[1:] else len(attribute_of(node, "axes", []))
        if is_op(node, "Reshape", "Expand", "Unsqueeze"):
            ranks.append(listed + (len(shapes.get(node.input[0], ())) if node.op_type == "Unsqueeze" else 0))
    return ranks


def _with_fewer_axes(case: Case, rank: int) -> Variations:
    for lower in range(rank - 1, max(rank - 1 - _MOST_AXES_DROPPED, 0), -1):
        unsqueezed = {node.input[0] for node in all_nodes(case.model) if is_op(node, "Unsqueeze")}
        unsqueezed = unsqueezed if max(_made_ranks(case), default=0) > max(lower, _AXES_OF_AN_IMAGE) else set()
        tensors = [t for t in computed_on(case) if len(t.shape) > lower or (t.shape and t.name in unsqueezed)]
        if any(not tensor.shape[0] for tensor in tensors):
            return  # without that axis it would no longer be empty
        keeps_elements = "Reshape" in case.operators and rank > _AXES_OF_AN_IMAGE
        edits: dict[str, Edit] = {tensor.name: _folded if keeps_elements else _first_row for tensor in tensors}
        case = reshaped(case, _edits_of_settings(case, lower) | edits, _drop_first_axis)
        yield Variation("rank", case, f"at rank {rank}", f"at rank {lower}")


def _first_row(array: Array) -> Array:
    return np.asarray(array[0])


def _folded(array: Array) -> Array:
    return array.reshape(math.prod(array.shape[:2]), *array.shape[2:])


def _moved_down(axes: Sequence[int]) -> list[int]:
    """Lowers each axis that counts from the front by one, as far as they all stay distinct."""
    counted = sorted(axis for axis in axes if axis >= 0)
    return [axis if axis < 0 else max(axis - 1, counted.index(axis)) for axis in axes]


def _drop_first_axis(node: NodeProto) -> None:
    for attribute in node.attribute:
        if attribute.name == "axis" and attribute.i > 0:
            attribute.i -= 1
        elif attribute.name == "axes" and is_op(node, "Unsqueeze", "Slice"):
            attribute.ints[:] = _moved_down(attribute.ints)
        elif attribute.name in ("axes", "perm"):
            attribute.ints[:] = [axis - (axis > 0) for axis in attribute.ints if axis]


def _edits_of_settings(case: Case, rank: int) -> dict[str, Edit]:
    """Returns how the inputs that list axes, or an item for each axis, change when the data gets this rank."""
    sizes, edits = {tensor.name: tensor.size for tensor in data_tensors(case)}, dict[str, Edit]()
    for node in all_nodes(case.model):
        for name, formal in formal_inputs(node, case.model).items():
            if name in sizes and formal.name in ("axes", "axis"):
                edits[name] = lambda axes: np.array(_moved_down(axes.ravel().tolist()), axes.dtype).reshape(axes.shape)
            elif formal.name in ("pads", "roi") and sizes.get(name, 0) > 2 * rank:
                edits[name] = lambda ends: ends.reshape(2, -1)[:, 1:].ravel()
            elif (
                is_op(node, "Reshape") and formal.name == "shape" and sizes.get(name, 0) > max(rank, _AXES_OF_AN_IMAGE)
            ):
                edits[name] = lambda shape: np.array([-1 if min(shape[:2]) < 1 else shape[:2].prod(), *shape[2:]])
            elif formal.name in ("shape", "repeats", "scales", "sizes") and not is_op(node, "Reshape"):
                edits |= {name: lambda items: items[1:]} if sizes.get(name, 0) > rank else {}
    return edits
