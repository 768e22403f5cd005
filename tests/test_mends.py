"""A mend changes what a file declares or how it stores things, and never what it computes."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from bisect_ort.graph.case import Case
from bisect_ort.graph.facts import Facts
from bisect_ort.graph.flatten import flattened
from bisect_ort.graph.replace import with_nodes_replaced
from bisect_ort.graph.types import shape_of
from bisect_ort.remedies.rewrites.apply import replacement_for
from bisect_ort.remedies.rewrites.registry import MENDS, REWRITES
from bisect_ort.remedies.rewrites.widen import join_widened_nodes
from build_samples import noise, parse
from helpers import on_release
from random_nodes import MAKERS, random_case
from test_rewrites import agree, attempt, on_cpu


def mended(name, model, *suspects, variant=""):
    mend = next(each for each in MENDS if each.name == name and str(variant) in each.description)
    case = Case(model, [], Path())
    return mend.edit(case, Facts(case.with_model(flattened(model).model)), set(suspects))


def rewritten(name, model, *positions):
    rewrite, facts = next(each for each in REWRITES if each.name == name), Facts(Case(model, [], Path()))
    nodes = [model.graph.node[position] for position in positions]
    made = {node.output[0]: replacement_for(node, facts, [rewrite]) for node in nodes}
    return with_nodes_replaced(model, model, made) if all(made.values()) else None


@on_release("1.32.0")
@pytest.mark.parametrize(
    ("name", "variant"), [("lower_opset", 17), ("lower_opset", 20), ("raise_opset", 13), ("lower_ir_version", "")]
)
def test_another_version_computes_the_same(name, variant):
    compared = 0
    for seed, op_type in enumerate(4 * [each for each in MAKERS if each != "Einsum"]):
        case = random_case(op_type, seed)
        feeds = {key: feed.load() for key, feed in case.runs[0].items()}
        model = mended(name, case.model, variant=variant)
        if model in (None, case.model) or isinstance(want := attempt(on_cpu, case.model, feeds), Exception):
            continue
        if not isinstance(got := attempt(on_cpu, model, feeds), Exception):  # else the search refuses it
            assert agree(got, want), f"seed {seed}: {case.model.graph.node[0]}"
            compared += 1
    assert compared >= 20


def test_only_sizes_that_do_not_follow_from_the_inputs_are_forgotten():
    text = """g (float[N,4] X) => (float[8,4] Y, float[8,4] Z) <float[8,4] inner> {
        inner = MatMul(X, W)\n Y = Neg(inner)\n Z = Abs(X) }"""
    graph = mended("forget_declared_sizes", parse(text, W=noise(4, 4)), "X", "W", "inner").graph
    assert [shape_of(value.type) for value in (*graph.input, *graph.value_info, graph.output[0])] == [
        ["N", 4],
        [None, 4],
        [None, 4],
    ]


def test_a_wrong_declared_type_is_forgotten_or_cast_to():
    model = parse("g (float[2] X) => (float[2] Y) <float16[2] inner> { inner = Neg(X)\n Y = Abs(inner) }")
    assert isinstance(attempt(on_cpu, model, {"X": noise(2)}), Exception)
    assert agree(on_cpu(mended("forget_declared_types", model, "inner"), {"X": noise(2)}), [abs(noise(2))])
    model = parse("g (int32[2] X) => (float16[2] Y) { Y = Cast<to=1>(X) }")
    assert agree(on_cpu(rewritten("cast_as_declared", model, 0), {"X": np.int32([1, 2])}), [np.float16([1, 2])])
    assert rewritten("cast_as_declared", parse("g (int32[2] X) => (float[2] Y) { Y = Cast<to=1>(X) }"), 0) is None


def test_constants_become_raw_data_and_functions_are_inlined():
    text = """g (float[2] X) => (float[2] Y) <float[2] W = {1.5, -2}> { Y = ours.twice(X, W) }
        <domain: "ours", opset_import: ["" : 17]> twice (a, b) => (c) { sum = Add(a, b)\n c = Add(sum, sum) }"""
    model = parse(text)
    model.opset_import.add(domain="ours", version=1)
    raw, inlined = mended("constants_as_raw_data", model, "W"), mended("inline_functions", model)
    assert raw.graph.initializer[0].raw_data and not inlined.functions
    assert all(agree(on_cpu(each, {"X": np.float32([1, 1])}), [np.float32([5, -2])]) for each in (raw, inlined))


def test_no_narrow_value_is_left_between_two_widened_nodes():
    model = parse("g (float16[1] X) => (float16[1] Y) { square = Mul(X, X)\n Y = Sqrt(square) }")
    wide = rewritten("in_float32", model, 0, 1)
    join_widened_nodes(wide.graph, {"X", "square", "Y"})
    assert [node.op_type for node in wide.graph.node if node.input[0] != "X"] == ["Mul", "Sqrt", "Cast"]
    assert agree(onnx.reference.ReferenceEvaluator(wide).run(None, {"X": np.float16([900])}), [np.float16([900])])


@pytest.mark.parametrize(
    "text",
    [
        "g (float[N,4] X, int64[2] S) => (float[A,B] Y) { Y = Reshape<allowzero=1>(X, S) }",
        "g (float[N,4] X, int64[2] S) => (float[A,B] Y) <int64[2] S = {2, -1}> { Y = Reshape<allowzero=1>(X, S) }",
    ],
    ids=["an input", "a default that a caller may replace"],
)
def test_a_guard_is_not_proved_from_what_may_change(text):
    assert rewritten("drop_allowzero", parse(text), 0) is None
