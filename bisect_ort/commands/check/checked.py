"""Checks one model of many. Whatever happens to it becomes a record, so that the rest go on."""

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
    places: int = 1  # in the model, as far as they were looked for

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
    unfinished: list[Unfinished] = field(default_factory=list)
    refuses_fallback: bool = False  # it was checked with --no-cpu-fallback

    def remark(self, sentence: str) -> None:
        self.message = f"{self.message} {sentence}".lstrip()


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
    report = read_report(result.out)
    faults = _faults_of(result) if result.status in ("reduced", "unconfirmed") else []
    faults += [_of_test_data(report, each) for each in result.unfinished if is_contradiction(each)]
    unfinished = [each for each in result.unfinished if not is_contradiction(each)]
    if faults:
        checked = _failed(task, result, report)
        for each in blocking(unfinished):
            checked.remark(each.text)
    elif result.failed:
        checked = task.record("inconclusive", 4, result.summary)
    else:
        checked = task.record("passed", 0, " ".join(_remarks_on_a_pass(result, report)))
    return replace(
        checked,
        faults=faults,
        unfinished=unfinished,
        not_compared=result.not_compared,
        coverage=result.coverage,
        refuses_fallback=task.options.no_cpu_fallback,
    )


def _failed(task: Task, result: Result, report: Report) -> Checked:
    if result.fixed:
        return replace(task.record("failed", 1), fixed_model=result.fixed.relative_to(result.out).as_posix())
    if result.status == "reduced" and task.options.wants_fix and report.no_fix:
        return task.record("failed", NOT_FIXED, f"No fix. {report.no_fix.reason}")
    return task.record("failed", 1)


def _of_test_data(report: Report, piece: Unfinished) -> FaultRecord:
    """The record of results that contradict the test data. That is a failure even though no node can be named."""
    message = report.unexpected_outputs or piece.text
    return FaultRecord("Differs from its test data", message, Signature("mismatch", "run"), [], True)


def _remarks_on_a_pass(result: Result, report: Report) -> list[str]:
    remarks = [] if result.status == "passes" else [result.summary.partition("\n")[0]]
    remarks += conversion_wording.comparison(report.conversion) if report.conversion else []
    remarks += [*wording.unfinished(report), *report.notes]
    remarks += placement_wording.of_the_model(report) if report.placement and report.placement.left_to_cpu else []
    return [*remarks, *filter(None, [result.not_compared, result.coverage])]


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
    """A conversion's fault has no trigger. Its nodes tell it from another one in the same operator."""
    if report.conversion:
        return [f"region:{place.output}" for place in report.conversion.original_nodes[-1:]]
    return report.diagnosis.aspects if report.diagnosis else []
