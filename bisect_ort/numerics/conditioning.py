"""Asks the reference whether it would give such a difference by itself."""

import numpy as np

from bisect_ort.failure.compare import Difference
from bisect_ort.failure.precision import Precision, precision_of
from bisect_ort.failure.thresholds import ROUNDING_FLOOR, Threshold
from bisect_ort.graph.case import Array, Case, Feed
from bisect_ort.graph.types import is_float
from bisect_ort.trials.trials import Trials

NUDGE_IN_ROUNDINGS = 8
NUDGE_WHEN_QUANTIZED = 1e-3
NUDGES = 3


def _comparable(difference: Difference) -> Threshold:
    return Threshold(difference.sort, difference.relative / 3, ROUNDING_FLOOR)


def is_random(trials: Trials, case: Case, difference: Difference) -> bool:
    """Whether the reference disagrees with itself, on the same inputs in one session."""
    results = trials.record(case.with_runs([*case.runs, *case.runs]))
    if not results:
        return False
    own = trials.differences(case, results[: len(case.runs)], results[len(case.runs) :])
    return any(each.sort != "values" or each.relative > min(difference.relative / 3, 1e-3) for each in own)


def is_ill_conditioned(trials: Trials, case: Case, difference: Difference) -> bool:
    """Whether inputs that are off by a few roundings move the reference about as far.

    Then the slice only magnifies rounding, as a Floor, an ArgMax or a quantizer does with a value near a step.
    """
    precision, random = precision_of(case.model), np.random.default_rng(0)
    exact = trials.record(case)
    for _ in range(NUDGES if exact else 0):
        runs = [{name: _nudged(feed, precision, random) for name, feed in run.items()} for run in case.runs]
        moved = trials.record(case.with_runs(runs))
        if exact and moved and _comparable(difference).worst(trials.differences(case, moved, exact)):
            return True
    return False


def _nudged(feed: Feed, precision: Precision, random: np.random.Generator) -> Feed:
    array = feed.load()
    if not isinstance(array, np.ndarray):
        return feed
    moved: Array
    if is_float(array.dtype):
        size = max(NUDGE_IN_ROUNDINGS * precision.epsilon, NUDGE_WHEN_QUANTIZED if precision.is_quantized else 0)
        moved = array.astype(np.float64) * (1 + random.uniform(-size, size, array.shape))
    elif precision.is_quantized and array.dtype in (np.int8, np.uint8) and array.size > 1:
        limits = np.iinfo(array.dtype)
        moved = np.clip(array.astype(np.int16) + random.integers(-1, 2, array.shape), limits.min, limits.max)
    else:
        return feed
    with np.errstate(all="ignore"):
        return Feed.of(np.asarray(moved).astype(array.dtype))
