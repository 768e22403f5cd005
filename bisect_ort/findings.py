"""What a run finds out, as plain data. `Report` is what `report.json` holds."""

from dataclasses import dataclass, field
from typing import Any, Literal

SCHEMA_VERSION = 1
Kind = Literal["error", "crash", "hang", "memory", "device_lost", "mismatch"]
Stage = Literal["create", "run"]
Sort = Literal["shape", "nan", "values"]
Status = Literal["reduced", "unconfirmed", "interrupted", "in_progress", "passes", "drift", "random"]
Blame = Literal["kernel", "graph_compiler", "optimizer", "driver", "model", "inputs", "size", "reference", "unknown"]


@dataclass(frozen=True)
class Failure:
    kind: Kind
    stage: Stage
    message: str
    code: str | None = None  # an HRESULT, a signal or an exit code
    sort: Sort | None = None  # of a mismatch

    @property
    def headline(self) -> str:
        what = {
            "error": "An error",
            "crash": "A crash",
            "hang": "A hang",
            "memory": "Running out of memory",
            "device_lost": "A lost device",
            "mismatch": {"shape": "A wrong shape or type", "nan": "A wrong NaN"}.get(self.sort or "", "A wrong result"),
        }[self.kind]
        when = "" if self.kind == "mismatch" else " at session creation" if self.stage == "create" else " at run"
        return what + (f" ({self.code})" if self.code else "") + when


@dataclass(frozen=True)
class Signature:
    kind: Kind
    stage: Stage
    code: str | None = None
    op_type: str | None = None
    source: str | None = None
    words: tuple[str, ...] = ()
    names: tuple[str, ...] = ()  # those of `words` that are also names in the model
    sort: Sort | None = None

    def matches(self, other: "Signature") -> bool:
        names = {*self.names, *other.names}
        ours, theirs = (
            (s.kind, s.stage, s.code, s.op_type, s.source, s.sort, [word for word in s.words if word not in names])
            for s in (self, other)
        )
        return ours == theirs

    @property
    def is_weak(self) -> bool:
        """Many unrelated faults would look like this."""
        return self.kind != "mismatch" and not self.op_type and not self.words


@dataclass(frozen=True)
class Difference:
    output: str
    run: int
    sort: Sort
    got: str = ""
    want: str = ""
    index: list[int] = field(default_factory=list)  # of the worst element
    error: float = 0
    scale: float = 0  # the reference's largest finite magnitude
    count: int = 0
    elements: int = 0
    is_exact_type: bool = False
    breaks_tolerance: bool = False

    @property
    def relative(self) -> float:
        return 1.0 if self.sort != "values" or self.is_exact_type or not self.scale else self.error / self.scale


@dataclass(frozen=True)
class Gpu:
    index: int
    name: str
    driver: str


@dataclass(frozen=True)
class Environment:
    onnxruntime: str
    packages: list[str]
    plugin: str | None  # the module that brings the provider
    python: str
    system: str
    system_version: str
    architecture: str
    gpus: list[Gpu]
    reference: str | None


@dataclass(frozen=True)
class Place:
    """A node of the user's model."""

    name: str
    op_type: str
    output: str

    def __str__(self) -> str:
        return f"{self.op_type} {self.name!r}" if self.name else f"the {self.op_type} that gives {self.output!r}"


@dataclass(frozen=True)
class ReproInput:
    name: str
    type: str
    producer: Place | None  # None: an input of the user's model, or a value that an edit made


@dataclass
class Repro:
    nodes: list[Place]
    inputs: list[ReproInput]
    data_bytes: int
    runs: int
    real_values: list[str]  # the tensors and attributes that still hold the user's values
    shape_constants: list[str]  # axes, sizes and the like, which are the user's too
    is_one_minimal: bool = False
    is_tied: bool = False  # the original fails through the repro's last node, and not before it
    is_anonymized: bool = False
    archive_bytes: int | None = None

    @property
    def operators(self) -> list[str]:
        return [node.op_type for node in self.nodes]


@dataclass(frozen=True)
class Flakiness:
    failures: int
    attempts: int
    tries: int


@dataclass
class Mismatch:
    worst: Difference
    first_divergence: str | None = None
    is_drift: bool = False
    onnx_reference_sides_with: Literal["target", "reference", "neither"] | None = None
    pairs: list[list[float]] = field(default_factory=list)  # (reference, target)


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


@dataclass
class Diagnosis:
    blame: Blame = "unknown"
    sentence: str = ""
    lowest_failing_level: str | None = None
    optimizers: list[str] = field(default_factory=list)
    placement: dict[str, int] = field(default_factory=dict)
    placed_nodes: dict[str, list[str]] = field(default_factory=dict)
    experiments: list[Experiment] = field(default_factory=list)


@dataclass(frozen=True)
class Workaround:
    """Changes to the user's settings that make the whole model pass."""

    disabled_optimizers: list[str] = field(default_factory=list)
    session_config: dict[str, str] = field(default_factory=dict)
    provider_options: dict[str, str] = field(default_factory=dict)
    optimization_level: str | None = None
    free_dimensions: dict[str, int] = field(default_factory=dict)
    agreement: Literal["agrees", "drift", "random", "not_compared"] = "not_compared"


@dataclass(frozen=True)
class Split:
    stages: int
    cpu_nodes: list[Place]
    is_verified: bool
    result: str


@dataclass
class Phase:
    trials: int = 0
    seconds: float = 0


@dataclass(kw_only=True)
class Report:
    schema_version: int = SCHEMA_VERSION
    tool_version: str
    status: Status
    model: str
    original_nodes: int
    target: dict[str, Any]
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
    flakiness: Flakiness | None = None
    mismatch: Mismatch | None = None
    size_dependence: SizeDependence | None = None
    repro: Repro | None = None
    places: list[Place] = field(default_factory=list)
    diagnosis: Diagnosis | None = None
    workaround: Workaround | None = None
    split: Split | None = None
    notes: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)  # with --all, the folders of the faults
    history: list[tuple[int, int]] = field(default_factory=list)  # (trials, nodes left)
