"""Holds the elements of one output that are far off, and computes each one's allowance from the measurements so far."""

from dataclasses import dataclass, replace

import numpy as np

from bisect_ort.failure.compare import (
    INFINITE,
    LOSSES_OF_PRECISION,
    Allowance,
    Difference,
    Undefined,
    may_be_ties,
    quantization_step,
)
from bisect_ort.failure.distance import distance
from bisect_ort.failure.precision import FLOAT32, TIMES_FOR_A_FAULT, Precision
from bisect_ort.failure.scales import CHUNK, Scales, magnitudes_of
from bisect_ort.graph.case import Array, Value, arrays_in
from bisect_ort.graph.types import is_float
from bisect_ort.rounding.limits import errors_between, limits_for_kernels
from bisect_ort.rounding.noise import Draw
from bisect_ort.rounding.steps import Steps

MOST_FOLLOWED, SAMPLED = 1 << 18, 1 << 12  # elements
TIMES_A_JUMP = 2  # how far an element may be off, in the jumps that it was seen to make
TIMES_FOR_A_LONG_SUM = 4  # of what a short one may be off, where the problem magnifies every rounding


def _flat(value: Value) -> Array:
    arrays = [array.reshape(-1) for array in arrays_in(value)]
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays or [np.zeros(0)])


def _shapes(value: Value) -> object:
    return type(value), [array.shape for array in arrays_in(value)]


@dataclass(frozen=True)
class Output:
    """What the graph says of an output."""

    precision: Precision
    is_quantized: bool  # its integers stand for real numbers
    is_deep: bool  # many nodes lie above it
    steps: Steps | None


