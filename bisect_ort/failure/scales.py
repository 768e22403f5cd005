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
_EXPONENT_OFFSET, _EXPONENTS = 1022, 2048  # as a float64 stores them


def magnitudes_of(values: Array) -> Array:
    """Returns the absolute values as float64, with zero for infinity and NaN."""
    with np.errstate(all="ignore"):
        sizes: Array = np.abs(values.astype(np.complex128 if values.dtype.kind == "c" else np.float64))
    return sizes if math.isfinite(sizes.max(initial=0)) else np.where(np.isfinite(sizes), sizes, 0)


def _exponents_of(sizes: Array) -> Array:
    """Reads the stored exponents of finite float64 magnitudes. Only zero gets 0, so a denormal gets 1."""
    bits = sizes.view(np.int64)
    exponents: Array = np.maximum(bits >> 52, np.sign(bits))
    return exponents


class Scales:
    """The scales of one tensor of expected numbers."""

    def __init__(self, expected: Array) -> None:
        flat, counts = expected.reshape(-1), np.zeros(_EXPONENTS, np.int64)
        self.largest = 0.0
        for start in range(0, flat.size, CHUNK):
            sizes = magnitudes_of(flat[start : start + CHUNK])
            self.largest = max(self.largest, float(sizes.max()))
            counts += np.bincount(_exponents_of(sizes), minlength=_EXPONENTS)
        counts[0] = 0
        self._usual = np.zeros(_EXPONENTS)  # by exponent. Zero counts to the lowest group.
        groups = _groups(counts)
        self._has_one_group = len(groups) < 2
        for group in reversed(groups):
            totals = np.cumsum(counts[group])
            lower_quartile = group[int(np.searchsorted(totals, totals[-1] / 4))]
            self._usual[group] = self._usual[0] = math.ldexp(0.75, lower_quartile - _EXPONENT_OFFSET)

    def of(self, sizes: Array) -> Array:
        """Returns the scale of the elements with these magnitudes. No scale is above the tensor's largest value."""
        usual = self._usual[0] if self._has_one_group else self._usual[_exponents_of(sizes)]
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
