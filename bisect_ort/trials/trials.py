"""Runs trials on the target. The steps have no other way to run it."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from bisect_ort.failure.failure import Failure
from bisect_ort.failure.precision import BY_NAME, Precision
from bisect_ort.graph.case import Case, Feeds
from bisect_ort.graph.placement import read_placement, with_loggable_names
from bisect_ort.rounding.precision_probe import precision_probe, read_precision_probe
from bisect_ort.runtime.ort_log import LogFacts
from bisect_ort.runtime.providers import CPU
from bisect_ort.runtime.target import Target
from bisect_ort.trials.budget import Budget
from bisect_ort.trials.comparer import Comparer
from bisect_ort.trials.losses import Losses
from bisect_ort.trials.memo import Memo, identity_of, key_of_question
from bisect_ort.trials.progress import Progress
from bisect_ort.trials.references import CachedReference
from bisect_ort.trials.rules import Rules
from bisect_ort.trials.runner import Backends, Observation, Run, Trial
from bisect_ort.trials.shown import Shown
from bisect_ort.trials.trial_log import TrialLog


class Trials:
    """Runs each distinct trial once, within the budget, and journals what it showed.

    Asking again for the same case and trial costs nothing, so steps ask freely, and a run that is resumed replays
    its journal simply by asking the same questions.
    """

    def __init__(
        self,
        backends: Backends,
        rules: Rules,
        memo: Memo,
        *,
        reference: CachedReference,
        comparer: Comparer,
        budget: Budget,
        progress: Progress,
    ) -> None:
        self.can, self.title = backends.runner.can, backends.title
        self.can_compare = reference.exists and self.can.outputs
        self.losses = Losses()
        self._log = TrialLog(progress)
        self._backends, self._runner, self._hints = backends, backends.runner, backends.hints
        self._rules, self._memo, self._reference, self._comparer = rules, memo, reference, comparer
        self._budget, self._progress = budget, progress
        self._logs: dict[tuple[str, str], LogFacts] = {}

    def observe(self, case: Case, trial: Trial) -> Observation:
        """Returns what the trial shows on the case, from the journal if it has been run before."""
        return self._unless_left(case, trial) if trial.must_take else self.show(case, trial).seen

    def show(self, case: Case, trial: Trial) -> Shown:
        """Runs a trial or looks it up. It also returns the outputs if the trial compares them and is run now."""
        trial, outputs = self._as_it_runs(trial), list[Feeds]()
        key, seen = self._look_up(case, trial)
        if seen is None:
            if trial.compare and (needed := self._reference.not_recorded(case)):
                self._hints.expect_reference(needed, self._rules.reference_seconds)
            run, number = self._run(case, trial), self._progress.trial_count
            ran = _as_far_as_run(case, run.seen)
            seen, outputs = self._memo.store(key, self._compared(ran, trial, run)), run.outputs
            self._log.add(number, ran, trial, seen)
        elif key not in self._memo.asked:
            self._memo.replayed += 1
            self.losses.note(trial.target, seen.failure)
            self._log.add(self._progress.trial_count, case, trial, seen, is_replayed=True)
        if trial.log and not trial.create_only and seen.facts.node_counts:
            self._logs[_session_key(case, trial.target)] = seen.facts
        self._memo.asked.add(key)
        self._hints.expect_trials(iter(()))
        self._progress.show()
        return Shown(_as_far_as_run(case, seen), trial, seen, outputs)

    def weighed(self, shown: Shown, flat: Case) -> Observation | None:
        """Returns what a session showed, with the allowances of its differences. The target is not run again.

        `flat` is the case with its functions inlined. Returns None if the outputs are gone, as after a resume.
        """
        trial = replace(shown.trial, weighing="nudges")
        key, seen = self._memo.look_up(shown.case, ["weighed", identity_of(trial)], trial.seconds)
        if seen is None and shown.outputs:
            self._budget.require()
            seen = self._memo.store(key, self._compared(flat, trial, Run(shown.seen, list(shown.outputs))))
        return seen

    def is_left_from_before(self, case: Case, trial: Trial) -> bool:
        """Whether the journal answers this trial, and this run has not asked for it yet."""
        key, seen = self._look_up(case, self._as_it_runs(trial))
        return seen is not None and key not in self._memo.asked

    def earlier_log(self, case: Case, target: Target) -> LogFacts | None:
        """Returns the log of a session that has run this model on this target, if there was one."""
        return self._logs.get(_session_key(case, target))

    def expect(self, cases: Iterable[Case], trial: Trial) -> None:
        """Says that these cases get this trial if the next one passes, so that they can start early."""
        trial = self._as_it_runs(trial)
        self._hints.expect_trials((case, trial) for case in cases if self._look_up(case, trial)[1] is None)

    def record(self, case: Case, target: Target, seconds: float) -> list[Feeds] | None:
        """Returns the target's outputs for each run, or None if it fails. They are too large for the journal."""
        run = self._run(case, trial := Trial(target, seconds, compare=True))
        self._log.add(self._progress.trial_count, case, trial, run.seen)
        return run.outputs or None

    def on_newer_releases(self, case: Case, trial: Trial) -> Iterator[tuple[str, Observation]]:
        """Yields what the trial shows on each newer ONNX Runtime that is installed, the newest first."""
        for runtime in self._backends.newer_releases():
            yield str(runtime.label), self.observe(case, replace(trial, target=replace(trial.target, runtime=runtime)))

    def lowered_precision(self, target: Target, folder: Path) -> Precision | None:
        """Returns what the target computes float32 in, if that is less. One trial for each set of options shows it."""
        if target.provider == CPU or not self.can.outputs:
            return None
        case, memo = precision_probe(folder), self._memo
        plain = replace(target.alone(), optimization_level="all", disabled_optimizers=(), free_dimensions={})
        key = key_of_question(case, ["precision", identity_of(plain), *filter(None, [plain.release])])
        if (entry := memo.journal.get(key)) is None:
            with self._budget.suspended():
                outputs = self.record(case, plain, self._rules.full_seconds)
            measured = read_precision_probe(outputs[0]) if outputs else None
            memo.journal.put(key, entry := {"precision": measured.name if measured else None})
        elif key not in memo.asked:
            memo.replayed += 1
        memo.asked.add(key)
        return BY_NAME.get(entry["precision"])

    def can_tell_placement(self, target: Target) -> bool:
        """Whether a session has a choice of providers, and the runtime shows which of them has each node."""
        return target.provider != CPU and self.can.log

    def require_fair_limit(self, target: Target) -> None:
        """Refuses a time limit that even a trivial model misses."""
        self._runner.require_fair_limit(target, self._rules.full_seconds)

    def _as_it_runs(self, trial: Trial) -> Trial:
        return replace(trial, compare=trial.compare and self.can_compare)

    def _look_up(self, case: Case, trial: Trial) -> tuple[str, Observation | None]:
        how, release = identity_of(trial), trial.target.release
        against = {"against": case.answers.source} if case.answers and trial.compare else {}
        return self._memo.look_up(case, [how, release] if release else how | against, trial.seconds)

    def _run(self, case: Case, trial: Trial) -> Run:
        if self._memo.asked:  # the first trial runs whatever the limits are
            self._budget.require()
        if trial.target.uses_gpu:  # its driver can take the whole machine down
            self._memo.journal.sync()
        self._progress.note_run(case.node_count)
        run = self._runner.run(case, trial)
        self.losses.note(trial.target, run.seen.failure)
        return run

    def _compared(self, case: Case, trial: Trial, run: Run) -> Observation:
        if not (trial.compare and run.seen.ran_through) or (expected := self._reference.record(case)) is None:
            return run.seen
        lowered = partial(self.lowered_precision, trial.target, case.folder)
        return self._comparer.compared(case, trial, run, expected, lowered)

    def _unless_left(self, case: Case, trial: Trial) -> Observation:
        """Returns a fallback if the provider leaves a node that it must take, and else what the trial shows."""
        op_type, trial = trial.must_take, replace(trial, must_take=None)
        named, target = with_loggable_names(case).with_runs([]), trial.target.keeping_names()
        seen = self.observe(named, replace(trial, target=target, compare=False, create_only=True, log=True, plot=False))
        left = read_placement(named, seen.facts).left if self.can_tell_placement(target) and seen.ran_through else []
        if node := next((each for each in left if each.op_type == op_type), None):
            return replace(seen, failure=Failure.of_fallback(node.op_type, str(node)))
        return seen if trial.create_only or not seen.ran_through else self.observe(case, trial)


def _as_far_as_run(case: Case, seen: Observation) -> Case:
    """Returns the case without the runs that were left out because the first was slow."""
    is_cut_short = seen.ran_through and 0 < len(seen.run_seconds) < len(case.runs)
    return case.with_runs(case.runs[: len(seen.run_seconds)]) if is_cut_short else case


def _session_key(case: Case, target: Target) -> tuple[str, str]:
    return case.with_runs([]).digest, repr(target)
