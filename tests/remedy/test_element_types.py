"""What converters to float16 leave: each model here is one that ONNX Runtime refuses to load."""

import numpy as np
import onnx
import pytest

from build_samples import parse
from helpers import reduce, report_in
from proving import agree

X, STEPS = np.float16([2, -3]), np.int64([1, 2049])
LOOP = """Y = Loop(two, "", X) <body = b (int64 i, bool go, float16[2] sum) => (bool more, float16[2] next) {
    more = Identity(go)\n step = Cast<to=1>(i)\n next = Add(sum, step) }>"""
WIDENED = "half = Neg(X)\n Z = Cast<to=1>(half)\n"


def converted(nodes, declared=""):
    outputs = "float16[2] Y, float[2] Z" if "Z =" in nodes else "float16[2] Y"
    text = f"g (float16[2] X, int64[2] T) => ({outputs}) {declared} {{ {nodes} }}"
    model = parse(text, two=np.int64(2))
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


@pytest.mark.parametrize(
    ("model", "right"),
    [
        (converted("t = Cast<to=1>(T)\n Y = Mul(t, X)", "<float16[2] t>"), [2, -6148]),
        (converted("t = Cast<to=1>(T)\n u = Neg(t)\n Y = Sub(X, u)", "<float16[2] t, float16[2] u>"), [3, 2046]),
        (converted("n = Neg(X)\n Y = Cast<to=1>(n)"), [-2, 3]),
        (converted("c = Constant<value_float=2.0>()\n m = Mul(X, c)\n Y = Add(m, X)"), [6, -9]),
        (converted(WIDENED + "Y = Mul(Z, X)"), [-4, -9]),
        (converted(WIDENED + "Y = Reciprocal(Z)"), [-0.5, float(np.float16(1 / 3))]),
        (converted(WIDENED + "Y = com.microsoft.QuickGelu<alpha=0.0>(Z)"), [-1, 1.5]),
        (converted("q, s, z = DynamicQuantizeLinear(X)\n Y = Cast<to=10>(q)"), [255, 0]),
        (converted(LOOP), [3, -2]),
        (converted("t = Neg(T)\n Y = Cast<to=10>(t)", "<int32[2] t>"), [-1, -2048]),
    ],
    ids=[
        "a Cast to float that is declared float16",
        "no digit is lost before the two types meet",
        "such a Cast gives an output",
        "a constant that was missed",
        "an output that was cast back meets float16",
        "it is a node's only input",
        "of an operator that ONNX does not know",
        "an operator that takes no float16",
        "in a body",
        "a wrong declaration of integers",
    ],
)
def test_types_that_clash_are_reconciled(workshop, model, right):
    case = workshop.case(model, X=X, T=STEPS)
    assert workshop.outputs(case) is None
    after = workshop.mended("reconcile_types", case)
    assert workshop.outputs(after)[0].tolist() == right
    assert (after.model.graph.input, after.model.graph.output) == (model.graph.input, model.graph.output)
    assert not isinstance(proof := workshop.proof(case, after), str), proof


@pytest.mark.parametrize("nodes", ["n = Neg(Z)\n Y = Cast<to=10>(n)", "Y = Cast<to=10>(Z)", "Y = Pow(X, Z)"])
def test_a_sound_model_is_left_alone(workshop, nodes):
    case = workshop.case(converted(WIDENED + nodes), X=X, T=STEPS)
    assert workshop.outputs(case)
    assert workshop.mended("reconcile_types", case) is None


def test_an_output_is_declared_anew_if_its_declared_type_would_round_it(workshop):
    after = workshop.mended("reconcile_types", workshop.case(converted("Y = Cast<to=1>(T)"), X=X, T=STEPS))
    assert agree(workshop.outputs(after), [np.float32(STEPS)])


@pytest.mark.slow
def test_one_change_repairs_all_that_a_converter_has_left(workshop):
    model = converted(WIDENED + "t = Cast<to=1>(T)\n m = Mul(t, X)\n Y = Add(m, Z)", "<float16[2] t, float16[2] m>")
    result = reduce(model, inputs={"X": X, "T": np.int64([3, 4])}, fix=True)
    assert [change["rewrite"] for change in report_in()["fix"]["changes"]] == ["reconcile_types"]
    fixed = workshop.case(onnx.load(result.fixed), X=X, T=np.int64([3, 4]))
    assert agree(workshop.outputs(fixed), [np.float16([4, -9]), np.float32([-2, 3])])
