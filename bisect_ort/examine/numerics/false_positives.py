"""Finds the reasons why a slice that is far beyond its allowance may still be no fault in the user's model."""

from dataclasses import replace

from bisect_ort.examine.numerics.wrong_slice import WrongSlice
from bisect_ort.failure.compare import LOSSES_OF_PRECISION, Difference
from bisect_ort.failure.precision import BY_NAME, FLOAT32, precision_of
from bisect_ort.failure.thresholds import Threshold, pinned_to, share_of_the_largest, suspicious
from bisect_ort.graph.case import Case
from bisect_ort.graph.index import Index
from bisect_ort.graph.slices import with_outputs
from bisect_ort.graph.types import frozen_inputs, known_types
from bisect_ort.graph.walk import bodies_of, keep_items, nodes_in
from bisect_ort.rounding.allowances import Results
from bisect_ort.rounding.float64 import node_alone
from bisect_ort.rounding.nudging import element_types
from bisect_ort.rounding.undefined import with_other_choices
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.verdict import Verdict

MOST_NODES_JUDGED_APART = 32


def is_discarded(harness: Harness, wrong_slice: WrongSlice, whole: Case, seen: Difference | None) -> bool:
    """Whether the model discards a result that ONNX leaves open: its outputs stay the same for another choice.

    T5 casts the logarithm of zero to an integer, and a Where then drops that element. A mere loss of precision also
    counts as discarded if the outputs stay usable: in that experiment, or as they were `seen` on the target.
    """
    assert wrong_slice.undefined
    is_a_loss = wrong_slice.undefined in LOSSES_OF_PRECISION
    if is_a_loss and (seen is None or _is_usable(seen)):
        return True
    types = known_types(frozen_inputs(whole) or whole)
    places = {name for node in nodes_in(wrong_slice.case.model.graph) for name in node.output}
    pairs = with_other_choices(whole, types, element_types(whole, types), [wrong_slice.undefined], places)
    first, second = next(
        ((harness.reference.record(one), harness.reference.record(other)) for _, one, other in pairs), (None, None)
    )
    if not (first and second):
        return False
    moved = harness.comparer.differences(whole, second, first)
    return all(map(_is_usable, moved)) if is_a_loss else not suspicious().worst(moved)


def _is_usable(difference: Difference) -> bool:
    """Whether the error is small beside the output's largest value. Its small values are those that lose precision."""
    return share_of_the_largest(difference) <= BY_NAME[difference.precision].usable


def only_magnifies_rounding(harness: Harness, wrong_slice: WrongSlice) -> bool:
    """Whether the error stays when every inner value is made an output, though each node alone is right.

    Nudges assume that a result moves in proportion to them. Near a pole it does not: a quotient of two values that
    are both rounding noise can be anything. A fault in a fusion is gone once the values between its nodes are exposed,
    so this does not excuse one. Nor does it excuse half precision: a value between two such nodes can overflow or
    vanish, which the reference hides, and which a wider type repairs.
    """
    case, oracle = wrong_slice.case, wrong_slice.oracle
    index = Index(case.model.graph)
    if not 1 < len(index.operators) <= MOST_NODES_JUDGED_APART or any(map(bodies_of, index.nodes)):
        return False
    if precision_of(case.model).epsilon > FLOAT32.epsilon:
        return False
    exposed = with_outputs(case, [name for position in index.operators for name in index.writes[position]])
    if oracle.flakiness or not _is_as_wrong(harness, wrong_slice, exposed):
        return False
    if (values := harness.trials.record(exposed, oracle.target, oracle.seconds)) is None:
        return False
    runs = [{**fed, **computed} for fed, computed in zip(case.runs, values, strict=True)]
    for position in index.operators:
        alone = node_alone(case, index, position, runs)
        if (want := harness.reference.record(alone)) is None or not all(
            name in run for run in values for name in want[0]
        ):
            return False
        results = Results(values, want, harness.comparer.differences(alone, values, want))
        lowered = harness.trials.lowered_precision(oracle.target, case.folder)
        measured = harness.comparer.measure_allowances(alone, results, "truth", lowered)
        if Threshold(weighing="truth", counts_undefined=True).worst(measured):
            return False
    return True


def _is_as_wrong(harness: Harness, wrong_slice: WrongSlice, exposed: Case) -> bool:
    worst, threshold = wrong_slice.worst, wrong_slice.oracle.threshold
    assert threshold
    differences = harness.trials.observe(exposed, wrong_slice.oracle.trial()).differences or ()
    return any(each.output == worst.output and threshold.is_met_by(each) for each in differences)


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
