"""The state of a scan: its windows of neighbouring nodes, the slices that they wait for, and the packs of those."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from bisect_ort.failure.compare import Difference
from bisect_ort.graph.case import Case
from bisect_ort.slicing.slicer import Slicer

Nodes = tuple[int, ...]
Differences = dict[
    Nodes, list[Difference] | None
]  # the differences of each slice so far, or None if it was not compared
Known = dict[bool, Differences]  # by whether the slices were cut with static shapes


@dataclass
class Window:
    """Some neighbouring nodes, and the slices of them that their examination is waiting for."""

    nodes: Nodes
    slicer: Slicer
    known: Known  # which all windows share, since they overlap
    asked_ahead: int
    wanted: list[Nodes] = field(default_factory=list)  # the slices to try in the next round

    @property
    def shown(self) -> Differences:
        return self.known[self.slicer.frozen]

    def differences(self, nodes: Sequence[int]) -> list[Difference] | None:
        self.require([tuple(nodes)])
        return self.shown[tuple(nodes)]

    def require(self, slices: Sequence[Nodes]) -> None:
        """Ends the examination until the next round, unless all these slices have been tried."""
        if missing := [nodes for nodes in slices if nodes not in self.shown]:
            self.wanted[:0] = missing
            raise NotYetKnownError

    def expect(self, upcoming: Iterator[list[int]]) -> None:
        self.wanted = [tuple(nodes) for nodes in itertools.islice(upcoming, self.asked_ahead)]


class NotYetKnownError(Exception):
    """The examination of a window needs a slice that has not been tried. It starts again after the next round."""


Question = tuple[Window, Nodes, Case]


@dataclass
class Pack:
    """Slices that will share a trial."""

    questions: list[Question] = field(default_factory=list)
    positions: set[int] = field(default_factory=set)
    nodes: int = 0
    data_bytes: int = 0

    def add(self, question: Question) -> None:
        _, positions, case = question
        self.questions.append(question)
        self.positions.update(positions)
        self.nodes, self.data_bytes = self.nodes + case.node_count, self.data_bytes + case.data_bytes
