"""One job of `check`: it finds the models, has them checked here or on a cluster, and writes the reports."""

import contextlib
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bisect_ort.commands.check import reports
from bisect_ort.commands.check.baseline import Baseline
from bisect_ort.commands.check.checked import Checked, Task, skipped
from bisect_ort.commands.check.local import check_here
from bisect_ort.commands.check.models import find_models, folders_for
from bisect_ort.commands.job_folder import SUMMARY, Layout, claimed_for_models
from bisect_ort.discovery import inputs_beside
from bisect_ort.errors import BadInputError
from bisect_ort.progress import Listener
from bisect_ort.report.writer import write_report
from bisect_ort.runtime.scheduler import default_jobs
from bisect_ort.settings.pyproject import SettingsFile
from bisect_ort.settings.time_shares import TimeShares

_LAYOUT = Layout("check", lambda name: name.endswith(("repro.zip", "journal.jsonl")))


@dataclass(frozen=True)
class Outputs:
    """The files that a job reads or writes outside its output folder."""

    junit: Path | None = None
    baseline: Path | None = None
    update_baseline: bool = False


def check(
    paths: Sequence[Path],
    settings: SettingsFile,
    flags: Mapping[str, Any],
    outputs: Outputs,
    scheduler: str | None,
    listener: Listener,
) -> tuple[int, str]:
    """Checks every model in `paths`, and returns the exit code and the table of results."""
    common = settings.options_for(None, flags)
    reports.require_replaceable(outputs.junit)
    if outputs.update_baseline and not outputs.baseline:
        raise BadInputError("--update-baseline needs --baseline FILE.")
    if scheduler and common.resume:
        raise BadInputError("--resume cannot go with --scheduler, since the journals stay on the workers.")
    baseline = Baseline(outputs.baseline, may_be_new=outputs.update_baseline) if outputs.baseline else None
    out = Path(common.out or "bisect-ort-check").absolute()
    models, shares = find_models(paths), TimeShares(common.max_seconds)
    tasks = [_task(model, out / name, settings, flags) for model, name in zip(models, folders_for(models), strict=True)]
    tasks = [_with_baseline(task, baseline, outputs) for task in tasks] if baseline else tasks
    unreached = (each for task in tasks for each in skipped(task, "The job ended before it was finished."))
    results = {each.title: each for each in unreached}
    with contextlib.ExitStack() as stack:
        if scheduler:
            from bisect_ort.commands.check.cluster import check_on_cluster, connect

            checks = check_on_cluster(stack.enter_context(connect(scheduler)), tasks, shares, listener)
        else:
            scratch = Path(
                stack.enter_context(tempfile.TemporaryDirectory(prefix="bisect-ort-", ignore_cleanup_errors=True))
            )
            checks = check_here(tasks, common.jobs or default_jobs(), scratch, shares, listener)
        stack.enter_context(
            claimed_for_models(out, _LAYOUT, common, [*models, *filter(None, [outputs.baseline])], outputs.junit)
        )
        try:
            with contextlib.closing(checks):
                for checked in checks:
                    results[checked.title] = checked
        finally:
            table = _report(list(results.values()), baseline, outputs, out)
    return max(checked.exit_code for checked in results.values()), table


def _task(model: Path, out: Path, settings: SettingsFile, flags: Mapping[str, Any]) -> Task:
    options = settings.options_for(model, flags)
    return Task(model.as_posix(), model, replace(options, out=out, inputs=options.inputs or inputs_beside(model)))


def _with_baseline(task: Task, baseline: Baseline, outputs: Outputs) -> Task:
    """Returns the task, set to search for every fault if the model has entries: a known one may hide a new one.

    An update, and a fix, need the whole diagnosis, so they get nothing that is stored.
    """

    def additions(target: str | None) -> dict[str, Any]:
        if not (outputs.update_baseline or baseline.entries_of(task.name, target)):
            return {}
        is_diagnosed_anew = outputs.update_baseline or task.options.wants_fix
        stored = [] if is_diagnosed_anew else baseline.stored_faults_of(task.name, target)
        return {"has_baseline": True, "stored_faults": stored}

    if task.options.targets:
        from_baseline = {name: additions(name) for name in task.options.targets}
        return replace(task, options=replace(task.options, baseline_by_target=from_baseline))
    return replace(task, options=replace(task.options, **additions(None)))


def _report(results: list[Checked], baseline: Baseline | None, outputs: Outputs, out: Path) -> str:
    """Applies the baseline, writes every report, and returns the table."""
    fixed = [checked.title for checked in results if baseline and baseline.is_fixed(checked)]
    if baseline and outputs.update_baseline:
        baseline.update(results, out)
    if baseline:
        for checked in results:
            baseline.excuse(checked)
    write_report(out / SUMMARY, reports.as_json(results, fixed))
    reports.tell_ci(results, fixed, outputs.junit, out)
    return reports.as_table(results, fixed, out)
