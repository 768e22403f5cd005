"""Makes the sets of inputs that a model is examined on, and says what they cover between them."""

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from onnx import ModelProto

from bisect_ort.examine.expectation import Expectation
from bisect_ort.examine.input_search import (
    Accepted,
    Rejected,
    ask_reference,
    is_about_the_inputs,
    search_inputs,
    search_variation,
)
from bisect_ort.facts.covered import GENERATED, Coverage, InputSet, Unreached
from bisect_ort.facts.subject import Subject
from bisect_ort.graph.case import Feeds, key_of_run
from bisect_ort.graph.coverage import Body, bodies_in, with_counters
from bisect_ort.inputs import further, nearby
from bisect_ort.inputs.complaints import what_to_give
from bisect_ort.inputs.gather import describe_shapes
from bisect_ort.inputs.maker import Maker, Recipe
from bisect_ort.trials.harness import Harness
from bisect_ort.units import counted, listed, one_line

MOST_STEERING_ATTEMPTS, MOST_FOR_ONE_BODY = 24, 8


def _key_of(inputs: InputSet) -> list[dict[str, str]]:
    return [dict(key_of_run(run)) for run in inputs.runs]


class Explorer:
    """Makes the sets of inputs for one model, each only when it is asked for: a model that fails needs no more."""

    def __init__(self, harness: Harness, subject: Subject) -> None:
        self._harness, self._subject, self._case = harness, subject, subject.case
        self.sets: list[InputSet] = []
        self._notes: list[str] = []
        self._accepted: list[Recipe] = []  # for the last run of the first set, and those that followed
        self._reached_by: list[set[int]] = []  # the bodies that each set runs, as far as that has been measured
        self._is_measurable = harness.reference.exists

    def sets_for(self, expected: Expectation) -> Iterator[InputSet]:
        """Yields the sets that the expectation asks for: the inputs that failed, the usual ones, and nearby ones."""
        if expected.cured:
            yield from self._if_new(expected.cured.inputs)
        if expected.on_usual_inputs:
            yield from self._usual_in_one_session() if expected.in_one_session else self.usual()
        if expected.cured and expected.on_nearby_inputs:
            yield from self._nearby(expected.cured.inputs)

    def _usual_in_one_session(self) -> Iterator[InputSet]:
        """Yields the usual sets as one. At a limit, those that have been made are still run, since one may fail."""
        sets, is_cut_short = [], False
        for inputs in self.usual():
            sets.append(inputs)
            if is_cut_short := self._harness.budget.is_spent:
                break
        runs = [run for inputs in sets for run in inputs.runs]
        description = listed([inputs.description for inputs in sets]) + (" in one session" if sets[1:] else "")
        yield replace(sets[0], description=description, runs=runs)
        if is_cut_short:
            self._harness.budget.require()

    def usual(self) -> Iterator[InputSet]:
        """Yields the user's own inputs or generated ones, and then those that reach other parts of the model."""
        yield from self._if_new(self._first_set())
        if not self._accepted:
            return
        maker = self._subject.inputs.makers[-1]
        for description, recipe in self._candidates(maker):
            self._harness.budget.require()
            found = search_variation(self._harness, self._case, maker, recipe)
            if isinstance(found, Rejected):
                self._notes.append(f"The reference does not accept {description}.")
                continue
            self._accepted.append(found.recipe)
            for inputs in self._if_new(InputSet(description, [found.feeds])):
                self._harness.progress.notice(f"Trying {description}: {describe_shapes(found.feeds, maker.generated)}.")
                yield inputs

    def _if_new(self, inputs: InputSet) -> Iterator[InputSet]:
        """Counts a set as tried and yields it, unless the same values have been tried already."""
        if all(_key_of(inputs) != _key_of(earlier) for earlier in self.sets):
            self.sets.append(inputs)
            yield inputs

    @property
    def first(self) -> InputSet:
        return self.sets[0]

    def forget_all_but_the_first(self) -> None:
        """Takes back the sets that were made ahead and will not be run, so that the coverage does not claim them."""
        del self.sets[1:], self._reached_by[1:], self._notes[:]

    def together(self) -> InputSet:
        """Returns every set so far as one, whose runs share a session."""
        if len(self.sets) == 1:
            return self.first
        description = f"{listed([inputs.description for inputs in self.sets])}, in turn in one session"
        return InputSet(description, [run for inputs in self.sets for run in inputs.runs])

    def bodies_run_by(self, inputs: InputSet) -> set[int]:
        """Returns the bodies that one of the sets runs. Any other inputs count as running all that the sets do."""
        self._measure()
        own = (bodies for each, bodies in zip(self.sets, self._reached_by, strict=False) if each is inputs)
        return next(own, self._reached)

    @property
    def _reached(self) -> set[int]:
        return set().union(*self._reached_by)

    def _nearby(self, inputs: InputSet) -> Iterator[InputSet]:
        """Yields sets with other values and other sizes, as far as the reference accepts them."""
        if not self._harness.reference.exists:
            return
        feeds, fixed = inputs.runs[-1], frozenset(self._subject.target.free_dimensions)
        kinds = {"other values": [moved]} if (moved := nearby.with_other_values(feeds)) else {}
        for name, candidates in nearby.with_other_sizes(self._case.model, feeds, fixed):
            kinds[f"another size of {name}"] = candidates
        accepted = self._first_accepted(kinds)
        for description in kinds:
            if description in accepted:
                yield from self._if_new(InputSet(description, [accepted[description]]))
            else:
                self._notes.append(f"The reference does not accept {description}.")

    def _first_accepted(self, kinds: Mapping[str, Sequence[Feeds]]) -> dict[str, Feeds]:
        """Returns for each kind the first of its candidates that the reference runs. Each round takes one session."""
        accepted: dict[str, Feeds] = {}
        for number in itertools.count():
            asked = {name: own[number] for name, own in kinds.items() if name not in accepted and own[number:]}
            if not asked:
                break
            self._harness.budget.require()
            answers = self._harness.reference.accepts_each(self._case.with_runs(list(asked.values())))
            accepted |= dict(itertools.compress(asked.items(), answers))
        return accepted

    def _first_set(self) -> InputSet:
        """Returns the user's inputs, or the first generated ones that the reference accepts."""
        inputs, runs = self._subject.inputs, self._case.runs
        if not inputs.generated:
            return InputSet("your inputs" if any(runs) else "no inputs", runs)
        description = "your inputs and generated ones" if inputs.makers[0].given else GENERATED
        if not self._harness.reference.exists:
            self._notes.append("Without a reference to judge them, no other inputs were tried.")
            return InputSet(description, runs)
        self._harness.progress.begin("inputs")
        seen = ask_reference(self._harness, self._case, list(runs))
        if not is_about_the_inputs(seen):
            self._accepted = [inputs.makers[-1].first_recipe] if seen.ran_through else []
            return InputSet(description, runs)
        found: list[Accepted] = []
        for maker in inputs.makers:
            result = search_inputs(self._harness, self._case, maker)
            if isinstance(result, Rejected):
                message = one_line(result.complaint.failure.message, 400)
                rejection = f"The reference fails on all {counted(result.candidates, 'set')} that were tried: {message}"
                return InputSet(description, runs, rejection, what_to_give(maker, result.complaint))
            found.append(result)
        self._accepted = [found[-1].recipe]
        shapes = describe_shapes(found[-1].feeds, inputs.generated)
        self._harness.progress.notice(f"The reference fails on those, and accepts other generated inputs: {shapes}.")
        return InputSet(description, [each.feeds for each in found] * (len(runs) // len(found)))

    def _candidates(self, maker: Maker) -> Iterator[tuple[str, Recipe]]:
        """Yields variations of the first set: other caches, a batch of two, and other branches."""
        first = self._accepted[0]
        if maker.with_role("past"):
            if empty := further.with_empty_cache(maker, first):
                yield "an empty cache", empty
            before = self._accepted[-1]
            outputs = self._harness.reference.record(self._case.with_runs([maker.make(before)]))
            if step := further.next_step(maker, before, outputs[0]) if outputs else None:
                yield "a second step on the cache of the first", step
            if self._accepted[-1] is before:
                yield "a filled cache", further.with_filled_cache(maker, first)
        if doubled := further.with_batch_of_two(maker, first):
            yield "a batch of two", doubled
        yield from self._steered(maker)

    def _steered(self, maker: Maker) -> Iterator[tuple[str, Recipe]]:
        """Yields, for each body that has not run, the first change of inputs that makes it run."""
        attempts, graph = 0, self._subject.origins.model.graph
        tried: set[Hashable] = set()
        for number, body in enumerate(self._bodies):
            self._measure()
            if not self._is_measurable or not self._is_next_to_reach(number):
                continue
            changes = (
                change
                for base in reversed(self._accepted)
                for change in further.for_other_branches(maker, base, graph, body.owner)
            )
            own_attempts = 0
            for words, recipe in changes:
                feeds = maker.make(recipe)
                if (key := key_of_run(feeds)) in tried:
                    continue
                if own_attempts == MOST_FOR_ONE_BODY or attempts == MOST_STEERING_ATTEMPTS:
                    break
                self._harness.budget.require()
                tried.add(key)
                attempts, own_attempts = attempts + 1, own_attempts + 1
                if number in (self._bodies_run([feeds]) or ()):
                    yield f"another branch ({words})", recipe
                    break

    def _is_next_to_reach(self, number: int) -> bool:
        """Whether the body has not run, though its owner has."""
        around = self._bodies[number].around
        return number not in self._reached and (around is None or around in self._reached)

    @cached_property
    def _bodies(self) -> list[Body]:
        return bodies_in(self._subject.origins.model) if self._subject.has_bodies else []

    @cached_property
    def _counter(self) -> ModelProto:
        """A copy of the model that tells which bodies ran. One that fails on its first inputs never needs it."""
        return with_counters(self._subject.origins.model)

    def _bodies_run(self, runs: Sequence[Feeds]) -> set[int] | None:
        case = self._case.with_runs(runs).with_model(self._counter)
        if not (outputs := self._harness.reference.record(case, self._harness.rules.full_seconds)):
            return None
        return {
            int(number)
            for run in outputs
            for feed in run.values()
            for number in np.flatnonzero(np.asarray(feed.load()))
        }

    def _measure(self) -> None:
        """Finds out which bodies each new set runs."""
        while self._bodies and self._is_measurable and len(self._reached_by) < len(self.sets):
            reached = self._bodies_run(self.sets[len(self._reached_by)].runs)
            self._is_measurable = reached is not None
            self._reached_by.append(reached or set())

    def coverage(self) -> Coverage:
        """Returns what the sets so far have covered."""
        self._measure()
        unreached: list[Unreached] | None = None
        if self._is_measurable or not self._bodies:
            unreached = [
                Unreached(self._subject.origins.place_of(body.owner), body.attribute, body.nodes)
                for number, body in enumerate(self._bodies)
                if self._is_next_to_reach(number)
            ]
        return Coverage([each.as_tried() for each in self.sets], unreached, list(self._notes))
