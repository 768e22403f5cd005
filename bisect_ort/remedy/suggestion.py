"""Says which rewrite `--fix` would start with. Only the repro is run for that."""

from dataclasses import replace

from bisect_ort.facts.fix import Remedies, SuggestedFix
from bisect_ort.graph.case import Case
from bisect_ort.graph.types import frozen_inputs
from bisect_ort.remedy.request import Request
from bisect_ort.remedy.rewriting import RepairSearch, why_no_rewrite_helps
from bisect_ort.remedy.workpiece import Suspect, Workpiece
from bisect_ort.trials.budget import BudgetSpentError
from bisect_ort.trials.trials import Trials

FIX_SHAPES = "fix_input_shapes", "Declares the inputs with the shapes that they were given."


def suggest_fix(trials: Trials, request: Request, remedies: Remedies) -> Remedies:
    """After a `--fix` that failed, only what holds for the shapes seen is left to offer."""
    options = request.options
    if not request.suspects or remedies.fix or options.fix_for_shapes or why_no_rewrite_helps(request.suspects[0]):
        return remedies
    trials.begin("rewrite")
    suspect, frozen = request.suspects[0], frozen_inputs(request.whole)
    try:
        with trials.within_budget():
            general = _first_repair(trials, suspect, request.whole) if not options.fix or frozen else None
            for_shapes = _first_repair(trials, suspect, frozen) if frozen and not general else None
    except BudgetSpentError:
        return replace(remedies, notes=(*remedies.notes, "A limit was reached before the rewrites had been tried."))
    if frozen and suspect.needs_dynamic_shapes:
        for_shapes = FIX_SHAPES
    if general and not options.fix:
        suggested = SuggestedFix(*general, request.resume_command and f"{request.resume_command} --fix")
    elif for_shapes:
        command = request.resume_command and f"{request.resume_command} --fix-for-shapes"
        suggested = SuggestedFix(*for_shapes, command, is_for_shapes=True)
    else:
        return remedies
    return replace(remedies, suggested_fix=suggested)


def _first_repair(trials: Trials, suspect: Suspect, whole: Case) -> tuple[str, str] | None:
    search = RepairSearch(trials, suspect, Workpiece(trials, whole), was_asked_for=False)
    return next(((repair.name, repair.description) for repair in search.repairs()), None)
