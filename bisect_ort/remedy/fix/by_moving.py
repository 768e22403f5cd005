"""Proposes moves, for `--no-cpu-fallback --fix`: changes after which the provider takes more of the model's nodes."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace

from bisect_ort.diagnose.placement.survey import survey
from bisect_ort.facts.fault import Fallback, Fault
from bisect_ort.facts.repro import Diagnosed
from bisect_ort.facts.where_it_runs import Moved, Placement
from bisect_ort.graph.case import Case
from bisect_ort.graph.placement import LeftNode, Placed
from bisect_ort.remedy.fix.drafts import Draft, Failed, OtherTarget, Proposal, Proposer, Stuck, Verified
from bisect_ort.remedy.fix.move_planner import Move, Planner
from bisect_ort.remedy.fix.shipping import fastest_run
from bisect_ort.trials.harness import Harness
from bisect_ort.units import listed

MOST_PLANS = 4


class Moving(Proposer):
    """A node that the provider takes may fail there. The search repairs that, or else the move is given up."""

    def __init__(
        self, harness: Harness, start: Draft, faults: Sequence[Diagnosed], on: OtherTarget | None = None
    ) -> None:
        """The nodes are moved on the run's own target, or `on` another. Each move is weighed on all of them."""
        fault = faults[0].fault
        self._everywhere = [OtherTarget(harness, fault.subject), *start.other_targets]
        self._other_name = on.subject.target_name if on else None
        if on:
            harness, fault = on.harness, replace(fault, subject=fault.subject.on_the_target_of(on.subject))
        self._harness, self._start, self._target = harness, start, fault.subject.target
        self._number = next((at for at, each in enumerate(faults, start=1) if isinstance(each.fault, Fallback)), 1)
        self._planner = Planner(harness, fault)
        self._failure: str | None = None  # how the latest proposal has failed, if it has

    def proposals(self) -> Iterator[Proposal]:
        """Yields a whole plan, and if that fails, its moves one by one. The next plan lacks the first that fails."""
        for _ in range(MOST_PLANS if self._harness.trials.can_tell_placement(self._target) else 0):
            self._harness.progress.begin("fix")
            if not (moves := self._plan()):
                return
            yield self._with(moves, is_complete=True)
            culprit, failure = moves[-1], self._failure
            for count, move in enumerate(moves[:-1], start=1):
                yield self._with(moves[:count], is_complete=False)
                if self._failure:
                    culprit, failure = move, self._failure
                    break
            assert failure  # the search asks for nothing more after a complete proposal that has passed
            self._planner.give_up(culprit.idea, failure)

    def take_back(self, outcome: Failed | Stuck) -> None:
        if isinstance(outcome, Failed):
            self._failure = f"the whole model {outcome.why}"
        else:
            reason = outcome.no_fix.reason.removesuffix(".")
            self._failure = f"the provider takes the nodes, and then the model fails ({reason})"

    def _plan(self) -> list[Move]:
        """Returns the planner's moves. With several targets it does without each one that costs more than it gains."""
        start = self._start.case
        best = self._planner.plan(start)
        if not self._everywhere[1:]:
            return best

        def cost_after(moves: Sequence[Move]) -> tuple[int, ...]:
            return self._cost_of(moves[-1].case if moves else start)

        cases = [start, *(move.case for move in best)]
        for move, before in list(zip(best, cases, strict=False)):
            if any(map(operator.gt, self._copies_on_each(move.case), self._copies_on_each(before))):
                without = self._planner.plan_without(move.idea, start)
                if cost_after(without) < cost_after(best):
                    best = without
                    self._planner.give_up(move.idea, "there are more copies over all targets")
        return best if cost_after(best) < cost_after([]) else []

    def _placed_on_each(self, case: Case) -> list[Placed]:
        return [each.harness.placement.of_nodes(case, each.subject.target.keeping_names()) for each in self._everywhere]

    def _copies_on_each(self, case: Case) -> list[int]:
        return [placed.logged.copies for placed in self._placed_on_each(case)]

    def _cost_of(self, case: Case) -> tuple[int, ...]:
        """On one target, fewer nodes on the CPU provider are better. Over several, the copies count first.

        A provider that takes no node makes no copy, which is no gain.
        """
        placed = self._placed_on_each(case)
        left = sum(len(each.left) for each in placed)
        if not placed[1:]:
            return (left,)
        return sum(each.logged.is_all_on_cpu for each in placed), sum(each.logged.copies for each in placed), left

    def choose(self, verified: Sequence[Verified]) -> Verified | None:
        """Returns the model that costs least, if that is less than at the start."""
        best = min(verified, key=lambda each: self._cost_of(each.draft.case), default=None)
        return best if best and self._cost_of(best.draft.case) < self._cost_of(self._start.case) else None

    def give_up(self) -> Stuck:
        operators = listed(list(dict.fromkeys(left.op_type for left in self._left_in(self._start.case))))
        reason = f"No node could be moved: no form of {operators} was found that {self._target.facts.title} runs."
        return self._start.given_up(reason, self._planner.attempts.listed())

    def _with(self, moves: Sequence[Move], *, is_complete: bool) -> Proposal:
        self._failure = None
        changes = (
            *self._start.changes,
            *(replace(move.change, fault=self._number, target=self._other_name) for move in moves),
        )
        draft = replace(self._start.checked_against_itself(), case=moves[-1].case, changes=changes)
        return Proposal(draft, self._number, meant_for=None, is_complete=is_complete)

    def _left_in(self, case: Case) -> list[LeftNode]:
        return self._harness.placement.of_nodes(case, self._target.keeping_names()).left


def with_placements(harness: Harness, fixed: Verified, first: Fault, before: Placement | None) -> Verified:
    """Adds to a fix where its nodes run, and where the user's did, as far as the fault `first` lets that be told."""
    users, runs = first.subject, first.inputs.runs
    with harness.budget.suspended():  # a verified model is not given up for the sake of its description
        if before is None and first.failure.stage == "run":
            before = survey(harness, users, runs, may_run=False)
        after = survey(harness, fixed.subject, runs, may_run=True)
        seconds = fastest_run(harness, users.untouched, users.target, runs[-1]) if isinstance(first, Fallback) else None
    return replace(fixed, fix=replace(fixed.fix, moved=Moved(before, after, seconds) if after else None))
