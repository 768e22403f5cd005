"""Diagnoses confirmed repros and looks for a workaround, as far as the user's limits allow."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass

from bisect_ort.diagnose.cures import Cure
from bisect_ort.diagnose.diagnosis import diagnose
from bisect_ort.diagnose.evidence import Evidence
from bisect_ort.findings import Report
from bisect_ort.oracle.verdict import BudgetSpentError
from bisect_ort.stages.confirm import Confirmed
from bisect_ort.stages.context import Context
from bisect_ort.stages.finding import Finding
from bisect_ort.stages.workaround import Search, find_workaround, verify

_CUT_SHORT = "A limit was reached before the {} was finished."


@dataclass
class Explained:
    report: Report
    evidence: Evidence | None


def explain(context: Context, confirmed: Confirmed, report: Report) -> Explained:
    if not context.options.diagnose:
        return Explained(report, None)
    context.lab.begin("diagnose")
    try:
        with context.lab.limited():
            report.diagnosis, evidence = diagnose(confirmed.oracle, confirmed.case, report)
    except BudgetSpentError:
        report.notes.append(_CUT_SHORT.format("diagnosis"))
        return Explained(report, None)
    return Explained(report, evidence)


def work_around(context: Context, first: Finding, faults: Sequence[Explained]) -> None:
    """With several faults, only all their cures together can make the whole model pass."""
    evidence = [fault.evidence for fault in faults if fault.evidence]
    if not faults or len(evidence) < len(faults):
        return
    context.lab.begin("workaround")
    search, notes = Search(None, []), []
    try:
        with context.lab.limited():
            if len(faults) == 1:
                search = find_workaround(context, first, evidence[0].cures, static_helps=evidence[0].static_helps)
            elif all(each.cures for each in evidence):
                together: Cure = functools.reduce(operator.or_, (each.cures[0] for each in evidence))
                verify(context, first, together, search)
    except BudgetSpentError:
        notes.append(_CUT_SHORT.format("search for a workaround"))
    if search.new_failure:
        covered = " The workaround covers that too." * bool(search.workaround)
        notes.append(search.new_failure + covered + " Use --all to find every fault." * (not context.options.all))
    for fault in faults:
        fault.report.workaround = search.workaround
        fault.report.notes += notes
        if fault.report.diagnosis:
            fault.report.diagnosis.experiments += search.experiments
