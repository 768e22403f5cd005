"""Decides whether a slice differs from the reference by more than rounding explains."""

from dataclasses import dataclass, replace

from bisect_ort.facts.fault import Fault
from bisect_ort.failure.compare import Difference, Undefined
from bisect_ort.failure.signature import Signature
from bisect_ort.failure.thresholds import Threshold, pinned_to
from bisect_ort.graph.case import Case
from bisect_ort.graph.operators import draws_random_numbers
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.oracle import Oracle


@dataclass(frozen=True)
class WrongSlice:
    """A slice whose error on the reference's values is many times its allowance."""

    case: Case
    oracle: Oracle  # recognises the way in which this slice is wrong
    worst: Difference
    located: Case  # the nodes of the main graph that hold `case`, which may have come out of a body
    anchor: str | None = None
    first_divergence: str | None = None

    @property
    def undefined(self) -> Undefined | None:
        """The kind of open result that the error rests on, if it does. Then the model is at fault, and no kernel."""
        return self.worst.allowance.undefined if self.worst.allowance else None


def differences_with_allowances(harness: Harness, oracle: Oracle, case: Case) -> list[Difference]:
    """Runs a case, and returns its differences with the allowances that a verdict needs. A random case has none."""
    if draws_random_numbers(case):
        return []
    return [each for each in oracle.weighing("truth").try_case(harness, case)[1].differences or () if each.allowance]


def as_wrong_slice(harness: Harness, oracle: Oracle, case: Case) -> WrongSlice | None:
    """Returns the case as a `WrongSlice` if an error is beyond an allowance that could be measured, and else None.

    An error in a result that ONNX defines is preferred to one in an open result.
    """
    measured = [
        each
        for each in differences_with_allowances(harness, oracle, case)
        if each.allowance and each.allowance.is_measured
    ]
    defined, undefined = (Threshold(weighing="truth", counts_undefined=each).worst(measured) for each in (False, True))
    if (worst := defined or undefined) is None:
        return None
    pinned = replace(oracle, signature=Signature("mismatch", "run", sort=worst.sort), threshold=pinned_to(worst))
    return WrongSlice(case, pinned, worst, located=case)


def is_wrong_in_the_same_way(harness: Harness, fault: Fault, case: Case) -> bool:
    """Whether an edit has left an error that rounding does not explain, and that rests on an open result as before."""
    wrong_slice = as_wrong_slice(harness, fault.oracle, case)
    return wrong_slice is not None and wrong_slice.undefined == fault.open_result
