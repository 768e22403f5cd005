"""The few lines that end a run: the outcome and its file, what to do, and then each fault in brief.

The evidence is left to `report.html`. What was not covered or not finished is not: it qualifies the outcome.
"""

import math
import os
from collections.abc import Sequence
from pathlib import Path

from bisect_ort.facts.diagnosis import ONNX_RUNTIME
from bisect_ort.facts.fix import Change
from bisect_ort.facts.where_it_runs import Placement
from bisect_ort.failure.messages import parse_message
from bisect_ort.report import remedy_wording, wording
from bisect_ort.report.rows import LABEL_WIDTH, WIDTH, Extra, Line, Rows, as_text, without_repeats
from bisect_ort.report.schema import Report
from bisect_ort.report.workspace import FIXED, LOG, PARTLY_FIXED
from bisect_ort.units import counted, format_size, from_here, one_line, shortened

MOST_LINES = 15  # for a fixed model with one fault
_ROOM = WIDTH - LABEL_WIDTH
_ATTEMPTS_LISTED, _NODES_LISTED, _REGIONS_LISTED, _INPUTS_LISTED, _REWRITES_NAMED = 6, 5, 3, 3, 3
# The sentences of these blames have the form "The fault is in X: the experiments that show it."
_BLAMES_WITH_EVIDENCE = ("kernel", "optimizer", "graph_compiler", "driver")


def summarize(faults: Sequence[tuple[Report, Path]], out: Path) -> str:
    """Returns the summary of a model with faults. Each fault comes with its report and its folder."""
    reports, top = [report for report, _ in faults], _prefix(out)
    folders = [_prefix(folder) for _, folder in faults]
    first, outcome = reports[0], headline(reports, folders, top)
    rows = {**_remedies(reports, top), **(_fixed_model(reports) if first.fix else _unfixed_model(first, top))}
    blocks = [{"": [outcome]}, without_repeats({**rows, **caveats(reports)}, outcome)]
    for number, (report, folder) in enumerate(zip(reports, folders, strict=True), start=1):
        blocks.append(_fault(report, folder, number, reports))
    has_workaround = first.fix and first.workaround and not first.workaround.has_lock
    details = {"Details": [f"{top}report.html has the evidence{', and a workaround' if has_workaround else ''}."]}
    blocks[-1:] = [blocks[-1], details] if reports[1:] else [{**blocks[-1], **details}]
    return as_text(blocks, top, MOST_LINES if first.fix and not reports[1:] else math.inf)


def summarize_without_repro(report: Report, out: Path) -> str:
    """Returns the summary of a model that passes, or that could not be cleared."""
    top, rows = _prefix(out), rows_without_repro(report)
    placement = [*map(Line, wording.placement(report))]
    if report.placement and report.placement.left_to_cpu:
        placement.append(
            Line("--no-cpu-fallback makes that a failure, and with --fix moves what it can to the provider.")
        )
    details = [f"{top}report.html has the evidence."] if has_page(report) else []
    outcome = [outcome_without_repro(report)]
    if report.status != "inconclusive":
        outcome += ["There is nothing to reduce.", *wording.threads_to_try(report)]
    return as_text([{"": outcome}, {**rows, "Placement": placement, "Details": details}], top)


def has_page(report: Report) -> bool:
    """Whether a model with no repro gets a `report.html`, which it does only if there is something to draw."""
    has_parts, has_costs = report.mismatch and report.mismatch.parts, report.conversion and report.conversion.costs
    return bool(has_parts or has_costs or (report.placement and report.placement.left_to_cpu))


def _prefix(folder: Path) -> str:
    return f"{from_here(folder)}{os.sep}"


# The outcome


def headline(reports: Sequence[Report], folders: Sequence[str], top: str) -> str:
    """Gives the outcome and its file. `folders` and `top` go before the files of each fault and of the model."""
    first = reports[0]
    if first.fix:
        return f"Fixed: {top}{FIXED}{os.sep}model.onnx {remedy_wording.claim(first)}"
    if reports[1:]:
        found = f"The model has {len(reports):,} faults {wording.where(first)}."
        zips = [f"{folder}repro.zip" for each, folder in zip(reports, folders, strict=True) if each.status == "reduced"]
        file = f"{'The repros are' if zips[1:] else 'The repro is'} {wording.some_of(zips, 2)}." if zips else ""
    elif first.status == "reduced":
        found, file = f"The model {_what_it_does(first)}.", f"The repro is {folders[0]}repro.zip."
    else:
        found = f"Unconfirmed: the model {_what_it_does(first)}, but no repro could be confirmed in a new process."
        file = f"The last candidate is in {folders[0]}best-so-far."
    return f"No fix. {first.no_fix.reason} {file}".rstrip() if first.no_fix else f"{found} {file}".rstrip()


