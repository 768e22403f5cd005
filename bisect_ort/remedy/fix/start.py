"""Starts the fix search with the proposer that suits the first fault."""

from collections.abc import Sequence
from dataclasses import replace

from bisect_ort.examine.conversion.fault import ConversionFault
from bisect_ort.examine.expectation import Expectation
from bisect_ort.facts.fault import Fallback, Fault, Race
from bisect_ort.facts.fix import Change
from bisect_ort.graph.types import frozen_inputs
from bisect_ort.remedy.fix.by_moving import Moving
from bisect_ort.remedy.fix.by_restoring import Restoring
from bisect_ort.remedy.fix.by_rewriting import Rewriting
from bisect_ort.remedy.fix.drafts import Draft, Goal, OtherTarget, Stuck, Verified
from bisect_ort.remedy.fix.search import FixSearch
from bisect_ort.remedy.proof.prove import prove
from bisect_ort.remedy.suggestion import FIX_SHAPES
from bisect_ort.remedy.workpiece import Edited, Workpiece
from bisect_ort.trials.harness import Harness


def find_fix(
    harness: Harness, search: FixSearch, others: Sequence[OtherTarget], *, may_fix_shapes: bool
) -> Verified | Stuck:
    """Returns a model that is rid of the search's first fault and of all that it hides, or why there is none."""
    harness.progress.begin("fix")
    harness.budget.require()
    first = search.faults[0]
    start = first_draft(first.fault, others)
    if isinstance(first.fault, Race):
        return start.given_up("It fails only when runs overlap, and no change of the model keeps them apart.")
    if isinstance(first.fault, Fallback):
        return move_nodes(harness, search, start)
    if isinstance(first.fault, ConversionFault):
        return search.run(Restoring(harness, start, first.fault))
    outcome = search.run(Rewriting(harness, start, first, 1, among=search.faults))
    if isinstance(outcome, Stuck) and may_fix_shapes and (frozen := _with_fixed_shapes(harness, start)):
        frozen = replace(frozen, further_faults=outcome.draft.further_faults)
        return search.run(Rewriting(harness, frozen, first, 1, among=search.faults))
    return outcome


def move_nodes(harness: Harness, search: FixSearch, start: Draft) -> Verified | Stuck:
    """Goes on from a draft to one that leaves fewer nodes to the CPU provider, on one target after the other."""
    outcome = search.run(Moving(harness, start, search.faults))
    for other in start.other_targets:
        draft = outcome.draft if isinstance(outcome, Verified) else start
        if isinstance(further := search.run(Moving(harness, draft, search.faults, other)), Verified):
            outcome = further
    return outcome


def first_draft(fault: Fault, others: Sequence[OtherTarget] = ()) -> Draft:
    """Returns the user's model, with the goals that it lose the fault, compute the same, and pass on the others."""
    whole = replace(fault.as_given, runs=fault.inputs.runs, file=None)
    expected = Expectation(same_as=fault.subject.untouched, cured=fault, on_nearby_inputs=True)
    further = (Goal(each.subject.target, expected, each) for each in others)
    return Draft(whole, (Goal(fault.subject.target, expected), *further), start=whole)


def _with_fixed_shapes(harness: Harness, start: Draft) -> Draft | None:
    """Declares the inputs with the shapes that they were given. Returns None if they have no dynamic dimension."""
    if (frozen := frozen_inputs(start.case)) is None:
        return None
    proof = prove(harness, Workpiece(harness, start.case), Edited.of(frozen).flat)
    goals = tuple(replace(goal, expected=replace(goal.expected, on_usual_inputs=False)) for goal in start.goals)
    return replace(start, case=frozen, goals=goals, changes=(Change(*FIX_SHAPES, [], proof=proof),), is_for_shapes=True)
