"""An allowance is what rounding could do. The real CPU provider measures it, and numpy plays the target."""

import math
from pathlib import Path

import numpy as np
import pytest

from bisect_ort.failure.compare import differences_between
from bisect_ort.failure.precision import BFLOAT16, FLOAT16, TF32
from bisect_ort.failure.thresholds import worst_by_allowance
from bisect_ort.graph.case import Feed
from bisect_ort.rounding.allowances import Results, measure_allowances
from bisect_ort.rounding.float64 import Calculators
from bisect_ort.rounding.precision_probe import precision_probe, read_precision_probe
from build_samples import noise, parse
from healthy_models import opsets
from in_memory import rounded_to
from in_process import case_of, record
from planting import by_onnx_reference


def on_cpu(case):
    try:
        return record(case)
    except Exception:
        return None


def allowance_of(model, got, lowered=None, reference=on_cpu, **feeds):
    """That of the worst element, if the target gives `got` for the model's output y."""
    case = case_of(model, **feeds)
    ours, theirs = [{"y": Feed.of(got)}], record(case)
    results = Results(ours, theirs, differences_between(case, ours, theirs, None, {}))
    return worst_by_allowance(
        measure_allowances(case, results, lowered, Calculators(reference, by_onnx_reference), "truth")
    ).allowance


def product(dtype, terms):
    x, weights = noise(4, terms).astype(dtype), (noise(terms, 8, seed=1) / 50).astype(dtype)
    name = "float16" if dtype == np.float16 else "float"
    return parse(f"g ({name}[4,{terms}] x) => ({name}[4,8] y) {{ y = MatMul(x, w) }}", w=weights), x, weights


def test_a_short_product_that_is_half_a_percent_off_is_a_fault():
    model, x, weights = product(np.float32, 6)
    assert allowance_of(model, x @ weights * np.float32(1.005), x=x).times > 100


def test_a_long_sum_that_is_added_in_float16_is_not():
    model, x, weights = product(np.float16, 11008)
    assert not allowance_of(model, sum(x[:, k, None] * weights[k] for k in range(11008)), x=x).is_fault


def test_a_long_float16_sum_that_loses_half_its_terms_is():
    model, x, weights = product(np.float16, 11008)
    assert allowance_of(model, x[:, ::2] @ weights[::2], x=x).is_fault


@pytest.mark.parametrize(("lowered", "is_fault"), [(None, True), (BFLOAT16, False)])
def test_rounding_is_that_of_the_format_in_which_the_provider_computes(lowered, is_fault):
    model, x, weights = product(np.float32, 64)
    assert allowance_of(model, rounded_to(7, x) @ rounded_to(7, weights), lowered, x=x).is_fault == is_fault


@pytest.mark.parametrize(("size", "is_fault"), [(1, True), (1e5, False)])
def test_a_cosine_magnifies_the_rounding_of_a_large_angle_only(size, is_fault):
    model = parse("g (float[64] x) => (float[64] y) { a = Mul(x, gain)\n y = Cos(a) }", gain=np.float32(size))
    x = 1 + np.abs(noise(64))
    assert allowance_of(model, np.cos(x * np.float32(size) + np.float32(0.03)), x=x).is_fault == is_fault


@pytest.mark.parametrize(("second", "is_fault"), [(np.nextafter(np.float32(2), np.float32(0)), False), (1.9, True)])
def test_another_label_is_excused_only_at_a_tie(second, is_fault):
    model = parse("g (float[3] x) => (int64[1] y) { scores = Add(x, x)\n y = ArgMax(scores) }")
    assert allowance_of(model, np.int64([1]), x=np.float32([2, second, 0])).is_fault == is_fault


def test_a_gelu_with_erf_may_stand_for_one_with_tanh():
    text = """g (float[512] x) => (float[512] y) { cube = Pow(x, three)\n small = Mul(cube, a)\n sum = Add(x, small)
        inner = Mul(sum, b)\n bent = Tanh(inner)\n gate = Add(bent, one)
        wide = Mul(x, gate)\n y = Mul(wide, half) }"""
    numbers = {"three": 3, "a": 0.044715, "b": 0.7978846, "one": 1, "half": 0.5}
    model, x = parse(text, **{name: np.float32(each) for name, each in numbers.items()}), 2 * noise(512)
    with_erf = np.float32([each / 2 * (1 + math.erf(each / 2**0.5)) for each in x])
    assert not allowance_of(model, with_erf, x=x).is_fault


