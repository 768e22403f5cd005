"""Decides whether a slice that differs from the reference is really at fault."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from bisect_ort.examine.numerics.conditioning import draws_random_numbers, is_ill_conditioned, is_random
from bisect_ort.failure.compare import Difference
from bisect_ort.failure.precision import precision_of
from bisect_ort.failure.signature import Signature
from bisect_ort.failure.thresholds import gross
from bisect_ort.graph.case import Case
from bisect_ort.graph.operators import has_long_sums
from bisect_ort.trials.oracle import Oracle
from bisect_ort.trials.trials import Trials

CLEARLY_WRONG = 0.1


@dataclass(frozen=True)
class Conviction:
    """A slice that is grossly wrong on the reference's values, where neither chance nor rounding explains that."""

    case: Case
    oracle: Oracle  # recognises the way in which this slice is wrong
    worst: Difference
    located: Case  # the nodes of the main graph that hold `case`, which may have come out of a body
    anchor: str | None = None
    first_divergence: str | None = None


def unexplained(trials: Trials, case: Case, differences: Sequence[Difference] | None) -> Difference | None:
    """The worst of the differences, if it is a gross one that neither chance nor rounding explains."""
    worst = gross(case.model).worst(differences)
    if worst is None or draws_random_numbers(case) or is_random(trials, case, worst):
        return None
    # One node gets the very same inputs on both sides, so only its own sums can have lost anything to rounding.
    may_be_rounding = case.node_count > 1 or has_long_sums(case.model) or is_only_in_small_values(case, worst)
    return None if may_be_rounding and is_ill_conditioned(trials, case, worst) else worst


def convict(trials: Trials, oracle: Oracle, case: Case) -> Conviction | None:
    threshold = gross(case.model)
    _, seen = replace(oracle, threshold=threshold).try_case(trials, case)
    if (worst := unexplained(trials, case, seen.differences)) is None:
        return None
    # Later passes must not wear a large error down to one that barely counts.
    relative = max(threshold.relative, min(CLEARLY_WRONG, worst.relative / 2))
    pinned = replace(
        oracle,
        signature=Signature("mismatch", "run", sort=worst.sort),
        threshold=replace(threshold, sort=worst.sort, relative=relative),
    )
    return Conviction(case, pinned, worst, located=case)


def is_only_in_small_values(case: Case, difference: Difference) -> bool:
    """Whether the error would be no gross one beside the output's largest value."""
    if difference.sort != "values" or difference.is_exact_type:
        return False
    return difference.error <= precision_of(case.model).gross * difference.largest
