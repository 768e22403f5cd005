"""What a comparison with the reference cannot show: an idle provider, a hidden overflow, and contradicted test data."""

from collections.abc import Sequence
from dataclasses import replace

from bisect_ort.errors import NothingTakenError
from bisect_ort.examine.expectation import Expectation
from bisect_ort.examine.expected_outputs import (
    case_of_test_data,
    compare_reference_with_test_data,
    compare_with_test_data,
    why_not_comparable,
)
from bisect_ort.examine.numerics.overflow import unsettled_overflow
from bisect_ort.facts.covered import InputSet
from bisect_ort.facts.endings import Passes
from bisect_ort.facts.fault import Fault, WrongResult
from bisect_ort.facts.subject import Subject
from bisect_ort.facts.unfinished import Unfinished
from bisect_ort.graph.types import frozen_inputs
from bisect_ort.trials.harness import Harness

_IN_A_USED_PROCESS = Unfinished(
    "first_session",
    "It ran in a process that had served another model, which can hide a fault of a first session.",
    blocks_a_pass=False,
)
_TEST_DATA_NOT_USED = Unfinished(
    "test_data",
    "The test data beside the model was not used. To compare its outputs, give the model's folder as --inputs.",
    blocks_a_pass=False,
)


def nothing_taken(harness: Harness, subject: Subject) -> NothingTakenError | None:
    """Returns an error if the provider leaves every node to the CPU provider, so that a pass would mean nothing."""
    if subject.script:
        return None
    logged = harness.placement.logged(subject.untouched.with_runs([]), subject.target)
    if not logged.is_all_on_cpu:
        return None
    reason = "The provider may lack these operators, this opset or these data types."
    if subject.target.facts.compiles_graphs and frozen_inputs(subject.untouched):
        reason += " Or it takes only static shapes: try --free-dim NAME=SIZE."
    if logged.errors:
        reason = "\n".join(["ONNX Runtime logged:", *logged.errors])
    return NothingTakenError(subject.target.provider, reason, has_logged_reason=bool(logged.errors))


def with_final_checks(
    harness: Harness, subject: Subject, expected: Expectation, inputs: InputSet, passes: Passes
) -> Passes:
    """Adds to a pass whether the model stays within float16's range, and whether it gives its test data."""
    first = subject.untouched.with_runs(inputs.runs)
    if expected.cured:  # a fixed model is held to the same range as the user's own
        return passes.leaving(*unsettled_overflow(harness, first)) if expected.on_nearby_inputs else passes
    passes = passes.leaving(*unsettled_overflow(harness, first))
    if subject.is_in_a_used_process:
        passes = passes.leaving(_IN_A_USED_PROCESS)
    return passes if expected.original else _with_test_data(harness, subject, passes)


def check_despite_faults(
    harness: Harness, subject: Subject, inputs: InputSet, faults: Sequence[Fault], *, wants_every_fault: bool
) -> list[Unfinished]:
    """Makes the same checks on the reference, for a model whose faults have ended its examination.

    Test data is always compared, since a repro or a fix for some other fault must not seem to explain it.
    """
    if any(fault.reference_failure for fault in faults):
        return []
    are_wrong_results = [isinstance(fault, WrongResult) for fault in faults]
    unfinished = list(compare_reference_with_test_data(harness, subject, does_target_run=all(are_wrong_results)))
    if wants_every_fault and not any(are_wrong_results):  # a wrong result may be that very overflow
        unfinished += unsettled_overflow(harness, subject.untouched.with_runs(inputs.runs))
    return unfinished


def _with_test_data(harness: Harness, subject: Subject, passes: Passes) -> Passes:
    """Adds how the target differs from the outputs that came with the inputs."""
    if not any(subject.inputs.expected):
        return passes.leaving(_TEST_DATA_NOT_USED) if subject.has_test_data_beside else passes
    if obstacle := why_not_comparable(harness, subject):
        return passes.leaving(obstacle)
    if (got := harness.trials.record(case_of_test_data(subject), subject.target, harness.rules.full_seconds)) is None:
        return passes.leaving(Unfinished("cause", "The model failed once, in the run that was to meet its test data."))
    met = compare_with_test_data(harness, subject, got)
    return replace(passes, unexpected_outputs=met.contradiction).leaving(*met.unfinished)
