"""The results of `check` as a table, JUnit XML, JSON and Markdown."""

import bisect
import contextlib
import itertools
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from bisect_ort.commands.check.checked import Checked, FaultRecord
from bisect_ort.errors import BadInputError
from bisect_ort.render.text import inert, markdown, printable, printable_lines
from bisect_ort.report.rows import in_columns
from bisect_ort.report.writer import to_json, write_report
from bisect_ort.units import counted, one_line

SUMMARY_VERSION = 1
MAX_STEP_SUMMARY = 1_000_000  # GitHub drops the whole summary of a step past 1 MiB
_START_OF_A_REPORT = 1024  # bytes


@dataclass
class Group:
    fault: FaultRecord
    models: list[str]


def groups_of(results: Sequence[Checked]) -> list[Group]:
    """Groups the models that fail for the same reason."""
    groups: list[Group] = []
    faults = [(fault, checked.title) for checked in results for fault in checked.faults]
    for fault, model in sorted(faults, key=lambda pair: not pair[0].is_one_minimal):
        alike = (
            g
            for g in groups
            if fault.operators and fault.is_same_as(g.fault.signature, g.fault.operators, g.fault.trigger)
        )
        if group := next(alike, None):
            group.models.append(model)
        else:
            groups.append(Group(fault, [model]))
    return groups


def _reason(fault: FaultRecord) -> str:
    operators = " + ".join(fault.operators) if len(fault.operators) <= 5 else counted(len(fault.operators), "node")
    if operators and fault.trigger_text:
        operators += f" {fault.trigger_text}"
    return f"{fault.headline}: {operators}" if operators else f"{fault.headline}. {fault.message}"


def _what(checked: Checked) -> str:
    said = ["; ".join(map(_reason, checked.faults)), one_line(checked.message, 800)]
    return ". ".join(filter(None, said))


def _archives(checked: Checked, out: Path) -> list[Path]:
    return [out / checked.folder / fault.repro for fault in checked.faults if fault.repro]


def _fixed_models(checked: Checked, out: Path) -> list[str]:
    return [f"Repaired: {os.path.normpath(out / checked.folder / checked.fixed_model)}"] if checked.fixed_model else []


def _models_and_targets(results: Sequence[Checked]) -> tuple[list[str], list[str | None]]:
    return [*dict.fromkeys(each.model for each in results)], [*dict.fromkeys(each.target for each in results)]


def _grid(results: Sequence[Checked]) -> list[list[str]]:
    """Returns the cells of a table with a row for each model and a column for each target, if there are several."""
    (models, targets), statuses = _models_and_targets(results), {(x.model, x.target): x.status for x in results}
    rows = [[model, *(statuses.get((model, target), "-") for target in targets)] for model in models]
    return [["Model", *(target or "no target" for target in targets)], *rows] if targets[1:] else []


def _totals(results: Sequence[Checked]) -> str:
    counts = Counter(checked.status for checked in results)
    parts = [f"{count} {status}" for status, count in counts.items()]
    models, targets = _models_and_targets(results)
    on_targets = f" on {counted(len(targets), 'target')}" if targets[1:] else ""
    totals = f"{counted(len(models), 'model')}{on_targets}: {', '.join(parts)}"
    uncompared = sum(checked.not_compared is not None for checked in results)
    return f"{totals}; {uncompared} not compared, in whole or in part" if uncompared else totals


def _remarks(results: Sequence[Checked], fixed: Sequence[str]) -> list[str]:
    shared = [group for group in groups_of(results) if len(group.models) > 1]
    remarks = [f"Same reason ({_reason(group.fault)}): {', '.join(group.models)}" for group in shared]
    remarks += [f"Now fixed, and can leave the baseline: {model}" for model in fixed]
    if count := sum(any(each.work == "first_session" for each in checked.unfinished) for checked in results):
        remarks.append(
            f"{counted(count, 'model')} ran in a process that had served another, which can hide a fault of a first "
            "session. `bisect-ort MODEL` starts a new one."
        )
    return remarks


def as_table(results: Sequence[Checked], fixed: Sequence[str], out: Path) -> str:
    width = min(60, max(len(printable(checked.title)) for checked in results))
    status_width, lines = max(8, *(len(checked.status) + 1 for checked in results)), []
    for checked in results:
        row = f"{checked.status:{status_width}}{printable(checked.title):{width}}  {checked.seconds:6.1f} s"
        lines.append(f"{row}  {_what(checked)}".rstrip())
        lines += [f"{'':{status_width}}{file}" for file in (*_archives(checked, out), *_fixed_models(checked, out))]
    grid = in_columns(_grid(results))
    return inert(
        "\n".join(map(printable, [_totals(results), "", *grid, *[""] * bool(grid), *lines, *_remarks(results, fixed)]))
    )


