"""Judges whether a candidate fails as the original did."""

import logging
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from bisect_ort.failure.compare import as_failure
from bisect_ort.failure.failure import Failure, Stage
from bisect_ort.failure.signature import Signature, signature_in
from bisect_ort.failure.thresholds import Threshold, Weighing
from bisect_ort.graph.case import Case, Feeds
from bisect_ort.runtime.target import Target
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.runner import Observation, Trial
from bisect_ort.trials.verdict import Verdict

ValueSource = Callable[[Case], list[Feeds] | None]
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Flakiness:
    """How often a failure showed, and the number of tries that each trial therefore gets."""

    failures: int
    attempts: int
    tries: int


@dataclass(frozen=True)
class Oracle:
    """The definition of one failure: what it looks like, and how to run a case so that it shows.

    An oracle never changes. A step that learns more about the failure returns a new one.
    """

    target: Target
    signature: Signature
    seconds: float  # the time limit of each trial
    threshold: Threshold | None = None  # for a mismatch
    pattern: str | None = None  # --match, which replaces the signature
    reference_reaches: Stage | None = None  # the last stage that the reference got through on the original
    reference_seconds: float | None = None  # a shorter limit for the reference, where that may hang too
    rechecks_reference: bool = False  # each expected output is recorded twice
    tries: int = 1
    isolated: bool = False  # one process for each trial
    flakiness: Flakiness | None = None
    is_refused_at_once: bool = False  # a lack of memory that is only one absurd allocation, which does no harm
    compared_with: str = "the reference"  # as a message calls it

    @property
    def is_costly(self) -> bool:
        """Whether each failure takes long or harms the machine."""
        return self.signature.kind in ("hang", "device_lost", "memory") and not self.is_refused_at_once

    @property
    def has_expected_outputs(self) -> bool:
        return self.reference_reaches == "run" or self.threshold is not None

    def trial(self, attempt: int = 0) -> Trial:
        """Returns the trial in which the failure shows."""
        return Trial(
            self.target,
            self.seconds,
            compare=self.threshold is not None,
            create_only=self.signature.stage == "create" and not self.pattern,
            fresh=self.isolated,
            attempt=attempt,
            weighing=self.threshold.weighing if self.threshold else None,
            must_take=self.signature.left_operator,
        )

    def weighing(self, how: Weighing) -> "Oracle":
        """Returns an oracle that runs cases in the same way, and looks for any error that rounding cannot explain."""
        return replace(self, threshold=Threshold(weighing=how, counts_undefined=True))

    def failure_in(self, seen: Observation) -> Failure | None:
        """Returns the failure of a run. A difference counts as one if it meets the threshold."""
        worst = self.threshold.worst(seen.differences) if self.threshold else None
        return as_failure(worst, self.compared_with) if worst else seen.failure

    def verdict_on(self, case: Case, seen: Observation) -> Verdict:
        """Says whether a run of the case showed this failure, another one, or none."""
        failure = self.failure_in(seen)
        if failure is None:
            is_unjudged = seen.obstacle or (self.threshold and seen.differences is None)
            return Verdict.INVALID if is_unjudged else Verdict.PASS
        if self.threshold:  # it has already chosen among the sorts of difference
            is_same = failure.kind == "mismatch"
        elif self.target.threads:  # a race fails in any way, by chance
            is_same = seen.failed_in_threads(case)
        else:
            is_same = self.recognizes(failure, signature_in(case, failure))
        return Verdict.SAME if is_same else Verdict.OTHER

    def recognizes(self, failure: Failure, signature: Signature) -> bool:
        """Whether a slice or a whole model fails in this way. Unrelated faults can, so it may have another fault."""
        if self.target.threads:
            return True
        if self.pattern:
            return failure.kind != "mismatch" and bool(re.search(self.pattern, failure.message))
        return self.signature.matches(signature)

    def signature_to_report(self, case: Case, failure: Failure) -> Signature:
        """Returns the signature of a repro's failure. That of a race must not depend on how it happened to show."""
        return self.signature if self.target.threads else signature_in(case, failure)

    def try_case(self, harness: Harness, case: Case, trial: Trial | None = None) -> tuple[Verdict, Observation]:
        """Runs the case on the target until it fails or the tries are used up, since a failure can be flaky."""
        before = harness.progress.trial_count
        for attempt in range(self.tries):
            seen = harness.trials.observe(case, replace(trial or self.trial(), attempt=attempt))
            if (verdict := self.verdict_on(case, seen)) is not Verdict.PASS:
                break
        if harness.progress.trial_count > before:  # a question that was asked before has its lines already
            _log.info("  Verdict: %s.", verdict.value)
        if verdict is Verdict.SAME:
            is_disputed = self.threshold is not None or self.reference_reaches != "run"
            harness.hints.expect_diagnosis(with_second_opinion=is_disputed and harness.reference.exists)
        return verdict, seen

    def shows_in(self, harness: Harness, case: Case) -> bool:
        return self.try_case(harness, case)[0] is Verdict.SAME

    def judge(self, harness: Harness, case: Case) -> Verdict:
        """Returns the verdict on a slice or an edit. Its failure counts only if the reference accepts it."""
        verdict, _ = self.try_case(harness, case)
        if verdict is Verdict.SAME and not self.reference_accepts(harness, case):
            _log.info("  That does not count: the reference cannot run the case, or does not repeat its outputs.")
            return Verdict.INVALID
        return verdict

    def expect(self, harness: Harness, cases: Iterable[Case]) -> None:
        """Lets the cases that may be judged after the next one run ahead, unless each failure is costly."""
        if not (self.is_costly or self.isolated or self.signature.left_operator or self.target.threads):
            harness.trials.expect(cases, self.trial())

    def reference_accepts(self, harness: Harness, case: Case) -> bool:
        """Whether the reference gets as far with the case as it did with the original.

        A badly cut slice can give the very message that is being looked for, but then the reference fails too.
        """
        if self.threshold:
            return not self.rechecks_reference or harness.reference.repeats_itself(case)
        if self.reference_reaches is None:
            return True
        create_only = self.reference_reaches == "create"
        return harness.reference.observe(case, self.reference_seconds, create_only=create_only).ran_through

    def value_source(self, harness: Harness) -> ValueSource:
        """Returns what gives the values at a cut: a reference if there is any, else the target itself."""
        if harness.reference.can_record:
            return lambda case: harness.reference.record(case, self.reference_seconds)
        return lambda case: harness.trials.record(case, self.target, self.seconds)
