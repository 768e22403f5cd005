"""Measures what regions cost at the outputs, in a number of whole runs that grows with the logarithm of their number.

The cost of some regions is the model's error when only they are left converted. Unlike the gain from restoring them,
that is not hidden by another region that ruins the answer too.
"""

import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from bisect_ort.examine.conversion.isolation import Reading
from bisect_ort.examine.conversion.pairing import Region

SPLITS_PER_DOUBLING = 3  # each takes two runs
BYTES_OF_A_REGION = 4096  # what restoring one counts for beside its weights, so that fewer is better
_CLEAR_GAP = 3  # between the errors of two regions on their own
_NOISE = 1e-6
ErrorWith = Callable[[Collection[Region]], float]  # of the whole model, with these regions restored


@dataclass(frozen=True)
class Group:
    """Regions whose cost was measured together, the worst on its own first."""

    regions: tuple[Region, ...]
    cost: float
    size: int  # in bytes, of restoring them


def suspects_among(readings: Mapping[Region, Reading], changed: Collection[Region]) -> list[Region]:
    """Returns the regions that are off or changed, the worst first. One that only receives an overflow comes later."""
    regions = [region for region, reading in readings.items() if reading.error > _NOISE or region in changed]
    return sorted(regions, key=lambda region: (-readings[region].error, readings[region].overflows_on_entry))


class Ranking:
    """Splits the suspects into ever smaller groups."""

    def __init__(
        self,
        suspects: Sequence[Region],
        readings: Mapping[Region, Reading],
        extra_bytes: Callable[[Region], int],
        error_with: ErrorWith,
    ) -> None:
        self._suspects, self._readings, self._error_with = suspects, readings, error_with
        self._sizes = {region: extra_bytes(region) + BYTES_OF_A_REGION for region in suspects}
        self.groups = [Group(tuple(suspects), 1, sum(self._sizes.values()))]

    def refine(self, negligible: float, *, for_a_fix: bool) -> None:
        """Splits groups down to the costliest single region, and then wherever splitting could save the most."""
        group = self._measured(self._suspects)
        self.groups = [group]
        while len(group.regions) > 1:
            group = max(self._split(group), key=lambda half: half.cost)
        splits = math.ceil(math.log2(len(self._suspects) + 1)) * (SPLITS_PER_DOUBLING - 1 if for_a_fix else 1)
        for _ in range(splits):
            divisible = [each for each in self.groups if len(each.regions) > 1 and each.cost > negligible]
            if not divisible:
                return
            self._split(max(divisible, key=lambda each: each.cost * (each.size if for_a_fix else 1)))

    def _split(self, group: Group) -> list[Group]:
        """Splits a group at a clear gap in its regions' own errors, which parts the few from the many, or in half."""
        errors = [self._readings[region].error + _NOISE for region in group.regions]
        gaps = [high / low for high, low in itertools.pairwise(errors)]
        is_first = len(self.groups) < SPLITS_PER_DOUBLING
        middle = gaps.index(max(gaps)) + 1 if is_first and max(gaps) > _CLEAR_GAP else len(errors) // 2
        halves = [self._measured(part) for part in (group.regions[:middle], group.regions[middle:])]
        position = self.groups.index(group)
        self.groups[position : position + 1] = halves
        return halves

    def _measured(self, regions: Sequence[Region]) -> Group:
        left = set(regions)
        cost = self._error_with([region for region in self._suspects if region not in left])
        return Group(tuple(regions), cost, sum(self._sizes[region] for region in regions))

    @property
    def costliest(self) -> list[Group]:
        """The groups by their cost. Among equals a single region comes first, and then the order of the suspects."""
        return sorted(self.groups, key=lambda group: (-group.cost, len(group.regions) > 1))
