"""Reads ONNX Runtime's verbose log of a session."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from bisect_ort.runtime.providers import CPU

MAX_COMPLAINTS, LONGEST_COMPLAINT = 4, 600
COPIES = ("MemcpyToHost", "MemcpyFromHost")


@dataclass(frozen=True)
class LogFacts:
    """Which optimizers ran, and which provider has which nodes. The field names are part of the journal."""

    optimizers: list[str] = field(default_factory=list)  # in the order in which they finished
    modifying: list[str] = field(default_factory=list)  # those that changed the graph
    node_counts: dict[str, int] = field(default_factory=dict)  # by provider
    nodes: dict[str, list[str]] = field(default_factory=dict)  # by provider, each as `Type (name)`
    errors: list[str] = field(default_factory=list)  # the first that were logged
    copies: int = 0  # the nodes that copy a tensor between the provider and the CPU
    kept_on_cpu: list[str] = field(default_factory=list)  # names of the nodes that a provider was not offered
    compiled: list[str] = field(default_factory=list)  # nodes that a provider took, and the log does not name

    @property
    def is_all_on_cpu(self) -> bool:
        return set(self.node_counts) == {CPU}

    @property
    def nodes_on_providers(self) -> list[str]:
        """The nodes that are known to be on another provider than the CPU's."""
        return [*self.compiled, *(node for provider, own in self.nodes.items() if provider != CPU for node in own)]

    @property
    def names_on_cpu(self) -> set[str]:
        return {type_and_name(node)[1] for node in self.nodes.get(CPU, ())}


def type_and_name(logged_node: str) -> tuple[str, str]:
    """Splits `Type (name)`."""
    op_type, _, rest = logged_node.partition(" (")
    return op_type, rest.removesuffix(")")


def complaints_in(log: str, levels: str = "EW") -> list[str]:
    """Returns the first errors and warnings, without their time and their place in the source."""
    lines = re.findall(rf"\[[{levels}]:onnxruntime:[^,\n]*, [^\]\n]*\] +(.+)", log)
    plain = (line.rpartition("[ONNXRuntimeError] : ")[2].strip()[:LONGEST_COMPLAINT] for line in lines)
    return list(dict.fromkeys(plain))[:MAX_COMPLAINTS]


def without_verbose_lines(output: str) -> str:
    """Drops what only the verbose log has, so that the last words of a process are the same with and without that."""
    return re.sub(r"(?m)^.*\[[VI]:onnxruntime:.*\n?", "", output)


def read_log(log: str, assigned: Sequence[Sequence[str]] = ()) -> LogFacts:
    """Reads a log. `assigned` is the session's own record of providers and nodes, and fills in what the log lacks."""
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
    if set(counts) == {CPU}:
        named = list(assigned)
    logged = {node for _, node in named}
    return LogFacts(
        optimizers=list(dict.fromkeys(name for name, _ in passes)),
        modifying=list(dict.fromkeys(name for name, modified in passes if modified == "1")),
        node_counts=counts,
        nodes={provider: [node for own, node in named if own == provider] for provider in counts if named},
        errors=complaints_in(log, "E"),
        copies=sum(type_and_name(node)[0] in COPIES for _, node in named),
        kept_on_cpu=list(dict.fromkeys(re.findall(r"Force fallback to CPU execution for node: (.*?) because", log))),
        compiled=[node for own, node in assigned if named and own != CPU and node not in logged],
    )
