"""Finds the rule in the sizes at which a repro fails: a bound, a multiple, or neither."""

import logging
from collections.abc import Callable

from bisect_ort.diagnose.experiments import RESULTS
from bisect_ort.diagnose.variations import Variation
from bisect_ort.graph.case import Case
from bisect_ort.graph.data import data_tensors
from bisect_ort.graph.resizing import Resizing, is_list_of_sizes, resized
from bisect_ort.trials.verdict import Verdict
from bisect_ort.units import listed

_log = logging.getLogger(__name__)

LEAST_BOUND = 8  # a smaller size is what the shrinking happened to leave
NEIGHBOURS = 8  # sizes that are tried above the one that fails
_MULTIPLES = (2, 4, 8)
_MOST_SMALL_SIZES = 3


class _Sizes:
    """Tries the repro with one of its sizes changed wherever that occurs, and remembers the verdicts."""

    def __init__(self, judge: Callable[[Case], Verdict], case: Case, size: int, where: str) -> None:
        self.verdicts, self._twins = {size: Verdict.SAME}, dict[int, Case]()
        self._judge, self._case, self._size, self._where = judge, case, size, where

    def verdict(self, size: int) -> Verdict:
        if size not in self.verdicts:
            varied = resized(self._case, Resizing({self._size: size}))
            self.verdicts[size] = self._judge(varied) if varied else Verdict.INVALID
            self._twins |= {size: varied} if varied else {}
            if self.verdicts[size] is Verdict.PASS and size < self._size and self._fails_from_the_end(size):
                self.verdicts[size] = Verdict.SAME
            if (verdict := self.verdicts[size]) is not Verdict.INVALID:
                _log.info("Variation from a size of %d %s to %d: %s.", self._size, self._where, size, RESULTS[verdict])
        return self.verdicts[size]

    def _fails_from_the_end(self, size: int) -> bool:
        """Whether the last elements fail at this size. Cropping to the first has then only cut off a harmful value."""
        varied = resized(self._case, Resizing({self._size: size}, from_end=True))
        return varied is not None and self._judge(varied) is Verdict.SAME

    def multiple_from(self, first: int) -> int | None:
        """Returns the number whose multiples, and no other sizes, pass among the sizes from `first` up."""
        passing = {size: self.verdict(size) is Verdict.PASS for size in range(first, first + NEIGHBOURS)}
        if any(self.verdicts[size] not in (Verdict.PASS, Verdict.SAME) for size in passing):
            return None
        return next((each for each in _MULTIPLES if all(passing[size] == (size % each == 0) for size in passing)), None)

    def variation(self, failing: int, passing: int, rule: str) -> Variation:
        return Variation(
            "size", self._twins[passing], f"with a size of {failing:,} {self._where}", f"with {passing:,}{rule}"
        )

    def by_multiple(self, failing: int, multiple: int) -> Variation:
        rule = f". Of the sizes from {failing:,} to {failing + NEIGHBOURS - 1:,}, only the multiples of {multiple} pass"
        return self.variation(failing, failing + -failing % multiple, rule)


def size_rule(judge: Callable[[Case], Verdict], case: Case) -> Variation | None:
    """Returns the nearest size that passes, as a variation whose text gives the rule, or None if none is found."""
    places = {
        size: f"along axis {axis} of {tensor.name!r}"
        for tensor in sorted(data_tensors(case), key=lambda tensor: tensor.name)
        if not is_list_of_sizes(tensor)
        for axis, size in enumerate(tensor.shape)
        if size > 1
    }
    largest_first = sorted(places, reverse=True)
    if places and largest_first[0] > LEAST_BOUND:
        return _around_a_bound(_Sizes(judge, case, largest_first[0], places[largest_first[0]]), largest_first[0])
    for size in [size for size in largest_first if size % 4][:_MOST_SMALL_SIZES]:
        sizes = _Sizes(judge, case, size, places[size])
        if sizes.verdict(size + -size % 4) is Verdict.PASS and (multiple := sizes.multiple_from(size)):
            return sizes.by_multiple(size, multiple)
    return None


def _around_a_bound(sizes: _Sizes, size: int) -> Variation | None:
    """Bisects a size that the shrinking could not halve, and then tries larger ones to see if that is a bound."""
    passing, failing = size // 2, size
    if sizes.verdict(passing) is not Verdict.PASS:
        return None
    while failing - passing > 1:
        if (verdict := sizes.verdict(middle := (passing + failing) // 2)) not in (Verdict.PASS, Verdict.SAME):
            break
        passing, failing = (middle, failing) if verdict is Verdict.PASS else (passing, middle)
    if multiple := sizes.multiple_from(failing):
        return sizes.by_multiple(failing, multiple)
    above = sorted(each for each, verdict in sizes.verdicts.items() if each > failing and verdict is Verdict.PASS)
    also = f". That is no bound: it also passes with {listed([f'{each:,}' for each in above])}" if above else ""
    return sizes.variation(failing, passing, also)
