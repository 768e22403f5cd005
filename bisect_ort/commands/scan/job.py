"""One job of `scan`: it matches each model on each target, repairs it if asked to, and writes the reports."""

import contextlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from bisect_ort.commands.check import reports
from bisect_ort.commands.check.checked import Checked, Task
from bisect_ort.commands.check.models import find_models, folders_for
from bisect_ort.commands.job_folder import SUMMARY, Layout, claimed_for_models
from bisect_ort.commands.scan import describe
from bisect_ort.commands.scan.matches import matches_in
from bisect_ort.discovery import inputs_beside
from bisect_ort.errors import NOT_FIXED, BadInputError, BisectError
from bisect_ort.graph.case import Case
from bisect_ort.graph.flatten import flattened
from bisect_ort.graph.load import read_outline
from bisect_ort.known.records import Catalog
from bisect_ort.progress import Labelled, Listener
from bisect_ort.report.known_files import catalogs_for, providers_with_known_faults, read_catalog
from bisect_ort.report.rows import Rows
from bisect_ort.report.summary import changes_in_brief
from bisect_ort.report.writer import write_report
from bisect_ort.runtime.providers import first_provider_in
from bisect_ort.settings.options import Options
from bisect_ort.settings.pyproject import SettingsFile
from bisect_ort.settings.session import KeptRuntimes, kept_in_a_temporary_folder
from bisect_ort.units import from_here, listed

_LAYOUT = Layout(
    "scan", lambda name: name.endswith(("model.onnx", "journal.jsonl")), "Use --overwrite or another --out."
)
Scanned = tuple[Checked, list[Rows]]  # of a model on one target, with what the terminal shows of it


def scan(
    paths: Sequence[Path], settings: SettingsFile, flags: Mapping[str, Any], junit: Path | None, listener: Listener
) -> tuple[int, str]:
    """Scans every model in `paths`, and returns the exit code and the text. Only --fix and --out write a folder."""
    reports.require_replaceable(junit)
    common, models = settings.options_for(None, flags), find_models(paths)
    out = Path(common.out or "bisect-ort-scan").absolute()
    tasks = [
        Task(
            model.as_posix(), model, replace(settings.options_for(model, flags), out=out / name, no_known_faults=False)
        )
        for model, name in zip(models, folders_for(models), strict=True)
    ]
    known = [list(map(_catalogs_of, task.options.on_each_target())) for task in tasks]
    for given in dict.fromkeys(Path(each) for task in tasks for each in task.options.known_faults):
        survey = read_catalog(given)
        if not any(survey in catalogs for own in known for catalogs in own):
            listener.notice(f"{given} is not used, since it is a survey of another provider or runtime.")
    has_folder = common.out or any(task.options.fix for task in tasks)
    with contextlib.ExitStack() as stack:
        if has_folder:
            stack.enter_context(claimed_for_models(out, _LAYOUT, common, models, junit))
        kept = stack.enter_context(kept_in_a_temporary_folder())
        results = [
            each for task, own in zip(tasks, known, strict=True) for each in _scan_model(task, own, kept, listener)
        ]
        records = [checked for checked, _ in results]
        if has_folder:
            write_report(out / SUMMARY, reports.as_json(records, []))
        reports.tell_ci(records, [], junit, out)
    providers = dict.fromkeys(_title_of(each) for task in tasks for each in task.options.on_each_target())
    return max(checked.exit_code for checked in records), describe.as_table(results, list(providers))


def _title_of(options: Options) -> str:
    return first_provider_in(options.ep or "").title


