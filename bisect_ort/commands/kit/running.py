"""The run of a kit on the customer's machine: each model on each GPU, within a time, and on again after a crash."""

import _thread
import contextlib
import os
import platform
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from bisect_ort.commands.check.checked import Checked, Task, check_model
from bisect_ort.commands.kit.answering import write_answer
from bisect_ort.commands.kit.records import (
    ANSWER_FILE,
    KIT,
    KIT_VERSION,
    WHAT_AN_ANSWER_HOLDS,
    Answer,
    Examined,
    Kit,
    PackedModel,
    in_minutes,
)
from bisect_ort.commands.kit.steps import Steps
from bisect_ort.disk import discard, empty_folder
from bisect_ort.errors import BadInputError, BisectError
from bisect_ort.facts.unfinished import is_cut_short
from bisect_ort.prepare import prove_target
from bisect_ort.progress import Listener
from bisect_ort.report.records import read_record
from bisect_ort.report.workspace import JOURNAL
from bisect_ort.runtime.gpus import list_gpus
from bisect_ort.runtime.providers import first_provider_in
from bisect_ort.settings.options import SETTINGS, Options, options_from
from bisect_ort.settings.session import KeptRuntimes, kept_in_a_temporary_folder
from bisect_ort.settings.time_shares import TIME_SPENT, TimeShares
from bisect_ort.trials.journal import intact_records
from bisect_ort.units import abridged, counted

# Of the kit's time. A run that is asked to stop still confirms its repro, so some time later it is made to.
SHARE_FOR_TRIALS, SHARE_BEFORE_THE_STOP = 0.75, 0.95
ROUNDS = 2  # the second gives what time is left to the models that their share did not suffice for
_OUT_OF_TIME = "The kit was stopped before this was finished. Running it again goes on from there."


class _ForACustomer(Listener):
    """Shows which model is being tested, and none of the messages, which are for developers."""

    def __init__(self, listener: Listener, label: str) -> None:
        self._listener = listener
        listener.phase(label)

    def advance(self, nodes: int, trials: int) -> None:
        self._listener.advance(0, trials)


