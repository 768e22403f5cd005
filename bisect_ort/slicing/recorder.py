"""Computes the values that the whole model has at a cut, running only the nodes that this takes."""

import copy
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import TypeVar

from onnx import TypeProto

from bisect_ort.graph.case import Case, Feed
from bisect_ort.graph.index import Index
from bisect_ort.graph.operators import random_nodes
from bisect_ort.graph.slices import cut, slice_model
from bisect_ort.graph.types import known_types, type_of_feeds, types_in
from bisect_ort.slicing.problem import Record

KEPT_BYTES, KEPT_VALUES = 256 * 1024**2, 2000
BATCH_GROWTH = 16
Item = TypeVar("Item")
Recorded = dict[str, Sequence[Feed]]  # one feed for each run


class Recorder:
    """Computes the inner values of a case on demand, and caches those used last."""

    def __init__(self, case: Case, record: Record, *, is_for_values_only: bool = False) -> None:
        """`record` runs a slice. `is_for_values_only` skips shape inference, which is slow on a large model."""
        self.case = case
        self.index = Index(case.model.graph)
        self._types = cache(lambda: types_in(case.model) if is_for_values_only else known_types(case))
        self._record = record
        self._known: Recorded = {}  # the least recently used first
        self._unrunnable: list[set[int]] = []  # sets of nodes that could not be run
        self._failing_nodes: set[int] = set()
        # Drawn once and never forgotten, so that all later values belong to one run.
        self._random = {name for position in random_nodes(self.index) for name in self.index.writes[position]}

    @property
    def types(self) -> Mapping[str, TypeProto]:
        return self._types()

    def using(self, record: Record) -> "Recorder":
        """Returns a copy that computes its values with another `record`, and starts with none."""
        other = copy.copy(self)
        other._record, other._known, other._unrunnable, other._failing_nodes = record, {}, [], set()
        return other

    def knowing(self, names: Collection[str]) -> "Recorder":
        """Returns a copy that starts with only these of the known values, and the random ones."""
        other = copy.copy(self)
        other._known = {name: self._known[name] for name in (*names, *sorted(self._random)) if name in self._known}
        return other

    def as_it_is(self) -> "Recorder":
        """Returns a copy that gives the values that are known now, and computes no others."""
        other = copy.copy(self)
        other._known, other._unrunnable = dict(self._known), [set()]  # the empty set is part of every set of nodes
        return other

    def values(self, names: Sequence[str]) -> Recorded | None:
        """Returns these values for every run, or None if the nodes that compute them cannot be run."""
        missing = [name for name in names if name not in self._known]
        if missing and not self._compute(missing):
            return None
        found = {name: self._known.pop(name) for name in names}
        self._forget_oldest()
        self._known |= found
        return found

    def in_batches(self, items: Sequence[Item], needs: Callable[[Item], Sequence[str]]) -> Iterator[Item]:
        """Yields the items, and records ahead the values that each `needs`.

        One run records them for as many items as the cache has room for. Each alone would run all the nodes above it.
        """
        done, count = 0, 1
        while batch := items[done : done + count]:
            values = self._values_for([needs(item) for item in batch])
            size = sum(feed.nbytes for feeds in values.values() for feed in feeds)
            done, count = done + len(batch), max(1, min(BATCH_GROWTH * count, count * KEPT_BYTES // (2 * size + 1)))
            yield from batch

    def _values_for(self, needs: Sequence[Sequence[str]]) -> Recorded:
        """Records all these lists of names in one run. If that fails at a known node, it records those that avoid it.

        After any other failure the caller asks for each on its own. Halving could repeat a crash or a hang many times.
        """
        while True:
            failing = set(self._failing_nodes)
            clear = (names for names in needs if not failing or failing.isdisjoint(self.index.ancestors(names)))
            values = self.values(list(dict.fromkeys(name for names in clear for name in names)))
            if values is not None or failing == self._failing_nodes:
                return values or {}

    def note_failing_node(self, position: int) -> None:
        """Takes note of the node at which a run has failed, so that nothing below it is tried again."""
        self._failing_nodes.add(position)

    def _compute(self, names: list[str]) -> bool:
        needed = self.index.ancestors(names, self._known.__contains__)
        if not needed.isdisjoint(self._failing_nodes) or any(failed <= needed for failed in self._unrunnable):
            return False
        drawn = [name for position in sorted(needed) for name in self.index.writes[position] if name in self._random]
        wanted = list(dict.fromkeys([*names, *drawn]))
        piece = cut(self.index, needed, wanted)
        # Plain types, because a declared shape may be stale, and only the values matter here.
        types = {n: self._plain_type(n) for n in piece.inputs} | {n: self.types[n] for n in wanted if n in self.types}
        model = slice_model(self.case.model, self.index, piece, types)
        case = self.case.with_model(model, {name: self._known[name] for name in piece.inputs})
        if (outputs := self._record(replace(case, is_for_values=True))) is None:
            self._unrunnable.append(needed)
            return False
        if any(name not in run for run in outputs for name in wanted):  # Python cannot fetch every type
            return False
        self._known |= {name: [run[name] for run in outputs] for name in wanted}
        return True

    def _plain_type(self, name: str) -> TypeProto:
        declared = self.types.get(name, TypeProto())
        if declared.HasField("optional_type"):
            return declared
        return type_of_feeds(self._known[name], static=False) or declared

    def _forget_oldest(self) -> None:
        sizes = {name: sum(feed.nbytes for feed in feeds) for name, feeds in self._known.items()}
        excess = sum(sizes.values()) - KEPT_BYTES
        for name, size in sizes.items():
            if (excess > 0 or len(self._known) > KEPT_VALUES) and name not in self._random:
                del self._known[name]
                excess -= size
