"""Hints at the work that is coming, so that it can start ahead of need. A hint changes no result and no count."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from bisect_ort.graph.case import Case
from bisect_ort.trials.keys import identity_of
from bisect_ort.trials.memo import Memo
from bisect_ort.trials.runner import Backends, Trial

# Below these, a run is over before it could be started beside another.
FEWEST_NODES_RUN_BESIDE, FEWEST_BYTES_RUN_BESIDE = 64, 4 * 1024**2


class Hints:
    def __init__(self, backends: Backends, memo: Memo, reference_seconds: float) -> None:
        self._backends, self._memo, self._reference_seconds = backends, memo, reference_seconds
        self._upcoming: Iterator[tuple[Case, Trial]] = iter(())

    def expect_cases(self, cases: Iterable[Case], trial: Trial) -> None:
        """Says that these cases follow if the next trial passes."""
        can_compare = self._backends.reference is not None and self._backends.runner.is_transparent
        trial = replace(trial, compare=trial.compare and can_compare)
        unknown = (case for case in cases if self._memo.look_up(case, identity_of(trial), trial.seconds)[1] is None)
        self._upcoming = ((case, trial) for case in unknown)

    def before_run(self, case: Case, *, needs_reference: bool) -> None:
        is_large = case.node_count >= FEWEST_NODES_RUN_BESIDE or case.data_bytes >= FEWEST_BYTES_RUN_BESIDE
        if needs_reference and self._backends.reference and is_large:
            self._backends.reference.expect_case(case, self._reference_seconds)
        self._backends.runner.expect_trials(self._upcoming if is_large else iter(()))

    def after_trial(self) -> None:
        self._upcoming = iter(())

    def expect_new_processes(self, count: int) -> None:
        self._backends.runner.expect(count)

    def expect_second_opinion(self) -> None:
        if self._backends.second_opinion:
            self._backends.second_opinion.expect()

    def expect_newer_releases(self) -> None:
        self._backends.expect_newer_releases()
