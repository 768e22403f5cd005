"""Delta debugging and binary searches over plain sequences. Nothing here knows about ONNX."""

import bisect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from bisect_ort.trials.verdict import Verdict

T = TypeVar("T")
_STEPS_FROM_A_GUESS = (0, -1, 1, 3, 7)
_STEPS_FROM_A_BAD_CUT = (1, -1, 3)


def _unheeded(upcoming: Iterator[Any]) -> None:
    pass


def minimize(
    items: Sequence[T],
    accept: Callable[[list[T]], bool],
    *,
    allow_empty: bool = True,
    expect: Callable[[Iterator[list[T]]], None] = _unheeded,
) -> list[T]:
    """Returns a subsequence that `accept` takes and from which no single item can go, by delta debugging.

    Later items are removed first. Before each candidate is tried, `expect` is told those that follow if it is refused.
    """
    kept = list(items)
    if kept and allow_empty and accept([]):
        return []
    size = (len(kept) + 1) // 2
    while len(kept) > 1:
        before = len(kept)
        for end in range(before, 0, -size):
            candidates = _without_a_piece(kept, end, size)
            if candidate := next(candidates):
                expect(filter(None, candidates))
                kept = candidate if accept(candidate) else kept
        if size == 1 and len(kept) == before:
            break
        size = (min(size, len(kept)) + 1) // 2
    return kept


def _without_a_piece(items: list[T], last_end: int, size: int) -> Iterator[list[T]]:
    for end in range(last_end, 0, -size):
        yield items[: max(0, end - size)] + items[end:]


def shortest_stretch(items: Sequence[T], accept: Callable[[list[T]], bool]) -> list[T]:
    """Cuts the end and then the start off items that `accept` takes, by binary search. The middle stays as it is."""
    end = 1 + last_that_holds(range(len(items) + 1), lambda end: not accept(list(items[:end])))
    start = bisect.bisect_left(range(end), True, 1, key=lambda start: not accept(list(items[start:end]))) - 1
    return list(items[start:end])


def shortest_failing_prefix(
    length: int,
    probe: Callable[[int], Verdict],
    *,
    guess: int | None = None,
    share: float = 0.5,
    expect: Callable[[Iterator[int]], None] = _unheeded,
    shortcut: Callable[[int, int], int | None] = lambda passing, failing: None,
) -> int:
    """Returns a length whose prefix fails while the next shorter one does not. The whole must be known to fail.

    A cut through a fused pattern can give another failure, so such a cut is moved. Each probe goes `share` of the way
    into the unknown range: a small share makes most probes pass, which pays when failures are expensive. `shortcut` is
    shown the range before each probe, and may end the search with an answer of its own.
    """
    passing, failing = 0, length
    moving_helps = True

    def narrow(size: int, verdict: Verdict) -> None:
        nonlocal passing, failing
        passing, failing = (passing, size) if verdict is Verdict.SAME else (size, failing)

    def sizes_after(size: int, limit: int) -> Iterator[int]:
        """Yields the lengths that are probed next if every probe passes."""
        while limit - size > 1:
            yield (size := size + max(1, int((limit - size) * share)))

    for step in _STEPS_FROM_A_GUESS if guess else ():
        if passing < (size := (guess or 0) + step) < failing:
            narrow(size, probe(size))
    while failing - passing > 1:
        if answer := shortcut(passing, failing):
            return answer
        size = next(upcoming := sizes_after(passing, failing))
        expect(upcoming)
        verdict = probe(size)
        if moving_helps and verdict in (Verdict.OTHER, Verdict.INVALID):
            nearby = (size + step for step in _STEPS_FROM_A_BAD_CUT if passing < size + step < failing)
            tried = ((moved, probe(moved)) for moved in nearby)
            clear = next((pair for pair in tried if pair[1] in (Verdict.SAME, Verdict.PASS)), None)
            moving_helps = clear is not None
            size, verdict = clear or (size, verdict)
        narrow(size, verdict)
    return failing


def doubling(start: int, limit: int) -> Iterator[int]:
    """Yields `start`, twice that, and so on, ending with `limit` itself."""
    while start < limit:
        yield start
        start *= 2
    yield limit


def last_that_holds(items: Sequence[T], holds: Callable[[T], bool]) -> T:
    """Returns the last item for which `holds` is true, given that it is true of the first and false of the last.

    The search starts at the end, where trials are cheap.
    """
    last = len(items) - 1
    good, bad = 0, last
    for step in doubling(1, last):
        if step == last or holds(items[last - step]):
            good = last - step
            break
        bad = last - step
    return items[bisect.bisect_left(range(bad), True, good + 1, key=lambda at: not holds(items[at])) - 1]
