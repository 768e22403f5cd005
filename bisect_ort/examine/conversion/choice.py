"""Chooses the regions to restore: as few as reach the user's aim, or else as many as are worth their size."""

import bisect
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from bisect_ort.examine.conversion.pairing import Region
from bisect_ort.examine.conversion.ranking import ErrorWith, Group

WORTH_OF_HALVING = 1 / 6  # the share of the bytes that the conversion saved for which half the error is a good trade
RUINED = 0.25  # an error at which an answer is of no use, whatever the size
MOST_STEPS, MOST_TAKEN_BACK = 8, 8
_STEP = 0.7  # the error is measured whenever it should have fallen by this factor


@dataclass(frozen=True)
class Choice:
    """Some regions to restore, and the model that results."""

    regions: tuple[Region, ...]
    error: float
    size: int  # of the model, in bytes


def _in_order(groups: Sequence[Group]) -> list[Group]:
    """Sorts groups by their error for each byte, the most first.

    Errors that are independent add up in their squares.
    """
    return sorted(groups, key=lambda group: -(group.cost**2) / group.size)


def trade_off(
    groups: Sequence[Group], error_with: ErrorWith, size_with: Callable[[Collection[Region]], int], good_enough: float
) -> list[Choice]:
    """Returns choices with ever more regions restored, from none on, each with its measured error."""
    ordered = _in_order(groups)
    steps = [Choice((), error_with(()), size_with(()))]
    due = min(math.hypot(*(group.cost for group in ordered)), 1) * _STEP
    for count in range(1, len(ordered) + 1):
        if steps[-1].error <= good_enough or len(steps) > MOST_STEPS:
            break
        if (expected := math.hypot(*(group.cost for group in ordered[count:]))) <= due:
            regions = tuple(region for group in ordered[:count] for region in group.regions)
            steps.append(Choice(regions, error_with(regions), size_with(regions)))
            due = expected * _STEP
    return steps


def best_trade(steps: Sequence[Choice], good_enough: float, original_size: int) -> Choice:
    """Returns the step after which restoring more buys little. That is the first if none is worth its size."""
    saved = max(original_size - steps[0].size, steps[0].size)  # a conversion may also have been for speed

    def badness(step: Choice) -> tuple[bool, float]:
        given_up = max(step.size - steps[0].size, 0) / saved
        return step.error > RUINED, math.log2(max(step.error, good_enough)) + given_up / WORTH_OF_HALVING

    return min(steps, key=badness)


def fewest_that_reach(
    groups: Sequence[Group], is_enough: Callable[[Collection[Region]], bool]
) -> tuple[Region, ...] | None:
    """Returns few regions that are enough, or None if all of them are not.

    It bisects along the order, and then takes back the largest groups that prove needless.
    """
    ordered = _in_order(groups)
    regions = [region for group in ordered for region in group.regions]
    count = bisect.bisect_left(range(len(regions) + 1), True, key=lambda length: is_enough(regions[:length]))
    if count > len(regions):
        return None
    chosen = regions[:count]
    earlier = [group for group in ordered if set(group.regions) <= set(chosen[:-1])]
    for group in sorted(earlier, key=lambda group: group.cost / group.size)[:MOST_TAKEN_BACK]:
        if is_enough(fewer := [region for region in chosen if region not in group.regions]):
            chosen = fewer
    return tuple(chosen)
