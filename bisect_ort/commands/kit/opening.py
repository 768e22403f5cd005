"""`bisect-ort open`: shows a kit's answer, and writes its repros, its reports and its fixed models.

Only data is taken from the file. Every script and page is written here, as after a run of one's own.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from bisect_ort.commands.job_folder import Layout, claimed
from bisect_ort.commands.kit.rebuilding import NotRebuiltError, own_copy_of, rebuilt
from bisect_ort.commands.kit.records import Answer, AnsweredModel, AnsweredReport, OnGpu
from bisect_ort.commands.kit.untrusted import opened_answer, safe_manifest, safe_report
from bisect_ort.commands.replay import stored_repro
from bisect_ort.discovery import CHECK_MARKER
from bisect_ort.disk import new_folder, remove
from bisect_ort.errors import NOT_FIXED, BadInputError
from bisect_ort.graph.test_data import read_case, write_case
from bisect_ort.progress import Labelled, Listener
from bisect_ort.render.text import Code
from bisect_ort.report import summary, wording
from bisect_ort.report.folder import OutputFolder
from bisect_ort.report.html import FaultPage
from bisect_ort.report.known_files import KNOWN_FAULTS, as_text, read_catalog
from bisect_ort.report.rows import Line, Rows, in_columns
from bisect_ort.report.rows import as_text as rows_as_text
from bisect_ort.report.schema import Report
from bisect_ort.report.sketch import sketch_of
from bisect_ort.report.workspace import FIXED, MARKER, Workspace, folder_names, is_result_in
from bisect_ort.report.writer import write_report
from bisect_ort.settings.options import Options
from bisect_ort.settings.pyproject import SettingsFile
from bisect_ort.settings.session import KeptRuntimes, kept_in_a_temporary_folder
from bisect_ort.units import counted, from_here, one_line

_LAYOUT = Layout("open", lambda name: name.endswith(("repro.zip", "model.onnx")), "Use --overwrite or another --out.")
_PASSES = {"passes": "passes", "drift": "passes, up to drift", "random": "passes, part by part"}
_WHY_NO_REPRO = {"reduced": "Its repro was too large to send.", "unconfirmed": "No repro could be confirmed."}


@dataclass(frozen=True)
class _Opened:
    """What has been made of one model on one GPU."""

    outcome: str  # in a few words
    text: str
    lacks_its_fix: bool = False


def open_answer(
    path: Path, copies: Sequence[Path], settings: SettingsFile, flags: Mapping[str, Any], listener: Listener
) -> tuple[int, str]:
    """Returns the exit code and the text. `copies` says where the developer's own models are."""
    common = settings.options_for(None, flags)
    out = Path(common.out or "bisect-ort-open").absolute()
    with opened_answer(path) as (answer, data):
        catalog = read_catalog(data)
        pairs = [(model, each) for model in answer.models for each in model.results]
        names = folder_names(f"{m.name}-gpu-{each.gpu}" if m.results[1:] else m.name for m, each in pairs)
        with (
            claimed(out, _LAYOUT, partial(_is_own_file, out), [path, *copies], may_replace=common.overwrite),
            kept_in_a_temporary_folder() as kept,
        ):
            for earlier in list(out.glob(f"*/{MARKER}")):
                remove(earlier.parent)
            opener = _Opener(data, copies, lambda copy: settings.options_for(copy, flags), kept, listener)
            try:
                opened = [opener.open(*pair, out / name) for pair, name in zip(pairs, names, strict=True)]
            except (AssertionError, LookupError, ArithmeticError, ValueError) as error:
                raise BadInputError(f"{path} is damaged: its parts do not fit together ({error!r}).") from error
            write_report(out / KNOWN_FAULTS, as_text(catalog))
    for_scan = f"bisect-ort scan models --ep {catalog.provider} --known-faults {from_here(out / KNOWN_FAULTS)}"
    remembering = [f"To have CI remember {counted(len(catalog.faults), 'fault')}, keep this file:", Code(for_scan)]
    texts = [_overview(answer, pairs, opened), *(each.text for each in opened)]
    texts += [rows_as_text([{"Known": remembering}])] * bool(catalog.faults)
    return NOT_FIXED * any(each.lacks_its_fix for each in opened), "\n\n".join(texts)


def _is_own_file(out: Path, name: str) -> bool:
    return (out / CHECK_MARKER).exists() and (name == KNOWN_FAULTS or ("/" in name and is_result_in(out, name)))


def _title(model: AnsweredModel, result: OnGpu) -> str:
    return model.name if result.gpu is None else f"{model.name} on GPU {result.gpu}"


def _overview(answer: Answer, pairs: Sequence[tuple[AnsweredModel, OnGpu]], opened: Sequence[_Opened]) -> str:
    environments = (one.report.environment for _, each in pairs for one in each.reports)
    machine: Rows = {
        "System": [answer.system],
        "GPUs": [Line(f"{gpu.index}: {gpu.name}, driver {gpu.driver}") for gpu in answer.gpus] or ["None was found."],
        "Runtime": [
            *map(Line, dict.fromkeys(f"ONNX Runtime {each.onnxruntime} ({each.build})" for each in environments))
        ],
    }
    table = in_columns([(_title(*pair), each.outcome) for pair, each in zip(pairs, opened, strict=True)])
    headline = f"This is what a kit of bisect-ort {answer.tool_version} reports of the customer's machine."
    return rows_as_text([{"": [headline]}, machine, {"": [*map(Code, table)]}])


