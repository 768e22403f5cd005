"""Puts one fault's files into its folder, the best repro so far included."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

from bisect_ort.findings import Report, Status
from bisect_ort.graph.case import Case
from bisect_ort.report import files
from bisect_ort.report.html import render_html
from bisect_ort.report.issue import render_issue
from bisect_ort.report.repro_folder import write_case, write_script
from bisect_ort.report.sketch import sketch_of
from bisect_ort.stages.confirm import Confirmed
from bisect_ort.stages.context import Context
from bisect_ort.stages.describe import final_report, manifest_of, report_so_far
from bisect_ort.stages.hunt import Hunt
from bisect_ort.stages.workspace import remove
from bisect_ort.units import format_size

SAVE_EVERY_SECONDS = 2
# A large case is saved rarely, so that saving takes a small share of the time.
WAIT_PER_BYTE, WAIT_PER_NODE = 1e-7, 1e-3
LARGEST_SAVED_EARLY = 256 * 1024**2
LARGEST_ATTACHMENT = 25 * 1000**2


class Publisher:
    def __init__(self, context: Context, folder: Path) -> None:
        self.context, self.folder = context, folder
        self.report: Report | None = None  # once confirmed
        self._files = files.Writer(context.workspace.scratch)
        self._cases: tuple[Case, Case] | None = None  # as published, and with its real names
        self._saved: Case | None = None
        self._saved_at = time.monotonic()

    def save_if_due(self, hunt: Hunt) -> None:
        best, waited = hunt.best, time.monotonic() - self._saved_at
        if best is self._saved or best is hunt.finding.whole or waited < SAVE_EVERY_SECONDS:
            return
        due = best.data_bytes * WAIT_PER_BYTE + best.node_count * WAIT_PER_NODE
        if waited >= due and best.data_bytes <= LARGEST_SAVED_EARLY:
            self.save_unconfirmed(hunt, "in_progress")

    def save_unconfirmed(self, hunt: Hunt, status: Status) -> Report:
        """What is not yet anonymized never goes where an attachment would be taken from."""
        report, staging = report_so_far(hunt, status), self.context.workspace.scratch / "best"
        is_private = self.context.options.anonymize or status == "unconfirmed"
        has_better = self.context.options.resume and (self.folder / "repro.zip").exists() and status != "unconfirmed"
        if not has_better:
            remove(staging)
            write_case(staging, hunt.best)
            expected = hunt.lab.record(hunt.best) if hunt.oracle.bar else None
            write_script(staging, hunt.best, expected, manifest_of(hunt, hunt.oracle, hunt.best, report))
            self._files.replace_folder(staging, self.folder / ("best-so-far" if is_private else "repro"))
            if status == "unconfirmed":
                remove(self.folder / "repro")
            self.write_json(report)
        self._saved, self._saved_at = hunt.best, time.monotonic()
        return report

    @contextlib.contextmanager
    def keeping_the_best(self, hunt: Hunt) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.context.workspace.free_reserve()
            hunt.lab.bench.runtimes.close()  # a worker may be in the middle of a job
            with contextlib.suppress(Exception):  # the first error is the one to report
                if not self.report:
                    self.save_unconfirmed(hunt, "interrupted")
            raise

    def publish(self, hunt: Hunt, confirmed: Confirmed) -> Report:
        report = final_report(hunt, confirmed)
        assert report.repro
        manifest = manifest_of(hunt, confirmed.oracle, confirmed.case, report)
        write_script(confirmed.folder, confirmed.case, confirmed.expected, manifest)
        self._files.write_archive(confirmed.folder, self.folder / "repro.zip")
        self._files.replace_folder(confirmed.folder, self.folder / "repro")
        remove(self.folder / "best-so-far")
        report.repro.archive_bytes = size = (self.folder / "repro.zip").stat().st_size
        if size > LARGEST_ATTACHMENT:
            report.notes.append(f"repro.zip is {format_size(size)}, and GitHub takes attachments of 25 MB at most.")
        if confirmed.names is not None:
            real = {kind: {new: old for old, new in names.items()} for kind, names in confirmed.names.items() if names}
            self._files.write_json(self.folder / "names.json", {"version": 1, "real_names": real})
        if hunt.largest_passing:
            write_case(confirmed.folder, hunt.largest_passing)
            remove(self.folder / "largest-passing")
            self._files.replace_folder(confirmed.folder, self.folder / "largest-passing")
        self.report, self._cases = report, (confirmed.case, hunt.best)
        self.write_json(report)
        return report

    def write_json(self, report: Report) -> None:
        self._files.write_json(self.folder / "report.json", self.context.stamp(report))

    def write_reports(self) -> None:
        assert self.report and self._cases
        published, named = self._cases
        self.context.stamp(self.report)
        self._files.write_text(self.folder / "issue.md", render_issue(self.report, published))
        sketch = sketch_of(named, self.context.origins, may_infer=self.report.reference_failure is None)
        page = render_html(self.report, sketch)
        self._files.write_text(self.folder / "report.html", page)
        self.write_json(self.report)
