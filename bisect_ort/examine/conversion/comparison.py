"""Compares a converted model with its original: how far it is off, and which regions cause that."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

from bisect_ort.errors import BadInputError
from bisect_ort.examine.conversion.branches import Part, closed, parts_of
from bisect_ort.examine.conversion.choice import RUINED, Choice, best_trade, fewest_that_reach, trade_off
from bisect_ort.examine.conversion.isolation import Reading, read_regions, without_false_matches
from bisect_ort.examine.conversion.matching import Matcher, Side
from bisect_ort.examine.conversion.mixture import Mixer
from bisect_ort.examine.conversion.pairing import Pairing, Region
from bisect_ort.examine.conversion.ranking import Group, Ranking, suspects_among
from bisect_ort.examine.numerics.overflow import HEADROOM
from bisect_ort.examine.reproduce import require_fair_run
from bisect_ort.facts.costs import Matched
from bisect_ort.failure.precision import precision_of
from bisect_ort.failure.thresholds import Threshold, past_tolerance
from bisect_ort.graph.case import Answers, Case, Feeds
from bisect_ort.graph.flatten import flattened
from bisect_ort.graph.index import Index
from bisect_ort.graph.operators import random_values
from bisect_ort.graph.types import float_limits, is_float
from bisect_ort.graph.value_facts import Facts
from bisect_ort.graph.walk import tensors_in, value_names
from bisect_ort.graph.weights import extent_of, is_external
from bisect_ort.runtime.target import Target
from bisect_ort.slicing.recorder import Recorder
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.runner import Observation, Trial
from bisect_ort.units import one_line

HEALTHY, HEALTHY_IN_BFLOAT16 = 0.0125, 0.06
HEALTHY_WHEN_QUANTIZED = 0.05
ABOUT_EQUAL = 1.05  # of two errors
FEW, CLEAR_GAIN = 0.25, 3  # a share of the changed regions, and a factor of the error


@dataclass(frozen=True)
class AccuracyCheck:
    """Measures how far a model is from the original's answers, and says whether that is close enough."""

    harness: Harness
    answers: Answers
    converted: Case

    def observe(self, case: Case, target: Target, *, fresh: bool = False) -> Observation:
        """Runs a case on the target, and compares its outputs with the original's answers."""
        trial = Trial(target, self.harness.rules.full_seconds, compare=True, fresh=fresh)
        seen = self.harness.trials.observe(replace(case, answers=self.answers), trial)
        if fresh:
            require_fair_run(self.harness, trial, seen)
        return seen

    def error(self, seen: Observation) -> float:
        """Returns a run's error, from 0 to 1. Where nothing was meant to round, one wrong element counts in full."""
        if seen.distance is None:
            return 1
        worst = None if precision_of(self.converted.model).drifts else Threshold().worst(seen.differences)
        return min(1, max(seen.distance, worst.relative if worst else 0))

    @cached_property
    def healthy(self) -> float:
        """An error that a conversion to these types may well have."""
        precision = precision_of(self.converted.model)
        return max(
            HEALTHY_IN_BFLOAT16 if precision.name == "bfloat16" else HEALTHY,
            HEALTHY_WHEN_QUANTIZED * precision.is_quantized,
        )

    def is_close(self, seen: Observation) -> bool:
        if self.harness.rules.tolerance:
            return seen.distance is not None and not past_tolerance().worst(seen.differences)
        return self.error(seen) <= self.healthy


def answers_of(harness: Harness, original: Case) -> Answers:
    """Returns the original's answers, without those that depend on random numbers."""
    seen = harness.reference.observe(original, harness.rules.full_seconds, keep_outputs=True)
    if not seen.ran_through or (outputs := harness.reference.record(original)) is None:
        why = one_line((seen.failure.message if seen.failure else seen.obstacle or ""), 400)
        raise BadInputError(f"The reference cannot run the original, so it has no answers to compare with: {why}")
    by_chance = random_values(Index(original.model.graph))
    expected: list[Feeds] = [{name: feed for name, feed in run.items() if name not in by_chance} for run in outputs]
    if not all(expected):
        raise BadInputError(
            "Every output of the original depends on random numbers, so --original cannot compare them."
        )
    return Answers(expected)


