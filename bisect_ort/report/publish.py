"""Hands what the steps find to the output folder, early enough that no interruption loses it."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

from bisect_ort.errors import BadInputError, BisectError
from bisect_ort.facts.fault import Fault
from bisect_ort.facts.findings import Findings, Sighting, places_of
from bisect_ort.facts.fix import Remedies
from bisect_ort.facts.unfinished import is_cut_short, merged
from bisect_ort.graph.case import Case
from bisect_ort.render.templating import compile_ahead
from bisect_ort.render.text import printable
from bisect_ort.report import placement_wording
from bisect_ort.report.describe import manifest_of, report_of_fault, report_of_sighting, report_without_repro
from bisect_ort.report.folder import OutputFolder
from bisect_ort.report.schema import Report
from bisect_ort.report.sketch import sketch_of
from bisect_ort.report.summary import summarize, summarize_without_repro
from bisect_ort.report.wording import coverage, not_compared
from bisect_ort.report.workspace import EARLIER, FIXED, Workspace
from bisect_ort.result import Fault as PublicFault
from bisect_ort.result import Result, Status
from bisect_ort.settings.options import Options
from bisect_ort.trials.harness import Harness
from bisect_ort.units import from_here, one_line

SAVE_EVERY_SECONDS = 2
# A large case is saved rarely, so that saving takes a small share of the time.
WAIT_PER_BYTE, WAIT_PER_NODE = 1e-7, 1e-3
LARGEST_SAVED_EARLY = 256 * 1024**2


class Publisher:
    """Writes the findings as they change. It decides nothing about the work."""

    def __init__(self, harness: Harness, findings: Findings, options: Options, workspace: Workspace) -> None:
        self._harness, self._findings, self._options, self._workspace = harness, findings, options, workspace
        self._subject = findings.subject
        self._top = OutputFolder(workspace.out, workspace.scratch)
        self._archive_bytes: list[int | None] = []  # for each fault whose files have been written
        self._sighting: Sighting | None = None  # the last that was announced
        self._under_way: Fault | None = None  # as it was last seen
        self._saved: Case | None = None
        self._saved_at = time.monotonic()
        self._remedies_moved = 0

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """In this block each finding is written as it comes, and all of them on any error."""
        self._findings.on_change = self._write_what_is_new
        try:
            yield
        except BaseException:
            self._workspace.free_reserve()
            with contextlib.suppress(Exception):  # the first error is the one to report
                self._write_sighting("interrupted")
                if self._findings.under_way:
                    self._write_best(self._findings.under_way, "interrupted")
            with contextlib.suppress(Exception):
                if self._findings.faults and len(self._archive_bytes) == len(self._findings.faults):
                    self._write_reports()
            raise

    def write_result(self) -> Result:
        if self._findings.faults:
            return self._write_reports()
        report = report_without_repro(self._findings, self._harness.progress.counts())
        if self._options.resume and (self._top.has_confirmed_repro or self._top.of_fault(1).has_confirmed_repro):
            raise _not_met_again(report)
        self._top.write_json(report)
        self._top.write_page_without_repro(report)
        return Result(
            status=report.status,
            faults=[],
            trials=report.trials,
            out=self._top.path,
            summary=summarize_without_repro(report),
            not_compared=not_compared(report.not_compared) if report.not_compared else None,
            coverage=" ".join(coverage(report.coverage)) if report.coverage else None,
            placement=_placement_in_words(report),
            unfinished=report.unfinished,
        )

    def _write_what_is_new(self) -> None:
        findings = self._findings
        if findings.sighting and findings.sighting is not self._sighting:
            self._announce(findings.sighting)
        if self._move_remedies_in() and findings.under_way:
            is_quick = findings.under_way.best.data_bytes * WAIT_PER_BYTE < SAVE_EVERY_SECONDS
            self._write_best(findings.under_way, "in_progress", with_its_case=is_quick)
            self._harness.progress.notice(
                f"Wrote {from_here(self._top.path / FIXED / 'model.onnx')}. The repro comes next."
            )
        if len(findings.faults) > len(self._archive_bytes):
            self._write_repro(findings.faults[-1])
        elif findings.under_way:
            self._save_from_time_to_time(findings.under_way)
        elif self._saved and self._options.all:  # of a fault that turned out to be a known one
            self._next_folder.discard()
        self._under_way = findings.under_way
        self._saved = self._saved if findings.under_way else None

    def _move_remedies_in(self) -> bool:
        """Whether there were any that had not been published."""
        waiting = self._findings.remedies.folders[self._remedies_moved :]
        for staging in waiting:
            self._top.move_in(staging, staging.name)
            self._remedies_moved += 1
        return bool(waiting)

    def _announce(self, sighting: Sighting) -> None:
        """Says what is being hunted, and writes a first report."""
        failure, message = sighting.failure, one_line(sighting.failure.message, 300)
        if failure.kind == "mismatch":
            self._harness.progress.announce(f"Looking into a difference. {message}")
        else:
            self._harness.progress.announce(f"Hunting {failure.phrase}: {message or '(an empty message)'}")
        self._sighting = sighting
        self._write_sighting("in_progress")

    def _write_sighting(self, status: Status) -> None:
        has_found = self._findings.faults or self._findings.remedies.fix
        has_better = has_found or (self._options.resume and self._folder_of(1).has_confirmed_repro)
        if self._sighting and not has_better:
            self._top.write_json(
                report_of_sighting(self._subject, self._sighting.failure, status, self._harness.progress.counts())
            )

    def _save_from_time_to_time(self, fault: Fault) -> None:
        """For a run that is killed."""
        if self._under_way is None:
            compile_ahead()
            self._saved_at = time.monotonic()
        if fault.unconfirmed and not (self._under_way and self._under_way.unconfirmed):  # the next best will be larger
            self._next_folder.write_beside(fault.unconfirmed, "unconfirmed")
        best, waited = fault.best, time.monotonic() - self._saved_at
        if best is self._saved or best is fault.whole or waited < SAVE_EVERY_SECONDS:
            return
        due = best.data_bytes * WAIT_PER_BYTE + best.node_count * WAIT_PER_NODE
        if waited >= due and best.data_bytes <= LARGEST_SAVED_EARLY:
            self._write_best(fault, "in_progress")
            self._saved, self._saved_at = best, time.monotonic()

    def _write_repro(self, fault: Fault) -> None:
        folder, repro, archive_bytes = self._folder_of(len(self._findings.faults)), fault.repro, None
        if repro is None:
            self._write_case(folder, fault, "best-so-far")
            folder.withdraw("repro")
        else:
            manifest = manifest_of(self._subject, fault, self._harness.rules)
            archive_bytes = folder.write_confirmed(repro.folder, repro.case, repro.expected, manifest)
            if repro.names is not None:
                folder.write_names(repro.names)
            if fault.largest_passing:
                folder.write_beside(fault.largest_passing, "largest-passing")
        if not fault.smaller_unconfirmed:
            folder.withdraw("unconfirmed")
        self._archive_bytes.append(archive_bytes)
        folder.write_json(self._report(fault, Remedies(fix=self._findings.remedies.fix), [], archive_bytes))

    def _write_reports(self) -> Result:
        self._harness.progress.begin("write")
        faults, remedies = self._findings.faults, self._findings.remedies
        self._move_remedies_in()
        folders = [self._folder_of(number + 1) for number in range(len(faults))]
        own = [
            *(each.name for each in remedies.folders),
            *(each.path.name for each in folders if each is not self._top),
        ]
        notes = self._findings.notes + [
            f"{EARLIER}/{name}/ is from an earlier run. This one has not made it again, and does not vouch for it."
            for name in self._top.keep_only(own)
        ]
        written = []
        for fault, folder, archive_bytes in zip(faults, folders, self._archive_bytes, strict=True):
            report = self._report(fault, remedies, notes, archive_bytes)
            if fault.repro:
                sketch = sketch_of(fault.best, self._subject.case.with_model(self._subject.origins.model))
                folder.write_pages(report, fault.repro.case, sketch, fault.twin.case if fault.twin else None)
            if fault.twin:
                folder.move_in(fault.twin.folder, "twin")
            else:
                folder.withdraw("twin")
            folder.write_json(report)
            written.append((report, folder.path))
            remedies = replace(remedies, suggested_fix=None)  # it was tried on the first repro
        if self._options.all or len(written) > 1:
            paths = [path.relative_to(self._top.path).as_posix() for _, path in written]
            self._top.write_json(replace(written[0][0], faults=paths))
        confirmed = [_public_fault(report, path) for report, path in written if report.status == "reduced"]
        return Result(
            status="reduced" if len(confirmed) == len(written) else "unconfirmed",
            faults=confirmed,
            trials=self._harness.progress.trial_count,
            out=self._top.path,
            summary=summarize(written, self._top.path),
            fixed=self._top.path / FIXED / "model.onnx" if remedies.fix else None,
            placement=_placement_in_words(written[0][0]),
            unfinished=list(merged(*(report.unfinished for report, _ in written))),
        )

    def _folder_of(self, number: int) -> OutputFolder:
        """Without `--all`, only `--fix` finds further faults, and the first has been written by then."""
        return self._top.of_fault(number) if self._options.all or number > 1 else self._top

    @property
    def _next_folder(self) -> OutputFolder:
        return self._folder_of(len(self._findings.faults) + 1)

    def _report(self, fault: Fault, remedies: Remedies, notes: list[str], archive_bytes: int | None) -> Report:
        status: Status = "reduced" if fault.repro else "unconfirmed"
        unfinished, counts = self._findings.unfinished, self._harness.progress.counts()
        report = report_of_fault(self._subject, fault, remedies, notes, unfinished, status, counts, archive_bytes)
        return replace(report, placement=self._findings.placement)

    def _write_best(self, fault: Fault, status: Status, *, with_its_case: bool = True) -> None:
        """What is not yet anonymized never goes where an attachment would be taken from."""
        if self._findings.faults and not self._options.all:  # a further fault, which only --split needs
            return
        folder = self._next_folder
        if self._options.resume and folder.has_confirmed_repro:
            return
        fault = replace(fault, places=places_of(self._subject, fault))
        if with_its_case:
            self._write_case(folder, fault, "best-so-far" if self._options.anonymize else "repro")
        folder.write_json(
            replace(self._report(fault, Remedies(fix=self._findings.remedies.fix), [], None), status=status)
        )

    def _write_case(self, folder: OutputFolder, fault: Fault, name: str) -> None:
        expected = self._harness.reference.record(fault.best) if fault.oracle.threshold else None
        folder.write_unconfirmed(fault.best, expected, manifest_of(self._subject, fault, self._harness.rules), name)


def _not_met_again(report: Report) -> BisectError:
    """The error for a resumed run that finds no fault beside an earlier repro, whose report must not be replaced."""
    if is_cut_short(report.unfinished):
        return BisectError(
            "A limit was reached before the earlier run's fault was met again. Resume with a higher one."
        )
    return BadInputError(
        "Cannot resume: the earlier run wrote a repro, and with these options the model shows no fault. "
        "Run as before, or start again with --overwrite."
    )


def _placement_in_words(report: Report) -> str | None:
    return "\n".join(map(printable, placement_wording.of_the_model(report))) or None


def _public_fault(report: Report, folder: Path) -> PublicFault:
    assert report.failure
    assert report.repro
    return PublicFault(
        kind=report.failure.kind,
        stage=report.failure.stage,
        message=report.failure.message,
        operators=report.repro.operators,
        cause=report.diagnosis.sentence if report.diagnosis else None,
        workaround=asdict(report.workaround) if report.workaround else None,
        repro=folder / "repro",
        archive=folder / "repro.zip",
        report=folder / "report.json",
        trigger=[condition.text for condition in report.diagnosis.trigger] if report.diagnosis else [],
    )
