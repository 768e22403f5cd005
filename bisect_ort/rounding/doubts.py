"""The elements of one output that are too far off to be passed over, and what is learned about each of them."""

from dataclasses import replace

import numpy as np

from bisect_ort.failure.compare import INFINITE, Allowance, Difference, quantization_step
from bisect_ort.failure.precision import TIMES_FOR_A_FAULT, Precision
from bisect_ort.failure.scales import CHUNK, Scales, magnitudes_of
from bisect_ort.failure.thresholds import CLEARLY_WRONG
from bisect_ort.graph.case import Array, Value, arrays_in
from bisect_ort.graph.types import is_float

MOST_DOUBTED, SAMPLED = 1 << 18, 1 << 12  # elements


def _flat(value: Value) -> Array:
    arrays = [array.reshape(-1) for array in arrays_in(value)]
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays or [np.zeros(0)])


def _shapes(value: Value) -> object:
    return type(value), [array.shape for array in arrays_in(value)]


class Doubt:
    """One output of one run. An element is cleared once its allowance has grown to explain its error."""

    def __init__(
        self, seen: Difference, got: Value, want: Value, precision: Precision, *, is_quantized: bool, is_deep: bool
    ) -> None:
        """`seen` is the output's most severe difference. `is_deep` says that many nodes lie above it."""
        self._is_deep = is_deep
        self.output, self.run = seen.output, seen.run
        self._seen, self._precision, self._shapes = seen, precision, _shapes(want)
        self._shape = want.shape if isinstance(want, np.ndarray) else None
        self._is_shape_open, self._is_measured = False, True
        self._truth: Array | None = None
        ours, theirs = (np.zeros(0), np.zeros(0)) if seen.sort == "shape" else (_flat(got), _flat(want))
        self._step = quantization_step(theirs, is_quantized)
        self._is_exact = not (is_float(theirs.dtype) or theirs.dtype.kind == "c" or self._step)
        self._scales = None if self._is_exact or not theirs.size else Scales(theirs)
        self._largest_error = 1.0 if seen.sort == "shape" else 0.0
        doubted = self._worst_positions(ours, theirs)
        self._sampled = slice(len(doubted), None)
        self._positions = np.concatenate([doubted, np.arange(0, theirs.size, max(1, theirs.size // SAMPLED))])
        self._got, self._want = ours[self._positions], theirs[self._positions]
        self._scale = self._scale_of(self._want)
        self._moved = np.zeros(self._positions.shape)

    def _scale_of(self, want: Array) -> Array:
        return self._scales.of(magnitudes_of(want)) if self._scales else np.zeros(want.shape)

    def _least_allowance(self, scale: Array) -> Array:
        floor = max(self._step / 2, self._precision.smallest / 4)
        return self._precision.least_allowance * scale + floor

    def _worst_positions(self, got: Array, want: Array) -> Array:
        positions, times = np.zeros(0, np.int64), np.zeros(0)
        for start in range(0, want.size, CHUNK):
            gaps = self._gaps(got[start : start + CHUNK], theirs := want[start : start + CHUNK])
            largest = self._scales.largest if self._scales else 0
            if gaps.any():
                self._largest_error = max(self._largest_error, min(1.0, float(gaps.max()) / largest) if largest else 1)
            with np.errstate(all="ignore"):
                own = gaps / self._least_allowance(self._scale_of(theirs))
            over = np.flatnonzero(own > 1)
            positions, times = np.concatenate([positions, start + over]), np.concatenate([times, own[over]])
            if len(times) > 2 * MOST_DOUBTED:
                kept = np.argpartition(times, -MOST_DOUBTED)[-MOST_DOUBTED:]
                positions, times = positions[kept], times[kept]
        return positions

    def _gaps(self, ours: Array, theirs: Array) -> Array:
        """Infinite where there is no measure: between labels, or between a number and a NaN."""
        if self._is_exact:
            return np.where(ours != theirs, np.inf, 0)
        with np.errstate(all="ignore"):
            ours, theirs = (
                each.astype(np.complex128 if each.dtype.kind == "c" else np.float64) for each in (ours, theirs)
            )
            gaps = np.nan_to_num(np.abs(ours - theirs), nan=np.inf, posinf=np.inf)
        return np.where((ours == theirs) | (np.isnan(ours) & np.isnan(theirs)), 0, gaps)

    def learn_from_nudged(self, value: Value, size: float) -> None:
        """Takes in what the output became under nudges of this many slacks."""
        if _shapes(value) != self._shapes:
            self._is_shape_open = True  # a tie decides how many elements there are, so none has a fixed place
        elif self._positions.size:
            moved = self._gaps(_flat(value)[self._positions], self._want) / size
            self._moved = np.maximum(self._moved, moved)

    def learn_truth(self, value: Value) -> None:
        if _shapes(value) == self._shapes and self._positions.size:
            self._truth = _flat(value)[self._positions]

    def give_up_measuring(self) -> None:
        """Then only a clearly wrong result is a fault."""
        self._is_measured = False

    def _allowances(self) -> Array:
        """A nudge can miss an element by chance, so each gets at least the movement that is usual in this output.

        Below many nodes, it is chance which element an error ends up in. There each gets the largest movement.
        """
        with np.errstate(all="ignore"):
            shares = (self._moved / self._scale)[slice(None) if self._is_deep else self._sampled]
        shares = shares[np.isfinite(shares)]
        usual = float(shares.max() if self._is_deep else np.median(shares)) if shares.size else 0
        if self._is_deep and self._is_exact and self._are_about_as_many_moved():
            return np.full(self._moved.shape, np.inf)
        usual = max(usual, 0 if self._is_measured else CLEARLY_WRONG / TIMES_FOR_A_FAULT)
        allowances = np.maximum(np.maximum(self._moved, usual * self._scale), self._least_allowance(self._scale))
        return allowances if self._truth is None else allowances + self._gaps(self._want, self._truth)

    def _are_about_as_many_moved(self) -> bool:
        return bool(np.count_nonzero(self._got != self._want) <= TIMES_FOR_A_FAULT * np.count_nonzero(self._moved))

    def _times(self) -> Array:
        errors, allowances = (
            self._gaps(self._got, self._want if self._truth is None else self._truth),
            self._allowances(),
        )
        with np.errstate(all="ignore"):
            return np.where(np.isinf(allowances) | self._is_shape_open, np.minimum(errors, 1), errors / allowances)

    def elements_over(self, allowances: float) -> int:
        """How many are further off than this, on what is known so far."""
        if self._seen.sort == "shape":
            return int(not self._is_shape_open)
        return int(np.count_nonzero(self._times() > allowances))

    def as_difference(self) -> Difference:
        """The element whose error is the most allowances, or a misplaced NaN that nothing explains."""
        allowance = Allowance(0, 1, self._precision.name, self._largest_error, is_measured=self._is_measured)
        if not self._positions.size:
            return replace(self._seen, allowance=replace(allowance, times=INFINITE if self.elements_over(1) else 1))
        times = np.minimum(self._times(), INFINITE)
        is_nan = np.zeros(times.shape, bool) if self._is_exact else np.isnan(self._got) != np.isnan(self._want)
        at = int((is_nan & (times == INFINITE)).argmax() if (is_nan & (times == INFINITE)).any() else times.argmax())
        allowance = replace(allowance, size=min(float(self._allowances()[at]), INFINITE), times=float(times[at]))
        if self._truth is not None and self._truth.dtype.kind not in "Oc" and np.isfinite(self._truth[at]):
            reference_error = min(float(self._gaps(self._want, self._truth)[at]), INFINITE)
            allowance = replace(allowance, truth=float(self._truth[at]), reference_error=reference_error)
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
