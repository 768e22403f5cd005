"""One model on several targets. They differ in their settings, so that one runtime gives each a fault of its own."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from bisect_ort import BadInputError, RuntimeUnusableError
from build_samples import bury, noise
from helpers import (
    DIV_MUL,
    RELU_CLIP,
    SAMPLES,
    cli,
    div_mul,
    healthy,
    on_release,
    page_text,
    reduce,
    relu_clip_nodes,
    report_in,
    save,
)

pytestmark = pytest.mark.slow
TABLES = """[tool.bisect-ort.targets.plain]
ep = "cpu"
optimization-level = "disable"
[tool.bisect-ort.targets.clipping]
ep = "cpu"
disabled-optimizers = ["DivMulFusion"]
[tool.bisect-ort.targets.dividing]
ep = "cpu"
disabled-optimizers = ["FuseReluClip"]
"""


def two_faults(path="model.onnx"):
    Path("pyproject.toml").write_text(TABLES)
    return save(bury(relu_clip_nodes("X", "mid") + div_mul("mid"), "4,8", "4,8", 2, **DIV_MUL, **RELU_CLIP), path)


@on_release("1.32.0")
def test_each_target_gets_its_own_repro_and_all_get_one_fixed_model():
    done = cli(two_faults(), "--out", "out")
    assert (done.returncode, done.stdout.splitlines()[0]) == (
        0,
        "The model fails on 2 of 3 targets: clipping and dividing.",
    )
    rows = {row["name"]: [fault["operators"] for fault in row["faults"]] for row in report_in()["targets"]}
    assert rows == {"plain": [], "clipping": [["Relu", "Clip"]], "dividing": [["Cast", "Div", "Mul"]]}
    assert cli("model.onnx", "--out", "out").returncode == 2  # the results are not replaced unasked

    done = cli("model.onnx", "--out", "out", "--resume", "--fix")
    assert (done.returncode, "passes on all 3 targets" in done.stdout) == (0, True)
    assert [change["target"] for change in report_in()["fix"]["changes"]] == [None, "dividing"]
    assert "dividing CPU, 1.32.0 (onnxruntime-1.32.0) fails passes" in page_text()
    assert cli("check", "out/fixed/model.onnx").stdout.startswith("1 model on 3 targets: 3 passed")

    assert cli(save(healthy()), "--out", "out", "--overwrite", "--target", "plain", "--target", "cpu").returncode == 1
    assert sorted(path.name for path in Path("out").glob("[!.]*")) == ["cpu", "plain", "report.html", "report.json"]


@on_release("1.32.0")
def test_a_baseline_and_junit_tell_the_targets_apart():
    two_faults("models/a.onnx"), save(healthy(), "models/b.onnx")
    flags = ("check", "models", "--baseline", "known.json", "--overwrite", "--no-diagnose")
    assert cli(*flags, "--target", "clipping", "--update-baseline").returncode == 0
    assert [each["target"] for each in json.loads(Path("known.json").read_text())["failures"]] == ["clipping"]
    done = cli(*flags, "--junit", "junit.xml")
    assert done.returncode == 1
    assert [line.split() for line in done.stdout.splitlines()[2:5]] == [
        ["Model", "plain", "clipping", "dividing"],
        ["models/a.onnx", "passed", "known", "failed"],
        ["models/b.onnx", "passed", "passed", "passed"],
    ]
    cases = ElementTree.parse("junit.xml").iter("testcase")
    assert [(each.get("classname"), each.get("name")) for each in cases if each.find("failure") is not None] == [
        ("bisect-ort.dividing", "models/a.onnx")
    ]
    assert Path("bisect-ort-check/a/dividing/repro.zip").exists()


@on_release("1.32.0")
def test_the_results_of_two_models_are_never_mixed():
    assert cli(two_faults(), "--out", "out").returncode == 0
    for chosen in (["--target", "plain", "--target", "cpu"], []):
        done = cli(save(healthy(), "other.onnx"), "--out", "out", "--resume", *chosen)
        assert (done.returncode, "Cannot resume" in done.stderr, report_in()["model"]) == (2, True, "model.onnx")
    assert cli("other.onnx", "--out", "out", "--overwrite", "--max-time", "0.05s").returncode == 4
    assert not list(Path("out").rglob("repro.zip"))


@on_release("1.32.0")
def test_a_cluster_brings_back_the_results_of_each_target():
    from distributed import LocalCluster

    with LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        done = cli("check", two_faults("a.onnx"), "--fix", "--scheduler", cluster.scheduler_address, "--out", "out")
    assert done.stdout.startswith("1 model on 3 targets: 1 passed, 2 failed")
    assert all(
        Path("out/a", name).exists() for name in ("clipping/repro.zip", "dividing/repro.zip", "fixed/model.onnx")
    )
    assert f"Repaired: {Path('out/a/fixed/model.onnx').absolute()}" in done.stdout


def test_a_conversion_is_restored_for_all_targets():
    targets = {"a": {"ep": "cpu"}, "b": {"ep": "cpu", "optimization_level": "basic"}}
    folder = SAMPLES / "conversion"
    result = reduce(folder / "int8.onnx", original=folder / "original.onnx", ep=None, targets=targets, fix=True)
    assert (bool(result.fixed), result.summary.count("is close to the original")) == (True, 2)


def test_a_target_that_cannot_be_used_is_named_before_any_work():
    with pytest.raises(RuntimeUnusableError, match="Target qnn: "):
        reduce(healthy(), ep=None, targets=["cpu", "qnn"])
    assert not Path("out").exists()
    done = cli("check", save(healthy()), "--target", "cpu", "--target", "qnn")
    assert (done.returncode, done.stdout.splitlines()[0]) == (3, "1 model on 2 targets: 1 passed, 1 error")


def test_bad_inputs_cost_no_earlier_result():
    targets = {"a": {"ep": "cpu"}, "b": {"ep": "cpu", "optimization_level": "basic"}}
    result = reduce(healthy(), ep=None, targets=targets)
    assert (result.status, [each.status for each in result.targets.values()]) == ("passes", ["passes", "passes"])
    with pytest.raises(BadInputError):
        reduce(healthy(), ep=None, targets=targets, inputs={"wrong": noise(2)}, overwrite=True)
    assert len(report_in()["targets"]) == 2
