"""Finds several changes that make a case pass together, where it has more than one reason to fail."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from bisect_ort.diagnose.experiments import RESULTS
from bisect_ort.diagnose.variations import Kind, Variation
from bisect_ort.graph.case import Case
from bisect_ort.trials.verdict import Verdict
from bisect_ort.units import listed

_log = logging.getLogger(__name__)

MOST_CHANGES_TRIED, MOST_CHANGES_NAMED = 12, 5


@dataclass(frozen=True)
class RepeatableChange:
    """A variation that can be made of another case too, where its kind gives one in the same words."""

    kind: Kind
    made: Variation

    def of(self, case: Case) -> "RepeatableChange | None":
        made = self.made
        alike = [each for each in self.kind(case) if (each.aspect, each.passing) == (made.aspect, made.passing)]
        same = [each for each in alike if len(alike) == 1 or each.failing == made.failing]  # sizes in it may differ
        return RepeatableChange(self.kind, same[0]) if same else None


def several_changes(judge: Callable[[Case], Verdict], case: Case, kinds: Iterable[Kind]) -> list[RepeatableChange]:
    """Makes one change on top of the other until the case passes, and then takes back each that it can do without."""
    changes = _until_it_passes(judge, case, kinds)
    for position in reversed(range(len(changes) - 1)):
        fewer = repeated_on(case, [*changes[:position], *changes[position + 1 :]])
        if fewer and judge(fewer[-1].made.case) is Verdict.PASS:
            changes = fewer
    return changes if len(changes) <= MOST_CHANGES_NAMED else []


def as_one_variation(changes: Sequence[RepeatableChange]) -> Variation:
    """Returns the case that the last of some changes has made, in words that name them all."""
    if len(steps := [change.made for change in changes]) == 1:
        return steps[0]
    failing, passing = (
        listed([step.failing for step in steps]),
        listed(list(dict.fromkeys(step.passing for step in steps))),
    )
    return Variation(steps[0].aspect, steps[-1].case, failing, f"only after a change to each: {passing}")


def _until_it_passes(judge: Callable[[Case], Verdict], case: Case, kinds: Iterable[Kind]) -> list[RepeatableChange]:
    changes: list[RepeatableChange] = []
    for kind in kinds:
        for variation in kind(case):
            change = RepeatableChange(kind, variation).of(case)
            if change is None or (verdict := judge(change.made.case)) is Verdict.INVALID:
                continue
            changes.append(change)
            words = change.made.failing, change.made.passing
            _log.info('Variation %d of several, from "%s" to "%s": %s.', len(changes), *words, RESULTS[verdict])
            if verdict is Verdict.PASS:
                return changes
            if len(changes) == MOST_CHANGES_TRIED:
                return []
            case = change.made.case
    return []


def repeated_on(case: Case, changes: Sequence[RepeatableChange]) -> list[RepeatableChange] | None:
    """Makes the changes of another case, one on top of the other. Returns None if one of them cannot be made."""
    made: list[RepeatableChange] = []
    for change in changes:
        if (again := change.of(made[-1].made.case if made else case)) is None:
            return None
        made.append(again)
    return made
