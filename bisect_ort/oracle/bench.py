"""Puts a case on disk and runs it once, on the target or on the reference."""

import contextlib
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

from bisect_ort.errors import BadInputError, RuntimeUnusableError
from bisect_ort.findings import Failure
from bisect_ort.graph import test_data
from bisect_ort.graph.case import Case, Feed, Feeds
from bisect_ort.oracle import codes
from bisect_ort.oracle.signature import failure_of
from bisect_ort.oracle.value_store import ValueStore
from bisect_ort.progress import Listener
from bisect_ort.runtime.command import fill_in, run_once
from bisect_ort.runtime.pacing import Pacer
from bisect_ort.runtime.runner import Job, Outcome, Pool
from bisect_ort.runtime.runtimes import Runtimes
from bisect_ort.runtime.target import DML, Target
from bisect_ort.units import format_size

KNOWN_GOOD_SECONDS = 120
RECOVERY_SECONDS = 120


@dataclass(frozen=True)
class Ran:
    failure: Failure | None
    obstacle: str | None  # why the model got no fair run: the provider was not in use, or a value could not be fed
    outputs: list[Feeds]
    seconds: float
    peak_memory: int
    log: str


def known_good(folder: Path) -> Case:
    square = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [2, 2]) for name in "xy"]
    nodes = [helper.make_node("MatMul", ["x", "x"], ["square"]), helper.make_node("Add", ["square", "x"], ["y"])]
    graph = helper.make_graph(nodes, "known_good", square[:1], square[1:])
    model = helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", 13)])
    return Case(model, [{"x": Feed.of(np.array([[1, 2], [3, 4]], np.float32))}], folder)


