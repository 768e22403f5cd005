"""Finds which of the original's tensors each one of a converted region was made from, so both can get new values.

A conversion's repro is two sets of nodes that should agree. New values in only one would make any two differ.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from bisect_ort.graph.case import Array
from bisect_ort.graph.types import float_limits, is_float

FEWEST_FITTED = 4  # elements; any two fit a line
LARGEST_RESIDUAL = 0.02  # of the spread of the original's values


@dataclass(frozen=True, eq=False)
class Derivation:
    """The original's tensor is the converted one, perhaps transposed, times `factor` plus `offset`.

    That covers a copy, a cast, quantizing by tensor or by channel, and a scale that an optimizer has folded in.
    """

    converted: str
    original: str
    is_transposed: bool = False
    factor: Array | float = 1.0
    offset: Array | float = 0.0

    def as_original(self, converted: Array) -> Array:
        return np.asarray(self.oriented(converted).astype(np.float64) * self.factor + self.offset)

    def as_converted(self, original: Array, like: Array) -> Array:
        """Returns the nearest values that the type of `like` holds."""
        numbers = self.oriented(np.asarray((original.astype(np.float64) - self.offset) / self.factor))
        if not is_float(like.dtype) and like.dtype.kind in "iu":
            numbers = np.clip(np.rint(numbers), np.iinfo(like.dtype).min, np.iinfo(like.dtype).max)
        with np.errstate(all="ignore"):
            return np.asarray(numbers).astype(like.dtype)

    def oriented(self, array: Array) -> Array:
        return array.T if self.is_transposed else array


def derivations_between(
    converted: Mapping[str, Array], original: Mapping[str, Array], own_names: Mapping[str, str]
) -> list[Derivation]:
    """Returns at most one derivation for each converted tensor. One of the original's may be in several.

    A few numbers, or a tensor of ones, can equal several by chance. Then only a name tells, which converters extend.
    `own_names` has the names that the original itself has for its tensors.
    """
    derivations = []
    for name, ours in converted.items():
        for is_exact in (True, False) if ours.dtype.kind != "O" else ():
            candidates = (next(_derivations(name, ours, *each, is_exact=is_exact), None) for each in original.items())
            found = list(filter(None, candidates))
            is_telling = len(found) == 1 and ours.size >= FEWEST_FITTED
            if found := found if is_telling else [each for each in found if name.startswith(own_names[each.original])]:
                derivations.append(max(found, key=lambda each: len(own_names[each.original])))
                break
    return derivations


def _derivations(name: str, converted: Array, other: str, original: Array, *, is_exact: bool) -> Iterator[Derivation]:
    for is_transposed in (False, True)[: 1 + (converted.ndim == 2)]:
        ours = converted.T if is_transposed else converted
        if ours.shape != original.shape or not (is_float(original.dtype) or (is_exact and original.dtype.kind != "O")):
            continue
        if is_exact:
            with np.errstate(all="ignore"):
                is_cast = (
                    is_float(ours.dtype) == is_float(original.dtype) and (original.astype(ours.dtype) == ours).all()
                )
            yield from [Derivation(name, other, is_transposed)] if is_cast else ()
            continue
        every_axis = tuple(range(ours.ndim))
        for axes in (every_axis, *(every_axis[:kept] + every_axis[kept + 1 :] for kept in every_axis)):
            if line := _fitted(ours, original, axes):
                yield Derivation(name, other, is_transposed, *line)


def _fitted(converted: Array, original: Array, axes: tuple[int, ...]) -> tuple[Array, Array] | None:
    """Returns the factor and the offset along these axes, if a line goes through all the values but for rounding."""
    if np.prod([converted.shape[axis] for axis in axes]) < FEWEST_FITTED:
        return None
    ours, theirs = converted.astype(np.float64), original.astype(np.float64)
    with np.errstate(all="ignore"):
        centred = ours - ours.mean(axes, keepdims=True)
        factor = (centred * theirs).sum(axes, keepdims=True) / (centred * centred).sum(axes, keepdims=True)
        offset = (theirs - factor * ours).mean(axes, keepdims=True)
        residual = np.abs(ours * factor + offset - theirs)
        step = (
            float(float_limits(converted.dtype).eps) * np.abs(theirs) if is_float(converted.dtype) else np.abs(factor)
        )
        allowed = np.minimum(step + LARGEST_RESIDUAL * theirs.std(axes, keepdims=True), np.abs(theirs).max() / 8)
        is_line = np.isfinite(factor).all() and factor.all() and (residual <= allowed).all()
    return (factor, offset) if is_line else None
