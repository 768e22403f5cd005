"""How far a converted model is from its original, and what each of its regions costs."""

from dataclasses import dataclass, field

from bisect_ort.graph.flatten import Place


@dataclass(frozen=True)
class Matched:
    """How many values each model computes, and how many of them were matched in each way."""

    original_values: int
    converted_values: int
    by_name: int
    by_structure: int
    by_values: int


@dataclass(frozen=True)
class RegionCost:
    """How much of a converted model's error one region causes, or several that were measured together."""

    nodes: list[Place]  # the original's last node of each of the first regions
    regions: int  # several if they were measured together
    own_error: float  # of the first, fed the original's values
    cost: float  # the model's error when all else is restored


@dataclass(frozen=True)
class TradeOff:
    """The size and the error of the model with so many of its costliest regions restored."""

    regions: int
    bytes: int
    error: float


@dataclass(frozen=True, kw_only=True)
class Conversion:
    """The comparison with `--original`. An error is a relative one, and ends at 1."""

    original: str
    error: float | None  # None if the converted model fails
    matched: Matched | None = None
    changed_regions: int = 0
    costs: list[RegionCost] = field(default_factory=list)  # the highest first
    errors_along: list[tuple[int, float]] = field(default_factory=list)  # (position of a node, its region's own error)
    trade_off: list[TradeOff] = field(default_factory=list)
    original_nodes: list[Place] = field(default_factory=list)  # those that the repro stands for
    command: str | None = None  # that goes on with --fix
