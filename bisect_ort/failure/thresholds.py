"""The one answer to "is this result wrong?".

There are two levels. A result is *suspicious* if it is off by more than rounding in the model's coarsest type, which
healthy models often are. It is *grossly wrong* if it is off by more than a few nodes could add by rounding.
Errors are shares of the output's largest value, since an element near zero has no relative accuracy.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from onnx import ModelProto

from bisect_ort.failure.compare import Difference, Tolerance
from bisect_ort.failure.failure import Sort
from bisect_ort.failure.precision import precision_of

GROSS_FLOOR = 1.25e-4
ROUNDING_FLOOR = 1e-6
_SEVERITY = {"values": 0, "nan": 1, "shape": 2}


@dataclass(frozen=True)
class Threshold:
    """How wrong an output must be to count."""

    sort: Sort | None = None  # None: any
    relative: float = 0
    absolute: float = 0
    needs_broken_tolerance: bool = False

    def is_met_by(self, difference: Difference) -> bool:
        if self.sort not in (None, difference.sort):
            return False
        if difference.sort != "values":
            return True
        if self.needs_broken_tolerance and not difference.breaks_tolerance:
            return False
        return difference.is_exact_type or difference.error > self.relative * difference.scale + self.absolute

    def worst(self, differences: Iterable[Difference] | None) -> Difference | None:
        """The most severe of the differences that meet this threshold."""
        counted = filter(self.is_met_by, differences or ())
        return max(counted, key=lambda difference: (_SEVERITY[difference.sort], difference.relative), default=None)


def past_tolerance(sort: Sort | None = None) -> Threshold:
    """Met by any element that breaks the user's own tolerance."""
    return Threshold(sort, needs_broken_tolerance=True)


def suspicious(model: ModelProto, tolerance: Tolerance | None, *, at_least: float = 0) -> Threshold:
    """The user's tolerance if they gave one, else rounding in the model's coarsest type."""
    if tolerance:
        return past_tolerance()
    return Threshold(None, max(precision_of(model).tolerance, at_least), ROUNDING_FLOOR)


def gross(model: ModelProto, sort: Sort | None = None) -> Threshold:
    return Threshold(sort, precision_of(model).gross, GROSS_FLOOR)


def beyond_drift(model: ModelProto) -> Threshold | None:
    """For a repro whose own failure is no wrong result. None if its types could drift that far while healthy."""
    return None if precision_of(model).drifts else gross(model)