def _what_it_does(report: Report) -> str:
    assert report.failure
    if wording.is_fallback(report):
        return f"does not run wholly {wording.where(report)}"
    if report.threads:
        return f"fails {wording.where(report)} from {report.threads} threads"
    if report.failure.kind != "mismatch":
        return f"fails {wording.where(report)}"
    return (
        f"differs from {report.conversion.original if report.conversion else 'the reference'} {wording.where(report)}"
    )


def outcome_without_repro(report: Report) -> str:
    """Says whether a model with no repro passes, and in which sense."""
    runs = "The --test command passes" if report.test_command else f"The model runs {wording.where(report)}"
    if report.status == "inconclusive":
        seen = f"It has {report.original_failure.phrase}" if report.original_failure else runs
        return f"Inconclusive: the model may be wrong. {seen}."
    left_out = report.not_compared
    if report.mismatch and report.mismatch.is_unstable:
        result = f", but is {remedy_wording.UNSTABLE}"
    elif report.conversion and report.status == "drift":
        result = ", but drifts from its original: no few regions cause the error"
    elif report.conversion:
        result = ", and is a healthy conversion"
    elif report.status == "random":
        result = ". It is random, so it was compared part by part, and no part is at fault"
    elif report.mismatch:
        result = ", and differs from the reference only by drift"
    elif left_out and left_out.is_everything:
        result = ""
    else:
        result = f" and agrees with {report.environment.reference}{', in part' if left_out else ''}"
    return f"{runs}{result}."


def rows_without_repro(report: Report) -> Rows:
    """Gives what the summary and the page both say of a model with no repro, apart from where it runs."""
    mismatch, conversion, covered = report.mismatch, report.conversion, report.coverage
    rows = {"Workaround": remedy_wording.workaround(report)}
    if conversion:
        rows["Difference"] = wording.conversion_error(conversion)
        if report.status == "drift":
            costliest = conversion.costs[:_REGIONS_LISTED]
            rows["Costs"] = [Line(f"{wording.relative_error(c.cost)} from {wording.region(c)}") for c in costliest]
            rows["Fix"] = ["--fix restores the regions that are worth their size. --rtol and --atol set your own aim."]
    elif mismatch and report.status != "random":
        rows["Difference"] = wording.difference(mismatch)
        rows["Cause"] = [*wording.drift(mismatch), *wording.cause(report)] if report.status != "inconclusive" else []
    return {
        **rows,
        "Checked": wording.tried(covered) if covered else [],
        "Untested": [*_not_compared(report), *(wording.untested(covered) if covered else ())],
        "Unfinished": wording.unfinished(report),
        "Notes": report.notes,
    }


# The whole model


def _remedies(reports: Sequence[Report], top: str) -> Rows:
    """Gives the ways to ship other than a fixed model, the best first."""
    first = next((report for report in reports if report.status == "reduced"), reports[0])
    upgrades = [
        sentence
        for number, report in enumerate(reports, start=1)
        for sentence in remedy_wording.upgrade(report, f"The repro of fault {number}" if reports[1:] else "The repro")
    ]
    is_needless = first.fix and not (first.workaround and first.workaround.has_lock)
    return {
        "Upgrade": upgrades,
        "Fix": remedy_wording.next_step(reports[0]),
        "Workaround": [] if is_needless else remedy_wording.workaround(first) or remedy_wording.no_workaround(first),
        "Split": remedy_wording.split(first, top),
    }


def has_changes_by_fault(reports: Sequence[Report]) -> bool:
    """Whether each change of a fix is known to repair the listed fault whose number it has.

    Moves serve all fallbacks together, and a limit can leave a fault that was repaired without a report.
    """
    fix = reports[0].fix
    return not (fix and (fix.moved or any(change.target or change.fault > len(reports) for change in fix.changes)))


