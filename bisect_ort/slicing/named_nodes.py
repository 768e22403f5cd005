"""Finds the node that an error message points at."""

import re
from collections.abc import Iterator

from onnx import NodeProto

from bisect_ort.graph.index import Index
from bisect_ort.graph.walk import nodes_in_bodies

_LONGEST_NAME = 500


def _possible_names(message: str) -> Iterator[str]:
    """Yields the parts of a message that may be the name of a node or a value.

    A fused node is named after one of its parts, as in `/a/Mul/LayerNormFusion/` or `Conv_3_token_9`, so the beginnings
    of names are yielded too.
    """
    quoted = re.findall(r"'([^'\n]+)'|Node \(([^()\n]+)\)", message)
    unusual = [token for token in re.split(r"""[\s'"(){}\[\],;<>]+""", message) if not token.strip(".:").isalpha()]
    for text in dict.fromkeys([*(a or b for a, b in quoted), *unusual]):
        if len(text) <= _LONGEST_NAME:
            yield text.strip(".:")
            yield from (text[: end.start()] for end in reversed(list(re.finditer("(?<=.)(/|_token_)", text))))


def _nodes_within(index: Index) -> Iterator[tuple[int, NodeProto]]:
    """Yields all nodes from the last to the first, each after its position or that of the node whose body holds it."""
    for position in reversed(index.operators):
        node = index.nodes[position]
        for inner in (node, *nodes_in_bodies(node)):
            yield position, inner


def named_node(index: Index, message: str) -> int | None:
    """Returns the last node whose name or output is in the message. A node in a body counts as the body's owner."""
    names, owners = set(_possible_names(message)) - {""}, dict[str, int]()
    for position, node in _nodes_within(index) if names else ():
        owners |= dict.fromkeys(names.intersection((node.name, *node.output)), position)
    return max(owners.values(), default=None)


def mentioned_node(index: Index, message: str) -> int | None:
    """Returns the named node, or else the last node of an operator that the message mentions, if there are few."""
    if (named := named_node(index, message)) is not None or not message:
        return named
    words = set(re.findall(r"[A-Za-z0-9]+", message))
    mentioned = {position for position, node in _nodes_within(index) if node.op_type in words}
    return max(mentioned) if 0 < len(mentioned) <= 2 else None
