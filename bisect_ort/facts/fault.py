"""The values that flow from one step to the next, up to a minimal case."""

from dataclasses import dataclass
from typing import Literal, Protocol

from bisect_ort.examine.numerics.inquiry import Inconclusive
from bisect_ort.facts.changed_settings import Cure
from bisect_ort.facts.costs import Conversion
from bisect_ort.facts.covered import Coverage, InputSet, NotCompared
from bisect_ort.facts.measurements import Mismatch, SizeDependence
from bisect_ort.failure.failure import Failure
from bisect_ort.graph.case import Case
from bisect_ort.graph.walk import is_constant
from bisect_ort.trials.oracle import Oracle


@dataclass(frozen=True)
class Passes:
    """A whole model shows no fault."""

    status: Literal["passes", "drift", "random"] = "passes"
    mismatch: Mismatch | None = None
    notes: tuple[str, ...] = ()
    not_compared: NotCompared | None = None
    coverage: Coverage | None = None
    reference_fails: bool = False
    unexpected_outputs: str | None = None  # how it differs from the outputs in its test data
    conversion: Conversion | None = None


@dataclass(frozen=True)
class Fails:
    """A whole model fails, and `oracle` recognises that failure in its slices."""

    whole: Case  # as it was run, which may be from the user's own file
    oracle: Oracle
    failure: Failure
    reference_failure: Failure | None = None


@dataclass(frozen=True, kw_only=True)
class Lead:
    """One fault on its way to a repro: the smallest case that shows it so far, and what is known about it."""

    whole: Case
    failure: Failure  # of the whole
    reference_failure: Failure | None = None  # on the whole
    oracle: Oracle
    best: Case
    located: Case  # the nodes that the failure needs, before any edit
    anchor: str | None = None  # an output of the node at which the failure starts
    anchor_op: str | None = None  # as in `Problem`
    inputs: InputSet | None = None  # of the user's model, with which the failure showed
    cure: Cure | None = None  # if set, a smaller case counts only if this cures it
    trail: tuple[Case, ...] = ()  # the earlier best cases, to go back to
    unconfirmed: Case | None = None  # a small case that failed only during the search
    not_compared: NotCompared | None = None
    mismatch: Mismatch | None = None
    size_dependence: SizeDependence | None = None
    largest_passing: Case | None = None
    is_stopped: bool = False  # by a limit
    is_one_minimal: bool = False
    notes: tuple[str, ...] = ()
    history: tuple[tuple[int, int], ...] = ()  # (trials, nodes left)

    def trail_since(self, start: Case) -> list[Case]:
        """`start`, and the best cases that followed it, up to the present one."""
        if start is self.best:
            return [start]
        position = next((number for number, case in enumerate(self.trail) if case is start), -1)
        return [start, *self.trail[position + 1 :], self.best]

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


Outcome = Lead | Passes | Inconclusive  # of the examination of a whole model


class Watcher(Protocol):
    """Is told what has been found so far, so that a run that is interrupted leaves it behind."""

    def sighted(self, failure: Failure) -> None:
        """A whole model has just failed, or has given a suspicious result."""

    def keep_best(self, lead: Lead) -> None:
        """Called before each trial of a search, and whenever the lead improves."""


class Unwatched:
    """For the examination of a repaired model, when the user's repro has been written already."""

    def sighted(self, failure: Failure) -> None:
        pass

    def keep_best(self, lead: Lead) -> None:
        pass
