"""Says which rewrite `--fix` would start with. Only the repro is run for that."""

from bisect_ort.facts.fault import NodeFault
from bisect_ort.facts.fix import SuggestedFix
from bisect_ort.facts.repro import Diagnosed
from bisect_ort.graph.case import Case
from bisect_ort.graph.types import frozen_inputs
from bisect_ort.remedy.repair_search import RepairSearch, why_no_rewrite_helps
from bisect_ort.remedy.workpiece import Workpiece
from bisect_ort.trials.harness import Harness

FIX_SHAPES = "fix_input_shapes", "Declares the inputs with the shapes that they were given."


def suggest_fix(harness: Harness, diagnosed: Diagnosed, *, has_tried_fix: bool) -> SuggestedFix | None:
    """Returns a rewrite that makes the repro pass. After a `--fix` that failed, it looks only at fixed shapes."""
    fault = diagnosed.fault
    if not isinstance(fault, NodeFault) or not diagnosed.cause.evidence or why_no_rewrite_helps(diagnosed):
        return None
    harness.progress.begin("rewrite")
    frozen = frozen_inputs(fault.as_given)
    general = _first_repair(harness, diagnosed, fault.as_given) if not has_tried_fix or frozen else None
    if general and not has_tried_fix:
        return SuggestedFix(*general, fault.subject.command_with("--fix"))
    if frozen and diagnosed.cause.needs_dynamic_shapes:
        for_shapes: tuple[str, str] | None = FIX_SHAPES
    else:
        for_shapes = _first_repair(harness, diagnosed, frozen) if frozen and not general else None
    command = fault.subject.command_with("--fix-for-shapes")
    return SuggestedFix(*for_shapes, command, is_for_shapes=True) if for_shapes else None


def _first_repair(harness: Harness, diagnosed: Diagnosed, whole: Case) -> tuple[str, str] | None:
    """Returns the name and the description of the first repair with which the repro passes."""
    search = RepairSearch(harness, diagnosed, Workpiece(harness, whole), was_asked_for=False)
    return next(((repair.name, repair.description) for repair in search.repairs()), None)