@dataclass(frozen=True)
class _Opener:
    """Writes the folder of each result."""

    data: Path
    copies: Sequence[Path]
    options_for: Callable[[Path], Options]
    kept: KeptRuntimes
    listener: Listener

    def open(self, model: AnsweredModel, result: OnGpu, out: Path) -> _Opened:
        title = Line(f"--- {_title(model, result)}")
        rows: dict[str, list[str]] = {"Problem": [one_line(result.problem, 1500)] if result.problem else []}
        if not result.reports:
            return _Opened("no verdict", rows_as_text([{"": [title]}, rows]))
        with Workspace(out, Options(overwrite=True), None) as workspace:
            folder = OutputFolder(out, workspace.scratch)
            reports = [safe_report(each.report) for each in result.reports]
            was_fixed = is_fixed = reports[0].fix is not None
            if was_fixed:
                try:
                    rows["Fixed here"] = self._rebuild(model, result, reports[0], folder, workspace.scratch)
                except NotRebuiltError as error:
                    rows["No fix here"], is_fixed = (
                        ["A fix was verified there, and could not be made again.", str(error)],
                        False,
                    )
            reports = [replace(each, fix=reports[0].fix if is_fixed else None) for each in reports]
            said, more = self._write(list(zip(result.reports, reports, strict=True)), folder, workspace.scratch)
        text = "\n".join(filter(None, [rows_as_text([{"": [title]}]), said, rows_as_text([{**more, **rows}])]))
        return _Opened(_outcome(reports, was_fixed=was_fixed), text, was_fixed and not is_fixed)

    def _rebuild(
        self, model: AnsweredModel, result: OnGpu, report: Report, folder: OutputFolder, scratch: Path
    ) -> list[str]:
        assert report.fix
        copy, listener = own_copy_of(model, self.copies), Labelled(self.listener, f"{model.name}:")
        edits, digest, provider = report.fix.edits or [], result.fixed_digest or "", report.target.facts
        staging, said = rebuilt(
            copy, model, edits, digest, provider, self.options_for(copy), scratch, self.kept, listener
        )
        folder.move_in(staging, FIXED)
        return said

    def _write(
        self, reports: Sequence[tuple[AnsweredReport, Report]], top: OutputFolder, scratch: Path
    ) -> tuple[str, Rows]:
        """Writes the files of each report. Returns the usual summary, and rows for the faults that have no repro."""
        first = reports[0][1]
        if first.failure is None:
            top.write_json(first)
            top.write_page_without_repro(first)
            return summary.summarize_without_repro(first, top.path), {}
        pages: list[FaultPage] = []
        for answered, report in (pair for pair in reports if pair[0].repro is not None):
            pages.append(
                self._write_fault(answered, report, top.of_fault(len(pages) + 1) if pages else top, top, scratch)
            )
        rows = {"Also" if pages else "Fault": [_in_brief(report) for each, report in reports if each.repro is None]}
        written = [(page.report, top.path / page.folder) for page in pages]
        folders = [page.folder.rstrip("/") or "." for page in pages]
        top.write_json(replace(pages[0].report if pages else first, faults=folders if pages[1:] else []))
        if not pages:
            return "", {**rows, "Fixed": [from_here(top.path / FIXED / "model.onnx")] if first.fix else []}
        top.write_pages(pages)
        return summary.summarize(written, top.path), rows

    def _write_fault(
        self, answered: AnsweredReport, report: Report, folder: OutputFolder, top: OutputFolder, scratch: Path
    ) -> FaultPage:
        assert report.repro
        with stored_repro(self.data / "cases" / str(answered.repro)) as stored:
            write_case(staging := new_folder(scratch), stored.case)
            size = folder.write_confirmed(staging, stored.case, stored.expected, safe_manifest(stored.manifest))
        twin = None if answered.twin is None else read_case(self.data / "cases" / str(answered.twin))
        if twin:
            folder.write_beside(twin, "twin")
        folder.write_json(report := replace(report, repro=replace(report.repro, archive_bytes=size)))
        return FaultPage(
            report, "" if folder is top else f"{folder.path.name}/", sketch_of(stored.case), stored.case, twin
        )


def _in_brief(report: Report) -> Line:
    assert report.failure
    nodes = [f"It is in {wording.some_of(report.repro.nodes)}."] if report.repro and report.status == "reduced" else []
    why = _WHY_NO_REPRO.get(report.status, "The search for its nodes was not finished.")
    message = one_line(report.failure.message, 300)
    return Line(" ".join([f"{report.failure.headline}: {message}", *nodes, *summary.cause_in_brief(report), why]))


def _outcome(reports: Sequence[Report], *, was_fixed: bool) -> str:
    first = reports[0]
    if first.failure is None:
        return _PASSES.get(first.status, "inconclusive")
    if first.repro is None and first.failure.kind == "mismatch":  # a difference that may still prove to be rounding
        return "inconclusive"
    fix = "; fixed" if first.fix else "; fixed there, but not here" if was_fixed else ""
    return f"fails{f', {len(reports)} faults' if reports[1:] else ''}{fix}"
