"""The ways to ship a model that fails: a fixed file or stages, and why there is none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from bisect_ort.facts.changed_settings import Workaround
from bisect_ort.facts.costs import Conversion
from bisect_ort.facts.covered import Agreement, Coverage
from bisect_ort.facts.diagnosis import Experiment
from bisect_ort.facts.unfinished import Unfinished
from bisect_ort.facts.where_it_runs import Moved
from bisect_ort.failure.compare import Difference
from bisect_ort.graph.flatten import Place

OnCpu = Literal["passes", "fails_as_the_original"]  # on the optimized CPU provider


@dataclass(frozen=True)
class Split:
    """What `--split` has made of the model, and whether those stages pass."""

    stages: int
    cpu_nodes: list[Place]
    is_verified: bool
    result: str
    is_cut_short: bool = False  # by a limit, so it is not known whether splitting helps
    unfinished: list[Unfinished] = field(default_factory=list)  # in its verification


@dataclass(frozen=True)
class NotShown:
    """Inputs of a changed place on which its new nodes are not known to be right on the target."""

    place: str
    inputs: str  # completes "On ..."
    reason: str
    may_be_avoidable: bool = False  # they fail on ordinary inputs, so another rewrite may do better


@dataclass(frozen=True)
class TargetProof:
    """How the new nodes of a change were run on the target, apart from the model."""

    places: int = 0  # of places that are alike, one is run for all
    probes: int = 0  # the sets of values that they have passed, at all places together
    compared: int = 0  # those of them whose results were compared with the reference's
    not_shown: list[NotShown] = field(default_factory=list)

    @classmethod
    def of_all(cls, proofs: Sequence["TargetProof"]) -> "TargetProof":
        return cls(
            places=sum(each.places for each in proofs),
            probes=sum(each.probes for each in proofs),
            compared=sum(each.compared for each in proofs),
            not_shown=[gap for each in proofs for gap in each.not_shown],
        )


@dataclass(frozen=True)
class Proof:
    """How the old nodes of a change were compared with the new ones."""

    places: int  # none if the change left every node and constant as it was
    comparisons: int  # the sets of values on which both were run, at all places together
    evaluated_by: list[str]  # what ran the old nodes
    unreached_places: int  # no inputs got there, so their values were made up
    on_target: TargetProof | None = None  # None if nothing was run there

    @classmethod
    def of_all(cls, proofs: Sequence["Proof"]) -> "Proof":
        on_target = [each.on_target for each in proofs if each.on_target]
        return cls(
            places=sum(each.places for each in proofs),
            comparisons=sum(each.comparisons for each in proofs),
            evaluated_by=list(dict.fromkeys(name for each in proofs for name in each.evaluated_by)),
            unreached_places=sum(each.unreached_places for each in proofs),
            on_target=TargetProof.of_all(on_target) if on_target else None,
        )


@dataclass(frozen=True)
class Edit:
    """One step of a fix, by which another copy of the model can be changed alike. It has names, and no values."""

    steps: list[str]  # the identity of a mend, or those of rewrites that follow each other
    names: list[str]  # the keys of the nodes, or for an overflow the values


@dataclass(frozen=True)
class Change:
    """One rewrite, and the nodes of the user's model that it was applied to."""

    rewrite: str  # several that were combined are joined by " + "
    description: str
    nodes: list[Place]
    fault: int = 1  # the number of the fault that it repairs
    proof: Proof | None = None  # None for nodes from the original, which are meant to compute something else
    target: str | None = None  # the name of the target whose fault that is, if it is not the report's own
    edits: tuple[Edit, ...] = field(default=(), compare=False, metadata={"not_stored": True})  # `Fix` has them all


@dataclass(frozen=True)
class FixVerification:
    """How the written file was checked."""

    agreement: Agreement  # of the fixed model on the target with the reference
    coverage: Coverage
    equals_original: bool  # True only if that was measured for every change
    difference: Difference | None = None  # the largest, of the fixed model on the target from the reference
    cpu_nodes: list[str] = field(default_factory=list)  # those that the provider leaves to the CPU provider, as logged
    notes: list[str] = field(default_factory=list)
    unfinished: list[Unfinished] = field(default_factory=list)


@dataclass(frozen=True)
class RunTime:
    """The fastest of three runs in one session, or one that is slow. None stands for one that could not be measured."""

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
class Detour:
    """The nodes that a fixed model keeps on the CPU provider, as its session has logged them."""

    nodes: list[Place]
    followers: list[Place]  # other nodes of the user's that have moved with them
    copies: int  # between the provider and the CPU, in the whole model
    copies_before: int | None  # None if the user's model makes no session


@dataclass(frozen=True)
class CheckOnTarget:
    """How a fixed model has passed on one of several targets."""

    name: str
    agreement: Agreement
    copies: int | None  # between the provider and the CPU; None if the target has only the CPU provider
    copies_before: int | None  # None too if the user's model makes no session there


@dataclass(frozen=True)
class Fix:
    """What `fixed/model.onnx` is."""

    changes: list[Change]
    verification: FixVerification
    time: RunTime
    only_for_shapes: dict[str, list[int | str | None]] | None = None  # the inputs whose dimensions were fixed
    restoration: Restoration | None = None
    detour: Detour | None = None
    moved: Moved | None = None  # with --no-cpu-fallback
    interface_changes: list[str] = field(default_factory=list)  # each completes "The fixed model ..."
    on_cpu: OnCpu | None = None  # None if it has no other provider to fall back from, or that cannot be chosen
    targets: list[CheckOnTarget] = field(default_factory=list)  # if there are several
    edits: list[Edit] | None = None  # in their order. None if it has moved or restored nodes, or fixed shapes.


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
    is_partly_fixed: bool = False  # the model with those changes is in partly-fixed/


@dataclass(frozen=True)
class WorkaroundSearch:
    """What has come of trying other settings on the whole model."""

    workaround: Workaround | None = None
    experiments: tuple[Experiment, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Remedies:
    """The remedies that have been found so far, and the settings that were tried."""

    workaround: Workaround | None = None
    split: Split | None = None
    fix: Fix | None = None
    no_fix: NoFix | None = None
    suggested_fix: SuggestedFix | None = None
    conversion: Conversion | None = None  # the comparison by which a fix has chosen the regions to restore
    experiments: tuple[Experiment, ...] = ()

    def with_fault_numbers(self, numbers: Mapping[int, int]) -> "Remedies":
        """Gives each change the number under which its fault is reported, where that is not the search's own."""

        def renumbered(changes: list[Change]) -> list[Change]:
            return [replace(each, fault=numbers.get(each.fault, each.fault)) for each in changes]

        fix = self.fix and replace(self.fix, changes=renumbered(self.fix.changes))
        return replace(
            self, fix=fix, no_fix=self.no_fix and replace(self.no_fix, changes=renumbered(self.no_fix.changes))
        )
