"""Control flow, rewiring, sizes, values and limits."""

import numpy as np
import onnx
import pytest

from bisect_ort.reduction.driver import simplify
from bisect_ort.report import describe
from bisect_ort.slicing.problem import Problem, Traits
from bisect_ort.trials.verdict import Verdict
from build_samples import bury, noise, parse
from helpers import (
    DIV_MUL,
    RELU_CLIP,
    SAMPLES,
    div_mul,
    on_release,
    reduce,
    relu_clip_nodes,
    report_in,
    repro_inputs,
)
from test_slices import case_of, record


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


def branching(then_nodes):
    return f"""top = ReduceMax<keepdims=0>(X)\n taken = Greater(top, floor)
        Y = If(taken) <then_branch = t () => (float[4,8] T) {{ before = Sin(X)\n {then_nodes}\n T = Cos(inner) }},
            else_branch = e () => (float[4,8] E) {{ other = Exp(X)\n E = Neg(other) }}>"""


def test_a_branch_is_hoisted():
    model = bury(branching(relu_clip_nodes("before", "inner")), "4,8", "4,8", 2, floor=np.float32(-9), **RELU_CLIP)
    assert reduce(model, diagnose=False).faults[0].operators == ["Relu", "Clip"]


def test_the_failing_iteration_of_a_loop_is_hoisted_with_its_real_state():
    nodes = """Y = Loop(trips, go, X) <body = step (int64 i, bool c, float[4] s) => (bool more, float[4] next) {
        more = Identity(c)\n index = Add(i, i)\n entry = Gather(table, index)\n next = Add(s, entry) }>"""
    model = bury(nodes, "4", "4", 1, trips=np.int64(9), go=np.array(True), table=noise(5))
    result = reduce(model, match="idx=6", diagnose=False)
    assert result.faults[0].operators == ["Gather"] and repro_inputs()["index"] == 6


def test_an_iteration_of_a_scan_is_hoisted():
    text = """g (float[2] start, float[5,2] rows) => (float[2] y) { y = Scan<num_scan_inputs=1,
        body = step (float[2] s, float[2] row) => (float[2] next) {
            bent = Cosh(row)\n next = Add(s, bent) }>(start, rows) }"""
    assert simplified(case_of(parse(text), start=noise(2), rows=noise(5, 2)), needs("Cosh")).operators == ["Cosh"]


@on_release("1.32.0", "1.24.4")
def test_a_loop_that_must_stay_is_reduced_inside():
    nodes = f"""Y = Loop(trips, go, X) <body = step (int64 i, bool c, float[4,8] s) => (bool more, float[4,8] next) {{
        more = Identity(c)\n a = Sin(s)\n {div_mul("a", "b")} next = Tanh(b) }}>"""
    model = bury(nodes, "4,8", "4,8", 1, trips=np.int64(2), go=np.array(True), **DIV_MUL)
    assert reduce(model, diagnose=False).faults[0].operators == ["Loop", "Cast", "Div", "Mul"]


def test_nested_bodies_are_reduced_and_the_other_branches_stubbed():
    inner = """inner = If(taken) <then_branch = t2 () => (float[4,8] T2) {
            a = Abs(before)\n b = Cosh(a)\n T2 = Neg(b) },
        else_branch = e2 () => (float[4,8] E2) { E2 = Tanh(before) }>"""
    case = case_of(bury(branching(inner), "4,8", "4,8", 1, floor=np.float32(-9)), input=noise(4, 8))
    best = simplified(case, lambda case, _: case.operators.count("If") == 2 and "Cosh" in case.operators)
    assert best.operators == ["If", "If", "Cosh"]


