"""The cheap explanations come first, and each names its party."""

from pathlib import Path

import numpy as np
import pytest

import build_samples
from build_samples import bury, noise, parse
from helpers import SAMPLES, bad_gather, healthy, on_release, pasted_workaround, reduce, report_in


def blame_and_issue():
    return report_in()["diagnosis"]["blame"], Path("out/issue.md").read_text("utf-8")


def left_by_a_converter():
    model = parse("g (float[4] X) => (float[4] Y) <float16[4] kept> { kept = Cast<to=1>(X)\n Y = Cast<to=1>(kept) }")
    model.producer_name, model.producer_version = "halver", "2.1"
    return model


def test_an_invalid_model_is_its_converters_fault():
    (fault,) = reduce(left_by_a_converter()).faults
    blame, issue = blame_and_issue()
    assert blame == "model"
    assert "'kept' as float16[4], but the value is float32[4]" in fault.cause
    assert "checker rejects it" in fault.cause
    assert "halver 2.1" in fault.cause
    assert issue.startswith("This is no report for ONNX Runtime")
    assert "### ONNX Runtime API" not in issue


def test_the_producer_is_private_too():
    reduce(left_by_a_converter(), anonymize=True)
    blame, issue = blame_and_issue()
    assert blame == "model"
    assert "halver" not in issue
    assert "kept" not in issue


def test_what_the_checker_asks_only_for_forms_sake_does_not_blame_the_model():
    model = build_samples.relu_clip(0)
    model.graph.name = ""
    model.graph.input[0].type.tensor_type.ClearField("shape")
    reduce(model, inputs={"input": noise(4, 8)})
    assert report_in()["diagnosis"]["blame"] == "optimizer"


@pytest.mark.parametrize("what", ["IR version 99", "opset 99"])
def test_a_version_that_is_too_new_is_no_nodes_fault(what):
    model = healthy(1)
    if what.startswith("IR"):
        model.ir_version = 99
    else:
        model.opset_import[0].version = 99
    result = reduce(model)
    blame, issue = blame_and_issue()
    assert blame == "version"
    assert f"does not take {what}," in result.faults[0].cause
    assert "nothing to report" in issue
    assert "attach" not in result.summary


def test_the_users_own_setting_is_named_and_leaving_it_out_is_verified():
    model, harmless = bury("Y = Sin(X)", "N", "N", 1), {"session.disable_prepacking": "1"}
    result = reduce(model, inputs={"input": noise(3)}, free_dimensions={"N": 5}, session_config=harmless)
    assert report_in()["diagnosis"]["blame"] == "settings"
    assert "free-dimension override N" in result.faults[0].cause
    assert result.faults[0].workaround["removed_settings"] == [["free_dimensions", "N"]]
    assert "Leave out the free-dimension override N. The whole model passes" in result.summary


def test_inputs_are_blamed_when_the_model_passes_on_others():
    (fault,) = reduce(bad_gather(1), inputs={"input": np.float32([0, 1, 9, 2])}).faults
    assert report_in()["diagnosis"]["blame"] == "inputs"
    assert "passes on other inputs" in fault.cause


@on_release("1.32.0", "1.24.4")
def test_every_optimizer_that_cures_alone_is_named():
    (fault,) = reduce(SAMPLES / "lost_edge.onnx").faults
    assert sorted(report_in()["diagnosis"]["optimizers"]) == ["CastElimination", "DivMulFusion"]
    assert "any one of them" in fault.cause
    assert len(fault.workaround["disabled_optimizers"]) == 1


@on_release("1.32.0", "1.24.4")
@pytest.mark.parametrize(
    "own",
    [
        {"disabled_optimizers": ["FuseReluClip"]},
        {"session_config": {"optimization.disable_specified_optimizers": "FuseReluClip"}},
    ],
    ids=["keyword", "config entry"],
)
def test_a_cure_adds_to_the_optimizers_that_the_user_disabled(own):
    from test_diagnosis import TWO_FAULTS

    result = reduce(TWO_FAULTS, **own)
    session = pasted_workaround(result, TWO_FAULTS.SerializeToString())
    assert "['FuseReluClip', 'DivMulFusion']" in result.summary
    assert session.run(None, {"input": noise(4, 8)})


def test_anonymizing_keeps_the_blame_of_a_setting_and_hides_its_name():
    model = bury("Y = Sin(X)", "secret_rows", "secret_rows", 0)
    reduce(model, inputs={"input": noise(3)}, free_dimensions={"secret_rows": 5}, anonymize=True)
    blame, issue = blame_and_issue()
    assert blame == "settings"
    assert "free-dimension override" in issue
    assert "secret" not in issue


def test_an_operator_from_a_library_that_was_not_given_is_nobodys_bug():
    model = parse("g (float[2] x) => (float[2] y) { y = mine.Special(x) }")
    model.opset_import.add(domain="mine", version=1)
    result = reduce(model, anonymize=True)
    assert "--custom-ops" in result.faults[0].cause
    assert report_in()["diagnosis"]["report_to"] is None
    assert "still holds original values: the custom operator mine.Special" in result.summary
