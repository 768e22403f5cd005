"""The experiments on a repro, and the cause and the trigger that they show."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from bisect_ort.facts.changed_settings import Cure
from bisect_ort.facts.measurements import Side
from bisect_ort.runtime.environment import Gpu
from bisect_ort.runtime.ort_log import LogFacts
from bisect_ort.trials.verdict import Verdict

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
    "concurrency",
    "unknown",
]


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
    passes_on_release: str | None = None  # a newer one that is installed
    trigger: list[Condition] = field(default_factory=list)  # the most telling first, which the twin shows
    fails_on_optimized_cpu: bool = False  # in the same way, so the tested provider is not to blame

    @property
    def blames_the_target(self) -> bool:
        """Whether the runtime mishandles the nodes, as opposed to a fault of the model, the reference or rounding."""
        return self.report_to is not None and self.blame not in ("reference", "version", "conversion")

    @property
    def aspects(self) -> list[str]:
        return [condition.aspect for condition in self.trigger]


@dataclass(frozen=True)
class Vote:
    """What one more evaluator, or one more form of the repro, says of a wrong result."""

    voter: str
    side: Side  # whose answer it gives
    weight: int


@dataclass(frozen=True)
class FalseDeclaration:
    name: str
    declared: str
    real: str


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """The results of the experiments. None stands for one that was not run."""

    could_change_settings: bool = True
    unsupported_version: str | None = None
    newer_release_that_runs: str | None = None  # what this one has no kernel or no operator for
    computes_in: str | None = None  # the format of float32 on the provider, if that is less
    leaves_float16: bool = False  # that format is float16, and the repro's values do not fit it
    long_sum: str | None = None  # says which sum is so long that its own roundings explain the error
    with_full_precision: Cure | None = None  # the switch that raises the precision, if the repro passes with it
    harmful_settings: Cure | None = None
    invalidity: str | None = None
    false_declarations: Sequence[FalseDeclaration] = ()
    other_inputs_that_pass: str | None = None
    unoptimized: Verdict | None = None
    lowest_failing_level: str | None = None
    optimizers: Sequence[str] = ()
    each_optimizer_cures: bool = False  # else it takes disabling all of them
    without_graph_fusion: Verdict | None = None
    without_vendor_kernels: Verdict | None = None
    fails_on_optimized_cpu: bool = False
    static_helps: bool = False
    passing_gpus: Sequence[Gpu] = ()
    onnx_reference_runs: bool = False
    votes: Sequence[Vote] = ()  # of a wrong result that no setting cures
    log: LogFacts = field(default_factory=LogFacts)
    cures: Sequence[Cure] = ()  # of the repro, the narrowest first
    experiments: Sequence[Experiment] = ()

    def voters_for(self, side: Side) -> list[str]:
        return [each.voter for each in self.votes if each.side == side]

    @property
    def has_reference_lost(self) -> bool:
        """Whether the votes for the target's answer outweigh those for the reference's."""
        return sum(each.weight * ((each.side == "target") - (each.side == "reference")) for each in self.votes) > 0
