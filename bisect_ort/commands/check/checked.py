"""Checks one model of many. Whatever happens to it becomes a record, so that the rest go on."""

import os
import time
import traceback
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from bisect_ort import api
from bisect_ort.errors import NOT_FIXED, BisectError, UnconfirmedError
from bisect_ort.facts.unfinished import Unfinished, blocking, is_contradiction
from bisect_ort.failure.signature import Signature
from bisect_ort.one_target import Call
from bisect_ort.progress import Listener
from bisect_ort.report import summary, wording
from bisect_ort.report.records import read_report
from bisect_ort.report.schema import Report
from bisect_ort.result import Result
from bisect_ort.settings.options import Options
from bisect_ort.settings.session import KeptRuntimes
from bisect_ort.several_targets import run_on_several_targets

# Only `scan` gives "no known fault".
Status = Literal["passed", "failed", "known", "skipped", "error", "inconclusive", "no known fault"]


@dataclass(frozen=True)
class FaultRecord:
    """One fault of a model, as `summary.json` has it."""

    headline: str
    message: str
    signature: Signature
    operators: list[str]
    is_one_minimal: bool = False
    cause: str | None = None
    repro: str | None = None  # the archive, relative to the model's folder of results
    trigger: list[str] = field(default_factory=list)  # its aspects
    trigger_text: str | None = None
    places: int = 1  # in the model, as far as they were looked for

    def is_same_as(self, signature: Signature, operators: list[str], trigger: list[str]) -> bool:
        """Whether this is the fault that they describe. A repro that a limit cut short may have further operators.

        `Fault.is_repeated_by` cannot serve here. It compares the nodes of two repros, and a baseline stores none.
        """
        ours, theirs = Counter(self.operators), Counter(operators)
        has_operators = ours == theirs or (not self.is_one_minimal and theirs <= ours)
        return self.signature.matches(signature) and has_operators and _triggers_agree(self.trigger, trigger)


def _triggers_agree(ours: list[str], theirs: list[str]) -> bool:
    """Whether two triggers can be those of one fault. An empty one fits any.

    One repro of a fault can show more aspects than another, but not other attributes.
    """
    first, second = ({aspect for aspect in each if aspect.startswith("attribute:")} for each in (ours, theirs))
    return not (ours and theirs) or (not set(ours).isdisjoint(theirs) and (first <= second or second <= first))


@dataclass
class Checked:
    """The result for one model on one target, as `summary.json` has it."""

    model: str
    folder: str  # of its results, relative to --out
    status: Status
    exit_code: int = 0
    seconds: float = 0
    message: str = ""
    faults: list[FaultRecord] = field(default_factory=list)
    not_compared: str | None = None  # as in `Result`
    coverage: str | None = None
    fixed_model: str | None = None  # with --fix; relative to the model's folder of results
    unfinished: list[Unfinished] = field(default_factory=list)
    refuses_fallback: bool = False  # it was checked with --no-cpu-fallback
    target: str | None = None  # its name, with --target

    @property
    def title(self) -> str:
        return f"{self.model} on {self.target}" if self.target else self.model

    def remark(self, sentence: str) -> None:
        self.message = f"{self.message} {sentence}".lstrip()


@dataclass(frozen=True)
class Task:
    """One model to check, with its own settings."""

    name: str
    model: Path
    options: Options  # `out` is the model's own folder

    @property
    def folder(self) -> str:
        return Path(self.options.out or "").name

    def record(self, status: Status, exit_code: int, message: str = "") -> Checked:
        return Checked(self.name, self.folder, status, exit_code, message=message)

    def records(self, status: Status, exit_code: int, message: str) -> list[Checked]:
        """Returns the same record for each of the model's targets."""
        return [
            replace(self.record(status, exit_code, message), target=name) for name in self.options.targets or [None]
        ]


def skipped(task: Task, why: str = "The time budget was spent before its turn.") -> list[Checked]:
    return task.records("skipped", 1, why)


def check_model(task: Task, listener: Listener, kept: KeptRuntimes | None = None) -> list[Checked]:
    """Examines one model, and returns its record for each target, even if that raises an error."""
    started = time.monotonic()
    try:
        if len(task.options.targets) > 1:
            return _on_several_targets(task, listener, kept)
        checked = _of_result(task, api.run(task.model, task.options, listener, kept=kept))
        records = [replace(checked, target=next(iter(task.options.targets), None))]
    except BisectError as error:
        records = task.records(*_of_error(error))
    except Exception:
        records = task.records("error", 4, f"A bug in bisect-ort. Please report it.\n{traceback.format_exc()}")
    return [replace(each, seconds=round(time.monotonic() - started, 2)) for each in records]


