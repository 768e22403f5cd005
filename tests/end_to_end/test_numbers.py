"""Wrong results, and what must not be taken for them."""

import numpy as np
import pytest

from build_samples import bury, noise
from helpers import SAMPLES, reduce, report_in, run_attachment, with_cosh

MATVEC = "flipped = Transpose<perm=[1,0]>({})\n Y = MatMul(flipped, vector)"
RANDOM = "dice = RandomNormalLike(X)\n shaken = Add(X, dice)\n"


def chaotic(last="Y = Identity(c30)"):
    """Fusing the scale into MatMul changes only the rounding, and each step below multiplies that."""
    steps = "".join(f"m{n} = Mul(c{n}, three)\n c{n + 1} = Sin(m{n})\n" for n in range(30))
    nodes = f"scaled = Mul(X, third)\n c0 = MatMul(scaled, W)\n {steps} {last}"
    return nodes, {"third": np.float32(1 / 3), "three": np.float32(3), "W": noise(6, 6)}


def test_a_wrong_result_is_reduced_measured_and_shown():
    (fault,) = reduce(SAMPLES / "wrong_matvec.onnx").faults
    assert (fault.kind, fault.operators) == ("mismatch", ["Transpose", "MatMul"])
    assert fault.workaround["disabled_optimizers"] == ["MatmulTransposeFusion"]
    mismatch = report_in()["mismatch"]
    assert (mismatch["first_divergence"], mismatch["onnx_reference_sides_with"]) == ("Y", "reference")
    assert mismatch["worst"]["error"] > 0.1 * mismatch["worst"]["scale"]
    code, output = run_attachment()
    assert code == 1
    assert "The reference gives" in output


@pytest.mark.slow
def test_a_fault_that_the_cpu_reference_shares_needs_onnx_as_the_reference():
    nodes = 'Y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(X, "", "", sizes)'
    model = bury(nodes, "1,2,26", "1,2,64", 2, sizes=np.int64([1, 2, 64]))
    assert reduce(model).status == "passes"
    assert reduce(model, reference="onnx").faults[0].operators == ["Resize"]


def test_with_no_reference_nothing_is_compared():
    result = reduce(SAMPLES / "wrong_matvec.onnx", reference="none")
    assert result.status == "passes"
    assert "agrees" not in result.summary


def test_randomness_is_not_a_fault():
    result = reduce(bury(RANDOM + "Y = Sin(shaken)", "4,6", "4,6", 3))
    assert (result.status, result.failed) == ("random", False)


def test_a_fault_below_a_random_node_is_still_found():
    model = bury(RANDOM + MATVEC.format("shaken"), "4,6", "6", 12, vector=noise(4))
    (fault,) = reduce(model).faults
    assert fault.operators == ["Transpose", "MatMul"]
    assert fault.workaround["agreement"] == "random"


@pytest.mark.slow
def test_magnified_rounding_is_drift_until_it_breaks_the_users_tolerance():
    nodes, weights = chaotic()
    model = bury(nodes, "4,6", "4,6", 1, **weights)
    result = reduce(model)
    assert (result.status, result.failed) == ("drift", False)
    assert report_in()["mismatch"]["worst"]["error"] > 0.1
    assert reduce(model, atol=100).status == "passes"
    result = reduce(model, rtol=0, atol=0, diagnose=False)
    assert result.failed
    assert "This is drift" in result.summary
    assert report_in()["mismatch"]["is_drift"]
    assert run_attachment()[0] == 1


@pytest.mark.slow
def test_a_fault_below_drift_is_still_found():
    nodes, weights = chaotic(MATVEC.format("c30"))
    model = bury(nodes, "4,6", "6", 1, vector=noise(4), **weights)
    assert reduce(model, diagnose=False).faults[0].operators == ["Transpose", "MatMul"]


@pytest.mark.slow
def test_a_wrong_result_that_shows_half_the_time(gpu_double):
    gpu_double(ops=["Cosh"], does="wrong", rate=0.5)
    assert reduce(with_cosh(), ep="dml", diagnose=False).faults[0].operators == ["Cosh"]
    assert report_in()["flakiness"]["tries"] > 3


@pytest.mark.slow
def test_garbage_that_is_nan_only_in_a_used_worker_keeps_its_small_repro(gpu_double):
    gpu_double(ops=["Cosh"], does="garbage")
    assert reduce(with_cosh(), ep="dml", diagnose=False).faults[0].operators == ["Cosh"]
    report = report_in()
    sizes = [nodes for _, nodes in report["history"]]
    assert sizes == sorted(sizes, reverse=True), "it went back to a larger case"
    assert (report["failure"]["sort"], report["flakiness"]) == ("values", None)


def test_a_tolerance_finer_than_rounding_is_not_taken_for_flakiness():
    model = bury(
        "scaled = Mul(X, third)\n Y = MatMul(scaled, W)", "4,6", "4,6", 1, third=np.float32(1 / 3), W=noise(6, 6)
    )
    result = reduce(model, rtol=0, atol=0, diagnose=False, max_trials=200)
    assert result.faults[0].operators == ["Mul", "MatMul"]
    assert report_in()["flakiness"] is None


@pytest.mark.slow
def test_a_wrong_result_that_needs_its_weights_in_the_file_is_not_taken_for_drift(gpu_double):
    gpu_double(ops=["Cosh"], does="wrong", file_size=8000)
    model = bury("soft = Tanh(X)\n bent = Cosh(soft)\n Y = MatMul(bent, W)", "4,64", "4,64", 1, W=noise(64, 64))
    assert reduce(model, ep="dml", diagnose=False).faults[0].operators == ["Cosh", "MatMul"]
