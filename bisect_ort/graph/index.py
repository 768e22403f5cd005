"""Indexes the producers and readers of each value in one graph, and orders its nodes."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import cached_property
from typing import Any

from onnx import GraphProto

from bisect_ort.errors import BadInputError
from bisect_ort.graph.walk import is_constant, reads_of, replace_items, stored_names

# Distances for `by_distance`. Producers matter most; other readers of a value or a weight can block or join a fusion.
_TO_PRODUCER, _TO_READER, _THROUGH_CONSTANT = 2, 5, 7
_WIDELY_SHARED = 16
_NARROW_CUT = 8  # values


class Index:
    """The data flow of one graph. A node is identified by its position in the graph.

    `reads` includes the values that a node's bodies capture. `operators` has the nodes that are not Constants.
    """

    def __init__(self, graph: GraphProto) -> None:
        self.graph = graph
        self.nodes = list(graph.node)
        self.reads = [reads_of(node) for node in self.nodes]
        self.writes = [[name for name in node.output if name] for node in self.nodes]
        self.producer = {name: position for position, names in enumerate(self.writes) for name in names}
        self.readers: dict[str, list[int]] = defaultdict(list)
        for position, names in enumerate(self.reads):
            for name in names:
                self.readers[name].append(position)
        self.constant_nodes = {position for position, node in enumerate(self.nodes) if is_constant(node)}
        self.operators = [position for position in range(len(self.nodes)) if position not in self.constant_nodes]
        self.constants = {*stored_names(graph), *(name for p in self.constant_nodes for name in self.writes[p])}

    @cached_property
    def _places(self) -> dict[str, list[tuple[str, int]]]:
        places: dict[str, list[tuple[str, int]]] = defaultdict(list)
        for field in ("input", "output", "initializer", "sparse_initializer", "value_info"):
            for position, item in enumerate(getattr(self.graph, field)):
                places[item.values.name if field == "sparse_initializer" else item.name].append((field, position))
        return places

    def select(self, field: str, names: Iterable[str]) -> list[Any]:
        """Returns the items with these names from one of the graph's lists, such as "input", in that list's order."""
        found = (position for name in names for own, position in self._places.get(name, ()) if own == field)
        items = getattr(self.graph, field)
        return [items[position] for position in sorted(found)]

    def is_computed(self, name: str) -> bool:
        """Whether a node other than a Constant produces this value."""
        return name in self.producer and name not in self.constants

    def producers_for(self, position: int) -> list[int]:
        return [self.producer[name] for name in self.reads[position] if self.is_computed(name)]

    def ancestors(self, names: Iterable[str], is_known: Callable[[str], bool] = lambda name: False) -> set[int]:
        """Returns the nodes that are needed to compute `names`, stopping at the values that are known."""
        found: set[int] = set()
        pending = list(names)
        while pending:
            name = pending.pop()
            if self.is_computed(name) and not is_known(name) and self.producer[name] not in found:
                found.add(self.producer[name])
                pending += self.reads[self.producer[name]]
        return found

    def by_distance(self, starts: Collection[int], within: Collection[int], most: int | None = None) -> list[int]:
        """Returns the nodes of `within`, the nearest to `starts` first. `most` limits their number."""
        allowed, order = set(within), dict[int, None]()
        spread: set[str] = set()
        queue = sorted((0, -position) for position in starts)
        while queue and len(order) != most:
            distance, negated = heapq.heappop(queue)
            if -negated in order or -negated not in allowed:
                continue
            order[-negated] = None
            for producer in self.producers_for(-negated):
                heapq.heappush(queue, (distance + _TO_PRODUCER, -producer))
            for name in (*self.reads[-negated], *self.writes[-negated]):
                if name not in spread:
                    spread.add(name)
                    readers = self.readers.get(name, [])
                    step = _THROUGH_CONSTANT if name in self.constants else _TO_READER
                    for reader in readers:
                        heapq.heappush(queue, (distance + step + len(readers) // _WIDELY_SHARED * step, -reader))
        return [*order, *sorted(allowed - order.keys(), reverse=True)][:most]

    def depth_first(self) -> list[int]:
        """Returns a topological order in which a node comes soon after its producers, as in fused patterns.

        The longest path to a node is taken first, so that the results of the short ones need not wait for it.
        """
        depths: dict[int, int] = {}
        for position in self.operators:
            depths[position] = 1 + max((depths.get(each, 0) for each in self.producers_for(position)), default=0)
        order, seen = [], set()
        pending = [(position, False) for position in self.operators]
        while pending:
            position, is_ready = pending.pop()
            if is_ready:
                order.append(position)
            elif position not in seen:
                seen.add(position)
                producers = sorted(self.producers_for(position), key=lambda each: (depths[each], each))
                pending += [(position, True), *((producer, False) for producer in producers)]
        return order

    @cached_property
    def prefix_order(self) -> list[int]:
        """The order to cut prefixes in: the file's own, unless a depth-first order keeps far fewer values alive."""
        in_file = self._widest_cut(self.operators)
        if in_file <= _NARROW_CUT:
            return self.operators
        other = self.depth_first()
        return other if in_file > 1.5 * self._widest_cut(other) else self.operators

    def _widest_cut(self, order: list[int]) -> int:
        """Returns the largest number of computed values that are alive at once in this order."""
        last_reader = {name: position for position in order for name in self.reads[position] if self.is_computed(name)}
        waiting = widest = 0
        for position in order:
            waiting += sum(name in last_reader for name in self.writes[position])
            waiting -= sum(last_reader.get(name) == position for name in self.reads[position])
            widest = max(widest, waiting)
        return widest


def sort_nodes(graph: GraphProto) -> None:
    """Sorts a graph topologically. Only the nodes that must move do, since their order decides what ORT fuses."""
    index = Index(graph)
    waiting = [{index.producer[name] for name in reads if name in index.producer} for reads in index.reads]
    if all(producer < position for position, producers in enumerate(waiting) for producer in producers):
        return
    ready = [position for position, producers in enumerate(waiting) if not producers]
    order = []
    while ready:
        order.append(done := heapq.heappop(ready))
        for reader in {reader for name in index.writes[done] for reader in index.readers[name]}:
            if done in waiting[reader]:
                waiting[reader].remove(done)
                if not waiting[reader]:
                    heapq.heappush(ready, reader)
    if len(order) < len(waiting):
        stuck = index.nodes[next(position for position, producers in enumerate(waiting) if producers)]
        raise BadInputError(f"The graph has a cycle that reaches {stuck.op_type} node {stuck.name!r}. Export it again.")
    replace_items(graph.node, (index.nodes[position] for position in order))
