"""Asks the reference, and further evaluators, what a case should give."""

import contextlib
import logging
from collections.abc import Iterable, Iterator

from bisect_ort.failure.compare import differences_between
from bisect_ort.failure.thresholds import suspicious
from bisect_ort.graph.case import Case, Feeds
from bisect_ort.trials.memo import Memo, key_of_question
from bisect_ort.trials.recordings import Recordings
from bisect_ort.trials.rules import Rules
from bisect_ort.trials.runner import Backends, Observation, Reference, Run
from bisect_ort.trials.trial_log import describe_case, outcome_of

SECONDS_FOR_ONE_NODE = 10  # on onnx.reference
_log = logging.getLogger(__name__)


class CachedReference:
    """The reference that the user chose. Its verdicts are journaled, and its latest outputs are kept."""

    def __init__(self, backends: Backends, rules: Rules, memo: Memo) -> None:
        self.exists = backends.reference is not None
        self.can_record = self.exists or backends.recorder is not None
        self._backends, self._rules, self._memo = backends, rules, memo
        self._recordings = Recordings()

    def observe(
        self, case: Case, seconds: float | None = None, *, create_only: bool = False, keep_outputs: bool = False
    ) -> Observation:
        """Returns whether the reference runs the case. With `keep_outputs`, a `record` that follows costs nothing."""
        assert self._backends.reference
        seconds = seconds or self._rules.reference_seconds
        key, seen = self._memo.look_up(case, ["reference", create_only], seconds)
        if seen is None:
            tried = case.with_runs([]) if create_only else case
            seen = self._recordings.passing_session_of(tried)
            seen = seen or self._run(self._backends.reference, tried, seconds, keep_outputs=keep_outputs).seen
            self._memo.store(key, seen)
            if not seen.ran_through:
                _log.info("  On the reference: %s -> %s", describe_case(case), outcome_of(seen))
        return seen

    def record(self, case: Case, seconds: float | None = None) -> list[Feeds] | None:
        """Returns the outputs that each run should give, or None if the reference fails or there is none."""
        if case.answers:
            return list(case.answers.runs)
        if (reference := self._backends.reference or self._backends.recorder) is None:
            return None
        if known := self._recordings.outputs_of(case):
            return known
        missing, seconds = self._recordings.missing_of(case), seconds or self._rules.reference_seconds
        outputs = self._run(reference, missing, seconds, keep_outputs=True).outputs or None
        return outputs if missing is case or outputs is None else self._recordings.outputs_of(case)

    def accepts_each(self, case: Case) -> list[bool]:
        """Returns for each run whether the reference gets through it, and keeps the outputs of those that it does.

        They share one session. Only if that crashes or hangs does each get its own.
        """
        assert self._backends.reference
        key, seconds = key_of_question(case, "accepts each"), self._rules.full_seconds
        if (accepted := self._memo.journal.get(key)) is None:
            run = self._backends.reference.run(case, seconds, keep_outputs=True, skips_errors=True)
            self._recordings.add(case, run)
            if run.seen.ran_through:
                accepted = [number not in run.seen.skipped_runs for number in range(len(case.runs))]
            else:
                alone = (case.with_runs([feeds]) for feeds in case.runs)
                accepted = [self.observe(each, seconds, keep_outputs=True).ran_through for each in alone]
            self._memo.journal.put(key, accepted)
        return list(accepted)

    def not_recorded(self, case: Case) -> Case | None:
        """Returns what `record` would have to run for this case, or None if nothing."""
        if case.answers or self._recordings.outputs_of(case):
            return None
        missing = self._recordings.missing_of(case)
        return None if self._recordings.run_of(missing) else missing

    @contextlib.contextmanager
    def holding(self, cases: Iterable[Case]) -> Iterator[None]:
        """Keeps the outputs of these whole models within the block, in which any number of their parts may be run."""
        before = self._recordings.held
        self._recordings.held = {*before, *(case.serialized for case in cases)}
        try:
            yield
        finally:
            self._recordings.held = before

    def repeats_itself(self, case: Case) -> bool:
        """Whether a new process gives the same outputs. Outside an operator's domain they can be leftover memory."""
        assert self._backends.reference
        first = self.record(case)
        again = self._backends.reference.run(case, self._rules.reference_seconds, keep_outputs=True, fresh=True).outputs
        if not (first and again):
            return False
        return not suspicious().worst(differences_between(case, again, first, self._rules.tolerance, {}))

    def _run(self, reference: Reference, case: Case, seconds: float, *, keep_outputs: bool) -> Run:
        if run := self._recordings.run_of(case):
            return run
        run = reference.run(case, seconds, keep_outputs=keep_outputs)
        if keep_outputs and not run.seen.hung:
            self._recordings.add(case, run)
        return run


class Evaluators:
    """The CPU provider and onnx.reference, whichever of them is the reference. Each method returns a case's outputs.

    They prove changes, and settle which side of a wrong result is right. None stands for a case that cannot be run.
    """

    def __init__(self, backends: Backends, rules: Rules) -> None:
        self.by_trust = backends.evaluators  # the most trusted first
        self.has_second_opinion = backends.second_opinion is not None
        self._backends, self._seconds = backends, rules.reference_seconds

    def second_opinion(self, case: Case, seconds: float | None = None) -> list[Feeds] | None:
        """Asks onnx.reference, unless that is the reference already."""
        return _outputs(self._backends.second_opinion, case, seconds or self._seconds)

    def on_reference_or_cpu(self, case: Case) -> list[Feeds] | None:
        """Asks the reference without keeping the outputs, or the CPU provider if there is no reference."""
        return _outputs(self._backends.reference or self._evaluator(is_onnx_reference=False), case, self._seconds)

    def on_cpu_provider(self, case: Case) -> list[Feeds] | None:
        """Asks the unoptimized CPU provider."""
        return _outputs(self._evaluator(is_onnx_reference=False), case, self._seconds)

    def on_onnx_reference(self, case: Case) -> list[Feeds] | None:
        """Asks onnx.reference, which is slow, so it gets only the time for a single node."""
        return _outputs(self._evaluator(is_onnx_reference=True), case, SECONDS_FOR_ONE_NODE)

    def on_newer_cpu_providers(self, case: Case) -> Iterator[tuple[str, list[Feeds] | None]]:
        """Asks the CPU provider of each installed release that is later than the reference's, the newest first."""
        for version, reference in self._backends.newer_references():
            yield version, _outputs(reference, case, self._seconds)

    def _evaluator(self, *, is_onnx_reference: bool) -> Reference | None:
        return next((each.reference for each in self.by_trust if each.is_onnx_reference == is_onnx_reference), None)


def _outputs(reference: Reference | None, case: Case, seconds: float) -> list[Feeds] | None:
    return (reference.run(case, seconds, keep_outputs=True).outputs or None) if reference else None
