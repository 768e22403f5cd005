"""The Python API. The command line is a thin layer over `run`."""

import contextlib
import os
import shutil
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bisect_ort.discovery import inputs_beside, only_model_in
from bisect_ort.errors import BadInputError, BisectError
from bisect_ort.facts.unfinished import is_contradiction, is_cut_short
from bisect_ort.interrupts import uninterrupted
from bisect_ort.progress import Listener
from bisect_ort.render.text import inert, printable
from bisect_ort.report.log import RunLog
from bisect_ort.report.workspace import JOURNAL, Workspace
from bisect_ort.result import Result
from bisect_ort.runtime.installation import own_clash
from bisect_ort.runtime.pool import DISK_FULL
from bisect_ort.settings.options import Options, PathLike, options_from
from bisect_ort.settings.session import KeptRuntimes, runtimes_for
from bisect_ort.trials.aims import with_aims_of

if TYPE_CHECKING:
    from onnx import ModelProto

LEAST_SECONDS = 0.01  # that are worth starting a run with


class _OnStderr(Listener):
    def notice(self, text: str) -> None:
        with contextlib.suppress(OSError):
            print(inert(printable(text)), file=sys.stderr)

    hunting = notice


def reduce(model: "PathLike | ModelProto", **settings: Any) -> Result:
    """Runs `model` and, if it fails, writes a minimal repro.

    The settings are the fields of `Options`: `ep`, `inputs`, `out` and so on. `inputs` takes a
    path, a mapping from names to arrays, or a list of those. Raises `BadInputError` or `RuntimeUnusableError`.
    """
    for warning in own_clash():
        warnings.warn(warning, stacklevel=2)
    options = options_from(settings)
    return run(model, options, _OnStderr() if options.verbose or options.browser == "none" else Listener())


def assert_passes(model: "PathLike | ModelProto", **settings: Any) -> None:
    """Raises AssertionError with the path of a minimal repro if the model fails. Without `out`, that is temporary."""
    __tracebackhide__ = True
    own_folder = None if settings.get("out") else Path(tempfile.mkdtemp(prefix="bisect-ort-"))
    result = None
    try:
        result = reduce(model, **settings | ({"out": own_folder} if own_folder else {}))
    finally:
        if own_folder and not (result and result.failed):
            shutil.rmtree(own_folder, ignore_errors=True)
    if result.failed:
        if result.status == "inconclusive":
            raise AssertionError(result.summary)
        repros = ", ".join(str(fault.repro) for fault in result.faults) or "none could be confirmed"
        raise AssertionError(f"The model fails. Minimal repro: {repros}\n\n{result.summary}")


def run(
    model: "PathLike | ModelProto",
    options: Options,
    listener: Listener,
    while_importing: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext,
    kept: KeptRuntimes | None = None,
) -> Result:
    """Examines one model. `kept` lends the workers that have served earlier models of a `check`."""
    log = RunLog(listener, is_verbose=options.verbose)
    path = Path(model).absolute() if isinstance(model, str | os.PathLike) else None
    if path is None and not hasattr(model, "SerializeToString"):
        raise BadInputError(f"The model must be a path or an onnx.ModelProto, not {type(model).__name__}.")
    out = Path(options.out or f"{path.stem if path else 'model'}-repro").absolute()
    if path and path.is_dir():
        path = only_model_in(path)
        beside = [] if options.inputs else inputs_beside(path)
        log.notice(f"Using {path}{f', with the inputs in {beside[0]}' if beside else ''}.")
        options = replace(options, inputs=options.inputs or beside)
    if options.resume:
        options = with_aims_of(options, out / JOURNAL, out / "report.json")

    def run_with(options: Options) -> Result:
        with log.collecting():
            return _run_once(path or model, path, out, options, log, while_importing, kept)

    started = time.monotonic()
    result = run_with(options)
    is_unexplained = result.status == "inconclusive" and any(map(is_contradiction, result.unfinished))
    seconds_left = options.max_seconds and options.max_seconds - (time.monotonic() - started)
    has_time = (seconds_left is None or seconds_left > LEAST_SECONDS) and not is_cut_short(result.unfinished)
    if is_unexplained and has_time and options.has_default_reference:
        # The CPU provider gives the same unexpected answer, so only another reference can find the node.
        log.notice("The results differ from the test data. Trying onnx.reference as the reference.")
        return run_with(replace(options, reference="onnx", max_time=seconds_left))
    return result


def _run_once(
    model: "PathLike | ModelProto",
    path: Path | None,
    out: Path,
    options: Options,
    log: RunLog,
    while_importing: Callable[[], contextlib.AbstractContextManager[None]],
    kept: KeptRuntimes | None,
) -> Result:
    try:
        with (
            Workspace(out, options, path) as workspace,
            kept.lent(options, log)
            if kept
            else contextlib.closing(runtimes_for(options, workspace.scratch, log)) as runtimes,
        ):
            runtimes.start()
            with while_importing(), uninterrupted():
                from bisect_ort.prepare import prepare_and_run  # onnx loads while the workers start

            return prepare_and_run(model, options, workspace, runtimes, log)  # type: ignore[arg-type]
    except OSError as error:
        if error.errno not in DISK_FULL:
            raise
        raise BisectError(
            f"The disk that holds {out} is full. The best repro so far, if any, is kept there. "
            "Free some space, then use --resume."
        ) from error
