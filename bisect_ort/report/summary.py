"""The few lines that end a run."""

import os
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

from bisect_ort.facts.covered import AGREEMENT_WORDS
from bisect_ort.render.text import inert, printable
from bisect_ort.report import conversion_wording, fix_wording, mismatch_wording, placement_wording, wording
from bisect_ort.report.schema import Report, ReproSummary
from bisect_ort.units import counted, format_size, from_here, one_line

_LISTED, _COSTS_LISTED = 10, 5
_LABEL_WIDTH = 12


def summarize_without_repro(report: Report) -> str:
    """For a model that passes, or that could not be cleared."""
    return _as_lines(lines_without_repro(report))


def lines_without_repro(report: Report) -> list[str]:
    who = f"The model runs on the {wording.provider_name(report)} provider"
    if report.test_command:
        who = "The --test command passes"
    if failure := report.original_failure:
        who = f"It has {failure.phrase}"
    left_out = report.not_compared
    difference = [mismatch_wording.difference(report.mismatch)] if report.mismatch else []
    if report.status == "inconclusive":
        lines = [f"Inconclusive: the model may be wrong. {who}.", *difference, *wording.unfinished(report)]
        return [*lines, *_extent(report)]
    if report.mismatch and report.mismatch.is_unstable:
        who = f"{who}, but {AGREEMENT_WORDS['unstable']}"
    if conversion := report.conversion:
        lines = [f"{who}.", *conversion_wording.comparison(conversion)]
        if report.status == "drift":
            lines.append(
                "That error is spread over the model: no few regions cause it. --fix restores as many as are worth "
                "their size, and --rtol and --atol set your own aim."
            )
            lines += [
                *map(conversion_wording.cost, conversion.costs[:_COSTS_LISTED]),
                *map(conversion_wording.step, conversion.trade_off),
            ]
        else:
            lines.append("That is a healthy conversion.")
    elif report.status == "random":
        lines = [f"{who}. It is random, so it was compared part by part, and no part is at fault."]
    elif report.mismatch:
        lines = [f"{who}.", *difference, *mismatch_wording.drift(report.mismatch), *wording.cause(report)]
        if report.workaround:
            lines += [wording.workaround_check(report.workaround), *wording.python_workaround(report).split("\n")]
    elif left_out and left_out.is_everything:
        lines = [f"{who}."]
    else:
        lines = [f"{who} and agrees with {report.environment.reference}{', in part' if left_out else ''}."]
    return [*lines, *_extent(report), *wording.unfinished(report), "There is nothing to reduce."]


def _extent(report: Report) -> list[str]:
    """What a check that found no fault has covered, and what else it has met."""
    lines = [wording.not_compared(report.not_compared)] if report.not_compared else []
    lines += [" ".join(wording.coverage(report.coverage))] if report.coverage else []
    return [*lines, *placement_wording.of_a_pass(report), *report.notes]


def _as_lines(lines: list[str]) -> str:
    return inert("\n".join(map(printable, lines)))


def summarize(faults: Sequence[tuple[Report, Path]], out: Path) -> str:
    parts = [_fault(report, folder, is_first=not number) for number, (report, folder) in enumerate(faults)]
    if len(parts) > 1:
        parts = [f"Fault {number} of {len(parts)}. {part}" for number, part in enumerate(parts, start=1)]
    return inert("\n\n".join([*parts, *_outcome_of_fix(faults[0][0], out)]))


def _some(items: Sequence[object]) -> list[str]:
    lines = [str(item) for item in items[:_LISTED]]
    if len(items) > _LISTED:
        lines.append(f"and {len(items) - _LISTED:,} more")
    return lines


def _files(repro: ReproSummary, folder: Path, *, is_for_a_report: bool) -> list[str]:
    size = format_size(repro.archive_bytes or 0)
    what = f"attach repro.zip ({size}), paste issue.md," if is_for_a_report else "there is no bug to report;"
    lines = [f"{from_here(folder)}{os.sep}: {what} read report.html"]
    if repro.is_anonymized:
        lines.append("Only repro/, repro.zip and issue.md are anonymized. Keep the other files to yourself.")
    return lines


