"""One fault of a model, from the first sight of it to the report. Each step returns a fuller one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from bisect_ort.facts.changed_settings import Cure
from bisect_ort.facts.costs import Conversion
from bisect_ort.facts.covered import NO_INPUTS, InputSet, NotCompared
from bisect_ort.facts.diagnosis import Blame, Diagnosis, Evidence
from bisect_ort.facts.endings import Inconclusive, Passes
from bisect_ort.facts.measurements import Mismatch, Overflow, SizeDependence
from bisect_ort.facts.subject import Subject
from bisect_ort.facts.where_it_runs import LeftToCpu
from bisect_ort.failure.failure import Failure
from bisect_ort.graph.anonymize import NameMap
from bisect_ort.graph.case import Answers, Case, Feeds
from bisect_ort.graph.flatten import Place
from bisect_ort.graph.walk import is_constant
from bisect_ort.trials.oracle import Oracle


@dataclass(frozen=True, kw_only=True)
class Repro:
    """The files that have failed in a new process. If they are anonymized, nothing here has the user's names."""

    case: Case
    folder: Path  # in the scratch folder until it is published
    oracle: Oracle
    failure: Failure
    expected: list[Feeds] | None
    reference_failure: Failure | None
    names: NameMap | None  # if anonymized


@dataclass(frozen=True)
class Twin:
    """The nearest case to the repro that has passed from its written files, in a new process."""

    case: Case
    folder: Path  # in the scratch folder until it is published


@dataclass(frozen=True)
class Counterparts:
    """A region as a converted model and its original have it. Each case has one run and one output."""

    converted: Case
    original: Case
    # The converted nodes with an answer of the original's, in each of the forms in which they can give that.
    with_answer: Callable[[Case, Answers], Iterator[Case]]


@dataclass(frozen=True, kw_only=True)
class Fault:
    """The smallest case that shows one fault so far, and all that is known about it."""

    # From `examine`
    subject: Subject  # the model that it was found in
    inputs: InputSet = NO_INPUTS  # of the subject, with which it showed
    whole: Case  # the subject, or what earlier faults have left of it
    failure: Failure  # of the whole
    reference_failure: Failure | None = None  # on the whole
    oracle: Oracle
    has_passed_before: bool = False
    not_compared: NotCompared | None = None
    mismatch: Mismatch | None = None
    conversion: Conversion | None = None  # if that is the cause
    counterparts: Counterparts | None = None
    left: LeftToCpu | None = None  # if it is a fallback

    # From `locate` and `minimize`
    best: Case
    located: Case  # the nodes that the failure needs, before any edit
    anchor: str | None = None  # an output of the node at which the failure starts
    anchor_op: str | None = None  # as in `Problem`
    cure: Cure | None = None  # if set, a smaller case counts only if this cures it
    weighs_edits: bool = False  # a smaller case counts only if it is convicted itself
    trail: tuple[Case, ...] = ()  # the earlier best cases, to go back to
    history: tuple[tuple[int, int], ...] = ()  # (trials, nodes left)
    size_dependence: SizeDependence | None = None
    largest_passing: Case | None = None
    is_one_minimal: bool = False
    is_stopped: bool = False  # by a limit

    # From `confirm` and `diagnose`
    repro: Repro | None = None
    unconfirmed: Case | None = None  # a small case that failed only during the search
    diagnosis: Diagnosis | None = None
    evidence: Evidence | None = None
    twin: Twin | None = None
    overflow: Overflow | None = None  # if that is the cause

    places: tuple[Place, ...] = ()  # in the user's model
    notes: tuple[str, ...] = ()

    def stopped(self) -> "Fault":
        """As a limit leaves it: what has been cut away so far is all that is known not to matter."""
        return replace(self, is_stopped=True, located=self.best if self.located is self.whole else self.located)

    def with_cause_of(self, known: "Fault") -> "Fault":
        return replace(self, diagnosis=known.diagnosis, evidence=known.evidence, overflow=known.overflow)

    def trail_since(self, start: Case) -> list[Case]:
        """`start`, and the best cases that followed it, up to the present one."""
        if start is self.best:
            return [start]
        position = next((number for number, case in enumerate(self.trail) if case is start), -1)
        return [start, *self.trail[position + 1 :], self.best]

    @property
    def confirmed(self) -> Repro:
        """The repro, for the steps that are taken only if there is one."""
        assert self.repro
        return self.repro

    @property
    def blame(self) -> Blame:
        return self.diagnosis.blame if self.diagnosis else "unknown"

    @property
    def aspects(self) -> list[str]:
        return self.diagnosis.aspects if self.diagnosis else []

    @property
    def is_drift(self) -> bool:
        """Whether it only breaks the user's tolerance."""
        return self.mismatch is not None and self.mismatch.is_drift

    @property
    def is_convicted(self) -> bool:
        """Whether it is a wrong result that rounding does not explain, and not one by the user's tolerance alone."""
        threshold, allowance = self.oracle.threshold, self.mismatch.worst.allowance if self.mismatch else None
        is_beyond = allowance is not None and allowance.is_exceeded and allowance.is_measured
        return bool(threshold and not threshold.needs_broken_tolerance and is_beyond)

    @property
    def needs_dynamic_shapes(self) -> bool:
        return self.evidence is not None and self.evidence.static_helps

    @property
    def needs_second_run(self) -> bool:
        return len(self.whole.runs) > len(self.inputs.runs)

    @property
    def as_given(self) -> Case:
        """The subject's own file, with the runs that fail."""
        runs = list(self.inputs.runs) * (2 if self.needs_second_run else 1)
        return replace(self.subject.untouched, runs=runs, may_infer=self.whole.may_infer)

    @property
    def smaller_unconfirmed(self) -> Case | None:
        """The unconfirmed case, for as long as nothing as small has been found again."""
        case = self.unconfirmed
        return case if case and case.node_count < self.best.node_count else None

    @property
    def is_tied(self) -> bool:
        """Whether the best case still holds the node at which the original starts to fail, or that its error names."""
        return any(self.anchor in node.output for node in self.best.model.graph.node)

    @property
    def culprits(self) -> frozenset[str]:
        """Outputs of the nodes of the whole model's main graph that the failure needs."""
        nodes = (node for node in self.located.model.graph.node if not is_constant(node))
        return frozenset(name for node in nodes for name in node.output if name)


Outcome = Fault | Passes | Inconclusive  # of a whole model on one set of inputs
Keep = Callable[
    [Fault], None
]  # is given a fault whenever it has improved, so that a limit or an interrupt loses nothing


def keep_nothing(fault: Fault) -> None:
    """For a fault of a repaired model, when the user's repro has been written already."""
