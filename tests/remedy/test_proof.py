"""The proof of a change refutes wrong ones that a check of the whole model lets through."""

import re

import numpy as np
import onnx
import pytest

from bisect_ort.graph.flatten import flattened
from bisect_ort.remedy.proof.changes import changed_places
from bisect_ort.remedy.proof.probes import Probe
from bisect_ort.rewrites.registry import REWRITES
from build_samples import noise, parse
from helpers import on_release

ELEMENTS = {"float32": "float", "float64": "double"}


def pair(workshop, old, new, values, shape=None, opsets=(17, 17), **weights):
    """Two cases from X to Y that differ in their nodes."""
    declared = f"{ELEMENTS.get(values.dtype.name, values.dtype.name)}[{shape or ','.join(map(str, values.shape))}]"
    for nodes, opset in zip((old, new), opsets, strict=True):
        model = parse(f"g ({declared} X) => (float[1] Y) {{ {nodes} }}", opset, **weights)
        model.graph.output[0].ClearField("type")
        for domain in ("com.microsoft", "ours"):
            model.opset_import.add(domain=domain, version=1)
        yield workshop.case(model, X=values)


WRONG = {
    "on one sign": ("Y = Abs(X)", "Y = Relu(X)", abs(noise(6)), {}, "values of both signs"),
    "on zero": ("Y = Sign(X)", "size = Abs(X)\n Y = Div(X, size)", noise(6), {}, "zeros"),
    "on infinity": ("Y = Clip(X)", "Y = Identity(X)", noise(6), {}, "infinities"),
    "on NaN": (
        "Y = Abs(X)",
        "size = Abs(X)\n is_number = Equal(X, X)\n Y = Where(is_number, size, zero)",
        noise(6),
        {"zero": np.float32(0)},
        "NaN",
    ),
    "in small results": (
        "Y = Softplus(X)",
        "grown = Exp(X)\n total = Add(grown, one)\n Y = Log(total)",
        noise(6),
        {"one": np.float32(1)},
        "values",
    ),
    # A provider's results may be off in these two ways.
    "within the published bound of a sine": (
        "Y = Sin(X)",
        "exact = Sin(X)\n Y = Add(exact, shift)",
        noise(6),
        {"shift": np.float32(4.5e-4)},
        "own values",
    ),
    "at a tie": ("Y = ArgMax(X)", "Y = ArgMax<select_last_index=1>(X)", noise(6), {}, "zeros"),
    "in the digits of float64": (
        "Y = ReduceL2(X)",
        "narrow = Cast<to=1>(X)\n length = ReduceL2(narrow)\n Y = Cast<to=11>(length)",
        np.float64([0.1, 0.7]),
        {},
        "own values",
    ),
    "by a float16 overflow that the CPU provider hides": (
        "Y = Neg(X)",
        "doubled = Add(X, X)\n Y = Mul(doubled, half)",
        np.float16([1, 2, 3]),
        {"half": np.float16(-0.5)},
        "huge values",
    ),
    "in large integers": (
        "Y = Neg(X)",
        "real = Cast<to=11>(X)\n negated = Neg(real)\n Y = Cast<to=7>(negated)",
        np.int64([1, 2, 3]),
        {},
        "huge values",
    ),
    "in its way of rounding to integers": (
        "Y = QuantizeLinear(X, one)",
        "whole = Floor(X)\n Y = QuantizeLinear(whole, one)",
        20 * abs(noise(40)),
        {"one": np.float32(1)},
        "own values",
    ),
    "where only onnx.reference runs the old node": (
        "Y = GlobalAveragePool(X)",
        "Y = ReduceMax<axes=[2]>(X)",
        noise(1, 2, 3).astype(np.float64),
        {},
        "own values",
    ),
    "where only a wider type runs it": (
        "Y = com.microsoft.Trilu(X)",
        "Y = Trilu<upper=0>(X)",
        np.int32([[1, 2], [3, 4]]),
        {},
        "own values",
    ),
}
BRANCHES = """positive = Abs(X)\n go = Greater(zero, one)
    Y = If(go) <then_branch = t () => (float[?] A) {{ row = Reshape(positive, wanted)\n A = {} }},
                else_branch = e () => (float[?] B) {{ B = Identity(X) }}>"""


