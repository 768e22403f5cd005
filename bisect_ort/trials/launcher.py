"""Puts a case on disk, hands it to another process, and reads back what happened."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bisect_ort.failure.classify import failure_of
from bisect_ort.graph import test_data
from bisect_ort.graph.case import Case, Feeds
from bisect_ort.graph.weights import inlined
from bisect_ort.runtime.command import fill_in, run_once
from bisect_ort.runtime.ending import Ending
from bisect_ort.runtime.ort_log import read_log
from bisect_ort.runtime.pool import Job, Pool
from bisect_ort.trials.runner import Observation, Run, Trial
from bisect_ort.trials.value_store import ValueStore


class Launcher:
    """The files that the target and the references share, so that a value is written only once."""

    def __init__(self, scratch: Path, memory_limit: int) -> None:
        self.folder = scratch / "candidate"  # each trial's model, beside the weights that all slices share
        self.folder.mkdir(exist_ok=True)
        self.memory_limit = memory_limit
        self._scratch = scratch
        self._values = ValueStore(scratch)

    def in_worker(self, pool: Pool, role: str, case: Case, trial: Trial) -> Run:
        runs = [] if trial.create_only else case.runs
        files = [{name: self._values.file_of(feed) for name, feed in run.items()} for run in runs]
        prefix = self._values.new_path() if trial.compare else None
        job = Job(
            model=case.file or _write_model(case),
            target=trial.target,
            runs=files,
            seconds=trial.seconds,
            memory_limit=self.memory_limit,
            outputs=prefix,
            log=trial.log,
            script=trial.script.path if trial.script else None,
        )
        run = self._read(pool.run(role, job, fresh=trial.fresh), trial.seconds)
        if run.seen.failure and run.seen.failure.kind != "error":
            pool.retire(role)
        if prefix and not run.outputs:
            self._values.discard(prefix)
        return run

    def in_command(self, command: Sequence[str], case: Case, seconds: float) -> Run:
        words = fill_in(command, self._with_test_data(case))
        return self._read(run_once(words, self._scratch, seconds, self.memory_limit), seconds)

    def _with_test_data(self, case: Case) -> Path:
        """A model file with its test data beside it. Nothing may be written outside the scratch folder."""
        if case.file and case.file.is_relative_to(self._scratch) and case.file.parent == case.folder:
            return case.file  # a repro that is being confirmed
        if case.folder != self.folder:  # a stored repro
            case = replace(case, model=inlined(case.model, case.folder), folder=self.folder)
        for old in test_data.data_sets_in(self.folder):
            shutil.rmtree(old)
        test_data.write_inputs(self.folder, case)
        return _write_model(case)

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
            fastest_run=ending.fastest_run,
        )
        return Run(seen, outputs)


def _write_model(case: Case) -> Path:
    path = case.folder / "model.onnx"
    path.write_bytes(case.serialized)
    return path
