"""A fault of a model: what failed, and the smallest case that shows it so far.

Each kind of fault is a type of its own, and `kinds/` has the steps of each. A conversion's type is in
`examine/conversion/`, since it holds the two models matched with each other.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeVar

from bisect_ort.facts.changed_settings import Cure
from bisect_ort.facts.covered import InputSet, NotCompared
from bisect_ort.facts.endings import Inconclusive, Passes
from bisect_ort.facts.measurements import Mismatch, SizeDependence
from bisect_ort.facts.stored_fault import StoredFault
from bisect_ort.facts.subject import Subject
from bisect_ort.facts.where_it_runs import LeftToCpu
from bisect_ort.failure.compare import Undefined
from bisect_ort.failure.failure import Failure
from bisect_ort.graph.attributes import has_attributes_of
from bisect_ort.graph.case import Case
from bisect_ort.graph.flatten import Place
from bisect_ort.graph.walk import all_nodes, bodies_of, is_constant
from bisect_ort.known.matching import Hint, recognise
from bisect_ort.trials.oracle import Oracle


@dataclass(frozen=True, kw_only=True)
class SearchState:
    """What the search for a smaller case has learned, apart from that case."""

    anchor: str | None = None  # an output of the node at which the failure starts
    is_from_a_hint: bool = False  # only a known fault led to the anchor, so the model may start to fail elsewhere
    anchor_op: str | None = None  # the operator that every smaller case must keep, if the signature is weak
    cure: Cure | None = None  # if set, a smaller case counts only if this cures it
    has_trigger: Callable[[Case], bool] | None = None  # if set, a smaller case counts only if this holds of it
    rechecks_rounding: bool = False  # a smaller case counts only if rounding does not explain its own error
    trail: tuple[Case, ...] = ()  # the earlier best cases, to go back to
    history: tuple[tuple[int, int], ...] = ()  # (trials, nodes left)
    size_dependence: SizeDependence | None = None  # if the size of a slice makes it fail, and no one node
    largest_passing: Case | None = None  # the slice that shows that
    unconfirmed: Case | None = None  # a small case that failed during the search, and not in a new process
    stored: StoredFault | None = None  # what a baseline has of this very fault
    stored_repro: Case | None = None  # from there, which needs no minimizing
    is_one_minimal: bool = False
    is_stopped: bool = False  # by a limit


@dataclass(frozen=True, kw_only=True)
class Fault:
    """What every kind of fault has. It never changes: a step that learns more returns a new one."""

    subject: Subject  # the model that it was found in
    inputs: InputSet  # with which it showed
    whole: Case  # the subject, or what earlier faults have left of it
    failure: Failure  # of the whole
    reference_failure: Failure | None = None  # if the reference fails on the whole too
    not_compared: NotCompared | None = None  # the part of the model that the reference could not run
    oracle: Oracle  # recognises this failure in a smaller case
    located: Case  # the nodes that the failure needs, before any edit; at first the whole
    best: Case  # the smallest case so far; at first the whole
    search: SearchState = SearchState()
    notes: tuple[str, ...] = ()

    def with_search(self, **learned: Any) -> Self:
        """Returns the fault with these fields of its `SearchState` replaced."""
        return replace(self, search=replace(self.search, **learned))

    def stopped(self) -> Self:
        """Returns the fault as a limit leaves it: only what has been cut away so far is known not to matter."""
        located = self.best if self.located is self.whole else self.located
        return replace(self, located=located).with_search(is_stopped=True)

    def trail_since(self, start: Case) -> list[Case]:
        """Returns `start` and the best cases that followed it, up to the present one."""
        if start is self.best:
            return [start]
        position = next((number for number, case in enumerate(self.search.trail) if case is start), -1)
        return [start, *self.search.trail[position + 1 :], self.best]

    def is_repeated_by(self, other: "Fault", aspects: Collection[str]) -> bool:
        """Whether `other` is this fault in another place. `aspects` are those of this fault's trigger.

        A signature is weaker than a fault, so the operators must agree too, and the attributes in the trigger. The
        user's `--match` is not asked, as it is in `Oracle.recognizes`, since it may name one place.
        """
        if type(other) is not type(self) or not self.oracle.signature.matches(other.oracle.signature):
            return False
        if self._operator_sets.isdisjoint(other._operator_sets):
            return False
        theirs = list(all_nodes(other.best.model))
        return all(
            any(has_attributes_of(node, ours, aspects) for node in alike)
            for ours in all_nodes(self.best.model)
            if (alike := [node for node in theirs if node.op_type == ours.op_type])
        )

    def places_in(self, users_model: Subject) -> tuple[Place, ...]:
        """Returns where the fault is: inside a body if the best case shows that, else at the anchor.

        Nodes that were restored from an original are only in the model that the fault was found in.
        """
        ours = {(node.op_type, *node.output[:1]) for node in all_nodes(self.best.model) if not is_constant(node)}
        for origins in (each.origins for each in (users_model, self.subject)):
            if shared := [node for node in all_nodes(origins.model) if (node.op_type, *node.output[:1]) in ours]:
                anchors = [node for node in shared if self.search.anchor in node.output and not bodies_of(node)]
                return (origins.place_of((anchors or shared)[-1]),)
        return ()

    @property
    def _operator_sets(self) -> set[tuple[str, ...]]:
        return {tuple(sorted(case.operators)) for case in (self.located, self.best)}

    @cached_property
    def known(self) -> Hint | None:
        """The known fault that its best case matches, if any."""
        return recognise(self.subject.known_faults, self.best, self.failure)

    @property
    def measured(self) -> Mismatch | None:
        """How far off its numbers are, for the kinds that have any."""
        return None

    @property
    def is_drift(self) -> bool:
        """Whether it is rounding that only breaks the user's tolerance."""
        return self.measured is not None and self.measured.is_drift

    @property
    def open_result(self) -> Undefined | None:
        """The kind of result that ONNX leaves open, if the fault rests on one."""
        return self.measured.undefined if self.measured else None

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
        case = self.search.unconfirmed
        return case if case and case.node_count < self.best.node_count else None

    @property
    def is_tied(self) -> bool:
        """Whether the best case still holds the node at which the original starts to fail, or that its error names."""
        has_anchor = any(self.search.anchor in node.output for node in self.best.model.graph.node)
        return has_anchor and not self.search.is_from_a_hint

    @property
    def culprits(self) -> frozenset[str]:
        """The outputs of those nodes of the whole model's main graph that the failure needs."""
        nodes = (node for node in self.located.model.graph.node if not is_constant(node))
        return frozenset(name for node in nodes for name in node.output if name)