@pytest.mark.parametrize(("old", "new", "values", "weights", "found_on"), WRONG.values(), ids=WRONG)
def test_a_change_is_refuted_that_is_wrong(workshop, old, new, values, weights, found_on):
    assert re.search(f"gives .* on .*{found_on}", workshop.proof(*pair(workshop, old, new, values, **weights)))


def test_a_change_that_both_evaluators_refute_blames_neither(workshop):
    refusal = workshop.proof(*pair(workshop, "Y = Abs(X)", "Y = Neg(X)", noise(6)))
    assert refusal.endswith("on the model's own values")


@on_release("1.24.4")
def test_a_refusal_names_the_evaluator_that_the_other_contradicts(workshop):
    """That release's CPU provider takes the end of the rows from the wrong pad."""
    window = "kernel_shape=[3,2], strides=[2,3]"
    old = f"Y = AveragePool<{window}, pads=[1,0,1,1], ceil_mode=1, count_include_pad=1>(X)"
    new = f"padded = Pad(X, pads)\n Y = AveragePool<{window}, pads=[0,0,1,0]>(padded)"
    cases = pair(workshop, old, new, noise(1, 1, 9, 8), opsets=(19, 19), pads=np.int64([0, 0, 1, 0, 0, 0, 1, 1]))
    assert workshop.proof(*cases).endswith("finds both equal, so the CPU provider may be what is wrong")


@pytest.mark.parametrize(("shape", "holds"), [("1,1,9", True), ("1,1,N", False), ("1,1,-1", False)])
def test_pads_that_suit_an_odd_size_hold_only_where_the_size_is_fixed(workshop, shape, holds):
    old, new = (f"Y = Conv<strides=[2], {pads}>(X, W)" for pads in ('auto_pad="SAME_UPPER"', "pads=[1,1]"))
    proof = workshop.proof(*pair(workshop, old, new, noise(1, 1, 9), shape, W=noise(1, 1, 3)))
    assert not isinstance(proof, str) if holds else "on the shape [1, 1, 8]" in proof


def test_a_change_that_fails_on_an_empty_tensor_is_refuted(workshop):
    old, new = (
        "Y = Neg(X)",
        "flat = Reshape(X, row)\n negated = Neg(flat)\n sizes = Shape(X)\n Y = Reshape(negated, sizes)",
    )
    assert "no longer runs on the shape [0, 3]" in workshop.proof(
        *pair(workshop, old, new, noise(2, 3), "A,B", row=np.int64([1, -1]))
    )


def test_other_sizes_of_the_models_inputs_bring_ranks_that_no_guard_expected(workshop):
    old, new = (f"inner = Squeeze(X)\n Y = {last}" for last in ("Softmax(inner)", "Softmax<axis=1>(inner)"))
    before, after = pair(workshop, old, new, noise(1, 2, 3), "N,2,3")
    assert workshop.proof(before, after).places == 1
    batch = Probe("a batch of two", workshop.case(None, X=noise(2, 2, 3)).runs[0])
    assert workshop.proof(before, after, resized=[batch]).endswith("on a batch of two")


@pytest.mark.parametrize(
    ("old", "new", "opsets"),
    [
        ("Y = ours.Unknown(X)", "Y = Neg(X)", (17, 17)),
        ("Y = PRelu(X, W)", "Y = PRelu(X, W)", (6, 7)),
        ("Y = Add<broadcast=1, axis=1>(X, W)", "Y = Add(X, W)", (6, 7)),
    ],
    ids=["a custom operator", "an operator that has been redefined", "an attribute that onnx.reference passes over"],
)
def test_there_is_no_proof_if_nothing_can_say_what_the_old_nodes_mean(workshop, old, new, opsets):
    assert "there is no proof" in workshop.proof(*pair(workshop, old, new, noise(1, 3, 3), opsets=opsets, W=noise(3)))


def test_an_old_attribute_without_effect_leaves_onnx_reference_its_say(workshop):
    cases = pair(workshop, "Y = Add<broadcast=1>(X, W)", "Y = Add(X, W)", noise(2, 3), opsets=(6, 7), W=noise(3))
    assert workshop.proof(*cases).evaluated_by == ["onnx.reference"]


