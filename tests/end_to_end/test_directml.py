"""The real DirectML.dll: on Windows with a GPU, or on the rig."""

import contextlib
import functools
import json
import os
import runpy
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from bisect_ort.remedy import repair_search
from bisect_ort.rewrites.registry import REWRITES
from bisect_ort.runtime import pacing
from bisect_ort.runtime.kinds import find_runtime
from bisect_ort.runtime.ort_log import read_log
from bisect_ort.runtime.pool import Pool
from bisect_ort.runtime.protocol import Job
from bisect_ort.runtime.target import Target
from build_samples import bury, noise, parse
from helpers import IS_RIG, SAMPLES, capture, cli, healthy, on_release, reduce, report_in, repro_inputs, run_attachment

pytestmark = on_release("1.24.4")
DML = "DmlExecutionProvider"
CONV_TRANSPOSE = SAMPLES / "dml_conv_transpose.onnx"


@functools.cache
def has_directml():
    return IS_RIG or (os.name == "nt" and cli("doctor", "--ep", "dml").returncode == 0)


@pytest.fixture(autouse=True)
def needs_directml():
    if not has_directml():
        pytest.skip("needs DirectML")


@pytest.fixture
def windows_ml(monkeypatch):
    folder = Path(sys.prefix).parent / "ort" / "windowsml"
    if not folder.exists():
        pytest.skip("needs the rig, with `setup.sh DIR windowsml`")
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


def test_doctor_names_the_gpu():
    done = cli("doctor")
    assert "DmlExecutionProvider runs a known-good model" in done.stdout
    assert "GPU 0 " in done.stdout


def test_a_healthy_model_passes():
    assert reduce(healthy(), ep="dml").status == "passes"


@pytest.mark.skipif(not IS_RIG, reason="needs a Windows whose code page has no Chinese")
def test_a_file_name_that_the_runtime_refuses_is_named_as_the_cause():
    onnx.save(healthy(0), "模型.onnx")
    done = cli("模型.onnx", "--ep", "cpu", "--out", "out")
    assert done.returncode == 4
    assert "Try renaming it" in done.stdout + done.stderr


def test_80070057_at_creation_is_reduced_explained_and_split():
    done = cli(CONV_TRANSPOSE, "--split", "--out", "out")
    assert done.returncode == 0
    assert "80070057 is E_INVALIDARG" in done.stdout
    report = report_in()
    assert (report["failure"]["code"], report["diagnosis"]["blame"], report["workaround"]) == (
        "80070057",
        "kernel",
        None,
    )
    assert report["suggested_fix"]["command"].endswith("--split --resume --fix")
    assert [node["op_type"] for node in report["split"]["cpu_nodes"]] == ["ConvTranspose"]
    code, output = run_attachment()
    assert code == 1
    assert "80070057" in output
    stages, feeds = runpy.run_path("out/split/run_stages.py")["Stages"](), {"input": noise(1, 2, 7)}
    assert [session.get_providers()[0][:3] for session in stages.sessions] == ["Dml", "CPU", "Dml"]
    want = ort.InferenceSession(str(CONV_TRANSPOSE), providers=["CPUExecutionProvider"]).run(None, feeds)
    np.testing.assert_allclose(stages.run(None, feeds), want, rtol=1e-3)


def test_a_wrong_result_of_the_graph_compiler_gets_its_workaround():
    model = bury("value, gate = Split<axis=1>(X)\n open = Sigmoid(gate)\n Y = Mul(value, open)", "1,4,5", "1,2,5", 2)
    (fault,) = reduce(model, ep="dml").faults
    assert fault.operators == ["Split", "Sigmoid", "Mul"]
    assert "graph compiler" in fault.cause
    assert fault.workaround["session_config"] == {"ep.dml.disable_graph_fusion": "1"}


def test_two_operators_with_the_same_hresult_are_two_faults():
    nodes = """wide = ConvTranspose<strides=[2], pads=[1,1], output_padding=[1]>(X, kernel)
        bent = Sin(wide)\n Y = Reshape<allowzero=1>(bent, target)"""
    model = bury(nodes, "1,2,7", "2,21", 1, kernel=noise(2, 3, 3), target=np.int64([2, -1]))
    faults = reduce(model, ep="dml", all=True, diagnose=False).faults
    assert sorted(fault.operators for fault in faults) == [["ConvTranspose"], ["Reshape"]]
    assert all("80070057" in fault.message for fault in faults)


def test_a_device_that_does_not_exist_is_never_a_pass():
    done = cli(CONV_TRANSPOSE, "--ep", "dml", "--device-id", "99")
    assert done.returncode == 3
    assert "no adapter with that device id" in done.stderr


