"""A model on its way to being a fix, and what can come of one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bisect_ort.examine.expectation import Expectation
from bisect_ort.facts.diagnosis import Experiment
from bisect_ort.facts.fix import Change, Fix, NoFix, Proof
from bisect_ort.facts.subject import Subject
from bisect_ort.graph.case import Case


@dataclass(frozen=True)
class Draft:
    """The user's model with the changes so far, and what is expected of it."""

    case: Case
    expected: Expectation
    changes: tuple[Change, ...] = ()
    touched: frozenset[str] = frozenset()  # the keys of the nodes that the last change was meant for
    is_for_shapes: bool = False

    def checked_against_itself(self) -> "Draft":
        """A restored model that needs rewrites too is checked as any with those is."""
        if self.expected.same_as:
            return self
        return replace(self, expected=replace(self.expected, same_as=self.case, on_usual_inputs=True))

    def given_up(self, reason: str, tried: Sequence[Experiment] = ()) -> NoFix:
        return NoFix(reason, list(tried), self.merged_changes())

    def merged_changes(self) -> list[Change]:
        """A rewrite that reached the places of one fault in several rounds is one change."""
        merged: dict[tuple[str, int], Change] = {}
        for change in self.changes:
            if earlier := merged.get((change.description, change.fault)):
                proof = earlier.proof and change.proof and Proof.of_all([earlier.proof, change.proof])
                change = replace(change, nodes=[*earlier.nodes, *change.nodes], proof=proof)
            merged[change.description, change.fault] = change
        return list(merged.values())


@dataclass(frozen=True)
class Verified:
    """A draft whose written file has passed."""

    fix: Fix
    draft: Draft
    subject: Subject  # runs that file
    folder: Path  # in the scratch folder until it is published


@dataclass(frozen=True)
class Refused:
    why: str  # completes "The whole model ..."
