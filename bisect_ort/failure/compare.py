"""Measures how far outputs are from the expected ones. `thresholds.py` says how far is too far."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bisect_ort.failure.failure import Failure, Sort
from bisect_ort.failure.precision import is_quantized_model
from bisect_ort.graph.case import Array, Case, Feeds, Value, arrays_in
from bisect_ort.graph.types import is_float

_CHUNK = 1 << 20
_PLOTTED = 400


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
    scale: float = 0  # the reference's largest finite magnitude
    count: int = 0
    elements: int = 0
    is_exact_type: bool = False
    breaks_tolerance: bool = False

    @property
    def relative(self) -> float:
        return 1.0 if self.sort != "values" or self.is_exact_type or not self.scale else self.error / self.scale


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
    is_quantized = bool(unequal) and is_quantized_model(case.model)
    return [
        difference
        for name, run, ours, theirs in unequal
        for difference in compare(name, run, ours.load(), theirs.load(), tolerance, is_quantized)
    ]


def compare(
    name: str, run: int, got: Value, want: Value, tolerance: Tolerance | None, is_quantized: bool
) -> list[Difference]:
    """At most one difference of each sort for each tensor."""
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
    ours, theirs = got.reshape(-1), want.reshape(-1)
    # Indices and flags are right or wrong. Quantized integers may be one step apart.
    is_exact = not is_float(want.dtype) and not (is_quantized and want.dtype.kind in "iuV" and want.dtype.itemsize < 8)
    step = 0 if is_exact or is_float(want.dtype) else 1
    error = scale = 0.0
    worst = nans = wrong = 0
    first_nan, breaks = None, False
    for start in range(0, ours.size, _CHUNK):
        a, b = ours[start : start + _CHUNK], theirs[start : start + _CHUNK]
        gap, size, one_nan = _gaps(a, b, step)
        scale = max(scale, float(size.max()))
        wrong += int(np.count_nonzero(gap))
        if gap.max() > error:
            error, worst = float(gap.max()), start + int(gap.argmax())
        if one_nan.any():
            nans += int(one_nan.sum())
            first_nan = start + int(one_nan.argmax()) if first_nan is None else first_nan
        breaks = breaks or bool(tolerance and (gap > tolerance.atol + tolerance.rtol * size).any())

    def at(position: int, **fields: Any) -> Difference:
        index = [int(axis) for axis in np.unravel_index(position, got.shape)]
        shown: dict[str, Any] = {"got": str(ours[position])[:200], "want": str(theirs[position])[:200]}
        return replace(base, index=index, elements=ours.size, scale=scale, **shown, **fields)

    found = [] if first_nan is None else [at(first_nan, sort="nan", count=nans)]
    if error:
        found.append(at(worst, error=min(error, 1e300), count=wrong, is_exact_type=is_exact, breaks_tolerance=breaks))
    return found


def _gaps(a: Array, b: Array, step: int) -> tuple[Array, Array, Array]:
    """The distances, the reference's finite magnitudes, and where only one side is NaN."""
    if b.dtype.kind == "O":
        return (a != b).astype(np.float64), np.ones(b.shape), np.zeros(b.shape, bool)
    wide = np.complex128 if b.dtype.kind == "c" else np.float64
    with np.errstate(all="ignore"):
        x, y = a.astype(wide), b.astype(wide)
        gap = np.abs(x - y)
    gap[np.isnan(gap) | (gap <= step)] = 0
    if b.dtype.kind in "iu" and not step:  # float64 cannot tell neighbouring large integers apart
        gap = np.maximum(gap, a != b)
    return gap, np.where(np.isfinite(y), np.abs(y), 0), np.isnan(x) != np.isnan(y)


def sample_pairs(got: Value, want: Value) -> list[list[float]]:
    """Finite (reference, target) pairs for a plot: an even spread, and the worst."""
    if not (isinstance(got, np.ndarray) and isinstance(want, np.ndarray)) or got.shape != want.shape:
        return []
    if want.dtype.kind in "Oc" or got.dtype != want.dtype or not want.size:
        return []
    ours, theirs = got.reshape(-1), want.reshape(-1)
    worst = int(_gaps(ours[:_CHUNK], theirs[:_CHUNK], 0)[0].argmax())
    chosen = sorted({worst, *range(0, ours.size, math.ceil(ours.size / _PLOTTED))})
    pairs = [[float(theirs[position]), float(ours[position])] for position in chosen]
    return [pair for pair in pairs if all(map(math.isfinite, pair))]


def as_failure(difference: Difference) -> Failure:
    return Failure("mismatch", "run", describe(difference), sort=difference.sort)


def describe(difference: Difference, other: str = "the reference") -> str:
    where = f"Output {difference.output!r}" + (f" of run {difference.run + 1}" if difference.run else "")
    if difference.sort == "shape":
        return f"{where} is {difference.got}; {other} gives {difference.want}."
    values = f"at {difference.index} it is {difference.got}, and {other} gives {difference.want}"
    if difference.sort == "nan":
        return f"{where} has NaN in other places ({difference.count:,} of {difference.elements:,}): {values}."
    if difference.error >= 1e300:
        return f"{where} has infinities in other places: {values}."
    share = f" ({100 * difference.relative:.3g}% of the largest value)" if difference.scale else ""
    return f"{where} is off by up to {difference.error:.4g}{share}: {values}."