class SuspectOutput:
    """One output of one run that differs by more than its fixed limits.

    It keeps the worst elements and an even sample of all. Measurements are added one by one, and an element is
    explained once its allowance has grown to cover its error.
    """

    def __init__(self, seen: Difference, got: Value, want: Value, output: Output) -> None:
        """Picks the elements to follow. `seen` is the output's most severe difference."""
        self.output, self.run = seen.output, seen.run
        self._seen, self._precision, self._is_deep = seen, output.precision, output.is_deep
        self._shapes, self._shape = _shapes(want), want.shape if isinstance(want, np.ndarray) else None
        self._is_shape_open, self._is_measured = False, True
        self._in_float64: Array | None = None

        ours, theirs = (np.zeros(0), np.zeros(0)) if seen.sort == "shape" else (_flat(got), _flat(want))
        is_codes = bool(quantization_step(theirs, output.is_quantized))
        self._is_exact = not (is_float(theirs.dtype) or theirs.dtype.kind == "c" or is_codes)
        self._steps = None if self._is_exact or output.is_deep else Steps(True, (1, 1)) if is_codes else output.steps
        self._scales = None if self._is_exact or not theirs.size else Scales(theirs)
        limits = limits_for_kernels(output.precision, self._scales.largest if self._scales else None)
        self._limits = replace(limits, absolute=1 / 2) if is_codes and output.is_deep else limits
        self._largest_error, self._differing = float(seen.sort == "shape"), 0
        self._elements = theirs.size

        worst = self._worst_positions(ours, theirs)
        self._sampled = slice(len(worst), None)
        self._positions = np.concatenate([worst, np.arange(0, theirs.size, max(1, theirs.size // SAMPLED))])
        self._got, self._want = ours[self._positions], theirs[self._positions]
        self._scale = self._scale_of(self._want)
        self._moved = np.zeros(self._positions.shape)  # under a nudge of one error budget
        self._moved_by_the_problem: Array | None = None  # the same with nothing extra for long sums, once that matters
        self._off_any_side = self._gaps(self._got, self._want)  # of a step: the error from the nearest value seen
        self._near: dict[tuple[int, bool], Array] = {}  # the values under each nudge of one error budget
        self._undefined: dict[Undefined, Array] = {}  # how far each kind of open result moves the elements

    def _scale_of(self, want: Array) -> Array:
        return self._scales.of(magnitudes_of(want)) if self._scales else np.zeros(want.shape)

    def _least_allowance(self, scale: Array) -> Array:
        """Returns the allowance before any measurement.

        For quantized values it stays small: one that is a quarter of a step from its code has not been rounded to it.
        """
        least = self._limits.least_allowance(scale)
        if self._steps and self._steps.sizes:
            of_a_step = self._steps.sizes[0] / 4 / TIMES_FOR_A_FAULT
            return np.minimum(least, np.maximum(of_a_step, FLOAT32.least_allowance * scale))
        return least

    def _worst_positions(self, got: Array, want: Array) -> Array:
        """Returns the positions of the elements that exceed their least allowance most.

        It also notes the largest error.
        """
        found, count = [(np.zeros(0, np.int64), np.zeros(0))], 0  # positions, and how many times they exceed it
        least_kept = 1.0
        for start in range(0, want.size, CHUNK):
            gaps = self._gaps(got[start : start + CHUNK], theirs := want[start : start + CHUNK])
            largest = self._scales.largest if self._scales else 0
            if not (largest_gap := float(gaps.max())):
                continue
            self._largest_error = max(self._largest_error, min(1.0, largest_gap / largest) if largest else 1)
            with np.errstate(all="ignore"):
                own = gaps / self._least_allowance(self._scale_of(theirs))
            self._differing += int(np.count_nonzero(own > TIMES_FOR_A_FAULT))
            over = np.flatnonzero(own > least_kept)
            found.append((start + over, own[over]))
            if (count := count + len(over)) > 2 * MOST_FOLLOWED:
                positions, times = map(np.concatenate, zip(*found, strict=True))
                kept = np.argpartition(times, -MOST_FOLLOWED)[-MOST_FOLLOWED:]
                found, count, least_kept = [(positions[kept], times[kept])], MOST_FOLLOWED, float(times[kept].min())
        return np.concatenate([positions for positions, _ in found])

    @property
    def _overall_error(self) -> float:
        if not self._positions.size or self._want.dtype.kind == "c":
            return self._largest_error
        got, want = (each[self._sampled] for each in (self._got, self._want))
        with np.errstate(invalid="ignore"):  # memory that a kernel has left unwritten may hold a signalling NaN
            return distance(got, want) if self._is_exact else distance(got.astype(np.float64), want.astype(np.float64))

    def _gaps(self, ours: Array, theirs: Array) -> Array:
        """Returns the error of each element. Labels have no distance, so two that differ are infinitely far apart."""
        return np.where(ours != theirs, np.inf, 0) if self._is_exact else errors_between(ours, theirs)

    def add_nudged(self, value: Value, draw: Draw) -> None:
        """Records how far the output moved under one draw of nudges."""
        if _shapes(value) != self._shapes:
            self._is_shape_open = True  # a tie decides how many elements there are, so none has a fixed place
            return
        if not self._positions.size:
            return
        nudged = _flat(value)[self._positions]
        moved = self._gaps(nudged, self._want) / draw.size
        if self._steps and self._steps.is_flat_between:
            moved *= draw.size * TIMES_A_JUMP / TIMES_FOR_A_FAULT
        elif self._steps:
            moved = self._movement_between_steps(nudged, draw)
        if self._moved_by_the_problem is not None and not draw.with_sums:
            self._moved_by_the_problem = np.maximum(self._moved_by_the_problem, moved)
        self._moved = np.maximum(self._moved, moved)

    def _movement_between_steps(self, nudged: Array, draw: Draw) -> Array:
        """Returns the smooth part of a movement.

        The same nudges at two sizes tell it from a jump, which does not grow.
        """
        self._off_any_side = np.minimum(self._off_any_side, self._gaps(self._got, nudged))
        if draw.size == 1:
            self._near[draw.seed, draw.is_opposite] = nudged
        elif (near := self._near.get((draw.seed, draw.is_opposite))) is not None:
            return np.minimum(self._gaps(near, self._want), self._gaps(nudged, near) / (draw.size - 1))
        return np.zeros(nudged.shape)

    def add_float64(self, value: Value) -> None:
        """Records the output in float64. Errors are then measured from that."""
        if _shapes(value) == self._shapes and self._positions.size:
            self._in_float64 = _flat(value)[self._positions]

    def add_undefined(self, kind: Undefined, first: Value, second: Value) -> None:
        """Records how far the output moves between two allowed choices of a result that ONNX leaves open."""
        if _shapes(first) != _shapes(second):
            moved = np.full(max(1, self._positions.size), np.inf)
        elif self._positions.size and _shapes(first) == self._shapes:
            moved = self._gaps(_flat(first)[self._positions], _flat(second)[self._positions])
        else:
            return
        if kind not in LOSSES_OF_PRECISION:  # it may then be anything
            moved = np.where(moved > 0, np.inf, 0)
        self._undefined[kind] = moved

    def require_usable(self, *, has_long_sums: bool) -> None:
        """Caps the allowances, so that a kernel's own arithmetic excuses no useless answer. Only the problem can.

        With `has_long_sums`, the nudges so far have measured both, and those of the problem alone are still to come.
        """
        if not (self._is_exact or self._is_deep or self._steps):
            self._moved_by_the_problem = np.zeros(self._moved.shape) if has_long_sums else self._moved

    def mark_unmeasured(self) -> None:
        """Records that no nudged copy could be run. The output then counts as neither right nor wrong."""
        self._is_measured = False

    def _with_usual_movement(self, moved: Array) -> Array:
        """Raises each movement to the one that is usual in this output, since a nudge can miss an element by chance.

        Below many nodes, it is chance which element an error ends up in. There each gets the largest movement.
        """
        if self._steps and self._steps.is_flat_between:
            return moved
        with np.errstate(all="ignore"):
            shares = (moved / self._scale)[slice(None) if self._is_deep else self._sampled]
        shares = shares[np.isfinite(shares)]
        usual = float(shares.max() if self._is_deep else np.median(shares)) if shares.size else 0
        return np.maximum(moved, usual * self._scale)

    def _allowances(self) -> Array:
        """Returns each element's allowance: its movement or its fixed limit, plus the reference's own error."""
        if self._is_deep and self._is_exact and self._are_about_as_many_moved():
            return np.full(self._moved.shape, np.inf)
        least = self._least_allowance(self._scale)
        of_reference = 0 if self._in_float64 is None else self._gaps(self._want, self._in_float64)
        allowances: Array = np.maximum(self._with_usual_movement(self._moved), least) + of_reference
        if self._moved_by_the_problem is None:
            return allowances
        usable = np.maximum(self._precision.usable / TIMES_FOR_A_FAULT * self._scale, least)
        unavoidable = self._with_usual_movement(self._moved_by_the_problem)
        most = np.where(unavoidable > usable, TIMES_FOR_A_LONG_SUM * unavoidable, usable)
        return np.minimum(allowances, most + of_reference / TIMES_FOR_A_FAULT)

    def _are_about_as_many_moved(self) -> bool:
        return bool(np.count_nonzero(self._got != self._want) <= TIMES_FOR_A_FAULT * np.count_nonzero(self._moved))

    def _errors(self) -> Array:
        """Returns each element's error. One that is only on the other side of a step has none."""
        errors = self._gaps(self._got, self._want if self._in_float64 is None else self._in_float64)
        if self._steps and not self._steps.is_flat_between:
            return np.minimum(errors, self._off_any_side)
        if self._steps and self._steps.sizes and may_be_ties(self._differing, self._elements):
            smallest, largest = self._steps.sizes
            return np.where((0.75 * smallest < errors) & (errors < 1.25 * largest), 0, errors)
        return errors

    def _times(self) -> Array:
        """Returns each element's error in allowances."""
        errors, allowances = self._errors(), self._allowances()
        with np.errstate(all="ignore"):
            return np.where(np.isinf(allowances) | self._is_shape_open, np.minimum(errors, 1), errors / allowances)

    def elements_over(self, allowances: float) -> int:
        """Returns how many elements are more than so many allowances off, by the measurements so far."""
        if self._seen.sort == "shape":
            return int(not self._is_shape_open)
        return int(np.count_nonzero(self._times() > allowances))

    def _without_undefined(self, times: Array) -> tuple[Array, Undefined | None]:
        """Returns the errors that count, and the kind of open result that explains all of them, if there is one.

        If open results explain only some elements, those are set to zero, so that the worst of the others is reported.
        """
        rest, errors, first = times, self._errors(), None
        for kind, moved in self._undefined.items():
            is_explained = (rest > TIMES_FOR_A_FAULT) & (moved > 0) & (errors <= moved + self._allowances())
            rest, first = np.where(is_explained, 0, rest), first or (kind if is_explained.any() else None)
        return (rest, None) if (rest > TIMES_FOR_A_FAULT).any() else (times, first)

    def as_difference(self) -> Difference:
        """Returns the element that is the most allowances off. A misplaced NaN that nothing explains comes first."""
        allowance = Allowance(
            0,
            1,
            self._precision.name,
            self._largest_error,
            is_measured=self._is_measured,
            overall_error=self._overall_error,
        )
        if not self._positions.size:
            if self.elements_over(1):
                allowance = replace(allowance, times=INFINITE, undefined=next(iter(self._undefined), None))
            return replace(self._seen, allowance=allowance)

        times, undefined = self._without_undefined(np.minimum(self._times(), INFINITE))
        is_nan = np.zeros(times.shape, bool) if self._is_exact else np.isnan(self._got) != np.isnan(self._want)
        at = int((is_nan & (times == INFINITE)).argmax() if (is_nan & (times == INFINITE)).any() else times.argmax())
        size = min(float(self._allowances()[at]), INFINITE)
        allowance = replace(allowance, size=size, times=float(times[at]), undefined=undefined)
        if (
            self._in_float64 is not None
            and self._in_float64.dtype.kind not in "Oc"
            and np.isfinite(self._in_float64[at])
        ):
            reference_error = min(float(self._gaps(self._want, self._in_float64)[at]), INFINITE)
            allowance = replace(allowance, truth=float(self._in_float64[at]), reference_error=reference_error)
        position = int(self._positions[at])
        return replace(
            self._seen,
            sort="nan" if is_nan[at] else "values",
            got=str(self._got[at])[:200],
            want=str(self._want[at])[:200],
            index=[position]
            if self._shape is None
            else [int(axis) for axis in np.unravel_index(position, self._shape)],
            error=1 if self._is_exact else min(float(self._gaps(self._got, self._want)[at]), INFINITE),
            scale=float(self._scale[at]),
            is_exact_type=self._is_exact,
            allowance=allowance,
        )
