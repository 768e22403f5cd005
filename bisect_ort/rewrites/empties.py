"""Avoid empty tensors: no detections, nothing to scatter. A kernel that gets one may leave its result unwritten."""

import numpy as np
from onnx import TensorProto, TypeProto

from bisect_ort.graph.operator_groups import (
    FIRST_WITH_ONE_SOFTMAX_AXIS,
    GLOBAL_POOLS,
    POINTWISE,
    POOLS,
    REDUCTIONS,
    SEARCHES,
    SOFTMAXES,
)
from bisect_ort.graph.types import shape_of
from bisect_ort.rewrites import sizes
from bisect_ort.rewrites.plain import reduced_axes
from bisect_ort.rewrites.registry import Results, rewrite
from bisect_ort.rewrites.site import Site, require

_WITH_A_BATCH = ("Conv", "ConvTranspose", "InstanceNormalization", "DepthToSpace", "SpaceToDepth", *POOLS)
_ALONG_AN_AXIS = (*SOFTMAXES, "TopK", "LayerNormalization")
_BY_ROW = (*_WITH_A_BATCH, *GLOBAL_POOLS, *_ALONG_AN_AXIS, *REDUCTIONS, *SEARCHES, *POINTWISE)


def _may_be_empty(site: Site, value: str, axis: int) -> bool:
    size = site.shape(value)[axis]
    return not isinstance(size, int) or size == 0


def _with_spare(site: Site, value: str, axis: int, filler: str | None = None) -> str:
    """Appends one element to an axis of a value. It holds `filler`, or else zero."""
    shape = [1 if number == axis else size for number, size in enumerate(sizes.sizes_of(site, value))]
    spare = sizes.expand(site, filler or site.value(np.zeros((), site.dtype(value))), shape)
    return site.op("Concat", value, spare, axis=axis)


def _without_spare(site: Site, value: str, axis: int) -> str:
    return sizes.cut(site, value, axis, 0, -1)


def _rows_are_apart(site: Site) -> bool:
    """Returns whether each row of the results comes from that row of the first input alone."""
    data = site.input(0)
    if site.op_type in _ALONG_AN_AXIS:
        has_own_weights = site.op_type == "LayerNormalization" and site.rank(site.input(1)) > 1
        is_plain = site.op_type not in SOFTMAXES or site.opset >= FIRST_WITH_ONE_SOFTMAX_AXIS
        return is_plain and not has_own_weights and site.axis(data, site.attribute("axis")) > 0
    if site.op_type in (*REDUCTIONS, *SEARCHES):
        return 0 not in reduced_axes(site)
    if site.op_type == "MatMul":
        return site.rank(data) > 1 and site.rank(site.input(1)) <= 2
    if site.op_type == "Gemm":
        return not site.attribute("transA") and (not site.input(2) or site.rank(site.input(2)) < 2)
    return site.op_type != "MaxPool" or not any(site.node.output[1:])


@rewrite(*_BY_ROW, "MatMul", "Gemm", helps_with="size")
def with_a_spare_row(site: Site) -> Results:
    """Appends a row to a batch that may be empty, and takes it off the results."""
    require(site.rank(site.input(0)) and _may_be_empty(site, site.input(0), 0), "its batch is never empty")
    require(_rows_are_apart(site), "a further row could change its results")
    return [each and _without_spare(site, each, 0) for each in site.again(_with_spare(site, site.input(0), 0))]


@rewrite("RoiAlign", helps_with="size")
def with_a_spare_box(site: Site) -> Results:
    """Appends a box to a list that may be empty, and takes it off the result."""
    image, boxes, batch = site.inputs
    require(_may_be_empty(site, boxes, 0), "its list of boxes is never empty")
    image = _with_spare(site, image, 0) if _may_be_empty(site, image, 0) else image
    return _without_spare(site, site.again(image, _with_spare(site, boxes, 0), _with_spare(site, batch, 0))[0], 0)


