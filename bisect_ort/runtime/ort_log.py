"""What ONNX Runtime's verbose log says about a session."""

import re
from dataclasses import dataclass, field

from bisect_ort.runtime.providers import CPU

MAX_NAMED_NODES = 50


@dataclass(frozen=True)
class LogFacts:
    optimizers: list[str] = field(default_factory=list)  # in the order in which they finished
    modifying: list[str] = field(default_factory=list)
    node_counts: dict[str, int] = field(default_factory=dict)  # by provider
    nodes: dict[str, list[str]] = field(default_factory=dict)  # by provider; logged only when there are several


def read_log(log: str) -> LogFacts:
    passes = re.findall(r"GraphTransformer (\S+) modified: (\d)", log)
    counts: dict[str, int] = {}
    nodes: dict[str, list[str]] = {}
    provider = None
    for text in re.findall(r"VerifyEachNodeIsAssignedToAnEp\] +(.*)", log):
        if placed := re.search(r"placed on \[(\w+)\](?:\. Number of nodes: (\d+))?", text):
            provider = placed[1]
            counts[provider] = int(placed[2] or 1)
        elif provider and re.match(r"\S+ \(", text):
            named = nodes.setdefault(provider, [])
            if provider == CPU or len(named) < MAX_NAMED_NODES:  # a node that was pinned there is looked for
                named.append(text.strip())
    return LogFacts(
        optimizers=list(dict.fromkeys(name for name, _ in passes)),
        modifying=list(dict.fromkeys(name for name, modified in passes if modified == "1")),
        node_counts=counts,
        nodes=nodes,
    )