def _fixed_model(reports: Sequence[Report]) -> Rows:
    report = reports[0]
    assert report.fix
    fix, covered = report.fix, report.fix.verification.coverage
    verdict, *measurements = remedy_wording.agreement(fix)
    checked = [] if fix.verification.agreement == "unstable" else [verdict]  # the headline says that
    checked += [*wording.tried(covered, in_full=False), *map(Extra, measurements if fix.restoration else ())]
    placement = remedy_wording.detour(report)[:2]
    if fix.moved:
        before = fix.moved.before
        had = (
            f"Before, it left {counted(before.nodes_left, 'node')} and made {wording.copies(before.copies)}."
            if before
            else ""
        )
        placement += [*_placement(report, fix.moved.after), *[Extra(had)] * bool(had)]
    elif not fix.detour and report.placement and report.placement.left_to_cpu:
        placement = [Extra(f"Before the fix, {' '.join(_placement(report, report.placement))}")]
    converter = remedy_wording.converter_argument(fix)
    return {
        "Checked": [
            *checked,
            *map(Extra if fix.on_cpu == "passes" else str, remedy_wording.on_the_cpu(fix)),
            *remedy_wording.slowdown(report),
        ],
        "Changes": [] if has_changes_by_fault(reports) else changes_in_brief(fix.changes),
        "Detour" if fix.detour else "Placement": placement,
        "Converter": [*converter[:1], *map(Extra, converter[1:])],
        "Untested": remedy_wording.untested(fix, most=1),
    }


def _unfixed_model(report: Report, top: str) -> Rows:
    attempts = remedy_wording.attempts(report.no_fix, most=_REWRITES_NAMED) if report.no_fix else []
    tried = [Line(shortened(attempt, 3 * _ROOM)) for attempt in attempts[:_ATTEMPTS_LISTED]]
    if attempts:
        tried.append(Line(f"{top}{LOG} has every rewrite, and why it was not used."))
    has_fallbacks = report.placement and report.placement.left_to_cpu
    return {
        "Rewrites": tried,
        "So far": repairs_so_far(report, top),
        "Placement": _placement(report, report.placement) if has_fallbacks else [],
    }


def repairs_so_far(report: Report, top: str) -> list[str]:
    if not (report.no_fix and report.no_fix.is_partly_fixed):
        return []
    return [
        *changes_in_brief(report.no_fix.changes)[:1],
        f"{top}{PARTLY_FIXED}{os.sep}model.onnx has that, and still fails.",
    ]


def _placement(report: Report, placement: Placement | None) -> list[str]:
    assert placement
    operators = wording.some_of(list(dict.fromkeys(group.op_type for group in placement.left_to_cpu)))
    return [wording.placement_overview(report, placement), *([f"On the CPU: {operators}."] if operators else [])]


def caveats(reports: Sequence[Report]) -> Rows:
    """Gives the unfinished work and the notes that all faults share, since those are about the whole model."""
    first = reports[0]
    unfinished = _shared([_unfinished(report) for report in reports])
    if first.fix:  # the user's model and the fixed one may have the same gap
        of_the_fix = remedy_wording.unverified(first.fix)
        unfinished = [*of_the_fix, *(text for text in unfinished if text not in "".join(of_the_fix))]
    return {"Unfinished": unfinished, "Notes": _shared([report.notes for report in reports])}


def own_caveats(report: Report, reports: Sequence[Report]) -> list[str]:
    """Gives what is left out, unfinished or noted for this fault and not for all."""
    shared = _shared([[*_unfinished(each), *each.notes] for each in reports])
    own = [text for text in (*_unfinished(report), *report.notes) if text not in shared]
    return [*_not_compared(report), *wording.smaller_candidate(report), *own]


def _shared(lists: Sequence[list[str]]) -> list[str]:
    return [text for text in lists[0] if all(text in other for other in lists)]


def _unfinished(report: Report) -> list[str]:
    """Leaves out that an unconfirmed fault has no repro, which its first line says."""
    said = [each.text for each in report.unfinished if each.work == "repro" and report.status != "reduced"]
    return [text for text in wording.unfinished(report) if text not in said]


def _not_compared(report: Report) -> list[str]:
    return [wording.not_compared(report.not_compared)] if report.not_compared else []


# One fault


def _fault(report: Report, folder: str, number: int, reports: Sequence[Report]) -> Rows:
    assert report.repro
    is_only_fixed_fault = report.fix and not reports[1:]
    by_fault = report.fix.changes if report.fix and has_changes_by_fault(reports) else []
    changes = [each for each in by_fault if each.fault == number]
    said = [text for earlier in reports[: number - 1] for text in _symptom(earlier)]
    symptoms = [*(text for text in _symptom(report) if text not in said), *wording.circumstances(report)]
    sources = [f"{each.name} comes from {each.producer}." for each in report.repro.inputs if each.producer]
    is_fed_wrongly = report.diagnosis and report.diagnosis.blame in ("model", "inputs")
    rows: Rows = {
        f"Fault {number}" if reports[1:] else "Fault": [wording.verdict(report), *own_caveats(report, reports)],
        "Nodes": _nodes(report),
        "Symptom": [*map(Extra, symptoms)],
        "Inputs": [*map(Extra, sources[:_INPUTS_LISTED])] if is_fed_wrongly else [],
        "Cause": cause_in_brief(report),
        "Change": changes_in_brief(changes),
    }
    if report.status != "reduced":
        return {
            **rows,
            "Files": [f"The last candidate is in {folder}best-so-far."] if reports[1:] or report.fix else [],
        }
    data = [wording.data_notice(report.repro, most=1 if is_only_fixed_fault else 5)]
    if report.repro.is_anonymized:
        data.append("Only repro/, repro.zip and issue.md are anonymized. Keep the other files to yourself.")
    known = wording.known_fault(report)
    return {**rows, "Known": known, "Data": data, "Report": [what_to_report(report, folder)]}


