"""Decides whether a suspicious difference is a fault, drift or randomness."""

import logging
from collections.abc import Set
from dataclasses import dataclass, replace
from functools import cached_property

from bisect_ort.examine.numerics.search import SliceSearch
from bisect_ort.examine.numerics.search_notes import SearchNotes
from bisect_ort.examine.numerics.wrong_slice import WrongSlice, as_wrong_slice
from bisect_ort.facts.covered import InputSet
from bisect_ort.facts.endings import Inconclusive, Passes
from bisect_ort.facts.fault import Keep, Outcome, SearchState, WrongResult, ignore
from bisect_ort.facts.measurements import Mismatch
from bisect_ort.facts.subject import Subject
from bisect_ort.facts.unfinished import Unfinished
from bisect_ort.failure.compare import Difference, as_failure, describe
from bisect_ort.failure.precision import BY_NAME
from bisect_ort.failure.signature import Signature
from bisect_ort.failure.thresholds import Threshold, Weighing, is_gross, onset, past_tolerance, share_of_the_largest
from bisect_ort.graph.case import Case
from bisect_ort.graph.index import Index
from bisect_ort.graph.operators import random_values
from bisect_ort.graph.walk import nodes_in_bodies
from bisect_ort.rounding.allowances import explain
from bisect_ort.trials.flakiness import calibrated, ever_recurs, fails_steadily
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.oracle import Oracle
from bisect_ort.trials.repacking import flat_form, searchable_form
from bisect_ort.trials.runner import Observation
from bisect_ort.trials.shown import Shown
from bisect_ort.trials.verdict import Verdict
from bisect_ort.units import counted, listed

_log = logging.getLogger(__name__)

FLAKINESS_CHECKS = 5
_UNEXPLAINED = "Rounding does not explain the difference, and yet no part of the model could be shown to cause it."


@dataclass(frozen=True)
class Suspicion:
    """A whole model ran, and an output is further from the reference's than rounding in one node would put it."""

    subject: Subject
    inputs: InputSet
    worst: Difference
    shown: Shown
    is_hidden: bool = False  # it is in a value above the outputs, to which the user's tolerance does not apply

    @property
    def whole(self) -> Case:
        return self.shown.case

    @property
    def seen(self) -> Observation:
        return self.shown.seen


def triage(harness: Harness, suspicion: Suspicion, keep: Keep, *, is_verdict_enough: bool) -> Outcome:
    """Returns a fault if some slice is many allowances off on its own, and else a pass or no verdict.

    With `is_verdict_enough`, a fault is neither traced to its onset nor cut down, which would take large trials.
    """
    _log.info("Looking for the cause of a difference. %s", describe(suspicion.worst))
    keep_if_past_tolerance(harness, suspicion, keep)
    if not is_verdict_enough:
        harness.progress.begin("search")
    return _Triage(harness, suspicion, keep, is_verdict_enough=is_verdict_enough).outcome()


def as_drift(harness: Harness, suspicion: Suspicion) -> Passes | None:
    """Returns a pass if rounding explains the whole model's difference, and else None.

    It tries no slices, so it is only for a model whose parts have passed on other inputs.
    """
    return _Triage(harness, suspicion, ignore, is_verdict_enough=True).drift_of_the_whole()


def keep_if_past_tolerance(harness: Harness, suspicion: Suspicion, keep: Keep) -> None:
    """Reports a broken tolerance at once. That fails whatever the search finds, so a limit must not lose it."""
    if harness.rules.tolerance and not suspicion.is_hidden:
        keep(_Triage(harness, suspicion, keep, is_verdict_enough=True).past_tolerance(Mismatch(suspicion.worst), ()))


def _depends_on(index: Index, output: str, values: Set[str]) -> bool:
    """Whether one of the values is computed on the way to the output, in a body too."""
    above = [index.nodes[position] for position in index.ancestors([output])] if values else []
    inner = (each for node in above for each in nodes_in_bodies(node))
    return any(not values.isdisjoint(node.output) for node in (*above, *inner))


