"""Compares a model's results with the outputs that came in its test data."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from bisect_ort.facts.subject import Subject
from bisect_ort.facts.unfinished import Unfinished
from bisect_ort.failure.compare import Difference, describe
from bisect_ort.failure.thresholds import CLEARLY_WRONG, Threshold, share_of_the_largest, suspicious
from bisect_ort.graph.case import Case, Feeds
from bisect_ort.graph.index import Index
from bisect_ort.graph.operators import SELECTING_BY_VALUE, random_values
from bisect_ort.graph.walk import bodies_of, is_op
from bisect_ort.rounding.allowances import Results, explain
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.repacking import flat_form

_log = logging.getLogger(__name__)

EXPECTED_TOLERANCE = 1e-3  # that of ONNX's own test runner


def why_not_comparable(harness: Harness, subject: Subject) -> Unfinished | None:
    """Says why the outputs in the test data cannot be compared with the results, or returns None if they can."""
    if subject.inputs.generated:
        why = "some of its inputs are missing"
    elif not harness.trials.can.outputs:
        why = f"{harness.trials.title} returns no results"
    else:
        return None
    return Unfinished("test_data", f"The outputs in the test data were not compared, since {why}.", blocks_a_pass=False)


def case_of_test_data(subject: Subject) -> Case:
    return subject.untouched.with_runs(subject.inputs.runs)


@dataclass(frozen=True)
class DataComparison:
    """The result of comparing a model's outputs with its test data."""

    contradiction: str | None  # how they differ, if nothing explains that
    unfinished: list[Unfinished]


def compare_with_test_data(harness: Harness, subject: Subject, got: Sequence[Feeds]) -> DataComparison:
    """Compares results with the test data, allowing for rounding and for random numbers.

    Nothing excuses breaking the user's own tolerance. A gross difference that is excused is listed as unfinished, since
    it is no agreement.
    """
    case, tolerance = case_of_test_data(subject), harness.rules.tolerance
    threshold = _threshold(harness)
    differing = list(filter(threshold.is_met_by, harness.comparer.differences(case, got, subject.inputs.expected)))
    by_chance = _differing_by_chance(subject, differing)
    suspects = [each for each in differing if each not in by_chance]
    left = _beyond_rounding(harness, subject, suspects, got) if suspects and not tolerance else suspects
    if worst := threshold.worst(left):
        said = describe(worst, "the test data")
        text = f"It differs from its test data, and no node was found to cause that. {said}"
        return DataComparison(said, [Unfinished("test_data", text)])
    gross = [each for each in suspects if share_of_the_largest(each) > CLEARLY_WRONG]
    explained = {"it depends on random numbers": by_chance, "rounding alone can change it that much": gross}
    texts = [
        f"The test data could not be confirmed, since {why}. {describe(worst, 'the test data')}"
        for why, differences in explained.items()
        if (worst := threshold.worst(differences))
    ]
    return DataComparison(None, [Unfinished("test_data", text, blocks_a_pass=False) for text in texts])


def _differing_by_chance(subject: Subject, differences: list[Difference]) -> list[Difference]:
    """Returns the differences that random numbers explain, since no seed makes two runtimes draw alike.

    Chance changes a shape only through a selection or a body.
    """
    index = Index(subject.origins.model.graph)
    drawn = random_values(index)

    def may_change_shape(output: str) -> bool:
        above = (index.nodes[position] for position in index.ancestors([output]))
        return any(is_op(node, *SELECTING_BY_VALUE, "Cast") or bodies_of(node) for node in above)

    return [
        each for each in differences if each.output in drawn and (each.sort != "shape" or may_change_shape(each.output))
    ]


def _beyond_rounding(
    harness: Harness, subject: Subject, suspects: list[Difference], got: Sequence[Feeds]
) -> list[Difference]:
    """Returns the differences that rounding does not explain.

    The test data was rounded too when it was made, so it gets the allowances that a provider's results get. Those leave
    out float64 here: data that is right would then excuse a faulty kernel that the reference shares.
    """
    case, data = case_of_test_data(subject), subject.inputs.expected
    outputs = (harness.reference.record(case) if harness.reference.exists else None) or got
    want = [{name: run[name] for name in given if name in run} for run, given in zip(outputs, data, strict=False)]
    suspected = {(each.output, each.run) for each in suspects}
    differences = [
        each for each in harness.comparer.differences(case, data, want) if (each.output, each.run) in suspected
    ]
    lowered = harness.trials.lowered_precision(subject.target, case.folder)
    measured = harness.comparer.measure_allowances(flat_form(case), Results(data, want, differences), "nudges", lowered)
    for each in measured:
        _log.info("Test data against the reference: %s", explain(each))
    is_beyond = Threshold(weighing="nudges").is_met_by
    is_explained = {
        (each.output, each.run): bool(each.allowance and each.allowance.is_measured) and not is_beyond(each)
        for each in measured
    }
    # An output that was not measured is the same in the reference as in the data, and has been judged against that.
    return [
        each
        for each in suspects
        if not is_explained.get((each.output, each.run), each.sort != "shape" and each.output in want[each.run])
    ]


def compare_reference_with_test_data(harness: Harness, subject: Subject, *, does_target_run: bool) -> list[Unfinished]:
    """Compares the reference's results with the test data, for a model whose fault spoils those of the target.

    The reference may be the side that is wrong, so a target that runs and meets the test data has the last word.
    """
    if not any(subject.inputs.expected) or why_not_comparable(harness, subject) or not harness.reference.exists:
        return []
    if not (outputs := harness.reference.record(case_of_test_data(subject))):
        return []
    compared = compare_with_test_data(harness, subject, outputs)
    if compared.contradiction and does_target_run and _is_met_on_target(harness, subject):
        return []
    return compared.unfinished


def _is_met_on_target(harness: Harness, subject: Subject) -> bool:
    """Whether the target's results are within the tolerance of the test data, with no allowance for rounding."""
    case = case_of_test_data(subject)
    got = harness.trials.record(case, subject.target, harness.rules.full_seconds)
    return (
        got is not None
        and _threshold(harness).worst(harness.comparer.differences(case, got, subject.inputs.expected)) is None
    )


def _threshold(harness: Harness) -> Threshold:
    """Returns the difference from the test data above which a result is looked into."""
    return suspicious(harness.rules.tolerance, at_least=EXPECTED_TOLERANCE)
