"""What `report.json` holds. A report is only ever output: no step of the work reads one."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from bisect_ort.failure.compare import Difference
from bisect_ort.failure.failure import Failure
from bisect_ort.failure.signature import Signature
from bisect_ort.graph.functions import Place
from bisect_ort.result import Status
from bisect_ort.runtime.environment import Environment
from bisect_ort.runtime.target import Target
from bisect_ort.trials.counts import Phase
from bisect_ort.trials.oracle import Flakiness

SCHEMA_VERSION = 1
GENERATED = "generated inputs"
ONNX_RUNTIME = "ONNX Runtime"
Blame = Literal[
    "kernel",
    "graph_compiler",
    "optimizer",
    "driver",
    "model",
    "inputs",
    "size",
    "reference",
    "version",
    "settings",
    "precision",
    "conversion",
    "unknown",
]
Agreement = Literal["agrees", "drift", "random", "partly", "not_compared", "original"]  # the last: see `Restoration`
Side = Literal["target", "reference", "neither"]


@dataclass(frozen=True)
class NotCompared:
    """What a pass does not cover, because the reference gave no answer to compare it with."""

    reason: str
    is_everything: bool = True
    nodes: list[Place] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class InputsTried:
    description: str
    shapes: list[dict[str, list[int]]]  # for the first runs of one session


@dataclass(frozen=True)
class Unreached:
    """A branch or a loop's body that never ran."""

    owner: Place
    body: str
    nodes: int


@dataclass(frozen=True)
class Coverage:
    """What a pass covers."""

    inputs: list[InputsTried]
    never_ran: list[Unreached] | None  # None if that could not be measured
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ReproInput:
    name: str
    type: str
    producer: Place | None  # None: an input of the user's model, or a value that an edit made


@dataclass(frozen=True)
class Repro:
    nodes: list[Place]
    inputs: list[ReproInput]
    data_bytes: int
    runs: int
    real_values: list[str]  # the tensors and attributes that still hold the user's values
    shape_constants: list[str]  # axes, sizes and the like, which are the user's too
    is_one_minimal: bool = False
    is_tied: bool = False  # the original starts to fail at a node of the repro, or its error names one
    is_anonymized: bool = False
    archive_bytes: int | None = None

    @property
    def operators(self) -> list[str]:
        return [node.op_type for node in self.nodes]


@dataclass(frozen=True)
class Mismatch:
    worst: Difference
    first_divergence: str | None = None
    is_drift: bool = False
    onnx_reference_sides_with: Side | None = None
    pairs: list[list[float]] = field(default_factory=list)  # (reference, target)
    first_diverging_node: Place | None = None


@dataclass(frozen=True)
class SizeDependence:
    failing_nodes: int
    failing_bytes: int
    passing_nodes: int
    passing_bytes: int
    evidence: str


@dataclass(frozen=True)
class Experiment:
    change: str
    result: str


@dataclass(frozen=True)
class Condition:
    """One part of a trigger: an aspect of the repro that, changed alone, makes it pass."""

    aspect: str
    text: str
    failing: str = ""  # completes "It fails ...", for a title


@dataclass(frozen=True)
class Diagnosis:
    blame: Blame = "unknown"
    sentence: str = ""
    lowest_failing_level: str | None = None
    optimizers: list[str] = field(default_factory=list)
    placement: dict[str, int] = field(default_factory=dict)
    placed_nodes: dict[str, list[str]] = field(default_factory=dict)
    experiments: list[Experiment] = field(default_factory=list)
    each_optimizer_cures: bool = False  # else it takes disabling all of `optimizers`
    report_to: str | None = ONNX_RUNTIME  # None if the user can only change something themselves
    trigger: list[Condition] = field(default_factory=list)  # the most telling first, which the twin shows

    @property
    def aspects(self) -> list[str]:
        return [condition.aspect for condition in self.trigger]


@dataclass(frozen=True)
class Workaround:
    """Changes to the user's settings that make the whole model pass."""

    disabled_optimizers: list[str] = field(default_factory=list)
    session_config: dict[str, str] = field(default_factory=dict)
    provider_options: dict[str, str] = field(default_factory=dict)
    optimization_level: str | None = None
    free_dimensions: dict[str, int] = field(default_factory=dict)
    agreement: Agreement = "not_compared"
    removed_settings: list[list[str]] = field(default_factory=list)  # a field of the target, and an entry in it
    cpu_nodes: list[Place] = field(default_factory=list)  # those that these settings keep on the CPU provider

    def applied_to(self, target: Target) -> Target:
        """The one place where changes meet the user's settings, so what is printed is what was verified."""
        target = target.without(self.removed_settings)
        return replace(
            target.with_disabled(self.disabled_optimizers),
            session_config={**target.session_config, **self.session_config},
            provider_options={**target.provider_options, **self.provider_options},
            optimization_level=self.optimization_level or target.optimization_level,
            free_dimensions={**target.free_dimensions, **self.free_dimensions},
        )


