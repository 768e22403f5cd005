"""Compares a fixed model with the user's own, as wholes. Each change has been proved at its place already."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from bisect_ort.examine.expectation import Expectation
from bisect_ort.examine.numerics.overflow import in_float32
from bisect_ort.facts.endings import Inconclusive, Passes, Sameness
from bisect_ort.facts.fault import Fault
from bisect_ort.failure.compare import Difference, describe
from bisect_ort.failure.precision import FLOAT16, precision_of
from bisect_ort.failure.thresholds import Threshold, worst_by_allowance
from bisect_ort.graph.case import Case, Feeds
from bisect_ort.graph.operators import draws_random_numbers
from bisect_ort.rounding.allowances import Results, explain
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.repacking import flat_form

_log = logging.getLogger(__name__)

_NOTES = {
    "no answer": "On some inputs, the original as a whole gives no result, or none that it repeats. "
    "There it was compared only where it changed.",
    "magnifies rounding": "On the reference it differs from the original, which moves as far when its values are "
    "off by a few roundings. Where it changed, it computes the same.",
}


def compare_wholes(
    harness: Harness, original: Case, fixed: Case, cured: Fault, passes: Passes
) -> Passes | Inconclusive:
    """Returns the fixed model's pass, unless the reference gives other results for it than for the original."""
    sameness: Sameness | Difference = "no answer" if cured.reference_failure else sameness_of(harness, original, fixed)
    if isinstance(sameness, Difference):
        said = describe(sameness, "the original")
        return Inconclusive(said, result=f"no longer computes the same: {said}".removesuffix("."))
    return replace(passes, sameness=sameness, notes=(*passes.notes, *filter(None, [_NOTES.get(sameness)])))


def record_original(harness: Harness, expected: Expectation, runs: Sequence[Feeds]) -> None:
    """Runs the user's model on the reference in one session, for the comparisons that follow set by set."""
    has_run = expected.cured and not expected.cured.reference_failure
    if expected.same_as and has_run and _may_have_answers(harness, expected.same_as):
        harness.reference.record(expected.same_as.with_runs(runs))


def _may_have_answers(harness: Harness, original: Case) -> bool:
    return harness.reference.exists and not draws_random_numbers(original)


def answers_if_any(harness: Harness, original: Case) -> list[Feeds] | None:
    """Returns the original's outputs on the reference, or None if that cannot run it."""
    if not harness.reference.exists or not harness.reference.observe(original, keep_outputs=True).ran_through:
        return None
    return harness.reference.record(original)


def sameness_of(harness: Harness, original: Case, fixed: Case) -> Sameness | Difference:
    """Compares both models on the reference. Only the allowance that is measured for the original excuses a difference.

    Another order of additions rounds differently, which a model that is sensitive to rounding makes a large difference.
    """
    if not _may_have_answers(harness, original):
        return "no answer"
    got, want = harness.reference.record(fixed), answers_if_any(harness, original)
    if want is None:
        return "no answer"
    if got is None:
        return Difference(original.model.graph.output[0].name, 0, "shape", got="missing", want="a result")
    differences = harness.comparer.differences(original, got, want)
    measured = harness.comparer.measure_allowances(flat_form(original), Results(got, want, differences), "truth")
    if furthest := worst_by_allowance(measured):
        _log.info("On the reference, the fixed model differs from yours. %s", explain(furthest, "your model"))
    if worst := Threshold(weighing="truth").worst(measured):
        return worst if harness.reference.repeats_itself(original) else "no answer"
    is_plain = any(each.allowance and each.allowance.is_error_plain for each in measured)
    return "magnifies rounding" if is_plain and not _is_rid_of_overflow(harness, original, got) else "same"


def _is_rid_of_overflow(harness: Harness, original: Case, got: list[Feeds]) -> bool:
    """Whether a fix gives what a float16 model does if nothing in it overflows. The reference may overflow there."""
    if precision_of(original.model).name != "float16":
        return False
    exact = harness.reference.record(in_float32(flat_form(original))[0])
    plain = Threshold(None, FLOAT16.plain_error)
    return exact is not None and not plain.worst(harness.comparer.differences(original, got, exact))
