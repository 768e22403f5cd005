"""Compares a fixed model with the user's own, as wholes. Each change has been proved at its place already."""

from dataclasses import replace

from bisect_ort.examine.numerics.conditioning import draws_random_numbers, is_ill_conditioned, is_random
from bisect_ort.examine.numerics.overflow import halves_in
from bisect_ort.facts.endings import Inconclusive, Passes, Sameness
from bisect_ort.facts.fault import Fault
from bisect_ort.failure.compare import Difference, describe
from bisect_ort.failure.precision import precision_of
from bisect_ort.failure.thresholds import gross
from bisect_ort.graph.case import Case, Feeds
from bisect_ort.graph.flatten import flattened
from bisect_ort.graph.widening import widened
from bisect_ort.trials.trials import Trials

_NOTES = {
    "no answer": "The original as a whole gives no result to compare with, so it was compared only where it changed.",
    "magnifies rounding": "On the reference it differs from the original, which moves as far when its values are "
    "off by a few roundings. Where it changed, it computes the same.",
}


def compare_wholes(trials: Trials, original: Case, fixed: Case, cured: Fault, passes: Passes) -> Passes | Inconclusive:
    """For a fixed model that `passes` on these runs."""
    sameness = _sameness(trials, original, fixed, cured)
    if isinstance(sameness, Difference):
        said = describe(sameness, "the original")
        return Inconclusive(said, result=f"no longer computes the same: {said}".removesuffix("."))
    return replace(passes, sameness=sameness, notes=(*passes.notes, *filter(None, [_NOTES.get(sameness)])))


def answers_if_any(trials: Trials, original: Case) -> list[Feeds] | None:
    if not trials.has_reference or not trials.on_reference(original, keep_outputs=True).ran_through:
        return None
    return trials.record(original)


def _sameness(trials: Trials, original: Case, fixed: Case, cured: Fault) -> Sameness | Difference:
    """On the reference. A gross difference is excused only by a measurement, and never by the model's types.

    Another order of additions rounds differently, which a model that is sensitive to rounding makes a large difference.
    """
    if cured.reference_failure or draws_random_numbers(original) or not trials.has_reference:
        return "no answer"
    got, want = trials.record(fixed), answers_if_any(trials, original)
    if want is None:
        return "no answer"
    if got is None:
        return Difference(original.model.graph.output[0].name, 0, "shape", got="missing", want="a result")
    threshold = gross(original.model)
    if (worst := threshold.worst(trials.differences(original, got, want))) is None:
        return "same"
    if (exact := _in_float32(trials, original)) and not threshold.worst(trials.differences(original, got, exact)):
        return "same"
    if is_random(trials, original, worst):
        return "no answer"
    return "magnifies rounding" if is_ill_conditioned(trials, replace(original, file=None), worst) else worst


def _in_float32(trials: Trials, original: Case) -> list[Feeds] | None:
    """What a float16 model gives if nothing in it overflows. The reference may overflow where a fix has made room."""
    if precision_of(original.model).name != "float16":
        return None
    flat = original.with_model(flattened(original.model).model)
    return trials.record(flat.with_model(widened(flat.model, halves_in(flat), lambda node: True)[0]))
