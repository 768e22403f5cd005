"""Telling a wrong result from rounding."""

import re

import numpy as np
import pytest

from build_samples import noise, parse
from helpers import on_release, reduce, report_in
from in_memory import MemoryReference, MemoryRunner, chain, run_in_memory

WRONG_THEN_NAN = "flipped = Transpose(X)\n product = MatMul(flipped, vector)\n root = Sqrt(product)\n"
IN_BODIES = {
    "If": f"""Y = If(go) <then_branch = t () => (float[6] root) {{ {WRONG_THEN_NAN} }},
        else_branch = e () => (float[6] product) {{ product = Neg(start) }}>""",
    "Loop": f"""Y = Loop(trips, go, start) <body = b (int64 i, bool c, float[6] s) => (bool c, float[6] next) {{
        {WRONG_THEN_NAN} next = Add(root, s) }}>""",
}


def test_a_kernel_that_is_wrong_only_in_its_small_values_is_a_fault():
    def careless(values):
        return np.where(np.abs(values) < 100, 2 * values, -values)

    result = run_in_memory(chain("Neg"), MemoryRunner(wrong={"Neg": careless}), values=np.float32([1, 2, 3, 1e9]))
    assert result.faults[0].operators == ["Neg"]


def test_a_function_that_is_approximated_near_zero_is_no_fault():
    runner = MemoryRunner(wrong={"Sigmoid": lambda x: 0.5 + 0.5 * np.tanh(x / 2)})
    assert run_in_memory(chain("Sigmoid"), runner, values=np.float32([-17, -18, -19, -20])).status == "drift"


def test_two_paths_that_only_the_target_rounds_differently_are_no_fault():
    model = parse(
        "g (float[4] x) => (float[4] y) { a = Add(x, x)\n b = Mul(x, two)\n y = Sub(a, b) }", two=np.float32(2)
    )
    runner = MemoryRunner(wrong={"Add": lambda a, b: np.nextafter(a + b, np.float32(99))})
    assert run_in_memory(model, runner).status == "drift"


def test_a_node_that_magnifies_rounding_does_not_hide_a_fault_beside_it():
    text = "g (float[4] x) => (float[4] y, float[4] z) { a = Add(x, x)\n y = Floor(a)\n z = Cosh(x) }"
    wrong = {"Add": lambda a, b: np.nextafter(a + b, np.float32(-99)), "Cosh": np.sinh}
    result = run_in_memory(parse(text), MemoryRunner(wrong=wrong), values=np.float32([1, 2, 0, -1]))
    assert result.faults[0].operators == ["Cosh"]
    assert report_in()["mismatch"]["first_divergence"] is None


def test_the_rest_is_compared_when_the_reference_lacks_an_operator():
    model, reference = chain("Atan", "Neg", "Atan", "Cosh", "Neg"), MemoryReference(lacks=("Atan",))
    result = run_in_memory(model, MemoryRunner(), reference=reference)
    assert result.status == "passes"
    assert "Atan '/net/Atan_0' and Atan '/net/Atan_2'" in result.not_compared
    result = run_in_memory(model, MemoryRunner(wrong={"Cosh": np.sinh}), reference=reference)
    assert result.faults[0].operators == ["Cosh"]
    assert "Not compared: Atan" in result.summary


def test_a_device_that_rounds_towards_zero_is_not_blamed_for_a_sum_that_cancels():
    def truncated(exact):
        rounded = exact.astype(np.float16)
        return np.where(np.abs(rounded) > np.abs(exact), np.nextafter(rounded, np.float16(0)), rounded)

    text = "g (float16[40000] x) => (float16[1] y) { square = Mul(x, x)\n d = Sub(square, one)\n y = ReduceSum(d) }"
    model = parse(text, one=np.float16(1))
    wrong = {"Mul": lambda a, b: truncated(a.astype("f") * b), "Sub": lambda a, b: truncated(a.astype("f") - b)}
    result = run_in_memory(model, MemoryRunner(wrong=wrong), values=noise(40000).astype(np.float16))
    assert result.status == "drift"
    assert report_in()["mismatch"]["worst"]["error"] > 1


def test_the_first_wrong_tensor_is_hunted_though_it_becomes_a_nan():
    runner = MemoryRunner(wrong={"Cosh": lambda values: np.full_like(values, np.inf)})
    assert run_in_memory(chain("Neg", "Cosh", "Sin", "Neg"), runner).faults[0].operators == ["Cosh"]
    report = report_in()
    assert (report["original_failure"]["sort"], report["failure"]["sort"]) == ("nan", "values")
    assert report["mismatch"]["first_divergence"] == "v2"


@on_release("1.32.0")
@pytest.mark.parametrize("owner", IN_BODIES)
def test_the_first_wrong_tensor_inside_a_body(owner):
    text = f"g (float[4,6] X, bool go) => (float[6] Y) {{ {IN_BODIES[owner]} }}"
    model = parse(text, vector=np.float32([1, -1, 0, 0]), start=noise(6), trips=np.int64(2))
    values = np.float32([[9, 10, 11, 12, 13, 14], [4, 3, 5, 1, 2, 0], [1] * 6, [2] * 6])
    (fault,) = reduce(model, inputs={"X": values, "go": np.array(True)}, diagnose=False).faults
    report = report_in()
    assert (report["original_failure"]["sort"], report["failure"]["sort"]) == ("nan", "values")
    assert (fault.operators, report["mismatch"]["first_divergence"]) == (["Transpose", "MatMul"], "product")


def test_a_tensor_is_not_called_the_first_to_diverge_if_an_earlier_one_is_off_too():
    wrong = {"Sin": lambda values: np.sin(values) * np.float32(1.005), "Cosh": np.sinh}
    assert run_in_memory(chain("Sin", "Cosh"), MemoryRunner(wrong=wrong)).faults[0].operators == ["Cosh"]
    assert report_in()["mismatch"]["first_divergence"] is None


@pytest.mark.parametrize(
    ("shift", "verdict"),
    [(4e-4, "No part of the model is wrong, and the difference is rounding"), (0.1, "Sin is wrong on its own")],
)
def test_the_log_gives_each_verdict_with_its_allowances(shift, verdict, caplog):
    caplog.set_level("INFO", "bisect_ort")
    run_in_memory(chain("Sin"), MemoryRunner(wrong={"Sin": lambda x: np.sin(x) + np.float32(shift)}), diagnose=False)
    assert re.search(rf"{verdict}\. Output .* That is \S+ allowances of \S+ in float32", caplog.text)
