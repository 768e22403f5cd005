"""Holds the smallest failing case so far. Passes propose, and the problem decides."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache

from bisect_ort.graph.case import Case, Feeds
from bisect_ort.graph.data import data_tensors
from bisect_ort.graph.domains import violations
from bisect_ort.graph.types import is_valid, shape_of
from bisect_ort.graph.walk import nodes_in
from bisect_ort.slicing.growth import HARMLESS, sizes_asked_for
from bisect_ort.trials.verdict import Verdict

Record = Callable[[Case], list[Feeds] | None]


@dataclass(frozen=True)
class Traits:
    """The properties of the failure that searches and passes adapt to."""

    message: str = ""  # the error text; empty if the node that it names cannot be trusted
    at_creation: bool = False  # the session fails before it sees any input
    is_costly: bool = False  # each failure is slow or harmful, as a hang or a lost GPU is
    # The reference fails too and there is no message, so a new bug that an edit made would pass for the user's.
    is_blind: bool = False
    hides_values: bool = False  # --anonymize: replace as many of the user's values as possible


def size_of(case: Case) -> tuple[int, ...]:
    """Returns the key by which cases are ordered, smallest first. All passes share it, so that reduction ends."""
    real = sum(tensor.name not in case.synthetic for tensor in data_tensors(case))
    dynamic = sum(not isinstance(size, int) for v in case.model.graph.input for size in shape_of(v.type) or [])
    return case.node_count, len(case.runs), case.element_count, real, dynamic, len(case.serialized)


@dataclass
class Problem:
    """The smallest failing case so far, and the means to try for a smaller one.

    A pass is a function that takes a problem. It builds candidates from `best` and offers each to `consider` if it is
    an edit, or to `probe` if it is a slice. It never runs anything itself, and never assigns `best`. A candidate
    that cannot be built may be offered as None. To add a pass, list it in `driver.py`.
    """

    best: Case
    judge: Callable[[Case], Verdict]
    record: Record
    traits: Traits = field(default_factory=Traits)
    record_on_target: Record | None = None
    on_improvement: Callable[[Case], None] = lambda case: None
    # A hint that changes no result: these are judged after the next case, if that one does not fail.
    expect: Callable[[Iterable[Case]], None] = lambda cases: None
    # An operator that must stay, because without it the failure could be any other that looks the same.
    anchor_op: str | None = None
    costly_misses: int = 0  # candidates that crashed, hung or ran out of memory, where the fault itself does not

    def probe(self, case: Case | None) -> Verdict:
        """Tries a slice and returns the verdict. The slice becomes `best` if it fails alike and is smaller."""
        if case is None or self._loses_anchor(case):
            return Verdict.INVALID
        verdict = self.judge(case)
        if verdict is Verdict.SAME and self._is_smaller(case):
            self.adopt(case)
        return verdict

    def consider(self, case: Case | None) -> bool:
        """Tries an edit, unless it makes the case no smaller. Returns whether it became `best`."""
        return case is not None and self._is_smaller(case) and self.consider_any(case)

    def consider_any(self, case: Case) -> bool:
        """Tries an edit of any size, and returns whether it became `best`.

        An edit that breaks a valid model is refused without a trial, since it could fail for a reason of its own.
        """
        if case.may_infer and not is_valid(case.model) and is_valid(self.best.model):
            return False
        if self._loses_anchor(case) or self._leaves_a_domain(case) or self._grows_a_tensor(case):
            return False
        if self.judge(case) is not Verdict.SAME:
            return False
        self.adopt(case)
        return True

    def adopt(self, case: Case) -> None:
        self.best = case
        self.on_improvement(case)

    def _is_smaller(self, case: Case) -> bool:
        if case.node_count != self.best.node_count:
            return case.node_count < self.best.node_count
        return size_of(case) < size_of(self.best)

    def _leaves_a_domain(self, case: Case) -> bool:
        after = violations(case)
        return bool(after and after - violations(self.best))

    def _grows_a_tensor(self, case: Case) -> bool:
        most = cache(lambda: max(sizes_asked_for(self.best, self.record), default=0))
        return any(size > HARMLESS and size > most() for size in sizes_asked_for(case, self.record))

    def _loses_anchor(self, case: Case) -> bool:
        return bool(self.anchor_op) and all(node.op_type != self.anchor_op for node in nodes_in(case.model.graph))
