"""Real failures of the pinned ONNX Runtime, from the model to the attachment."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import bisect_ort
import build_samples
from build_samples import bury, noise
from helpers import (
    SAMPLES,
    bad_gather,
    cli,
    endless_loop,
    healthy,
    on_release,
    reduce,
    report_in,
    repro_inputs,
    repro_model,
    run_attachment,
    save,
)


def test_the_samples_are_what_their_script_builds():
    for build in build_samples.SAMPLES:
        assert onnx.load(str(SAMPLES / f"{build.__name__}.onnx")) == build()


def test_the_first_sample_from_the_command_line():
    done = cli(SAMPLES / "relu_clip.onnx")
    out = Path("relu_clip-repro")
    assert done.returncode == 0
    assert "Using " in done.stderr
    assert "Generated inputs" in done.stderr
    assert "\x1b" not in done.stderr + done.stdout
    assert "reduced from 88 nodes to 2" in done.stdout
    assert "disabled_optimizers=['FuseReluClip']" in done.stdout
    assert {path.name for path in out.iterdir() if path.name[0] != "."} == {
        "repro",
        "twin",
        "repro.zip",
        "issue.md",
        "report.html",
        "report.json",
        "journal.jsonl",
        "log.txt",
    }
    assert not (out / ".scratch").exists()
    onnx.checker.check_model(repro_model(out), full_check=True)
    report = report_in(out)
    assert (report["schema_version"], report["failure"]["kind"], report["failure"]["stage"]) == (1, "error", "create")
    assert report["trials"] == sum(phase["trials"] for phase in report["phases"].values())
    assert report["repro"]["is_one_minimal"]
    assert report["repro"]["is_tied"]
    assert onnx.load_tensor(str(out / "repro/test_data_set_0/output_0.pb")).name == "bounded"
    assert re.findall("^### (.*)", (out / "issue.md").read_text("utf-8"), re.M) == [
        "Describe the issue",
        "To reproduce",
        "Urgency",
        "Platform",
        "OS Version",
        "ONNX Runtime Installation",
        "ONNX Runtime Version or Commit ID",
        "ONNX Runtime API",
        "Architecture",
        "Execution Provider",
        "Execution Provider Library Version",
    ]
    code, output = run_attachment(out)
    assert code == 1
    assert "Clip" in output


def test_a_healthy_model_exits_with_1_and_can_be_run_again():
    save(healthy())
    for _ in range(2):
        done = cli("model.onnx", "--ep", "CPU")
        assert done.returncode == 1
        assert "agrees with" in done.stdout
    assert report_in("model-repro")["failure"] is None


@pytest.mark.slow
def test_a_fusion_that_blames_a_node_not_in_the_model():
    (fault,) = reduce(SAMPLES / "layer_norm_fusion.onnx").faults
    assert "LayerNormalization" in fault.message
    assert len(fault.operators) == 9
    assert fault.workaround["disabled_optimizers"] == ["LayerNormFusionL1", "SimplifiedLayerNormFusion"]


@pytest.mark.slow
def test_a_crash_reduces_with_the_real_values_though_the_reference_dies_too():
    (fault,) = reduce(SAMPLES / "division_crash.onnx", inputs=SAMPLES / "division_crash.npz").faults
    assert (fault.kind, fault.stage, fault.operators) == ("crash", "run", ["Div"])
    assert repro_inputs()["whole"].tolist() == [8, 9, -(2**31)]
    assert "CPU provider fails as well, and the whole model passes on other inputs" in fault.cause
    code, output = run_attachment()
    assert code == 1
    assert "The process died" in output


def test_a_wrong_rank_leads_to_the_reshape_above():
    result = reduce(SAMPLES / "skip_layer_norm_rank.onnx", inputs={"input": noise(2, 4, 8)})
    assert result.faults[0].operators == ["SkipLayerNormalization"]
    assert report_in()["diagnosis"]["blame"] == "model"
    for text in (result.summary, Path("out/issue.md").read_text("utf-8")):
        assert "Reshape '/net/Reshape_43'" in text


@pytest.mark.slow
def test_a_hang_keeps_its_loop_condition():
    (fault,) = reduce(endless_loop(), timeout=0.3, reference="none", diagnose=False).faults
    assert (fault.kind, fault.operators) == ("hang", ["Loop", "Neg"])
    assert onnx.numpy_helper.to_array(repro_model().graph.initializer[0])


@on_release("1.32.0", "1.24.4")
def test_a_slice_that_is_merely_cut_badly_is_not_taken():
    (fault,) = reduce(SAMPLES / "lost_edge.onnx").faults
    assert fault.operators == ["Cast", "Div", "Mul"]
    assert report_in()["reference_failure"] is None


def test_a_failure_at_creation_needs_no_usable_inputs():
    model = build_samples.relu_clip(2)
    for value in (model.graph.input[0], model.graph.output[0]):
        value.type.tensor_type.shape.dim[0].dim_value = 2**31
    assert reduce(model).faults[0].operators == ["Relu", "Clip"]


def test_match_replaces_the_signature():
    inputs = {"input": np.float32([0, 1, 9, 2])}
    with pytest.raises(bisect_ort.BadInputError, match=r"does not match its message.*out of data bounds"):
        reduce(bad_gather(), inputs=inputs, match="never said")
    assert reduce(bad_gather(), inputs=inputs, match="idx=9").faults[0].operators == ["Gather"]
    assert 9 in repro_inputs()["index"]


def test_the_settings_of_the_application_reach_the_trials():
    model = SAMPLES / "relu_clip.onnx"
    assert not reduce(model, optimization_level="disable").failed
    assert not reduce(model, session_config={"optimization.disable_specified_optimizers": "FuseReluClip"}).failed
    with pytest.raises(bisect_ort.RuntimeUnusableError, match="known-good"):
        reduce(model, custom_ops=model)


def test_a_free_dimension_override_reaches_the_trials_and_the_script():
    model = bury("Y = Sin(X)", "N", "N", 1)
    assert reduce(model, inputs={"input": noise(3)}, free_dimensions={"N": 5}).failed
    assert run_attachment()[0] == 1


def test_the_pytest_helper_names_the_repro():
    bisect_ort.assert_passes(healthy(), ep="cpu")
    with pytest.raises(AssertionError, match=re.escape(str(Path("kept/repro").absolute()))):
        bisect_ort.assert_passes(SAMPLES / "relu_clip.onnx", ep="cpu", out="kept")


def test_the_public_names():
    assert bisect_ort.__all__ == [
        "BadInputError",
        "BisectError",
        "Fault",
        "Result",
        "RuntimeUnusableError",
        "Unfinished",
        "assert_passes",
        "reduce",
    ]
    assert all(callable(getattr(bisect_ort, name)) for name in bisect_ort.__all__)
