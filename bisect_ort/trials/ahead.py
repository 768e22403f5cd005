"""Decides which work starts before it is asked for. Every rule for that is here.

| What starts early | When |
|---|---|
| the import of the steps | a worker runs the known-good model |
| a spare worker for the repro, and one for the twin | a fault has shown |
| two spare workers | trials use up their processes |
| the worker of onnx.reference, and that of the newest release | a fault has shown |
| the reference's run of a large case | the target starts on that case |
| the next candidates of a search | its trials are large and slow, and not on a GPU |
"""

import contextlib
from collections.abc import Callable, Iterator

from bisect_ort.errors import RuntimeUnusableError
from bisect_ort.graph.case import Case
from bisect_ort.runtime.pool import Pool
from bisect_ort.runtime.runtimes import Runtimes
from bisect_ort.runtime.target import Target
from bisect_ort.trials.launcher import Launcher
from bisect_ort.trials.runner import Hints, Observation, Trial

# Below these, a run is over before it could be started beside another.
FEWEST_NODES, FEWEST_BYTES = 64, 4 * 1024**2
WORTH_ANOTHER_WORKER_SECONDS = 0.1  # of a trial


class RunAhead(Hints):
    """Acts on the hints, and on what the trials in workers show. A model that passes starts no process for them."""

    def __init__(
        self,
        runtimes: Runtimes,
        launcher: Launcher,
        start_reference: Callable[[Case, float], None] | None = None,
        to_diagnose: Target | None = None,
    ) -> None:
        """`to_diagnose` is the target, if its faults will be tried on newer releases."""
        self._runtimes, self._launcher = runtimes, launcher
        self._start_reference, self._to_diagnose = start_reference, to_diagnose
        self._upcoming: Iterator[tuple[Case, Trial]] = iter(())
        self._last_seconds: float | None = None  # of the last trial in a worker. A --test command has none.
        self._was_fresh = self._had_died = self._has_fault = False
        self._own_work: list[Callable[[], None]] = []

    @contextlib.contextmanager
    def doing(self, work: Callable[[], None]) -> Iterator[None]:
        """Does some work of this process during the first trial of the block, if that runs in a worker."""
        self._own_work = [work]
        yield
        self._own_work = []

    @property
    def _spares_for_a_fault(self) -> int:
        """The repro is confirmed in a new process, and so is the twin if there is a diagnosis."""
        return 2 if self._to_diagnose else 1

    def expect_trials(self, upcoming: Iterator[tuple[Case, Trial]]) -> None:
        self._upcoming = upcoming

    def expect_reference(self, case: Case, seconds: float) -> None:
        if self._start_reference and _is_large(case):
            self._start_reference(case, seconds)

    def expect_diagnosis(self, *, with_second_opinion: bool) -> None:
        if with_second_opinion:
            self._runtimes.onnx.warm_up()
        if self._last_seconds is None:
            return
        is_first, self._has_fault = not self._has_fault, True
        self._runtimes.target.start_spares(self._spares_for_a_fault if is_first else 1)
        if is_first and self._to_diagnose:
            for runtime in self._runtimes.later_releases(self._to_diagnose)[:1]:
                with contextlib.suppress(RuntimeUnusableError):  # the user has not asked for this one
                    self._runtimes.pool(runtime).warm_up()

    def while_running(self, case: Case, trial: Trial) -> None:
        """Starts the upcoming trials in the free lanes, or the next spare, while a worker is busy with this trial."""
        if self._own_work:
            self._own_work.pop()()
        upcoming, self._upcoming = self._upcoming, iter(())
        if self._has_fault and trial.fresh and _is_large(case):
            self._runtimes.target.start_spares(self._spares_for_a_fault)
        if (self._last_seconds or 0) >= WORTH_ANOTHER_WORKER_SECONDS and _is_large(case) and not trial.target.uses_gpu:
            while (
                self._launcher.can_run_ahead
                and self._runtimes.target.has_independent_workers
                and (pair := next(upcoming, None))
            ):
                self._launcher.start_ahead(self._runtimes.pool(trial.target.runtime), "ahead", *pair)

    def after_death_of_a_reference(self, pool: Pool) -> None:
        """Starts its successor, which would otherwise take the spare that the next new process is meant to be."""
        pool.start_spares(1 + (self._spares_for_a_fault if self._has_fault and pool is self._runtimes.target else 0))

    def after_run(self, case: Case, trial: Trial, seen: Observation) -> None:
        """Replaces the spare workers that trials use up.

        One small trial in a new process gets no successor: it is usually the last, which confirms the twin.
        """
        has_died = seen.failure is not None and not self._runtimes.pool(trial.target.runtime).has_warm("target")
        took_a_spare = self._has_fault and trial.fresh
        if has_died or self._had_died or (took_a_spare and self._was_fresh):
            self._runtimes.target.start_spares(2)
        self._last_seconds, self._was_fresh, self._had_died = seen.seconds, trial.fresh, has_died


def _is_large(case: Case) -> bool:
    return case.node_count >= FEWEST_NODES or case.data_bytes >= FEWEST_BYTES