def test_local_functions_are_inlined():
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17, "mine" : 1]>
        g (float[2] x) => (float[2] y) { a = mine.block(x)\n y = mine.block(a) }
        <domain: "mine", opset_import: ["" : 17]> block (p) => (q) { r = Sin(p)\n s = Cosh(r)\n q = Neg(s) }""")
    best = simplified(case_of(model, x=noise(2)), needs("Cosh"))
    assert best.operators == ["Cosh"] and not best.model.functions


def test_a_node_that_only_connects_two_others_is_bypassed():
    model = parse("g (float[2] x) => (float[2] y) { a = Cosh(x)\n b = Neg(a)\n c = Abs(b)\n y = Atan(c) }")

    def is_one_chain(case, outputs):
        return needs("Cosh", "Atan")(case, outputs) and len(case.model.graph.input) == 1

    assert simplified(case_of(model, x=noise(2)), is_one_chain).operators == ["Cosh", "Atan"]


def test_what_the_failure_does_not_need_is_dropped():
    model = parse(
        "g (float[2,2] x) => (float[2,2] y, float[2,2] z) { y = Gemm<alpha=2.0, transB=1>(x, w, b)\n z = Neg(x) }",
        w=noise(2, 2),
        b=noise(2),
    )
    model.doc_string = "notes"
    model.opset_import.add(domain="ai.onnx.ml", version=3)
    best = simplified(case_of(model, x=noise(2, 2)), lambda case, _: b"transB" in case.serialized).model
    (node,) = best.graph.node
    assert ([a.name for a in node.attribute], list(node.input)) == (["transB"], ["x", "w"])
    assert (len(best.graph.output), len(best.opset_import), best.doc_string) == (1, 1, "")


def test_sizes_that_must_agree_shrink_together_down_to_the_one_that_triggers():
    text = "g (float[N,384] x) => (float[?,6,64] y) { p = MatMul(x, w)\n y = Reshape(p, heads) }"
    case = case_of(parse(text, w=noise(384, 384), heads=np.int64([-1, 6, 64])), x=noise(50, 384))

    def has_six_heads(case, outputs):
        return (
            needs("MatMul", "Reshape")(case, outputs)
            and len(case.model.graph.input) == 1
            and outputs["y"].shape[1] == 6
        )

    assert simplified(case, has_six_heads).element_count < 100


def test_only_the_elements_that_matter_stay():
    values = noise(20)
    case = case_of(parse("g (float[20] x) => (float[20] y) { y = Neg(x) }"), x=values)
    best = simplified(case, lambda _, outputs: -values[13] in outputs["y"].load())
    assert [value for value in best.runs[0]["x"].load() if value] == [values[13]]


def test_without_a_reference_or_a_message_values_are_only_selected():
    values = noise(300)
    case = case_of(parse("g (float[300] x) => (float[300] y) { y = Neg(x) }"), x=values)
    kept = simplified(case, needs("Neg"), is_blind=True).runs[0]["x"].load()
    assert kept.size < 10 and set(kept) <= set(values)


@pytest.mark.slow
def test_a_large_weight_becomes_small():
    model = bury(
        "flipped = Transpose<perm=[1,0]>(X)\n Y = MatMul(flipped, vector)", "2000,600", "600", 1, vector=noise(2000)
    )
    reduce(model, diagnose=False)
    assert report_in()["repro"]["data_bytes"] < 1024 and report_in()["repro"]["real_values"] == []


def test_limits_stop_with_a_confirmed_repro_and_resume_finishes_it(monkeypatch):
    monkeypatch.setattr(describe, "LARGEST_ATTACHMENT", 1000)
    result = reduce(SAMPLES / "relu_clip.onnx", max_trials=6)
    assert result.status == "reduced" and result.trials == 6 and 2 < len(result.faults[0].operators) < 88
    assert not report_in()["repro"]["is_one_minimal"] and "GitHub takes attachments of 25 MB" in result.summary
    assert reduce(SAMPLES / "relu_clip.onnx", resume=True).faults[0].operators == ["Relu", "Clip"]
    assert report_in()["repro"]["is_one_minimal"]


def test_a_time_limit_that_is_over_at_once_still_gives_a_repro():
    result = reduce(SAMPLES / "relu_clip.onnx", max_time=0.001)
    assert len(result.faults[0].operators) == 88 and "A limit stopped the search" in result.summary