class _Triage:
    """The search for the cause of one suspicion: first in the model's parts, and then in the whole."""

    def __init__(self, harness: Harness, suspicion: Suspicion, keep: Keep, *, is_verdict_enough: bool) -> None:
        inferable = replace(suspicion.whole, may_infer=True)  # the reference has run it
        suspicion = replace(suspicion, shown=replace(suspicion.shown, case=inferable))
        self._harness, self._suspicion, self._keep = harness, suspicion, keep
        self._is_verdict_enough = is_verdict_enough
        subject, worst, self._whole = suspicion.subject, suspicion.worst, flat_form(suspicion.whole)
        self._off_target = subject.script.off_target if subject.script else frozenset()
        self._index = Index(self._whole.model.graph)
        self._random_values = random_values(self._index)
        self._is_by_chance = worst.output in self._random_values
        signature, tries = Signature("mismatch", "run", sort=worst.sort), harness.rules.tries or 1
        seconds = harness.rules.seconds_for_slices(suspicion.seen.seconds)
        self._oracle = Oracle(subject.target, signature, seconds, onset(worst), tries=tries)
        self._breaks_tolerance = harness.rules.tolerance is not None and not suspicion.is_hidden
        self._history = [(harness.progress.trial_count, self._whole.node_count)]
        outputs, own = ({value.name for value in case.model.graph.output} for case in (self._whole, subject.case))
        exposed = outputs - own if suspicion.is_hidden else set()
        shown = (each for each in suspicion.seen.differences or () if each.output not in exposed)
        largest = max(shown, key=share_of_the_largest, default=None)
        self._learned = SearchNotes(
            suspicion.seen.peak_memory, suspicion.shown.is_quick, self._note_if_smaller, exposed, largest
        )
        self._is_gone = False  # a plain error has not shown again
        self._worst = worst  # with its allowance, once that has been measured
        self._measured: list[Difference] = []  # of every output, then

    @cached_property
    def _search(self) -> SliceSearch:
        """Preparing it can take a run of the whole model, and a difference that is only weighed needs none."""
        return SliceSearch(self._harness, self._oracle, self._whole, self._learned)

    def outcome(self) -> Outcome:
        wrong_slice = self._in_parts() or (None if self._is_by_chance or self._off_target else self._as_a_whole())
        if wrong_slice:
            return self._fault_of(wrong_slice)
        if self._off_target and not self._is_by_chance and self._measure_whole() and self._is_unexplained:
            return self._fault(self._oracle, self._mismatch(self._worst))  # no slice shows what the stages do wrong
        if self._is_gone:  # it will be reported as unconfirmed, since nothing says that it was rounding
            return self._fault(self._oracle, self._mismatch(self._worst))
        return self._without_a_wrong_slice()

    def drift_of_the_whole(self) -> Passes | None:
        is_settled = self._is_by_chance or self._is_explained_as_shown()
        if not is_settled and (not self._measure_whole() or self._beyond_allowance()):
            return None
        self._log_no_fault()
        return Passes("random" if self._is_by_chance else "drift", self._mismatch(self._worst, is_drift=True))

    def _log_no_fault(self, *, is_open: bool = False) -> None:
        verdict = "comes from random numbers" if self._is_by_chance else "is unexplained" if is_open else "is rounding"
        _log.info("No part of the model is wrong, and the difference %s. %s", verdict, explain(self._worst))

    def _in_parts(self) -> WrongSlice | None:
        """Scans the parts, and returns a wrong slice: the one where the difference starts, if that can be found."""
        if (wrong_slice := self._search.scan(self._off_target)) is None:
            return None
        self._keep(self._fault_of(wrong_slice))
        has_onset = not (self._is_by_chance or self._off_target or self._is_verdict_enough)
        return (self._search.at_onset(wrong_slice) if has_onset else None) or wrong_slice

    def _as_a_whole(self) -> WrongSlice | None:
        """Looks for a fault that no part shows: it may be flaky, need distant nodes, or need the model as stored."""
        if not self._suspicion.shown.is_quick and self._is_explained_as_shown():
            return None
        if not self._measure_whole() and self._shows_in_another_way():
            self._search = SliceSearch(self._harness, self._oracle, self._whole, self._learned)
            if wrong_slice := self._in_parts():
                return wrong_slice
            self._is_gone = not self._measure_whole()
        if self._is_unexplained:  # a part counts as wrong only after more draws and float64, so the whole does too
            self._measure_whole("truth")
        if not self._is_unexplained:
            return None
        if not self._harness.reference.repeats_itself(self._whole):
            self._is_by_chance = True
            return None
        if self._is_verdict_enough:
            return as_wrong_slice(self._harness, self._oracle, self._whole)
        wrong_slice = self._search.at_onset() or self._search.among_distant_nodes()
        if wrong_slice or fails_steadily(self._harness, self._oracle, self._whole, FLAKINESS_CHECKS):
            return wrong_slice
        self._oracle = calibrated(self._harness, self._oracle, self._whole)
        self._search = SliceSearch(self._harness, self._oracle, self._whole, self._learned)
        return self._in_parts() or self._search.among_distant_nodes()

    def _is_explained_as_shown(self) -> bool:
        """Whether rounding explains the very outputs that raised the suspicion. That takes no further session."""
        if (seen := self._harness.trials.weighed(self._suspicion.shown, self._whole)) is None:
            return False
        before = self._worst, self._measured
        self._take_allowance_from(seen)
        if self._worst.allowance and not self._beyond_allowance():
            return True
        self._worst, self._measured = before
        return False

    def _measure_whole(self, how: Weighing = "nudges") -> bool:
        """Runs the whole model again to measure its allowances, and returns whether the difference showed again."""
        script, harness = self._suspicion.subject.script, self._harness
        oracle = replace(self._oracle, seconds=harness.rules.full_seconds)
        trial = replace(oracle.trial(), weighing=how, script=script, fresh=oracle.isolated or script is not None)
        verdict, seen = oracle.try_case(harness, self._suspicion.whole if script else self._whole, trial)
        if verdict is Verdict.SAME or not self._measured:  # a flaky fault is not cleared by a run that lacks it
            self._take_allowance_from(seen)
        return verdict is Verdict.SAME

    def _take_allowance_from(self, seen: Observation) -> None:
        measured = (each for each in seen.differences or () if each.allowance)
        self._measured = [each for each in measured if each.output not in self._random_values]
        own = (each for each in self._measured if (each.output, each.run) == (self._worst.output, self._worst.run))
        self._worst = self._beyond_allowance() or next(own, self._worst)

    def _beyond_allowance(self) -> Difference | None:
        """Returns the worst output that is explained neither by nudges nor by an excused value above it."""
        beyond = list(filter(Threshold(weighing="nudges", counts_undefined=True).is_met_by, self._measured))
        return Threshold().worst(
            each for each in beyond if not _depends_on(self._index, each.output, self._learned.explained)
        )

    @property
    def _is_unexplained(self) -> bool:
        worst = self._beyond_allowance()
        return worst is not None and worst.allowance is not None and worst.allowance.is_measured

    def _shows_in_another_way(self) -> bool:
        """Tries to bring back a difference that the flattened model has not shown: as stored, or with more tries.

        It returns False for a small one, which is not worth that.
        """
        harness, worst, as_run = self._harness, self._suspicion.worst, self._suspicion.whole
        if worst.relative <= BY_NAME[worst.precision].plain_error and not ever_recurs(
            harness, self._oracle, self._whole
        ):
            return False
        self._whole, oracle = searchable_form(harness, self._oracle, as_run)
        self._oracle = oracle if oracle.flakiness else calibrated(harness, oracle, self._whole)
        return True

    def _without_a_wrong_slice(self) -> Outcome:
        """Returns the outcome if no slice is wrong: drift, randomness, a broken tolerance, or no verdict."""
        learned, unfinished = self._learned, self._unfinished()
        is_open = not self._is_by_chance and (self._beyond_allowance() is not None or bool(learned.unmeasured))
        reason = unfinished[0].text if unfinished else _UNEXPLAINED
        mismatch = self._mismatch(
            self._worst, self._search.first_divergence, is_drift=not (is_open or self._is_by_chance)
        )
        mismatch = replace(mismatch, worst_part=learned.worst_part)
        self._log_no_fault(is_open=is_open)
        if self._breaks_tolerance:
            why = (
                f"This is {'randomness' if self._is_by_chance else 'drift'}, not a fault, but it breaks your tolerance."
            )
            return self.past_tolerance(replace(mismatch, worst=self._suspicion.worst), (reason if is_open else why,))
        if is_open:
            return Inconclusive(reason, mismatch, unfinished=unfinished)
        return Passes(
            "random" if self._is_by_chance else "drift", mismatch, self._notes_on_cuts(), unfinished=unfinished
        )

    def _unfinished(self) -> tuple[Unfinished, ...]:
        """Returns what the search left out. An untried node blocks a pass only if the error could hide a fault."""
        learned, unfinished = self._learned, []
        if learned.unmeasured or (self._beyond_allowance() and not self._is_unexplained):
            what = listed(sorted(learned.unmeasured)[:5]) or "the whole model"
            text = f"The reference could not measure what rounding does to {what}, so that excuses nothing."
            unfinished.append(Unfinished("allowance", text))
        if learned.untried:
            nodes = counted(len(learned.untried), "node")
            text = f"{nodes} could not be tried apart from the rest, or not in every iteration."
            is_plain = any(each.allowance and each.allowance.is_error_plain for each in self._measured)
            unfinished.append(Unfinished("parts", text, blocks_a_pass=is_plain or self._is_by_chance))
        return tuple(unfinished)

    def _mismatch(self, worst: Difference, first_divergence: str | None = None, *, is_drift: bool = False) -> Mismatch:
        lowered = self._harness.trials.lowered_precision(self._oracle.target, self._whole.folder)
        unstable = self._gross_drift() if is_drift else None
        return Mismatch(
            unstable or worst,
            first_divergence,
            is_drift and not self._is_by_chance,
            parts=self._learned.parts,
            is_hidden=self._suspicion.is_hidden,
            reference_is_off=self._learned.reference_is_off,
            reference_saturates=self._learned.reference_saturates,
            computes_in=lowered.name if lowered else None,
            is_unstable=unstable is not None,
            undefined=worst.allowance.undefined if worst.allowance else None,
        )

    def _gross_drift(self) -> Difference | None:
        """Returns the output that rounding has changed the most, if that leaves it of no use."""
        if self._suspicion.is_hidden or self._learned.reference_is_off:
            return None
        return Threshold().worst(filter(is_gross, self._measured))

    def _notes_on_cuts(self) -> tuple[str, ...]:
        if not self._learned.made_by_cuts:
            return ()
        operators, added = self._learned.made_by_cuts[0]
        condition = f"{listed([repr(name) for name in added[:3]])} is made an output" if added else "it is cut out"
        return (
            f"The provider has a further fault, which this model does not meet: {' + '.join(operators)} gives a wrong "
            f"result only if {condition}.",
        )

    def _note_if_smaller(self, case: Case) -> None:
        """Records a case's size if it is the smallest so far. The search for the onset starts from the whole again."""
        if case.node_count < self._history[-1][1]:
            self._note_size(case)

    def _note_size(self, case: Case) -> None:
        self._history.append((self._harness.progress.trial_count, case.node_count))
        self._harness.progress.show(case.node_count)

    def _fault_of(self, wrong_slice: WrongSlice) -> WrongResult:
        self._note_size(wrong_slice.case)
        mismatch = self._mismatch(wrong_slice.worst, wrong_slice.first_divergence)
        in_whole = None if self._is_by_chance else self._suspicion.worst
        fault = self._fault(wrong_slice.oracle, replace(mismatch, in_whole=in_whole))
        located, notes = wrong_slice.located, self._notes_on_cuts()
        return replace(fault, best=wrong_slice.case, located=located, notes=notes).with_search(
            anchor=wrong_slice.anchor
        )

    def past_tolerance(self, mismatch: Mismatch, notes: tuple[str, ...]) -> WrongResult:
        oracle = replace(self._oracle, threshold=past_tolerance(self._suspicion.worst.sort))
        return replace(self._fault(oracle, mismatch), notes=notes)

    def _fault(self, oracle: Oracle, mismatch: Mismatch) -> WrongResult:
        return WrongResult(
            subject=self._suspicion.subject,
            inputs=self._suspicion.inputs,
            whole=self._whole,
            failure=as_failure(self._suspicion.worst),
            oracle=oracle,
            mismatch=mismatch,
            best=self._whole,
            located=self._whole,
            search=SearchState(history=tuple(self._history)),
        )