@pytest.mark.skipif(not IS_RIG, reason="only the rig can hide its GPU")
def test_a_machine_without_a_gpu():
    done = cli(CONV_TRANSPOSE, "--ep", "dml", WINPY_NO_GPU="1")
    assert done.returncode == 3
    assert "DirectX 12 GPU" in done.stderr
    assert not Path("dml_conv_transpose-repro").exists()
    assert "--ep cpu" in done.stderr
    sample = runpy.run_path(str(SAMPLES.parent / "scripts/bootstrap.py"))["SAMPLE"]
    assert cli(SAMPLES.parent / sample[0], *sample[1:], WINPY_NO_GPU="1").returncode == 0


def test_a_stale_declared_shape_is_the_models_fault():
    text = "g (float[N,4] X) => (float[8,4] Y) <float[8,4] logits> { logits = MatMul(X, W)\n Y = Softsign(logits) }"
    (fault,) = reduce(parse(text, W=noise(4, 4)), ep="dml", inputs={"X": noise(5, 4)}).faults
    assert (fault.operators, report_in()["diagnosis"]["blame"]) == (["MatMul"], "model")
    assert "'logits' as float32[8,4], but the value is float32[5,4]" in fault.cause


def test_an_overflow_is_found_where_it_starts():
    model = parse("g (float[2,4] X) => (float[2,1] Y) { total = ReduceLogSumExp<axes=[1]>(X)\n Y = Softsign(total) }")
    (fault,) = reduce(model, ep="dml", inputs={"X": noise(2, 4) + 100}, diagnose=False).faults
    assert fault.operators == ["ReduceLogSumExp"]
    assert run_attachment()[0] == 1


def test_an_int4_value_at_a_cut_becomes_a_constant():
    text = "g (float[3,2] X) => (float[3,2] Y) { q = QuantizeLinear(X, s, z)\n Y = DequantizeLinear(q, s, z) }"
    model = parse(text, 21, s=np.float32(0.3))
    model.graph.initializer.append(onnx.helper.make_tensor("z", onnx.TensorProto.INT4, [], [1]))  # raw_data would pass
    model.ir_version = 10
    assert reduce(model, ep="dml", diagnose=False).faults[0].operators == ["DequantizeLinear"]
    assert repro_inputs() == {}
    assert run_attachment()[0] == 1


def test_80070057_is_repaired_at_the_nodes_that_have_it_and_at_no_others():
    nodes = """flat = Reshape<allowzero=1>(X, open)\n bent = Sin(flat)\n same = Reshape<allowzero=1>(bent, closed)
        again = Cos(same)\n Y = Reshape<allowzero=1>(again, open)"""
    model = bury(nodes, "2,3,4", "2,12", 1, open=np.int64([2, -1]), closed=np.int64([2, 3, 4]))
    result = reduce(model, ep="dml", fix=True)
    assert result.faults[0].trigger[0] == "Reshape fails with allowzero=1, and passes with allowzero=0."
    (change,) = report_in()["fix"]["changes"]
    assert (change["rewrite"], [node["output"] for node in change["nodes"]]) == ("drop_allowzero", ["flat", "Y"])
    got, want = (
        ort.InferenceSession(source, providers=[provider]).run(None, {"input": noise(2, 3, 4)})
        for source, provider in (
            (str(result.fixed), "DmlExecutionProvider"),
            (model.SerializeToString(), "CPUExecutionProvider"),
        )
    )
    np.testing.assert_allclose(got, want, atol=1e-3)


def test_the_log_of_windows_ml_names_the_optimizer(windows_ml):
    (fault,) = reduce(SAMPLES / "layer_norm_fusion.onnx", ep="cpu").faults
    assert fault.workaround["disabled_optimizers"][0].startswith("LayerNormFusion")


def test_the_catalog_of_windows_ml_is_read(windows_ml):
    done = cli("doctor")
    assert "onnxruntime_windowsml-1.30" in done.stdout
    assert "Warning" not in done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.skipif(not IS_RIG, reason="downloads several releases")
def test_releases_find_the_fix_in_windows_ml():
    reduce(CONV_TRANSPOSE, ep="dml", diagnose=False)
    done = cli("releases", "out/repro.zip")
    assert done.returncode == 0
    assert "It is fixed in Windows ML 1." in done.stdout
    assert "That is a cure" in done.stdout


