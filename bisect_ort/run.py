"""The order of the work. The steps enter what they learn in the findings, and only the publisher writes."""

from bisect_ort.diagnose.diagnose import diagnose, diagnose_for_a_fix, with_evident_cause
from bisect_ort.diagnose.placement.fallbacks import faults_and_fallbacks, note_placement
from bisect_ort.examine.examine import Examination, examine
from bisect_ort.examine.expectation import Expectation
from bisect_ort.facts.fault import Fault
from bisect_ort.facts.findings import Findings
from bisect_ort.facts.subject import Subject
from bisect_ort.reduction.confirm import confirm
from bisect_ort.reduction.locate import locate
from bisect_ort.reduction.minimize import minimize, narrow
from bisect_ort.remedy.full_precision import raise_precision
from bisect_ort.remedy.pinning_nodes import pin_nodes
from bisect_ort.remedy.repair import repair
from bisect_ort.remedy.rest import cut_out
from bisect_ort.remedy.split import split_model
from bisect_ort.remedy.suggestion import suggest_fix
from bisect_ort.remedy.workaround import change_settings
from bisect_ort.report.publish import Publisher
from bisect_ort.report.workspace import Workspace
from bisect_ort.result import Result
from bisect_ort.settings.options import Options
from bisect_ort.trials.budget import BudgetSpentError
from bisect_ort.trials.harness import Harness

SHARE_BEFORE_A_FIX = 1 / 3  # of what is left of the limits once a fault is located


def run(harness: Harness, subject: Subject, expected: Expectation, options: Options, workspace: Workspace) -> Result:
    """With `--original`, `expected` has that model, and its faults go through the same steps as any other."""
    findings = Findings(subject)
    publisher = Publisher(harness, findings, options, workspace)
    with publisher.watching():
        try:
            examination = examine(harness, subject, expected, findings)
            with findings.searching():
                for fault in faults_and_fallbacks(harness, examination, is_fallback_a_fault=options.no_cpu_fallback):
                    fault = locate(harness, fault, findings.keep)
                    if options.wants_fix and not (findings.faults or fault.conversion or fault.left):
                        _fix_first(harness, examination, fault, options)
                    fault = _pursue(harness, fault, findings, options)
                    if not options.wants_every_place:
                        break
                    examination.go_on_with(cut_out(harness, fault, findings))
                examination.finish_behind_faults(wants_every_fault=options.wants_every_fault)
            if findings.faults:
                if options.wants_fix and not findings.remedies.is_fix_settled:
                    repair(harness, examination, findings.faults, options)
                _pursue_faults_behind(harness, findings)
                change_settings(harness, findings, options)
                suggest_fix(harness, findings, options)
                pin_nodes(harness, findings)
                if options.diagnose:
                    note_placement(harness, findings, findings.faults[0].inputs)
            elif options.diagnose:
                raise_precision(harness, findings)
        except BudgetSpentError:
            phase = harness.progress.phase
            if findings.under_way:
                _pursue(harness, findings.under_way.stopped(), findings, options)
            findings.stop(phase, options)
        if findings.faults and options.split:
            split_model(harness, findings)
    return publisher.write_result()


def _fix_first(harness: Harness, examination: Examination, fault: Fault, options: Options) -> None:
    """Repairs the model as soon as the nodes are known. If that fails, it is tried again with the full diagnosis."""
    findings = examination.findings
    try:
        with harness.budget.within_share(SHARE_BEFORE_A_FIX):
            fault = diagnose_for_a_fix(harness, narrow(harness, fault, findings.keep))
    except BudgetSpentError:
        fault = findings.under_way or fault
    repair(harness, examination, [fault], options)
    if not (findings.remedies.fix or fault.oracle.is_costly):
        findings.remedies.no_fix, findings.behind = None, []


def _pursue_faults_behind(harness: Harness, findings: Findings) -> None:
    """Gives the faults that a repair has met their repros. Some then prove to be other places of a known one."""
    while findings.behind:
        fault = findings.behind[0][1]
        fault = fault if findings.number_of(fault) else minimize(harness, fault)
        if findings.number_of(fault):
            findings.add_places(fault)
        elif (fault := confirm(harness, fault)).repro:
            diagnose(harness, findings.add(with_evident_cause(fault)), findings.update)
        findings.take_from_behind(fault)


def _pursue(harness: Harness, fault: Fault, findings: Findings, options: Options) -> Fault:
    """Takes a located fault to its repro and its cause, unless only its place is of interest."""
    if options.diagnose and not (findings.faults or fault.is_stopped):
        harness.hints.expect_newer_releases()
    if not findings.number_of(fault):
        fault = minimize(harness, fault, findings.keep)
    if findings.number_of(fault) or (findings.faults and not options.wants_every_fault):
        findings.add_places(fault)
        return fault
    fault = findings.add(with_evident_cause(confirm(harness, fault, findings.keep)))
    return diagnose(harness, fault, findings.update) if options.diagnose and not fault.is_stopped else fault
