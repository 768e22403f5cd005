"""Collects what the search in a model and in its bodies learns on its way."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field

from bisect_ort.facts.measurements import PartChecked
from bisect_ort.failure.compare import Difference
from bisect_ort.graph.case import Case
from bisect_ort.rounding.float64 import may_saturate


@dataclass
class SearchNotes:
    """What the report needs to know of a search, apart from the wrong slice itself."""

    memory: int  # that the whole model takes
    is_quick: bool  # a session of the whole model
    on_smaller: Callable[[Case], None]
    exposed: Collection[str] = ()  # outputs that the user's model does not have
    largest_seen: Difference | None = None  # in the model's own outputs, as a share of the largest value
    untried: set[str] = field(default_factory=set)  # nodes, by an output, that were not compared in full
    unmeasured: set[str] = field(default_factory=set)  # operators of parts that are off, and could not be nudged
    explained: set[str] = field(default_factory=set)  # values that are far off, and were shown to be no fault
    parts: list[PartChecked] = field(default_factory=list)  # of the longest graph
    worst_part: Difference | None = None
    reference_is_off: Difference | None = None
    reference_saturates: bool = False
    made_by_cuts: list[tuple[list[str], list[str]]] = field(default_factory=list)  # operators, and any added outputs

    def note_measured(self, case: Case, differences: Iterable[Difference]) -> None:
        """Records it if a slice differs because the reference is the side that is off."""
        for each in differences:
            if each.allowance and each.allowance.is_reference_off:
                self.reference_is_off = each
                self.reference_saturates |= any(map(may_saturate, case.model.graph.node))
                self.explained.add(each.output)

    def note_no_fault(self, case: Case, differences: Sequence[Difference]) -> None:
        """Records a slice that was judged on its own and showed no fault, be it only for lack of a measurement."""
        self.note_measured(case, differences)
        if any(each.allowance and each.allowance.is_exceeded for each in differences):
            self.unmeasured.update(case.operators)
