"""Inputs that differ a little from given ones, to show that a repaired model does not pass only on those."""

import math
from collections.abc import Iterator

import numpy as np
from onnx import ModelProto

from bisect_ort.graph.case import Feed, Feeds
from bisect_ort.graph.types import is_float
from bisect_ort.inputs.axes import Axis, dynamic_axes

MOST_DIMENSIONS = 3
_LARGEST_SETTING = 8  # elements; a float tensor that small is often scales or bounds, which decide shapes


def with_other_values(feeds: Feeds) -> Feeds | None:
    """Each float is moved towards zero by up to a half. Integers stay, since they are mostly indices and masks."""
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
    return {**feeds, **moved} if any(feed.digest != feeds[name].digest for name, feed in moved.items()) else None


def with_other_sizes(model: ModelProto, feeds: Feeds, fixed: frozenset[str]) -> Iterator[tuple[str, list[Feeds]]]:
    """For each dynamic dimension that is not named in `fixed`: its name, and candidates with another size."""
    groups: dict[object, list[Axis]] = {}
    for axis in dynamic_axes(model):
        shape = feeds[axis.input].shape if axis.input in feeds else None
        if shape and shape[axis.position] and not axis.needed and axis.name not in fixed:
            groups.setdefault(axis.name or (axis.position, shape[axis.position]), []).append(axis)
    for axes in list(groups.values())[:MOST_DIMENSIONS]:
        first = axes[0]
        size = (feeds[first.input].shape or ())[first.position]
        sizes = [size - 1, size // 2] if size > 2 else [size + 1, 2 * size]
        name = first.name or f"axis {first.position} of {first.input}"
        yield name, [_resized(feeds, axes, each) for each in dict.fromkeys(sizes)]


def _resized(feeds: Feeds, axes: list[Axis], size: int) -> Feeds:
    resized = dict(feeds)
    for axis in axes:
        array = np.asarray(resized[axis.input].load())
        resized[axis.input] = Feed.of(array.take(np.arange(size), axis.position, mode="wrap"))
    return resized