@dataclass(frozen=True)
class Split:
    stages: int
    cpu_nodes: list[Place]
    is_verified: bool
    result: str
    is_cut_short: bool = False  # by a limit, so it is not known whether splitting helps


@dataclass(frozen=True)
class Proof:
    """How the old nodes of a change were compared with the new ones."""

    places: int  # none if the change left every node and constant as it was
    comparisons: int  # the sets of values on which both were run, at all places together
    evaluated_by: list[str]  # what ran the old nodes
    unreached_places: int  # no inputs got there, so their values were made up

    @classmethod
    def of_all(cls, proofs: Sequence["Proof"]) -> "Proof":
        return cls(
            places=sum(each.places for each in proofs),
            comparisons=sum(each.comparisons for each in proofs),
            evaluated_by=list(dict.fromkeys(name for each in proofs for name in each.evaluated_by)),
            unreached_places=sum(each.unreached_places for each in proofs),
        )


@dataclass(frozen=True)
class Change:
    """One rewrite, and the nodes of the user's model that it was applied to."""

    rewrite: str  # several that were combined are joined by " + "
    description: str
    nodes: list[Place]
    fault: int = 1  # the number of the fault that it repairs
    proof: Proof | None = None  # None for nodes from the original, which are meant to compute something else


@dataclass(frozen=True)
class FixVerification:
    """How the written file was checked."""

    agreement: Agreement  # of the fixed model on the target with the reference
    coverage: Coverage
    equals_original: bool  # True only if that was measured for every change
    difference: Difference | None = None  # the largest, of the fixed model on the target from the reference
    cpu_nodes: list[str] = field(default_factory=list)  # those that the provider leaves to the CPU provider, as logged
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class RunTime:
    """The fastest of three runs in one session. None stands for one that could not be measured."""

    fixed_seconds: float | None = None
    cpu_seconds: float | None = None  # of the original on the CPU provider
    is_cpu_optimized: bool = True


@dataclass(frozen=True)
class Restoration:
    """What a fix from the original achieved. The errors are those of `Conversion`."""

    regions: int
    error: float
    error_on_other_inputs: float | None
    bytes_before: int
    bytes_after: int
    converter_option: str | None  # the argument in which a converter takes `node_names`
    node_names: list[str]  # those that the converter must leave alone, as it names them


@dataclass(frozen=True)
class Fix:
    """What `fixed/model.onnx` is."""

    changes: list[Change]
    verification: FixVerification
    time: RunTime
    only_for_shapes: dict[str, list[int | str | None]] | None = None  # the inputs whose dimensions were fixed
    restoration: Restoration | None = None


@dataclass(frozen=True)
class SuggestedFix:
    """A rewrite that makes the repro pass. It has not been tried on the whole model."""

    rewrite: str
    description: str
    command: str | None  # None if the model or its inputs were given in memory
    is_for_shapes: bool = False


@dataclass(frozen=True)
class NoFix:
    """Why `--fix` left no model."""

    reason: str
    tried: list[Experiment] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)  # those that repaired the faults before the one that remains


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
    nodes: list[Place]  # the original's last node of each of the first regions
    regions: int  # several if they were measured together
    own_error: float  # of the first, fed the original's values
    cost: float  # the model's error when all else is restored


@dataclass(frozen=True)
class TradeOff:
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


@dataclass(frozen=True, kw_only=True)
class Report:
    schema_version: int = SCHEMA_VERSION
    tool_version: str
    status: Status
    model: str
    original_nodes: int
    target: Target
    test_command: list[str] | None = None
    environment: Environment
    generated_inputs: list[str]
    trials: int = 0
    seconds: float = 0
    phases: dict[str, Phase] = field(default_factory=dict)
    failure: Failure | None = None  # the repro's
    code_meaning: str | None = None
    signature: Signature | None = None
    original_failure: Failure | None = None
    reference_failure: Failure | None = None  # on the repro
    unexpected_outputs: str | None = None  # how a passing model differs from the outputs in its test data
    not_compared: NotCompared | None = None
    coverage: Coverage | None = None  # of a pass
    failing_inputs: InputsTried | None = None
    rejects_every_input: bool = False  # the inputs were generated, and the reference fails on all that were tried
    flakiness: Flakiness | None = None
    mismatch: Mismatch | None = None
    size_dependence: SizeDependence | None = None
    repro: Repro | None = None
    unconfirmed_nodes: list[Place] = field(default_factory=list)  # of a smaller case, in unconfirmed/
    places: list[Place] = field(default_factory=list)
    diagnosis: Diagnosis | None = None
    workaround: Workaround | None = None
    split: Split | None = None
    conversion: Conversion | None = None
    fix: Fix | None = None
    suggested_fix: SuggestedFix | None = None
    no_fix: NoFix | None = None
    notes: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)  # with --all or several faults, their folders
    history: list[tuple[int, int]] = field(default_factory=list)  # (trials, nodes left)
