"""Says which rewrite `--fix` would start with. Only the repro is run for that."""

from bisect_ort.facts.fault import Fault
from bisect_ort.facts.findings import Findings
from bisect_ort.facts.fix import SuggestedFix
from bisect_ort.graph.case import Case
from bisect_ort.graph.types import frozen_inputs
from bisect_ort.remedy.rewriting import RepairSearch, why_no_rewrite_helps
from bisect_ort.remedy.workpiece import Workpiece
from bisect_ort.settings.options import Options
from bisect_ort.trials.harness import Harness

FIX_SHAPES = "fix_input_shapes", "Declares the inputs with the shapes that they were given."


def suggest_fix(harness: Harness, findings: Findings, options: Options) -> None:
    """After a `--fix` that failed, only what holds for the shapes seen is left to offer."""
    fault, remedies = findings.faults[0], findings.remedies
    if not fault.evidence or fault.left or remedies.fix or options.fix_for_shapes or why_no_rewrite_helps(fault):
        return
    harness.progress.begin("rewrite")
    frozen = frozen_inputs(fault.as_given)
    general = _first_repair(harness, fault, fault.as_given) if not options.fix or frozen else None
    for_shapes = _first_repair(harness, fault, frozen) if frozen and not general else None
    if frozen and fault.needs_dynamic_shapes:
        for_shapes = FIX_SHAPES
    if general and not options.fix:
        remedies.suggested_fix = SuggestedFix(*general, fault.subject.command_with("--fix"))
    elif for_shapes:
        command = fault.subject.command_with("--fix-for-shapes")
        remedies.suggested_fix = SuggestedFix(*for_shapes, command, is_for_shapes=True)


def _first_repair(harness: Harness, fault: Fault, whole: Case) -> tuple[str, str] | None:
    search = RepairSearch(harness, fault, Workpiece(harness, whole), was_asked_for=False)
    return next(((repair.name, repair.description) for repair in search.repairs()), None)