def _fault(report: Report, folder: Path, *, is_first: bool) -> str:
    assert report.failure
    assert report.repro
    repro, message = report.repro, one_line(report.failure.message, 400) or "(an empty message)"
    if report.status != "reduced":
        where = from_here(folder / "best-so-far")
        lines = [
            f"{report.failure.headline}, but no repro could be confirmed in a new process.",
            f"The last candidate is in {where}: {wording.some_of(repro.nodes)}.",
        ]
        if report.unconfirmed_nodes:
            lines.append(
                f"A smaller one is in {from_here(folder / 'unconfirmed')}: {wording.some_of(report.unconfirmed_nodes)}."
            )
        return _as_lines(lines)
    way_out, conversion = wording.without_workaround(report), report.conversion
    rows = {
        "Upgrade": wording.upgrade(report),
        "Message": [message, *wording.details(report)],
        "Nodes": _some(repro.nodes),
        "Places": _some(report.places) if len(report.places) > 1 or repro.is_anonymized else [],
        "Inputs": _some(
            [f"{each.name} {each.type}" + (f", from {each.producer}" if each.producer else "") for each in repro.inputs]
        ),
        "Cause": wording.cause(report),
        "Placement": placement_wording.of_the_model(report)
        if is_first and not (report.fix and report.fix.moved)
        else [],
        "Original": conversion_wording.comparison(conversion) if conversion else [],
        "Costs": list(map(conversion_wording.cost, conversion.costs[:_COSTS_LISTED])) if conversion else [],
        "Fix": fix_wording.next_step(report),
        "Workaround": [
            wording.workaround_check(report.workaround),
            *wording.python_workaround(report).split("\n"),
        ]
        if report.workaround
        else [],
        "Split" if report.split else "Settings" if report.suggested_fix else "No cure": [way_out] if way_out else [],
        "Data": [wording.data_notice(repro)],
        "Unfinished": wording.unfinished(report),
        "Notes": report.notes,
        "Files": _files(repro, folder, is_for_a_report=not report.diagnosis or report.diagnosis.report_to is not None),
        "Search": [f"{counted(report.trials, 'trial')} in {report.seconds:.1f} s; {wording.minimality(repro)}"],
    }
    return "\n".join([printable(wording.verdict(report)), "", *_blocks(rows)])


def _blocks(rows: Mapping[str, Sequence[str]]) -> list[str]:
    return [
        label.ljust(_LABEL_WIDTH) + textwrap.indent("\n".join(map(printable, lines)), " " * _LABEL_WIDTH).lstrip()
        for label, lines in rows.items()
        if lines
    ]


def _outcome_of_fix(report: Report, out: Path) -> list[str]:
    """What `--fix` did concerns the whole model, so it follows the last fault."""
    if fix := report.fix:
        headline = f"Fixed: {from_here(out / 'fixed' / 'model.onnx')} {fix_wording.claim(report)}"
        rows = {
            "Changes": list(map(fix_wording.change, fix.changes)),
            "Detour": fix_wording.detour(report),
            "Placement": placement_wording.before_and_after(report),
            "Checked": fix_wording.verification(fix),
            "Trade": list(map(conversion_wording.step, report.conversion.trade_off)) if report.conversion else [],
            "Converter": conversion_wording.converter_argument(fix),
            "Time": fix_wording.run_time(report),
        }
    elif no_fix := report.no_fix:
        headline = f"No fix. {no_fix.reason}"
        rows = {
            "Repaired": list(map(fix_wording.change, no_fix.changes)),
            "Tried": _some(fix_wording.attempts(no_fix)),
        }
    else:
        return []
    return ["\n".join([printable(headline), "", *_blocks(rows)]).rstrip()]