def test_the_sign_of_what_a_transform_makes_zero_is_open():
    text = "g (float[1,8,1] x) => (float[1,8,2] y) { spectrum = DFT(x)\n y = Sign(spectrum) }"
    model, x = parse(text), noise(1, 8, 1)
    got = record(case_of(model, x=x))[0]["y"].load().copy()
    got[0, 0, 1] = -1
    assert not allowance_of(model, got, x=x).is_fault


def test_a_target_that_is_closer_to_float64_than_the_reference_is_no_fault():
    model = parse("g (float[400000,2] x) => (float[1,2] y) { y = ReduceSum(x, axes) }", axes=np.int64([0]))
    x = np.full((400000, 2), 0.1, np.float32)
    assert not allowance_of(model, x.sum(0, np.float64, keepdims=True).astype(np.float32), x=x).is_fault


def result_of(model, **feeds):
    return record(case_of(model, **feeds))[0]["y"].load().copy()


def newest(text, opset, **weights):
    model = parse(text, opset, **weights)
    model.ir_version = 10
    return model


@pytest.mark.parametrize("opset", opsets())
def test_a_tie_is_excused_and_a_fault_is_not_at_every_opset(opset):
    model = newest("g (float[N] x) => (int64[1] y) { scores = Add(x, x)\n y = ArgMax(scores) }", opset)
    tie, apart = (allowance_of(model, np.int64([1]), x=np.float32([2, second, 0])) for second in (1.9999999, 1.9))
    assert (tie.is_measured, tie.is_exceeded, apart.is_fault) == (True, False, True)


def test_a_model_without_onnxs_own_operators_is_measured_too():
    model, x = parse("g (float[8] x) => (float[8] y) { y = com.microsoft.QuickGelu(x) }"), noise(8)
    del model.opset_import[0]
    assert allowance_of(model, result_of(model, x=x) * np.float32(1.01), x=x).is_fault


def test_what_cannot_be_measured_is_neither_rounding_nor_a_fault():
    model, x, weights = product(np.float32, 6)
    allowance = allowance_of(model, x @ weights * np.float32(1.05), reference=lambda case: None, x=x)
    assert (allowance.is_measured, allowance.is_exceeded, allowance.is_fault) == (False, True, False)


def test_sizes_that_are_computed_in_floats_do_not_stop_the_measurement():
    text = """g (float[6] x, float[1] half) => (float[6] y) { count = Mul(half, two)\n size = Cast<to=7>(count)
        same = Reshape(x, size)\n y = Sin(same) }"""
    model, x = parse(text, two=np.float32(2)), noise(6)
    assert allowance_of(model, np.sin(x) * np.float32(1.01), x=x, half=np.float32([3])).is_fault


@pytest.mark.parametrize("side", [16, 64, 256])
@pytest.mark.parametrize(("share", "is_fault"), [(0.999, False), (0.94, True), (0, True)])
def test_no_float16_sum_is_so_long_that_a_useless_answer_is_excused(side, share, is_fault):
    model = parse(f"g (float16[1,2,{side},{side}] x) => (float16[1,2,1,1] y) {{ y = GlobalAveragePool(x) }}")
    x = np.abs(noise(1, 2, side, side)).astype(np.float16)
    assert allowance_of(model, result_of(model, x=x) * np.float16(share) - np.float16(2e-3), x=x).is_fault == is_fault


@pytest.mark.parametrize(("shift", "is_fault"), [(4.5e-4, False), (1e-3, True)])
def test_a_published_bound_gets_no_further_margin(shift, is_fault):
    model, x = parse("g (float[256] x) => (float[256] y) { y = Sin(x) }"), noise(256)
    assert allowance_of(model, np.sin(x) + np.float32(shift), x=x).is_fault == is_fault


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("operator", ["Gelu", "Mish", "HardSwish"])
def test_a_gated_function_may_not_give_zeros_for_small_inputs(operator, dtype):
    name, x = "float16" if dtype == np.float16 else "float", (noise(64) / 1000).astype(dtype)
    model = newest(f"g ({name}[64] x) => ({name}[64] y) {{ y = {operator}(x) }}", 20)
    assert allowance_of(model, np.zeros_like(x), x=x).is_fault


@pytest.mark.parametrize("gives_codes", [True, False])
@pytest.mark.parametrize(("every", "is_fault"), [(16, False), (2, True), (1, True)])
def test_only_a_few_quantized_values_may_be_a_step_off(gives_codes, every, is_fault):
    nodes = (
        "y = QuantizeLinear(x, s, z)" if gives_codes else "q = QuantizeLinear(x, s, z)\n y = DequantizeLinear(q, s, z)"
    )
    text = f"g (float[256] x) => ({'uint8' if gives_codes else 'float'}[256] y) {{ {nodes} }}"
    model, x = parse(text, s=np.float32(0.04), z=np.uint8(128)), noise(256)
    got = result_of(model, x=x)
    got[::every] += 1 if gives_codes else np.float32(0.04)
    case = case_of(model, x=x)
    is_suspicious = differences_between(case, [{"y": Feed.of(got)}], record(case), None)
    assert bool(is_suspicious and allowance_of(model, got, x=x).is_fault) == is_fault