class Comparison:
    """Cuts the two models into regions, and measures what restoring some of them gains.

    Whole runs are made on the target without optimizers, which could break a restored region again.
    """

    def __init__(self, accuracy: AccuracyCheck, original: Case, target: Target) -> None:
        self.accuracy, self.target = accuracy, replace(target, optimization_level="disable")
        harness, converted = accuracy.harness, accuracy.converted
        self._whole = converted.with_model(flattened(converted.model).model)
        self._original_size = _size_of(original)
        self._pairings: dict[Region, Pairing] = {}
        self._mixers: dict[str | None, tuple[Pairing, Mixer]] = {}  # by branch
        self.readings: dict[Region, Reading] = {}
        self._counts = Counter[str]()
        for part in parts_of(harness, self._whole, original):
            self._read(harness, part)
        self.matched = Matched(*(self._counts[key] for key in ("original", "converted", "name", "structure", "values")))
        self.suspects = suspects_among(self.readings, set(filter(self._changes_its_type, self.readings)))
        self.ranking = Ranking(
            self.suspects, self.readings, lambda region: self.pairing_of(region).extra_bytes(region), self.error_with
        )

    def _read(self, harness: Harness, part: Part) -> None:
        ours, theirs = (
            Side(Recorder(case, harness.reference.record), Facts(case)) for case in (part.converted, part.original)
        )
        matcher = Matcher(ours, theirs)
        pairing = Pairing(ours, theirs, matcher.matches).without(part.outer_values)
        pairing, readings = without_false_matches(harness, pairing, read_regions(harness, pairing, pairing.regions))
        self.readings |= readings
        self._pairings |= dict.fromkeys(readings, pairing)
        self._mixers[part.branch] = pairing, Mixer(pairing, readings, value_names(self._whole.model))
        self._counts.update(matcher.ways[name] for name in pairing.matches)
        self._counts.update(original=len(theirs.computed), converted=len(ours.computed))

    def pairing_of(self, region: Region) -> Pairing:
        return self._pairings[region]

    def _changes_its_type(self, region: Region) -> bool:
        """Whether a region's value has another type now.

        It may be exact alone, and round what a restored one gives it.
        """
        dtype = self.readings[region].original_dtype
        return dtype is not None and self.pairing_of(region).dtype(region.value, dtype) != dtype

    def with_restored(self, regions: Collection[Region]) -> Case:
        mixed = {
            branch: mixer.with_restored(own)
            for branch, (pairing, mixer) in self._mixers.items()
            if (own := [region for region in regions if self.pairing_of(region) is pairing])
        }
        branches = {branch: case for branch, case in mixed.items() if branch}
        return closed(self._whole, branches) if branches else mixed.get(None, self._whole)

    def seen_with(self, restored: Collection[Region]) -> Observation:
        return self.accuracy.observe(self.with_restored(restored), self.target)

    def error_with(self, restored: Collection[Region]) -> float:
        return self.accuracy.error(self.seen_with(restored))

    def size_with(self, restored: Collection[Region]) -> int:
        return _size_of(self.with_restored(restored))

    @property
    def is_the_cause(self) -> bool:
        """Whether the model is off without optimizers too, and restoring the changed regions ends that."""
        if not self.suspects or self.accuracy.is_close(self.seen_with(())):
            return False
        restored = self.seen_with(self.suspects)
        return self.accuracy.is_close(restored) or self.accuracy.error(restored) < self.error_with(()) / CLEAR_GAIN

    def rank(self) -> None:
        """Measures the costs far enough to name the costliest region, or else to tell a fault from drift."""
        self.ranking.refine(self._negligible, for_a_fix=not self.is_clear_failure)

    @property
    def _negligible(self) -> float:
        return min(self.error_with(()) / 20, self.accuracy.healthy / 2)

    @cached_property
    def _groups_to_choose_from(self) -> list[Group]:
        """The groups, ranked again with their sizes in mind. The runs that both rankings need are in the journal."""
        self.ranking.refine(self._negligible, for_a_fix=True)
        return self.ranking.groups

    def culprits(self) -> list[Region]:
        """Returns the regions to restore, in running order: the fewest that meet the tolerance, or those worth it."""
        groups, regions = self._groups_to_choose_from, list[Region]()
        if self.accuracy.harness.rules.tolerance:
            regions += fewest_that_reach(groups, lambda some: self.accuracy.is_close(self.seen_with(some))) or ()
        elif (best := self.step_to_ship).regions and best.error <= RUINED:
            aim = max(best.error * ABOUT_EQUAL, self.good_enough)
            regions += fewest_that_reach(groups, lambda some: self.error_with(some) <= aim) or best.regions
            regions += self._close_to_overflow()
        return sorted(dict.fromkeys(regions), key=lambda region: max(region.original_nodes))

    def _close_to_overflow(self) -> list[Region]:
        """Returns the regions that would overflow on other inputs, if the model overflows on these."""
        shares = {}
        for region, reading in self.readings.items():
            if reading.original_dtype is not None:
                dtype = self.pairing_of(region).dtype(region.value, reading.original_dtype)
                shares[region] = reading.highest / float(float_limits(dtype).max) if is_float(dtype) else 0
        overflows = max(shares.values(), default=0) > 1
        return [region for region, share in shares.items() if overflows and share > 1 / HEADROOM]

    @property
    def is_clear_failure(self) -> bool:
        """Whether the error is a failure even if it is spread over the whole model."""
        is_lossy = precision_of(self.accuracy.converted.model).drifts
        return not is_lossy or self.accuracy.harness.rules.tolerance is not None or self.error_with(()) > RUINED

    @cached_property
    def steps(self) -> list[Choice]:
        return trade_off(self._groups_to_choose_from, self.error_with, self.size_with, self.good_enough)

    @property
    def good_enough(self) -> float:
        """The error below which no more regions are restored."""
        return (
            self.accuracy.healthy if precision_of(self.accuracy.converted.model).drifts else self.accuracy.healthy / 10
        )

    @property
    def best_step(self) -> Choice:
        return best_trade(self.steps, self.good_enough, self._original_size)

    @property
    def step_to_ship(self) -> Choice:
        """The choice for `--fix`. If no step is worth its size, that is the first that halves the error."""
        halving = (step for step in self.steps if step.regions and step.error <= self.steps[0].error / 2)
        return self.best_step if self.best_step.regions else next(halving, self.best_step)

    @property
    def has_few_culprits(self) -> bool:
        """Whether a few regions cause most of the error, which makes it a fault and not drift."""
        best = self.best_step
        is_few = len(best.regions) <= max(1, FEW * len(self.suspects))
        return is_few and best.error <= self.steps[0].error / CLEAR_GAIN


def _size_of(case: Case) -> int:
    return len(case.serialized) + sum(extent_of(tensor)[2] for tensor in tensors_in(case.model) if is_external(tensor))
