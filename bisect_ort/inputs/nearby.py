"""Makes inputs that differ a little from given ones, to show that a repaired model does not pass only on those."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
from onnx import ModelProto

from bisect_ort.graph.case import Array, Feed, Feeds
from bisect_ort.graph.types import is_float
from bisect_ort.inputs.axes import Axis, dynamic_axes

LONGEST_NAME = 32  # of a dimension, in a message; exporters write whole formulas there
MOST_DIMENSIONS = 3
_LARGEST_SETTING = 8  # elements; a float tensor that small is often scales or bounds, which decide shapes


def with_other_values(feeds: Feeds) -> Feeds | None:
    """Returns the inputs with floats moved towards zero by up to a half, or None if that changes nothing.

    Integers stay, since they are mostly indices and masks. So do small float tensors, if there are larger ones.
    """
    random, moved = np.random.default_rng(0), {}
    floats = {
        name: feed
        for name, feed in feeds.items()
        if feed.shape is not None and feed.dtype is not None and is_float(feed.dtype)
    }
    data = {name: feed for name, feed in floats.items() if math.prod(feed.shape or ()) > _LARGEST_SETTING}
    for name, feed in (data or dict(list(floats.items())[:1])).items():
        array = np.asarray(feed.load())
        moved[name] = Feed.of(
            np.asarray(array.astype(np.float64) * random.uniform(0.5, 1, array.shape)).astype(array.dtype)
        )
    return {**feeds, **moved} if any(feed.checksum != feeds[name].checksum for name, feed in moved.items()) else None


def with_other_sizes(model: ModelProto, feeds: Feeds, fixed: frozenset[str]) -> Iterator[tuple[str, list[Feeds]]]:
    """Yields the first few dynamic dimensions that are not in `fixed`, each as its name and inputs of other sizes."""
    for name, size, axes in itertools.islice(_dimensions(model, feeds, fixed), MOST_DIMENSIONS):
        sizes = [size - 1, size // 2] if size > 2 else [size + 1, 2 * size]
        yield name, [_resized_feeds(feeds, axes, each) for each in dict.fromkeys(sizes)]


def with_edge_sizes(model: ModelProto, feeds: Feeds, fixed: frozenset[str]) -> Iterator[tuple[str, int, Feeds]]:
    """Yields inputs in which one dynamic dimension has the other parity, is one, or is zero.

    Each comes after the name and the new size of that dimension.
    """
    for name, size, axes in _dimensions(model, feeds, fixed):
        for other in dict.fromkeys([size - 1 if size > 2 else size + 1, 1, 0]):
            if other != size:
                yield name, other, _resized_feeds(feeds, axes, other)


def _dimensions(model: ModelProto, feeds: Feeds, fixed: frozenset[str]) -> Iterator[tuple[str, int, list[Axis]]]:
    """Yields each dimension that can be resized, as its name, its present size and its axes."""
    groups: dict[object, list[Axis]] = {}
    for axis in dynamic_axes(model):
        shape = feeds[axis.input].shape if axis.input in feeds else None
        if shape and shape[axis.position] and not axis.needed and axis.name not in fixed:
            groups.setdefault(axis.name or (axis.position, shape[axis.position]), []).append(axis)
    for axes in groups.values():
        first = axes[0]
        size = (feeds[first.input].shape or ())[first.position]
        name = first.name or "?"
        yield (
            name if name != "?" and len(name) <= LONGEST_NAME else f"axis {first.position} of {first.input}",
            size,
            axes,
        )


def _resized_feeds(feeds: Feeds, axes: list[Axis], size: int) -> Feeds:
    result = dict(feeds)
    for axis in axes:
        result[axis.input] = Feed.of(resized(np.asarray(result[axis.input].load()), axis.position, size))
    return result


def resized(array: Array, axis: int, size: int) -> Array:
    """Returns the array cropped or extended to `size` along one axis.

    New rows differ from the given ones, since equal rows would hide that a node mixes them up. They stay in the old
    range: floats are moved towards zero, and integers are rotated within their row. Flags are only repeated, so that a
    mask stays a mask.
    """
    if not array.size:
        return np.ones((*array.shape[:axis], size, *array.shape[axis + 1 :]), array.dtype)
    result, given = array.take(np.arange(size), axis, mode="wrap"), array.shape[axis]
    added, random = np.moveaxis(result, axis, 0)[given:], np.random.default_rng(0)
    if is_float(array.dtype):
        for_each_row = random.uniform(0.3, 0.8, (len(added), *[1] * (array.ndim - 1)))
        added[...] = added * (for_each_row * random.uniform(0.25, 1, added.shape))
    elif array.dtype.kind in "iu" and array.ndim > 1 and array.max() > 1:
        for start in range(0, len(added), given):
            added[start : start + given] = np.roll(added[start : start + given], 1 + start // given, axis=-1)
    return result
