"""Measures how far outputs are from the expected ones. `thresholds.py` says how far is too far."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from bisect_ort.failure.failure import Failure, Sort
from bisect_ort.failure.scales import CHUNK, Scales, magnitudes_of
from bisect_ort.graph.case import Array, Case, Feeds, Value, arrays_in
from bisect_ort.graph.operators import quantized_values
from bisect_ort.graph.types import is_float
from bisect_ort.units import format_share

_PLOTTED = 400
SEARCHED_FOR_A_PLOT = 1 << 20  # elements
_INFINITE = 1e300  # stands for an infinite error, which JSON cannot hold


class _Error(NamedTuple):
    position: int = 0
    size: float = 0
    scale: float = 0
    share: float = 0


@dataclass(frozen=True)
class Tolerance:
    """The user's own, element by element, as in numpy.allclose."""

    rtol: float
    atol: float


@dataclass(frozen=True)
class Difference:
    """How one output of one run differs from what was expected. The field names are part of the journal."""

    output: str
    run: int
    sort: Sort
    got: str = ""
    want: str = ""
    index: list[int] = field(default_factory=list)  # of the worst element
    error: float = 0
    scale: float = 0  # what the error of that element is measured against; see `scales.py`
    count: int = 0
    elements: int = 0
    is_exact_type: bool = False
    breaks_tolerance: bool = False
    largest: float = 0  # the reference's largest finite magnitude

    @property
    def relative(self) -> float:
        """The error as a share of its scale. An error that has no such measure counts as all of it."""
        if self.sort != "values" or self.is_exact_type or not self.scale or self.error >= _INFINITE:
            return 1.0
        return min(self.error / self.scale, _INFINITE)


def differences_between(
    case: Case, got: Sequence[Feeds], want: Sequence[Feeds], tolerance: Tolerance | None
) -> list[Difference]:
    """Compares the outputs of every run of `case`. An output that only one side has is left out."""
    unequal = [
        (name, run, ours[name], feed)
        for run, (ours, theirs) in enumerate(zip(got, want, strict=True))
        for name, feed in theirs.items()
        if name in ours and ours[name].digest != feed.digest
    ]
    quantized = quantized_values(case.model) if unequal else set()
    return [
        difference
        for name, run, ours, theirs in unequal
        for difference in compare(name, run, ours.load(), theirs.load(), tolerance, name in quantized)
    ]


def compare(
    name: str, run: int, got: Value, want: Value, tolerance: Tolerance | None, is_quantized: bool
) -> list[Difference]:
    """The worst differences of one output. `is_quantized` says that its integers stand for real numbers."""
    if type(got) is not type(want) or len(arrays_in(got)) != len(arrays_in(want)):
        return [Difference(name, run, "shape", got=_outline(got), want=_outline(want))]
    found = []
    for ours, theirs in zip(arrays_in(got), arrays_in(want), strict=True):
        if ours.shape != theirs.shape or ours.dtype != theirs.dtype:
            found.append(Difference(name, run, "shape", got=_outline(ours), want=_outline(theirs)))
        elif ours.size:
            found += _compare_elements(Difference(name, run, "values"), ours, theirs, tolerance, is_quantized)
    return found


def _outline(value: Value) -> str:
    if isinstance(value, list):
        return f"a sequence of {len(value)}"
    return "nothing" if value is None else f"{value.dtype.name}{list(value.shape)}"


