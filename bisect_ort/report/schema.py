"""What `report.json` holds. A report is only ever output: no step of the work reads one."""

from dataclasses import dataclass, field

from bisect_ort.facts.changed_settings import Workaround
from bisect_ort.facts.costs import Conversion
from bisect_ort.facts.covered import Coverage, InputsTried, NotCompared
from bisect_ort.facts.diagnosis import Diagnosis
from bisect_ort.facts.fix import Fix, NoFix, Split, SuggestedFix
from bisect_ort.facts.measurements import Mismatch, SizeDependence
from bisect_ort.facts.on_targets import OnTarget
from bisect_ort.facts.stored_fault import StoredPlace
from bisect_ort.facts.unfinished import Unfinished
from bisect_ort.facts.where_it_runs import Placement
from bisect_ort.failure.failure import Failure
from bisect_ort.failure.signature import Signature
from bisect_ort.graph.flatten import Place
from bisect_ort.result import Status
from bisect_ort.runtime.environment import Environment
from bisect_ort.runtime.target import Target
from bisect_ort.trials.oracle import Flakiness
from bisect_ort.trials.progress import Phase

SCHEMA_VERSION = 1


@dataclass(frozen=True)
class ReproInput:
    name: str
    type: str
    producer: Place | None  # None: an input of the user's model, or a value that an edit made


@dataclass(frozen=True)
class ReproSummary:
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


@dataclass(frozen=True, kw_only=True)
class Recognised:
    """The known fault that a confirmed repro matches."""

    name: str
    fails_on: list[str]  # the releases on which its own repro has failed
    fixed_in: str | None = None  # a later release than the user's, on which its own repro passes
    report: str | None = None
    export_advice: str | None = None
    only_on_a_software_gpu: bool = False

    @property
    def is_reported_to_onnx_runtime(self) -> bool:
        """Whether a new issue would repeat it. The report may also be in the tracker of a model or a team."""
        return (self.report or "").startswith("https://github.com/microsoft/onnxruntime/")


@dataclass(frozen=True, kw_only=True)
class Report:
    """The content of `report.json`: one fault, or the verdict on a model with none."""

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
    placement: Placement | None = None
    failing_inputs: InputsTried | None = None
    rejects_every_input: bool = False  # the inputs were generated, and the reference fails on all that were tried
    threads: int | None = None  # if the fault needs several
    flakiness: Flakiness | None = None
    mismatch: Mismatch | None = None
    size_dependence: SizeDependence | None = None
    repro: ReproSummary | None = None
    unconfirmed_nodes: list[Place] = field(default_factory=list)  # of a smaller case, in unconfirmed/
    places: list[Place] = field(default_factory=list)
    stored_place: StoredPlace | None = None  # for a baseline
    diagnosis: Diagnosis | None = None
    known_fault: Recognised | None = None
    workaround: Workaround | None = None
    split: Split | None = None
    conversion: Conversion | None = None
    fix: Fix | None = None
    suggested_fix: SuggestedFix | None = None
    no_fix: NoFix | None = None
    unfinished: list[Unfinished] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)  # with --all or several faults, their folders
    targets: list[OnTarget] = field(default_factory=list)  # if there are several
    history: list[tuple[int, int]] = field(default_factory=list)  # (trials, nodes left)
