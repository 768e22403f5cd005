"""Finds the scale of each element: the magnitude against which its error is measured.

An element near zero has no relative accuracy, so its own magnitude will not do. Nor will the output's largest, since
one mask of -1e9 would hide every error beside it. So the expected values are sorted into groups by their magnitude,
wherever there is a wide gap between them, and each element is measured against what is usual in its group.
"""

import math

import numpy as np

from bisect_ort.graph.case import Array

CHUNK = 1 << 15  # elements; the temporary arrays of one step then stay in the cache
SPREAD = 8  # how far above the usual value the large ones of a single group lie
# Gaps in powers of two. In a smooth distribution, one gap in 4,000 is that wide by chance.
GAP, GAP_ABOVE_ONE_VALUE = 6, 12
_EXPONENT_OFFSET, _EXPONENTS = 1100, 2200  # room for every exponent of a float64


def magnitudes_of(values: Array) -> Array:
    """Returns the absolute values as float64, with zero for infinity and NaN."""
    with np.errstate(all="ignore"):
        sizes: Array = np.abs(values.astype(np.complex128 if values.dtype.kind == "c" else np.float64))
    return np.where(np.isfinite(sizes), sizes, 0)


class Scales:
    """The scales of one tensor of expected numbers."""

    def __init__(self, expected: Array) -> None:
        flat, counts = expected.reshape(-1), np.zeros(_EXPONENTS, np.int64)
        self.largest = 0.0
        for start in range(0, flat.size, CHUNK):
            sizes = magnitudes_of(flat[start : start + CHUNK])
            self.largest = max(self.largest, float(sizes.max()))
            counts += np.bincount(np.frexp(sizes[sizes > 0])[1] + _EXPONENT_OFFSET, minlength=_EXPONENTS)
        self._usual = np.zeros(_EXPONENTS)
        self._usual_for_zero = 0.0
        for group in reversed(_groups(counts)):
            totals = np.cumsum(counts[group])
            lower_quartile = group[int(np.searchsorted(totals, totals[-1] / 4))]
            self._usual[group] = self._usual_for_zero = math.ldexp(0.75, lower_quartile - _EXPONENT_OFFSET)

    def of(self, sizes: Array) -> Array:
        """Returns the scale of the elements with these magnitudes. No scale is above the tensor's largest value."""
        usual = np.where(sizes > 0, self._usual[np.frexp(sizes)[1] + _EXPONENT_OFFSET], self._usual_for_zero)
        with np.errstate(over="ignore"):
            scales: Array = np.minimum(self.largest, SPREAD * np.maximum(sizes, usual))
        return scales


def _groups(counts: Array) -> list[list[int]]:
    """Returns the occupied exponents in ascending groups, split at each wide gap."""
    groups: list[list[int]] = []
    for exponent in np.flatnonzero(counts).tolist():
        is_lone_value = bool(groups) and counts[groups[-1]].sum() == 1
        if groups and exponent - groups[-1][-1] <= (GAP_ABOVE_ONE_VALUE if is_lone_value else GAP):
            groups[-1].append(exponent)
        else:
            groups.append([exponent])
    return groups
