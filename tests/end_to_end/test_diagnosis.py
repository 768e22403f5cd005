"""The cause, the workaround, `--all` and `--split`."""

import runpy
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from bisect_ort.runtime import runtimes
from bisect_ort.runtime.environment import Gpu
from build_samples import bury, noise, parse, relu_clip
from helpers import (
    DIV_MUL,
    RELU_CLIP,
    SAMPLES,
    div_mul,
    on_release,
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
    assert len(result.faults) == 1
    assert "fails in a new way" in result.summary
    assert "--all" in result.summary


@pytest.mark.slow
def test_all_gives_a_repro_for_each_fault_and_one_workaround_for_both():
    result = reduce(TWO_FAULTS, all=True)
    assert sorted(fault.operators for fault in result.faults) == [["Cast", "Div", "Mul"], ["Relu", "Clip"]]
    assert report_in()["faults"] == ["1", "2"]
    assert len(report_in()["workaround"]["disabled_optimizers"]) == 2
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
    assert len(result.faults) == 1
    assert not Path("out/2").exists()
    assert len({place["name"] for place in report_in("out/1")["places"]}) == 20


def test_split_runs_the_model_with_only_the_failing_nodes_apart():
    reduce(TWO_FAULTS, split=True, diagnose=False)
    split = report_in()["split"]
    assert split["is_verified"]
    assert [node["op_type"] for node in split["cpu_nodes"]] == [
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
    assert "Splitting did not help" in result.summary
    assert not Path("out/split").exists()


@pytest.mark.parametrize(
    ("spared_by", "said"), [("disable_metacommands=true", "driver's own kernels"), ("device_id=1", "passes on Second")]
)
def test_faults_of_a_driver_or_of_one_gpu(gpu_double, monkeypatch, spared_by, said):
    gpu_double(ops=["Cosh"], does="run-add-fail", spared_by=spared_by)
    monkeypatch.setattr(runtimes, "list_gpus", lambda: [Gpu(0, "First", "1"), Gpu(1, "Second", "2")])
    (fault,) = reduce(with_cosh(1), ep="dml").faults
    assert said in fault.cause
    assert fault.workaround["provider_options"] == dict([spared_by.split("=")])


def test_with_no_reference_the_kernel_is_not_blamed(gpu_double):
    gpu_double(ops=["Cosh"], does="run-add-fail")
    (fault,) = reduce(with_cosh(1), ep="dml", reference="none").faults
    assert "cannot be told" in fault.cause
    assert fault.workaround is None


@on_release("1.32.0", "1.24.4")
@pytest.mark.slow
@pytest.mark.parametrize("job", ["all", "fix"])
def test_fifty_places_of_one_fault_are_found_from_the_first(job):
    nodes = "".join(f"{relu_clip_nodes(f'v{n}', f'r{n}')} v{n + 1} = Sin(r{n})\n" for n in range(50))
    result = reduce(
        parse(f"g (float[4] v0) => (float[4] v50) {{ {nodes} }}", **RELU_CLIP), inputs={"v0": noise(4)}, **{job: True}
    )
    assert len(result.faults) == 1
    assert result.trials <= 150
    assert len(report_in()["places"] if job == "all" else report_in()["fix"]["changes"][0]["nodes"]) == 50


def test_the_trigger_leads_the_cause_and_the_twin_passes():
    result = reduce(relu_clip(1))
    assert result.faults[0].trigger[0] == "Relu + Clip fails in float64, and passes in float32."
    assert "Cause       Relu + Clip fails in float64" in result.summary
    assert report_in()["diagnosis"]["trigger"][0]["aspect"] == "type"
    fed, expected = (onnx.load_tensor(f"out/twin/test_data_set_0/{side}_0.pb") for side in ("input", "output"))
    session = ort.InferenceSession("out/twin/model.onnx", providers=["CPUExecutionProvider"])
    (got,) = session.run(None, {fed.name: onnx.numpy_helper.to_array(fed)})
    np.testing.assert_array_equal(got, onnx.numpy_helper.to_array(expected), strict=True)
    issue, page = (Path("out", name).read_text(encoding="utf-8") for name in ("issue.md", "report.html"))
    assert "Relu + Clip in float64: error" in issue
    assert "\n-constant low: float64[] = " in issue
    assert "\n+constant low: float32[]" in issue
    assert "<mark>float64</mark>" in page
    assert "<mark>float32</mark>" in page
