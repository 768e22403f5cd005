"""The one door through which the steps run the target and ask the reference."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import msgspec

from bisect_ort.failure.compare import Compared, Difference, differences_between, sample_pairs
from bisect_ort.failure.distance import in_types_of, largest_distance
from bisect_ort.failure.failure import Failure
from bisect_ort.failure.precision import BY_NAME, Precision
from bisect_ort.failure.thresholds import Threshold, Weighing, suspicious
from bisect_ort.graph.case import Case, Feeds
from bisect_ort.graph.placing import Placed, read_placement, with_telling_names
from bisect_ort.progress import Listener
from bisect_ort.rounding.gauge import gauge, read_gauge
from bisect_ort.rounding.truth import Calculators
from bisect_ort.rounding.weighing import Results, weigh
from bisect_ort.runtime.ort_log import LogFacts
from bisect_ort.runtime.providers import CPU
from bisect_ort.runtime.target import Target
from bisect_ort.trials.budget import Budget, BudgetSpentError
from bisect_ort.trials.counts import Counts, Stopwatch
from bisect_ort.trials.journal import Journal
from bisect_ort.trials.keys import identity_of, key_of_question
from bisect_ort.trials.losses import Losses
from bisect_ort.trials.recordings import Recordings
from bisect_ort.trials.rules import Rules
from bisect_ort.trials.runner import Backends, Observation, Reference, Run, Runner, Trial

# Below these, a run is over before it could be started beside another.
FEWEST_NODES_RUN_BESIDE, FEWEST_BYTES_RUN_BESIDE = 64, 4 * 1024**2
SECONDS_FOR_ONE_NODE = 10  # on onnx.reference


class Trials:
    """Runs each distinct trial once, journals what it showed, and keeps to the user's budget.

    Asking again for the same case and trial costs nothing, so steps ask freely, and a run that is resumed replays
    its journal simply by asking the same questions. The `record` methods return values, which are not journaled.
    """

    def __init__(
        self,
        backends: Backends,
        rules: Rules,
        journal: Journal,
        listener: Listener,
        budget: Budget | None = None,
        started: float | None = None,
    ) -> None:
        self.rules = rules
        self.has_reference = backends.reference is not None
        self.has_second_opinion = backends.second_opinion is not None
        self.evaluators = backends.evaluators
        self.sees_inside = backends.runner.is_transparent  # settings can be changed, and outputs and logs read
        self.can_compare = self.has_reference and self.sees_inside
        self.losses = Losses()
        self._backends = backends
        self._runner = backends.runner
        self._journal = journal
        self._listener = listener
        self._budget = budget or Budget()
        self._stopwatch = Stopwatch(started or time.monotonic())
        self._is_beyond_budget = False
        self._asked: set[str] = set()
        self._replayed = 0
        self._nodes_left = 0
        self._recordings = Recordings()
        self._known_differences: Compared = {}
        self._upcoming: Iterator[tuple[Case, Trial]] = iter(())

    # The target

    def observe(self, case: Case, trial: Trial) -> Observation:
        if trial.must_take:
            return self._unless_left(self.observe, case, trial)
        trial = replace(trial, compare=trial.compare and self.can_compare)
        against = {"against": case.answers.source} if case.answers and trial.compare else {}
        key, seen = self._look_up(case, identity_of(trial) | against, trial.seconds)
        if seen is None:
            seen = self._store(key, self._try(case, trial))
        elif key not in self._asked:
            self._replayed += 1
            self.losses.note(trial.target, seen.failure)
        self._asked.add(key)
        self._upcoming = iter(())
        self.show_progress()
        return seen

    def _unless_left(self, observe: Callable[[Case, Trial], Observation], case: Case, trial: Trial) -> Observation:
        """A fallback if the provider leaves a node that it must take, and else what the trial shows."""
        op_type, trial = trial.must_take, replace(trial, must_take=None)
        named, target = with_telling_names(case).with_runs([]), trial.target.keeping_names()
        seen = observe(named, replace(trial, target=target, compare=False, create_only=True, log=True, plot=False))
        left = read_placement(named, seen.facts).left if self.can_tell_placement(target) and seen.ran_through else []
        if node := next((each for each in left if each.op_type == op_type), None):
            return replace(seen, failure=Failure.of_fallback(node.op_type, str(node)))
        return seen if trial.create_only or not seen.ran_through else observe(case, trial)

    def seen_before(self, case: Case, trial: Trial) -> Observation | None:
        """What `observe` has answered already, if it was asked. Nothing is run."""
        key, seen = self._look_up(case, identity_of(trial), trial.seconds)
        return seen if key in self._asked else None

    def expect_cases(self, cases: Iterable[Case], trial: Trial) -> None:
        """A hint for the next `observe`: if that case passes, these follow. It changes no result and no count."""
        trial = replace(trial, compare=trial.compare and self.can_compare)
        unknown = (case for case in cases if self._look_up(case, identity_of(trial), trial.seconds)[1] is None)
        self._upcoming = ((case, trial) for case in unknown)

    def _try(self, case: Case, trial: Trial) -> Observation:
        needs_reference = trial.compare and not case.answers and not self._is_recorded(case)
        if needs_reference and self._backends.reference and _is_large(case):
            self._backends.reference.expect_case(case, self.rules.reference_seconds)
        self._runner.expect_trials(self._upcoming if _is_large(case) else iter(()))
        run = self._run(case, trial)
        if not (trial.compare and run.seen.ran_through) or (expected := self.record(case)) is None:
            return run.seen
        return self._compared(case, trial, run, expected)

    def _compared(self, case: Case, trial: Trial, run: Run, expected: Sequence[Feeds]) -> Observation:
        seen, outputs = run
        if case.answers:  # another model's types may differ
            outputs = in_types_of(outputs, expected)
            seen = replace(seen, distance=largest_distance(outputs, expected))
        differences = self.differences(case, outputs, expected)
        if trial.weighing and suspicious().worst(differences):
            results = Results(outputs, expected, differences)
            differences = [*differences, *self.weigh(case, results, trial.weighing, trial.target)]
        pairs = []
        if trial.plot and (worst := Threshold().worst(differences)):
            pairs = sample_pairs(outputs[worst.run][worst.output].load(), expected[worst.run][worst.output].load())
        unfetched = [
            value.name
            for value in case.model.graph.output
            if any(value.name not in run for run in (*outputs, *expected))
        ]
        return replace(seen, differences=differences, pairs=pairs, unfetched=unfetched)

    def expect_newer_releases(self) -> None:
        self._backends.expect_newer_releases()

    def on_newer_releases(self, case: Case, trial: Trial) -> Iterator[tuple[str, Observation]]:
        """What the trial shows on each newer ONNX Runtime that is installed with the provider, the newest first."""
        for version, runner in self._backends.newer_releases():
            observe = partial(self._on_release, version, runner)
            yield version, self._unless_left(observe, case, trial) if trial.must_take else observe(case, trial)

    def _on_release(self, version: str, runner: Runner, case: Case, trial: Trial) -> Observation:
        key, seen = self._look_up(case, [identity_of(trial), version], trial.seconds)
        if seen is None:
            self.require_budget()
            run = runner.run(case, trial)
            expected = self.record(case) if trial.compare and run.seen.ran_through else None
            seen = self._store(key, self._compared(case, trial, run, expected) if expected else run.seen)
        return seen

    def weigh(self, case: Case, results: Results, how: Weighing, target: Target | None = None) -> list[Difference]:
        """The allowances of the suspicious outputs. `target` is what gave them, unless the reference did."""
        lowered = self.lowered_precision(target, case.folder) if target else None
        on_cpu = self._evaluator(is_onnx_reference=False)
        calculators = Calculators(
            partial(self._calculate, self._backends.reference or on_cpu, self.rules.reference_seconds),
            self.on_onnx_reference,
        )
        return weigh(case, results, lowered, calculators, how)

    def _evaluator(self, *, is_onnx_reference: bool) -> Reference | None:
        return next((each.reference for each in self.evaluators if each.is_onnx_reference == is_onnx_reference), None)

    @staticmethod
    def _calculate(reference: Reference | None, seconds: float, case: Case) -> list[Feeds] | None:
        return (reference.run(case, seconds, keep_outputs=True).outputs or None) if reference else None

    def lowered_precision(self, target: Target, folder: Path) -> Precision | None:
        """What the target computes float32 in, if that is less. It is measured once for each set of options."""
        if target.provider == CPU or not self.sees_inside:
            return None
        case = gauge(folder)
        plain = replace(target, optimization_level="all", disabled_optimizers=(), free_dimensions={})
        key = key_of_question(case, ["precision", identity_of(plain)])
        if (entry := self._journal.get(key)) is None:
            with self.beyond_budget():
                outputs = self.record_on_target(case, plain, self.rules.full_seconds)
            measured = read_gauge(outputs[0]) if outputs else None
            self._journal.put(key, entry := {"precision": measured.name if measured else None})
        elif key not in self._asked:
            self._replayed += 1
        self._asked.add(key)
        return BY_NAME.get(entry["precision"])

    def _run(self, case: Case, trial: Trial) -> Run:
        if self._asked:  # the first trial runs whatever the limits are
            self.require_budget()
        self._stopwatch.note_run(case.node_count)
        run = self._runner.run(case, trial)
        self.losses.note(trial.target, run.seen.failure)
        return run

    def record_on_target(self, case: Case, target: Target, seconds: float) -> list[Feeds] | None:
        return self._run(case, Trial(target, seconds, compare=True)).outputs or None

    def uses_provider(self, case: Case, target: Target) -> bool:
        """False if the provider leaves every node to the CPU provider, in which case a pass means nothing."""
        return not self.placement(case, target).is_all_on_cpu

    def placement(self, case: Case, target: Target) -> LogFacts:
        """What the log says of a session that has a choice of providers. Empty for any other."""
        if not self.can_tell_placement(target):
            return LogFacts()
        return self.observe(case, Trial(target, self.rules.full_seconds, create_only=True, log=True)).facts

    def placed(self, case: Case, target: Target) -> Placed:
        """The same, matched with the nodes of the case. Only `target.keeping_names()` is sure to match them all."""
        named = with_telling_names(case).with_runs([])
        return read_placement(named, self.placement(named, target))

    def can_tell_placement(self, target: Target) -> bool:
        return target.provider != CPU and self.sees_inside

    def require_fair_limit(self, target: Target) -> None:
        self._runner.require_fair_limit(target, self.rules.full_seconds)

    def expect_new_processes(self, count: int) -> None:
        self._runner.expect(count)

    # The references

    def on_reference(
        self, case: Case, seconds: float | None = None, *, create_only: bool = False, keep_outputs: bool = False
    ) -> Observation:
        """With `keep_outputs`, a `record` of the same case that follows costs nothing."""
        assert self._backends.reference
        seconds = seconds or self.rules.reference_seconds
        key, seen = self._look_up(case, ["reference", create_only], seconds)
        if seen is None:
            tried = case.with_runs([]) if create_only else case
            seen = self._store(key, self._ask(self._backends.reference, tried, seconds, keep_outputs=keep_outputs).seen)
        return seen

    def record(self, case: Case, seconds: float | None = None) -> list[Feeds] | None:
        """The outputs that each run should give. None if the reference fails, or if there is none."""
        if case.answers:
            return list(case.answers.runs)
        if (reference := self._backends.reference or self._backends.recorder) is None:
            return None
        if known := self._recordings.outputs_of(case):
            return known
        return self._ask(reference, case, seconds or self.rules.reference_seconds, keep_outputs=True).outputs or None

    def reference_repeats_itself(self, case: Case) -> bool:
        """Whether a new process gives the same outputs. Outside an operator's domain they can be leftover memory."""
        assert self._backends.reference
        first = self.record(case)
        again = self._backends.reference.run(case, self.rules.reference_seconds, keep_outputs=True, fresh=True).outputs
        return bool(first and again and not suspicious().worst(self.differences(case, again, first)))

    def _ask(self, reference: Reference, case: Case, seconds: float, *, keep_outputs: bool) -> Run:
        if run := self._recordings.run_of(case):
            return run
        run = reference.run(case, seconds, keep_outputs=keep_outputs)
        if keep_outputs and not run.seen.hung:
            self._recordings.add(case, run)
        return run

    def _is_recorded(self, case: Case) -> bool:
        return bool(self._recordings.run_of(case) or self._recordings.outputs_of(case))

    def second_opinion(self, case: Case, seconds: float | None = None) -> list[Feeds] | None:
        """The outputs of onnx.reference, if it can run the case and is not the reference already."""
        if (other := self._backends.second_opinion) is None:
            return None
        return other.run(case, seconds or self.rules.reference_seconds, keep_outputs=True).outputs or None

    def on_cpu_provider(self, case: Case) -> list[Feeds] | None:
        """The outputs of the unoptimized CPU provider, even if that is not the reference."""
        return self._calculate(self._evaluator(is_onnx_reference=False), self.rules.reference_seconds, case)

    def on_onnx_reference(self, case: Case) -> list[Feeds] | None:
        """The outputs of onnx.reference, even if that is the reference."""
        return self._calculate(self._evaluator(is_onnx_reference=True), SECONDS_FOR_ONE_NODE, case)

    def on_newer_cpu_providers(self, case: Case) -> Iterator[tuple[str, list[Feeds] | None]]:
        """The same on each later release than the reference's that is installed, the newest first."""
        for version, reference in self._backends.newer_references():
            yield version, self._calculate(reference, self.rules.reference_seconds, case)

    def expect_second_opinion(self) -> None:
        if self._backends.second_opinion:
            self._backends.second_opinion.expect()

    def value_source(self, target: Target, seconds: float, reference_seconds: float | None) -> "ValueSource":
        """What gives the values at a cut: a reference if there is any, else the target itself."""
        if self._backends.reference or self._backends.recorder:
            return lambda case: self.record(case, reference_seconds)
        return lambda case: self.record_on_target(case, target, seconds)

    def differences(self, case: Case, got: Sequence[Feeds], want: Sequence[Feeds]) -> list[Difference]:
        return differences_between(case, got, want, self.rules.tolerance, self._known_differences)

    # The journal

    def _look_up(self, case: Case, how: object, seconds: float) -> tuple[str, Observation | None]:
        """The key of a question, and its answer if that is known.

        The time limit is not part of the key, since a run that ended would end the same under any limit. But a hang
        says only that the run outlasted the time that it was given, so under a longer limit it is a new question.
        """
        key = key_of_question(case, how)
        seen = self._stored(key)
        if seen and seen.hung and seen.seconds < seconds:
            key = key_of_question(case, [how, seconds])
            seen = self._stored(key)
        return key, seen

    def _stored(self, key: str) -> Observation | None:
        entry = self._journal.get(key)
        return None if entry is None else msgspec.convert(entry, Observation)

    def _store(self, key: str, seen: Observation) -> Observation:
        self._journal.put(key, asdict(seen))
        return seen

    # The budget and the counts

    def require_budget(self) -> None:
        """Raises `BudgetSpentError` past the user's limits, as any trial does. For long work that needs no trial."""
        if self.is_spent and not self._is_beyond_budget:
            raise BudgetSpentError

    @contextlib.contextmanager
    def beyond_budget(self) -> Iterator[None]:
        """For the work that a result cannot do without, such as confirming the repro."""
        before, self._is_beyond_budget = self._is_beyond_budget, True
        try:
            yield
        finally:
            self._is_beyond_budget = before

    @contextlib.contextmanager
    def within_share(self, share: float) -> Iterator[None]:
        """For work that must leave the rest of the budget to what follows."""
        whole, self._budget = self._budget, self._budget.part(share, self.count)
        try:
            yield
        finally:
            self._budget = whole

    @property
    def is_spent(self) -> bool:
        return self._budget.is_spent_after(self.count)

    @property
    def count(self) -> int:
        """Every run on the target, those before a resume included."""
        return self._runner.runs + self._replayed

    def counts(self) -> Counts:
        return self._stopwatch.read(self.count)

    @property
    def phase(self) -> str:
        return self._stopwatch.phase

    def begin(self, phase: str) -> None:
        if phase != self._stopwatch.phase:
            self._stopwatch.switch(phase, self.count)
            self._listener.phase(phase)

    def show_progress(self, nodes_left: int | None = None) -> None:
        self._nodes_left = nodes_left or self._nodes_left
        self._listener.advance(self._nodes_left, self.count)

    def show_parts(self, done: int, in_all: int) -> None:
        self._listener.parts(done, in_all)

    def announce(self, text: str) -> None:
        self._listener.hunting(text)

    def notice(self, text: str) -> None:
        self._listener.notice(text)


ValueSource = Callable[[Case], list[Feeds] | None]


def _is_large(case: Case) -> bool:
    return case.node_count >= FEWEST_NODES_RUN_BESIDE or case.data_bytes >= FEWEST_BYTES_RUN_BESIDE
