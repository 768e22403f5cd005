"""Hands what the workflow finds to the output folder, early enough that no interruption loses it."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

from bisect_ort.examine.numerics.inquiry import Inconclusive
from bisect_ort.facts.fault import Lead, Passes
from bisect_ort.facts.findings import Finding, Findings, places_of
from bisect_ort.facts.fix import Remedies
from bisect_ort.facts.subject import Subject
from bisect_ort.failure.failure import Failure
from bisect_ort.graph.case import Case
from bisect_ort.render.templating import compile_ahead
from bisect_ort.report.describe import manifest_of, report_of_fault, report_of_sighting, report_without_repro
from bisect_ort.report.folder import OutputFolder
from bisect_ort.report.schema import Report
from bisect_ort.report.sketch import sketch_of
from bisect_ort.report.summary import summarize, summarize_without_repro
from bisect_ort.report.wording import coverage, not_compared
from bisect_ort.report.workspace import EARLIER, FIXED, Workspace
from bisect_ort.result import Fault, Result, Status
from bisect_ort.settings.options import Options
from bisect_ort.trials.trials import Trials
from bisect_ort.units import one_line

SAVE_EVERY_SECONDS = 2
# A large case is saved rarely, so that saving takes a small share of the time.
WAIT_PER_BYTE, WAIT_PER_NODE = 1e-7, 1e-3
LARGEST_SAVED_EARLY = 256 * 1024**2


class Publisher:
    """Remembers the latest lead and findings that it was shown, and writes them. It decides nothing about the work."""

    def __init__(self, trials: Trials, subject: Subject, options: Options, workspace: Workspace) -> None:
        self._trials, self._subject, self._options, self._workspace = trials, subject, options, workspace
        self._top = OutputFolder(workspace.out, workspace.scratch)
        self._findings = Findings()
        self._lead: Lead | None = None  # under way, and in no finding yet
        self._archive_bytes: dict[int, int] = {}  # by the fault's number
        self._sighted: Failure | None = None
        self._saved: Case | None = None
        self._saved_at = time.monotonic()

    def sighted(self, failure: Failure) -> None:
        """Says what is being hunted, and writes a first report."""
        message = one_line(failure.message, 300)
        if failure.kind == "mismatch":
            self._trials.announce(f"Looking into a difference. {message}")
        else:
            self._trials.announce(f"Hunting {failure.phrase}: {message or '(an empty message)'}")
        self._sighted = failure
        self._write_sighting("in_progress")

    def _write_sighting(self, status: Status) -> None:
        has_better = self._findings.faults or (self._options.resume and self._folder_of(1).has_confirmed_repro)
        if self._sighted and not has_better:
            self._top.write_json(report_of_sighting(self._subject, self._sighted, status, self._trials.counts()))

    def keep_best(self, lead: Lead) -> None:
        """Saves the best case from time to time, for a run that is killed."""
        if self._lead is None:
            compile_ahead()
            self._saved_at = time.monotonic()
        if lead.unconfirmed and not (self._lead and self._lead.unconfirmed):  # the next best case will be larger
            self._folder_of(len(self._findings.faults) + 1).write_beside(lead.unconfirmed, "unconfirmed")
        self._lead, best = lead, lead.best
        waited = time.monotonic() - self._saved_at
        if best is self._saved or best is lead.whole or waited < SAVE_EVERY_SECONDS:
            return
        due = best.data_bytes * WAIT_PER_BYTE + best.node_count * WAIT_PER_NODE
        if waited >= due and best.data_bytes <= LARGEST_SAVED_EARLY:
            self._write_lead(lead, "in_progress")
            self._saved, self._saved_at = best, time.monotonic()

    def keep(self, findings: Findings) -> None:
        """The lead that was under way is now part of these findings."""
        self._findings, self._lead = findings, None
        if self._options.all and self._saved:  # what was saved of a fault that turned out to be a known one
            self._folder_of(len(findings.faults) + 1).discard()
        self._saved = None

    @contextlib.contextmanager
    def saving_on_any_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._workspace.free_reserve()
            with contextlib.suppress(Exception):  # the first error is the one to report
                self._write_sighting("interrupted")
                if self._lead:
                    self._write_lead(self._lead, "interrupted")
            with contextlib.suppress(Exception):
                if self._findings.faults:
                    self.write_reports(self._findings, Remedies())
            raise

    def write_without_repro(self, outcome: Passes | Inconclusive) -> Result:
        report = report_without_repro(self._subject, outcome, self._trials.counts())
        self._top.write_json(report)
        return Result(
            status=report.status,
            faults=[],
            trials=report.trials,
            out=self._top.path,
            summary=summarize_without_repro(report),
            not_compared=not_compared(report.not_compared) if report.not_compared else None,
            coverage=" ".join(coverage(report.coverage)) if report.coverage else None,
        )

    def write_repro(self, findings: Findings) -> None:
        """Writes the files of the latest fault."""
        number, fault = len(findings.faults), findings.faults[-1]
        folder, repro = self._folder_of(number), fault.repro
        if repro is None:
            self._write_case(folder, fault, "best-so-far")
            folder.withdraw("repro")
        else:
            manifest = manifest_of(self._subject, fault, self._trials.rules)
            self._archive_bytes[number] = folder.write_confirmed(repro.folder, repro.case, repro.expected, manifest)
            if repro.names is not None:
                folder.write_names(repro.names)
            if fault.lead.largest_passing:
                folder.write_beside(fault.lead.largest_passing, "largest-passing")
        if not fault.lead.smaller_unconfirmed:
            folder.withdraw("unconfirmed")
        self._findings, self._lead, self._saved = findings, None, None
        folder.write_json(self._report(number, fault, Remedies()))

    def write_reports(self, findings: Findings, remedies: Remedies) -> Result:
        self._trials.begin("write")
        for staging in remedies.folders:
            self._top.move_in(staging, staging.name)
        folders = (self._folder_of(number + 1) for number in range(len(findings.faults)))
        own = [
            *(each.name for each in remedies.folders),
            *(each.path.name for each in folders if each is not self._top),
        ]
        notes = [
            f"{EARLIER}/{name}/ is from an earlier run. This one has not made it again, and does not vouch for it."
            for name in self._top.keep_only(own)
        ]
        remedies = replace(remedies, notes=(*remedies.notes, *findings.notes, *notes))
        written = []
        for number, fault in enumerate(findings.faults, start=1):
            folder, report = self._folder_of(number), self._report(number, fault, remedies)
            if repro := fault.repro:
                original = self._subject.original.with_model(self._subject.origins.model)
                sketch = sketch_of(fault.lead.best, original)
                folder.write_pages(report, repro.case, sketch, fault.twin.case if fault.twin else None)
            if fault.twin and fault.twin.folder.exists():
                folder.move_in(fault.twin.folder, "twin")
            elif not fault.twin:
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
            trials=self._trials.count,
            out=self._top.path,
            summary=summarize(written, self._top.path),
            fixed=self._top.path / FIXED / "model.onnx" if remedies.fix else None,
        )

    def _folder_of(self, number: int) -> OutputFolder:
        """Without `--all`, only `--fix` finds further faults, and the first has been written by then."""
        return self._top.of_fault(number) if self._options.all or number > 1 else self._top

    def _report(self, number: int, fault: Finding, remedies: Remedies) -> Report:
        status: Status = "reduced" if fault.repro else "unconfirmed"
        counts = self._trials.counts()
        return report_of_fault(self._subject, fault, remedies, status, counts, self._archive_bytes.get(number))

    def _write_lead(self, lead: Lead, status: Status) -> None:
        """What is not yet anonymized never goes where an attachment would be taken from."""
        if self._findings.faults and not self._options.all:  # a further fault, which only --split needs
            return
        folder = self._folder_of(len(self._findings.faults) + 1)
        if self._options.resume and folder.has_confirmed_repro:
            return
        fault = Finding(lead, places=places_of(self._subject, lead))
        self._write_case(folder, fault, "best-so-far" if self._options.anonymize else "repro")
        folder.write_json(report_of_fault(self._subject, fault, Remedies(), status, self._trials.counts(), None))

    def _write_case(self, folder: OutputFolder, fault: Finding, name: str) -> None:
        best = fault.lead.best
        expected = self._trials.record(best) if fault.lead.oracle.threshold else None
        folder.write_unconfirmed(best, expected, manifest_of(self._subject, fault, self._trials.rules), name)


def _public_fault(report: Report, folder: Path) -> Fault:
    assert report.failure and report.repro
    return Fault(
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