class KitRun:
    """One start of a kit. It holds the folder that it writes to until it is closed."""

    def __init__(self, folder: Path, stack: contextlib.ExitStack) -> None:
        self._folder, self._kit = folder, read_record(folder / KIT, Kit, KIT_VERSION)
        _require_all_files(folder, self._kit)
        self._home = _writable_home(folder, self._kit)
        self._work, self._gpus = self._home / "work", list_gpus()
        self._system = f"{platform.system()} {platform.version()}"
        try:
            stack.enter_context(FileLock(self._work / "lock", blocking=False))
        except Timeout:
            raise BisectError("The test is already running in another window.") from None
        self._steps = Steps(self._work / "results", [self._kit.identity, self._system, *map(repr, self._gpus)])
        _keep_all_files_in(self._work)
        self._options = [self._options_of(model) for model in self._kit.models]

    def introduction(self) -> str:
        kit, gpus = self._kit, abridged([gpu.name for gpu in self._gpus]) or "this computer"
        again = " It goes on where it stopped last time." * self._steps.has_begun
        return (
            f"This tests {counted(len(kit.models), 'AI model')} on {gpus}, for at most {in_minutes(kit.max_seconds)}."
            f"{again}\nIt installs nothing, uses no network, and writes only into {self._home}.\n"
            "The screen may flicker or go black for a moment, so save your work first."
        )

    def run(self, listener: Listener) -> str:
        """Tests the models, writes the answer whatever happens, and returns the closing text."""
        seconds, started = self._kit.max_seconds, time.monotonic()
        try:
            with _stopped_after(SHARE_BEFORE_THE_STOP * seconds), kept_in_a_temporary_folder() as kept:
                self._test_all(TimeShares(SHARE_FOR_TRIALS * seconds), kept, listener)
        except KeyboardInterrupt:
            is_time_up = time.monotonic() - started >= SHARE_BEFORE_THE_STOP * seconds
            listener.notice("The time is up." if is_time_up else "Stopped.")
        finally:
            answer = self._write_answer()
        return self._ending(answer)

    def _options_of(self, model: PackedModel) -> Options:
        given = options_from(model.settings)
        anchored = {name: SETTINGS[name].kind.anchored(getattr(given, name), self._folder) for name in model.settings}
        return replace(given, **anchored, fix=True)

    def _gpus_for(self, options: Options) -> list[int | None]:
        """Returns the numbers of the GPUs, if the provider takes those. Otherwise it chooses, which None stands for."""
        is_numbered = first_provider_in(options.ep or "").device_numbering == "DXGI"
        return [gpu.index for gpu in self._gpus] if is_numbered and self._gpus else [None]

    def _test_all(self, shares: TimeShares, kept: KeptRuntimes, listener: Listener) -> None:
        models = self._kit.models
        for _ in range(ROUNDS):
            waiting = [at for at in range(len(models)) if self._is_due(at)]
            for left, at in zip(range(len(waiting), 0, -1), waiting, strict=True):
                label = f"Testing model {at + 1} of {len(models)} ({models[at].name})"
                self._test(at, kept, _ForACustomer(listener, label), partial(shares.grant, rounds_left=left))
                self._write_answer()  # so that there is one even if the next model takes the machine down

    def _is_due(self, at: int) -> bool:
        of_its_gpus = (_gpu_step(at, gpu) for gpu in self._gpus_for(self._options[at]))
        return any(map(self._steps.is_due, (*of_its_gpus, self._model_step(at))))

    def _test(
        self, at: int, kept: KeptRuntimes, listener: Listener, grant: Callable[[Options], Options | None]
    ) -> None:
        """Examines a model on all GPUs that work, so that one fixed model passes on them all."""
        model, options = self._kit.models[at], self._options[at]
        for gpu in self._gpus_for(options):
            self._try_gpu(at, gpu, kept)
        step, out = self._model_step(at), self._out_of(at)
        if not (usable := self._usable_gpus(at)):
            self._steps.finish(step, {})
            return
        targets = {_target_name(gpu): {"device_id": gpu} for gpu in usable}
        options = (
            replace(options, out=out, targets=targets) if usable[1:] else replace(options, out=out, device_id=usable[0])
        )
        verdicts = sum(1 for journal in out.rglob(JOURNAL) for _ in intact_records(journal.read_bytes()))
        with self._steps.attempt(step, progress=verdicts) as may_go_on:
            if not may_go_on or (granted := grant(options)) is None:
                return
            task = Task(model.name, self._folder / model.file, replace(granted, resume=out.exists()))
            records = check_model(task, listener, kept)
            if task.options.resume and any(each.exit_code == BadInputError.exit_code for each in records):
                discard(out)  # a crash has left something that cannot be resumed
                records = check_model(replace(task, options=granted), listener, kept)
            if not any(map(_is_left_for_later, records)):
                errors = {each.target or "": each.message for each in records if _has_no_report(each)}
                self._steps.finish(step, errors)

    def _try_gpu(self, at: int, gpu: int | None, kept: KeptRuntimes) -> None:
        """Runs the known-good model, since one GPU that does not work would keep the others from getting a fix."""
        step, options = _gpu_step(at, gpu), replace(self._options[at], device_id=gpu)
        with self._steps.attempt(step, 0) as may_go_on:
            if may_go_on:
                try:
                    prove_target(options, kept.runtimes_for(options, Listener()), Path(tempfile.mkdtemp()))
                    self._steps.finish(step, {})
                except BisectError as error:
                    self._steps.finish(step, {"": str(error)})

    def _usable_gpus(self, at: int) -> list[int | None]:
        return [gpu for gpu in self._gpus_for(self._options[at]) if not self._steps.problem(_gpu_step(at, gpu))]

    def _model_step(self, at: int) -> str:
        """Names the test of a model. It is another test once another GPU works, since the fix must pass there too."""
        return "-".join([str(at + 1), *(str(gpu) for gpu in self._usable_gpus(at))])

    def _out_of(self, at: int) -> Path:
        return self._steps.folder / self._model_step(at)

    def _examined(self, at: int) -> Iterator[Examined]:
        """Yields where the results of a model are for each GPU, and what stands in the way of a verdict."""
        usable, step = self._usable_gpus(at), self._model_step(at)
        for gpu in self._gpus_for(self._options[at]):
            inner = _target_name(gpu) if usable[1:] else ""
            problem = self._steps.problem(_gpu_step(at, gpu)) or self._steps.problem(step, inner)
            folder = self._out_of(at) / inner if gpu in usable else None
            yield Examined(gpu, folder, problem or (None if self._steps.is_finished(step) else _OUT_OF_TIME))

    def _write_answer(self) -> Answer:
        results = [(model, list(self._examined(at))) for at, model in enumerate(self._kit.models)]
        empty = Answer(system=self._system, gpus=self._gpus, models=[])
        return write_answer(self._home / ANSWER_FILE, empty, results, self._folder, self._work)

    def _ending(self, answer: Answer) -> str:
        results = [(model.name, each) for model in answer.models for each in model.results]
        failing = [name for name, each in results if any(one.report.repro for one in each.reports)]
        lines = [f"A fault was found in {abridged(list(dict.fromkeys(failing)))}."] if failing else []
        if any(each.problem == _OUT_OF_TIME for _, each in results):
            lines.append("Not everything was tested. To go on from here, start this program again.")
        elif not failing:
            is_clear = all(each.reports and not each.problem for _, each in results)
            lines.append("No fault was found." if is_clear else "Some of the tests could not be run here.")
        lines.append(f"Please send back this file:\n    {self._home / ANSWER_FILE}\nIt holds {WHAT_AN_ANSWER_HOLDS}.")
        return "\n".join(["The test has ended.", *lines])


