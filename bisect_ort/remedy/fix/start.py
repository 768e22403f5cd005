"""Starts the fix search with the proposer that suits the first fault."""

from dataclasses import replace

from bisect_ort.examine.conversion.fault import ConversionFault
from bisect_ort.examine.expectation import Expectation
from bisect_ort.facts.fault import Fallback, Fault
from bisect_ort.facts.fix import Change
from bisect_ort.graph.types import frozen_inputs
from bisect_ort.remedy.fix.by_moving import Moving
from bisect_ort.remedy.fix.by_restoring import Restoring
from bisect_ort.remedy.fix.by_rewriting import Rewriting
from bisect_ort.remedy.fix.drafts import Draft, Goal, Stuck, Verified
from bisect_ort.remedy.fix.search import FixSearch
from bisect_ort.remedy.proof.prove import prove
from bisect_ort.remedy.suggestion import FIX_SHAPES
from bisect_ort.remedy.workpiece import Edited, Workpiece
from bisect_ort.trials.harness import Harness


def find_fix(harness: Harness, search: FixSearch, *, may_fix_shapes: bool) -> Verified | Stuck:
    """Returns a model that is rid of the search's first fault and of all that it hides, or why there is none."""
    harness.progress.begin("fix")
    harness.budget.require()
    first = search.faults[0]
    start = first_draft(first.fault)
    if isinstance(first.fault, Fallback):
        return search.run(Moving(harness, start, search.faults))
    if isinstance(first.fault, ConversionFault):
        return search.run(Restoring(harness, start, first.fault))
    outcome = search.run(Rewriting(harness, start, first, 1, among=search.faults))
    if isinstance(outcome, Stuck) and may_fix_shapes and (frozen := _with_fixed_shapes(harness, start)):
        frozen = replace(frozen, further_faults=outcome.draft.further_faults)
        return search.run(Rewriting(harness, frozen, first, 1, among=search.faults))
    return outcome


def move_nodes(harness: Harness, search: FixSearch, fixed: Verified) -> Verified | Stuck:
    """Goes on from a fixed model to one that leaves fewer nodes to the CPU provider."""
    return search.run(Moving(harness, fixed.draft, search.faults))


def first_draft(fault: Fault) -> Draft:
    """Returns the user's model, with the goal that it be rid of the fault on its target and compute the same."""
    whole = replace(fault.as_given, runs=fault.inputs.runs, file=None)
    expected = Expectation(same_as=fault.subject.untouched, cured=fault, on_nearby_inputs=True)
    return Draft(whole, (Goal(fault.subject.target, expected),), start=whole)


def _with_fixed_shapes(harness: Harness, start: Draft) -> Draft | None:
    """Declares the inputs with the shapes that they were given. Returns None if they have no dynamic dimension."""
    if (frozen := frozen_inputs(start.case)) is None:
        return None
    proof = prove(harness, Workpiece(harness, start.case), Edited.of(frozen).flat)
    goals = tuple(replace(goal, expected=replace(goal.expected, on_usual_inputs=False)) for goal in start.goals)
    return replace(start, case=frozen, goals=goals, changes=(Change(*FIX_SHAPES, [], proof=proof),), is_for_shapes=True)
