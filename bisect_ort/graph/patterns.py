"""Finds the groups of nodes in a graph that have the operators of a given group, joined in the same way."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from onnx import NodeProto

from bisect_ort.graph.walk import operator_of

_COMMUTATIVE = ("Add", "Mul", "And", "Or", "Xor", "Equal", "Max", "Min", "Sum")
Match = tuple[NodeProto, ...]  # for each node of the pattern, the one that stands for it
IsAlike = Callable[[NodeProto, NodeProto], bool]  # takes a node of the pattern, and a candidate of its operator


class Pattern:
    """A group of nodes to look for. Two are joined if one reads the other's output, or both read the same value.

    Constants join nothing, since exporters share small ones all over a model.
    """

    def __init__(self, nodes: Sequence[NodeProto], is_constant: Callable[[str], bool]) -> None:
        """Orders the nodes so that each is joined to an earlier one. Those that are not joined are left out."""
        self.nodes = list(nodes[:1])
        self._links: list[tuple[int, str]] = []  # for each further node, an earlier one and the value that they share
        for number, node in enumerate(self.nodes):  # the list grows
            for value in (name for name in (*node.input, *node.output) if name and not is_constant(name)):
                for other in nodes:
                    if value in (*other.input, *other.output) and other not in self.nodes:
                        self.nodes.append(other)
                        self._links.append((number, value))
        self.is_connected = len(self.nodes) == len(nodes)

    def matches(self, nodes: Iterable[NodeProto], is_alike: IsAlike) -> Iterator[Match]:
        """Yields one match for each node that can stand for the pattern's first. Value names must be unique."""
        touching: dict[str, list[NodeProto]] = defaultdict(list)
        operators = {node.op_type for node in self.nodes}
        candidates = [node for node in nodes if node.op_type in operators]
        for node in candidates:
            for name in filter(None, dict.fromkeys((*node.input, *node.output))):
                touching[name].append(node)

        def fits(own: NodeProto, other: NodeProto) -> bool:
            return operator_of(own) == operator_of(other) and is_alike(own, other)

        def completed(match: Match) -> Iterator[Match]:
            if len(match) == len(self.nodes):
                yield match
                return
            own, (earlier, value) = self.nodes[len(match)], self._links[len(match) - 1]
            for name in _in_place_of(value, self.nodes[earlier], match[earlier]):
                for other in touching[name]:
                    if fits(own, other) and other not in match and name in _in_place_of(value, own, other):
                        yield from completed((*match, other))

        for node in candidates:
            if fits(self.nodes[0], node) and (match := next(completed((node,)), None)):
                yield match


def _in_place_of(value: str, own: NodeProto, other: NodeProto) -> list[str]:
    """Returns the values that `other` has where `own` has `value`."""
    if value in own.input and own.op_type in _COMMUTATIVE:
        return list(other.input)
    pairs = (*zip(own.input, other.input, strict=False), *zip(own.output, other.output, strict=False))
    return [theirs for ours, theirs in pairs if ours == value]
