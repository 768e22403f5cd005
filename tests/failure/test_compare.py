import numpy as np
import pytest

from bisect_ort.failure.compare import Tolerance, compare, differences_between
from bisect_ort.failure.precision import precision_of
from bisect_ort.failure.thresholds import Threshold, suspicious
from bisect_ort.graph.case import Feed
from build_samples import noise, parse
from in_memory import case_of

LOGITS = noise(1000)


def is_clearly_wrong(got, want):
    return Threshold(relative=0.01).worst(compare("y", 0, got, want, None, False)) is not None


def differences(got, want, tolerance=None, is_quantized=False):
    return compare("y", 0, np.asarray(got), np.asarray(want), tolerance, is_quantized)


@pytest.mark.parametrize(
    "beside",
    [np.float32([-1e9]), np.full(50_000, -1e9, "f"), np.full(50_000, -1e4, "f"), np.linspace(0, 640, 2000, dtype="f")],
    ids=["one mask", "mostly masks", "mild masks", "boxes"],
)
def test_large_values_do_not_hide_an_error_beside_them(beside):
    want = np.concatenate([LOGITS, beside])
    got = want.copy()
    got[7] += 0.5
    assert is_clearly_wrong(got, want)


@pytest.mark.parametrize("size", [1e-30, 1e-7, 1, 1e20])
def test_the_verdict_does_not_depend_on_the_size_of_the_values(size):
    want = LOGITS * np.float32(size)
    assert is_clearly_wrong(want * np.float32(1.1), want)
    rounded = want + np.float32(size * 1e-6) * noise(1000, seed=1)
    assert suspicious().worst(compare("y", 0, rounded, want, None, False)) is None


@pytest.mark.parametrize(("steps", "wrong"), [([0, 1, 0, 0], ["label"]), ([1, 1, 1, 0], ["codes", "label"])])
def test_in_a_quantized_model_only_a_few_of_the_codes_may_be_one_step_off(steps, wrong):
    model = parse("""g (float[4] x) => (uint8[1,4] codes, int32[1] label) {
        q = QuantizeLinear(x, scale)\n codes = Flatten<axis=0>(q)\n top = ArgMax(q)\n label = Cast<to=6>(top) }""")
    want = {"codes": np.uint8([[1, 2, 3, 4]]), "label": np.int32([300])}
    got = {"codes": want["codes"] + np.uint8(steps), "label": want["label"] + 1}
    got, want = ([{name: Feed.of(value) for name, value in side.items()}] for side in (got, want))
    found = {each.output: each.is_exact_type for each in differences_between(case_of(model), got, want, None)}
    assert found == {name: name == "label" for name in wrong}


def test_each_sort_of_difference():
    assert differences([np.nan, np.inf, 1.0], [np.nan, np.inf, 1.0]) == []
    assert [d.sort for d in differences([[1.0]], [1.0])] == ["shape"]
    assert [d.sort for d in differences(np.float16([1]), np.float32([1]))] == ["shape"]
    assert [(d.sort, d.index) for d in differences([1, np.nan], [1.0, 2.0])] == [("nan", [1])]
    assert Threshold(relative=0.5).worst(differences([1, np.inf], [1.0, 2.0])).index == [1]
    (worst,) = differences([[1.0, 2], [3.1, 9]], [[1.0, 2], [3, 10]])
    assert (worst.index, worst.error, worst.relative, worst.count) == ([1, 1], 1, 0.1, 2)


def test_integers_are_exact_unless_quantized():
    assert Threshold(relative=0.5).worst(differences([2**60 + 1], [2**60]))
    assert differences(np.uint8([4]), np.uint8([5]), is_quantized=True) == []
    assert differences(np.uint8([3]), np.uint8([5]), is_quantized=True)


def test_the_users_tolerance_is_element_by_element():
    assert differences([0.11, 100], [0.1, 100], Tolerance(0.01, 0))[0].breaks_tolerance
    assert not differences([0.11, 100], [0.1, 100], Tolerance(0.01, 0.02))[0].breaks_tolerance


def test_tolerances_follow_the_type_that_is_computed_in():
    model = parse("g (float[2] x) => (float[2] y) { h = Cast<to=10>(x)\n y = Cast<to=1>(h) }")
    assert precision_of(model).name == "float16"
