"""What the search in a model and in its bodies learns on its way."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from bisect_ort.facts.measurements import PartChecked
from bisect_ort.failure.compare import Difference
from bisect_ort.graph.case import Case
from bisect_ort.rounding.truth import may_saturate


@dataclass
class Traces:
    """All that the report needs of a search, beside a conviction."""

    memory: int  # that the whole model takes
    on_smaller: Callable[[Case], None]
    untried: set[str] = field(default_factory=set)  # nodes, by an output, that were not compared in full
    parts: list[PartChecked] = field(default_factory=list)  # of the longest graph
    worst_part: Difference | None = None
    reference_is_off: Difference | None = None
    reference_saturates: bool = False
    made_by_cuts: list[tuple[list[str], list[str]]] = field(default_factory=list)  # operators, and any added outputs

    def note_reference(self, case: Case, differences: Iterable[Difference]) -> None:
        """Takes note if the slice differs because the reference is the one that is off."""
        for each in differences:
            if each.allowance and each.allowance.is_reference_off:
                self.reference_is_off = each
                self.reference_saturates |= any(map(may_saturate, case.model.graph.node))
