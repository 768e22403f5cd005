"""Finds the node that an error message points at."""

import re
from collections.abc import Iterator

from onnx import NodeProto

from bisect_ort.graph.index import Index
from bisect_ort.graph.walk import nodes_in_bodies

_LONGEST_NAME = 500


def _possible_names(message: str) -> Iterator[str]:
    """A fused node is named after one of its parts, as in `/a/Mul/LayerNormFusion/` or `Conv_3_token_9`."""
    quoted = re.findall(r"'([^'\n]+)'|Node \(([^()\n]+)\)", message)
    unusual = [token for token in re.split(r"""[\s'"(){}\[\],;<>]+""", message) if not token.strip(".:").isalpha()]
    for text in dict.fromkeys([*(a or b for a, b in quoted), *unusual]):
        if len(text) <= _LONGEST_NAME:
            yield text.strip(".:")
            yield from (text[: end.start()] for end in reversed(list(re.finditer("(?<=.)(/|_token_)", text))))


def _nodes_within(index: Index) -> Iterator[tuple[int, NodeProto]]:
    """From the last to the first, each with the position of the node that it is, or that it lies in."""
    for position in reversed(index.operators):
        node = index.nodes[position]
        for inner in (node, *nodes_in_bodies(node)):
            yield position, inner


def named_node(index: Index, message: str) -> int | None:
    """The node whose name or output the message holds. A name inside a body points at the node that owns the body."""
    names, owners = set(_possible_names(message)) - {""}, dict[str, int]()
    for position, node in _nodes_within(index) if names else ():
        owners |= dict.fromkeys(names.intersection((node.name, *node.output)), position)
    return max(owners.values(), default=None)


def hinted_node(index: Index, message: str) -> int | None:
    """The named node, or else one of a rare operator that the message mentions."""
    if (named := named_node(index, message)) is not None or not message:
        return named
    words = set(re.findall(r"[A-Za-z0-9]+", message))
    mentioned = {position for position, node in _nodes_within(index) if node.op_type in words}
    return max(mentioned) if 0 < len(mentioned) <= 2 else None
