"""An allowance is what honest rounding could do. The real CPU provider measures it, and numpy plays the target."""

import math
from pathlib import Path

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from bisect_ort.failure.compare import differences_between
from bisect_ort.failure.precision import BFLOAT16, FLOAT16, TF32
from bisect_ort.failure.thresholds import most_allowances
from bisect_ort.graph.case import Feed
from bisect_ort.rounding.gauge import gauge, read_gauge
from bisect_ort.rounding.truth import Calculators
from bisect_ort.rounding.weighing import Results, weigh
from build_samples import noise, parse
from in_memory import rounded_to
from in_process import case_of, record


def by_onnx(case):
    evaluator = ReferenceEvaluator(case.model)
    runs = (evaluator.run(None, {name: feed.load() for name, feed in run.items()}) for run in case.runs)
    return [dict(zip(evaluator.output_names, map(Feed.of, values), strict=True)) for values in runs]


def on_cpu(case):
    try:
        return record(case)
    except Exception:
        return None


def allowance_of(model, got, lowered=None, **feeds):
    """That of the worst element, if the target gives `got` for the model's output y."""
    case = case_of(model, **feeds)
    ours, theirs = [{"y": Feed.of(got)}], record(case)
    results = Results(ours, theirs, differences_between(case, ours, theirs, None, {}))
    return most_allowances(weigh(case, results, lowered, Calculators(on_cpu, by_onnx), "truth")).allowance


def product(dtype, terms):
    x, weights = noise(4, terms).astype(dtype), (noise(terms, 8, seed=1) / 50).astype(dtype)
    name = "float16" if dtype == np.float16 else "float"
    return parse(f"g ({name}[4,{terms}] x) => ({name}[4,8] y) {{ y = MatMul(x, w) }}", w=weights), x, weights


def test_a_short_product_that_is_half_a_percent_off_is_convicted():
    model, x, weights = product(np.float32, 6)
    assert allowance_of(model, x @ weights * np.float32(1.005), x=x).times > 100


def test_a_long_sum_that_is_added_in_float16_is_not():
    model, x, weights = product(np.float16, 11008)
    assert not allowance_of(model, sum(x[:, k, None] * weights[k] for k in range(11008)), x=x).convicts


def test_a_long_float16_sum_that_loses_half_its_terms_is():
    model, x, weights = product(np.float16, 11008)
    assert allowance_of(model, x[:, ::2] @ weights[::2], x=x).convicts


@pytest.mark.parametrize(("lowered", "convicts"), [(None, True), (BFLOAT16, False)])
def test_rounding_is_that_of_the_format_in_which_the_provider_computes(lowered, convicts):
    model, x, weights = product(np.float32, 64)
    assert allowance_of(model, rounded_to(7, x) @ rounded_to(7, weights), lowered, x=x).convicts == convicts


@pytest.mark.parametrize(("size", "convicts"), [(1, True), (1e5, False)])
def test_a_cosine_magnifies_the_rounding_of_a_large_angle_only(size, convicts):
    model = parse("g (float[64] x) => (float[64] y) { a = Mul(x, gain)\n y = Cos(a) }", gain=np.float32(size))
    x = 1 + np.abs(noise(64))
    assert allowance_of(model, np.cos(x * np.float32(size) + np.float32(0.03)), x=x).convicts == convicts


@pytest.mark.parametrize(("second", "convicts"), [(np.nextafter(np.float32(2), np.float32(0)), False), (1.9, True)])
def test_another_label_is_excused_only_at_a_tie(second, convicts):
    model = parse("g (float[3] x) => (int64[1] y) { scores = Add(x, x)\n y = ArgMax(scores) }")
    assert allowance_of(model, np.int64([1]), x=np.float32([2, second, 0])).convicts == convicts


def test_a_gelu_with_erf_may_stand_for_one_with_tanh():
    text = """g (float[512] x) => (float[512] y) { cube = Pow(x, three)\n small = Mul(cube, a)\n sum = Add(x, small)
        inner = Mul(sum, b)\n bent = Tanh(inner)\n gate = Add(bent, one)
        wide = Mul(x, gate)\n y = Mul(wide, half) }"""
    numbers = {"three": 3, "a": 0.044715, "b": 0.7978846, "one": 1, "half": 0.5}
    model, x = parse(text, **{name: np.float32(each) for name, each in numbers.items()}), 2 * noise(512)
    with_erf = np.float32([each / 2 * (1 + math.erf(each / 2**0.5)) for each in x])
    assert not allowance_of(model, with_erf, x=x).convicts


def test_the_sign_of_what_a_transform_makes_zero_is_open():
    text = "g (float[1,8,1] x) => (float[1,8,2] y) { spectrum = DFT(x)\n y = Sign(spectrum) }"
    model, x = parse(text), noise(1, 8, 1)
    got = record(case_of(model, x=x))[0]["y"].load().copy()
    got[0, 0, 1] = -1
    assert not allowance_of(model, got, x=x).convicts


def test_a_target_that_is_closer_to_float64_than_the_reference_is_not_convicted():
    model = parse("g (float[400000,2] x) => (float[1,2] y) { y = ReduceSum(x, axes) }", axes=np.int64([0]))
    x = np.full((400000, 2), 0.1, np.float32)
    assert not allowance_of(model, x.sum(0, np.float64, keepdims=True).astype(np.float32), x=x).convicts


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
def test_the_gauge_tells_the_formats_apart(rounding, expected):
    (outputs,) = record(gauge(Path()))
    with np.errstate(over="ignore"):
        assert read_gauge({name: Feed.of(rounding(feed.load())) for name, feed in outputs.items()}) is expected