def test_names_outside_ascii_come_through_the_log():
    model = parse("g (float[2] X) => (double[2] Y) { wide = Cast<to=11>(X)\n Y = Sigmoid(wide) }")
    model.graph.node[1].name = "激活é"
    onnx.save(model, "model.onnx")
    with contextlib.closing(Pool(find_runtime(None), Path.cwd())) as pool:
        ending = pool.take("target").run(Job(Path("model.onnx").absolute(), Target(DML), [], 60, 2**32, log=True))
    assert read_log(ending.log).nodes["CPUExecutionProvider"] == ["Sigmoid (激活é)"]


@pytest.mark.parametrize(
    "adding",
    [
        f"options.add_provider({DML!r}, {{'device_id': '0'}})",
        f"options.add_provider_for_devices([each for each in ort.get_ep_devices() if each.ep_name == {DML!r}], {{}})",
    ],
    ids=["by name", "by device"],
)
def test_capture_records_a_provider_that_was_added_to_the_options(windows_ml, adding):
    _, arguments = capture(
        f"options = ort.SessionOptions()\n{adding}\nort.InferenceSession({str(CONV_TRANSPOSE)!r}, options)",
        "--every-session",
    )
    assert arguments[1:] == ["--ep", "dml", "--provider-option", "device_id=0"]


def test_windows_ml_keeps_the_failing_node_on_the_cpu_provider(windows_ml):
    (fault,) = reduce(bury("Y = Trilu(X)", "1,2,2,3,3", "1,2,2,3,3", 1), ep="dml").faults
    (node,) = fault.workaround["cpu_nodes"]
    assert node["op_type"] == "Trilu"
    assert fault.workaround["session_config"] == {"session.name_based_layer_assignment": f"cpu({node['name']})"}


def test_an_attribute_stays_if_the_declared_output_would_be_false_without_it():
    text = """g (float[1,1,2,2] X, int64[2] sizes) => (float[1,1,7,7] Y) {
        Y = Resize<axes=[2,3], keep_aspect_ratio_policy="not_larger">(X, "", "", sizes) }"""
    result = reduce(parse(text, 19), ep="dml", inputs={"X": noise(1, 1, 2, 2), "sizes": np.int64([7, 8])}, fix=True)
    diagnosis = report_in()["diagnosis"]
    assert (diagnosis["blame"], diagnosis["trigger"][0]["aspect"]) == ("kernel", "attribute:keep_aspect_ratio_policy")
    assert result.fixed


@pytest.mark.slow
def test_an_if_with_many_outputs_is_searched_inside_at_once_and_its_kernel_is_blamed():
    """An empty output leaves others unwritten. Were their stubs all alike, leftover memory would often be right."""
    names = [f"v{number}" for number in range(1, 41)]
    nodes = " ".join(f"v{number + 1} = Sin(v{number})" for number in range(40))
    declared = ", ".join(f"float[4,8] {name}" for name in names[-8:])
    model = parse(f"""g (float[4,8] v0, bool go) => (float[?,8] rest, {declared.replace(" v", " y")}) {{
        rest, {", ".join(names[-8:]).replace("v", "y")} = If(go) <
            then_branch = t () => (float[?,8] none, {declared}) {{ none = Constant<value=float[1]{{0}}>() {nodes} }},
            else_branch = e () => (float[4,8] some, {declared}) {{ some = Neg(v0) {nodes} }}> }}""")
    model.graph.node[0].attribute[0].g.node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(noise(0, 8)))
    (fault,) = reduce(model, ep="dml", inputs={"v0": noise(4, 8), "go": np.array(True)}).faults
    assert (fault.operators[0], report_in()["diagnosis"]["blame"]) == ("If", "kernel")
    assert sum(phase["large_trials"] for name, phase in report_in()["phases"].items() if name != "placement") <= 8


def test_an_error_at_batch_two_leads_a_wrong_result_at_batch_one():
    text = """g (float[batch,4] x, float[6,5] z) => (float[6] v, float[batch,4] y) <float[1,4] logits> {
        bins = Softmax(z)\n v = MatMul(bins, centres)\n logits = MatMul(x, w)\n y = Softsign(logits) }"""
    result = reduce(parse(text, centres=noise(5), w=noise(4, 4)), ep="dml", diagnose=False)
    assert result.faults[0].kind == "error"
    assert "--all looks into it" in result.summary


def rewrites_of_the_fix():
    return [change["rewrite"] for change in report_in()["fix"]["changes"]]


def with_float_zero_points(nodes):
    """DirectML misreads them."""
    text = f"g (float[1,2,32] x, bool go) => (float[1,2,4] y) {{ image = Sin(x)\n {nodes}\n y = Tanh(bent) }}"
    packed, scales = np.arange(64, dtype=np.uint8).reshape(4, 1, 16), np.full(4, 0.05, np.float32)
    return parse(text, packed=packed, scales=scales, zeros=np.float32([3, 5, 7, 9]), nothing=noise(1, 2, 4))


