"""Searches for generated inputs that the model accepts. The reference is the judge, so no trial is spent on it."""

import heapq
import itertools
from dataclasses import dataclass

from bisect_ort.failure.classify import is_lack_of_support
from bisect_ort.graph.case import Case, Feeds
from bisect_ort.inputs.maker import Maker, Recipe
from bisect_ort.inputs.repairs import Complaint, read_complaint, repairs
from bisect_ort.trials.runner import Observation
from bisect_ort.trials.trials import Trials

MOST_CANDIDATES = 48
SEARCH_SECONDS = 120  # of the reference's time


@dataclass(frozen=True)
class Accepted:
    recipe: Recipe
    feeds: Feeds


@dataclass(frozen=True)
class Rejected:
    """The reference failed on every candidate."""

    complaint: Complaint  # about the one that got furthest
    candidates: int


def ask_reference(trials: Trials, original: Case, runs: list[Feeds]) -> Observation:
    return trials.on_reference(original.with_runs(runs), trials.rules.full_seconds, keep_outputs=True)


def is_about_the_inputs(seen: Observation) -> bool:
    return seen.failure is not None and seen.failure.stage == "run" and not is_lack_of_support(seen.failure)


def search_inputs(trials: Trials, original: Case, maker: Maker) -> Accepted | Rejected:
    """Each new complaint leads to further candidates. Those of the one that got furthest go first."""
    first = ask_reference(trials, original, [maker.first_guess])
    if first.failure is None or not is_about_the_inputs(first):
        return Accepted(maker.first_recipe, maker.first_guess)
    furthest, order = read_complaint(maker, first.failure), itertools.count()
    waiting = [(0, next(order), maker.informed_recipe())]
    tried: list[Recipe] = []
    heard: set[object] = set()
    seconds = 0.0
    while waiting and len(tried) < MOST_CANDIDATES and seconds < SEARCH_SECONDS:
        recipe = heapq.heappop(waiting)[2]
        if recipe in tried or (tried and not recipe.is_affordable):
            continue
        if tried and trials.is_spent:
            break
        tried.append(recipe)
        seen = ask_reference(trials, original, [feeds := maker.make(recipe)])
        if seen.failure is None or not is_about_the_inputs(seen):
            return Accepted(recipe, feeds)
        complaint, seconds = read_complaint(maker, seen.failure), seconds + seen.seconds
        if complaint.identity not in heard:
            heard.add(complaint.identity)
            furthest = max(complaint, furthest, key=lambda each: each.progress)
            for repair in repairs(maker, recipe, complaint):
                heapq.heappush(waiting, (-complaint.progress, next(order), repair))
    return Rejected(furthest, len(tried))
