"""The values of the fix search: a draft of the fixed model, its goals, who proposes it, and what can come of it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bisect_ort.examine.expectation import Expectation
from bisect_ort.facts.costs import Conversion
from bisect_ort.facts.diagnosis import Experiment
from bisect_ort.facts.fault import Fault
from bisect_ort.facts.fix import Change, Edit, Fix, NoFix, Proof
from bisect_ort.facts.subject import Subject
from bisect_ort.graph.case import Case
from bisect_ort.remedy.verify import Verification
from bisect_ort.runtime.target import Target
from bisect_ort.trials.harness import Harness


@dataclass(frozen=True)
class OtherTarget:
    """A further target on which a fixed model must pass. It may have another runtime, so it has its own harness."""

    harness: Harness
    subject: Subject  # the user's model on that target


@dataclass(frozen=True)
class Goal:
    """One target on which a fixed model must pass, and what passing means there."""

    target: Target
    expected: Expectation
    other: OtherTarget | None = None  # None for the run's own harness


@dataclass(frozen=True)
class FurtherFault:
    """A fault of the user's model that showed only once an earlier one was repaired. It has no repro yet."""

    number: int  # that the changes for it have. It may still prove to be another place of an earlier fault.
    fault: Fault


@dataclass(frozen=True)
class Draft:
    """The model with the changes so far. Taking a change back is only going on from the draft before it."""

    case: Case
    goals: tuple[Goal, ...]  # the report describes the fixed model on the first
    start: Case  # the model whose nodes count as the user's own: theirs, or the restored one
    changes: tuple[Change, ...] = ()
    further_faults: tuple[FurtherFault, ...] = ()
    is_for_shapes: bool = False  # its inputs were declared with the shapes that they were given
    conversion: Conversion | None = None  # the comparison that its restored regions were chosen by

    def checked_against_itself(self) -> "Draft":
        """Makes a restored model the one that further changes must equal, as the user's own is for any other."""

        def with_same_as(goal: Goal) -> Goal:
            expected = replace(goal.expected, same_as=self.case, on_usual_inputs=True)
            return goal if goal.expected.same_as else replace(goal, expected=expected)

        return replace(self, goals=tuple(map(with_same_as, self.goals)))

    @property
    def other_targets(self) -> list[OtherTarget]:
        return [goal.other for goal in self.goals if goal.other]

    def other_target_of(self, fault: Fault) -> OtherTarget | None:
        """Returns the further target on which a fault has shown, or None if that was the run's own."""
        return next(
            (each for each in self.other_targets if each.subject.target_name == fault.subject.target_name), None
        )

    def where(self, fault: Fault) -> str:
        """Returns " on NAME" if there are several targets, and else nothing."""
        return f" on {fault.subject.target_name}" if self.other_targets else ""

    def given_up(self, reason: str, tried: Sequence[Experiment] = ()) -> "Stuck":
        return Stuck(NoFix(reason, list(tried), self.merged_changes()), self)

    @property
    def edits(self) -> list[Edit] | None:
        """What makes this model from the user's, or None if a change has not recorded that."""
        edits = [edit for change in self.changes for edit in change.edits]
        return edits if all(change.edits for change in self.changes) else None

    def merged_changes(self) -> list[Change]:
        """Returns the changes, with a rewrite that reached the places of one fault in several rounds as one."""
        merged: dict[tuple[str, int], Change] = {}
        for change in self.changes:
            if earlier := merged.get((change.description, change.fault)):
                proof = earlier.proof and change.proof and Proof.of_all([earlier.proof, change.proof])
                change = replace(change, nodes=[*earlier.nodes, *change.nodes], proof=proof)
            merged[change.description, change.fault] = change
        return list(merged.values())


@dataclass(frozen=True)
class Proposal:
    """A draft whose latest change has been proved, but not yet run in the whole model."""

    draft: Draft
    number: int  # of the fault that the change is for
    meant_for: Fault | None  # that fault, unless the change only moves nodes to the provider
    touched: frozenset[str] = frozenset()  # the keys of the nodes at every place of that fault
    is_complete: bool = True  # False for a part of a plan: if that passes, the search still goes on
    is_last_resort: bool = False  # a fault in its new nodes may then be repaired off the provider


@dataclass(frozen=True)
class Verified:
    """A draft whose written file has met every goal."""

    fix: Fix
    draft: Draft
    subject: Subject  # runs that file
    folder: Path  # in the scratch folder until it is published
    verification: Verification  # on the first goal


@dataclass(frozen=True)
class Failed:
    """The latest change has not worked, and another may."""

    why: str  # completes "The whole model ..."
    may_end_in_a_detour: bool = False  # its new nodes have a fault for which nothing off the provider has been tried


@dataclass(frozen=True)
class Stuck:
    """A fault is left that no change repairs."""

    no_fix: NoFix
    draft: Draft  # with the repairs of the faults before it


class Proposer(ABC):
    """A source of changes for the search, which runs each proposal before it asks for the next."""

    @abstractmethod
    def proposals(self) -> Iterator[Proposal]:
        """Yields drafts with one more proved change, the most promising first."""

    @abstractmethod
    def take_back(self, outcome: Failed | Stuck) -> None:
        """Learns that the latest proposal has failed, and how."""

    @abstractmethod
    def give_up(self) -> Stuck:
        """Says why there is no fix, once no proposal is left."""

    def choose(self, verified: Sequence[Verified]) -> Verified | None:
        """Returns the one to ship of the proposals that have passed, or None if none is worth it."""
        return verified[-1] if verified else None