def what_to_report(report: Report, folder: str) -> str:
    """Says who should get a bug report, if anyone, and which files go into it."""
    assert report.repro
    addressee = report.diagnosis.report_to if report.diagnosis else ONNX_RUNTIME
    if addressee is None:
        return "There is no bug to report."
    known, size = report.known_fault, format_size(report.repro.archive_bytes or 0)
    if known and known.is_reported_to_onnx_runtime:
        return f"It is already reported, so it needs no new issue: {known.report}"
    elsewhere = f" It is already reported elsewhere: {known.report}" if known and known.report else ""
    return f"To {addressee.partition(' (')[0]}: paste {folder}issue.md, and attach repro.zip ({size}).{elsewhere}"


def _nodes(report: Report) -> list[str]:
    """Names the repro's first nodes, on one line if the model is fixed. An anonymized one is found by its place."""
    assert report.repro
    names = [shortened(str(node), _ROOM - 15) for node in report.repro.nodes]
    places = f", in {len(report.places):,} places" if report.places[1:] else ""
    if report.repro.is_anonymized and report.places:
        more = f" and {len(names) - 1:,} more" if names[1:] else ""
        return [f"{shortened(str(report.places[0]), _ROOM - 30)}{more}{places}"]
    choices = [wording.some_of(names, most) + places for most in range(_NODES_LISTED, 0, -1)]
    if report.fix or len(choices[0]) <= _ROOM:
        return [next((text for text in choices if len(text) <= _ROOM), choices[-1])] if names else []
    rest = [f"and {len(names) - _NODES_LISTED:,} more"] if names[_NODES_LISTED:] else []
    *lines, last = *names[:_NODES_LISTED], *rest
    return [*map(Line, [*lines, last + places])]


def _symptom(report: Report) -> list[str]:
    """Gives the innermost part of an error, or the size of a wrong result."""
    assert report.failure
    if wording.is_fallback(report):
        return []
    if measured := wording.conversion_error(report.conversion) if report.conversion else wording.effect(report):
        return measured
    meaning, innermost = wording.code_meaning(report), parse_message(report.failure.message)
    if meaning and innermost.hresult:  # the rest of such a message is addresses
        return meaning
    text = innermost.sentence if report.failure.kind == "error" and innermost.sentence else report.failure.message
    message = one_line(text, 2 * _ROOM - 30) or "(an empty message)"
    is_followed = wording.circumstances(report) and not message.endswith(".")
    return [*meaning, f"{message}." if is_followed else message]


def cause_in_brief(report: Report) -> list[str]:
    """Gives the most telling trigger and the blame, without the experiments behind that."""
    if not (diagnosis := report.diagnosis):
        return []
    trigger, blame = [condition.text for condition in diagnosis.trigger[:1]], diagnosis.sentence
    if wording.is_fallback(report):  # its blame only restates the trigger
        return trigger or [blame]
    if diagnosis.blame not in _BLAMES_WITH_EVIDENCE:
        return [*trigger, blame]
    blame = blame.partition(": ")[0].removesuffix(".") + "."
    on_cpu = [Extra("The CPU provider fails the same way.")] if diagnosis.fails_on_optimized_cpu else []
    return [*trigger, Extra(blame) if trigger else blame, *on_cpu]


def changes_in_brief(changes: Sequence[Change]) -> list[str]:
    """Names the rewrites, and describes one that is alone."""
    names = [each.rewrite + (f" at {_operators_of(each)}" if each.nodes else "") for each in changes]
    if len(changes) == 1:
        return [f"{names[0]}.", Extra(changes[0].description)]
    return [f"{wording.some_of(names, 4)}."] if names else []


def _operators_of(change: Change) -> str:
    """Counts the nodes of a change, as in "2 Relu nodes", or as in "3 nodes" if their operators differ."""
    operators = {place.op_type for place in change.nodes}
    return counted(len(change.nodes), f"{operators.pop()} node" if len(operators) == 1 else "node")
