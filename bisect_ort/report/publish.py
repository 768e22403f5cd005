"""Hands what the steps find to the output folder, early enough that no interruption loses it."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from bisect_ort.errors import BadInputError, BisectError
from bisect_ort.facts.fault import Fault
from bisect_ort.facts.findings import Finding, Findings
from bisect_ort.facts.fix import Remedies
from bisect_ort.facts.unfinished import is_cut_short, merged
from bisect_ort.failure.failure import Failure
from bisect_ort.graph.case import Case
from bisect_ort.render.templating import compile_ahead
from bisect_ort.render.text import printable
from bisect_ort.report.describe import manifest_of, report_of_fault, report_of_first_failure, report_without_repro
from bisect_ort.report.folder import OutputFolder
from bisect_ort.report.html import FaultPage
from bisect_ort.report.schema import Report
from bisect_ort.report.sketch import sketch_of
from bisect_ort.report.summary import summarize, summarize_without_repro
from bisect_ort.report.wording import coverage, not_compared, placement
from bisect_ort.report.workspace import EARLIER, FIXED, PARTLY_FIXED, Workspace
from bisect_ort.result import Fault as PublicFault
from bisect_ort.result import Result, Status
from bisect_ort.settings.options import Options
from bisect_ort.trials.harness import Harness
from bisect_ort.units import from_here, one_line

SAVE_EVERY_SECONDS = 2
# A large case is saved rarely, so that saving takes a small share of the time.
WAIT_PER_BYTE, WAIT_PER_NODE = 1e-7, 1e-3
LARGEST_SAVED_EARLY = 256 * 1024**2


@dataclass
class _Saved:
    """What has been written of a fault that has no repro yet."""

    at: float = field(default_factory=time.monotonic)
    case: Case | None = None
    has_unconfirmed: bool = False


class Publisher:
    """Writes the findings when `run.py` tells it to. It only reads them, and decides nothing about the work."""

    def __init__(self, harness: Harness, findings: Findings, options: Options, workspace: Workspace) -> None:
        self._harness, self._findings, self._options, self._workspace = harness, findings, options, workspace
        self._subject = findings.subject
        self._top = OutputFolder(workspace.out, workspace.scratch)
        self._archive_bytes: list[int | None] = []  # for each fault whose files have been written
        self._remedy_folders: list[str] = []  # the names of those that have been moved in
        self._first_failure: Failure | None = None  # the last that was announced
        self._saved: _Saved | None = None  # of the fault that is under way

    @contextlib.contextmanager
    def saving_on_error(self) -> Iterator[None]:
        """Writes all that has been found if the block raises, as it does on Ctrl-C."""
        try:
            yield
        except BaseException:
            self._workspace.free_reserve()
            with contextlib.suppress(Exception):  # the first error is the one to report
                self._write_first_failure("interrupted")
                if self._findings.under_way:
                    self._write_best(self._findings.under_way, "interrupted")
            with contextlib.suppress(Exception):
                if self._findings.faults and len(self._archive_bytes) == len(self._findings.faults):
                    self._write_reports()
            raise

    def announce(self, failure: Failure) -> None:
        """Says which failure is being looked into, and writes a first report."""
        message = one_line(failure.message, 300)
        if failure.kind == "mismatch":
            self._harness.progress.announce(f"Looking into a difference. {message}")
        else:
            self._harness.progress.announce(f"Hunting {failure.phrase}: {message or '(an empty message)'}")
        self._first_failure = failure
        self._write_first_failure("in_progress")

    def save_best_so_far(self, fault: Fault) -> None:
        """Writes the best case from time to time, so that a run that is killed leaves one."""
        if self._saved is None:
            compile_ahead()
            self._saved = _Saved()
        saved, best = self._saved, fault.best
        if fault.search.unconfirmed and not saved.has_unconfirmed:  # at once, since the next best will be larger
            self._next_folder.write_beside(fault.search.unconfirmed, "unconfirmed")
            saved.has_unconfirmed = True
        waited = time.monotonic() - saved.at
        if best is saved.case or best is fault.whole or waited < SAVE_EVERY_SECONDS:
            return
        due = best.data_bytes * WAIT_PER_BYTE + best.node_count * WAIT_PER_NODE
        if waited >= due and best.data_bytes <= LARGEST_SAVED_EARLY:
            self._write_best(fault, "in_progress")
            saved.case, saved.at = best, time.monotonic()

    def discard_best_so_far(self) -> None:
        """Removes what was saved of a fault that has proved to be another place of an earlier one."""
        if self._saved and self._saved.case and self._options.all:
            self._next_folder.discard()
        self._saved = None

    def write_repro(self) -> None:
        """Writes the files of the latest fault, with a report that its diagnosis will replace."""
        finding, folder = self._findings.faults[-1], self._folder_of(len(self._findings.faults))
        fault, repro, archive_bytes = finding.fault, finding.repro, None
        if repro is None:
            self._write_case(folder, fault, "best-so-far")
            folder.withdraw("repro")
        else:
            manifest = manifest_of(self._subject, fault, repro, self._harness.rules)
            archive_bytes = folder.write_confirmed(repro.folder, repro.case, repro.expected, manifest)
            if repro.names is not None:
                folder.write_names(repro.names)
            if fault.search.largest_passing:
                folder.write_beside(fault.search.largest_passing, "largest-passing")
        if not fault.smaller_unconfirmed:
            folder.withdraw("unconfirmed")
        self._archive_bytes[len(self._findings.faults) - 1 :] = [archive_bytes]  # it may replace an earlier repro
        self._saved = None
        folder.write_json(self._report(finding, Remedies(fix=self._findings.remedies.fix), archive_bytes))

    def move_in(self, staging: Path) -> None:
        """Publishes the verified folder of a remedy. If the repro is still to come, the user is told of the fix now."""
        self._top.move_in(staging, staging.name)
        self._remedy_folders.append(staging.name)
        if (under_way := self._findings.under_way) and staging.name == FIXED:
            is_quick = under_way.best.data_bytes * WAIT_PER_BYTE < SAVE_EVERY_SECONDS
            self._write_best(under_way, "in_progress", with_its_case=is_quick)
            path = from_here(self._top.path / FIXED / "model.onnx")
            self._harness.progress.notice(f"Wrote {path}. The repro comes next.")

    def write_result(self) -> Result:
        """Writes the final reports, and returns what the API gives its caller."""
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
            summary=summarize_without_repro(report, self._top.path),
            not_compared=not_compared(report.not_compared) if report.not_compared else None,
            coverage=" ".join(coverage(report.coverage)) if report.coverage else None,
            placement=_placement_in_words(report),
            unfinished=report.unfinished,
        )

    def _write_first_failure(self, status: Status) -> None:
        has_found = self._findings.faults or self._findings.remedies.fix
        has_better = has_found or (self._options.resume and self._folder_of(1).has_confirmed_repro)
        if self._first_failure and not has_better:
            counts = self._harness.progress.counts()
            self._top.write_json(report_of_first_failure(self._subject, self._first_failure, status, counts))

    def _write_reports(self) -> Result:
        self._harness.progress.begin("write")
        faults, remedies = self._findings.faults, self._findings.remedies
        folders = [self._folder_of(number + 1) for number in range(len(faults))]
        own = [*self._remedy_folders, *(each.path.name for each in folders if each is not self._top)]
        notes = [
            f"{EARLIER}/{name}/ is from an earlier run. This one has not made it again, and does not vouch for it."
            for name in self._top.keep_only(own)
        ]
        written, pages = [], []
        for finding, folder, archive_bytes in zip(faults, folders, self._archive_bytes, strict=True):
            report = self._report(finding, remedies, archive_bytes)
            report, twin = replace(report, notes=[*report.notes, *notes]), finding.cause and finding.cause.twin
            sketch = sketch_of(finding.fault.best, self._subject.case.with_model(self._subject.origins.model))
            cases = (each.case if each else None for each in (finding.repro, twin))
            pages.append(FaultPage(report, "" if folder is self._top else f"{folder.path.name}/", sketch, *cases))
            if twin:
                folder.move_in(twin.folder, "twin")
            else:
                folder.withdraw("twin")
            folder.write_json(report)
            written.append((report, folder.path))
            remedies = replace(remedies, suggested_fix=None, conversion=None)  # these are about the first fault
        if self._options.all or len(written) > 1:
            paths = [path.relative_to(self._top.path).as_posix() for _, path in written]
            self._top.write_json(replace(written[0][0], faults=paths))
        self._top.write_pages(pages)
        confirmed = [_public_fault(report, path) for report, path in written if report.status == "reduced"]
        return Result(
            status="reduced" if len(confirmed) == len(written) else "unconfirmed",
            faults=confirmed,
            trials=self._harness.progress.trial_count,
            out=self._top.path,
            summary=summarize(written, self._top.path),
            fixed=self._top.path / FIXED / "model.onnx" if remedies.fix else None,
            partly_fixed=self._top.path / PARTLY_FIXED / "model.onnx" if PARTLY_FIXED in self._remedy_folders else None,
            placement=_placement_in_words(written[0][0]),
            unfinished=list(merged(*(report.unfinished for report, _ in written))),
        )

    def _folder_of(self, number: int) -> OutputFolder:
        """Returns a fault's folder. Without `--all` the first has the top one, even if `--fix` finds more."""
        return self._top.of_fault(number) if self._options.all or number > 1 else self._top

    @property
    def _next_folder(self) -> OutputFolder:
        return self._folder_of(len(self._findings.faults) + 1)

    def _report(self, finding: Finding, remedies: Remedies, archive_bytes: int | None) -> Report:
        status: Status = "reduced" if finding.repro else "unconfirmed"
        counts = self._harness.progress.counts()
        return report_of_fault(self._findings, finding, remedies, status, counts, archive_bytes)

    def _write_best(self, fault: Fault, status: Status, *, with_its_case: bool = True) -> None:
        """Writes an unconfirmed case. One that is not yet anonymized never goes where an attachment is taken from."""
        if self._findings.faults and not self._options.all:  # a further fault, which only --split needs
            return
        folder = self._next_folder
        if self._options.resume and folder.has_confirmed_repro:
            return
        if with_its_case:
            self._write_case(folder, fault, "best-so-far" if self._options.anonymize else "repro")
        finding = Finding(fault, fault.places_in(self._subject))
        folder.write_json(
            replace(self._report(finding, Remedies(fix=self._findings.remedies.fix), None), status=status)
        )

    def _write_case(self, folder: OutputFolder, fault: Fault, name: str) -> None:
        expected = self._harness.reference.record(fault.best) if fault.oracle.threshold else None
        folder.write_unconfirmed(
            fault.best, expected, manifest_of(self._subject, fault, None, self._harness.rules), name
        )


def _not_met_again(report: Report) -> BisectError:
    """Returns the error for a resumed run that finds no fault beside an earlier repro, whose report must stay."""
    if is_cut_short(report.unfinished):
        return BisectError(
            "A limit was reached before the earlier run's fault was met again. Resume with a higher one."
        )
    return BadInputError(
        "Cannot resume: the earlier run wrote a repro, and with these options the model shows no fault. "
        "Run as before, or start again with --overwrite."
    )


def _placement_in_words(report: Report) -> str | None:
    return "\n".join(map(printable, placement(report))) or None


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
