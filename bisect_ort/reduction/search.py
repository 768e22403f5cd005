"""Finds a small failing set of nodes: the shortest failing prefix, then its end, then delta debugging."""

import bisect
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

from bisect_ort.graph.case import Case
from bisect_ort.graph.index import Index
from bisect_ort.reduction.hints import hinted_node
from bisect_ort.reduction.problem import Problem
from bisect_ort.reduction.sequences import doubling, minimize, shortest_failing_prefix
from bisect_ort.trials.verdict import Verdict

LOCAL = 32  # more nodes than any fused pattern has
LONG = 2000  # from here on, a prefix takes ORT long enough to load that scouting pays
_SHARE_WHEN_COSTLY = 1 / 8


class Builder(Protocol):
    @property
    def index(self) -> Index: ...

    def build(self, kept: Collection[int]) -> Case | None: ...


@dataclass(frozen=True)
class Anchor:
    """The prefix through this node fails, and the prefix before it does not."""

    position: int
    nearest_first: list[int]  # that prefix


def find_anchor(problem: Problem, builder: Builder) -> Anchor:
    """A guess only chooses the first probes, so a wrong one costs a few trials and misleads nothing."""
    nodes = builder.index.operators
    hint = hinted_node(builder.index, problem.traits.message)
    guess = None if hint is None else bisect.bisect_right(nodes, hint)
    if guess is None and len(nodes) >= LONG and not problem.traits.is_costly:
        guess = _scout(problem, builder)
    length = shortest_failing_prefix(
        len(nodes),
        lambda size: problem.probe(builder.build(nodes[:size])),
        guess=guess,
        share=_SHARE_WHEN_COSTLY if problem.traits.is_costly else 0.5,
    )
    return Anchor(nodes[length - 1], builder.index.by_distance([nodes[length - 1]], nodes[:length]))


def _scout(problem: Problem, builder: Builder) -> int:
    """Guesses the shortest failing prefix. What has passed is left out, so each probe is half the size of the last."""
    nodes = builder.index.operators
    passing, failing = 0, len(nodes)
    while failing - passing > 1:
        middle = (passing + failing) // 2
        window = builder.build(nodes[max(0, passing - LOCAL) : middle])
        fails = window is not None and problem.judge(window) is Verdict.SAME
        passing, failing = (passing, middle) if fails else (middle, failing)
    return failing


def gallop(problem: Problem, builder: Builder, anchor: Anchor, start: int, limit: int) -> list[int] | None:
    """Growing neighbourhoods of the anchor, until one fails."""
    for size in doubling(start, min(limit, len(anchor.nearest_first))):
        if problem.probe(builder.build(anchor.nearest_first[:size])) is Verdict.SAME:
            return anchor.nearest_first[:size]
    return None


def trim(problem: Problem, builder: Builder, nodes: Sequence[int]) -> list[int]:
    """Keeps the first node, and of the others those that the failure needs."""
    rest = minimize(nodes[1:], lambda kept: problem.probe(builder.build([nodes[0], *kept])) is Verdict.SAME)
    return [nodes[0], *rest]


def close_in(problem: Problem, builders: Sequence[Builder], anchor: Anchor) -> list[int]:
    """Every way of cutting gets a try near the anchor before the faithful one goes far."""
    for number, builder in enumerate(builders):
        if nodes := gallop(problem, builder, anchor, LOCAL // 4 if number else 1, LOCAL):
            return trim(problem, builder, nodes)
    everything = anchor.nearest_first
    return trim(problem, builders[0], gallop(problem, builders[0], anchor, 2 * LOCAL, len(everything)) or everything)
