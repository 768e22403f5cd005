"""A target that is the real CPU provider with a fault of known size in one node, and the judge's verdict on it."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

from bisect_ort.examine.examine import examine
from bisect_ort.examine.expectation import Expectation
from bisect_ort.facts.endings import Passes
from bisect_ort.facts.fault import Fault
from bisect_ort.facts.unfinished import blocking
from bisect_ort.failure.failure import Failure
from bisect_ort.graph.case import Feed
from bisect_ort.graph.edits import constant_node
from bisect_ort.graph.slices import with_outputs
from bisect_ort.graph.walk import copy_of, replace_items
from bisect_ort.prepare import rules_for
from bisect_ort.progress import Listener
from bisect_ort.runtime.providers import CPU
from bisect_ort.runtime.target import Target
from bisect_ort.settings.options import Options
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.journal import Journal
from bisect_ort.trials.runner import Backends, Evaluator, Observation, Run
from healthy_models import CHOSEN
from in_memory import MemoryReference, MemoryRunner, subject_of
from in_process import case_of, record

KINDS = ("scale", "shift", "row", "element")
# No fault may pass that is over this share of an output's largest value, or for codes this many steps on most elements.
BOUNDS = {"float32": 0.001, "float16": 0.05, "quantized": 1}


def run_by(evaluate, case):
    try:
        if outputs := evaluate(case):
            return Run(Observation(), outputs)
    except Exception:  # the runtime raises several unrelated classes
        pass
    return Run(Observation(Failure("error", "create", "NOT_IMPLEMENTED")), [])


def by_onnx_reference(case):
    evaluator = ReferenceEvaluator(case.model)
    runs = (evaluator.run(None, {name: feed.load() for name, feed in run.items()}) for run in case.runs)
    return [dict(zip(evaluator.output_names, map(Feed.of, values), strict=True)) for values in runs]


@dataclass
class InProcess(MemoryReference):
    """A real evaluator that needs no worker."""

    evaluate: object = record

    def run(self, case, seconds, *, keep_outputs, fresh=False, skips_errors=False):
        return run_by(self.evaluate, case)


@dataclass
class Optimizing(MemoryRunner):
    """The CPU provider with all its optimizers, which runs each model after `edit` has changed it."""

    edit: object = lambda case: case

    def run(self, case, trial):
        self.asked.append(trial)
        return run_by(lambda each: record(each, is_optimized=True), self.edit(case))


def with_error(case, error):
    """The case with `error` added to the first result of the chosen node, wherever a slice or a pack has that."""
    model, nodes = case.draft(), []
    for node in map(copy_of, model.graph.node):
        nodes.append(node)
        if node.name.endswith(CHOSEN):
            result, element = node.output[0], helper.np_dtype_to_tensor_dtype(error.dtype_of_result)
            node.output[0] = f"{result}/right"
            nodes += [
                constant_node(f"{result}/error", error.values),
                helper.make_node("Cast", [f"{result}/right"], [f"{result}/wide"], to=TensorProto.FLOAT),
                helper.make_node("Add", [f"{result}/wide", f"{result}/error"], [f"{result}/wrong"]),
                helper.make_node("Cast", [f"{result}/wrong"], [result], to=element),
            ]
    replace_items(model.graph.node, nodes)
    return case.with_model(model)


@dataclass(frozen=True)
class Error:
    values: np.ndarray
    dtype_of_result: np.dtype


def error_for(right, kind, size, random):
    """`size` is a share of the largest value, or for codes a number of steps."""
    is_codes, values = right.dtype.kind in "iu", right.astype(np.float64)
    amount = np.ceil(size) if is_codes else size * np.abs(values).max()
    rows = np.zeros((values.size // values.shape[-1], values.shape[-1]))
    if kind == "scale":
        rows += (values * amount / np.abs(values).max()).reshape(rows.shape)
    elif kind == "shift":
        rows += amount * random.choice([-1, 1])
    else:
        rows[random.integers(len(rows)), slice(None) if kind == "row" else random.integers(rows.shape[1])] = amount
    error = rows.reshape(values.shape)
    if is_codes:
        error = np.clip(values + np.round(error), np.iinfo(right.dtype).min, np.iinfo(right.dtype).max) - values
    return Error(error.astype(np.float32), right.dtype)


def verdict_on(case, edit=lambda case: case):
    """`fault`, `inconclusive` or `passes`, from the examination that the command makes."""
    reference, second = InProcess(), InProcess(evaluate=by_onnx_reference)
    evaluators = [Evaluator(reference, "the CPU provider"), Evaluator(second, "onnx.reference", True)]
    backends = Backends(Optimizing(edit=edit), reference, evaluators)
    harness = Harness(backends, rules_for(case, Options(tries=1), 2**40), Journal(), Listener())
    with tempfile.TemporaryDirectory() as scratch:
        subject = replace(subject_of(case), target=Target(CPU), scratch=Path(scratch))
        ending = examine(harness, subject, Expectation()).outcome
    if isinstance(ending, Fault):
        return "fault"
    return "inconclusive" if not isinstance(ending, Passes) or blocking(ending.unfinished) else "passes"


@dataclass(frozen=True)
class Planted:
    kind: str
    size: float  # as `BOUNDS` counts it, at the node
    in_output: float  # as a share of the largest value of the model's output
    is_over_the_bound: bool
    verdict: str


def plant(healthy, kind, times_the_bound, seed):
    """A fault is over the bound if it is so at its node, and still in the model's output."""
    case, bound = case_of(healthy.model, **healthy.feeds), BOUNDS[healthy.type]
    result = next(node.output[0] for node in healthy.model.graph.node if node.name == CHOSEN)
    output, right = healthy.model.graph.output[0].name, record(with_outputs(case, [result]))[0]
    error = error_for(right[result].load(), kind, times_the_bound * bound, np.random.default_rng(seed))

    want, got = (each[output].load().astype(np.float64) for each in (right, record(with_error(case, error))[0]))
    in_output = float(np.abs(got - want).max() / np.abs(want).max())
    if healthy.type == "quantized":
        is_over = np.mean(error.values != 0) > 0.5 and np.mean(got != want) > 0.5
    else:
        is_over = times_the_bound > 1 and in_output > bound
    verdict = verdict_on(case, lambda each: with_error(each, error))
    return Planted(kind, times_the_bound * bound, in_output, bool(is_over), verdict)


def planted_by_seed(healthy, seed, sizes):
    """One fault of each kind. Their sizes, in bounds, go round with the seed."""
    return [plant(healthy, kind, sizes[(seed + number) % len(sizes)], seed) for number, kind in enumerate(KINDS)]
