"""Examines one model on one target: claims the output folder, starts the workers, and loads the steps meanwhile."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from bisect_ort.errors import BisectError
from bisect_ort.facts.unfinished import is_contradiction, is_cut_short
from bisect_ort.interrupts import uninterrupted
from bisect_ort.progress import Listener
from bisect_ort.report.log import RunLog
from bisect_ort.report.workspace import JOURNAL, Workspace
from bisect_ort.result import Result
from bisect_ort.runtime.pool import DISK_FULL
from bisect_ort.settings.options import Options
from bisect_ort.settings.session import KeptRuntimes, runtimes_for
from bisect_ort.settings.time_shares import LEAST_SECONDS
from bisect_ort.trials.aims import with_aims_of

if TYPE_CHECKING:
    from onnx import ModelProto


@dataclass(frozen=True)
class Call:
    """What a run is given beside its settings."""

    model: "Path | ModelProto"
    out: Path
    while_importing: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext
    kept: KeptRuntimes | None = None  # lends the workers that have served earlier models or targets

    @property
    def path(self) -> Path | None:
        return self.model if isinstance(self.model, Path) else None

    @contextlib.contextmanager
    def importing(self) -> Iterator[None]:
        """For the imports of onnx and of the steps. Those come late, so that the workers start meanwhile."""
        with self.while_importing(), uninterrupted():
            yield


def run_on_one_target(call: Call, options: Options, listener: Listener, others: Sequence[Options] = ()) -> Result:
    """`others` has the settings of the further targets on which a fixed model must pass."""
    log = RunLog(listener, is_verbose=options.verbose)
    if options.resume:
        options = with_aims_of(options, call.out / JOURNAL, call.out / "report.json")

    def run_with(options: Options) -> Result:
        with log.collecting():
            return _run_once(call, options, log, others)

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


def _run_once(call: Call, options: Options, log: RunLog, others: Sequence[Options]) -> Result:
    try:
        with Workspace(call.out, options, call.path) as workspace, contextlib.ExitStack() as stack:
            if call.kept:
                runtimes = stack.enter_context(call.kept.lent(options, log))
                on_others = [(each, stack.enter_context(call.kept.lent(each, log))) for each in others]
            else:
                runtimes = stack.enter_context(contextlib.closing(runtimes_for(options, workspace.scratch, log)))
                on_others = []
            runtimes.start()
            with call.importing():
                from bisect_ort.prepare import prepare_and_run

            return prepare_and_run(call.model, options, workspace, runtimes, log, call.importing, on_others)
    except OSError as error:
        if error.errno not in DISK_FULL:
            raise
        raise BisectError(
            f"The disk that holds {call.out} is full. The best repro so far, if any, is kept there. "
            "Free some space, then use --resume."
        ) from error
