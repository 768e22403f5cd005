"""Proposes moves, for `--no-cpu-fallback --fix`: changes after which the provider takes more of the model's nodes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from bisect_ort.diagnose.placement.survey import survey
from bisect_ort.facts.fault import Fallback, Fault
from bisect_ort.facts.repro import Diagnosed
from bisect_ort.facts.where_it_runs import Moved, Placement
from bisect_ort.graph.case import Case
from bisect_ort.graph.placement import LeftNode
from bisect_ort.remedy.fix.drafts import Draft, Failed, Proposal, Proposer, Stuck, Verified
from bisect_ort.remedy.fix.move_planner import Move, Planner
from bisect_ort.remedy.fix.shipping import fastest_run
from bisect_ort.trials.harness import Harness
from bisect_ort.units import listed

MOST_PLANS = 4


class Moving(Proposer):
    """A node that the provider takes may fail there. The search repairs that, or else the move is given up."""

    def __init__(self, harness: Harness, start: Draft, faults: Sequence[Diagnosed]) -> None:
        self._harness, self._start, self._target = harness, start, faults[0].fault.subject.target
        self._number = next((at for at, each in enumerate(faults, start=1) if isinstance(each.fault, Fallback)), 1)
        self._planner = Planner(harness, faults[0].fault)
        self._failure: str | None = None  # how the latest proposal has failed, if it has

    def proposals(self) -> Iterator[Proposal]:
        """Yields a whole plan, and if that fails, its moves one by one. The next plan lacks the first that fails."""
        for _ in range(MOST_PLANS):
            self._harness.progress.begin("fix")
            if not (moves := self._planner.plan(self._start.case)):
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

    def choose(self, verified: Sequence[Verified]) -> Verified | None:
        """Returns the model with the fewest nodes left, if that is fewer than at the start."""
        best = min(verified, key=lambda each: len(self._left_in(each.draft.case)), default=None)
        return best if best and len(self._left_in(best.draft.case)) < len(self._left_in(self._start.case)) else None

    def give_up(self) -> Stuck:
        operators = listed(list(dict.fromkeys(left.op_type for left in self._left_in(self._start.case))))
        reason = f"No node could be moved: no form of {operators} was found that {self._target.facts.title} runs."
        return self._start.given_up(reason, self._planner.attempts.listed())

    def _with(self, moves: Sequence[Move], *, is_complete: bool) -> Proposal:
        self._failure = None
        changes = (*self._start.changes, *(replace(move.change, fault=self._number) for move in moves))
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
