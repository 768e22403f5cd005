"""Decides which sets of inputs share a session. With a large model, making one takes far longer than a run.

While sessions are quick, each set also gets one of its own. Otherwise that is opened only to explain a failure.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from bisect_ort.examine.expectation import Expectation
from bisect_ort.examine.numerics.suspicions import WORTH_ANOTHER_LOOK
from bisect_ort.examine.reproduce import SLOW_SECONDS, Attempts
from bisect_ort.examine.sameness import record_original
from bisect_ort.facts.covered import InputSet
from bisect_ort.facts.subject import Subject
from bisect_ort.failure.thresholds import Threshold, suspicious
from bisect_ort.graph.case import Case
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.runner import Trial
from bisect_ort.trials.shown import Shown


@dataclass(frozen=True)
class Turn:
    """A set of inputs, and what a shared session has shown of it: of its runs, and then of those twice over."""

    inputs: InputSet
    shown: Sequence[Shown] = ()


class Sessions:
    """Runs the sets of inputs of one examination in shared sessions, and gives each set its part of the result."""

    def __init__(self, harness: Harness, subject: Subject, expected: Expectation, whole: Case | None = None) -> None:
        """`whole` is run in place of the subject's own model, if it is given."""
        self._whole = whole or subject.untouched
        self._harness, self._subject, self._expected = harness, subject, expected
        self._attempts = Attempts.for_set(expected, is_first=True)
        self.first: Shown | None = None  # the latest session that began with the first set and ran through
        self.of_all: Shown | None = None  # the session in which all sets ran in turn

    def turns(self, sets: Iterator[InputSet]) -> Iterator[Turn]:
        """Yields the sets in their order. The later ones are made, and run, only when the caller asks for them."""
        first = next(sets)
        if not self._can_share or self._has_had_its_own(first):
            yield from map(Turn, itertools.chain([first], sets))
            return
        may_repeat = self._attempts.is_repeated and len(first.runs) == 1
        if self._expected.cured:  # a remedy is expected to pass, so it gets all sets at once
            yield from self._together([first, *sets], repeats_first=may_repeat)
            return
        yield from self._together([first], repeats_first=may_repeat)
        is_quick = self.first is None or self.first.is_quick
        yield from map(Turn, sets) if is_quick else self._after_the_first(first, list(sets))

    def _after_the_first(self, first: InputSet, later: Sequence[InputSet]) -> Iterator[Turn]:
        """Runs the later sets in a second session. The first is run again, so that all have run in turn."""
        if later:
            self.of_all = self._run([first, *later], is_first=False)
            yield from self._later_turns(self.of_all, later)

    @property
    def _can_share(self) -> bool:
        """Whether one session can stand for several. A flaky fault needs all its tries, and others a new process."""
        harness, attempts = self._harness, self._attempts
        is_plain = not (self._expected.original or self._subject.script or harness.rules.tries)
        return is_plain and harness.trials.can.outputs and attempts.required == 1 and attempts.new_processes != "each"

    def _has_had_its_own(self, inputs: InputSet) -> bool:
        """Whether the journal has a first session with only these inputs. Earlier releases have written such ones."""
        trial = Trial(self._subject.target, self._harness.rules.full_seconds, compare=True, fresh=True)
        return self._harness.trials.is_left_from_before(self._whole.with_runs(inputs.runs), trial)

    def _together(self, sets: Sequence[InputSet], *, repeats_first: bool) -> Iterator[Turn]:
        """Runs the sets in one session. If a later one fails, those before it get another, which has their outputs."""
        first, later = sets[0], sets[1:]
        session = self._run(sets, repeats_first=repeats_first)
        seen, once, own = session.seen, len(first.runs), len(first.runs) * (1 + repeats_first)
        if len(session.case.runs) < own + len(later):  # it is so slow that the caller may well do without the rest
            yield Turn(first, [session])
            yield from self._after_the_first(first, later)
            return
        self.of_all = self.of_all or (session if later else None)
        if seen.failure:
            at = 0 if seen.failure.stage == "create" else seen.failed_run
            if not later or (at is not None and at < own):
                yield Turn(first, [session.of_runs(range(once if at is not None and at < once else own))])
                yield from map(Turn, later)
                return
            ends = itertools.accumulate((len(each.runs) for each in later[:-1]), initial=own)
            passed = max(1, sum(end <= (at or 0) for end in ends))
            yield from self._together(sets[:passed], repeats_first=repeats_first)
            yield from map(Turn, sets[passed:])
        elif later and seen.differences is None:  # the reference may fail on only some of them
            yield from self._together([first], repeats_first=repeats_first)
            yield from map(Turn, later)
        else:
            yield Turn(first, [session.of_runs(range(count)) for count in dict.fromkeys([once, own])])
            yield from self._later_turns(session, later)

    def _later_turns(self, session: Shown, later: Sequence[InputSet]) -> Iterator[Turn]:
        """Yields the sets at the end of a session. One that is much further off than the first gets its own.

        That tells a fault on these inputs from one that the runs before them have caused.
        """
        start = len(session.case.runs) - sum(len(each.runs) for each in later)
        of_the_first = Threshold().worst(session.of_runs(range(start)).seen.differences)
        usual = of_the_first.relative if of_the_first else 0
        is_worth_their_own = session.is_quick and not self._expected.needs_only_a_verdict
        is_usable = session.seen.differences is not None and not is_worth_their_own
        for inputs in later:
            own = session.of_runs(range(start, start := start + len(inputs.runs)))
            yield Turn(inputs, [own] if is_usable and self._error_of(own) <= WORTH_ANOTHER_LOOK * usual else [])

    def _error_of(self, shown: Shown) -> float:
        worst = suspicious(self._harness.rules.tolerance).worst(shown.seen.differences)
        return worst.relative if worst else 0

    def _run(self, sets: Sequence[InputSet], *, repeats_first: bool = False, is_first: bool = True) -> Shown:
        """Makes one session. The first also has ONNX Runtime's log, so that the placement needs none of its own."""
        harness, subject, expected = self._harness, self._subject, self._expected
        runs = [run for inputs in [*sets[:repeats_first], *sets] for run in inputs.runs]
        case = self._whole.with_runs(runs)
        if not expected.is_verdict_enough:
            harness.progress.begin("reproduce")
            harness.progress.show(case.node_count)
        trial = Trial(subject.target, harness.rules.full_seconds, compare=True, has_limit_per_run=True)
        if is_first:
            can_log = harness.trials.can_tell_placement(subject.target) and self._whole is subject.untouched
            trial = replace(trial, fresh=self._attempts.is_in_new_process(0), log=can_log)
            if len(sets[0].runs) == 1 and not self._attempts.needs_second_run:
                trial = replace(trial, stop_if_slower_than=SLOW_SECONDS)
        shown = harness.trials.show(case, trial)
        self.first = shown if shown.seen.ran_through else self.first
        if shown.seen.differences is not None and sets[1:]:
            record_original(harness, expected, shown.case.runs)
        return shown
