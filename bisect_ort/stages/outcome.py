"""Keeps count of the faults of one model, and makes the result of the whole run."""

import contextlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace

from bisect_ort.errors import BisectError
from bisect_ort.findings import Report
from bisect_ort.report.summary import summarize, summarize_healthy
from bisect_ort.report.templating import compile_ahead
from bisect_ort.result import Fault, Result
from bisect_ort.stages.context import Context
from bisect_ort.stages.describe import anchor_place
from bisect_ort.stages.explain import Explained, work_around
from bisect_ort.stages.faults import is_same_fault
from bisect_ort.stages.finding import Finding, Healthy
from bisect_ort.stages.hunt import Hunt
from bisect_ort.stages.publish import Publisher
from bisect_ort.stages.reproduce import unexpected_outputs
from bisect_ort.stages.split import write_split
from bisect_ort.stages.workspace import remove


def _drop_journal(context: Context) -> None:
    context.lab.close()
    remove(context.workspace.journal)


@contextlib.contextmanager
def forgetting_a_false_start(context: Context) -> Iterator[None]:
    """A journal with nothing to resume would only make the corrected command ask for --overwrite."""
    try:
        yield
    except BisectError:
        if not context.options.resume:
            _drop_journal(context)
        raise


def conclude_healthy(context: Context, healthy: Healthy) -> Result:
    report, out = context.new_report(healthy.status), context.workspace.out
    report.mismatch, report.notes = healthy.mismatch, healthy.notes
    report.unexpected_outputs = unexpected_outputs(context, healthy)
    Publisher(context, out).write_json(report)
    _drop_journal(context)
    summary = summarize_healthy(report, was_compared=healthy.was_compared)
    return Result(status=report.status, faults=[], trials=report.trials, out=out, summary=summary)


@dataclass
class _Entry:
    hunt: Hunt
    publisher: Publisher
    report: Report


class Tally:
    def __init__(self, context: Context, first: Finding) -> None:
        self.context = context
        self.notes: list[str] = []
        self.explained: list[Explained] = []
        self._first = first
        self._entries: list[_Entry] = []
        self._culprits: set[str] = set()
        compile_ahead()

    @property
    def wants_every_place(self) -> bool:
        return self.context.options.all or self.context.options.split

    def next_publisher(self) -> Publisher | None:
        """None for the further faults that only `--split` needs."""
        out = self.context.workspace.out
        if self.context.options.all:
            return Publisher(self.context, out / str(len(self._entries) + 1))
        return None if self._entries else Publisher(self.context, out)

    def knows(self, hunt: Hunt) -> Report | None:
        return next((entry.report for entry in self._entries if is_same_fault(entry.hunt, hunt)), None)

    def add_place(self, hunt: Hunt) -> bool:
        """Whether the fault is a known one."""
        self._culprits |= hunt.culprits
        if report := self.knows(hunt):
            report.places += anchor_place(hunt)
            remove(self.context.workspace.out / str(len(self._entries) + 1))
        return report is not None

    def add_fault(self, hunt: Hunt, publisher: Publisher, report: Report) -> None:
        self._entries.append(_Entry(hunt, publisher, report))

    def find_a_way_out(self) -> None:
        work_around(self.context, self._first, self.explained)
        if self.context.options.split:
            split = write_split(self.context, self._culprits)
            for entry in self._entries:
                entry.report.split = split

    @contextlib.contextmanager
    def writing_reports(self) -> Iterator[None]:
        """However the work ends, each confirmed repro gets its reports."""
        try:
            yield
        except BaseException:
            self.context.workspace.free_reserve()
            with contextlib.suppress(Exception):  # the first error is the one to report
                self._write_reports()
            raise
        self._write_reports()

    def _write_reports(self) -> None:
        self.context.lab.begin("write")
        self.context.lab.bench.runtimes.close()
        for entry in self._entries:
            entry.report.notes += dict.fromkeys(self.notes)
            if entry.publisher.report:
                entry.publisher.write_reports()
        if self.context.options.all and self._entries:
            folders = [entry.publisher.folder.name for entry in self._entries]
            Publisher(self.context, self.context.workspace.out).write_json(
                replace(self._entries[0].report, faults=folders)
            )

    def result(self) -> Result:
        faults = [
            Fault(
                kind=report.failure.kind,
                stage=report.failure.stage,
                message=report.failure.message,
                operators=report.repro.operators,
                cause=report.diagnosis.sentence if report.diagnosis else None,
                workaround=asdict(report.workaround) if report.workaround else None,
                repro=folder / "repro",
                archive=folder / "repro.zip",
                report=folder / "report.json",
            )
            for report, folder in ((entry.report, entry.publisher.folder) for entry in self._entries)
            if report.status == "reduced" and report.failure and report.repro
        ]
        return Result(
            status="reduced" if len(faults) == len(self._entries) else "unconfirmed",
            faults=faults,
            trials=self.context.lab.trials,
            out=self.context.workspace.out,
            summary=summarize([(entry.report, entry.publisher.folder) for entry in self._entries]),
        )
