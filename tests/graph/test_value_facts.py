"""What guards may rely on: only what holds for every input, whatever the file declares."""

from pathlib import Path

import numpy as np
import pytest

from bisect_ort.graph.case import Case
from bisect_ort.graph.types import shape_of
from bisect_ort.graph.value_facts import Facts
from build_samples import noise, parse


def proved_sizes(text, name, opset=17, **weights):
    model = parse(text, opset, **weights)
    for domain in ("com.microsoft", "ours"):
        model.opset_import.add(domain=domain, version=1)
    types = Facts(Case(model, [], Path())).types
    shape = shape_of(types[name]) if name in types else None
    return shape and [size if isinstance(size, int) else None for size in shape]


def test_a_size_of_minus_one_is_no_number():
    text = "g (float[2,-1] X) => (float[2,-1] Y) { Y = Pad(X, margins) }"
    assert proved_sizes(text, "Y", margins=np.int64([0, 1, 0, 1])) == [2, None]


def test_a_declared_rank_is_no_fact():
    text = "g (float[N,2,3] X) => (float[2,3] Y) <float[2,3] inner> { inner = Squeeze(X)\n Y = Neg(inner) }"
    assert (proved_sizes(text, "inner"), proved_sizes(text, "Y")) == (None, None)


@pytest.mark.parametrize("declared", ["(float[N] Y) <float[3] W>", "(float[N] Y, float[3] W)"], ids=["inner", "output"])
def test_a_weight_keeps_its_shape_when_the_model_declares_it_too(declared):
    assert proved_sizes(f"g (float[2,3] X) => {declared} {{ Y = MatMul(X, W) }}", "Y", W=noise(3)) == [2]


def test_the_rank_after_a_reshape_is_the_length_of_its_shape_in_an_old_opset_too():
    assert proved_sizes("g (float[N] X, int64[3] S) => (float[1] Y) { Y = Reshape(X, S) }", "Y", 11) == [None] * 3


def test_a_rank_that_a_node_needs_in_order_to_run_is_a_fact():
    text = "g (float[N,2,3] X) => (float[1] Y) { inner = Squeeze(X)\n Y = Transpose<perm=[1,0]>(inner) }"
    assert proved_sizes(text, "inner") == [None, None]


@pytest.mark.parametrize(("domain", "sizes"), [("com.microsoft", [2, 3]), ("ours", None)])
def test_only_the_runtimes_own_gelu_is_known_to_keep_its_shape(domain, sizes):
    assert proved_sizes(f"g (float[2,3] X) => (float[2,3] Y) {{ Y = {domain}.Gelu(X) }}", "Y") == sizes


@pytest.mark.parametrize(("step", "sizes"), [("Neg(state)", [None, None]), ("Unsqueeze(state, first)", None)])
def test_the_rank_of_a_loops_state_is_a_fact_if_each_iteration_keeps_it(step, sizes):
    text = f"""g (float[2,3] X, int64 trips) => (float[2,3] Y) {{
        Y = Loop(trips, "", X) <body = b (int64 i, bool c, float[2,3] state) => (bool more, float[2,3] next) {{
            more = Identity(c)\n next = {step} }}> }}"""
    assert proved_sizes(text, "state", first=np.int64([0])) == sizes


@pytest.mark.parametrize(
    "text",
    [
        "g (float[N,4] X, int64[2] S) => (float[A,B] Y) { Y = Reshape<allowzero=1>(X, S) }",
        "g (float[N,4] X, int64[2] S) => (float[A,B] Y) <int64[2] S = {2, -1}> { Y = Reshape<allowzero=1>(X, S) }",
    ],
    ids=["an input", "a default that a caller may replace"],
)
def test_a_guard_is_not_proved_from_what_may_change(workshop, text):
    assert workshop.rewritten("drop_allowzero", workshop.case(parse(text), X=noise(2, 4))) is None


@pytest.mark.parametrize(("first", "is_rewritten"), [(2, True), (0, False)])
@pytest.mark.parametrize("shape", ["Concat<axis=0>(first, rest)", "Concat<axis=0>(first, rest, last)"])
def test_allowzero_stays_on_a_shape_with_a_zero_beside_its_minus_one(workshop, shape, first, is_rewritten):
    text = f"""g (float[N,4] X) => (float[] Y) {{
        last = Shape<start=1>(X)\n shape = {shape}\n Y = Reshape<allowzero=1>(X, shape) }}"""
    model = parse(text, first=np.int64([first]), rest=np.int64([-1]))
    assert (workshop.rewritten("drop_allowzero", workshop.case(model, X=noise(first, 4))) is not None) == is_rewritten
