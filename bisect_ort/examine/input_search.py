"""Searches for generated inputs that the model accepts. The reference is the judge, so no trial is spent on it."""

import heapq
import itertools
from dataclasses import dataclass

from bisect_ort.failure.classify import is_lack_of_support
from bisect_ort.graph.case import Case, Feeds
from bisect_ort.inputs.axes import Axis
from bisect_ort.inputs.complaints import Complaint, other_recipes, read_complaint
from bisect_ort.inputs.maker import Maker, Recipe
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.runner import Observation

MOST_CANDIDATES, MOST_FOR_A_VARIATION = 48, 6
SEARCH_SECONDS = 120  # of the reference's time


@dataclass(frozen=True)
class Accepted:
    """Inputs that the reference runs, and how they were made."""

    recipe: Recipe
    feeds: Feeds


@dataclass(frozen=True)
class Rejected:
    """The reference failed on every candidate."""

    complaint: Complaint  # about the one that got furthest
    candidates: int


def ask_reference(harness: Harness, case: Case, runs: list[Feeds]) -> Observation:
    return harness.reference.observe(case.with_runs(runs), harness.rules.full_seconds, keep_outputs=True)


def is_about_the_inputs(seen: Observation) -> bool:
    """Whether the reference failed in a way that other inputs could avoid."""
    return seen.failure is not None and seen.failure.stage == "run" and not is_lack_of_support(seen.failure)


def search_inputs(harness: Harness, case: Case, maker: Maker) -> Accepted | Rejected:
    """Returns the first guess if the reference runs it. Else it searches, starting from the informed guess."""
    first = ask_reference(harness, case, [maker.first_guess])
    if not is_about_the_inputs(first):
        return Accepted(maker.first_recipe, maker.first_guess)
    return _search(harness, case, maker, maker.informed_recipe(), [], MOST_CANDIDATES)


def search_variation(harness: Harness, case: Case, maker: Maker, recipe: Recipe) -> Accepted | Rejected:
    """Searches briefly, and keeps what a variation is about: its batch, its cache, and the values that it fixes."""
    kept = [axis for axis in maker.free_axes if axis.role in ("batch", "past") or axis.input in recipe.fixed]
    return _search(harness, case, maker, recipe, kept, MOST_FOR_A_VARIATION)


def _search(
    harness: Harness, case: Case, maker: Maker, start: Recipe, kept: list[Axis], most: int
) -> Accepted | Rejected:
    """Tries recipes, best first. Each new error leads to more, and those of the run that got furthest go first."""
    order, seconds = itertools.count(), 0.0
    waiting = [(0, next(order), start)]
    tried: list[Recipe] = []
    complaints: dict[object, Complaint] = {}
    while waiting and len(tried) < most and seconds < SEARCH_SECONDS:
        recipe = heapq.heappop(waiting)[2]
        if recipe in tried:
            continue
        if tried:
            harness.budget.require()
        tried.append(recipe)
        seen = ask_reference(harness, case, [feeds := maker.make(recipe)])
        if seen.failure is None or not is_about_the_inputs(seen):
            return Accepted(recipe, feeds)
        complaint, seconds = read_complaint(maker, seen.failure), seconds + seen.seconds
        if complaints.setdefault(complaint.identity, complaint) is complaint:
            for repair in other_recipes(maker, recipe, complaint):
                if repair.is_affordable and all(repair.size(axis) == start.size(axis) for axis in kept):
                    heapq.heappush(waiting, (-complaint.progress, next(order), repair))
    return Rejected(max(complaints.values(), key=lambda each: each.progress), len(tried))