def test_a_cast_to_the_declared_type_is_refuted_if_that_loses_numbers(workshop):
    before, after = pair(workshop, "Y = Cast<to=1>(X)", "Y = Cast<to=10>(X)", noise(6))
    before.model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    assert " gives " in workshop.proof(before, after)


def test_another_order_of_a_long_sum_that_cancels_is_only_rounding(workshop):
    values = noise(4, 5000)
    values -= values.mean(axis=1, keepdims=True)
    new = "terms = Mul(X, W)\n Y = ReduceSum<keepdims=0>(terms, last)"
    cases = pair(workshop, "Y = MatMul(X, W)", new, values, W=np.ones(5000, np.float32), last=np.int64([1]))
    assert workshop.proof(*cases).comparisons >= 10


def test_random_nodes_draw_the_same_numbers_on_both_sides(workshop):
    old, new = "Y = RandomUniformLike(X)", "drawn = RandomUniformLike<high={}>(X)\n Y = Max(drawn)"
    assert workshop.proof(*pair(workshop, old, new.format(1.0), noise(6))).places == 1
    assert " gives " in workshop.proof(*pair(workshop, old, new.format(2.0), noise(6)))


@pytest.mark.parametrize(("length", "unreached"), [(6, 0), (5, 1)])
def test_a_place_in_a_branch_that_never_runs_is_proved_too(workshop, length, unreached):
    weights = {"zero": np.float32(0), "one": np.float32(1), "wanted": np.int64([6])}
    old, right, wrong = map(BRANCHES.format, ("Max(row, row)", "Identity(row)", "Abs(row)"))
    assert workshop.proof(*pair(workshop, old, right, noise(length), "N", **weights)).unreached_places == unreached
    assert " gives " in workshop.proof(*pair(workshop, old, wrong, noise(length), "N", **weights))


def test_each_place_is_compared_though_its_twin_has_been(workshop):
    old = "a = Mul(X, W)\n Y = Mul(a, V)"
    weights = {"W": noise(20), "V": noise(20, seed=1), "U": noise(20, seed=2)}
    assert workshop.proof(*pair(workshop, old, "a = Mul(W, X)\n Y = Mul(V, a)", noise(20), **weights)).places == 2
    assert " gives " in workshop.proof(*pair(workshop, old, "a = Mul(W, X)\n Y = Mul(U, a)", noise(20), **weights))


def test_a_place_has_the_nodes_between_values_that_both_models_have(workshop):
    old, new = "a = Neg(X)\n b = Neg(a)\n c = Sin(b)\n Y = Mul(c, W)", "b = Identity(X)\n c = Sin(b)\n Y = Mul(c, W)"
    before, _ = pair(workshop, old, old, noise(2), W=noise(2))
    _, after = pair(workshop, new, new, noise(2), W=noise(2, seed=1))
    places = changed_places(*(each.with_model(flattened(each.model).model) for each in (before, after)))
    assert [([node.op_type for node in each.old.nodes], each.inputs) for each in places] == [
        (["Neg", "Neg"], ["X"]),
        (["Mul"], ["c"]),
    ]


@pytest.mark.parametrize(
    ("name", "node", "values"),
    [
        ("by_definition", "Celu<alpha=0.1>(X)", noise(6)),
        ("by_definition", "Celu(X)", np.array(1, np.float32)),
        ("pool_as_slices", "MaxPool<kernel_shape=[2]>(X)", np.float32([[[1, np.nan, 2, np.nan, np.nan, 3]]])),
        ("search_backwards", "ArgMax<select_last_index=1>(X)", np.float32([np.nan, 1, np.nan, 0])),
        ("quantize_as_arithmetic", "QuantizeLinear(X, one, zero)", np.float32([np.nan, 1, np.nan, np.nan])),
    ],
)
def test_values_on_which_the_old_nodes_mean_nothing_refute_no_rewrite(workshop, name, node, values):
    before, _ = pair(workshop, f"Y = {node}", f"Y = {node}", values, one=np.float32(1), zero=np.int8(0))
    assert workshop.proof(before, workshop.rewritten(name, before)).comparisons > 5


