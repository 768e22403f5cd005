"""A mend changes what a file declares or how it stores things, and never what it computes."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

from bisect_ort.generator import PROOF_MAKERS, random_case
from bisect_ort.graph.case import Case
from bisect_ort.graph.flatten import flattened
from bisect_ort.graph.replace import with_nodes_replaced
from bisect_ort.graph.types import shape_of
from bisect_ort.graph.value_facts import Facts
from bisect_ort.graph.widening import join_widened_nodes
from bisect_ort.rewrites.apply import replacement_for
from bisect_ort.rewrites.registry import MENDS, REWRITES
from bisect_ort.rewrites.site import Refusal
from bisect_ort.units import release_of
from build_samples import noise, parse
from proving import agree

HAS_SOUND_CONVERTER = release_of(onnx.__version__) >= (1, 24)


def on_cpu(model, feeds):
    return onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"]).run(None, feeds)


def mended(name, model, *suspects, variant=""):
    mend = next(each for each in MENDS if each.name == name and str(variant) in each.description)
    case = Case(model, [], Path())
    return mend.edit(case, Facts(case.with_model(flattened(model).model)), set(suspects))


def rewritten(name, model, *positions):
    rewrite, facts = next(each for each in REWRITES if each.name == name), Facts(Case(model, [], Path()))
    nodes = [model.graph.node[position] for position in positions]
    made = {node.output[0]: replacement_for(node, facts, [rewrite]) for node in nodes}
    return with_nodes_replaced(model, model, made)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "variant", "opsets"),
    [
        ("lower_opset", 17, (18, 19, 21, 23)),
        ("lower_opset", 20, (21, 23)),
        ("raise_opset", 13, (7, 9, 10, 11, 12)),
        ("raise_opset", 7, (1, 6)),
    ],
)
def test_another_version_computes_the_same(workshop, name, variant, opsets):
    if name == "raise_opset" and not HAS_SOUND_CONVERTER:
        pytest.skip("the mend does not use this converter")
    proved, wrong = 0, []
    for seed, operator in enumerate(PROOF_MAKERS):
        case = random_case(operator, seed, opsets)
        if after := workshop.mended(name, case, variant):
            proof = workshop.proof_past_known_bugs(case, after)
            proved += not isinstance(proof, str)
            wrong += [f"seed {seed}: {proof}"] if isinstance(proof, str) and " gives " in proof else []
    assert not wrong, "\n".join(wrong)
    assert proved >= 30


def test_an_average_pool_means_the_same_in_an_older_opset(workshop):
    pool = "AveragePool<kernel_shape=[3], strides=[3], ceil_mode=1, count_include_pad=1>(X)"
    case = workshop.case(parse(f"g (float[1,2,5] X) => (float[1,2,2] Y) {{ Y = {pool} }}", 19), X=noise(1, 2, 5))
    assert workshop.proof_past_known_bugs(case, workshop.mended("lower_opset", case, 17)).comparisons


@pytest.mark.parametrize(
    ("opset", "text"),
    [
        (9, 'g (float[1,1,3,4] X) => (float[1,1,6,8] Y) { Y = Upsample<mode="linear">(X, scales) }'),
        (10, 'g (float[1,1,3,4] X) => (float[1,1,6,8] Y) { Y = Resize<mode="linear">(X, scales) }'),
        (11, "g (float[1,1,3,4] X) => (float[1,1,3,4] Y) { Y = Hardmax(X) }"),
        (11, "g (float[1,1,3,4] X) => (float[1,1,3,4] Y) <float[1,12] A> { A = Neg(X)\n Y = Softmax(A) }"),
    ],
    ids=["Upsample", "Resize", "Hardmax", "a stale rank"],
)
def test_raising_the_opset_keeps_what_old_operators_mean_with_any_release_of_onnx(workshop, opset, text):
    case = workshop.case(parse(text, opset, scales=np.float32([1, 1, 2, 2])), X=noise(1, 1, 3, 4))
    after = workshop.mended("raise_opset", case, 13)
    assert bool(after) == HAS_SOUND_CONVERTER
    assert after is None or workshop.proof(case, after).comparisons


def test_the_opset_of_an_old_prelu_is_not_raised(workshop):
    model = parse("g (float[1,3,3] X) => (float[1,3,3] Y) { Y = PRelu(X, slopes) }", 6, slopes=noise(3))
    assert workshop.mended("raise_opset", workshop.case(model, X=noise(1, 3, 3)), 7) is None


def test_a_lower_version_of_the_format_changes_no_node(workshop):
    case = workshop.case(parse("g (float[2] X) => (float[2] Y) { Y = Neg(X) }"), X=noise(2))
    case.model.ir_version = 11
    after = workshop.mended("lower_ir_version", case)
    assert after.model.ir_version == 8
    assert workshop.proof(case, after).places == 0


def test_only_sizes_that_do_not_follow_from_the_inputs_are_forgotten():
    text = """g (float[N,4] X) => (float[8,4] Y, float[8,4] Z) <float[8,4] inner> {
        inner = MatMul(X, W)\n Y = Neg(inner)\n Z = Abs(X) }"""
    graph = mended("forget_declared_sizes", parse(text, W=noise(4, 4)), "X", "W", "inner").graph
    assert [shape_of(value.type) for value in (*graph.input, *graph.value_info, graph.output[0])] == [
        ["N", 4],
        [None, 4],
        [None, 4],
    ]


def test_a_wrong_declared_type_is_forgotten():
    model = parse("g (float[2] X) => (float[2] Y) <float16[2] inner> { inner = Neg(X)\n Y = Abs(inner) }")
    with pytest.raises(Exception, match="does not match expected type"):
        on_cpu(model, {"X": noise(2)})
    assert agree(on_cpu(mended("forget_declared_types", model, "inner"), {"X": noise(2)}), [abs(noise(2))])


def test_a_cast_that_a_converter_left_behind_gives_the_declared_type(workshop):
    text = "g (float16[2] X) => (float16[2] Y) <float16[2] kept> { kept = Cast<to=1>(X)\n Y = Mul(kept, X) }"
    case = workshop.case(parse(text), X=np.float16([2, 3]))
    after = workshop.rewritten("cast_as_declared", case)
    assert agree(workshop.outputs(after), [np.float16([4, 9])])
    assert workshop.proof(case, after).places == 1


@pytest.mark.parametrize(
    "text",
    [
        "g (float[2] X) => (float[2] Y) <float[2] whole> { whole = Cast<to=6>(X)\n Y = Cast<to=1>(whole) }",
        "g (int32[2] X) => (float16[2] Y) { Y = Cast<to=1>(X) }",
        "g (float16[2] X) => (float[2] Y) <float16[2] wide> { wide = Cast<to=1>(X)\n Y = Mul(wide, wide) }",
        "g (int32[2] X) => (float[2] Y) { Y = Cast<to=1>(X) }",
    ],
    ids=["it truncates", "the declared type loses numbers", "its readers want it as it is", "nothing is wrong"],
)
def test_any_other_cast_stays(text):
    with pytest.raises(Refusal, match="declar"):
        rewritten("cast_as_declared", parse(text), 0)


def test_constants_become_raw_data_and_functions_are_inlined():
    text = """g (float[2] X) => (float[2] Y) <float[2] W = {1.5, -2}> { Y = ours.twice(X, W) }
        <domain: "ours", opset_import: ["" : 17]> twice (a, b) => (c) { sum = Add(a, b)\n c = Add(sum, sum) }"""
    model = parse(text)
    model.opset_import.add(domain="ours", version=1)
    raw, inlined = mended("constants_as_raw_data", model, "W"), mended("inline_functions", model)
    assert raw.graph.initializer[0].raw_data
    assert not inlined.functions
    assert all(agree(on_cpu(each, {"X": np.float32([1, 1])}), [np.float32([5, -2])]) for each in (raw, inlined))


def test_no_narrow_value_is_left_between_two_widened_nodes():
    model = parse("g (float16[1] X) => (float16[1] Y) { square = Mul(X, X)\n Y = Sqrt(square) }")
    wide = rewritten("in_float32", model, 0, 1)
    join_widened_nodes(wide.graph, {"X", "square", "Y"})
    assert [node.op_type for node in wide.graph.node if node.input[0] != "X"] == ["Mul", "Sqrt", "Cast"]
    assert agree(ReferenceEvaluator(wide).run(None, {"X": np.float16([900])}), [np.float16([900])])


@pytest.mark.parametrize("bounds", ["", "<min=0.0>"])
def test_the_opset_is_not_raised_past_a_clip_of_float64(workshop, bounds):
    case = workshop.case(parse(f"g (double[3] X) => (double[3] Y) {{ Y = Clip{bounds}(X) }}", 9), X=np.ones(3))
    assert not workshop.mended("raise_opset", case, 13)


@pytest.mark.parametrize("bounds", ["", ", one", ", , one"])
def test_a_raised_clip_of_float16_still_lets_infinity_past_a_missing_bound(workshop, bounds):
    text = f"g (float16[3] X) => (float16[3] Y) <float16 one = {{15360}}> {{ Y = Clip(X{bounds}) }}"
    case = workshop.case(parse(text, 11), X=np.ones(3, np.float16))
    raised = workshop.mended("raise_opset", case, 13)
    if HAS_SOUND_CONVERTER:
        assert not isinstance(workshop.proof_past_known_bugs(case, raised), str)
    else:
        assert not raised


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    ("operator", "opset", "scale"), [("Upsample", 9, 1.5), ("Resize", 10, 2.5), ("Resize", 10, 0.6)]
)
def test_a_retired_resize_gives_the_same_as_its_successor_and_by_gathering(workshop, operator, opset, scale, mode):
    text = f'g (float[1,1,H,W] X) => (float[1,1,?,?] Y) {{ Y = {operator}<mode="{mode}">(X, scales) }}'
    case = workshop.case(parse(text, opset, scales=np.float32([1, 1, scale, scale])), X=noise(1, 1, 5, 7))
    want, converted = workshop.outputs(case), workshop.mended("successors_of_retired_operators", case)
    assert agree(workshop.outputs(workshop.rewritten("old_resize_by_gathering", case)), want)
    assert (converted is not None) == HAS_SOUND_CONVERTER
    assert converted is None or agree(workshop.outputs(converted), want)


def test_a_model_without_a_retired_operator_keeps_its_opset(workshop):
    case = workshop.case(parse("g (float[2] X) => (float[2] Y) { Y = Neg(X) }", 9), X=noise(2))
    assert workshop.mended("successors_of_retired_operators", case) is None


@pytest.mark.parametrize(
    ("node", "declared", "corrected"),
    [("Squeeze(X)", "1,T", [None]), ("Neg(X)", "T", [None] * 3), ("Squeeze(X)", "T", None)],
)
def test_a_declared_rank_is_corrected_if_it_is_wrong(workshop, node, declared, corrected):
    model = parse(f"g (float[1,1,T] X) => (float[{declared}] Y) {{ Y = {node} }}")
    after = workshop.mended("correct_declared_ranks", workshop.case(model, X=noise(1, 1, 9)))
    assert (after and shape_of(after.model.graph.output[0].type)) == corrected
