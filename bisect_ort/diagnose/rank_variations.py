"""Variations in the number of axes. The sizes and axes that a node is told change along with its data."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial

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
from bisect_ort.graph.data import DataTensor, data_tensors, read_data
from bisect_ort.graph.operator_groups import POOLS
from bisect_ort.graph.walk import all_nodes, is_op

Edit = Callable[[Array], Array]
_MOST_AXES_DROPPED, _AXES_OF_AN_IMAGE = 3, 4
_WITH_WINDOWS = ("Conv", "ConvTranspose", "ConvInteger", "QLinearConv", *POOLS)
_OWN_WITH_WINDOWS = ("FusedConv", "QLinearAveragePool")  # ONNX Runtime's
_SPATIAL_AXES = {1: "one spatial axis", 3: "three spatial axes"}
_LOWER_COUNTS = ("two", "three")  # of spatial axes, that are tried for more


def with_other_ranks(case: Case) -> Variations:
    """Gives a window two axes, turns vectors into matrices and back, and drops leading axes."""
    if any(map(_has_a_window, all_nodes(case.model))):
        yield from _with_two_spatial_axes(case)
        return
    yield from _with_flat_blocks(case)
    tensors = [tensor for tensor in computed_on(case) if tensor.size]
    ranks, highest = {len(tensor.shape) for tensor in tensors}, _highest_rank(case)
    if highest > _AXES_OF_AN_IMAGE:  # then that is the likeliest reason, and the changes below would lower it too
        yield from _with_fewer_axes(case, highest)
    for tensor in [tensor for tensor in tensors if len(tensor.shape) == 1][:MOST_TENSORS_TRIED]:
        if len(ranks) > 1 or "MatMul" in case.operators:
            varied = reshaped(case, {tensor.name: lambda array: array[:, None]})
            yield Variation("rank", varied, f"with a vector as {tensor.name!r}", "with a matrix of one column")
    padded = [t for t in tensors if not t.is_fed and len(t.shape) > 1 and math.prod(t.shape[:-1]) == 1]
    if padded and len(padded) < len(tensors):
        varied = reshaped(case, {tensor.name: np.ravel for tensor in padded})
        yield Variation("rank", varied, f"with a constant of shape {list(padded[-1].shape)}", "with a vector")
    if highest <= _AXES_OF_AN_IMAGE:
        yield from _with_fewer_axes(case, highest)


def with_usual_rank(case: Case) -> Variations:
    """Drops the axes beyond those of an image all at once."""
    if _highest_rank(case) > _AXES_OF_AN_IMAGE:
        yield from itertools.islice(
            (v for v in with_other_ranks(case) if _highest_rank(v.case) <= _AXES_OF_AN_IMAGE), 1
        )


def with_more_axes(case: Case) -> Variations:
    """Gives the tensors of the highest rank leading axes of size 1, up to the rank of an image."""
    tensors, rank = computed_on(case), _highest_rank(case)
    names = [tensor.name for tensor in tensors if len(tensor.shape) == rank]
    for higher in range(rank + 1, _AXES_OF_AN_IMAGE + 1) if names else ():
        case = reshaped(case, dict.fromkeys(names, lambda array: array[None]), _add_first_axis)
        yield Variation("rank", case, f"at rank {rank}", f"at rank {higher}")


def with_one_higher_operand(case: Case) -> Variations:
    """Gives one scalar or vector at a time another axis, as indices need one for the result to have any."""
    for tensor in [tensor for tensor in computed_on(case) if len(tensor.shape) < 2][::-1][:MOST_TENSORS_TRIED]:
        varied, shape = reshaped(case, {tensor.name: lambda array: array[None]}), list(tensor.shape)
        yield Variation("rank", varied, f"with {tensor.name!r} of shape {shape}", f"with {[1, *shape]}")


def without_last_axes(case: Case) -> Variations:
    """Drops axes from the end, for the operators whose leading ones have a meaning."""
    rank = _highest_rank(case)
    for lower in range(rank - 1, max(rank - 1 - _MOST_AXES_DROPPED, 0), -1):
        if names := [tensor.name for tensor in computed_on(case) if len(tensor.shape) > lower and tensor.shape[-1]]:
            case = reshaped(case, dict.fromkeys(names, lambda array: array[..., 0]))
            yield Variation("rank", case, f"at rank {rank}", f"at rank {lower}")


def _add_first_axis(node: NodeProto) -> None:
    for attribute in node.attribute:
        if attribute.name == "axis" and attribute.i >= 0:
            attribute.i += 1
        elif attribute.name in ("axes", "perm"):
            attribute.ints[:] = [0] * (attribute.name == "perm") + [axis + (axis >= 0) for axis in attribute.ints]


def _highest_rank(case: Case) -> int:
    made = (rank for rank in _made_ranks(case) if rank > _AXES_OF_AN_IMAGE)
    return max([*(len(tensor.shape) for tensor in computed_on(case)), *made, 0])


def _has_a_window(node: NodeProto) -> bool:
    return is_op(node, *_WITH_WINDOWS) or node.op_type in _OWN_WITH_WINDOWS


def _with_two_spatial_axes(case: Case) -> Variations:
    """Adds a spatial axis to a single one, or drops the first of more than two, one after the other."""
    rank = max((len(tensor.shape) for tensor in computed_on(case)), default=0)
    failing = f"with {_SPATIAL_AXES.get(rank - 2, f'{rank - 2} spatial axes')}"
    if rank == 3:
        names = [tensor.name for tensor in computed_on(case) if len(tensor.shape) == rank]
        edits: dict[str, Edit] = dict.fromkeys(names, lambda array: array[:, :, None])
        edits |= _edits_of_pads(case, rank, lambda ends: np.insert(ends, 2, 0, axis=1))
        yield Variation("rank", reshaped(case, edits, _add_spatial_axis), failing, "with two")
    for count in range(rank - 2, 2, -1):
        tensors = [tensor for tensor in computed_on(case) if len(tensor.shape) >= count]
        if any(not tensor.shape[-count] for tensor in tensors):
            return
        edits = dict.fromkeys((tensor.name for tensor in tensors), partial(np.take, indices=0, axis=-count))
        edits |= _edits_of_pads(case, count + 2, lambda ends: np.delete(ends, 2, axis=1))
        case = reshaped(case, edits, partial(_drop_spatial_axis, count))
        if count <= len(_LOWER_COUNTS) + 2:
            yield Variation("rank", case, failing, f"with {_LOWER_COUNTS[count - 3]}")


def _with_flat_blocks(case: Case) -> Variations:
    """Keeps the last two spatial axes of a lone Col2Im. Its data has three axes for any image, and only other sizes."""
    node = next((node for node in all_nodes(case.model) if is_op(node, "Col2Im")), None)
    given = read_data(case, node.input[1:]) if node and case.node_count == 1 else {}
    if not (node and given and all(given.values())) or (count := given[node.input[1]][-1].size) <= 2:
        return
    image, block = (given[name][-1] for name in node.input[1:])
    strides, dilations = (np.array(attribute_of(node, name, [1] * count)) for name in ("strides", "dilations"))
    padded = image + np.reshape(attribute_of(node, "pads", [0] * 2 * count), (2, -1)).sum(axis=0)
    places = (padded - dilations * (block - 1) - 1) // strides + 1

    def keep_two(own: NodeProto) -> None:
        for attribute in own.attribute:
            attribute.ints[:] = [item for at, item in enumerate(attribute.ints) if at % count >= count - 2]

    edits: dict[str, Edit] = dict.fromkeys(node.input[1:], lambda sizes: sizes[-2:])
    edits[node.input[0]] = lambda data: data[:, : data.shape[1] // max(block[:-2].prod(), 1), : places[-2:].prod()]
    failing = f"with {_SPATIAL_AXES.get(count, f'{count} spatial axes')}"
    yield Variation("rank", reshaped(case, edits, keep_two), failing, "with two")


def _edits_of_pads(case: Case, rank: int, edit: Edit) -> dict[str, Edit]:
    """Returns an edit for the margins of each Pad. `edit` gets those before the data and those after it as two rows."""
    sizes = {tensor.name: tensor.size for tensor in data_tensors(case)}
    names = [name for node in all_nodes(case.model) if is_op(node, "Pad") for name in node.input[1:2]]
    return {name: lambda pads: edit(pads.reshape(2, -1)).ravel() for name in names if sizes.get(name) == 2 * rank}


def _add_spatial_axis(node: NodeProto) -> None:
    for attribute in node.attribute if _has_a_window(node) else ():
        neutral = 0 if "pad" in attribute.name else 1
        attribute.ints[:] = [each for item in attribute.ints for each in (neutral, item)]


def _drop_spatial_axis(count: int, node: NodeProto) -> None:
    for attribute in node.attribute if _has_a_window(node) else ():
        attribute.ints[:] = [item for position, item in enumerate(attribute.ints) if position % count]


def _made_ranks(case: Case) -> list[int]:
    """Returns the ranks of the results of those nodes that can give more axes than they get."""
    shapes, ranks = {tensor.name: tensor.shape for tensor in data_tensors(case)}, []
    for node in all_nodes(case.model):
        listed = math.prod(shapes.get(node.input[1], ())) if node.input[1:] else len(attribute_of(node, "axes", []))
        if is_op(node, "Reshape", "Expand", "Unsqueeze"):
            ranks.append(listed + (len(shapes.get(node.input[0], ())) if node.op_type == "Unsqueeze" else 0))
    return ranks


def _with_fewer_axes(case: Case, rank: int) -> Variations:
    for lower in range(rank - 1, max(min(rank - _MOST_AXES_DROPPED, _AXES_OF_AN_IMAGE) - 1, 0), -1):
        unsqueezed = {node.input[0] for node in all_nodes(case.model) if is_op(node, "Unsqueeze")}
        unsqueezed = unsqueezed if max(_made_ranks(case), default=0) > max(lower, _AXES_OF_AN_IMAGE) else set()
        tensors = [t for t in computed_on(case) if len(t.shape) > lower or (t.shape and t.name in unsqueezed)]
        tensors += _copied_from(case) if rank > _AXES_OF_AN_IMAGE else []
        if any(tensor.shape == (0,) for tensor in tensors):
            return  # without that axis it would no longer be empty
        keeps_elements = "Reshape" in case.operators and rank > _AXES_OF_AN_IMAGE
        edits: dict[str, Edit] = {tensor.name: _folded if keeps_elements else _first_row for tensor in tensors}
        case = reshaped(case, _edits_of_settings(case, lower) | edits, _drop_first_axis)
        yield Variation("rank", case, f"at rank {rank}", f"at rank {lower}")


def _copied_from(case: Case) -> list[DataTensor]:
    """Returns the tensors of which a Reshape copies a size, by a 0 in its shape. Their axes must move along with it."""
    shapes = {
        node.input[0]: node.input[1] for node in all_nodes(case.model) if is_op(node, "Reshape") and node.input[1:]
    }
    arrays = read_data(case, shapes.values())
    tensors = [tensor for tensor in computed_on(case) if tensor.name in shapes and len(tensor.shape) > 1]
    return [tensor for tensor in tensors if not all(array.all() for array in arrays[shapes[tensor.name]])]


def _first_row(array: Array) -> Array:
    """Returns the first row. An array with no rows gets its size of 0 on the next axis, so that it stays empty."""
    return np.asarray(array[0]) if len(array) else _folded(array)


def _folded(array: Array) -> Array:
    return array.reshape(math.prod(array.shape[:2]), *array.shape[2:])


def _with_first_sizes_joined(shape: Array) -> Array:
    joined = shape[:2].prod() if min(shape[:2]) > 0 or not shape[:2].any() else -1
    return np.array([joined, *shape[2:]], shape.dtype)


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
                edits[name] = _with_first_sizes_joined
            elif formal.name in ("shape", "repeats", "scales", "sizes") and not is_op(node, "Reshape"):
                edits |= {name: lambda items: items[1:]} if sizes.get(name, 0) > rank else {}
    return edits
