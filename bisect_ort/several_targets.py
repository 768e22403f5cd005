"""Examines one model on several targets, each in a folder of its own, and gathers what has come of that.

With `--fix`, the first target that shows a fault searches for the one model, with the others as further goals. Those
are then examined for all their faults, so that each has a repro.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from bisect_ort.errors import BadInputError, BisectError, RuntimeUnusableError
from bisect_ort.one_target import Call, run_on_one_target
from bisect_ort.progress import Labelled, Listener
from bisect_ort.report.workspace import Workspace, target_folders
from bisect_ort.result import Result
from bisect_ort.runtime.scheduler import Scheduler
from bisect_ort.settings.options import Options
from bisect_ort.settings.session import KeptRuntimes
from bisect_ort.settings.time_shares import TIME_SPENT, TimeShares


@dataclass(frozen=True)
class SeveralResults:
    whole: Result
    by_name: dict[str, Result | BisectError]
    folders: dict[str, str]  # by name, relative to the output folder


def run_on_several_targets(
    call: Call, options: Options, listener: Listener, *, tolerates_unusable: bool = False
) -> SeveralResults:
    """Raises before any work if a target cannot be used, unless that is tolerated. There is then no fix."""
    folders = target_folders(options.targets)
    with (
        Workspace(call.out, options, call.path, target_folders=folders.values()) as workspace,
        _with_kept_runtimes(call, workspace.scratch) as call,
    ):
        options = workspace.with_earlier_aims(options)
        each = {name: replace(options.for_target(name), out=call.out / folders[name]) for name in folders}
        unusable = _unusable(call, each, workspace, listener)
        if unusable and not tolerates_unusable:
            name, error = next(iter(unusable.items()))
            raise (BadInputError if isinstance(error, BadInputError) else RuntimeUnusableError)(
                f"Target {name}: {error}"
            )
        outcomes: dict[str, Result | BisectError] = {}
        begun: list[str] = []  # the folders that this run has written
        shares, seeks_fix = TimeShares(options.max_seconds), options.wants_fix and not unusable
        for number, (name, own) in enumerate(each.items()):
            if name in unusable:
                outcomes[name] = unusable[name]
                continue
            if not seeks_fix:
                own = replace(own, fix=False, fix_for_shapes=False, is_fixed_elsewhere=options.wants_fix)
            others = [other for other in each.values() if other.target_name != name] if seeks_fix else []
            if (granted := shares.grant(own, len(each) - number)) is None:
                outcomes[name] = BisectError(TIME_SPENT)
                continue
            try:
                there = replace(call, out=call.out / folders[name])
                outcomes[name] = run_on_one_target(there, granted, Labelled(listener, f"{name}:"), others)
            except BisectError as error:
                # At first that is about the model or its inputs. A resumed run must not mix the results of two.
                if isinstance(error, BadInputError) and (options.resume or not begun):
                    raise
                outcomes[name] = error
            begun.append(folders[name])
            workspace.discard_earlier_result(but_for=begun)
            seeks_fix = seeks_fix and not _has_settled_the_fix(outcomes[name])

        from bisect_ort.report.targets import publish_targets  # it needs onnx, which loads late

        return SeveralResults(publish_targets(workspace, outcomes, folders, options), outcomes, folders)


@contextlib.contextmanager
def _with_kept_runtimes(call: Call, scratch: Path) -> Iterator[Call]:
    """Keeps each runtime's workers, and its browser, for the whole call."""
    with contextlib.closing(KeptRuntimes(scratch, Scheduler())) as own:
        yield replace(call, kept=call.kept or own)


def _unusable(call: Call, each: dict[str, Options], workspace: Workspace, listener: Listener) -> dict[str, BisectError]:
    """Runs the known-good model on every target, and returns the error of each one that fails."""
    assert call.kept
    call.kept.keep_only(each.values())
    for name, options in each.items():  # they start side by side, and while onnx loads
        with contextlib.suppress(BisectError):
            call.kept.runtimes_for(options, Labelled(listener, f"{name}:")).start()
    with call.importing():
        from bisect_ort.prepare import prove_target

    errors = {}
    for name, options in each.items():
        try:
            prove_target(options, call.kept.runtimes_for(options, listener), workspace.scratch)
        except BisectError as error:
            errors[name] = error
    return errors


def _has_settled_the_fix(outcome: Result | BisectError) -> bool:
    """Whether a target's search has spoken for all. One that could move no node has not met the others' faults."""
    if not isinstance(outcome, Result):
        return False
    return bool(outcome.fixed) or any(fault.kind != "fallback" for fault in outcome.faults)
