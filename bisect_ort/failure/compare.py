"""Measures how far outputs are from the expected ones. `thresholds.py` says how far is too far."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from bisect_ort.failure.failure import Failure, Sort
from bisect_ort.failure.precision import BY_NAME, FLOAT32, TIMES_FOR_A_FAULT, precisions_of_outputs
from bisect_ort.failure.scales import CHUNK, Scales, magnitudes_of
from bisect_ort.graph.case import Array, Case, Feeds, Value, arrays_in
from bisect_ort.graph.operators import quantized_values, scores_over_classes
from bisect_ort.graph.types import is_float
from bisect_ort.units import counted

_PLOTTED = 400
SEARCHED_FOR_A_PLOT = 1 << 20  # elements
INFINITE = 1e300  # stands for an infinite error, which JSON cannot hold
MOST_TIES = 0.25  # the share of quantized values that may be one step off. Rounding down would move half of them.
PLAIN_OVERALL_ERROR_OF_CODES = 0.004  # less than a step of 8 bits on most elements gives

# The kinds of result that ONNX leaves open. `rounding/undefined.py` describes them.
Undefined = Literal["cast", "order", "repeats", "denormal", "approximation"]
LOSSES_OF_PRECISION: tuple[Undefined, ...] = ("denormal", "approximation")  # these move a result only so far


class _Error(NamedTuple):
    position: int = 0
    size: float = 0
    scale: float = 0
    share: float = 0


@dataclass(frozen=True)
class Tolerance:
    """The user's --rtol and --atol, which apply element by element as in numpy.allclose."""

    rtol: float
    atol: float


@dataclass(frozen=True)
class Allowance:
    """How far rounding alone could move one element, and how the target's error compares with that.

    `rounding/` measures it. The field names are part of the journal.
    """

    size: float
    times: float  # the target's error, as a multiple of `size`
    precision: str  # the format that the target computes the element in
    largest_error: float  # of any element of the output, as a share of its largest value
    truth: float | None = None  # the element computed in float64. If it is known, errors are measured from it.
    reference_error: float | None = None  # the reference's distance from `truth`
    is_measured: bool = True  # False if the reference could not run the slice with perturbed values
    overall_error: float = 0  # of the output: its relative L2 error, or the share of its labels that differ
    undefined: Undefined | None = None  # every element that is too far off rests on a result of this kind

    @property
    def is_exceeded(self) -> bool:
        return self.times > TIMES_FOR_A_FAULT

    @property
    def is_fault(self) -> bool:
        """Whether a kernel is at fault: the error exceeds a measured allowance, in a result that ONNX defines."""
        return self.is_exceeded and self.is_measured and not self.undefined

    @property
    def is_reference_off(self) -> bool:
        """Whether the reference's own error is over half of the allowance, and larger than the target's."""
        return self.reference_error is not None and self.reference_error > self.size * max(0.5, self.times)

    @property
    def is_error_plain(self) -> bool:
        """Whether the error is large enough to see without measuring. This guides searches, and decides no verdict."""
        precision = BY_NAME[self.precision]
        is_widespread = precision.is_quantized and self.overall_error > PLAIN_OVERALL_ERROR_OF_CODES
        return self.largest_error > precision.plain_error or is_widespread


@dataclass(frozen=True)
class TopClass:
    """The number of rows of class scores in which another class comes out on top."""

    changed: int
    rows: int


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
    precision: str = "float32"  # the coarsest type that the output is computed from
    allowance: Allowance | None = None  # None until it has been measured
    top_class: TopClass | None = None

    @property
    def relative(self) -> float:
        """The error as a share of its scale, or 1 if it has no such measure, as for a wrong shape or a NaN."""
        if self.sort != "values" or self.is_exact_type or not self.scale or self.error >= INFINITE:
            return 1.0
        return min(self.error / self.scale, INFINITE)


Compared = dict[Hashable, list[Difference]]


def differences_between(
    case: Case, got: Sequence[Feeds], want: Sequence[Feeds], tolerance: Tolerance | None, known: Compared | None = None
) -> list[Difference]:
    """Compares the outputs of every run of `case`. An output that only one side has is left out.

    `known` caches the results for large values, since every repeat of a trial gives them again.
    """
    known = {} if known is None else known
    unequal = [
        (name, run, given[name], feed)
        for run, (given, expected) in enumerate(zip(got, want, strict=True))
        for name, feed in expected.items()
        if name in given and given[name].checksum != feed.checksum
    ]
    if not unequal:
        return []
    quantized, scores = quantized_values(case.model), scores_over_classes(case.model)
    precisions, found = precisions_of_outputs(case.model), []
    for name, run, *feeds in unequal:
        key = name, name in quantized, name in scores, *(feed.checksum for feed in feeds)
        if (own := known.get(key)) is None:
            ours, theirs = (feed.load() for feed in feeds)
            top_class = _top_class(ours, theirs) if name in scores else None
            own = [
                replace(each, top_class=top_class)
                for each in compare(name, run, ours, theirs, tolerance, name in quantized)
            ]
            known |= {key: own} if feeds[0].size > CHUNK else {}
        found += [replace(each, run=run, precision=precisions.get(name, FLOAT32).name) for each in own]
    return found


