"""The search for what matters about a small case: it changes one aspect at a time until the case passes.

A subclass is the judge, and says what passing means. In `trigger.py` the failure must go away, and in
`placement/reasons.py` the provider must take the nodes.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable

from bisect_ort.diagnose.experiments import RESULTS
from bisect_ort.diagnose.variations import Variation, Variations
from bisect_ort.graph.case import Case
from bisect_ort.graph.types import is_valid
from bisect_ort.trials.verdict import Verdict

_log = logging.getLogger(__name__)


class Search(ABC):
    """Judges the variations of one case."""

    results = RESULTS  # what the log calls each verdict

    def __init__(self, case: Case) -> None:
        self.case, self._must_be_valid = case, is_valid(case.model)

    @abstractmethod
    def judge(self, varied: Case) -> Verdict:
        """Tries a variation. The verdict is INVALID if it was not tried, or if its result would tell nothing."""

    def is_sound(self, varied: Case) -> bool:
        """Whether a variation is a valid model. That is not asked of it if the case itself is none."""
        return not self._must_be_valid or is_valid(varied.model)

    def passing(self, variations: Iterable[Variation]) -> Variations:
        """Yields the first variation of each aspect that passes. Each is tried only when the caller asks for more."""
        found = set[str]()
        for variation in (each for each in variations if each.aspect not in found):
            if (verdict := self.judge(variation.case)) is not Verdict.INVALID:
                result = self.results[verdict]
                _log.info('Variation from "%s" to "%s": %s.', variation.failing, variation.passing, result)
            if verdict is Verdict.PASS:
                found.add(variation.aspect)
                yield variation

    def first_passing(self, variations: Iterable[Variation]) -> Variation | None:
        return next(self.passing(variations), None)
