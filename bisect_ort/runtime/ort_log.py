"""What ONNX Runtime's verbose log says about a session."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from bisect_ort.runtime.providers import CPU

MAX_NAMED_NODES, MAX_COMPLAINTS, LONGEST_COMPLAINT = 50, 4, 600


@dataclass(frozen=True)
class LogFacts:
    optimizers: list[str] = field(default_factory=list)  # in the order in which they finished
    modifying: list[str] = field(default_factory=list)
    node_counts: dict[str, int] = field(default_factory=dict)  # by provider
    nodes: dict[str, list[str]] = field(default_factory=dict)  # by provider; logged only when there are several
    errors: list[str] = field(default_factory=list)  # the first that were logged
    copies: int = 0  # the nodes that copy a tensor between the provider and the CPU

    @property
    def is_all_on_cpu(self) -> bool:
        return set(self.node_counts) == {CPU}

    @property
    def names_on_cpu(self) -> set[str]:
        """The log writes a node as `Type (name)`."""
        return {node.partition(" (")[2].removesuffix(")") for node in self.nodes.get(CPU, ())}


def complaints_in(log: str, levels: str = "EW") -> list[str]:
    """The first errors and warnings, without their time and their place in the source."""
    lines = re.findall(rf"\[[{levels}]:onnxruntime:[^,\n]*, [^\]\n]*\] +(.+)", log)
    plain = (line.rpartition("[ONNXRuntimeError] : ")[2].strip()[:LONGEST_COMPLAINT] for line in lines)
    return list(dict.fromkeys(plain))[:MAX_COMPLAINTS]


def read_log(log: str, assigned: Sequence[Sequence[str]] = ()) -> LogFacts:
    """`assigned` is the session's own record of providers and nodes, for a log that does not tell them."""
    passes = re.findall(r"GraphTransformer (\S+) modified: (\d)", log)
    counts: dict[str, int] = {}
    named: list[Sequence[str]] = []
    provider = None
    for text in re.findall(r"VerifyEachNodeIsAssignedToAnEp\] +(.*)", log):
        if placed := re.search(r"placed on \[(\w+)\](?:\. Number of nodes: (\d+))?", text):
            provider = placed[1]
            counts[provider] = int(placed[2] or 1)
        elif provider and re.match(r"\S+ \(", text):
            named.append((provider, text.strip()))
    if not counts:
        counts = dict(Counter(provider for provider, _ in assigned))
        named = list(assigned) if len(counts) > 1 else []
    nodes = {provider: [node for own, node in named if own == provider] for provider in counts if named}
    return LogFacts(
        optimizers=list(dict.fromkeys(name for name, _ in passes)),
        modifying=list(dict.fromkeys(name for name, modified in passes if modified == "1")),
        node_counts=counts,
        # Those on the CPU provider are all kept, since a node that was pinned there is looked for.
        nodes={provider: own if provider == CPU else own[:MAX_NAMED_NODES] for provider, own in nodes.items()},
        errors=complaints_in(log, "E"),
        copies=sum(node.startswith(("MemcpyToHost ", "MemcpyFromHost ")) for _, node in named),
    )
