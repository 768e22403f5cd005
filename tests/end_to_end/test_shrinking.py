"""Control flow, rewiring, sizes, values and limits."""

import numpy as np
import pytest

from bisect_ort.report import describe
from build_samples import bury, noise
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
from in_process import case_of, simplified


def with_branches(then_nodes):
    return f"""top = ReduceMax<keepdims=0>(X)\n taken = Greater(top, floor)
        Y = If(taken) <then_branch = t () => (float[4,8] T) {{ before = Sin(X)\n {then_nodes}\n T = Cos(inner) }},
            else_branch = e () => (float[4,8] E) {{ other = Exp(X)\n E = Neg(other) }}>"""


def test_a_branch_is_hoisted():
    model = bury(with_branches(relu_clip_nodes("before", "inner")), "4,8", "4,8", 2, floor=np.float32(-9), **RELU_CLIP)
    assert reduce(model, diagnose=False).faults[0].operators == ["Relu", "Clip"]


def test_the_failing_iteration_of_a_loop_is_hoisted_with_its_real_state():
    nodes = """Y = Loop(trips, go, X) <body = step (int64 i, bool c, float[4] s) => (bool more, float[4] next) {
        more = Identity(c)\n index = Add(i, i)\n entry = Gather(table, index)\n next = Add(s, entry) }>"""
    model = bury(nodes, "4", "4", 1, trips=np.int64(9), go=np.array(True), table=noise(5))
    result = reduce(model, match="idx=6", diagnose=False)
    assert result.faults[0].operators == ["Gather"]
    assert repro_inputs()["index"] == 6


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
    case = case_of(bury(with_branches(inner), "4,8", "4,8", 1, floor=np.float32(-9)), input=noise(4, 8))
    best = simplified(case, lambda case, _: case.operators.count("If") == 2 and "Cosh" in case.operators)
    assert best.operators == ["If", "If", "Cosh"]


@pytest.mark.slow
def test_a_large_weight_becomes_small():
    model = bury(
        "flipped = Transpose<perm=[1,0]>(X)\n Y = MatMul(flipped, vector)", "2000,600", "600", 1, vector=noise(2000)
    )
    reduce(model, diagnose=False)
    assert report_in()["repro"]["data_bytes"] < 1024
    assert report_in()["repro"]["real_values"] == []


def test_limits_stop_with_a_confirmed_repro_and_resume_finishes_it(monkeypatch):
    monkeypatch.setattr(describe, "LARGEST_ATTACHMENT", 1000)
    result = reduce(SAMPLES / "relu_clip.onnx", max_trials=6)
    assert result.status == "reduced"
    assert result.trials == 6
    assert 2 < len(result.faults[0].operators) < 88
    assert not report_in()["repro"]["is_one_minimal"]
    assert "GitHub takes attachments of 25 MB" in result.summary
    assert reduce(SAMPLES / "relu_clip.onnx", resume=True).faults[0].operators == ["Relu", "Clip"]
    assert report_in()["repro"]["is_one_minimal"]


def test_a_time_limit_that_is_over_at_once_still_gives_a_repro():
    result = reduce(SAMPLES / "relu_clip.onnx", max_time=0.001)
    assert len(result.faults[0].operators) == 88
    assert "A limit stopped the search" in result.summary