def _catalogs_of(options: Options) -> list[Catalog]:
    """Returns what is known of a target. With nothing known, "no known fault" would mislead, so that is refused."""
    choices = listed(providers_with_known_faults())
    if options.ep is None:
        raise BadInputError(f"Say which provider to scan for with --ep. The tool knows faults of {choices}.")
    if not (catalogs := catalogs_for(first_provider_in(options.ep).name, options)):
        given = ", and --known-faults has a survey of another provider or runtime" * bool(options.known_faults)
        raise BadInputError(
            f"Nothing is known of {options.ep!r}: the tool knows faults of {choices}{given}. "
            "Run `bisect-ort survey` on that provider, and give its folder with --known-faults."
        )
    return catalogs


def _scan_model(task: Task, known: list[list[Catalog]], kept: KeptRuntimes, listener: Listener) -> list[Scanned]:
    """Returns a model's result on each of its targets. A file that cannot be read becomes a result too."""
    started = time.monotonic()
    try:
        results = _matched(task, known)
    except BadInputError as error:
        return [(checked, []) for checked in task.records("error", error.exit_code, str(error))]
    if task.options.fix and any(checked.status == "failed" for checked, _ in results):
        _add_repair(task, known, results, kept, Labelled(listener, f"{task.name}:"))
    for checked, _ in results:
        checked.seconds = round((time.monotonic() - started) / len(results), 2)
    return results


def _matched(task: Task, known: list[list[Catalog]]) -> list[Scanned]:
    origins, results = flattened(read_outline(task.model)), []
    for options, catalogs in zip(task.options.on_each_target(), known, strict=True):
        matches = matches_in(Case(origins.model, [], task.model.parent), catalogs)
        faults = [describe.fault_record(found, origins) for found in matches.sure]
        fallbacks = describe.fallback_records(matches, origins)
        faults += fallbacks if options.no_cpu_fallback else []
        checked = task.record("failed", 1) if faults else task.record("no known fault", 0)
        if fallbacks and not options.no_cpu_fallback:
            checked.remark(
                f"Known to be left to the CPU provider: {listed([each.operators[0] for each in fallbacks])}."
            )
        coverage = " ".join([f"It was not run on {_title_of(options)}.", *describe.untested(matches)])
        checked = replace(checked, faults=faults, coverage=coverage, refuses_fallback=options.no_cpu_fallback)
        results.append((replace(checked, target=options.target_name), describe.rows_of(matches, origins)))
    return results


def _add_repair(
    task: Task, known: list[list[Catalog]], results: list[Scanned], kept: KeptRuntimes, listener: Listener
) -> None:
    """Repairs a model for all its targets, and enters what came of that in the results of those on which it fails."""
    from bisect_ort.commands.scan.repair import Repaired, repair  # here, since a plain scan should not wait for it

    options = replace(task.options, inputs=task.options.inputs or inputs_beside(task.model))
    exit_code = NOT_FIXED
    try:
        repaired = repair(task.model, known, options, kept, listener)
    except BisectError as error:
        repaired = Repaired(obstacles=[str(error)])
        exit_code = error.exit_code if isinstance(error, BadInputError) else NOT_FIXED
    if any(fault.signature.kind == "fallback" for checked, _ in results for fault in checked.faults):
        repaired.obstacles.append(
            "`scan --fix` moves no node to the provider, since only a session shows where it goes."
        )
    said = [*changes_in_brief(repaired.changes)[:1]] if repaired.file else []
    if repaired.file:
        providers = listed(list(dict.fromkeys(map(_title_of, options.on_each_target()))))
        said = [f"{from_here(repaired.file)} has {said[0]}", "That was proved on the CPU provider.", *repaired.remarks]
        said.append(f"It was not run on {providers}.")
    for checked, blocks in (each for each in results if each[0].status == "failed"):
        checked.remark(" ".join([*["No fix."] * (not repaired.is_whole), *repaired.obstacles, *said]))
        blocks.append({"Fixed": said} if repaired.is_whole else {"No fix": repaired.obstacles, "So far": said})
        if repaired.file and repaired.is_whole:
            checked.fixed_model = repaired.file.relative_to(Path(options.out or "")).as_posix()
        else:
            checked.exit_code = exit_code
