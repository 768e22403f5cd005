"""`--no-cpu-fallback --fix`: verifies the planned moves, and never trades a fallback for a fault."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from bisect_ort.diagnose.placement.survey import survey
from bisect_ort.facts.fault import Fault
from bisect_ort.facts.findings import Findings
from bisect_ort.facts.fix import NoFix
from bisect_ort.facts.subject import Subject
from bisect_ort.facts.where_it_runs import Moved, Placement
from bisect_ort.graph.case import Case
from bisect_ort.remedy.drafts import Draft, Refused, Verified
from bisect_ort.remedy.moves import Move, Planner
from bisect_ort.remedy.proof.on_target import OnTarget
from bisect_ort.remedy.shipping import fastest_run
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.oracle import Oracle
from bisect_ort.units import listed

MOST_PLANS = 4
Follow = Callable[[Draft], Verified | NoFix | Refused]  # verifies a draft, and repairs the faults that it has


class Mover:
    """A node that the provider takes may fail there. That is repaired like any fault, or else the move is given up."""

    def __init__(self, harness: Harness, findings: Findings, fault: Fault, follow: Follow) -> None:
        self._harness, self._findings, self._fault, self._follow = harness, findings, fault, follow
        # Any failure of a sample counts, so the signature does not matter.
        oracle = Oracle(
            fault.subject.target, fault.oracle.signature, harness.rules.full_seconds, reference_reaches="run"
        )
        self._planner = Planner(harness, fault, oracle, OnTarget(harness, fault, findings.remedies.harmful_probes))

    def moved(self, start: Draft, number: int) -> Verified | NoFix:
        """The verified model with the fewest nodes left, if any has fewer than `start`."""
        best, fewest = None, self._nodes_left(start.case)
        known = met_by_the_best = self._findings.behind
        for verified in self._verified_plans(start, number, known):
            if (left := self._nodes_left(verified.draft.case)) < fewest:
                best, fewest, met_by_the_best = verified, left, self._findings.behind
        self._findings.behind = met_by_the_best
        return best or start.given_up(self._why_none(start.case), self._planner.tried)

    def _verified_plans(self, start: Draft, number: int, known: list[tuple[int, Fault]]) -> Iterator[Verified]:
        """If a whole plan fails, its moves are added one by one, and the first that fails is given up."""

        def follow(moves: Sequence[Move]) -> Verified | NoFix | Refused:
            self._findings.behind = list(known)
            return self._follow(_after(start, moves, number))

        for _ in range(MOST_PLANS):
            self._harness.progress.begin("fix")
            if not (moves := self._planner.plan(start.case)):
                return
            if isinstance(of_all := follow(moves), Verified):
                yield of_all
                return
            for count, move in enumerate(moves, start=1):
                outcome = of_all if count == len(moves) else follow(moves[:count])
                if not isinstance(outcome, Verified):
                    self._planner.give_up(move.idea, _result_of(outcome))
                    break
                yield outcome

    def with_placements(self, fixed: Verified) -> Verified:
        """With where the fixed model runs, and where the user's did if that makes a session."""
        harness, users, runs = self._harness, self._findings.subject, self._fault.inputs.runs
        with harness.budget.suspended():  # a verified model is not given up for the sake of its description
            has_run = self._fault.left is not None
            before = self._findings.placement or _survey_if_safe(harness, self._fault, users)
            after = survey(harness, fixed.subject, runs, may_run=True)
            seconds = fastest_run(harness, users.untouched, users.target, runs[-1]) if has_run else None
        return replace(fixed, fix=replace(fixed.fix, moved=Moved(before, after, seconds) if after else None))

    def _nodes_left(self, case: Case) -> int:
        return len(self._harness.placement.of_nodes(case, self._fault.subject.target.keeping_names()).left)

    def _why_none(self, case: Case) -> str:
        target = self._fault.subject.target
        operators = dict.fromkeys(
            left.op_type for left in self._harness.placement.of_nodes(case, target.keeping_names()).left
        )
        return f"No node could be moved: no form of {listed(list(operators))} was found that {target.facts.title} runs."


def _survey_if_safe(harness: Harness, fault: Fault, users: Subject) -> Placement | None:
    return survey(harness, users, fault.inputs.runs, may_run=False) if fault.failure.stage == "run" else None


def _after(start: Draft, moves: Sequence[Move], number: int) -> Draft:
    changes = (*start.changes, *(replace(move.change, fault=number) for move in moves))
    return replace(start.checked_against_itself(), case=moves[-1].case, changes=changes, touched=frozenset())


def _result_of(outcome: NoFix | Refused) -> str:
    if isinstance(outcome, Refused):
        return f"the whole model {outcome.why}"
    return f"the provider takes the nodes, and then the model fails ({outcome.reason.removesuffix('.')})"
