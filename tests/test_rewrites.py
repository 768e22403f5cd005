"""Every rewrite computes what the node did, for any input."""

import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

from bisect_ort.graph.edits import add_initializer
from bisect_ort.graph.facts import Facts
from bisect_ort.graph.replace import with_nodes_replaced
from bisect_ort.remedies.rewrites.apply import replacement_for
from bisect_ort.remedies.rewrites.registry import MENDS, REWRITES
from helpers import on_release
from random_nodes import MAKERS, random_case

ATTEMPTS = 3000


def on_cpu(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"]).run(None, feeds)


def on_onnx_reference(model, feeds):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [np.asarray(each) for each in ReferenceEvaluator(model).run(None, feeds)]


def attempt(run, model, feeds):
    try:
        return run(model, feeds)
    except Exception as error:
        return error


def agree(got, want):
    if isinstance(got, Exception) or isinstance(want, Exception):
        return False
    for ours, theirs in zip(got, want, strict=True):
        tolerance = {"float16": 2e-2, "float32": 1e-4, "float64": 1e-4}.get(theirs.dtype.name, 0)
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return False
        if not np.allclose(ours.astype(float), theirs.astype(float), tolerance, tolerance, equal_nan=True):
            return False
    return True


def evaluate(model):
    results = attempt(on_cpu, model, {})
    names = [value.name for value in model.graph.output]
    return None if isinstance(results, Exception) else dict(zip(names, results, strict=True))


def with_constant_inputs(case):
    model = case.draft()
    for name, feed in case.runs[0].items():
        add_initializer(model, name, feed.load())
    return case.with_model(model)


def check_on_random_nodes(rewrite, wanted):
    """Either reference may be wrong about the node itself, so the new nodes must agree with one of them."""
    operators = [name for name in rewrite.operators or MAKERS if name in MAKERS]
    compared = 0
    for seed in range(ATTEMPTS):
        case = random_case(operators[seed % len(operators)], seed)
        case = with_constant_inputs(case) if rewrite.name == "fold_constants" else case
        node, feeds = case.model.graph.node[0], {name: feed.load() for name, feed in case.runs[0].items()}
        if not (nodes := replacement_for(node, Facts(case, evaluate=evaluate), [rewrite])):
            continue
        is_fatal = node.op_type == "Einsum" and any(not array.size for array in feeds.values())  # it divides by zero
        if isinstance(want := attempt(on_onnx_reference if is_fatal else on_cpu, case.model, feeds), Exception):
            continue
        model = with_nodes_replaced(case.model, case.model, {node.output[0]: nodes})
        is_fatal = is_fatal and any(each.op_type == "Einsum" for each in nodes)
        got = attempt(on_onnx_reference if is_fatal else on_cpu, model, feeds)
        if "NOT_IMPLEMENTED" in str(got):  # the search refuses such a rewrite, since it cannot be compared
            continue
        if not agree(got, want):
            second = attempt(on_onnx_reference, case.model, feeds)
            is_right = agree(got, second) or agree(attempt(on_onnx_reference, model, feeds), want)
            assert is_right, f"seed {seed}: {case.model.graph.node[0]} {feeds} gave {got}, not {want}"
        if (compared := compared + 1) == wanted:
            break
    assert compared >= min(wanted, 20)


RANDOMLY_TESTED = [each for each in REWRITES if each.name != "cast_as_declared"]  # that one needs an invalid model
every_rewrite = pytest.mark.parametrize("rewrite", RANDOMLY_TESTED, ids=lambda rewrite: rewrite.name)


@on_release("1.32.0")
@every_rewrite
def test_a_rewrite_computes_the_same(rewrite):
    check_on_random_nodes(rewrite, 20)


@pytest.mark.slow
@on_release("1.32.0")
@every_rewrite
def test_a_rewrite_computes_the_same_on_many_more_nodes(rewrite):
    check_on_random_nodes(rewrite, 300 if rewrite.operators else 1000)


def test_the_manual_lists_every_rewrite():
    page = (Path(__file__).parents[1] / "docs" / "rewrites.md").read_text(encoding="utf-8")
    assert [each.name for each in (*REWRITES, *MENDS) if f"`{each.name}`" not in page] == []
