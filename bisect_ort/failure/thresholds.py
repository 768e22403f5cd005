"""Decides how large a difference from the reference must be to count.

A whole model is a suspect if an output is off by more than one rounding in its own types allows, as healthy ones often
are. A slice has a fault if its error is many times its allowance, which `rounding/` measures. Errors are shares of an
element's scale, which `scales.py` defines, so no error is too small to make a model a suspect.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from bisect_ort.failure.compare import Allowance, Difference, Tolerance
from bisect_ort.failure.failure import Sort
from bisect_ort.failure.precision import BY_NAME, TIMES_FOR_A_FAULT

# How an allowance is measured: by perturbing the slice's values ("nudges"), or also against it in float64 ("truth").
Weighing = Literal["nudges", "truth"]

CLEARLY_WRONG = 0.1
_GROSS_ELEMENT = 0.5  # of the largest value
_ALL_BUT_ZERO = 2**-16  # such as a saturated sigmoid, which kernels compute only to an absolute accuracy
_HIGHEST_ONSET = 0.01
_LARGEST_FLOOR = 1e-4  # an edit may make every value small, and the fault with them
_SEVERITY = {"values": 0, "nan": 1, "shape": 2}


@dataclass(frozen=True)
class Threshold:
    """How wrong an output must be to count."""

    sort: Sort | None = None  # None: any
    relative: float = 0
    absolute: float = 0
    needs_broken_tolerance: bool = False
    needs_more_than_rounding: bool = False  # in the output's own types
    weighing: Weighing | None = None  # if set, only an error beyond its allowance counts
    counts_undefined: bool = False  # an error counts even if it comes from a result that ONNX leaves undefined

    def is_met_by(self, difference: Difference) -> bool:
        if self.sort not in (None, difference.sort):
            return False
        if self.weighing and not self._is_beyond(difference.allowance):
            return False
        if difference.sort != "values":
            return True
        if self.needs_broken_tolerance and not difference.breaks_tolerance:
            return False
        relative = max(self.relative, BY_NAME[difference.precision].tolerance * self.needs_more_than_rounding)
        return difference.is_exact_type or difference.error > relative * difference.scale + self.absolute

    def _is_beyond(self, allowance: Allowance | None) -> bool:
        return allowance is not None and allowance.is_exceeded and (self.counts_undefined or not allowance.undefined)

    def worst(self, differences: Iterable[Difference] | None) -> Difference | None:
        """Returns the most severe of the differences that meet this threshold, if any does."""
        return max(filter(self.is_met_by, differences or ()), key=severity, default=None)


def severity(difference: Difference) -> tuple[int, float]:
    """Returns a key that ranks a wrong shape above a NaN, and that above wrong values, then by relative error."""
    return _SEVERITY[difference.sort], difference.relative


def share_of_the_largest(difference: Difference) -> float:
    """Returns the error as a share of its output's largest value, or 1 if it has no such measure."""
    is_measurable = difference.sort == "values" and difference.largest and not difference.is_exact_type
    return min(1, difference.error / difference.largest) if is_measurable else 1


def past_tolerance(sort: Sort | None = None) -> Threshold:
    """Returns the threshold that any element meets which breaks the user's own tolerance."""
    return Threshold(sort, needs_broken_tolerance=True)


def suspicious(tolerance: Tolerance | None = None, *, at_least: float = 0) -> Threshold:
    """Returns the threshold at which a whole model becomes a suspect.

    That is the user's tolerance if they gave one, and else rounding in the types that an output is computed from.
    """
    return past_tolerance() if tolerance else Threshold(None, at_least, needs_more_than_rounding=True)


def is_gross(difference: Difference) -> bool:
    """Whether an output is too far off to be of use, even if only rounding caused that. It needs an allowance."""
    assert difference.allowance
    if difference.is_exact_type or difference.sort == "shape":
        return difference.allowance.overall_error > CLEARLY_WRONG
    is_far = difference.allowance.overall_error > CLEARLY_WRONG or difference.allowance.largest_error > _GROSS_ELEMENT
    return is_far and (difference.sort == "nan" or difference.largest > _ALL_BUT_ZERO)


def onset(worst: Difference) -> Threshold:
    """Returns a threshold that catches `worst` where it starts, before later nodes grow it or change its sort."""
    threshold = suspicious(at_least=min(_HIGHEST_ONSET, worst.relative / 4))
    return threshold if threshold.is_met_by(worst) else past_tolerance()  # the user's can be finer than rounding


def pinned_to(fault: Difference) -> Threshold:
    """Returns a threshold that recognises this fault from the expected outputs alone, as passes and `repro.py` must.

    It lies close to the error, so that later edits cannot wear a large one down to one that barely counts.
    """
    assert fault.allowance
    absolute = min(TIMES_FOR_A_FAULT * fault.allowance.size, fault.error / 8, _LARGEST_FLOOR)
    return Threshold(fault.sort, min(CLEARLY_WRONG, 0.75 * fault.relative), absolute)


def worst_by_allowance(differences: Iterable[Difference] | None) -> Difference | None:
    """Returns the difference whose error is the largest multiple of its allowance, or None if none has one."""
    weighed = [(each.allowance.times, number, each) for number, each in enumerate(differences or ()) if each.allowance]
    return max(weighed)[2] if weighed else None
