"""Puts a case on disk, hands it to another process, and reads back what happened."""

import contextlib
import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from pathlib import Path

from bisect_ort.disk import discard, patiently, remove
from bisect_ort.failure.classify import failure_of
from bisect_ort.graph import test_data
from bisect_ort.graph.case import Case, Feeds
from bisect_ort.graph.contexts import copy_context_files
from bisect_ort.graph.load import external_files, read_model
from bisect_ort.graph.walk import tensors_in
from bisect_ort.graph.weights import extent_of, inlined, is_external
from bisect_ort.runtime.command import fill_in, run_once
from bisect_ort.runtime.ort_log import read_log
from bisect_ort.runtime.pool import Pool, Worker
from bisect_ort.runtime.protocol import Ending, Job
from bisect_ort.runtime.providers import CPU
from bisect_ort.runtime.scheduler import PreemptedError, Scheduler, Slot
from bisect_ort.trials.lanes import Lanes
from bisect_ort.trials.runner import Observation, Run, Trial
from bisect_ort.trials.value_store import ValueStore


class Launcher:
    """Runs cases for the target and for the references. They share its files, so that a value is written only once."""

    def __init__(self, scratch: Path, memory_limit: int, jobs: int = 1, scheduler: Scheduler | None = None) -> None:
        self.folder = scratch / "candidate"  # each trial's model, beside the weights that all slices share
        self.folder.mkdir(exist_ok=True)
        self.memory_limit = memory_limit
        self._scratch = scratch
        self._values = ValueStore(scratch)
        self._scheduler = scheduler or Scheduler()
        self._ahead = Lanes(jobs - 1)
        self._crashed: set[str] = set()  # the roles whose worker has crashed at least once
        self._data_files: dict[tuple[Path, int], list[str]] = {}  # by a model's file and the time of its last change

    @property
    def can_run_ahead(self) -> bool:
        return self._ahead.has_free_lane

    def in_worker(
        self, pool: Pool, role: str, case: Case, trial: Trial, meanwhile: Callable[[], None] = lambda: None
    ) -> Run:
        """Runs the case in a worker of the role, unless that run was started ahead. `meanwhile` is as in `Worker`."""
        for asked in (trial, replace(trial, compare=True)):  # outputs that are not needed do no harm
            if run := self._ahead.collect(_key(pool, case, asked), trial.seconds):
                return run
        job = self._job(role, case, trial, case.file or _write_model(self._in_own_folder(case)))
        slot = self._scheduler.new_slot(trial.seconds, self.memory_limit)
        while True:
            with contextlib.suppress(PreemptedError):  # by another model of the same `check`
                worker = pool.take(role, fresh=trial.fresh)
                may_be_spoiled = worker.has_failed and trial.target.provider != CPU
                run = self._run(pool, role, worker, job, slot, meanwhile)
                # An error can leave a provider in a state in which any later session crashes.
                if may_be_spoiled and run.seen.failure and run.seen.failure.kind == "crash":
                    return self._run(pool, role, pool.take(role, fresh=True), job, slot)
                return run
            self._scheduler.wait_for_room(slot)

    def start_ahead(self, pool: Pool, role: str, case: Case, trial: Trial) -> None:
        """Starts what `in_worker` is likely to be asked for, if a lane is free."""
        key = _key(pool, case, trial)
        if key in self._ahead or not self.can_run_ahead or not (case.file or case.folder == self.folder):
            return
        slot = self._scheduler.new_slot(trial.seconds, self.memory_limit, is_ahead=True)
        job = self._job(role, case, trial, case.file or _write_model(case, f"ahead-{slot.number}-model.onnx"))
        worker = pool.take(role)

        def work() -> Run:
            try:
                return self._run(pool, role, worker, job, slot)
            finally:
                if not case.file:  # this also keeps the case alive, and with it the files of its values
                    discard(job.model)

        self._ahead.start(key, slot, work)

    def close(self) -> None:
        self._ahead.close()

    def _job(self, role: str, case: Case, trial: Trial, model: Path) -> Job:
        runs = [] if trial.create_only else case.runs
        return Job(
            model=model,
            target=trial.target,
            runs=[{name: self._values.file_of(feed) for name, feed in run.items()} for run in runs],
            seconds=trial.seconds,
            memory_limit=self.memory_limit,
            outputs=self._values.new_path() if trial.compare else None,
            log=trial.log,
            profile=trial.profile,
            script=trial.script.path if trial.script else None,
            reuses_memory=trial.reuses_memory,
            in_child=role in self._crashed and _may_run_in_a_copy(trial),
            skips_errors=trial.skips_errors,
            stop_if_slower_than=trial.stop_if_slower_than,
            has_limit_per_run=trial.has_limit_per_run or bool(trial.target.threads),
            data_files=lambda: self._data_files_of(case),
        )

    def _data_files_of(self, case: Case) -> list[str]:
        """Names the external data of the file that a job runs. A file of its own has other data than the case has."""
        if not case.file:
            return sorted({extent_of(tensor)[0] for tensor in tensors_in(case.model) if is_external(tensor)})
        version = case.file, case.file.stat().st_mtime_ns
        if version not in self._data_files:
            self._data_files[version] = sorted(external_files(read_model(case.file), case.file))
        return self._data_files[version]

    def _run(
        self, pool: Pool, role: str, worker: Worker, job: Job, slot: Slot, meanwhile: Callable[[], None] = lambda: None
    ) -> Run:
        run = None
        try:
            with self._scheduler.running(slot, worker.memory):
                ending = worker.run(job, lambda: self._scheduler.must_yield(slot), meanwhile)
            text = ending.text.replace(f"ahead-{slot.number}-", "")  # a message must not depend on --jobs
            run = self._read(replace(ending, text=text), job.seconds)
            if ending.how == "exited":
                self._crashed.add(role)
            if run.seen.failure and run.seen.failure.kind == "device_lost":
                worker.end()
            return run
        finally:
            pool.give_back(role, worker)
            if job.outputs and not (run and run.outputs):
                self._values.discard(job.outputs)

    def in_command(self, command: Sequence[str], case: Case, seconds: float) -> Run:
        """Runs the case with the user's --test command."""
        words = fill_in(command, self._with_test_data(case))
        return self._read(run_once(words, self._scratch, seconds, self.memory_limit), seconds)

    def _with_test_data(self, case: Case) -> Path:
        """Returns a model file that has the case's test data beside it, and writes both into scratch if need be."""
        if case.file and case.file.is_relative_to(self._scratch) and case.file.parent == case.folder:
            return case.file  # a repro that is being confirmed
        case = self._in_own_folder(case)
        for old in test_data.data_sets_in(self.folder):
            remove(old)
        test_data.write_inputs(self.folder, case)
        return _write_model(case)

    def _in_own_folder(self, case: Case) -> Case:
        """Moves a case into the launcher's folder. One made from a written repro must not change that repro's files."""
        if case.folder == self.folder:
            return case
        copy_context_files(case.model, case.folder, self.folder)
        return replace(case, model=inlined(case.model, case.folder), folder=self.folder)

    def _read(self, ending: Ending, seconds: float) -> Run:
        failure, obstacle = failure_of(ending, seconds, self.memory_limit), None
        if failure and ending.activity in ("setup", "files") and failure.kind != "memory":
            obstacle = failure.message or "the worker failed before it reached the model"
            failure = None
        outputs: list[Feeds] = [
            {name: self._values.adopt(Path(path)) for name, path in files.items()}
            for files in ([] if failure else ending.outputs)
        ]
        seen = Observation(
            failure,
            obstacle,
            ending.seconds,
            ending.peak_memory,
            facts=read_log(ending.log, ending.assigned),
            fastest_run=min(ending.run_seconds, default=None),
            run_seconds=list(ending.run_seconds),
            skipped_runs=list(ending.skipped_runs),
            failed_run=ending.run if failure else None,
            timings=ending.timings,
        )
        return Run(seen, outputs)


def _may_run_in_a_copy(trial: Trial) -> bool:
    """Whether a forked worker can stand in for a warm one. A driver or the user's own library may not survive that."""
    target = trial.target
    return not (trial.fresh or trial.script or target.custom_ops or target.threads) and set(target.chain) == {CPU}


def _key(pool: Pool, case: Case, trial: Trial) -> Hashable:
    return pool, case.content_key, bool(case.file), repr(replace(trial, seconds=0))


def _write_model(case: Case, name: str = "model.onnx") -> Path:
    path = case.folder / name
    if sys.platform == "linux":  # which waits for the disk when a file is written over
        path.unlink(missing_ok=True)
    patiently(lambda: path.write_bytes(case.serialized))
    return path
