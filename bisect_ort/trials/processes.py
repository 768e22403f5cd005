"""The real runners and references, which use sandboxed processes."""

import contextlib
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from bisect_ort.errors import BadInputError, RuntimeUnusableError
from bisect_ort.graph.case import Case
from bisect_ort.interrupts import pause
from bisect_ort.progress import Listener
from bisect_ort.runtime.pacing import Pacer
from bisect_ort.runtime.pool import Pool
from bisect_ort.runtime.protocol import Capabilities
from bisect_ort.runtime.providers import CPU
from bisect_ort.runtime.runtimes import Runtimes
from bisect_ort.runtime.target import Target
from bisect_ort.trials.ahead import RunAhead
from bisect_ort.trials.known_good import KNOWN_GOOD_SECONDS, known_good, problem_with
from bisect_ort.trials.launcher import Launcher
from bisect_ort.trials.losses import resets_gpu
from bisect_ort.trials.runner import Backends, Evaluator, Observation, Reference, Run, Trial
from bisect_ort.units import format_size, release_of

RECOVERY_SECONDS = 120
_log = logging.getLogger(__name__)


class DeviceRunner(ABC):
    """The base of both runners. It proves that the device works, takes turns on a GPU, and waits after a loss."""

    def __init__(self, launcher: Launcher, listener: Listener, can: Capabilities) -> None:
        self.can, self.runs = can, 0
        self._launcher = launcher
        self._listener = listener
        self._lost: Target | None = None
        self.gpu_seen_at = time.time()  # a loss after this may have spoiled the workers
        self.known_good_seconds = 0.0

    @abstractmethod
    def _launch(self, case: Case, trial: Trial, role: str) -> Run: ...

    @abstractmethod
    def _complaint(self, target: Target, problem: str) -> str: ...

    def run(self, case: Case, trial: Trial) -> Run:
        return self._once_recovered(trial.target, lambda: self._run_now(case, trial, "target"))

    def _once_recovered(self, target: Target, run: Callable[[], Run]) -> Run:
        """Calls `run` in a turn on a working GPU. Another model may lose it again between a recovery and that turn."""
        while True:
            if self._lost:
                self._await_recovery(self._lost)
            with self._turn(target):
                if not self._was_lost_by_another(target):
                    return run()
            self._lost = target

    def prove(self, target: Target) -> Observation:
        """Raises unless the known-good model runs. Its worker then serves as the reference, which saves a start."""
        run = self._run_known_good(target, "reference")
        if problem_with(run) and target.uses_gpu and self._pacer.was_lost_since(time.time() - RECOVERY_SECONDS):
            self._lost = target
            run = self._once_recovered(target, lambda: self._run_known_good(target, "reference"))
        self.known_good_seconds = run.seen.seconds
        if run.seen.peak_memory > self._launcher.memory_limit:
            limit = format_size(self._launcher.memory_limit)
            raise BadInputError(f"Even a known-good model needs more memory than {limit}. Raise --memory-limit.")
        if problem := problem_with(run):
            raise RuntimeUnusableError(self._complaint(target, problem))
        for error in run.seen.facts.errors:  # as for an option that the provider could not read, and went on without
            self._listener.notice(f"Even with a known-good model, ONNX Runtime logs: {error}")
        return run.seen

    def require_fair_limit(self, target: Target, seconds: float) -> None:
        if self.known_good_seconds > seconds:
            self.prove(target)  # the first start may have been a cold one
        if self.known_good_seconds > seconds:
            taken = f"{self.known_good_seconds:.2g} s"
            raise BadInputError(f"--timeout {seconds:g} is too short: a known-good model of two nodes takes {taken}.")

    def _run_known_good(self, target: Target, role: str) -> Run:
        trial = Trial(target.alone(), KNOWN_GOOD_SECONDS, compare=True, fresh=True, log=target.provider != CPU)
        with self._turn(target):
            run = self._run_now(known_good(self._launcher.folder), trial, role)
        _log.info("Trial of a known-good model (%.2f s) -> %s", run.seen.seconds, problem_with(run) or "it works")
        return run

    def _await_recovery(self, target: Target) -> None:
        """Waits until the known-good model runs again on the user's own runtime."""
        deadline, target = time.monotonic() + RECOVERY_SECONDS, replace(target, runtime=None)
        while problem := problem_with(self._run_known_good(target, "target")):
            if time.monotonic() > deadline:
                raise RuntimeUnusableError(f"The GPU has not recovered: {problem}\nRestart it, then use --resume.")
            self._listener.notice("Waiting for the GPU to recover.")
            pause(1)
        self._lost = None

    @cached_property
    def _pacer(self) -> Pacer:
        return Pacer(self._listener)

    def _turn(self, target: Target) -> contextlib.AbstractContextManager[None]:
        return self._pacer.turn() if target.uses_gpu else contextlib.nullcontext()

    def _was_lost_by_another(self, target: Target) -> bool:
        """Whether another model or invocation has reset the GPU since our last trial. This model is not to blame."""
        return target.uses_gpu and self._pacer.was_lost_since(self.gpu_seen_at)

    def _run_now(self, case: Case, trial: Trial, role: str) -> Run:
        self.runs += 1
        run = self._launch(case, trial, role)
        if trial.target.uses_gpu and run.seen.failure and run.seen.failure.may_reset_a_gpu:
            if not self._lost:  # a GPU that is still down has not been reset again
                self._pacer.note_loss()
            self._lost = trial.target
        self.gpu_seen_at = time.time()
        return run


