"""The one answer to "is this result wrong?".

There are two levels. A result is *suspicious* if it is off by more than rounding in the model's coarsest type, which
healthy models often are. It is *grossly wrong* if it is off by more than a few nodes could add by rounding.
An error is a share of its element's scale, which `scales.py` defines. Suspicion has no absolute floor.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from onnx import ModelProto

from bisect_ort.failure.compare import Difference, Tolerance
from bisect_ort.failure.failure import Sort
from bisect_ort.failure.precision import precision_of
from bisect_ort.graph.operators import has_approximations

APPROXIMATION_ERROR, APPROXIMATION_ROUNDINGS = 1.25e-4, 4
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
    return Threshold(None, max(precision_of(model).tolerance, at_least))


def onset(model: ModelProto, worst: Difference) -> Threshold:
    """Low enough to catch the difference where it starts, before later nodes have grown it or changed its sort."""
    precision = precision_of(model)
    threshold = Threshold(None, max(precision.tolerance, min(precision.gross, worst.relative / 4)))
    return threshold if threshold.is_met_by(worst) else past_tolerance()  # the user's can be finer than rounding


def possibly_gross(model: ModelProto) -> Threshold:
    """For a search among many nodes, where the allowance for one of them would excuse all."""
    return Threshold(None, precision_of(model).gross)


def gross(model: ModelProto) -> Threshold:
    """For a few nodes. It allows for underflow, and for kernels that approximate a function near zero."""
    precision = precision_of(model)
    allowance = precision.smallest
    if has_approximations(model):
        allowance = max(APPROXIMATION_ERROR, APPROXIMATION_ROUNDINGS * precision.epsilon)
    return Threshold(None, precision.gross, allowance)


def beyond_drift(model: ModelProto) -> Threshold | None:
    """For a repro whose own failure is no wrong result. None if its types could drift that far while healthy."""
    return None if precision_of(model).drifts else gross(model)