def test_a_quantizer_may_not_be_left_out():
    text = "g (float[256] x) => (float[256] y) { q = QuantizeLinear(x, s, z)\n y = DequantizeLinear(q, s, z) }"
    assert allowance_of(parse(text, s=np.float32(0.04), z=np.uint8(128)), noise(256), x=noise(256)).is_fault


def test_a_step_excuses_its_other_side_and_nothing_else():
    text = "g (float[1,2,8,8] x, float[1,4] boxes) => (float[1,2,1,3] y) { y = RoiAlign<output_width=3>(x, boxes, b) }"
    model, x, boxes = parse(text, b=np.int64([0])), noise(1, 2, 8, 8), np.float32([[1, 1, 7, 5]])
    right, beyond = (result_of(model, x=x, boxes=boxes + np.float32([0, 0, 0, more])) for more in (0, 1e-6))
    assert np.abs(beyond - right).max() > 0.02, "the box lies on no step"
    assert not allowance_of(model, beyond, x=x, boxes=boxes).is_fault
    assert allowance_of(model, (right + beyond) / 2, x=x, boxes=boxes).is_fault


@pytest.mark.parametrize("position", range(8))
def test_a_remainder_may_be_off_by_a_rounding_of_its_dividend(position):
    model = parse("g (float[8] x) => (float[8] y) { y = Mod<fmod=1>(x, k) }", k=np.float32(0.1))
    x = np.float32(10.1) * (np.arange(8) == position).astype(np.float32)
    assert not allowance_of(model, np.zeros_like(x), x=x).is_fault


OPEN_RESULTS = {
    "approximation": ("float[3] y", "y = Tanh(x)", [1e-6, -2e-6, 3e-6], np.zeros(3, np.float32)),
    "cast": ("uint8[3] y", "y = Cast<to=2>(x)", [1, 300, np.nan], np.uint8([1, 255, 7])),
    "order": ("float[2] y", "y, where = TopK<sorted=0>(x, two)", [1, 2, 3], None),
    "repeats": ("float[3] y", "y = ScatterElements(x, places, x)", [1, 2, 3], np.float32([1, 3, 3])),
    "denormal": ("float[3] y", "y = Log(x)", [1e-40, 1, 1], np.float32([-np.inf, 0, 0])),
}


@pytest.mark.parametrize("kind", OPEN_RESULTS)
def test_a_result_that_onnx_leaves_open_is_no_kernels_fault(kind):
    output, node, x, got = OPEN_RESULTS[kind]
    model, x = (
        parse(f"g (float[3] x) => ({output}) {{ {node} }}", two=np.int64([2]), places=np.int64([0, 0, 1])),
        np.float32(x),
    )
    allowance = allowance_of(model, result_of(model, x=x)[::-1].copy() if got is None else got, x=x)
    assert (allowance.undefined, allowance.is_fault) == (kind, False)


def test_an_overflow_that_the_reference_hides_is_not_taken_for_a_flushed_denormal():
    model = parse("g (float16[2] x) => (float16[1] y) { square = Mul(x, x)\n y = ReduceMean(square) }")
    assert allowance_of(model, np.float16([np.inf]), x=np.float16([300, 1])).is_fault


def test_an_open_result_hides_no_fault_beside_it():
    model = parse("g (float[3] x) => (uint8[3] y) { y = Cast<to=2>(x) }")
    assert allowance_of(model, np.uint8([2, 255, 255]), x=np.float32([1, 300, 255.5])).is_fault


@pytest.mark.parametrize(
    ("rounding", "expected"),
    [
        (lambda values: values, None),
        (lambda values: rounded_to(10, values), TF32),
        (lambda values: rounded_to(7, values), BFLOAT16),
        (lambda values: values.astype(np.float16).astype(np.float32), FLOAT16),
        (np.zeros_like, None),
    ],
)
def test_the_probe_tells_the_formats_apart(rounding, expected):
    (outputs,) = record(precision_probe(Path()))
    with np.errstate(over="ignore"):
        assert (
            read_precision_probe({name: Feed.of(rounding(feed.load())) for name, feed in outputs.items()}) is expected
        )