class WorkerRunner(DeviceRunner):
    """Runs each trial in a worker of its target's runtime. A worker stays warm while it is healthy."""

    def __init__(
        self, runtimes: Runtimes, launcher: Launcher, listener: Listener, ahead: RunAhead | None = None
    ) -> None:
        super().__init__(launcher, listener, runtimes.target.info().capabilities)
        self._runtimes = runtimes
        self._ahead = ahead or RunAhead(runtimes, launcher)
        self._may_borrow = runtimes.target.has_warm("target")  # from the model before, in `check`

    def _launch(self, case: Case, trial: Trial, role: str) -> Run:
        pool = self._runtimes.pool(trial.target.runtime)
        run = self._in_borrowed_worker(pool, case, trial) if self._may_borrow and role == "target" else None
        run = run or self._launcher.in_worker(pool, role, case, trial, lambda: self._ahead.while_running(case, trial))
        if resets_gpu(trial.target, run.seen.failure):  # the workers of other runtimes have lost the device too
            self._runtimes.retire("target")
        if role == "target":
            self._ahead.after_run(case, trial, run.seen)
        return run

    def _in_borrowed_worker(self, pool: Pool, case: Case, trial: Trial) -> Run | None:
        """Runs a model's first trial in the last model's worker. Returns None if a new process must run it again.

        An error or a crash may come from what other models left behind. A lost GPU, a hang or a shortage of memory is
        too costly to repeat, and its repro is confirmed in a new process anyway.
        """
        self._may_borrow = False
        if self._lost:
            return None
        run = self._launcher.in_worker(pool, "target", case, replace(trial, fresh=False))
        return None if trial.fresh and run.seen.failure and run.seen.failure.kind in ("error", "crash") else run

    def _complaint(self, target: Target, problem: str) -> str:
        instead = "" if target.provider == CPU else " --ep cpu uses the CPU provider instead."
        return (
            f"{' with '.join(target.chain)} fails even on a known-good model: {problem}\n{target.facts.advice}{instead}"
        )


class CommandRunner(DeviceRunner):
    """Runs each trial with the user's own program, which `--test` names. That program has its own settings."""

    def __init__(self, command: Sequence[str], launcher: Launcher, listener: Listener) -> None:
        super().__init__(launcher, listener, Capabilities())
        self._command = command

    def _launch(self, case: Case, trial: Trial, role: str) -> Run:
        return self._launcher.in_command(self._command, case, trial.seconds)

    def _complaint(self, target: Target, problem: str) -> str:
        advice = "It must exit with 0 for any model that works."
        return f"The --test command fails even on a known-good model: {problem}\n{advice}"


