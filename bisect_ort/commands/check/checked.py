"""Checks one model of many. Whatever happens to it becomes a record, so that the rest go on."""

import time
import traceback
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from bisect_ort import api
from bisect_ort.errors import NOT_FIXED, BisectError, UnconfirmedError
from bisect_ort.failure.signature import Signature
from bisect_ort.progress import Listener
from bisect_ort.report import conversion_wording, placement_wording, wording
from bisect_ort.report.records import read_report
from bisect_ort.report.schema import Report
from bisect_ort.result import Result
from bisect_ort.settings.options import Options
from bisect_ort.settings.session import KeptRuntimes

Status = Literal["passed", "failed", "known", "skipped", "error", "inconclusive"]


@dataclass(frozen=True)
class FaultRecord:
    headline: str
    message: str
    signature: Signature
    operators: list[str]
    is_one_minimal: bool = False
    cause: str | None = None
    repro: str | None = None  # the archive, relative to the model's folder of results
    trigger: list[str] = field(default_factory=list)  # its aspects
    trigger_text: str | None = None

    def is_same_as(self, signature: Signature, operators: list[str], trigger: list[str]) -> bool:
        """A repro that a limit cut short has further operators."""
        ours, theirs = Counter(self.operators), Counter(operators)
        has_operators = ours == theirs or (not self.is_one_minimal and theirs <= ours)
        return self.signature.matches(signature) and has_operators and _triggers_agree(self.trigger, trigger)


def _triggers_agree(ours: list[str], theirs: list[str]) -> bool:
    """One fault can show further aspects in one repro than in another, but not other attributes. None fits any."""
    first, second = ({aspect for aspect in each if aspect.startswith("attribute:")} for each in (ours, theirs))
    return not (ours and theirs) or (not set(ours).isdisjoint(theirs) and (first <= second or second <= first))


@dataclass
class Checked:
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


@dataclass(frozen=True)
class Task:
    name: str
    model: Path
    options: Options  # `out` is the model's own folder

    def record(self, status: Status, exit_code: int, message: str = "") -> Checked:
        return Checked(self.name, Path(self.options.out or "").name, status, exit_code, message=message)


def check_model(task: Task, listener: Listener, kept: KeptRuntimes | None = None) -> Checked:
    started = time.monotonic()
    try:
        checked = _check(task, listener, kept)
    except UnconfirmedError as error:
        checked = task.record("failed", 1, str(error))
    except BisectError as error:
        checked = task.record("error", error.exit_code, str(error))
    except Exception:
        checked = task.record("error", 4, f"A bug in bisect-ort. Please report it.\n{traceback.format_exc()}")
    checked.seconds = round(time.monotonic() - started, 2)
    return checked


def _check(task: Task, listener: Listener, kept: KeptRuntimes | None) -> Checked:
    result = api.run(task.model, task.options, listener, kept=kept)
    unexpected = None if result.failed else read_report(result.out).unexpected_outputs
    if unexpected and task.options.reference == "cpu" and not task.options.reference_python:
        # The CPU provider gives the same unexpected answer, so only another reference can find the node.
        listener.notice("The results differ from the test data. Trying onnx.reference as the reference.")
        result = api.run(task.model, replace(task.options, reference="onnx"), listener, kept=kept)
    if result.status == "inconclusive":
        return task.record("inconclusive", 4, result.summary)
    if result.fixed:
        fixed = result.fixed.relative_to(result.out).as_posix()
        return replace(task.record("failed", 1), faults=_faults_of(result), fixed_model=fixed)
    if result.status == "reduced" and task.options.wants_fix and (no_fix := read_report(result.out).no_fix):
        return replace(task.record("failed", NOT_FIXED, f"No fix. {no_fix.reason}"), faults=_faults_of(result))
    if result.failed:
        return replace(task.record("failed", 1), faults=_faults_of(result))
    if unexpected:
        fault = FaultRecord("Differs from its test data", unexpected, Signature("mismatch", "run"), [], True)
        return replace(task.record("failed", 1), faults=[fault])
    remarks = [] if result.status == "passes" else [result.summary.partition("\n")[0]]
    report = read_report(result.out)
    remarks += conversion_wording.comparison(report.conversion) if report.conversion else []
    remarks += [*wording.unfinished(report), *report.notes]
    remarks += placement_wording.of_the_model(report) if report.placement and report.placement.left_to_cpu else []
    remarks += filter(None, [result.not_compared, result.coverage])
    passed = task.record("passed", 0, " ".join(remarks))
    return replace(passed, not_compared=result.not_compared, coverage=result.coverage)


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
            )
        )
    return records


def _aspects_of(report: Report) -> list[str]:
    """A conversion's fault has no trigger. Its nodes tell it from another one in the same operator."""
    if report.conversion:
        return [f"region:{place.output}" for place in report.conversion.original_nodes[-1:]]
    return report.diagnosis.aspects if report.diagnosis else []