def _on_several_targets(task: Task, listener: Listener, kept: KeptRuntimes | None) -> list[Checked]:
    """Returns a model's record for each target. Those that fail share one fixed model, or the reason for none."""
    call = Call(task.model.absolute(), Path(task.options.out or ""), kept=kept)
    several, records = run_on_several_targets(call, task.options, listener, tolerates_unusable=True), []
    for name, outcome in several.by_name.items():
        if isinstance(outcome, Result):
            checked = _of_result(task, outcome, several.whole)
            checked.seconds = round(read_report(outcome.out).seconds, 2)
        else:
            checked = task.record(*_of_error(outcome))
        records.append(replace(checked, target=name, folder=f"{task.folder}/{several.folders[name]}"))
    return records


def _of_error(error: BisectError) -> tuple[Status, int, str]:
    return ("failed", 1, str(error)) if isinstance(error, UnconfirmedError) else ("error", error.exit_code, str(error))


def _of_result(task: Task, result: Result, on_all_targets: Result | None = None) -> Checked:
    report = read_report(result.out)
    faults = _faults_of(result) if result.status in ("reduced", "unconfirmed") else []
    faults += [_of_test_data(report, each) for each in result.unfinished if is_contradiction(each)]
    unfinished = [each for each in result.unfinished if not is_contradiction(each)]
    if faults:
        checked = _failed(task, result, on_all_targets or result)
        for each in blocking(unfinished):
            checked.remark(each.text)
    elif result.failed:
        checked = task.record("inconclusive", 4, " ".join(_why_inconclusive(report)))
    else:
        checked = task.record("passed", 0, " ".join(_remarks_on_a_pass(report)))
    return replace(
        checked,
        faults=faults,
        unfinished=unfinished,
        not_compared=result.not_compared,
        coverage=result.coverage,
        refuses_fallback=task.options.no_cpu_fallback,
    )


def _failed(task: Task, result: Result, whole: Result) -> Checked:
    if whole.fixed:
        return replace(task.record("failed", 1), fixed_model=Path(os.path.relpath(whole.fixed, result.out)).as_posix())
    if result.status == "reduced" and task.options.wants_fix and (no_fix := read_report(whole.out).no_fix):
        partly = f" The repairs so far are in {whole.partly_fixed}." if whole.partly_fixed else ""
        return task.record("failed", NOT_FIXED, f"No fix. {no_fix.reason}{partly}")
    return task.record("failed", 1)


def _of_test_data(report: Report, piece: Unfinished) -> FaultRecord:
    """Records results that contradict the test data. That is a failure even though no node can be named."""
    message = report.unexpected_outputs or piece.text
    return FaultRecord("Differs from its test data", message, Signature("mismatch", "run"), [], True)


def _why_inconclusive(report: Report) -> list[str]:
    rows = summary.rows_without_repro(report)
    return [summary.outcome_without_repro(report), *(text for texts in rows.values() for text in texts)]


def _remarks_on_a_pass(report: Report) -> list[str]:
    remarks = [] if report.status == "passes" else [summary.outcome_without_repro(report)]
    remarks += wording.conversion_error(report.conversion) if report.conversion else []
    remarks += [*wording.unfinished(report), *report.notes]
    remarks += wording.placement(report) if report.placement and report.placement.left_to_cpu else []
    remarks += [wording.not_compared(report.not_compared)] if report.not_compared else []
    return [*remarks, *(wording.coverage(report.coverage) if report.coverage else ())]


def _faults_of(result: Result) -> list[FaultRecord]:
    records = []
    for folder in read_report(result.out).faults or [""]:
        report = read_report(result.out / folder)
        assert report.failure
        assert report.signature
        assert report.repro
        is_confirmed = report.status == "reduced"
        headline = report.failure.headline if is_confirmed else f"{report.failure.headline}, with no confirmed repro"
        if report.rejects_every_input:  # a baseline takes this as the entry's note
            headline += ", on generated inputs that the reference fails on too"
        records.append(
            FaultRecord(
                headline,
                report.failure.message,
                report.signature,
                report.repro.operators,
                report.repro.is_one_minimal,
                report.diagnosis.sentence if report.diagnosis else None,
                Path(folder, "repro.zip").as_posix() if is_confirmed else None,
                _aspects_of(report),
                report.diagnosis.trigger[0].failing if report.diagnosis and report.diagnosis.trigger else None,
                max(1, len(report.places)),
            )
        )
    return records


def _aspects_of(report: Report) -> list[str]:
    """Returns what tells a fault from others in the same operator: its trigger, or the region of a conversion."""
    if report.conversion:
        return [f"region:{place.output}" for place in report.conversion.original_nodes[-1:]]
    return report.diagnosis.aspects if report.diagnosis else []
