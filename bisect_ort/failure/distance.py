"""Measures in one number how far a tensor is from the expected one, for models that may differ by design."""

from collections.abc import Sequence

import numpy as np

from bisect_ort.graph.case import Array, Feed, Feeds, Value, arrays_in
from bisect_ort.graph.types import is_float

_MASKED = -9_900  # a converter may give a mask another huge negative value, which means the same


def _compared(got: Array, want: Array) -> tuple[Array, Array] | None:
    """Returns the absolute errors and the expected magnitudes, without masked and non-finite expected elements.

    Returns None if `got` is not finite where `want` is.
    """
    got, want = (array.astype(np.float64).ravel() for array in (got, want))
    counts = np.isfinite(want) & ~((want < _MASKED) & (got < _MASKED))
    got, want = got[counts], want[counts]
    return (np.abs(got - want), np.abs(want)) if np.isfinite(got).all() else None


def distance(got: Value, want: Value, *, is_robust: bool = False) -> float:
    """Returns the relative L2 error, or for integers the share that differ. The result is capped at 1.

    With `is_robust`, an error in the many small values also counts if a few outliers make up the norm.
    """
    if len(arrays_in(got)) != len(arrays_in(want)):
        return 1
    worst = 0.0
    for ours, theirs in zip(arrays_in(got), arrays_in(want), strict=True):
        if ours.shape != theirs.shape:
            return 1
        if not (is_float(ours.dtype) and is_float(theirs.dtype)):
            worst = max(worst, np.count_nonzero(ours != theirs) / max(ours.size, 1))
            continue
        if (compared := _compared(ours, theirs)) is None:
            return 1
        errors, sizes = compared
        if errors.any():
            with np.errstate(all="ignore"):
                worst = max(worst, np.nan_to_num(np.linalg.norm(errors) / np.linalg.norm(sizes), nan=1))
                if is_robust and sizes.any():
                    worst = max(worst, np.minimum(errors / (sizes + np.median(sizes[sizes > 0])), 1).mean())
    return float(min(worst, 1))


def largest_distance(got: Sequence[Feeds], want: Sequence[Feeds]) -> float:
    """Returns the largest `distance` over every run, and every output that both sides have."""
    pairs = [
        (ours[name], theirs[name]) for ours, theirs in zip(got, want, strict=True) for name in theirs if name in ours
    ]
    return max((distance(ours.load(), theirs.load()) for ours, theirs in pairs), default=0)


def in_types_of(got: Sequence[Feeds], want: Sequence[Feeds]) -> list[Feeds]:
    """Returns `got` with each tensor converted to the element type that `want` has for it."""

    def converted(feed: Feed, like: Feed | None) -> Feed:
        if like is None or feed.shape is None or like.dtype is None or feed.dtype == like.dtype:
            return feed
        with np.errstate(all="ignore"):
            return Feed.of(np.asarray(feed.load()).astype(like.dtype))

    return [
        {name: converted(feed, theirs.get(name)) for name, feed in ours.items()}
        for ours, theirs in zip(got, want, strict=True)
    ]
