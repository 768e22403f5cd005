"""Passes that shrink sizes. Equal sizes are assumed to belong together, and a trial shows whether they do."""

from collections import Counter
from collections.abc import Callable, Iterator

from bisect_ort.graph.case import Case
from bisect_ort.graph.data import data_tensors, read_data
from bisect_ort.graph.resizing import Resizing, is_list_of_sizes, resized
from bisect_ort.graph.types import frozen_inputs, with_refreshed_shapes
from bisect_ort.slicing.problem import Problem

ALREADY_SMALL, ALREADY_SMALL_WHEN_COSTLY = 64, 4096  # elements
MOST_COSTLY_MISSES = 2  # after so many crashes or hangs from edits, the failure is treated as a costly one


def shrink_dimensions(problem: Problem) -> None:
    """Shrinks all sizes at once, then each size wherever it occurs, then single axes of large tensors."""
    for least in (1, 2):
        if problem.best.element_count > _small_enough(problem):
            _try(problem, Resizing({size: least for size in _sizes(problem.best) if size > least}))
    for size in _sizes(problem.best):
        if problem.best.element_count > _small_enough(problem):
            _shrink(problem, size, _resizings_everywhere)
    for tensor in sorted(data_tensors(problem.best), key=lambda tensor: -tensor.size):
        for axis, size in enumerate(tensor.shape if tensor.size > 4 * _small_enough(problem) else ()):
            _shrink(problem, size, lambda _, old, new: iter([Resizing({old: new}, (tensor.name, axis))]))  # noqa: B023


def _small_enough(problem: Problem) -> int:
    is_costly = problem.traits.is_costly or problem.costly_misses >= MOST_COSTLY_MISSES
    return ALREADY_SMALL_WHEN_COSTLY if is_costly else ALREADY_SMALL


def _shrink(problem: Problem, size: int, resizings: Callable[[Case, int, int], Iterator[Resizing]]) -> None:
    """Shrinks one size to 1 or 2 if the failure survives that, and else in steps for as long as it does."""

    def reach(new: int) -> bool:
        return 0 < new < size and any(_try(problem, resizing) for resizing in resizings(problem.best, size, new))

    if reach(1) or reach(2):
        return
    while smaller := next((new for new in (size // 16, (size + 1) // 2) if new > 1 and reach(new)), None):
        size = smaller


def _resizings_everywhere(case: Case, old: int, new: int) -> Iterator[Resizing]:
    """Yields the ways to change a size everywhere: alone, with its multiples, and keeping the later half."""
    yield Resizing({old: new})
    # 384 = 6 x 64 must stay true when a Reshape splits the one into the others.
    if len(multiples := {size: size // old * new for size in _sizes(case) if size % old == 0}) > 1:
        yield Resizing(multiples)
    if new == (old + 1) // 2:
        yield Resizing({old: new}, from_end=True)


def _sizes(case: Case) -> list[int]:
    """Returns the sizes above 1: those of the largest tensors first, and last those found only in shape constants."""
    weights, tensors = Counter[int](), data_tensors(case)
    for arrays in read_data(case, (tensor.name for tensor in tensors if is_list_of_sizes(tensor))).values():
        weights.update({int(size): 0 for array in arrays for size in array.flat if 1 < size < 2**31})
    for tensor in (tensor for tensor in tensors if not is_list_of_sizes(tensor)):
        weights.update({size: tensor.size for size in tensor.shape if size > 1})
    return sorted(weights, key=lambda size: (-weights[size], -size))


def _try(problem: Problem, resizing: Resizing) -> bool:
    smaller = resized(problem.best, resizing, edits_shapes=not problem.traits.is_blind)
    return smaller is not None and problem.consider(smaller)


def freeze_dimensions(problem: Problem) -> None:
    """Makes the input shapes static. That can start fusions or resizing an error to creation, so it needs a trial."""
    if (frozen := frozen_inputs(problem.best)) is not None:
        problem.consider(with_refreshed_shapes(frozen))
