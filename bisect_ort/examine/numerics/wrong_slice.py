"""Decides whether a slice differs from the reference by more than rounding explains."""

from dataclasses import dataclass, replace

from bisect_ort.facts.fault import Fault
from bisect_ort.failure.compare import Difference, Undefined
from bisect_ort.failure.signature import Signature
from bisect_ort.failure.thresholds import Threshold, pinned_to
from bisect_ort.graph.case import Case
from bisect_ort.graph.operators import draws_random_numbers
from bisect_ort.graph.slices import with_outputs
from bisect_ort.graph.walk import keep_items
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.oracle import Oracle
from bisect_ort.trials.verdict import Verdict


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


def outputs_that_made_it(harness: Harness, wrong_slice: WrongSlice, whole: Case) -> list[str]:
    """Returns the outputs that the cut has added, if the fault needs them and is not in the whole model.

    On DirectML, for one, an empty tensor that becomes an output spoils the others.
    """
    case, wrong = wrong_slice.case, wrong_slice.worst.output
    own = {wrong, *(value.name for value in whole.model.graph.output)}
    added = [value.name for value in case.model.graph.output if value.name not in own]
    if not added:
        return []
    model = case.draft()
    keep_items(model.graph.output, lambda value: value.name in own)
    others = case.with_model(model), with_outputs(whole, [wrong])
    return [] if any(_may_be_wrong_in(harness, wrong_slice, other) for other in others) else added


def is_absent_from(harness: Harness, wrong_slice: WrongSlice, whole: Case) -> bool:
    """Whether the wrong value is right in the whole model, and rounding explains all of that model's outputs.

    A cut can make shapes static or a constant an input, and so lead to kernels that the model itself never uses.
    """
    if wrong_slice.case.node_count >= whole.node_count:
        return False
    if _may_be_wrong_in(harness, wrong_slice, with_outputs(whole, [wrong_slice.worst.output])):
        return False
    weighing = replace(wrong_slice.oracle.weighing("nudges"), seconds=harness.rules.full_seconds)
    return weighing.try_case(harness, whole)[0] is Verdict.PASS


def _may_be_wrong_in(harness: Harness, wrong_slice: WrongSlice, other: Case) -> bool:
    wrong, any_sort = wrong_slice.worst.output, replace(pinned_to(wrong_slice.worst), sort=None)
    differences = replace(wrong_slice.oracle, threshold=any_sort).try_case(harness, other)[1].differences
    return differences is None or any(each.output == wrong and any_sort.is_met_by(each) for each in differences)
