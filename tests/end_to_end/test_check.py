import json
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import psutil
import pytest
from onnx import numpy_helper

import build_samples
from build_samples import CRASH_INPUTS, noise, parse
from helpers import COMMAND, IS_RIG, bad_gather, cli, healthy, save, wait_until

QUICK = ("--ep", "cpu", "--no-diagnose", "--out", "out")


@pytest.fixture
def zoo():
    save(build_samples.division_crash(2), "zoo/crashes.onnx")
    np.savez("zoo/crashes.npz", **CRASH_INPUTS)
    save(healthy(), "zoo/healthy.onnx")
    save(build_samples.relu_clip(2), "zoo/raises.onnx")


def summary():
    return json.loads(Path("out/summary.json").read_text())


def statuses():
    return {Path(model["model"]).stem: model["status"] for model in summary()["models"]}


def assert_zoo_was_checked():
    assert statuses() == {"crashes": "failed", "healthy": "passed", "raises": "failed"}
    assert [path.parent.name for path in sorted(Path("out").glob("*/repro.zip"))] == ["crashes", "raises"]
    cases = ElementTree.parse("junit.xml").findall(".//testcase")
    assert [case.find("failure") is not None for case in cases] == [True, False, True]


@pytest.mark.slow
def test_a_zoo(zoo):
    done = cli("check", "zoo", *QUICK, "--junit", "junit.xml", GITHUB_STEP_SUMMARY="step.md")
    assert done.returncode == 1
    assert "3 models: 2 failed, 1 passed" in done.stdout
    progress = [line for line in done.stderr.splitlines() if line.startswith("[")]
    assert all(re.match(r"\[\d/3\] zoo/\S+\.onnx: ", line) for line in progress)
    assert any("zoo/raises.onnx: Hunting" in line for line in progress)
    assert_zoo_was_checked()
    assert (
        "| failed | zoo/raises.onnx | An error at session creation: Relu + Clip | raises/repro.zip |"
        in Path("step.md").read_text()
    )
    assert cli("check", "zoo", *QUICK).returncode == 2
    assert Path("out/raises/repro.zip").exists()


@pytest.mark.slow
def test_a_bad_file_stops_nothing_and_like_failures_are_grouped():
    Path("a.onnx").write_bytes(b"")
    save(build_samples.relu_clip(1), "b.onnx"), save(build_samples.relu_clip(2), "c.onnx")
    model = bad_gather()
    model.graph.node[9].name = "\n::error::x\x00]]><a> ##[error]"
    save(model, "d.onnx"), np.savez("d.npz", input=np.float32([9, 9, 9, 9]))
    done = cli("check", ".", *QUICK, "--junit", "junit.xml")
    assert done.returncode == 2
    assert statuses() == {"a": "error", "b": "failed", "c": "failed", "d": "failed"}
    assert [group["models"] for group in summary()["groups"]] == [["b.onnx", "c.onnx"], ["d.onnx"]]
    assert "::error::x" in ElementTree.parse("junit.xml").findall(".//failure")[2].text
    assert "\n::" not in done.stdout + done.stderr
    assert "##[" not in done.stdout + done.stderr


def test_expected_outputs_are_checked():
    for name, factor in (("right", -1), ("wrong", 1)):
        save(parse("g (float[3] x) => (float[3] y) { y = Neg(x) }"), f"{name}/model.onnx")
        Path(name, "test_data_set_0").mkdir()
        for file, array in (("input_0.pb", noise(3)), ("output_0.pb", factor * noise(3))):
            Path(name, "test_data_set_0", file).write_bytes(numpy_helper.from_array(array).SerializeToString())
    done = cli("check", "right", "wrong", *QUICK)
    assert [model["status"] for model in summary()["models"]] == ["passed", "failed"]
    assert done.returncode == 1
    assert "Differs from its test data" in done.stdout


@pytest.mark.slow
def test_a_baseline_excuses_known_failures_and_reports_fixed_ones():
    save(build_samples.relu_clip(1), "a.onnx"), save(build_samples.relu_clip(1), "b.onnx")
    arguments = ("check", "a.onnx", "b.onnx", *QUICK, "--overwrite", "--baseline", "known.json")
    assert cli(*arguments, "--update-baseline").returncode == 0
    Path("known.json").write_bytes(b"\xef\xbb\xbf" + Path("known.json").read_bytes().replace(b"\n", b"\r\n"))
    save(healthy(), "b.onnx")
    done = cli(*arguments)
    assert (done.returncode, statuses(), summary()["fixed"]) == (0, {"a": "known", "b": "passed"}, ["b.onnx"])
    save(build_samples.skip_layer_norm_rank(1), "a.onnx")
    assert cli(*arguments).returncode == 1
    assert statuses()["a"] == "failed"


def test_a_spent_budget_is_no_success(zoo):
    done = cli("check", "zoo/raises.onnx", "zoo/healthy.onnx", *QUICK, "--max-time", "0.1", "--jobs", "1")
    assert (done.returncode, statuses()) == (1, {"raises": "failed", "healthy": "skipped"})
    assert Path("out/raises/repro.zip").exists()


@pytest.mark.skipif(IS_RIG, reason="Dask's scheduler does not start under Wine")
@pytest.mark.slow
def test_a_dask_cluster_that_loses_a_worker(zoo, tmp_path):
    def start(*arguments):
        Path("elsewhere").mkdir(exist_ok=True)  # where the paths of the job mean nothing
        command = [
            sys.executable,
            "-m",
            *arguments,
            "--host",
            "127.0.0.1",
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
        ]
        return subprocess.Popen(command, cwd="elsewhere", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def sandboxes(worker):
        return psutil.Process(worker.pid).children(recursive=True)

    file = tmp_path / "scheduler.json"
    processes = [start("distributed.cli.dask_scheduler", "--port", "0", "--scheduler-file", str(file))]
    try:
        options = ("--scheduler-file", str(file), "--nthreads", "1", "--no-nanny", "--local-directory", "local")
        processes += [start("distributed.cli.dask_worker", *options) for _ in range(2)]
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        job = subprocess.Popen([*COMMAND, "check", "zoo", *QUICK, "--junit", "junit.xml", "--scheduler", address])
        processes.append(job)
        wait_until(lambda: any(Path("elsewhere").rglob("journal.jsonl")))
        busy = max(processes[1:3], key=lambda worker: len(sandboxes(worker)))
        busy.kill()
        assert job.wait(200) == 1
        assert_zoo_was_checked()
        survivor = next(worker for worker in processes[1:3] if worker is not busy)
        if sys.platform == "linux":
            loaded = Path(f"/proc/{survivor.pid}/maps").read_text()
            assert "onnx_cpp2py" in loaded
            assert "onnxruntime" not in loaded
    finally:
        for process in processes:
            process.kill()
            process.wait()