def _gpu_step(at: int, gpu: int | None) -> str:
    return f"model {at + 1} can use GPU {gpu}"


def _require_all_files(folder: Path, kit: Kit) -> None:
    """Refuses a kit that was unpacked in part, or of which a virus scanner has taken a file."""
    paths = {folder / name: size for name, size in kit.files.items()}
    if lost := [path.name for path, size in paths.items() if not path.is_file() or path.stat().st_size != size]:
        raise BadInputError(
            f"Some files of this test are missing or incomplete: {abridged(lost)}. "
            "Right-click the zip, choose Extract All, and start the program in the new folder."
        )


def _target_name(gpu: int | None) -> str:
    return f"GPU-{gpu}"


def _is_left_for_later(checked: Checked) -> bool:
    return is_cut_short(checked.unfinished) or checked.message == TIME_SPENT


def _has_no_report(checked: Checked) -> bool:
    return checked.status == "error" or (checked.status == "failed" and not checked.faults)


def _writable_home(folder: Path, kit: Kit) -> Path:
    """Returns the kit's own folder, or if that is read-only a temporary one, which is the same at each start."""
    for home in (folder, Path(tempfile.gettempdir(), f"bisect-ort-kit-{kit.identity}")):
        with contextlib.suppress(OSError):
            (home / "work").mkdir(parents=True, exist_ok=True)
            (home / "work" / "writable").write_bytes(b"")
            return home
    raise BisectError(f"Cannot write to {folder} or to a temporary folder. Copy the folder to your desktop.")


def _keep_all_files_in(work: Path) -> None:
    """Points the cache and the temporary files of this process and its workers into `work`."""
    tempfile.tempdir = str(empty_folder(work / "tmp"))
    os.environ.update(dict.fromkeys(("TMP", "TEMP", "TMPDIR"), tempfile.tempdir), BISECT_ORT_CACHE=str(work / "cache"))


@contextlib.contextmanager
def _stopped_after(seconds: float) -> Iterator[None]:
    """Interrupts the block as Ctrl-C does, since --max-time waits for a trial that hangs."""
    timer = threading.Timer(seconds, _thread.interrupt_main, [signal.SIGTERM])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
