"""Finds the node that an error message points at."""

import re
from collections.abc import Iterator

from bisect_ort.graph.index import Index
from bisect_ort.graph.walk import bodies_of, nodes_in

_LONGEST_NAME = 500


def _possible_names(message: str) -> Iterator[str]:
    """A fused node is named after one of its parts, as in `/a/Mul/LayerNormFusion/` or `Conv_3_token_9`."""
    quoted = re.findall(r"'([^'\n]+)'|Node \(([^()\n]+)\)", message)
    unusual = [token for token in re.split(r"""[\s'"(){}\[\],;<>]+""", message) if not token.strip(".:").isalpha()]
    for text in dict.fromkeys([*(a or b for a, b in quoted), *unusual]):
        if len(text) <= _LONGEST_NAME:
            yield text.strip(".:")
            yield from (text[: end.start()] for end in reversed(list(re.finditer("(?<=.)(/|_token_)", text))))


def hinted_node(index: Index, message: str) -> int | None:
    """A name inside a body points at the node that owns the body."""
    owners: dict[str, int] = {}
    by_type: dict[str, set[int]] = {}
    for position in reversed(index.operators if message else []):
        node = index.nodes[position]
        for inner in (node, *(nested for body in bodies_of(node) for nested in nodes_in(body))):
            owners |= dict.fromkeys(filter(None, (inner.name, *inner.output)), position)
            by_type.setdefault(inner.op_type, set()).add(position)
    if named := [owners[name] for name in _possible_names(message) if name in owners]:
        return max(named)
    mentioned = {position for word in re.findall(r"[A-Za-z0-9]+", message) for position in by_type.get(word, ())}
    return max(mentioned) if 0 < len(mentioned) <= 2 else None