class WorkerReference:
    """A reference that runs in a worker of its own."""

    def __init__(
        self, pool: Pool, launcher: Launcher, target: Target, on_death: Callable[[Pool], None] = lambda pool: None
    ) -> None:
        self._on_death = on_death
        self._pool = pool
        self._launcher = launcher
        # Its idle threads would otherwise spin, on the cores that the target needs beside it.
        no_spinning = {"session.intra_op.allow_spinning": "0"}
        self._target = replace(target.as_reference(), session_config=no_spinning, runtime=pool.runtime)

    def run(
        self, case: Case, seconds: float, *, keep_outputs: bool, fresh: bool = False, skips_errors: bool = False
    ) -> Run:
        trial = Trial(self._target, seconds, compare=keep_outputs, fresh=fresh, skips_errors=skips_errors)
        # Planning the reuse can take time with the square of the nodes, and a nudged copy has many. But a false
        # declaration shows through it, so a case that is judged keeps it.
        trial = replace(trial, reuses_memory=not case.is_for_values)
        run = self._launcher.in_worker(self._pool, "reference", self._repacked(case), trial)
        if run.seen.failure and not self._pool.has_warm("reference"):
            self._on_death(self._pool)
        return run

    def start(self, case: Case, seconds: float) -> None:
        """Starts a run in a free lane, if there is one. A `run` of the same case then collects it."""
        trial = Trial(self._target, seconds, compare=True)
        self._launcher.start_ahead(self._pool, "reference", self._repacked(case), trial)

    def _repacked(self, case: Case) -> Case:
        """Returns the case without the user's own file, which only the target needs. The repacked form loads faster."""
        return replace(case, file=None) if case.file and case.folder == self._launcher.folder else case


def proven_backends(
    runtimes: Runtimes,
    launcher: Launcher,
    target: Target,
    command: Sequence[str] | None,
    listener: Listener,
    *,
    will_diagnose: bool = False,
    meanwhile: Callable[[], None] = lambda: None,
) -> Backends:
    """Returns the runner and the references of one call, once the runner has passed the known-good model.

    `meanwhile` is called while a worker is busy with that model, if one has to be.
    """

    def reference_in(pool: Pool) -> WorkerReference:
        return WorkerReference(pool, launcher, target, lambda own: ahead.after_death_of_a_reference(own))

    def newer_references() -> Iterator[tuple[str, Reference]]:
        for pool in map(runtimes.pool, runtimes.newer(target.as_reference())):
            if release_of(pool.info().version) > release_of(runtimes.cpu.info().version):
                yield pool.info().version, reference_in(pool)

    reference = reference_in(runtimes.reference) if runtimes.reference else None
    ahead = RunAhead(runtimes, launcher, reference.start if reference else None, target if will_diagnose else None)
    proof = repr((target, command, launcher.memory_limit))
    if proof not in runtimes.proofs:
        runtimes.target.retire("target")  # one that served another target is not vouched for
    runner = (
        CommandRunner(command, launcher, listener) if command else WorkerRunner(runtimes, launcher, listener, ahead)
    )
    if proof in runtimes.proofs:
        runner.known_good_seconds, runner.gpu_seen_at = runtimes.proofs[proof]
    else:
        with ahead.doing(meanwhile):
            runtimes.proofs[proof] = runner.prove(target).seconds, time.time()
    on_cpu, on_onnx = reference_in(runtimes.cpu), reference_in(runtimes.onnx)
    evaluators = [Evaluator(on_cpu, "the CPU provider"), Evaluator(on_onnx, "onnx.reference", True)]
    is_onnx_first = runtimes.reference is runtimes.onnx
    return Backends(
        runner=runner,
        reference=reference,
        evaluators=evaluators[::-1] if is_onnx_first else evaluators,
        second_opinion=None if is_onnx_first else on_onnx,
        recorder=None if runner.can.outputs else on_cpu,
        newer_releases=tuple if command else lambda: runtimes.newer(target),
        newer_references=newer_references,
        title="the --test command" if command else Backends.title,
        hints=ahead,
        has_used_worker=not command and runtimes.target.has_warm("target"),
    )