def test_rows_that_differ_show_a_change_that_mixes_them(workshop):
    old, new = "own = ReduceMax<axes=[1]>(X)\n Y = Sub(X, own)", "all = ReduceMax(X)\n Y = Sub(X, all)"
    assert "on the shape [2, 4]" in workshop.proof(*pair(workshop, old, new, noise(1, 4), "N,4"))


@pytest.mark.parametrize("other", [15, 17])
def test_a_window_is_told_from_another_though_the_real_sequence_is_shorter(workshop, other):
    def attention(window):
        inputs = "float[B,S,32] Q, float[B,S,16] K, float[B,1,P,16] past, int32[B] last, int32 total"
        node = f"GroupQueryAttention<num_heads=2, kv_num_heads=1, local_window_size={window}>"
        model = parse(
            f"g ({inputs}) => (float[B,S,32] Y) {{ Y, k, v = com.microsoft.{node}(Q, K, K, past, past, last, total) }}"
        )
        model.opset_import.add(domain="com.microsoft", version=1)
        lengths = {"last": np.int32([2]), "total": np.array(3, np.int32)}
        return workshop.case(model, Q=noise(1, 3, 32), K=noise(1, 3, 16), past=noise(1, 1, 0, 16), **lengths)

    assert "tokens in sequences of 18" in workshop.proof(attention(16), attention(other))


@pytest.mark.parametrize("mask", [np.ones((2, 2), bool), np.zeros((2, 2), np.float32)], ids=["flags", "floats"])
def test_a_padded_mask_leaves_one_meaning_of_attention(workshop, mask):
    inputs = f"float[1,1,2,4] Q, {ELEMENTS.get(mask.dtype.name, 'bool')}[2,2] M"
    model = parse(f"g ({inputs}) => (float[1,1,2,4] Y) {{ Y = Attention(Q, Q, Q, M) }}", 23)
    case = workshop.case(model, Q=noise(1, 1, 2, 4), M=mask)
    piece = workshop.workpiece(case)
    variants = (each for each in REWRITES if each.name == "standard_attention_as_products")
    edits = (piece.rewritten(piece.nodes.values(), [each]) for each in variants)
    proved = [each.case for each in edits if each.nodes and not isinstance(workshop.proof(case, each.case), str)]
    # Older kernels give NaN under minus infinity. Two variants then mean the same on every mask that has a result.
    padded = mask.copy()
    padded[0] = False if mask.dtype == bool else np.finfo(np.float32).min
    expected, *results = (
        workshop.outputs(workshop.case(each.model, Q=noise(1, 1, 2, 4), M=padded)) for each in (case, *proved)
    )
    assert results
    for result in results:
        np.testing.assert_allclose(result[0], expected[0], atol=1e-5)


def test_the_digits_that_a_kernel_loses_in_a_norm_of_one_element_do_not_refute_a_rewrite(workshop):
    text = "g (float[8,8,1] x) => (float[8,8,1] y) { y = InstanceNormalization<epsilon=1e-6>(x, scale, bias) }"
    case = workshop.case(parse(text, scale=1 + abs(noise(8)), bias=noise(8)), x=noise(8, 8, 1))
    assert workshop.proof(case, workshop.rewritten("channel_norm_as_arithmetic", case)).places == 1
    other = parse(text, scale=1 + abs(noise(8)), bias=noise(8) + 1)
    assert "in place of" in workshop.proof(case, case.with_model(other))


def reshapes_in_a_row(count, is_literal):
    nodes = (f"h{n + 1} = Reshape<allowzero={is_literal}>(h{n}, shape{n})" for n in range(count))
    shapes = "".join(f", int64[2] shape{n}" for n in range(count))
    return parse(f"g (float[N,M] h0{shapes}) => (float[?,?] h{count}) {{ {' '.join(nodes)} }}")


def test_reshapes_that_differ_only_in_positive_sizes_share_their_probes(workshop):
    def comparisons(*shapes):
        feeds = {"h0": noise(12, 2)} | {f"shape{n}": np.int64(shape) for n, shape in enumerate(shapes)}
        return workshop.proof(
            *(workshop.case(reshapes_in_a_row(len(shapes), each), **feeds) for each in (1, 0))
        ).comparisons

    assert comparisons([-1, 3], [-1, 4], [-1, 1]) == comparisons([-1, 3]) + 2 < comparisons([-1, 3], [-1, 4], [1, -1])