def _compare_elements(
    base: Difference, got: Array, want: Array, tolerance: Tolerance | None, is_quantized: bool
) -> list[Difference]:
    """The first misplaced NaN, the error that is largest for its element's scale, and the largest error of all."""
    ours, theirs = got.reshape(-1), want.reshape(-1)
    step = quantization_step(want, is_quantized)
    is_exact = not is_float(want.dtype) and want.dtype.kind != "c" and not step
    scales = None if is_exact else Scales(theirs)
    by_share = by_size = _Error()
    nans, first_nan, wrong, breaks = 0, None, 0, False
    for start in range(0, ours.size, CHUNK):
        a, b = ours[start : start + CHUNK], theirs[start : start + CHUNK]
        gaps, sizes = _gaps(a, b, step), np.ones(b.shape) if b.dtype.kind == "O" else magnitudes_of(b)
        scale = scales.of(sizes) if scales else sizes
        with np.errstate(all="ignore"):
            shares = np.where(scale > 0, gaps / scale, gaps)
        at_share, at_size = (
            _Error(start + int(at), float(gaps[at]), float(scale[at]), float(shares[at]))
            for at in (shares.argmax(), gaps.argmax())
        )
        by_share = max(by_share, at_share, key=lambda error: error.share)
        by_size = max(by_size, at_size, key=lambda error: error.size)
        wrong += int(np.count_nonzero(gaps))
        breaks = breaks or bool(tolerance and (gaps > tolerance.atol + tolerance.rtol * sizes).any())
        if scales and (one_nan := np.isnan(a) != np.isnan(b)).any():
            nans += int(one_nan.sum())
            first_nan = start + int(one_nan.argmax()) if first_nan is None else first_nan

    def at(position: int, **fields: Any) -> Difference:
        index = [int(axis) for axis in np.unravel_index(position, got.shape)]
        shown: dict[str, Any] = {"got": str(ours[position])[:200], "want": str(theirs[position])[:200]}
        return replace(
            base, index=index, elements=ours.size, largest=scales.largest if scales else 0, **shown, **fields
        )

    found = [] if first_nan is None else [at(first_nan, sort="nan", count=nans)]
    for error in dict.fromkeys([by_share, by_size]):
        if error.size:
            measures = {"error": min(error.size, _INFINITE), "scale": error.scale, "count": wrong}
            found.append(at(error.position, **measures, is_exact_type=is_exact, breaks_tolerance=breaks))
    return found


def quantization_step(want: Array, is_quantized: bool) -> int:
    """Indices, labels and flags are right or wrong. Quantized integers may be one step apart."""
    return 1 if is_quantized and "int" in want.dtype.name and want.dtype.itemsize < 8 else 0


def _gaps(a: Array, b: Array, step: int) -> Array:
    """The distances, with zero where either side is NaN."""
    if b.dtype.kind == "O":
        return np.asarray(a != b, np.float64)
    wide = np.complex128 if b.dtype.kind == "c" else np.float64
    with np.errstate(all="ignore"):
        gaps: Array = np.abs(a.astype(wide) - b.astype(wide))
    gaps[np.isnan(gaps) | (gaps <= step)] = 0
    if b.dtype.kind in "iu" and not step:  # float64 cannot tell neighbouring large integers apart
        gaps = np.maximum(gaps, a != b)
    return gaps


def sample_pairs(got: Value, want: Value) -> list[list[float]]:
    """Finite (reference, target) pairs for a plot: an even spread, and the worst."""
    if not (isinstance(got, np.ndarray) and isinstance(want, np.ndarray)) or got.shape != want.shape:
        return []
    if want.dtype.kind in "Oc" or got.dtype != want.dtype or not want.size:
        return []
    ours, theirs = got.reshape(-1), want.reshape(-1)
    worst = int(_gaps(ours[:SEARCHED_FOR_A_PLOT], theirs[:SEARCHED_FOR_A_PLOT], 0).argmax())
    chosen = sorted({worst, *range(0, ours.size, math.ceil(ours.size / _PLOTTED))})
    pairs = [[float(theirs[position]), float(ours[position])] for position in chosen]
    return [pair for pair in pairs if all(map(math.isfinite, pair))]


def as_failure(difference: Difference, other: str = "the reference") -> Failure:
    return Failure("mismatch", "run", describe(difference, other), sort=difference.sort)


def describe(difference: Difference, other: str = "the reference") -> str:
    where = f"Output {difference.output!r}" + (f" of run {difference.run + 1}" if difference.run else "")
    if difference.sort == "shape":
        return f"{where} is {difference.got}; {other} gives {difference.want}."
    values = f"at {difference.index} it is {difference.got}, and {other} gives {difference.want}"
    if difference.sort == "nan":
        return f"{where} has NaN in other places ({difference.count:,} of {difference.elements:,}): {values}."
    if difference.error >= _INFINITE:
        return f"{where} has infinities in other places: {values}."
    share = ""
    if difference.scale and not difference.is_exact_type:
        measure = "its largest value" if difference.scale >= difference.largest else "the scale of such values"
        share = f" ({format_share(difference.relative)} of {measure})"
    return f"{where} is off by {difference.error:.4g}{share}: {values}."
