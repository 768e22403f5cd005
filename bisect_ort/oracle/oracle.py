"""Judges whether a candidate fails as the original did."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from bisect_ort.findings import Failure, Flakiness, Signature
from bisect_ort.graph.case import Case
from bisect_ort.graph.walk import all_nodes, value_names
from bisect_ort.oracle.compare import Bar, describe
from bisect_ort.oracle.lab import Lab, Observation, Trial
from bisect_ort.oracle.signature import signature_of
from bisect_ort.oracle.verdict import Verdict
from bisect_ort.runtime.target import Target

MISS_CHANCE = 0.001
MAX_TRIES = 60
QUICK_REPEATS, QUICK_SECONDS, NEW_PROCESS_SECONDS = 8, 0.3, 0.2
_REPETITIONS_START = 100_000  # attempt numbers that no search uses


def signature_in(case: Case, failure: Failure) -> Signature:
    if failure.kind != "error":
        return signature_of(failure)
    names = value_names(case.model) | {node.name for node in all_nodes(case.model)}
    return signature_of(failure, names.__contains__)


@dataclass
class Oracle:
    lab: Lab
    target: Target
    signature: Signature
    bar: Bar | None = None  # for a mismatch
    pattern: str | None = None  # replaces the signature
    reference_reaches: Literal["create", "run"] | None = None  # what it got through on the original
    tries: int = 1
    isolated: bool = False  # one process for each trial
    flakiness: Flakiness | None = None

    @property
    def is_costly(self) -> bool:
        return self.signature.kind in ("hang", "device_lost", "memory")

    def trial(self, attempt: int = 0) -> Trial:
        create_only = self.signature.stage == "create" and not self.pattern
        return Trial(self.target, self.bar is not None, create_only, self.isolated, attempt=attempt)

    def failure_in(self, seen: Observation) -> Failure | None:
        worst = self.bar and self.bar.worst(seen.differences or [])
        return Failure("mismatch", "run", describe(worst), sort=worst.sort) if worst else seen.failure

    def verdict_on(self, case: Case, seen: Observation) -> Verdict:
        failure = self.failure_in(seen)
        if failure is None:
            return Verdict.INVALID if seen.obstacle or (self.bar and seen.differences is None) else Verdict.PASS
        if self.pattern and not self.bar:
            is_same = bool(re.search(self.pattern, failure.message))
        else:
            is_same = self.signature.matches(signature_in(case, failure))
        return Verdict.SAME if is_same else Verdict.OTHER

    def persist(self, case: Case, trial: Trial) -> tuple[Verdict, Observation]:
        """A flaky failure gets several chances to show."""
        for attempt in range(self.tries):
            seen = self.lab.observe(case, replace(trial, attempt=attempt))
            if (verdict := self.verdict_on(case, seen)) is not Verdict.PASS:
                break
        return verdict, seen

    def judge(self, case: Case) -> Verdict:
        verdict, _ = self.persist(case, self.trial())
        return Verdict.INVALID if verdict is Verdict.SAME and not self.reference_accepts(case) else verdict

    def reference_accepts(self, case: Case) -> bool:
        """A badly cut slice can give the very message that is being hunted, but then the reference fails too."""
        if self.reference_reaches is None or self.bar:
            return True
        return self.lab.on_reference(case, create_only=self.reference_reaches == "create").ran_through

    @property
    def _attempts(self) -> int:
        return 6 if self.is_costly else 20

    def _repeats(self, case: Case) -> Iterator[bool]:
        for attempt in range(self._attempts):
            yield (
                self.verdict_on(case, self.lab.observe(case, self.trial(_REPETITIONS_START + attempt))) is Verdict.SAME
            )

    def recurs(self, case: Case) -> bool:
        return any(self._repeats(case))

    def fails_steadily(self, case: Case, least: int) -> bool:
        """Repeats `least` times, and a few more while that is quick."""
        spent = 0.0
        for attempt in range(max(least, 0 if self.is_costly else QUICK_REPEATS)):
            if attempt >= least and spent > QUICK_SECONDS:
                break
            seen = self.lab.observe(case, self.trial(_REPETITIONS_START + attempt))
            if self.verdict_on(case, seen) is not Verdict.SAME:
                return False
            spent += seen.seconds + NEW_PROCESS_SECONDS * (self.signature.kind == "crash")
        return True

    def adapt_to_flakiness(self, case: Case, *, fixed_tries: int | None) -> None:
        """Measures how often `case` fails, which it is known to have done once."""
        attempts, failures = self._attempts, sum(self._repeats(case))
        if failures == 0 and not self.isolated:  # some failures show only in a process's first session
            self.isolated = True
            failures = sum(self._repeats(case))
        if failures < attempts:
            # The true rate may be a standard error below the measured one.
            rate = max(failures, 0.5) / attempts
            cautious = max(rate - math.sqrt(rate * (1 - rate) / attempts), rate / 2)
            needed = math.ceil(math.log(MISS_CHANCE) / math.log(1 - cautious))
            self.tries = fixed_tries or min(max(needed, self.tries), MAX_TRIES)
            self.flakiness = Flakiness(failures, attempts, self.tries)
