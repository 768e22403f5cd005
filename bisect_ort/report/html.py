"""`report.html`: one file that works offline, with no script. It has the outcome first, and then all the evidence."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bisect_ort.graph.case import Case
from bisect_ort.render import snippets
from bisect_ort.render.templating import render
from bisect_ort.render.text import Code
from bisect_ort.report import charts, layout, listing, remedy_wording, summary, wording
from bisect_ort.report.rows import Rows
from bisect_ort.report.schema import Report
from bisect_ort.report.sketch import Sketch


@dataclass(frozen=True)
class FaultPage:
    """All that the pages show of one fault."""

    report: Report
    folder: str  # relative to the output folder, with a slash; empty for that folder itself
    sketch: Sketch
    repro: Case | None  # None if no repro was confirmed
    twin: Case | None


def render_html(faults: Sequence[FaultPage], only: FaultPage | None = None) -> str:
    """Returns the top page, which shows every fault, or the page in the folder of `only`, which shows that one."""
    reports, top = [fault.report for fault in faults], "../" if only else ""
    folders = ["" if fault is only else top + fault.folder for fault in faults]
    first = next((report for report in reports if report.status == "reduced"), reports[0])
    sections = [
        _section(fault, number, folder, reports)
        for number, (fault, folder) in enumerate(zip(faults, folders, strict=True), start=1)
        if only is None or fault is only
    ]
    return _page(
        first,
        summary.headline(reports, folders, top),
        rows={"Split": remedy_wording.split(first, top), **summary.caveats(reports)},
        next_step=remedy_wording.next_step(reports[0]),
        no_workaround=remedy_wording.no_workaround(first),
        fix_rows=_fix_rows(first),
        faults=sections,
        has_changes_by_fault=summary.has_changes_by_fault(reports),
        fault_count=len(faults),
        top=top,
    )


def render_html_without_repro(report: Report) -> str:
    """Returns the page of a model that differs from the reference, or that runs partly on the CPU provider."""
    # The workaround and the costs have sections of their own.
    rows = {**summary.rows_without_repro(report), "Workaround": [], "Costs": []}
    nothing = {"next_step": [], "no_workaround": [], "fix_rows": {}, "faults": [], "fault_count": 0, "top": ""}
    return _page(report, summary.outcome_without_repro(report), rows=rows, **nothing)


def _page(report: Report, headline: str, **values: Any) -> str:
    workaround = report.workaround
    code = workaround and snippets.snippets_for(workaround.applied_to(report.target), report.environment)
    return render(
        "report.html",
        report=report,
        headline=headline,
        snippets=code,
        settings=report.target.settings,
        wording=wording,
        remedy_wording=remedy_wording,
        charts=charts,
        **values,
    )


def _fix_rows(report: Report) -> Rows:
    if not (fix := report.fix):
        return {}
    return {
        "Results": [*remedy_wording.agreement(fix), *remedy_wording.on_the_cpu(fix)],
        "Targets": [f"{each.name}: {remedy_wording.on_a_target(each)}." for each in fix.targets],
        "Inputs": wording.tried(fix.verification.coverage),
        "Proof": remedy_wording.proof(fix),
        "Untested": remedy_wording.untested(fix),
        "Detour": remedy_wording.detour(report),
        "Time": remedy_wording.run_time(report),
        "Converter": remedy_wording.converter_argument(fix),
    }


def _section(fault: FaultPage, number: int, folder: str, reports: Sequence[Report]) -> dict[str, Any]:
    report = fault.report
    assert report.failure
    assert report.repro
    message = Code(report.failure.message or "(an empty message)")
    is_confirmed = report.status == "reduced"
    anonymized = ["This page shows your real names. Share only repro.zip and issue.md."] * report.repro.is_anonymized
    return {
        "report": report,
        "number": number,
        "folder": folder,
        "rows": {
            "Upgrade": remedy_wording.upgrade(report),
            "Cause": wording.cause(report),
            "Message": [message, *wording.code_meaning(report)],
            "Effect": wording.effect(report),
            "Conditions": wording.circumstances(report),
            "Evidence": wording.evidence(report),
            "Notes": summary.own_caveats(report, reports),
            "Data": [wording.data_notice(report.repro), *anonymized],
            "Known": wording.known_fault(report),
            "Report": [summary.what_to_report(report, folder)] if is_confirmed else [],
        },
        "beside_twin": listing.side_by_side(fault.repro, fault.twin) if fault.repro and fault.twin else [],
        "picture": layout.lay_out(fault.sketch),
        "omitted": fault.sketch.omitted,
    }
