"""Spell it plainly: the same operator, without the attribute or the shorthand that a kernel may get wrong."""

import numpy as np

from bisect_ort.graph.operator_groups import QUANTIZERS, REDUCTIONS, SEARCHES, SOFTMAXES
from bisect_ort.rewrites import sizes
from bisect_ort.rewrites.registry import Results, rewrite
from bisect_ort.rewrites.site import Site, require

_WITH_AN_AXIS = (
    *("Concat", "Split", "Gather", "GatherElements", "ScatterElements", "Flatten", "TopK", "Compress", "CumSum"),
    *("LayerNormalization", "RMSNormalization", "LpNormalization", *SEARCHES, *SOFTMAXES, *QUANTIZERS),
)
_WITH_AXES = ("Squeeze", "Unsqueeze", "Slice", "Pad", "Resize", *REDUCTIONS)
_LONGEST_GATHERED = 1 << 16


@rewrite("Reshape", helps_with="attribute:allowzero")
def drop_allowzero(site: Site) -> Results:
    """Turns `allowzero` off where the shape holds no zero, or holds a -1, beside which ONNX forbids one.

    The two forms differ only for a zero. A shape that is known to hold both all the same is left alone.
    """
    require(site.attribute("allowzero"), "its allowzero is off")
    shape = site.input(1)
    require(site.facts.surely_holds(shape, -1) or 0 not in site.constant(shape), "its shape holds a zero")
    require(not site.facts.surely_holds(shape, 0), "its shape holds a zero beside a -1")
    return site.again(allowzero=None)


@rewrite("Reshape", helps_with="attribute:allowzero size")
def reshape_then_expand(site: Site) -> Results:
    """Does without `allowzero`, by expanding to the sizes that are zero."""
    require(site.attribute("allowzero"), "its allowzero is off")
    data, target = site.inputs
    if (known := site.facts.constant(target)) is None:
        return sizes.reshape_through_ones(site, data, target, site.size(target, 0))
    require(0 in known, "its shape holds no zero")
    ones = np.maximum(known, 1)
    ones[known.argmin()] = -1
    return site.op("Expand", site.op("Reshape", data, ones), known)


@rewrite(*_WITH_AN_AXIS, *_WITH_AXES, helps_with="attribute:axis attribute:axes values")
def positive_axes(site: Site) -> Results:
    """Counts axes from the front."""
    name = "axis" if site.op_type in _WITH_AN_AXIS else "axes"
    if (source := site.input_named(name)) and site.facts.constant(source) is None:
        rank = site.rank(site.input(0)) + (site.size(source, 0) if site.op_type == "Unsqueeze" else 0)
        is_negative = site.op("Less", source, 0)
        return site.again(**{name: site.op("Where", is_negative, site.op("Add", source, rank), source)})
    given = np.array(site.setting(name, 0), np.int64)
    require((given < 0).any(), "it has no negative axis")
    rank = site.rank(site.input(0)) + (given.size if site.op_type == "Unsqueeze" else 0)
    positive = np.where(given < 0, given + rank, given)
    if site.op_type in ("Slice", "CumSum") and len(site.inputs) > 1:  # these also take int32
        return site.again(**{name: positive.astype(site.dtype(site.input(1)))})
    return site.again(**{name: positive.tolist()})


@rewrite("Gather", "GatherElements", "ScatterElements", "GatherND", "ScatterND", helps_with="values")
def positive_indices(site: Site) -> Results:
    """Counts indices from the front."""
    data, indices = site.inputs[:2]
    known = site.facts.constant(indices)
    require(known is None or (known < 0).any(), "it has no negative index")
    lengths = sizes.sizes_of(site, data)
    if site.op_type.endswith("ND"):
        length = sizes.as_tensor(site, lengths[site.attribute("batch_dims", 0) :][: site.size(indices, -1)])
    else:
        length = sizes.squeeze(site, sizes.as_tensor(site, [lengths[site.attribute("axis")]]), [0])
    return site.again(data, counted_from_the_front(site, site.cast(indices, np.int64), length))


def counted_from_the_front(site: Site, indices: str, length: str) -> str:
    return site.op("Where", site.op("Less", indices, 0), site.op("Add", indices, length), indices)


def reduced_axes(site: Site) -> list[int]:
    """Returns the axes that a reduction or a search removes, counted from the front."""
    data = site.input(0)
    axes = [site.attribute("axis")] if site.op_type in SEARCHES else site.setting("axes", [])
    if not axes and not site.attribute("noop_with_empty_axes"):
        return list(range(site.rank(data)))
    return sorted({site.axis(data, axis) for axis in axes})


@rewrite("Transpose", "Squeeze", "Slice", *REDUCTIONS)
def name_the_axes(site: Site) -> Results:
    """Names the axes that were left to the default."""
    data = site.input(0)
    if site.op_type == "Transpose":
        require(not site.has("perm"), "it names its axes already")
        return site.again(perm=list(reversed(range(site.rank(data)))))
    require(not site.setting("axes"), "it names its axes already")
    if site.op_type == "Slice":
        return site.again(axes=np.arange(site.size(site.input(1), 0), dtype=site.dtype(site.input(1))))
    if site.op_type == "Squeeze":
        axes = [axis for axis in range(site.rank(data)) if site.size(data, axis) == 1]
    else:
        axes = reduced_axes(site)
    return site.again(axes=require(axes, "it has no axes to name"))