def as_json(results: Sequence[Checked], fixed: Sequence[str]) -> str:
    groups = [{"reason": _reason(group.fault), "models": group.models} for group in groups_of(results)]
    exit_code = max(checked.exit_code for checked in results)
    return to_json(
        {"version": SUMMARY_VERSION, "exit_code": exit_code, "models": results, "groups": groups, "fixed": fixed}
    )


def require_replaceable(junit: Path | None) -> None:
    """Refuses a file that is no earlier report. In `--junit a.onnx b.onnx`, the report's name is forgotten."""
    if junit and junit.is_file():
        with junit.open("rb") as file:
            if (start := file.read(_START_OF_A_REPORT)) and b"<testsuite" not in start:
                raise BadInputError(f"{junit} exists and is no JUnit report. Give --junit the name of a file to write.")


def tell_ci(results: Sequence[Checked], fixed: Sequence[str], junit: Path | None, out: Path) -> None:
    """Writes the JUnit file if one is wanted, and the step's summary if this runs in GitHub Actions."""
    if junit:
        write_report(junit, as_junit(results, out))
    if step_summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with contextlib.suppress(OSError), Path(step_summary).open("a", encoding="utf-8") as file:
            file.write(as_markdown(results, fixed, MAX_STEP_SUMMARY - file.tell()))


def as_markdown(results: Sequence[Checked], fixed: Sequence[str], most_bytes: int) -> str:
    """Returns the table for a GitHub step summary. If it does not all fit, the models that need attention stay."""
    head = [f"### bisect-ort, {_totals(results)}", "", "| Result | Model | Failure | Repro |", "|---|---|---|---|"]
    remarks = ["", *(f"- {markdown(line)}" for line in _remarks(results, fixed)), ""]
    cells = _grid(results)
    grid = [f"| {' | '.join(map(markdown, row))} |" for row in cells]
    grid = [grid[0], "|---" * len(cells[0]) + "|", *grid[1:], ""] if grid else []
    whole = "\n".join([*head[:2], *grid, *head[2:], *map(_markdown_row, results), *remarks])
    if _bytes_in(whole) <= most_bytes:
        return whole
    rows = [_markdown_row(checked) for checked in sorted(results, key=lambda checked: not checked.exit_code)]
    ending = "\n{} did not fit here. summary.json has them all.\n"
    room = most_bytes - sum(map(_bytes_in, [*head, ending.format(counted(len(rows), "model"))]))
    fitting = bisect.bisect_right(list(itertools.accumulate(map(_bytes_in, rows))), room)
    return "" if room < 0 else "\n".join([*head, *rows[:fitting], ending.format(counted(len(rows) - fitting, "model"))])


def _bytes_in(text: str) -> int:
    """Returns the most bytes that the text takes as a line of a file, on any system."""
    return len(text.encode()) + text.count("\n") + 2


def _markdown_row(checked: Checked) -> str:
    files = [*(path.as_posix() for path in _archives(checked, Path())), *_fixed_models(checked, Path())]
    return f"| {' | '.join(map(markdown, (checked.status, checked.title, _what(checked), ', '.join(files))))} |"


def _extent(checked: Checked) -> list[str | None]:
    """Says what the check has covered, and what it has left undone."""
    return list(dict.fromkeys([checked.not_compared, checked.coverage, *(each.text for each in checked.unfinished)]))


def as_junit(results: Sequence[Checked], out: Path) -> str:
    """Returns JUnit XML. That cannot hold control characters even when escaped, so they are spelled out."""
    tags = {"failed": "failure", "error": "error", "inconclusive": "error", "known": "skipped", "skipped": "skipped"}
    counts = Counter(tags.get(checked.status) for checked in results)
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(suites, "testsuite", name="bisect-ort", tests=str(len(results)))
    suite.attrib |= {
        "failures": str(counts["failure"]),
        "errors": str(counts["error"]),
        "skipped": str(counts["skipped"]),
    }
    suite.set("time", f"{sum(checked.seconds for checked in results):.2f}")
    for checked in results:
        case = ElementTree.SubElement(suite, "testcase", name=printable(checked.model))
        case.set("classname", printable(".".join(filter(None, ["bisect-ort", checked.target]))))
        case.set("time", str(checked.seconds))
        if tag := tags.get(checked.status):
            what = f"Known. {_what(checked)}" if checked.status == "known" else _what(checked)
            detail = ElementTree.SubElement(case, tag, message=printable(what))
            texts = [text for fault in checked.faults for text in (fault.message, fault.cause) if text]
            detail.text = printable_lines(
                "\n".join(
                    [
                        checked.message,
                        *texts,
                        *(f"Repro: {p}" for p in _archives(checked, out)),
                        *_fixed_models(checked, out),
                    ]
                ).strip()
            )
        if said := [printable(text) for text in _extent(checked) if text]:
            ElementTree.SubElement(case, "system-out").text = "\n".join(said)  # Jenkins takes no `properties` here
    ElementTree.indent(suites)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(suites, encoding="unicode") + "\n"
