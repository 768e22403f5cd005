"""What is asked of a whole model."""

from dataclasses import dataclass

from bisect_ort.facts.fault import Fault
from bisect_ort.facts.subject import Original
from bisect_ort.graph.case import Case


@dataclass(frozen=True, kw_only=True)
class Expectation:
    """By default: the provider runs the model, and gives the reference's results, on the inputs that any model gets.

    The reference and the tolerance hold for every trial of a run, so the harness has those.
    """

    original: Original | None = None  # it gives this model's answers, as closely as its types allow
    aim: float | None = None  # or within this error, if some of it has been restored
    same_as: Case | None = None  # it computes what this model does
    cured: Fault | None = None  # it is rid of this fault, whose inputs come first and get as many tries as that took
    on_usual_inputs: bool = True
    on_nearby_inputs: bool = False  # other values and sizes than those that showed `cured`
    in_one_session: bool = False  # all sets of inputs together, so that the search for further faults has them all
    takes_any_gain: bool = False  # drift from the original is a fault too, if restoring some regions is worth it
    needs_only_a_verdict: bool = False  # on whichever inputs it fails

    @property
    def is_verdict_enough(self) -> bool:
        """Whether the caller only wants to know if the model fails, so that a fault need not be traced."""
        return self.needs_only_a_verdict or not (self.on_usual_inputs or self.on_nearby_inputs)
