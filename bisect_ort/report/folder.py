"""The one writer of the output folder. Files are made in the scratch folder, and moved in when they are whole."""

from collections.abc import Collection, Sequence
from pathlib import Path

from bisect_ort.disk import discard, empty_folder, move, remove
from bisect_ort.graph.annotations import without_annotations
from bisect_ort.graph.anonymize import NameMap
from bisect_ort.graph.case import Case, Feeds
from bisect_ort.graph.test_data import write_case, write_expected
from bisect_ort.report.html import FaultPage, render_html, render_html_without_repro
from bisect_ort.report.issue import render_issue
from bisect_ort.report.manifest import Manifest
from bisect_ort.report.repro_page import write_repro_page
from bisect_ort.report.repro_script import write_repro_script
from bisect_ort.report.schema import Report
from bisect_ort.report.summary import has_page
from bisect_ort.report.workspace import EARLIER, FIXED, PARTLY_FIXED, SPLIT
from bisect_ort.report.writer import Writer, to_json
from bisect_ort.runtime.kinds import WEB

NAMES_VERSION = 1


class OutputFolder:
    """The folder of a run, or that of one of its several faults."""

    def __init__(self, path: Path, scratch: Path) -> None:
        self.path = path
        self._scratch = scratch
        self._writer = Writer(scratch)

    def of_fault(self, number: int) -> "OutputFolder":
        return OutputFolder(self.path / str(number), self._scratch)

    @property
    def has_confirmed_repro(self) -> bool:
        return (self.path / "repro.zip").exists()

    def write_unconfirmed(self, case: Case, expected: Sequence[Feeds] | None, manifest: Manifest, name: str) -> None:
        """Writes a case that is not confirmed yet as `repro`, or as `best-so-far` if it must not be attached."""
        staging = self._staged(case)
        _write_script(staging, case, expected, manifest)
        self._writer.replace_folder(staging, self.path / name)

    def withdraw(self, name: str) -> None:
        remove(self.path / name)

    def write_confirmed(self, staging: Path, case: Case, expected: Sequence[Feeds] | None, manifest: Manifest) -> int:
        """Publishes the very files that were confirmed, and returns the size of their archive."""
        _write_script(staging, case, expected, manifest)
        self._writer.write_archive(staging, self.path / "repro.zip")
        self._writer.replace_folder(staging, self.path / "repro")
        discard(self.path / "best-so-far")
        return (self.path / "repro.zip").stat().st_size

    def write_names(self, names: NameMap) -> None:
        real = {kind: {new: old for old, new in renamed.items()} for kind, renamed in names.items() if renamed}
        self._writer.write_json(self.path / "names.json", {"version": NAMES_VERSION, "real_names": real})

    def write_beside(self, case: Case, name: str) -> None:
        """Writes a model and its inputs that are not the repro."""
        self.move_in(self._staged(case), name)

    def move_in(self, staging: Path, name: str) -> None:
        self._writer.replace_folder(staging, self.path / name)

    def set_aside(self, name: str) -> None:
        """Moves an earlier run's result out of the way, so that nobody takes it for this run's, and nothing is lost."""
        if (self.path / name).exists():
            remove(self.path / EARLIER / name)
            (self.path / EARLIER).mkdir(exist_ok=True)
            move(self.path / name, self.path / EARLIER / name)
            remove(self.path / name)  # if it had to be copied

    def keep_only(self, names: Collection[str]) -> list[str]:
        """Sets aside the other remedies and faults, and drops the earlier form of these. Returns what is left aside."""
        for name in (FIXED, PARTLY_FIXED, SPLIT, *(entry.name for entry in self.path.glob("[0-9]*"))):
            if name not in names:
                self.set_aside(name)
        for name in names:
            remove(self.path / EARLIER / name)
        if not (aside := sorted(entry.name for entry in self.path.glob(f"{EARLIER}/*"))):
            remove(self.path / EARLIER)
        return aside

    def write_json(self, report: Report) -> None:
        """Writes `report.json`, and first sets aside any fixed model or stages that it does not describe."""
        if not report.fix:
            self.set_aside(FIXED)
        if not (report.split and report.split.is_verified):
            self.set_aside(SPLIT)
        self._writer.write_json(self.path / "report.json", report)

    def write_pages(self, faults: Sequence[FaultPage]) -> None:
        """Writes the `report.html` of the whole model, and in each fault's folder its `issue.md` and its own page."""
        for fault in faults:
            folder = self.path / fault.folder
            if fault.repro:
                self._writer.write_text(folder / "issue.md", render_issue(fault.report, fault.repro, fault.twin))
            if fault.repro and fault.folder:
                self._writer.write_text(folder / "report.html", render_html(faults, only=fault))
        self._writer.write_text(self.path / "report.html", render_html(faults))

    def write_page_without_repro(self, report: Report) -> None:
        if has_page(report):
            self._writer.write_text(self.path / "report.html", render_html_without_repro(report))
        else:
            self.withdraw("report.html")

    def discard(self) -> None:
        remove(self.path)

    def _staged(self, case: Case) -> Path:
        staging = empty_folder(self._scratch / "staging")
        write_case(staging, without_annotations(case))
        return staging


def _write_script(folder: Path, case: Case, expected: Sequence[Feeds] | None, manifest: Manifest) -> None:
    """Adds the expected outputs, `repro.py` or `repro.html`, and `repro.json` to a written case."""
    write_expected(folder, expected)
    write = write_repro_page if manifest.runtime == WEB else write_repro_script
    write(folder, case, expected or (), manifest)
    (folder / "repro.json").write_bytes(to_json(manifest).encode())