@rewrite("Pad", helps_with="size")
def pad_with_a_spare_row(site: Site) -> Results:
    """Appends one element of the padding to each axis that may be empty, and takes it off afterwards."""
    data = site.input(0)
    axes = [axis for axis in range(site.rank(data)) if _may_be_empty(site, data, axis)]
    require(axes, "its input is never empty")
    require(site.attribute("mode") == "constant", "it does not pad with a constant")
    filler = site.value(np.array(site.attribute("value", 0), site.dtype(data)))
    if site.input(2):
        filler = sizes.reshape(site, site.input(2), [])
    for axis in axes:
        data = _with_spare(site, data, axis, filler)
    margins = [int(axis in axes) for axis in range(site.rank(data))]
    return sizes.without_margins(site, site.again(data)[0], [0] * len(margins), margins)


def _past_the_spare(site: Site, indices: str, step: int | list[int] = 1) -> str:
    """Moves the indices that count from the end, so that they skip the element that was appended."""
    indices = site.cast(indices, np.int64)
    return site.op("Where", site.op("Less", indices, 0), site.op("Sub", indices, step), indices)


@rewrite("Gather", helps_with="size")
def gather_a_spare_row(site: Site) -> Results:
    """Appends an index to a list that may be empty, and takes what it gathers off the result."""
    data, indices = site.inputs
    axis = site.axis(data, site.attribute("axis"))
    require(site.rank(indices) and _may_be_empty(site, indices, 0), "its list of indices is never empty")
    if _may_be_empty(site, data, axis):
        data, indices = _with_spare(site, data, axis), _past_the_spare(site, indices)
    return _without_spare(site, site.again(data, _with_spare(site, indices, 0))[0], axis)


@rewrite("ScatterND", "ScatterElements", helps_with="size")
def scatter_to_a_spare_row(site: Site) -> Results:
    """Appends an update to a list that may be empty, which goes to a row that is taken off afterwards."""
    data, indices, updates = site.inputs
    if site.op_type == "ScatterElements":
        axis, steps = site.axis(data, site.attribute("axis")), [1]
    else:
        require(site.rank(indices) == 2, "its indices are no matrix")
        axis, steps = 0, [1, *[0] * (site.size(indices, 1) - 1)]
        require(not any(_may_be_empty(site, data, inner) for inner in range(1, len(steps))), "its rows may be empty")
    require(_may_be_empty(site, indices, axis), "its list of updates is never empty")
    last = sizes.as_tensor(site, [sizes.sizes_of(site, data)[axis], *steps[1:]])
    indices = _with_spare(site, _past_the_spare(site, indices, steps), axis, last)
    result = site.again(_with_spare(site, data, axis), indices, _with_spare(site, updates, axis))[0]
    return _without_spare(site, result, axis)


@rewrite("ScatterND", "ScatterElements", helps_with="size")
def data_if_nothing_is_scattered(site: Site) -> Results:
    """Takes the data itself in place of the result whenever there are no updates."""
    data, _, updates = site.inputs
    shape = shape_of(site.facts.types.get(updates, TypeProto()))
    require(shape is None or not all(isinstance(size, int) and size for size in shape), "its updates are never empty")
    has_updates = site.op("Cast", site.op("Size", updates), to=TensorProto.BOOL)
    return site.op("Where", has_updates, site.again()[0], data)


@rewrite("Split", helps_with="size")
def split_without_empty_parts(site: Site) -> Results:
    """Leaves the empty parts out of a Split, and makes them from their shapes."""
    data, lengths = site.input(0), site.setting("split", [])
    axis, kept = site.axis(data, site.attribute("axis")), [length for length in lengths if length]
    require(0 < len(kept) < len(lengths), "none or all of its parts are empty")
    parts = iter(site.ops("Split", data, outputs=len(kept), split=kept, axis=axis))
    shape = [0 if number == axis else size for number, size in enumerate(sizes.sizes_of(site, data))]
    return [next(parts) if length else sizes.filled(site, shape, 0, data) for length in lengths]


@rewrite(helps_with="size")
def store_empty_results(site: Site) -> Results:
    """Stores results that are always empty, in place of the node."""
    given = [size for name in site.inputs if name for size in site.shape(name)]
    require(all(isinstance(size, int) for size in given), "an input has an open size, which ONNX may take for zero")
    results = []
    for output in site.node.output:
        shape = site.shape(output) if output else [0]
        fixed = [size for size in shape if isinstance(size, int)]
        require(fixed == shape and 0 in fixed, "a result is not always empty, or has no fixed shape")
        results.append(output and site.value(np.zeros(fixed, site.dtype(output))))
    site.disregard(*(each.name for each in site.node.attribute))  # they can only affect the shapes
    return results
