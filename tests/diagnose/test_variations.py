"""The variations of a case are models that run, and can be made of any model."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import in_process
from bisect_ort.diagnose import attribute_variations, form_variations, rank_variations, size_variations, trigger
from bisect_ort.diagnose.variations import reshaped, with_default_attributes
from bisect_ort.generator.surveyed import MAKERS, survey_case
from bisect_ort.graph.case import Case
from bisect_ort.graph.data import data_tensors
from bisect_ort.graph.preconditions import violations
from build_samples import noise, parse

KINDS = list(dict.fromkeys([*trigger.KINDS, *trigger.FURTHER_KINDS, *trigger.SIMPLIFYING_KINDS, *trigger.LAST_KINDS]))


@pytest.mark.slow
def test_each_kind_varies_generated_models_and_says_how():
    made = 0
    for seed, formula in enumerate(list(MAKERS)[::4]):
        case = survey_case(formula, seed)
        for variation in (variation for kind in KINDS for variation in kind(case)):
            assert variation.failing != variation.passing, formula
            made += 1
    assert made > len(MAKERS)


def results_of(kind, text, feeds, **stored):
    """Returns the output of each variation, by the words for it."""
    case = in_process.case_of(parse(text, **stored), **feeds)
    return {each.passing: in_process.record(each.case)[0]["y"].load() for each in kind(case)}


def test_an_output_with_no_type_keeps_none():
    model = parse("g (float[2] x) => (float[2] y) { y = com.microsoft.QuickGelu<alpha=2.0>(x) }")
    model.opset_import.add(domain="com.microsoft", version=1)
    model.graph.output[0].ClearField("type")
    (variation,) = with_default_attributes(in_process.case_of(model, x=noise(2)))
    assert in_process.record(variation.case)[0]["y"].shape == (2,)


def test_a_window_of_many_axes_gets_three_and_then_two():
    text = "g (float[1,1,2,2,3,4] x) => (float[1,1,2,2,3,2] y) { y = Conv<strides=[1,1,1,2]>(x, w) }"
    found = results_of(rank_variations.with_other_ranks, text, {"x": noise(1, 1, 2, 2, 3, 4)}, w=noise(*[1] * 6))
    assert {words: y.shape for words, y in found.items()} == {"with three": (1, 1, 2, 3, 2), "with two": (1, 1, 3, 2)}


def test_an_empty_tensor_stays_empty_at_a_lower_rank():
    text = "g (float[0,2,3] x) => (float[0,2,3] y) { y = Neg(x) }"
    found = results_of(rank_variations.with_other_ranks, text, {"x": noise(0, 2, 3)})
    assert [y.shape for y in found.values()] == [(0, 3), (0,)]


def test_an_optional_input_that_is_added_changes_nothing():
    x, w = noise(2, 3), noise(3, 3)
    text = "g (float[2,3] x) => (float[2,3] y) { y = Gemm(x, w) }"
    (y,) = results_of(form_variations.with_further_inputs, text, {"x": x}, w=w).values()
    np.testing.assert_allclose(y, x @ w, atol=1e-5)


def test_one_scale_replaces_those_of_the_channels():
    text = "g (uint8[1,2] x) => (float[1,2] y) { y = DequantizeLinear(x, scale, zero) }"
    stored = {"scale": np.float32([2, 3]), "zero": np.uint8([1, 0])}
    (y,) = results_of(form_variations.with_one_scale, text, {"x": np.uint8([[5, 7]])}, **stored).values()
    assert y.tolist() == [[8, 12]]


def test_a_mode_gets_the_others_of_its_operator():
    text = 'g (float[3] x) => (float[4] y) { y = Pad<mode="edge">(x, pads) }'
    kind, x = attribute_variations.with_other_attributes, np.float32([1, 2, 3])
    found = results_of(kind, text, {"x": x}, pads=np.int64([1, 0]))
    assert {words: y[0] for words, y in found.items()} == {"with mode=constant": 0, "with mode=reflect": 2}


def test_a_size_of_one_grows_by_other_values():
    case = in_process.case_of(parse("g (float[3,1] x) => (float[3,1] y) { y = Neg(x) }"), x=noise(3, 1))
    x = next(size_variations.without_sizes_of_one(case)).case.runs[0]["x"].load()
    assert x.shape == (3, 2)
    assert x.std(axis=1).all()


def test_packed_keys_and_values_become_inputs():
    def is_packed(case: Case):
        return case.model.graph.node[0].input[1] == ""

    packed = next(filter(is_packed, (survey_case("com.microsoft.GroupQueryAttention", seed) for seed in range(50))))
    (variation,) = form_variations.with_separate_keys_and_values(packed)
    widths = [{t.name: t.shape[-1] for t in data_tensors(case) if t.shape} for case in (packed, variation.case)]
    query, key, value = variation.case.model.graph.node[0].input[:3]
    assert widths[0][query] == widths[1][query] + widths[1][key] + widths[1][value]
    assert widths[1][key] == widths[1][value]


def test_a_norm_that_stops_training_loses_its_statistics():
    text = """g (float[2,1] x) => (float[2,1] y, float[1] m, float[1] v) {
        y, m, v = BatchNormalization<training_mode=1>(x, a, a, a, a) }"""
    found = results_of(with_default_attributes, text, {"x": np.float32([[1], [3]])}, a=np.float32([1]))
    np.testing.assert_allclose(found["with training_mode=0"], [[1], [3]], atol=1e-3)


def test_packed_weights_may_not_be_cut():
    case = survey_case("com.microsoft.MatMulNBits", 0)
    cut = reshaped(case, {case.model.graph.node[0].input[1]: lambda weights: weights[..., :2]})
    assert violations(cut) - violations(case) == {"y"}


def test_blocks_in_a_volume_get_an_image_of_two_axes():
    text = """g (float[1,12,24] x) => (float[1,?,?,?,?] y) {
        y = Col2Im<strides=[1,2,1], pads=[1,0,0,0,0,1]>(x, image, block) }"""
    case = in_process.case_of(parse(text, 18, image=np.int64([3, 4, 4]), block=np.int64([2, 1, 2])), x=noise(1, 12, 24))
    variation = next(rank_variations.with_other_ranks(case))
    assert (variation.failing, variation.passing) == ("with three spatial axes", "with two")
    feeds = {name: feed.load() for name, feed in variation.case.runs[0].items()}
    assert ReferenceEvaluator(variation.case.model).run(None, feeds)[0].shape == (1, 3, 4, 4)


def test_a_window_of_one_element_grows_alone():
    text = "g (float[1,2,1] x) => (float[1,?,?,2] y) { y = STFT(x, step, window) }"
    case = in_process.case_of(parse(text, step=np.int64(4), window=np.float32([1])), x=noise(1, 2, 1))
    shapes = [
        {each.name: each.shape for each in data_tensors(v.case)} for v in size_variations.without_sizes_of_one(case)
    ]
    assert {"x": (1, 2, 1), "step": (), "window": (2,)} in shapes
