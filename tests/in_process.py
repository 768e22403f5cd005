"""Cases that are run by ONNX Runtime in the test's own process, for quick tests of slices and passes."""

from pathlib import Path

import onnxruntime as ort

from bisect_ort.graph.case import Case, Feed
from bisect_ort.reduction.driver import simplify
from bisect_ort.slicing.problem import Problem, Traits
from bisect_ort.trials.verdict import Verdict


def simplified(case, predicate, **traits):
    """Every candidate must run, as if the reference had passed on the original."""

    def judge(candidate):
        try:
            outputs = record(candidate)
        except Exception:
            return Verdict.INVALID
        if outputs is None:
            return Verdict.INVALID
        return Verdict.SAME if predicate(candidate, outputs[0]) else Verdict.PASS

    problem = Problem(case, judge, record, Traits(**traits))
    simplify(problem)
    return problem.best


def needs(*operators):
    return lambda case, outputs: set(operators) <= set(case.operators)


def record(case, *, is_optimized=False):
    options = ort.SessionOptions()
    options.log_severity_level = 4
    if not is_optimized:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    try:
        session = ort.InferenceSession(case.serialized, options, providers=["CPUExecutionProvider"])
    except ort.capi.onnxruntime_pybind11_state.Fail:
        return None
    names = [output.name for output in session.get_outputs()]
    results = (session.run(None, {name: feed.load() for name, feed in run.items()}) for run in case.runs)
    return [dict(zip(names, map(Feed.of, values), strict=True)) for values in results]


def case_of(model, **feeds):
    return Case(model, [{name: Feed.of(value) for name, value in feeds.items()}], Path())
