"""Finds a small set of nodes that fails.

A binary search finds the shortest failing prefix of the graph. Growing neighbourhoods of its last node are then tried
until one fails, and delta debugging trims that. If the error names a node, its neighbourhood is tried first, which
saves the trials of large prefixes.
"""

import bisect
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from bisect_ort.graph.case import Case
from bisect_ort.graph.index import Index
from bisect_ort.slicing.named_nodes import mentioned_node, named_node
from bisect_ort.slicing.problem import Problem
from bisect_ort.slicing.sequences import doubling, minimize, shortest_failing_prefix
from bisect_ort.trials.verdict import Verdict

LOCAL = 32  # more nodes than any fused pattern has
WORTH_SCOUTING = 400  # nodes: from here on, ORT loads a prefix so slowly that a guess pays
_SHARE_WHEN_COSTLY = 1 / 8
_AFTER_A_NAMED_NODE = 8  # a fused node is named after one of its parts, which need not be the last


class Builder(Protocol):
    """Turns sets of nodes into cases. `Slicer` does so for the main graph, and `BodySlicer` for a body."""

    @property
    def index(self) -> Index: ...

    def build(self, kept: Collection[int]) -> Case | None: ...

    def record_for(self, slices: Iterable[Collection[int]], before: int) -> None: ...

    def build_if_ready(self, slices: Iterable[Collection[int]]) -> Iterator[Case]: ...


@dataclass(frozen=True)
class Anchor:
    """The node around which the search looks: the last one of the shortest failing prefix, or the one named."""

    position: int
    nearest_first: list[int]  # the nodes that may be needed with it, by their distance from it


def search(problem: Problem, builders: Sequence[Builder]) -> None:
    """Reduces `problem.best` to a few failing nodes of the graph that `builders` cut."""
    if not around_named_node(problem, builders[0]):
        close_in(problem, builders, find_anchor(problem, builders[0]))


def around_named_node(problem: Problem, builder: Builder) -> list[int] | None:
    """Searches the neighbourhood of the node that the error names, and returns the failing nodes.

    Returns None if no node is named, if nothing near it fails, or if its neighbours also fail without it.
    """
    index = builder.index
    if (named := named_node(index, problem.traits.message)) is None:
        return None
    within = index.operators[: bisect.bisect_right(index.operators, named) + _AFTER_A_NAMED_NODE]
    tentative = replace(problem, on_improvement=lambda case: None)  # a neighbour may have a fault that looks the same
    if not (nodes := gallop(tentative, builder, Anchor(named, index.by_distance([named], within, LOCAL)), 1, LOCAL)):
        return None
    nodes = trim(tentative, builder, nodes)
    if len(nodes) > 1 and tentative.probe(builder.build(nodes[1:])) is Verdict.SAME:
        return None
    if tentative.best is not problem.best:
        problem.adopt(tentative.best)
    return nodes


def find_anchor(
    problem: Problem, builder: Builder, *, near: int | None = None, may_scout: bool = True, tries_singly: bool = False
) -> Anchor:
    """Finds the last node of the shortest failing prefix by binary search.

    The search starts at a guess: `near`, a node that the error mentions, or what `_scout` finds. A wrong guess costs a
    few trials and does not change the result. With `tries_singly`, the last few suspects are tried one by one, which
    takes more passing trials but only one more failing one.
    """
    nodes = builder.index.prefix_order

    def failing_alone(passing: int, failing: int) -> int | None:
        nonlocal tries_singly
        if not tries_singly or failing - passing > LOCAL:
            return None
        tries_singly, suspects = False, nodes[passing:failing]
        builder.record_for(([node] for node in suspects), max(suspects))
        verdicts = (problem.probe(builder.build([node])) for node in suspects)
        return next((size for size, each in enumerate(verdicts, passing + 1) if each is Verdict.SAME), None)

    hint = mentioned_node(builder.index, problem.traits.message) if near is None else near
    guess = nodes.index(hint) + 1 if hint is not None and hint in nodes else None
    if guess is None and may_scout and len(nodes) >= WORTH_SCOUTING and not problem.traits.is_costly:
        guess = _scout(problem, builder)
    length = shortest_failing_prefix(
        len(nodes),
        lambda size: problem.probe(builder.build(nodes[:size])),
        guess=guess,
        share=_SHARE_WHEN_COSTLY if problem.traits.is_costly else 0.5,
        expect=lambda sizes: problem.expect(builder.build_if_ready(nodes[:size] for size in sizes)),
        shortcut=failing_alone,
    )
    return Anchor(nodes[length - 1], builder.index.by_distance([nodes[length - 1]], nodes[:length]))


def _scout(problem: Problem, builder: Builder) -> int | None:
    """Guesses the length of the shortest failing prefix.

    Nodes that have passed are left out, so each trial is half the size of the last.
    """
    nodes = builder.index.prefix_order
    passing, failing = 0, len(nodes)
    while failing - passing > 1:
        middle = (passing + failing) // 2
        window = builder.build(nodes[max(0, passing - LOCAL) : middle])
        fails = window is not None and problem.judge(window) is Verdict.SAME
        passing, failing = (passing, middle) if fails else (middle, failing)
    return failing if failing < len(nodes) else None  # if no window failed, the nodes may lie far apart


def gallop(problem: Problem, builder: Builder, anchor: Anchor, start: int, limit: int) -> list[int] | None:
    """Tries neighbourhoods of the anchor that double from `start` to `limit` nodes. Returns the first to fail."""
    sizes = list(doubling(start, min(limit, len(anchor.nearest_first))))
    builder.record_for((anchor.nearest_first[:size] for size in sizes if size <= LOCAL), anchor.position)
    for size in sizes:
        if problem.probe(builder.build(anchor.nearest_first[:size])) is Verdict.SAME:
            return anchor.nearest_first[:size]
    return None


def trim(problem: Problem, builder: Builder, nodes: Sequence[int]) -> list[int]:
    """Returns the first of `nodes`, and those of the others that the failure needs."""
    rest = minimize(
        nodes[1:],
        lambda kept: problem.probe(builder.build([nodes[0], *kept])) is Verdict.SAME,
        expect=lambda upcoming: problem.expect(builder.build_if_ready([nodes[0], *kept] for kept in upcoming)),
    )
    return [nodes[0], *rest]


def close_in(problem: Problem, builders: Sequence[Builder], anchor: Anchor) -> list[int]:
    """Returns a small failing set of nodes around the anchor.

    Every builder is tried on small neighbourhoods before the first one, which changes least, is tried on large ones.
    """
    for number, builder in enumerate(builders):
        if nodes := gallop(problem, builder, anchor, LOCAL // 4 if number else 1, LOCAL):
            return trim(problem, builder, nodes)
    everything = anchor.nearest_first
    return trim(problem, builders[0], gallop(problem, builders[0], anchor, 2 * LOCAL, len(everything)) or everything)
