"""Verdicts that take more than a look at the outputs."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from build_samples import noise, parse
from helpers import on_release, page_text, reduce, report_in

pytestmark = pytest.mark.slow
WRONG_PRODUCT = "flipped = Transpose(x)\n level = MatMul(flipped, vector)\n"


def nearly_symmetric(skew):
    """The bug leaves out the Transpose, so `skew` sets how wrong it is."""
    return (noise(6, 6) + noise(6, 6).T) / 2 + skew * noise(6, 6, seed=2)


def classifier():
    text = "g (float[8,64] x) => (float[8,10] logits) { a = MatMul(x, v)\n b = Tanh(a)\n logits = MatMul(b, w) }"
    return parse(text, v=noise(64, 64, seed=1) / 8, w=noise(64, 10, seed=2))


@on_release("1.32.0")
@pytest.mark.parametrize(("output", "node"), [("", ""), (", bfloat16[6,6] coarse", "coarse = Cast<to=16>(x)")])
def test_a_small_error_is_a_fault_whatever_types_lie_beside_it(output, node):
    model = parse(f"g (float[6,6] x) => (float[6] level{output}) {{ {WRONG_PRODUCT} {node} }}", vector=noise(6, seed=1))
    result = reduce(model, inputs={"x": nearly_symmetric(0.005)}, diagnose=False)
    assert result.faults[0].operators == ["Transpose", "MatMul"]
    assert "times what rounding allows in float32" in page_text()


@on_release("1.32.0")
@pytest.mark.parametrize(
    ("declared", "nodes"),
    [
        ("int64[1,?]", "loud = Greater(level, far)\n y = NonZero(loud)"),
        ("float[6]", "high = Add(level, far)\n y = Sigmoid(high)"),
    ],
)
def test_a_wrong_value_is_found_above_outputs_that_hide_it(declared, nodes):
    text = f"g (float[4,6] x) => ({declared} y) {{ {WRONG_PRODUCT} {nodes} }}"
    result = reduce(parse(text, vector=noise(4), far=np.float32(90)), diagnose=False)
    assert result.faults[0].operators == ["Transpose", "MatMul"]
    assert report_in()["mismatch"]["is_hidden"]


def test_a_pass_names_the_nodes_that_only_ever_got_empty_tensors():
    text = """g (float[6] x) => (float[?] y) { score = Sin(x)\n found = Greater(score, two)
        kept = Compress<axis=0>(score, found)\n y = Cos(kept) }"""
    assert reduce(parse(text, two=np.float32(2))).status == "passes"
    coverage = report_in()["coverage"]
    assert [place["op_type"] for place in coverage["on_empty_tensors"]] == ["Cos"]
    assert coverage["compared_above"] == ["score"]


def test_a_result_that_is_wrong_only_after_other_inputs(gpu_double):
    gpu_double(ops=["Cosh"], does="wrong", when="shape_change")
    model = parse("g (float[batch,4] x) => (float[batch,4] y) { a = Sin(x)\n y = Cosh(a) }")
    assert reduce(model, ep="dml", diagnose=False).faults[0].operators == ["Cosh"]


def test_drift_from_a_lower_precision_is_blamed_on_it_and_the_switch_is_verified(gpu_double):
    gpu_double(ops=["MatMul"], does="tf32", spared_by="use_tf32=0")
    result = reduce(classifier(), ep="cuda")
    report = report_in()
    assert (result.status, report["diagnosis"]["blame"]) == ("drift", "precision")
    assert report["workaround"]["provider_options"] == {"use_tf32": "0"}
    assert "computes float32 in TF32" in result.summary
    assert "The top class is the same in all 8 rows" in result.summary
    assert "allowance" in Path("out/report.html").read_text(encoding="utf-8")


def test_a_switch_that_changes_nothing_is_no_workaround(gpu_double):
    gpu_double(ops=["MatMul"], does="tf32")
    assert reduce(classifier(), ep="cuda").status == "drift"
    assert report_in()["workaround"] is None


def test_a_tolerance_that_a_lower_precision_breaks_is_not_for_the_provider_to_fix(gpu_double):
    gpu_double(ops=["MatMul"], does="tf32", spared_by="use_tf32=0")
    (fault,) = reduce(classifier(), ep="cuda", rtol=1e-5, atol=1e-5).faults
    assert (report_in()["diagnosis"]["blame"], fault.workaround["provider_options"]) == ("precision", {"use_tf32": "0"})


@on_release("1.32.0")  # in 1.24 the setting that shows it crashes
def test_int8_products_that_saturate_are_named():
    text = """g (float[4,64] x) => (float[4,8] y) { codes = QuantizeLinear(x, step, zero)
        a = DequantizeLinear(codes, step, zero)\n b = DequantizeLinear(w, step, middle)\n y = MatMul(a, b) }"""
    weights = {"w": np.full((64, 8), 127, np.int8), "zero": np.uint8(0), "middle": np.int8(0)}
    result = reduce(parse(text, step=np.float32(0.01), **weights), inputs={"x": np.full((4, 64), 2.5, np.float32)})
    if result.status == "passes":
        pytest.skip("this processor's products do not saturate")
    assert report_in()["diagnosis"]["blame"] == "precision"
    assert "without VNNI" in result.summary


@on_release("1.32.0")
def test_the_rounding_of_a_product_with_4_bit_weights_is_blamed_on_its_precision():
    model = parse(
        "g (float[4,64] x) => (float[4,16] y) { w = DequantizeLinear<axis=0, block_size=32>(codes, steps)\n"
        "y = MatMul(x, w) }",
        21,
        steps=np.full((2, 16), 0.1, np.float32),
    )
    codes = np.random.default_rng(0).integers(-8, 8, 64 * 16).tolist()
    model.graph.initializer.append(onnx.helper.make_tensor("codes", onnx.TensorProto.INT4, [64, 16], codes))
    model.ir_version = 10
    (fault,) = reduce(model).faults
    assert report_in()["diagnosis"]["blame"] == "precision"
    assert fault.workaround["session_config"] == {"session.qdq_matmulnbits_accuracy_level": "1"}
