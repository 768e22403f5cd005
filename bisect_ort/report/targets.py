"""The summary, `report.json` and `report.html` of a model that was examined on several targets."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from bisect_ort.disk import remove
from bisect_ort.errors import BisectError
from bisect_ort.facts.on_targets import FaultOnTarget, OnTarget
from bisect_ort.facts.unfinished import Unfinished, on_target
from bisect_ort.render.templating import render
from bisect_ort.render.text import Code
from bisect_ort.report import remedy_wording, summary, wording
from bisect_ort.report.records import read_report
from bisect_ort.report.rows import Line, Rows, as_text, in_columns
from bisect_ort.report.schema import Report
from bisect_ort.report.workspace import FIXED, PARTLY_FIXED, Workspace
from bisect_ort.report.writer import Writer
from bisect_ort.result import Result, Status
from bisect_ort.settings.options import Options
from bisect_ort.units import counted, from_here, listed

_WORST_FIRST: Sequence[Status] = ("reduced", "unconfirmed", "inconclusive", "random", "drift", "passes")
_IN_A_WORD = {
    "error": "no verdict",
    "reduced": "fails",
    "unconfirmed": "fails, unconfirmed",
    "drift": "drifts",
    "random": "passes, random",
}


def publish_targets(
    workspace: Workspace, outcomes: Mapping[str, Result | BisectError], folders: Mapping[str, str], options: Options
) -> Result:
    """Writes the files at the top of the output folder, and returns the result for all targets together."""
    out, writer = workspace.out, Writer(workspace.scratch)
    results = {name: each for name, each in outcomes.items() if isinstance(each, Result)}
    if not results:
        raise next(each for each in outcomes.values() if isinstance(each, BisectError))
    reports = {name: read_report(each.out) for name, each in results.items()}
    rows = [_row(name, folders[name], each) for name, each in outcomes.items()]
    unfinished = [piece for name, each in outcomes.items() for piece in _unfinished(name, each)]
    statuses = {each.status if isinstance(each, Result) else "inconclusive" for each in outcomes.values()}
    status = next(each for each in _WORST_FIRST if each in statuses)
    # The report at the top is that of the target which has searched for the fix, or else of the worst.
    leading = min(reports, key=lambda name: _rank(reports[name]))
    faults = [fault.folder for row in rows for fault in row.faults]
    report = replace(reports[leading], status=status, targets=rows, unfinished=unfinished, faults=faults)
    for name in (FIXED, PARTLY_FIXED):
        remove(out / name)  # what a resumed run had there is still in its target's folder
        if (made := results[leading].out / name).exists():
            writer.replace_folder(Path(shutil.copytree(made, workspace.scratch / name)), out / name)
    writer.write_json(out / "report.json", report)
    top = f"{from_here(out)}{os.sep}"
    page = render("targets.html", report=report, headline=_headline(report, ""), rows=_remedies(report, "", options),
                  outcome_of=outcome_of, has_page=lambda row: (out / row.folder / "report.html").exists())  # fmt: skip
    writer.write_text(out / "report.html", page)
    return Result(
        status=status,
        faults=[fault for each in results.values() for fault in each.faults],
        trials=sum(each.trials for each in results.values()),
        out=out,
        summary=_summary(report, top, options),
        not_compared=_of_each({name: each.not_compared for name, each in results.items()}),
        coverage=_of_each({name: each.coverage for name, each in results.items()}),
        placement=_of_each({name: each.placement for name, each in results.items()}),
        fixed=out / FIXED / "model.onnx" if report.fix else None,
        partly_fixed=out / PARTLY_FIXED / "model.onnx" if report.no_fix and report.no_fix.is_partly_fixed else None,
        unfinished=unfinished,
        targets=results,
    )


def _rank(report: Report) -> tuple[bool, bool, int]:
    is_stuck_on_a_fault = report.no_fix and not wording.is_fallback(report)
    return not report.fix, not is_stuck_on_a_fault, _WORST_FIRST.index(report.status)


def _of_each(texts: Mapping[str, str | None]) -> str | None:
    return "\n".join(f"{name}: {text}" for name, text in texts.items() if text) or None


def _unfinished(name: str, outcome: Result | BisectError) -> list[Unfinished]:
    pieces = outcome.unfinished if isinstance(outcome, Result) else [Unfinished("target", str(outcome))]
    return on_target(name, pieces)


def _row(name: str, folder: str, outcome: Result | BisectError) -> OnTarget:
    if not isinstance(outcome, Result):
        return OnTarget(name, folder, "error", "")
    report = read_report(outcome.out)
    environment = report.environment
    runtime = f"{report.target.facts.title}, {environment.onnxruntime} ({environment.build or 'no package'})"
    if report.repro is None:
        said = summary.rows_without_repro(report)
        left = wording.placement(report)[:1] if report.placement and report.placement.left_to_cpu else []
        remarks = [summary.outcome_without_repro(report), *said["Checked"], *said["Untested"], *left]
        return OnTarget(name, folder, report.status, runtime, remarks=remarks)
    faults = [_fault(read_report(outcome.out / inner), Path(folder, inner)) for inner in report.faults or [""]]
    return OnTarget(name, folder, outcome.status, runtime, faults)


def _fault(report: Report, folder: Path) -> FaultOnTarget:
    assert report.failure
    assert report.repro
    cause = " ".join(summary.cause_in_brief(report)) or None
    return FaultOnTarget(
        report.failure.headline, report.repro.operators, cause, folder.as_posix(), report.status == "reduced"
    )


def outcome_of(report: Report, row: OnTarget) -> tuple[str, str]:
    """Returns a target's cells: what the user's model does there, and what the fixed model does."""
    before = _IN_A_WORD.get(row.status, row.status)
    before += f", {counted(len(row.faults), 'fault')}" if row.faults[1:] else ""
    checked = next((each for each in report.fix.targets if each.name == row.name), None) if report.fix else None
    return before, remedy_wording.on_a_target(checked) if checked else ""


def _headline(report: Report, top: str) -> str:
    count = len(report.targets)
    if report.fix:
        return f"Fixed: {top}{FIXED}{os.sep}model.onnx {remedy_wording.claim(report)}"
    if failing := [row.name for row in report.targets if row.faults]:
        found = f"The model fails on {len(failing)} of {count} targets: {listed(failing)}."
        return f"No fix. {report.no_fix.reason} {found}" if report.no_fix else found
    if unclear := [row.name for row in report.targets if row.status in ("inconclusive", "error")]:
        return f"Inconclusive: the model could not be cleared on {listed(unclear)}."
    return f"The model shows no fault on any of {count} targets. There is nothing to reduce."


def _remedies(report: Report, top: str, options: Options) -> Rows:
    fix, has_faults = report.fix, any(row.faults for row in report.targets)
    rows: Rows = {"Unfinished": [Line(each.text) for each in report.unfinished], "Notes": report.notes}
    if fix:
        checked = [*wording.tried(fix.verification.coverage, in_full=False), *remedy_wording.on_the_cpu(fix)]
        changes = [Line(each) for change in fix.changes for each in summary.changes_in_brief([change])[:1]]
        return {"Changes": changes, "Checked": checked, "Untested": remedy_wording.untested(fix, most=1), **rows}
    how = ["For one model that passes on all targets, run this again with:", Code("--resume --fix")]
    return {
        "Fix": how if has_faults and options.diagnose and not options.wants_fix else [],
        "So far": summary.repairs_so_far(report, top),
        **rows,
    }


def _summary(report: Report, top: str, options: Options) -> str:
    header = ("Target", report.model, "Fixed model" if report.fix else "")
    table = [*map(Code, in_columns([header, *((row.name, *outcome_of(report, row)) for row in report.targets)]))]
    blocks: list[Rows] = [{"": [_headline(report, top)]}, {"": table}, _remedies(report, top, options)]
    for row in report.targets:
        details = [Line(" ".join(row.remarks))] if row.remarks else []
        for fault in row.faults:
            folder = f"{top}{Path(fault.folder)}{os.sep}"
            files = f"{folder}repro.zip and issue.md" if fault.is_confirmed else f"unconfirmed, in {folder}best-so-far"
            what = f"{fault.headline}: {wording.some_of(fault.operators)}. {fault.cause or ''}"
            details += [Line(what.rstrip()), Line(f"Repro: {files}")]
        blocks.append({"On": [Line(f"{row.name}: {row.runtime}"), *details]} if details else {})
    return as_text([*blocks, {"Details": [f"{top}report.html leads to the evidence for each target."]}], top)
