"""Which nodes of a model the provider takes, which it leaves to the CPU provider, and why."""

from dataclasses import dataclass, field

from bisect_ort.graph.flatten import Place


@dataclass(frozen=True)
class LeftToCpu:
    """Nodes that the provider leaves for one cause."""

    op_type: str
    nodes: list[Place]  # of one that an optimizer makes, the last node that goes into it
    aspect: str
    text: str
    seconds: float | None = None  # that they took in one run. None if the model was not run for this.
    bytes_copied: int | None = None  # to them and from them, in that run


@dataclass(frozen=True)
class Stretch:
    """Nodes that follow each other in the file and run in the same place. Shape arithmetic interrupts none."""

    nodes: int
    left_operators: list[str]  # empty on the provider


@dataclass(frozen=True, kw_only=True)
class Placement:
    """Where one session has put a whole model."""

    on_provider: int  # the model's nodes, with those that optimizers fold or merge
    shape_arithmetic: int  # the nodes that ONNX Runtime keeps on the CPU on purpose
    copies: int  # the nodes that copy a tensor between the provider and the CPU
    partitions: int | None = None  # the pieces that a compiling provider makes of the model
    left_to_cpu: list[LeftToCpu] = field(default_factory=list)  # the costliest first
    stretches: list[Stretch] = field(default_factory=list)

    @property
    def nodes_left(self) -> int:
        return sum(len(group.nodes) for group in self.left_to_cpu)


@dataclass(frozen=True)
class Moved:
    """What a fix has done to the placement. The time of the fixed model is in its `RunTime`."""

    before: Placement | None  # None if the user's model makes no session
    after: Placement
    seconds_before: float | None  # of one run on the provider
