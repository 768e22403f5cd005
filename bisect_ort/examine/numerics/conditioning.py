"""Asks the reference whether it would give such a difference by itself."""

from collections.abc import Iterator

import numpy as np
from onnx import helper

from bisect_ort.failure.compare import Difference
from bisect_ort.failure.precision import Precision, precision_of
from bisect_ort.failure.thresholds import Threshold
from bisect_ort.graph.case import Array, Case, Feed
from bisect_ort.graph.edits import constant_node
from bisect_ort.graph.index import Index
from bisect_ort.graph.operators import random_nodes, rounds_its_result
from bisect_ort.graph.types import dtype_of, inferred, is_float, types_in
from bisect_ort.graph.walk import reads_of, replace_items, unused_name, value_names
from bisect_ort.trials.trials import Trials

NUDGE_IN_ROUNDINGS = 8
NUDGE_WHEN_QUANTIZED = 1e-3
NUDGES = 3
COMPARABLE_SHARE = 1 / 3


def is_random(trials: Trials, case: Case, difference: Difference) -> bool:
    """Whether the reference disagrees with itself, on the same inputs in one session."""
    results = trials.record(case.with_runs([*case.runs, *case.runs]))
    if not results:
        return False
    own = trials.differences(case, results[: len(case.runs)], results[len(case.runs) :])
    return Threshold(None, min(COMPARABLE_SHARE * difference.relative, 1e-3)).worst(own) is not None


def draws_random_numbers(case: Case) -> bool:
    """Two draws can agree by chance, and a seed means something else to every provider."""
    return bool(random_nodes(Index(case.model.graph)))


def is_ill_conditioned(trials: Trials, case: Case, difference: Difference) -> bool:
    """Whether values that are off by a few roundings move that output of the reference about as far.

    Then the slice only magnifies rounding, as a Floor, an ArgMax or a quantizer does with a value near a step, and
    a subtraction with two values that are nearly equal.
    """
    if not (exact := trials.record(case)):
        return False
    comparable = Threshold(difference.sort, COMPARABLE_SHARE * min(difference.relative, 1))
    for nudged in _nudged_cases(case):
        if moved := trials.record(nudged):
            differences = trials.differences(case, moved, exact)
            if comparable.worst(each for each in differences if each.output == difference.output):
                return True
    return False


def _nudged_cases(case: Case) -> Iterator[Case]:
    precision, random = precision_of(case.model), np.random.default_rng(0)
    for _ in range(NUDGES):
        runs = [{name: _nudged(feed, precision, random) for name, feed in run.items()} for run in case.runs]
        yield case.with_runs(runs)
    # A device that rounds towards zero errs to one side, which adds up in a sum where chance errors cancel.
    yield case.with_runs([{name: _raised(feed, precision) for name, feed in run.items()} for run in case.runs])
    for _ in range(NUDGES):
        if nudged := _with_inner_values_nudged(case, precision, random):
            yield nudged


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


def _raised(feed: Feed, precision: Precision) -> Feed:
    """With every element one step of the coarsest type higher."""
    array = feed.load()
    if not isinstance(array, np.ndarray) or not is_float(array.dtype):
        return feed
    with np.errstate(all="ignore"):
        wide = array.astype(np.float64)
        return Feed.of(np.asarray(wide + 2 * precision.epsilon * np.abs(wide)).astype(array.dtype))


def _with_inner_values_nudged(case: Case, precision: Precision, random: np.random.Generator) -> Case | None:
    """Two paths that the reference rounds alike stay equal whatever the inputs are, but a fusion can part them."""
    model, types, taken = case.draft(), types_in(inferred(case.model)), value_names(case.model)
    read, nodes = {name for node in model.graph.node for name in reads_of(node)}, []
    for node in model.graph.node:
        nodes.append(node)
        result = node.output[0] if node.output else ""
        dtype = dtype_of(types[result]) if rounds_its_result(node) and result in read & types.keys() else None
        if dtype is not None and dtype.kind == "f":
            factor = 1 + random.choice([-1, 1]) * random.uniform(0.5, 1) * NUDGE_IN_ROUNDINGS * precision.epsilon
            node.output[0], factor_name = unused_name("exact", taken), unused_name("nudge", taken)
            nodes.append(constant_node(factor_name, np.array(factor, dtype)))
            nodes.append(helper.make_node("Mul", [node.output[0], factor_name], [result]))
    if len(nodes) == len(model.graph.node):
        return None
    replace_items(model.graph.node, nodes)
    return case.with_model(model)
