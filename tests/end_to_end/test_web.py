"""Whole runs on onnxruntime-web in a real browser, on faults that no Python package has."""

import contextlib
import re
import subprocess
from pathlib import Path

import psutil
import pytest

from browsing import NATIVE_BUNDLE, OLD_WEB, WEB, in_a_browser, opened, verdict_of_attachment
from build_samples import bury, noise, parse, web_pool, wrong_matvec
from helpers import COMMAND, ROOT, SAMPLES, cli, healthy, reduce, report_in, save, with_cosh

pytestmark = in_a_browser


def browsers_in(folder):
    def is_one(process):
        with contextlib.suppress(psutil.Error):
            return f"--user-data-dir={Path(folder).absolute()}" in " ".join(process.cmdline())

    return list(filter(is_one, psutil.process_iter()))


def test_an_error_gets_a_fix_a_page_that_shows_it_and_a_report_in_the_webs_form():
    result = reduce(SAMPLES / "web_pool.onnx", runtime=WEB, ep=None, fix=True)
    assert (result.faults[0].operators, report_in()["fix"]["on_cpu"]) == (["MaxPool"], "passes")
    assert "ceil_mode=1" in result.faults[0].trigger[0]
    assert not browsers_in("out")
    issue = Path("out/issue.md").read_text("utf-8")
    assert re.findall("(?m)^### (.*)", issue)[2:] == [
        *("Urgency", "ONNX Runtime Installation", "ONNX Runtime Version or Commit ID", "Execution Provider")
    ]
    assert issue.rstrip().endswith("'webgpu' (WebGPU)")
    assert verdict_of_attachment() == "Fails as recorded."
    assert verdict_of_attachment(model="out/twin/model.onnx") == "Passes."
    assert cli("replay", "out/repro.zip", "--runtime", WEB).returncode == 1
    assert cli("replay", "out/repro.zip", "--runtime", NATIVE_BUNDLE).stdout.startswith("Fixed")


def test_a_wrong_result_shows_on_the_page_and_its_workaround_is_javascript():
    result = reduce(wrong_matvec(2), runtime=WEB, ep="wasm")
    assert (result.faults[0].kind, result.faults[0].operators) == ("mismatch", ["Transpose", "MatMul"])
    assert '"optimization.disable_specified_optimizers": "MatmulTransposeFusion"' in result.summary
    assert 'import * as ort from "onnxruntime-web";' in Path("out/issue.md").read_text("utf-8")
    assert verdict_of_attachment() == "Fails as recorded."


def test_a_node_is_kept_off_the_kernels_in_typescript_though_they_ignore_the_providers_option():
    (fault,) = reduce(web_pool(1), runtime=WEB, ep="webgpu").faults
    assert fault.workaround["session_config"] == {"session.name_based_layer_assignment": "cpu(/net/MaxPool_4)"}


def test_an_output_that_a_page_cannot_fetch_is_no_pass():
    result = reduce(parse("g (float[2] x) => (seq(float[2]) y) { y = SequenceConstruct(x) }"), runtime=WEB, ep="wasm")
    assert (result.status, "`session.run(feeds)` throws" in result.summary) == ("inconclusive", True)


def test_an_adapter_without_float16_is_no_bug_of_a_kernel():
    reduce(parse("g (float16[2] x) => (float16[2] y) { y = Sin(x) }"), runtime=WEB, ep="webgpu")
    diagnosis = report_in()["diagnosis"]
    assert (diagnosis["report_to"], "shader-f16" in diagnosis["sentence"]) == (None, True)


def test_a_fallback_is_a_fault_that_the_page_shows():
    result = reduce(bury("Y = Softsign(X)", "4", "4", 1), runtime=WEB, ep="webgpu", no_cpu_fallback=True)
    assert (result.faults[0].kind, result.faults[0].operators) == ("fallback", ["Softsign"])
    assert [each.work for each in result.unfinished] == ["timing"]
    assert verdict_of_attachment() == "Fails as recorded."


@pytest.mark.parametrize(("trouble", "message"), [("number", "bare number"), ("shader", "Error while parsing WGSL")])
def test_a_failure_with_no_message_of_its_own_is_reduced_like_any_other(trouble, message):
    Path("dist").mkdir()
    for file in WEB.glob("dist/ort*"):
        Path("dist", file.name).symlink_to(file)
    Path("dist/ort.mjs").unlink()
    Path("dist/ort.mjs").write_text(
        (ROOT / "tests/doubles/troubled_bundle.mjs").read_text().replace("TROUBLE()", f"{trouble}()")
    )
    (fault,) = reduce(with_cosh(1), runtime="dist/ort.mjs", ep="webgpu", diagnose=False).faults
    assert (fault.operators, message in fault.message) == (["Cosh"], True)


def test_check_takes_external_data_and_the_oldest_release_as_a_module_and_as_a_plain_script():
    model = bury("Y = MatMul(X, W)", "4,32", "4,32", 1, W=noise(32, 32))
    Path("models/weights").mkdir(parents=True)
    save(model, "models/a.onnx", save_as_external_data=True, location="weights/a.data")
    save(healthy(), "models/b.onnx")
    for package in (WEB / "dist/ort.wasm.min.mjs", OLD_WEB, OLD_WEB / "dist/ort.min.js"):
        done = cli("check", "models", "--runtime", package, "--ep", "wasm", "--jobs", 1)
        assert done.stdout.startswith("2 models: 2 passed"), done.stdout


def test_the_users_own_browser_can_do_the_trials():
    command = [*COMMAND, save(web_pool(1)), "--runtime", WEB, "--browser", "none", "--no-diagnose", "--out", "out"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as tool:
        address = next(filter(None, (re.search(r"http://127\.0\.0\.1:\d+/\S{20,}/", line) for line in tool.stderr)))[0]
        assert not browsers_in("out")
        with opened(address):
            rest = tool.communicate(timeout=200)[1]
    assert (tool.returncode, "http://" in rest) == (0, False)
    assert [node["op_type"] for node in report_in()["repro"]["nodes"]] == ["MaxPool"]


def test_one_model_is_fixed_for_the_browser_and_for_a_python_package():
    nodes = """pooled = MaxPool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(X)
        square = ReduceMean<axes=[0,1], keepdims=0>(pooled)\n turned = Transpose(square)\n Y = MatMul(turned, vector)"""
    model = bury(nodes, "1,3,7,7", "4", 1, vector=noise(4, seed=1))
    result = reduce(model, ep=None, targets=[f"webgpu@{WEB}", "cpu"], fix=True)
    assert [each.faults[0].operators for each in result.targets.values()] == [["MaxPool"], ["Transpose", "MatMul"]]
    assert cli("check", result.fixed, "--target", f"webgpu@{WEB}", "--target", "cpu").returncode == 0


def test_the_detour_keeps_one_node_off_a_provider_that_chooses_twice(monkeypatch):
    monkeypatch.setattr("bisect_ort.remedy.repair_search.REWRITES", [])
    result = reduce(web_pool(1), runtime=WEB, ep="webgpu", fix=True, no_known_faults=True)
    assert "1 node now runs on the CPU provider" in result.summary