@rewrite(*REDUCTIONS, *SEARCHES, helps_with="attribute:keepdims")
def keep_reduced_axes(site: Site) -> Results:
    """Keeps the reduced axes, and squeezes them afterwards."""
    require(not site.attribute("keepdims"), "it keeps its axes already")
    return sizes.squeeze(site, site.again(keepdims=1)[0], reduced_axes(site))


@rewrite(*REDUCTIONS, helps_with="attribute:noop_with_empty_axes rank")
def reduce_a_new_axis(site: Site) -> Results:
    """Reduces along a new axis of length one, in place of none."""
    has_no_axes = not site.input(1) or site.size(site.input(1), 0) == 0
    is_noop = site.rank(site.input(0)) == 0 or (site.attribute("noop_with_empty_axes") and has_no_axes)
    require(is_noop, "it has axes to reduce")
    return site.again(sizes.unsqueeze(site, site.input(0), [0]), axes=[0], keepdims=0, noop_with_empty_axes=None)


def margins_of(site: Site) -> tuple[list[int], list[int]]:
    """Returns what a Pad adds before and after each axis."""
    data, pads = site.input(0), site.setting("pads")
    axes = site.setting("axes") or range(site.rank(data))
    before, after = [0] * site.rank(data), [0] * site.rank(data)
    for axis, start, end in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        before[axis], after[axis] = start, end
    return before, after


@rewrite("Pad", helps_with="values")
def plain_pads(site: Site) -> Results:
    """Gives Pad a margin for every axis, and leaves negative ones to Slice."""
    before, after = margins_of(site)
    require(site.input(3) or min(before + after) < 0, "it has no axes and no negative margin")
    added = [max(margin, 0) for margin in before + after]
    removed = [max(-margin, 0) for margin in before], [max(-margin, 0) for margin in after]
    if site.attribute("mode") == "constant":  # a cut may then reach into the margin of the other side
        return sizes.without_margins(site, site.again(pads=added, axes=None)[0], *removed)
    return site.again(sizes.without_margins(site, site.input(0), *removed), pads=added, axes=None)


@rewrite("Pad", helps_with="values")
def slice_for_negative_pads(site: Site) -> Results:
    """Leaves to Slice whichever margins of a Pad turn out to be negative at run time."""
    data, pads, axes = site.input(0), site.input(1), site.input(3)
    is_computed = any(each and site.facts.constant(each) is None for each in (pads, axes))
    require(pads and is_computed, "its margins are constants")
    is_negative = site.op("Less", pads, 0)
    added, count = site.op("Where", is_negative, 0, pads), site.size(pads, 0) // 2
    starts = sizes.cut(site, site.op("Sub", added, pads), 0, 0, count)
    ends = sizes.cut(site, site.op("Where", is_negative, pads, sizes.END), 0, count, sizes.END)
    along = site.cast(axes, np.int64) if axes else list(range(count))
    if site.attribute("mode") == "constant":
        return site.op("Slice", site.again(data, added)[0], starts, ends, along)
    return site.again(site.op("Slice", data, starts, ends, along), added)


@rewrite("Resize", helps_with="attribute:axes attribute:keep_aspect_ratio_policy")
def resize_every_axis(site: Site) -> Results:
    """Gives Resize a scale or a size for every axis."""
    data, roi, scales, wanted = (site.input(position) for position in range(4))
    require(site.has("axes"), "it has no attribute axes")
    require(site.attribute("keep_aspect_ratio_policy") == "stretch", "it keeps the aspect ratio")
    rank, axes = site.rank(data), [site.axis(data, axis) for axis in site.attribute("axes")]
    order = [rank + axes.index(axis) if axis in axes else axis for axis in range(rank)]

    def spread(given: str, unchanged: str) -> str:
        return site.op("Gather", site.op("Concat", unchanged, given, axis=0), order)

    if site.attribute("coordinate_transformation_mode") == "tf_crop_and_resize":
        starts = spread(sizes.cut(site, roi, 0, 0, len(axes)), site.value(np.zeros(rank, site.dtype(roi))))
        ends = spread(sizes.cut(site, roi, 0, len(axes), sizes.END), site.value(np.ones(rank, site.dtype(roi))))
        roi = site.op("Concat", starts, ends, axis=0)
    else:
        roi = ""
    if wanted:
        return site.again(data, roi, "", spread(wanted, site.op("Shape", data)), axes=None)
    return site.again(data, roi, spread(scales, site.value(np.ones(rank, np.float32))), axes=None)


@rewrite("Slice", helps_with="values")
def slice_as_gather(site: Site) -> Results:
    """Lists the elements that a Slice takes, and gathers them."""
    result, starts = site.input(0), site.setting("starts")
    axes, steps = site.setting("axes") or range(len(starts)), site.setting("steps") or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, site.setting("ends"), steps, strict=True):
        length = site.size(site.input(0), axis)  # beyond it, runtimes and Python slice backwards differently
        require(step > 0 or (end < length and start >= -length), "it runs backwards from or to beyond its axis")
        taken = range(length)[start:end:step]
        require(len(taken) <= _LONGEST_GATHERED, f"it takes more than {_LONGEST_GATHERED:,} elements of an axis")
        result = site.op("Gather", result, list(taken), axis=site.axis(result, axis))
    return result


@rewrite("Shape", helps_with="attribute:start attribute:end")
def whole_shape(site: Site) -> Results:
    """Takes the whole shape, and slices it."""
    require(site.has("start") or site.has("end"), "it gives the whole shape already")
    whole = site.again(start=None, end=None)[0]
    return sizes.cut(site, whole, 0, site.attribute("start"), site.attribute("end", sizes.END))
