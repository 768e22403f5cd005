"""Checks that new nodes give what the old ones gave, for the proof of a change.

It applies the rule of `limits.py` with the proof's stricter limits. It does not share the measurement of
`allowances.py`, which answers another question: what could any correct kernel give? That one nudges every value inside
the slice, grants approximated functions their published bounds, and excuses a tie or a result that ONNX leaves open.
Here the same evaluator runs both sides, so none of that may excuse a difference: it would let a rewrite drop digits or
break ties the other way. Only the inputs are nudged, which shows how much the problem itself magnifies rounding.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bisect_ort.failure.compare import may_be_ties, outline
from bisect_ort.failure.precision import TIMES_FOR_A_FAULT
from bisect_ort.failure.scales import CHUNK, Scales, magnitudes_of
from bisect_ort.graph.case import Array, Feed, Feeds, Value, arrays_in
from bisect_ort.graph.types import float_limits, is_float
from bisect_ort.rounding.limits import (
    MOST_TIES_IN_A_PROOF,
    ROUNDINGS_OF_VALUES,
    TRANSFORM_BUDGET,
    epsilon_of,
    errors_between,
    limits_for_a_proof,
)

DRAWS = 4
ROUNDINGS_OF_A_NUDGE = 8  # in float32 and float64


@dataclass(frozen=True)
class Rounding:
    """What decides how much the nodes of one place may round. A narrow type elsewhere in the model excuses nothing."""

    epsilon: float  # one rounding in the narrowest float that they read or give
    terms: int  # no sum has more; one if they work element by element
    is_approximated: bool  # kernels compute them to an absolute accuracy
    is_transform: bool
    is_quantizing: bool
    may_saturate: bool  # for an infinite result, an evaluator may give the largest finite number


def nudged_inputs(feeds: Feeds, names: Collection[str]) -> Iterator[Feeds]:
    """Yields copies of `feeds` in which the floats among `names` are a few roundings off."""
    random = np.random.default_rng(0)
    floats = [name for name in names if is_float(np.dtype(feeds[name].dtype))]
    for _ in range(DRAWS if floats else 0):
        yield {**feeds, **{name: _nudged(feeds[name], random) for name in floats}}


def _nudged(feed: Feed, random: np.random.Generator) -> Feed:
    array = np.asarray(feed.load())
    nudge = epsilon_of(array.dtype) * (ROUNDINGS_OF_A_NUDGE if array.itemsize > 2 else ROUNDINGS_OF_VALUES)
    with np.errstate(all="ignore"):
        moved = np.asarray(array * (1 + random.uniform(-nudge, nudge, array.shape))).astype(array.dtype)
    # The lowest float is a mask's flag, and no result of rounding.
    return Feed.of(np.where(array == float_limits(array.dtype).min, array, moved))


def disagreement(got: Value, want: Value, rounding: Rounding, nudged: Callable[[], Sequence[Value]]) -> str | None:
    """Describes the first difference that rounding does not explain, as "X in place of Y", or returns None.

    `nudged` gives the results of the old nodes on `nudged_inputs`. It is called only if the fixed limits are broken.
    """
    if type(got) is not type(want) or len(arrays_in(got)) != len(arrays_in(want)):
        return "another kind of value"
    for item, (ours, theirs) in enumerate(zip(arrays_in(got), arrays_in(want), strict=True)):
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            return f"{outline(ours)} in place of {outline(theirs)}"
        if not is_float(theirs.dtype):
            wrong = _first_unequal(ours.reshape(-1), theirs.reshape(-1), rounding)
        elif (wrong := _first_beyond_rounding(ours, theirs, rounding, ())) is not None:
            moved = [each for value in nudged() for each in arrays_in(value)[item:][:1] if each.shape == theirs.shape]
            wrong = _first_beyond_rounding(ours, theirs, rounding, moved)
        if wrong is not None:
            return f"{ours.flat[wrong]!s:.40} in place of {theirs.flat[wrong]!s:.40}"
    return None


def _first_unequal(got: Array, want: Array, rounding: Rounding) -> int | None:
    """Returns the position of the first element that differs. A few quantized ones may be one step off."""
    unequal = np.flatnonzero(got != want)
    are_codes = rounding.is_quantizing and want.dtype.kind in "iu" and want.dtype.itemsize <= 2
    if are_codes and may_be_ties(unequal.size, want.size, MOST_TIES_IN_A_PROOF):
        unequal = unequal[errors_between(got[unequal], want[unequal]) > 1]
    return int(unequal[0]) if unequal.size else None


def _first_beyond_rounding(got: Array, want: Array, rounding: Rounding, nudged: Sequence[Array]) -> int | None:
    """Returns the position of the first float whose error is too many allowances."""
    scales, end = Scales(want), float(float_limits(want.dtype).max)
    of_largest = TRANSFORM_BUDGET * scales.largest * rounding.is_transform
    limits = limits_for_a_proof(
        want.dtype, rounding.epsilon, rounding.terms, is_approximated=rounding.is_approximated, extra=of_largest
    )
    for start in range(0, want.size, CHUNK):
        with np.errstate(all="ignore"):
            ours, theirs, *others = (
                array.reshape(-1)[start : start + CHUNK].astype(np.float64) for array in (got, want, *nudged)
            )
            if rounding.may_saturate:
                ours, theirs = (np.clip(each, -end, end) for each in (ours, theirs))
            allowances = limits.least_allowance(scales.of(magnitudes_of(theirs))) + _movement(theirs, others, rounding)
            errors = errors_between(ours, theirs)
            is_right = np.isfinite(errors) & (errors <= TIMES_FOR_A_FAULT * allowances)
            for each in others:  # a result at the very end of its type overflows or not by one rounding
                is_close = errors_between(ours, each) <= 4 * TIMES_FOR_A_FAULT * limits.relative * np.abs(each)
                is_right |= (np.isinf(ours) & (ours == each)) | (np.isinf(theirs) & np.isfinite(each) & is_close)
            if rounding.terms > 1:  # whether a sum gets a term of zero times infinity is up to the kernel
                is_right |= np.isnan(theirs)
        if not is_right.all():
            return start + int(is_right.argmin())
    return None


def _movement(want: Array, nudged: Sequence[Array], rounding: Rounding) -> Array:
    """Returns how far the nudges move each element. A move to or from infinity or NaN does not count.

    The error of a sum comes in steps, which a nudge may miss, so each of its elements gets at least the median.
    """
    movement: Array = np.max([magnitudes_of(each - want) for each in nudged or [want]], axis=0)
    if rounding.terms > 1 and movement.any():
        movement = np.maximum(movement, np.median(movement[movement > 0]))
    return movement
