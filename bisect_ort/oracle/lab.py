"""Runs each distinct trial once, journals it, and keeps the accounts of trials and time."""

import contextlib
import hashlib
import json
import math
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from bisect_ort.findings import Difference, Failure, Phase
from bisect_ort.graph.case import Case, Feeds
from bisect_ort.oracle.bench import Bench, Ran
from bisect_ort.oracle.compare import Bar, Tolerance, compare, is_quantized_model, sample_pairs
from bisect_ort.oracle.journal import Journal
from bisect_ort.oracle.verdict import BudgetSpentError
from bisect_ort.progress import Listener
from bisect_ort.runtime.ort_log import LogFacts, read_log
from bisect_ort.runtime.target import Target


@dataclass(frozen=True)
class Trial:
    target: Target
    compare: bool = False
    create_only: bool = False
    fresh: bool = False  # in a new process
    log: bool = False
    plot: bool = False
    attempt: int = 0  # makes a repetition a trial of its own


@dataclass(frozen=True)
class Observation:
    failure: Failure | None
    obstacle: str | None
    seconds: float
    peak_memory: int
    differences: list[Difference] | None = None  # None: not compared
    facts: LogFacts = field(default_factory=LogFacts)
    pairs: list[list[float]] = field(default_factory=list)

    @property
    def ran_through(self) -> bool:
        return not self.failure and not self.obstacle

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Observation":
        parts: dict[str, Any] = {
            "failure": data["failure"] and Failure(**data["failure"]),
            "differences": data["differences"] and [Difference(**each) for each in data["differences"]],
            "facts": LogFacts(**data["facts"]),
        }
        return cls(**data | parts)


class Lab:
    def __init__(self, bench: Bench, target: Target, journal: Journal, listener: Listener, started: float) -> None:
        self.bench = bench
        self.target = target
        self.listener = listener
        self.seconds = self.reference_seconds = math.inf
        self.tolerance: Tolerance | None = None
        self.deadline = self.max_trials = math.inf
        self.phases: dict[str, Phase] = defaultdict(Phase)
        self.history: list[tuple[int, int]] = []
        self._journal = journal
        self._seen: set[str] = set()
        self._replayed = 0
        self._is_limited = False
        self._phase, self._phase_start = "load", (0, started)
        self._last_reference: tuple[str, Ran] | None = None

    @property
    def has_reference(self) -> bool:
        return self.bench.runtimes.reference is not None

    @property
    def trials(self) -> int:
        """Every run on the target, those before a resume included."""
        return self.bench.target_runs + self._replayed

    def begin(self, phase: str) -> None:
        self.settle_accounts()
        if phase != self._phase:
            self._phase = phase
            self.listener.phase(phase)

    def settle_accounts(self) -> None:
        (trials, started), self._phase_start = self._phase_start, (self.trials, time.monotonic())
        account = self.phases[self._phase]
        account.trials += self.trials - trials
        account.seconds = round(account.seconds + time.monotonic() - started, 3)

    def note_progress(self, nodes: int | None = None) -> None:
        if nodes is not None:
            self.history.append((self.trials, nodes))
        self.listener.advance(self.history[-1][1] if self.history else 0, self.trials)

    @contextlib.contextmanager
    def limited(self) -> Iterator[None]:
        """Within this, a trial past the user's limits raises `BudgetSpentError`."""
        before, self._is_limited = self._is_limited, True
        try:
            yield
        finally:
            self._is_limited = before

    @property
    def is_spent(self) -> bool:
        """One trial is kept back for confirming the repro."""
        return self.trials + 1 >= self.max_trials or time.monotonic() > self.deadline

    def close(self) -> None:
        self._journal.close()

    def _charge(self) -> None:
        if self._is_limited and self.is_spent:
            raise BudgetSpentError

    def observe(self, case: Case, trial: Trial) -> Observation:
        trial = replace(trial, compare=trial.compare and self.has_reference and not self.bench.command)
        key = _key(case, asdict(trial))
        if (stored := self._journal.get(key)) is None:
            self._charge()
            stored = asdict(self._try(case, trial))
            self._journal.put(key, stored)
        elif key not in self._seen:
            self._replayed += 1
        self._seen.add(key)
        self.note_progress()
        return Observation.from_json(stored)

    def _try(self, case: Case, trial: Trial) -> Observation:
        tried = case.with_runs([]) if trial.create_only and not self.bench.command else case
        ran = self.bench.on_target(
            tried, trial.target, self.seconds, fresh=trial.fresh, keep=trial.compare, log=trial.log
        )
        seen = Observation(ran.failure, ran.obstacle, ran.seconds, ran.peak_memory, facts=read_log(ran.log))
        if not (trial.compare and seen.ran_through) or (expected := self.record(case)) is None:
            return seen
        differences = self.differences(case, ran.outputs, expected)
        worst = Bar().worst(differences) if trial.plot else None
        pairs = worst and sample_pairs(*(side[worst.run][worst.output].load() for side in (ran.outputs, expected)))
        return replace(seen, differences=differences, pairs=pairs or [])

    def differences(self, case: Case, got: list[Feeds], want: list[Feeds]) -> list[Difference]:
        unequal = [
            (name, run, ours[name], feed)
            for run, (ours, theirs) in enumerate(zip(got, want, strict=True))
            for name, feed in theirs.items()
            if name in ours and ours[name].digest != feed.digest
        ]
        is_quantized = bool(unequal) and is_quantized_model(case.model)
        return [
            difference
            for name, run, ours, theirs in unequal
            for difference in compare(name, run, ours.load(), theirs.load(), self.tolerance, is_quantized)
        ]

    def on_reference(self, case: Case, *, create_only: bool = False) -> Observation:
        key = _key(case, ["reference", create_only])
        if (stored := self._journal.get(key)) is None:
            ran = self._run_reference(case.with_runs([]) if create_only else case, keep=False)
            stored = asdict(Observation(ran.failure, ran.obstacle, ran.seconds, ran.peak_memory))
            self._journal.put(key, stored)
        return Observation.from_json(stored)

    def _run_reference(self, case: Case, *, keep: bool) -> Ran:
        if self._last_reference and self._last_reference[0] == case.digest:
            return self._last_reference[1]
        ran = self.bench.on_reference(case, self.target, self.reference_seconds, keep=keep)
        if keep:
            self._last_reference = case.digest, ran
        return ran

    def record(self, case: Case) -> list[Feeds] | None:
        """The outputs of each run on the reference, or on the target if there is none."""
        if not self.has_reference and not self.bench.command:
            return self.record_on_target(case)
        return self._run_reference(case, keep=True).outputs or None

    def record_on_target(self, case: Case) -> list[Feeds] | None:
        self._charge()
        return self.bench.on_target(case, self.target, self.seconds, keep=True).outputs or None

    def record_on_onnx(self, case: Case) -> list[Feeds] | None:
        pool = self.bench.runtimes.onnx
        return self.bench.on_reference(case, self.target, self.reference_seconds, keep=True, pool=pool).outputs or None


def _key(case: Case, how: object) -> str:
    return hashlib.sha256((case.digest + json.dumps(how, sort_keys=True)).encode()).hexdigest()[:32]