PRODUCT = """product = com.microsoft.MatMulNBits<K=32, N=4, block_size=32, bits=4, accuracy_level=4>(
    image, packed, scales, zeros)\n {} = Cos(product)"""


@pytest.mark.parametrize(
    "nodes",
    [
        PRODUCT.format("bent"),
        f"""bent = If(go) <then_branch = t () => (float[1,2,4] a) {{ {PRODUCT.format("a")} }},
            else_branch = e () => (float[1,2,4] b) {{ b = Neg(nothing) }}>""",
    ],
    ids=["plain", "in a branch"],
)
def test_a_node_that_no_rewrite_repairs_takes_the_detour_alone(nodes, monkeypatch):
    monkeypatch.setattr(repair_search, "REWRITES", [each for each in REWRITES if each.name != "unpack_the_weights"])
    inputs = {"x": noise(1, 2, 32), "go": np.array(True)}
    result = reduce(with_float_zero_points(nodes), ep="dml", fix=True, inputs=inputs, no_known_faults=True)
    fix = report_in()["fix"]
    assert rewrites_of_the_fix() == ["cpu_detour"]
    assert [place["op_type"] for place in fix["detour"]["nodes"]] == ["MatMulNBits"]
    assert not [node for node in fix["verification"]["cpu_nodes"] if node.startswith(("Sin", "Cos", "Tanh"))]
    assert fix["detour"]["copies"] > fix["detour"]["copies_before"]
    assert "was verified on 1.24.4" in result.summary


def test_float_zero_points_are_repaired_on_the_provider_at_any_accuracy_level():
    inputs = {"x": noise(1, 2, 32), "go": np.array(True)}
    reduce(with_float_zero_points(PRODUCT.format("bent")), ep="dml", fix=True, inputs=inputs)
    assert rewrites_of_the_fix() == ["unpack_the_weights"]


def test_nodes_that_an_optimizer_would_merge_again_are_kept_apart():
    text = (
        "g (double[N,3] x, float[3] a) => (double[N,3] y, float[3] b) { y = com.microsoft.QuickGelu(x)\n b = Sin(a) }"
    )
    reduce(parse(text), ep="dml", fix=True, no_known_faults=True)
    assert rewrites_of_the_fix() == ["gelu_as_arithmetic + barrier_after"]


@pytest.fixture
def losses(monkeypatch):
    """Counts the lost devices. No real GPU is behind the rig's, so it is spared the minute of rest."""
    if not IS_RIG:
        pytest.skip("the cause may be the rig's own shader compiler, and a real GPU must not be reset unpaced")
    noted = []
    monkeypatch.setattr(pacing, "WINDOW_SECONDS", 0.01)
    monkeypatch.setattr(pacing.Pacer, "note_loss", lambda self: noted.append(self))
    return noted


def test_a_real_887a0005_gets_its_trigger_and_its_fix_with_few_losses(losses):
    text = "g (float[3,2,N,2] x) => (float[3,2,N,2] y) { a = Sin(x)\n b = ReverseSequence(a, lengths)\n y = Cos(b) }"
    model = parse(text, lengths=np.int64([3, 2]))
    result = reduce(model, ep="dml", fix=True, inputs={"x": noise(3, 2, 4, 2)})
    (fault,) = result.faults
    assert (fault.kind, fault.operators, report_in()["failure"]["code"]) == (
        "device_lost",
        ["ReverseSequence"],
        "887A0005",
    )
    assert fault.trigger == ["ReverseSequence fails with dynamic shapes, and passes with static ones."]
    assert result.fixed
    assert 0 < len(losses) <= 8


def test_an_if_with_an_empty_output_is_repaired():
    text = """g (float[4,8] x, bool go) => (float[?,8] rest, float[4,8] y) { rest, y = If(go) <
        then_branch = t () => (float[?,8] none, float[4,8] a) { none = Constant<value=float[1]{0}>()\n a = Sin(x) },
        else_branch = e () => (float[4,8] b, float[4,8] c) { b = Neg(x)\n c = Cos(x) }> }"""
    model = parse(text)
    model.graph.node[0].attribute[0].g.node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(noise(0, 8)))
    reduce(model, ep="dml", fix=True, inputs={"x": noise(4, 8), "go": np.array(True)})
    assert rewrites_of_the_fix() == ["keep_every_row"]


