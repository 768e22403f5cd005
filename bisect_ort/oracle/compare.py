"""Measures how far the target's outputs are from the reference's, and says how far is too far."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto

from bisect_ort.findings import Difference, Sort
from bisect_ort.graph.case import Array, Value, arrays_in
from bisect_ort.graph.types import is_float, tensor_type_of
from bisect_ort.graph.walk import all_nodes, declarations_in, tensors_in

# Errors are fractions of the output's largest value, since an element near zero has no relative accuracy.
GROSS = 0.0125
GROSS_FLOOR = 1.25e-4
ROUNDING_FLOOR = 1e-6
_CHUNK = 1 << 20
_PLOTTED = 400


@dataclass(frozen=True)
class Precision:
    """The coarsest type that a model computes in."""

    name: str
    epsilon: float
    tolerance: float
    gross: float = GROSS
    is_quantized: bool = False

    @property
    def drifts(self) -> bool:
        return self.is_quantized or self.epsilon > 1e-6


_PRECISIONS = {  # coarsest first
    TensorProto.BFLOAT16: Precision("bfloat16", 2**-8, 2e-2, gross=0.06),
    TensorProto.FLOAT16: Precision("float16", 2**-11, 2e-3),
    TensorProto.FLOAT: Precision("float32", 2**-24, 1e-4),
    TensorProto.DOUBLE: Precision("float64", 2**-53, 1e-7),
}


def precision_of(model: ModelProto) -> Precision:
    types = {tensor.data_type for tensor in tensors_in(model)}
    types |= {tensor_type_of(value.type).elem_type for value in declarations_in(model.graph)}
    types |= {a.i for node in all_nodes(model) if node.op_type == "Cast" for a in node.attribute if a.name == "to"}
    precision = next((p for element, p in _PRECISIONS.items() if element in types), _PRECISIONS[TensorProto.FLOAT])
    return replace(precision, is_quantized=is_quantized_model(model))


def is_quantized_model(model: ModelProto) -> bool:
    marks = ("Quant", "quant", "QLinear", "QGemm", "QAttention", "Integer", "NBits")
    return any(mark in op for op in {node.op_type for node in all_nodes(model)} for mark in marks)


@dataclass(frozen=True)
class Tolerance:
    """The user's own, element by element, as in numpy.allclose."""

    rtol: float
    atol: float


@dataclass(frozen=True)
class Bar:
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

    def worst(self, differences: list[Difference]) -> Difference | None:
        order = {"shape": 2, "nan": 1, "values": 0}
        return max(filter(self.is_met_by, differences), key=lambda d: (order[d.sort], d.relative), default=None)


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
