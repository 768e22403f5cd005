"""Passes that replace the user's values by plain ones, and keep only the elements that matter."""

import zlib
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bisect_ort.graph.anonymize import free_texts, replace_text
from bisect_ort.graph.case import Array
from bisect_ort.graph.data import DataTensor, data_tensors, edit_data
from bisect_ort.graph.operators import shape_operands
from bisect_ort.graph.types import is_float
from bisect_ort.slicing.problem import Problem
from bisect_ort.slicing.sequences import minimize

MAX_ELEMENTS = 16 * 1024**2
MAX_PIECES = 32
Filler = Callable[[str, Array], Array]


def _ones(name: str, like: Array) -> Array:
    return np.full(like.shape, "a" if like.dtype.kind == "O" else 1, like.dtype)


def _zeros(name: str, like: Array) -> Array:
    return np.full(like.shape, "" if like.dtype.kind == "O" else 0, like.dtype)


def _pattern(low: int, high: int, seed: int = 0) -> Filler:
    """Returns a filler of random integers from `low` to `high`. They depend on none of the user's values."""

    def fill(name: str, like: Array) -> Array:
        random = np.random.default_rng([seed, zlib.crc32(name.encode())])
        numbers = np.asarray(random.integers(low, high, like.shape, np.int16, endpoint=True))
        if like.dtype.kind == "O":
            return numbers.astype(str).astype(object)
        return np.asarray(
            numbers if is_float(like.dtype) else np.abs(numbers) % (2 if like.dtype == bool else 4)
        ).astype(like.dtype)

    return fill


_FILLERS = (_ones, _zeros, _pattern(-4, 4))
_MORE_FILLERS = (_pattern(1, 9), _pattern(-9, -1), _pattern(-4, 4, seed=1), _pattern(-1000, 1000))


def _real_tensors(problem: Problem) -> list[DataTensor]:
    """Returns the tensors that still hold the user's values and may be replaced.

    Short lists of integers often set sizes. They are left alone, unless --anonymize is on and they may be data.
    """
    case, hides_values = problem.best, problem.traits.hides_values
    sizes_and_axes = shape_operands(case.model) if hides_values else set()
    return [
        tensor
        for tensor in data_tensors(case)
        if tensor.name not in case.synthetic
        and 0 < tensor.size <= MAX_ELEMENTS
        and (not tensor.looks_like_shape or (hides_values and (tensor.is_fed or tensor.name not in sizes_and_axes)))
    ]


def replace_values(problem: Problem) -> None:
    """Replaces inputs and weights by ones, zeros or a simple pattern.

    Zeros in a divisor fail like many a real fault, so this is skipped when nothing could tell the two apart.
    """
    if problem.traits.is_blind:
        return
    fillers = _FILLERS + _MORE_FILLERS if problem.traits.hides_values else _FILLERS
    for filler in fillers:
        _fill(problem, filler, {tensor.name for tensor in _real_tensors(problem)})
    if problem.traits.hides_values or not problem.traits.is_costly:
        for filler in fillers:
            names = [tensor.name for tensor in _real_tensors(problem)]
            minimize(names, lambda kept: _fill(problem, filler, set(names).difference(kept)))  # noqa: B023


def replace_texts(problem: Problem) -> None:
    """Replaces string attributes that may be private."""
    if problem.traits.is_blind or not problem.traits.hides_values:
        return
    for number in reversed(range(len(list(free_texts(problem.best.model))))):
        model = problem.best.draft()
        replace_text(list(free_texts(model))[number][1])
        problem.consider_any(problem.best.with_model(model))


def _fill(problem: Problem, filler: Filler, names: set[str]) -> bool:
    """Tries the best case with these tensors refilled, and returns whether that was kept."""
    case = problem.best
    edited = edit_data(case, names, filler) if names else None
    return edited is not None and problem.consider(replace(edited, synthetic=case.synthetic.union(names)))


def blank_elements(problem: Problem) -> None:
    """Zeroes the parts of a real tensor that the failure does not need."""
    if problem.traits.is_blind or (problem.traits.is_costly and not problem.traits.hides_values):
        return
    for tensor in _real_tensors(problem):
        if tensor.size > 1:
            _blank_in(problem, tensor)


def _blank_in(problem: Problem, tensor: DataTensor) -> None:
    case, pieces = problem.best, min(MAX_PIECES, tensor.size)

    def accept(kept: list[int]) -> bool:
        def blank(name: str, array: Array) -> Array:
            is_kept = np.isin(np.arange(array.size) * pieces // max(1, array.size), kept).reshape(array.shape)
            return np.where(is_kept, array, _zeros(name, array))

        edited = edit_data(case, {tensor.name}, blank)
        return edited is not None and problem.consider_any(edited)

    minimize(range(pieces), accept, allow_empty=False)