def _top_class(got: Value, want: Value) -> TopClass | None:
    if not (isinstance(got, np.ndarray) and isinstance(want, np.ndarray) and is_float(want.dtype)):
        return None
    if got.shape != want.shape or not want.size or not 1 <= want.ndim <= 3 or want.shape[-1] < 2:
        return None
    return TopClass(int(np.count_nonzero(got.argmax(-1) != want.argmax(-1))), want.size // want.shape[-1])


def compare(
    name: str, run: int, got: Value, want: Value, tolerance: Tolerance | None, is_quantized: bool
) -> list[Difference]:
    """Returns the worst differences of one output. `is_quantized` says that its integers stand for real numbers."""
    if type(got) is not type(want) or len(arrays_in(got)) != len(arrays_in(want)):
        return [Difference(name, run, "shape", got=outline(got), want=outline(want))]
    found = []
    for ours, theirs in zip(arrays_in(got), arrays_in(want), strict=True):
        if ours.shape != theirs.shape or ours.dtype != theirs.dtype:
            found.append(Difference(name, run, "shape", got=outline(ours), want=outline(theirs)))
        elif ours.size:
            found += _compare_elements(Difference(name, run, "values"), ours, theirs, tolerance, is_quantized)
    return found


def outline(value: Value) -> str:
    """Describes a value by its type and shape, as in `float32[2, 3]`."""
    if isinstance(value, list):
        return f"a sequence of {len(value)}"
    return "nothing" if value is None else f"{value.dtype.name}{list(value.shape)}"


def _compare_elements(
    base: Difference, got: Array, want: Array, tolerance: Tolerance | None, is_quantized: bool
) -> list[Difference]:
    """Returns the first misplaced NaN, the largest error relative to its element's scale, and the largest error."""
    ours, theirs = got.reshape(-1), want.reshape(-1)
    step = quantization_step(want, is_quantized)
    is_exact = not is_float(want.dtype) and want.dtype.kind != "c" and not step
    scales = None if is_exact else Scales(theirs)
    allowed_step = step if step and may_be_ties(int(np.count_nonzero(ours != theirs)), ours.size) else 0
    by_share = by_size = _Error()
    nans, first_nan, wrong, breaks = 0, None, 0, False
    for start in range(0, ours.size, CHUNK):
        a, b = ours[start : start + CHUNK], theirs[start : start + CHUNK]
        gaps, sizes = _gaps(a, b, allowed_step), np.ones(b.shape) if b.dtype.kind == "O" else magnitudes_of(b)
        scale = scales.of(sizes) if scales else sizes
        with np.errstate(all="ignore"):
            shares = gaps / scale if scale.min() > 0 else np.where(scale > 0, gaps / scale, gaps)
        at_share, at_size = (
            _Error(start + int(at), float(gaps[at]), float(scale[at]), float(shares[at]))
            for at in (shares.argmax(), gaps.argmax())
        )
        by_share = max(by_share, at_share, key=lambda error: error.share)
        by_size = max(by_size, at_size, key=lambda error: error.size)
        wrong += int(np.count_nonzero(gaps > 0))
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
            measures = {"error": min(error.size, INFINITE), "scale": error.scale, "count": wrong}
            found.append(at(error.position, **measures, is_exact_type=is_exact, breaks_tolerance=breaks))
    return found


def quantization_step(want: Array, is_quantized: bool) -> int:
    """Returns how far apart two elements may be by rounding: 1 for quantized integers, and else 0."""
    return 1 if is_quantized and "int" in want.dtype.name and want.dtype.itemsize < 8 else 0


def may_be_ties(differing: int, elements: int, most: float = MOST_TIES) -> bool:
    """Whether so few quantized values differ that they may all be ties, which can round either way."""
    return differing <= 1 + most * elements


def _gaps(a: Array, b: Array, step: int) -> Array:
    """Returns the absolute differences, with zero where they are at most `step` or either side is NaN."""
    if b.dtype.kind == "O":
        return np.asarray(a != b, np.float64)
    wide = np.complex128 if b.dtype.kind == "c" else np.float64
    with np.errstate(all="ignore"):
        gaps: Array = np.abs(a.astype(wide) - b.astype(wide))
    if step or np.isnan(gaps.max(initial=0)):
        gaps[np.isnan(gaps) | (gaps <= step)] = 0
    if b.dtype.kind in "iu" and not step:  # float64 cannot tell neighbouring large integers apart
        gaps = np.maximum(gaps, a != b)
    return gaps


def sample_pairs(got: Value, want: Value) -> list[list[float]]:
    """Returns finite (reference, target) pairs for a plot: an even spread, and the worst one."""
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
    """Describes a difference in one sentence. `other` names the source of the expected values."""
    where = f"Output {difference.output!r}" + (f" of run {difference.run + 1}" if difference.run else "")
    if difference.sort == "shape":
        return f"{where} is {difference.got}; {other} gives {difference.want}."
    values = f"at {difference.index} it is {difference.got}, and {other} gives {difference.want}"
    if difference.sort == "nan":
        return f"{where} has NaN in other places ({difference.count:,} of {difference.elements:,}): {values}."
    if difference.error >= INFINITE:
        return f"{where} has infinities in other places: {values}."
    if difference.is_exact_type:
        return f"{where} differs in {difference.count:,} of {counted(difference.elements, 'element')}: {values}."
    return f"{where} is off by {difference.error:.3g}: {values}."


def format_difference(difference: Difference) -> str:
    """Describes a difference of any sort in words that can follow "differs by"."""
    if difference.sort == "shape":
        return f"its shape, {difference.got} for {difference.want}"
    if difference.sort == "nan":
        return f"NaN in {difference.count:,} of {counted(difference.elements, 'element')}"
    if difference.is_exact_type:
        return f"{difference.count:,} of {counted(difference.elements, 'element')}"
    if difference.error >= INFINITE:
        return "an infinity"
    return (
        f"{difference.error:.3g}, where {difference.want} is expected" if difference.want else f"{difference.error:.3g}"
    )