@dataclass(frozen=True, kw_only=True)
class RunFailure(Fault):
    """The model does not get through: an error, a crash, a hang, a lost device or too much memory."""

    has_passed_before: bool = False  # on the same runs, so it is flaky


@dataclass(frozen=True, kw_only=True)
class WrongResult(Fault):
    """The model runs, and its numbers are not the reference's."""

    mismatch: Mismatch

    @property
    def measured(self) -> Mismatch:
        return self.mismatch

    @property
    def is_beyond_rounding(self) -> bool:
        """Whether rounding was measured and does not explain it, as opposed to only breaking the user's tolerance."""
        threshold, allowance = self.oracle.threshold, self.mismatch.worst.allowance
        is_beyond = allowance is not None and allowance.is_exceeded and allowance.is_measured
        return bool(threshold and not threshold.needs_broken_tolerance and is_beyond)


@dataclass(frozen=True, kw_only=True)
class Race(Fault):
    """With `--threads`: the model passes alone, and fails in any way when several threads run it."""

    has_passed_before: bool = False  # from the same threads

    @cached_property
    def known(self) -> Hint | None:
        return None  # a known fault shows in one thread


@dataclass(frozen=True, kw_only=True)
class Fallback(Fault):
    """With `--no-cpu-fallback`: the provider leaves some nodes to the CPU provider, all for one cause."""

    left: LeftToCpu

    def is_repeated_by(self, other: Fault, aspects: Collection[str]) -> bool:
        return isinstance(other, Fallback) and other.left is self.left

    def places_in(self, users_model: Subject) -> tuple[Place, ...]:
        return tuple(self.left.nodes)


# The kinds in which the target mishandles some nodes. Other nodes that compute the same can repair those.
NodeFault = RunFailure | WrongResult
AnyFault = TypeVar("AnyFault", bound=Fault)  # for a step that returns the kind that it was given
Outcome = Fault | Passes | Inconclusive  # of a whole model on one set of inputs
Keep = Callable[[Fault], None]  # gets a fault whenever it has improved, so that a limit or an interrupt loses nothing


@dataclass(frozen=True)
class FirstFailure:
    """A whole model has just failed, or has given a suspicious result. No nodes are known yet."""

    failure: Failure
    mismatch: Mismatch | None = None


def ignore(value: object) -> None:
    """The callback of a caller that needs only a step's result."""


@dataclass(frozen=True)
class Watcher:
    """The callbacks by which an examination, which can take minutes, tells what it has so far."""

    on_failure: Callable[[FirstFailure | None], None] = ignore  # None says that the last one was no fault
    keep: Keep = ignore
