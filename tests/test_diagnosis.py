"""The cause, the workaround, `--all` and `--split`."""

import runpy
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest

from bisect_ort.runtime import runtimes
from bisect_ort.runtime.environment import Gpu
from build_samples import bury, noise
from helpers import (
    DIV_MUL,
    RELU_CLIP,
    SAMPLES,
    div_mul,
    pasted_workaround,
    reduce,
    relu_clip_nodes,
    report_in,
    run_attachment,
    with_cosh,
)

TWO_FAULTS = bury(
    relu_clip_nodes("X", "A") + "B = Sin(A)\n" + div_mul("B", "Y"), "4,8", "4,8", 3, **RELU_CLIP, **DIV_MUL
)


def test_the_printed_workaround_runs_the_whole_model():
    result = reduce(SAMPLES / "relu_clip.onnx")
    diagnosis = report_in()["diagnosis"]
    assert (diagnosis["blame"], diagnosis["lowest_failing_level"], diagnosis["optimizers"]) == (
        "optimizer",
        "basic",
        ["FuseReluClip"],
    )
    session = pasted_workaround(result, str(SAMPLES / "relu_clip.onnx"))
    assert session.run(None, {"input": noise(4, 8)})[0].shape == (4, 8)


def test_a_second_fault_is_pointed_out():
    result = reduce(TWO_FAULTS)
    assert len(result.faults) == 1 and "fails in a new way" in result.summary and "--all" in result.summary


@pytest.mark.slow
def test_all_gives_a_repro_for_each_fault_and_one_workaround_for_both():
    result = reduce(TWO_FAULTS, all=True)
    assert sorted(fault.operators for fault in result.faults) == [["Cast", "Div", "Mul"], ["Relu", "Clip"]]
    assert report_in()["faults"] == ["1", "2"] and len(report_in()["workaround"]["disabled_optimizers"]) == 2
    assert [run_attachment(f"out/{number}")[0] for number in (1, 2)] == [1, 1]


@pytest.mark.slow
def test_all_looks_inside_one_if():
    nodes = f"""top = ReduceMax<keepdims=0>(X)\n taken = Greater(top, floor)
        Y = If(taken) <then_branch = t () => (float[4,8] T) {{
                {relu_clip_nodes("X", "A")} B = Sin(A)\n {relu_clip_nodes("B", "T")} }},
            else_branch = e () => (float[4,8] E) {{ E = Neg(X) }}>"""
    reduce(bury(nodes, "4,8", "4,8", 1, floor=np.float32(-9), **RELU_CLIP), all=True, diagnose=False)
    assert sorted(place["output"] for place in report_in()["places"]) == ["boundedA", "boundedT"]


@pytest.mark.slow
def test_many_places_are_one_fault():
    nodes = "P0 = Sin(X)\n" + "".join(relu_clip_nodes(f"P{n}", f"P{n + 1}") for n in range(20)) + "Y = Sin(P20)"
    result = reduce(bury(nodes, "4,8", "4,8", 1, **RELU_CLIP), all=True, diagnose=False)
    assert len(result.faults) == 1 and not Path("out/2").exists()
    assert len({place["name"] for place in report_in("out/1")["places"]}) == 20


def test_split_runs_the_model_with_only_the_failing_nodes_apart():
    reduce(TWO_FAULTS, split=True, diagnose=False)
    split = report_in()["split"]
    assert split["is_verified"] and [node["op_type"] for node in split["cpu_nodes"]] == [
        "Relu",
        "Clip",
        "Cast",
        "Div",
        "Mul",
    ]
    options, feeds = ort.SessionOptions(), {"input": noise(4, 8, seed=3)}
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    want = ort.InferenceSession(TWO_FAULTS.SerializeToString(), options, providers=["CPUExecutionProvider"]).run(
        None, feeds
    )
    np.testing.assert_allclose(runpy.run_path("out/split/run_stages.py")["Stages"]().run(None, feeds), want, rtol=1e-5)


def test_a_split_that_does_not_work_is_not_written():
    result = reduce(SAMPLES / "skip_layer_norm_rank.onnx", split=True, diagnose=False)
    assert "Splitting did not help" in result.summary and not Path("out/split").exists()


@pytest.mark.parametrize(
    ("spared_by", "said"), [("disable_metacommands=true", "driver's own kernels"), ("device_id=1", "passes on Second")]
)
def test_faults_of_a_driver_or_of_one_gpu(gpu_double, monkeypatch, spared_by, said):
    gpu_double(ops=["Cosh"], does="run-add-fail", spared_by=spared_by)
    monkeypatch.setattr(runtimes, "list_gpus", lambda: [Gpu(0, "First", "1"), Gpu(1, "Second", "2")])
    (fault,) = reduce(with_cosh(1), ep="dml").faults
    assert said in fault.cause and fault.workaround["provider_options"] == dict([spared_by.split("=")])


def test_with_no_reference_the_kernel_is_not_blamed(gpu_double):
    gpu_double(ops=["Cosh"], does="run-add-fail")
    (fault,) = reduce(with_cosh(1), ep="dml", reference="none").faults
    assert "cannot be told" in fault.cause and fault.workaround is None
