"""Whether the new nodes give what the old ones gave, up to the rounding that another order of operations brings.

Only the place itself has a say in how much that is. A narrow type elsewhere in the model excuses nothing.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bisect_ort.failure.scales import CHUNK, Scales, magnitudes_of
from bisect_ort.graph.case import Array, Value, arrays_in
from bisect_ort.graph.types import float_limits, is_float

ROUNDINGS_INSIDE = 64  # in the type that kernels calculate in, which is never narrower than float32
ROUNDINGS_OF_RESULTS = 2  # in a narrower type
TIMES_THE_MOVEMENT = 8
MOST_TIES = 0.1  # the share of quantized values that may be one step off; another way of rounding moves half of them


@dataclass(frozen=True)
class Rounding:
    """What decides how much the nodes of one place may round."""

    coarsest: float  # the epsilon of the narrowest float that they read or give
    terms: int  # no sum has more; one if they work element by element
    is_approximated: bool  # kernels compute them to an absolute accuracy
    of_largest: float  # any element may be off by this share of the largest one
    is_quantizing: bool
    may_saturate: bool  # evaluators give infinity or the end of the type, each as it likes


def epsilon_of(dtype: np.dtype[Any]) -> float:
    return float(float_limits(dtype).eps) / 2


def disagreement(got: Value, want: Value, rounding: Rounding, nudged: Callable[[], Sequence[Value]]) -> str | None:
    """What the new nodes give and what the old ones gave, where that is more than rounding.

    `nudged` has results of the old nodes on inputs that are a few roundings off. It is called only if need be.
    """
    if type(got) is not type(want) or len(arrays_in(got)) != len(arrays_in(want)):
        return "another kind of value"
    for item, (ours, theirs) in enumerate(zip(arrays_in(got), arrays_in(want), strict=True)):
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            return f"{ours.dtype.name}{list(ours.shape)} in place of {theirs.dtype.name}{list(theirs.shape)}"
        if not is_float(theirs.dtype):
            wrong = _first_unequal(ours.reshape(-1), theirs.reshape(-1), rounding)
        elif (wrong := next(_beyond_rounding(ours, theirs, rounding, ()), None)) is not None:
            moved = [each for value in nudged() for each in arrays_in(value)[item:][:1] if each.shape == theirs.shape]
            wrong = next(_beyond_rounding(ours, theirs, rounding, moved), None)
        if wrong is not None:
            return f"{ours.flat[wrong]!s:.40} in place of {theirs.flat[wrong]!s:.40}"
    return None


def _first_unequal(got: Array, want: Array, rounding: Rounding) -> int | None:
    unequal = np.flatnonzero(got != want)
    if rounding.is_quantizing and want.dtype.kind in "iu" and want.dtype.itemsize <= 2:
        steps = np.abs(got[unequal].astype(np.int32) - want[unequal].astype(np.int32))
        if unequal.size <= 1 + MOST_TIES * want.size:
            unequal = unequal[steps > 1]
    return int(unequal[0]) if unequal.size else None


def _beyond_rounding(got: Array, want: Array, rounding: Rounding, moved: Sequence[Array]) -> Iterator[int]:
    """The positions of the elements that are too far off.

    An element may be off by some roundings of its scale, and by several times as much as it moves when the inputs are
    nudged. That covers sums that cancel, and results that magnify the rounding of their input.
    """
    limits, scales = float_limits(want.dtype), Scales(want)
    inside = min(epsilon_of(want.dtype), epsilon_of(np.dtype(np.float32)))
    inside = max(inside, min(rounding.coarsest, epsilon_of(np.dtype(np.float32))))
    share = (ROUNDINGS_INSIDE + math.sqrt(rounding.terms) / 4) * inside + ROUNDINGS_OF_RESULTS * rounding.coarsest
    floor = max(float(limits.smallest_normal), ROUNDINGS_INSIDE * inside if rounding.is_approximated else 0)
    if rounding.of_largest:
        floor += rounding.of_largest * float(magnitudes_of(want).max(initial=0))
    for start in range(0, want.size, CHUNK):
        with np.errstate(all="ignore"):
            ours, theirs, *others = (
                array.reshape(-1)[start : start + CHUNK].astype(np.float64) for array in (got, want, *moved)
            )
            if rounding.may_saturate:
                ours, theirs = (np.clip(each, float(limits.min), float(limits.max)) for each in (ours, theirs))
            movement = np.max([magnitudes_of(each - theirs) for each in others or [theirs]], axis=0)
            if rounding.terms > 1 and movement.any():  # a kernel's own error comes in steps, which a nudge may miss
                movement = np.maximum(movement, np.median(movement[movement > 0]))
            allowed = floor + share * scales.of(magnitudes_of(theirs)) + TIMES_THE_MOVEMENT * movement
            is_right = (ours == theirs) | (np.abs(ours - theirs) <= allowed) | (np.isnan(ours) & np.isnan(theirs))
            for each in others:  # a result at the very end of its type overflows or not by one rounding
                is_right |= np.isinf(ours) & (ours == each)
                is_right |= np.isinf(theirs) & np.isfinite(each) & (np.abs(ours - each) <= 4 * share * np.abs(each))
            if rounding.terms > 1:  # whether a sum gets a term of zero times infinity is up to the kernel
                is_right |= np.isnan(theirs)
        yield from (start + int(position) for position in np.flatnonzero(~is_right)[:1])
