"""The rule by which every difference is judged, and the two sets of limits that it is used with.

An element is wrong if its error is over `TIMES_FOR_A_FAULT` allowances. Its allowance has a fixed part, which `Limits`
gives, and a measured part: how far the expected value moves when the values above it are nudged by a few roundings.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from bisect_ort.failure.precision import FLOAT16, FLOAT32, TIMES_FOR_A_FAULT, Precision
from bisect_ort.graph.case import Array
from bisect_ort.graph.types import float_limits

ROUNDINGS_OF_VALUES = 2  # in a node's own format
ROUNDINGS_INSIDE = 64  # in the format that kernels calculate in, which is never narrower than float32
TRANSFORM_BUDGET = 2**-13  # of the largest result. The CPU provider needs it unless the length is a power of two.
MOST_TIES_IN_A_PROOF = 0.1  # the share of quantized values that may be one step off. A provider gets `MOST_TIES`.


@dataclass(frozen=True)
class Limits:
    """The allowance that an element has before anything is measured."""

    relative: float  # as a share of its scale
    absolute: float

    def least_allowance(self, scale: Array) -> Array:
        return self.relative * scale + self.absolute


def limits_for_kernels(precision: Precision, largest: float | None) -> Limits:
    """Returns the limits for results that other kernels computed: a provider's, or those in test data.

    The absolute part is for values that a kernel flushes to zero. In float16 those can be most of an output, as in a
    softmax over a vocabulary, so there it stays small beside the output's `largest` value.
    """
    flushed = precision.smallest / 4
    if precision is FLOAT16 and largest is not None:
        one_denormal_step = 2 * FLOAT16.epsilon * FLOAT16.smallest
        flushed = max(min(flushed, FLOAT16.plain_error / TIMES_FOR_A_FAULT * largest), one_denormal_step / 4)
    return Limits(precision.least_allowance, flushed)


def limits_for_a_proof(
    dtype: np.dtype[Any], epsilon: float, terms: int, *, is_approximated: bool, extra: float
) -> Limits:
    """Returns the limits for results of new nodes, when the same kernels computed those of the old ones.

    They are stricter, since only the order of the operations differs. `epsilon` is one rounding in the narrowest float
    of those nodes, and no sum in them has more than `terms` terms. Any element may be off by `extra` more.
    """
    inside = min(max(epsilon_of(dtype), epsilon), FLOAT32.epsilon)
    relative = (ROUNDINGS_INSIDE + math.sqrt(terms) / 4) * inside + ROUNDINGS_OF_VALUES * epsilon
    absolute = max(float(float_limits(dtype).smallest_normal), ROUNDINGS_INSIDE * inside * is_approximated)
    return Limits(relative / TIMES_FOR_A_FAULT, (absolute + extra) / TIMES_FOR_A_FAULT)


def epsilon_of(dtype: np.dtype[Any]) -> float:
    """Returns the relative error of one rounding to a float type."""
    return float(float_limits(dtype).eps) / 2


def errors_between(got: Array, want: Array) -> Array:
    """Returns the distance of each pair of numbers. It is zero for two NaNs, and infinite for a NaN and a number."""
    with np.errstate(all="ignore"):
        got, want = (each.astype(np.complex128 if each.dtype.kind == "c" else np.float64) for each in (got, want))
        errors: Array = np.abs(got - want)
    if math.isfinite(errors.max(initial=0)):
        return errors
    is_equal = (got == want) | (np.isnan(got) & np.isnan(want))
    return np.where(is_equal, 0, np.nan_to_num(errors, nan=np.inf, posinf=np.inf))