def on_the_cpu(path, feeds):
    """The operators that the CPU provider runs, from a profile."""
    options = ort.SessionOptions()
    options.enable_profiling, options.enable_mem_pattern = True, False
    session = ort.InferenceSession(str(path), options, providers=[DML])
    session.run(None, feeds)
    events = json.loads(Path(session.end_profiling()).read_bytes())
    return {each["args"]["op_name"] for each in events if each["args"].get("provider") == "CPUExecutionProvider"}


def test_a_pass_says_what_is_left_to_the_cpu_and_why():
    assert cli(SAMPLES / "dml_fallback.onnx", "--out", "out").returncode == 1
    placement = report_in()["placement"]
    causes = {group["op_type"]: group["aspect"] for group in placement["left_to_cpu"]}
    assert causes == {"Conv": "opset", "MaxPool": "opset", "Gelu": "operator"}
    assert placement["copies"] == 7


def test_a_fallback_gets_a_repro_and_a_model_that_stays_on_the_provider():
    result = reduce(SAMPLES / "dml_fallback.onnx", ep="dml", no_cpu_fallback=True, fix=True)
    assert [(fault.kind, fault.operators) for fault in result.faults] == [("fallback", ["Conv"])]
    code, output = run_attachment()
    assert code == 1
    assert "Conv ran on CPUExecutionProvider" in output
    assert on_the_cpu(result.fixed, {"input": noise(2, 3, 16, 16)}) == set()


def test_an_optimizer_that_moves_nodes_to_the_cpu_is_named_and_shape_arithmetic_is_not():
    text = """g (float[N,8] X) => (float[?,?] Y) {
        a = Tanh(X)\n b = Div(a, root)\n c = Erf(b)\n d = Add(c, one)\n e = Mul(a, d)\n f = Mul(e, half)
        dims = Shape(f)\n rows = Gather(dims, first)\n twice = Add(rows, rows)
        target = Concat<axis=0>(twice, rest)\n Y = Reshape(f, target) }"""
    numbers = {"root": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.5)}
    reduce(parse(text, 20, first=np.int64([0]), rest=np.int64([-1]), **numbers), ep="dml")
    placement = report_in()["placement"]
    (group,) = placement["left_to_cpu"]
    assert group["text"].startswith("The optimizer GeluFusionL1 makes a Gelu of Div, Erf, Add and Mul.")
    assert placement["shape_arithmetic"] > 0


@pytest.mark.slow
def test_a_right_model_is_not_detoured_onto_a_reference_that_is_wrong():
    """On Windows, the CPU provider of this release takes only the lower half of an int64 for its sign."""
    model = parse("g (int64[4] x) => (int64[4] y) { y = Sign(x) }")
    result = reduce(model, ep="dml", inputs={"x": 2**31 + np.int64([0, 5, 9, 20])}, fix=True)
    assert (report_in()["diagnosis"]["blame"], result.fixed) == ("reference", None)


@pytest.mark.slow
def test_a_mean_that_is_nearer_to_float64_than_the_references_is_drift():
    model = parse("g (float[1,4096,4] x) => (float[1,4096,4] y) { mean = ReduceMean<axes=[1]>(x)\n y = Sub(x, mean) }")
    assert reduce(model, ep="dml", inputs={"x": np.float32(1000.1) + noise(1, 4096, 4) / 100}).status == "drift"


@pytest.mark.slow
def test_the_replays_of_a_captured_graph_are_compared():
    """Only the second run shows the fault, and its repro keeps no run that it does not need."""
    text = "g (float[1,2,8,8] x) => (float[1,2,1,3] y) { y = RoiAlign<output_width=3>(x, boxes, batch) }"
    model = parse(text, batch=np.int64([0]), boxes=np.float32([[2, 2, 12, 12]]))
    capturing = {"ep": "dml", "session_config": {"ep.dml.enable_graph_capture": "1"}, "diagnose": False}
    zeros = {"x": np.zeros((1, 2, 8, 8), np.float32)}
    assert reduce(model, inputs=[zeros, zeros], **capturing).not_compared is None
    assert reduce(model, inputs=[zeros, {"x": noise(1, 2, 8, 8)}], **capturing).faults[0].operators == ["RoiAlign"]


@pytest.mark.slow
def test_two_threads_need_a_lock():
    model = bury("Y = Conv<pads=[1,1,1,1]>(X, W)", "2,4,16,16", "2,4,16,16", 0, W=noise(4, 4, 3, 3))
    result = reduce(model, ep="dml", threads=2)
    assert (report_in()["diagnosis"]["blame"], result.faults[0].workaround["has_lock"]) == ("concurrency", True)
    assert run_attachment()[0] == 1
