"""Compares a model's results with the outputs that came in its test data."""

from collections.abc import Sequence

from bisect_ort.facts.subject import Subject
from bisect_ort.facts.unfinished import Unfinished
from bisect_ort.failure.compare import Difference, describe
from bisect_ort.failure.thresholds import Threshold, suspicious
from bisect_ort.graph.case import Case, Feeds
from bisect_ort.graph.index import Index
from bisect_ort.graph.operators import random_values
from bisect_ort.rounding.weighing import Results
from bisect_ort.trials.repacking import flat_form
from bisect_ort.trials.trials import Trials

EXPECTED_TOLERANCE = 1e-3  # that of ONNX's own test runner


def why_not_comparable(trials: Trials, subject: Subject) -> Unfinished | None:
    """For a model whose test data has outputs."""
    if subject.inputs.generated:
        why = "some of its inputs are missing"
    elif not trials.sees_inside:
        why = "the --test command returns no results"
    else:
        return None
    return Unfinished("test_data", f"The outputs in the test data were not compared, since {why}.", blocks_a_pass=False)


def case_of_test_data(subject: Subject) -> Case:
    return subject.untouched.with_runs(subject.inputs.runs)


def contradiction(trials: Trials, subject: Subject, got: Sequence[Feeds]) -> str | None:
    """How these results differ from the test data, if rounding does not explain that.

    Nothing excuses a broken tolerance of the user's own.
    """
    case, tolerance = case_of_test_data(subject), trials.rules.tolerance
    by_chance = random_values(Index(subject.origins.model.graph))  # no seed makes two runtimes draw alike
    threshold = suspicious(tolerance, at_least=EXPECTED_TOLERANCE)
    differences = trials.differences(case, got, subject.inputs.expected)
    suspects = [each for each in differences if threshold.is_met_by(each) and each.output not in by_chance]
    if suspects and not tolerance:
        suspects = _beyond_rounding(trials, subject, suspects, got)
    worst = threshold.worst(suspects)
    return describe(worst, "the test data") if worst else None


def _beyond_rounding(
    trials: Trials, subject: Subject, suspects: list[Difference], got: Sequence[Feeds]
) -> list[Difference]:
    """The test data is weighed as one more provider's results are, since it was rounded too when it was made.

    It is not weighed against float64. Data that is right would then excuse a kernel that the reference shares.
    """
    case, data = case_of_test_data(subject), subject.inputs.expected
    outputs = (trials.record(case) if trials.has_reference else None) or got
    want = [{name: run[name] for name in given if name in run} for run, given in zip(outputs, data, strict=False)]
    suspected = {(each.output, each.run) for each in suspects}
    differences = [each for each in trials.differences(case, data, want) if (each.output, each.run) in suspected]
    weighed = trials.weigh(flat_form(case), Results(data, want, differences), "nudges", subject.target)
    convicts = Threshold(weighing="nudges").is_met_by
    is_excused = {
        (each.output, each.run): bool(each.allowance and each.allowance.is_measured) and not convicts(each)
        for each in weighed
    }
    # An output that was not weighed is the same in the reference as in the data, and has been judged against that.
    return [
        each
        for each in suspects
        if not is_excused.get((each.output, each.run), each.sort != "shape" and each.output in want[each.run])
    ]


def unexplained(difference: str) -> Unfinished:
    return Unfinished("test_data", f"It differs from its test data, and no node was found to cause that. {difference}")


def behind_faults(trials: Trials, subject: Subject) -> list[Unfinished]:
    """A fault spoils the target's results, so the reference's are compared with the test data in their place."""
    if not any(subject.inputs.expected) or why_not_comparable(trials, subject) or not trials.has_reference:
        return []
    outputs = trials.record(case_of_test_data(subject))
    difference = contradiction(trials, subject, outputs) if outputs else None
    return [unexplained(difference)] if difference else []