class Bench:
    def __init__(
        self, runtimes: Runtimes, memory_limit: int, listener: Listener, command: Sequence[str] | None = None
    ) -> None:
        self.runtimes = runtimes
        self.command = command
        self.memory_limit = memory_limit
        self.folder = runtimes.scratch / "candidate"
        self.folder.mkdir(exist_ok=True)
        self.spares = 0
        self.target_runs = 0
        self._known_good_seconds = 0.0
        self._values = ValueStore(runtimes.scratch)
        self._listener = listener
        self._pacer: Pacer | None = None
        self._lost: Target | None = None

    def prove(self, target: Target, *, role: str = "reference") -> None:
        """So that a broken installation is never blamed on the model. The worker then serves as the reference."""
        if problem := self._try_known_good(target, role):
            who = "The --test command" if self.command else target.provider
            raise RuntimeUnusableError(f"{who} fails even on a known-good model: {problem}\n{self._advice(target)}")

    def require_fair_limit(self, target: Target, seconds: float) -> None:
        """Under a limit that even the known-good model misses, every slice would look like a hang."""
        if self._known_good_seconds > seconds:
            self.prove(target)  # the first start may have been a cold one
        if self._known_good_seconds > seconds:
            taken = f"{self._known_good_seconds:.2g} s"
            raise BadInputError(f"--timeout {seconds:g} is too short: a known-good model of two nodes takes {taken}.")

    def _advice(self, target: Target) -> str:
        if self.command:
            return "It must exit with 0 for any model that works."
        if target.provider == DML:
            return "DirectML needs a DirectX 12 GPU and its driver. Check --device-id, or run `bisect-ort doctor`."
        return "Check the provider's device, driver and options, or run `bisect-ort doctor`."

    def _try_known_good(self, target: Target, role: str) -> str | None:
        ran = self._on_device(known_good(self.folder), target, KNOWN_GOOD_SECONDS, role, fresh=True, keep=True)
        self._known_good_seconds = ran.seconds
        if ran.peak_memory > self.memory_limit:
            limit = format_size(self.memory_limit)
            raise BadInputError(f"Even a known-good model needs more memory than {limit}. Raise --memory-limit.")
        if ran.failure or ran.obstacle:
            meaning = codes.explain(ran.failure.code if ran.failure else None)
            return (ran.failure.message if ran.failure else ran.obstacle or "") + (f" ({meaning})" if meaning else "")
        if ran.outputs and not np.allclose(np.asarray(ran.outputs[0]["y"].load()), [[8, 12], [18, 26]], rtol=0.05):
            return "it gives wrong numbers"
        return None

    def _await_recovery(self, target: Target) -> None:
        deadline = time.monotonic() + RECOVERY_SECONDS
        while problem := self._try_known_good(target, "target"):
            if time.monotonic() > deadline:
                raise RuntimeUnusableError(f"The GPU has not recovered: {problem}\nRestart it, then use --resume.")
            self._listener.notice("Waiting for the GPU to recover.")
            time.sleep(1)
        self._lost = None

    def on_target(
        self, case: Case, target: Target, seconds: float, *, fresh: bool = False, keep: bool = False, log: bool = False
    ) -> Ran:
        if self._lost:
            self._await_recovery(self._lost)
        ran = self._on_device(case, target, seconds, "target", fresh=fresh, keep=keep, log=log)
        self.runtimes.target.start_spares(self.spares)
        return ran

    def _on_device(
        self, case: Case, target: Target, seconds: float, role: str, *, fresh: bool, keep: bool, log: bool = False
    ) -> Ran:
        if target.uses_gpu and not self._pacer:
            self._pacer = Pacer(self._listener)
        pacer = self._pacer if target.uses_gpu else None
        with pacer.turn() if pacer else contextlib.nullcontext():
            self.target_runs += 1
            if self.command:
                ran = self._run_command(self.command, case, seconds)
            else:
                ran = self._run(self.runtimes.target, role, case, target, seconds, fresh=fresh, keep=keep, log=log)
            if pacer and ran.failure and ran.failure.kind in ("device_lost", "hang"):
                if not self._lost:  # a GPU that is still down has not been reset again
                    pacer.note_loss()
                self._lost = target
        return ran

    def on_reference(self, case: Case, target: Target, seconds: float, *, keep: bool, pool: Pool | None = None) -> Ran:
        pool = pool or self.runtimes.reference or self.runtimes.target
        return self._run(pool, "reference", case, target.as_reference(), seconds, fresh=False, keep=keep, log=False)

    def _model_file(self, case: Case) -> Path:
        if case.file:
            return case.file
        (case.folder / "model.onnx").write_bytes(case.serialized)
        return case.folder / "model.onnx"

    def _run(
        self, pool: Pool, role: str, case: Case, target: Target, seconds: float, *, fresh: bool, keep: bool, log: bool
    ) -> Ran:
        runs = [{name: self._values.file_of(feed) for name, feed in run.items()} for run in case.runs]
        prefix = self._values.new_path() if keep else None
        job = Job(self._model_file(case), target, runs, seconds, self.memory_limit, prefix, log)
        ran = self._interpret(pool.run(role, job, fresh=fresh), seconds)
        if ran.failure and ran.failure.kind != "error":
            pool.retire(role)
        if prefix and not ran.outputs:
            self._values.discard(prefix)
        return ran

    def _run_command(self, command: Sequence[str], case: Case, seconds: float) -> Ran:
        """The model must have its test data beside it, and nothing may be written beside the user's own file."""
        is_repro = case.file and case.file.is_relative_to(self.runtimes.scratch)
        model = case.file if case.file and is_repro else self._model_file(case.with_model(case.model))
        if not is_repro:
            for old in test_data.data_sets_in(model.parent):
                shutil.rmtree(old)
            test_data.write_inputs(model.parent, case)
        return self._interpret(
            run_once(fill_in(command, model), self.runtimes.scratch, seconds, self.memory_limit), seconds
        )

    def _interpret(self, outcome: Outcome, seconds: float) -> Ran:
        failure = failure_of(outcome, seconds, self.memory_limit)
        obstacle = None
        if failure and outcome.stage in ("setup", "files") and failure.kind != "memory":
            obstacle = failure.message or "the worker failed before it reached the model"
            failure = None
        outputs = [] if failure else outcome.outputs
        saved: list[Feeds] = [{name: self._values.adopt(Path(path)) for name, path in run.items()} for run in outputs]
        return Ran(failure, obstacle, saved, outcome.seconds, outcome.peak_memory, outcome.log)
