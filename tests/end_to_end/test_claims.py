"""What the tool and its scripts say has been tested."""

import os
import runpy
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import build_samples
from bisect_ort import BisectError
from bisect_ort.graph.anonymize import remaining_values
from bisect_ort.runtime import pool
from build_samples import bury, noise, parse
from helpers import RELU_CLIP, SAMPLES, bad_gather, posix_only, reduce, relu_clip_nodes, report_in, save
from in_process import case_of


def run_script():
    done = subprocess.run([sys.executable, "out/repro/repro.py"], capture_output=True, timeout=120)
    return done.returncode, (done.stdout + done.stderr).decode()


@pytest.mark.slow
def test_the_script_tells_its_failure_from_another_from_a_pass_and_from_its_own_trouble():
    model = bad_gather(0)
    model.graph.node[3].name = "\x1b[2J\n::error::x ##vso[task]"
    reduce(model, inputs={"input": np.float32([9, 9, 9, 9])}, diagnose=False)
    code, output = run_script()
    assert code == 1
    assert "out of data bounds" in output
    assert "\x1b" not in output
    assert "\n::" not in output
    assert "##vso" not in output

    for nodes, expected in (("Y = Reshape(index, index)", 4), ("Y = Neg(index)", 0)):
        save(parse(f"g (int64[N] index) => (int64[?] Y) {{ {nodes} }}"), "out/repro/model.onnx")
        np.savez("out/repro/inputs_0.npz", **{"0": np.int64([9])})
        assert run_script()[0] == expected
    for name in ("inputs_0.npz", "model.onnx"):
        shutil.move(f"out/repro/{name}", name)
        assert run_script()[0] == 2
        shutil.move(name, f"out/repro/{name}")


@pytest.mark.slow
def test_the_script_of_a_crash_does_not_take_an_error_for_it():
    reduce(build_samples.division_crash(0), inputs=build_samples.CRASH_INPUTS, diagnose=False)
    assert run_script()[0] == 1
    Path("out/repro/model.onnx").write_bytes(b"no model")
    assert run_script()[0] == 4
    Path("out/repro/inputs_0.npz").unlink()
    assert run_script()[0] == 2


def test_the_script_judges_a_wrong_result_in_bfloat16():
    text = """g (float[4,6] X) => (bfloat16[6] Y) {
        flipped = Transpose(X)\n product = MatMul(flipped, vector)\n Y = Cast<to=16>(product) }"""
    model = parse(text, vector=noise(4, seed=1))
    result = reduce(model, inputs={"X": noise(4, 6)}, rtol=0.1, max_trials=1, diagnose=False)
    assert "Cast" in result.faults[0].operators
    assert run_script()[0] == 1
    model.graph.output.append(onnx.ValueInfoProto(name="flipped"))  # which blocks the faulty fusion
    save(model, "out/repro/model.onnx")
    assert run_script()[0] == 0


def test_small_integer_data_is_replaced_or_listed():
    model = parse("g (float[1] X) => (float[4] Y) { Y = Gather(X, rows) }", rows=np.int64([777001, 2, 3, 777004]))
    assert remaining_values(case_of(model, X=np.zeros(1, "f")), in_detail=True) == (
        ["weight rows (all 4 elements)"],
        [],
    )
    result = reduce(model, anonymize=True, diagnose=False)
    with zipfile.ZipFile("out/repro.zip") as archive:
        assert np.int64(777001).tobytes() not in archive.read("repro/model.onnx")
    assert "None of the original" in result.summary


def test_sizes_that_stay_are_admitted():
    model = parse("g (float[4] X) => (float[?] Y) { Y = Reshape(X, size) }", size=np.int64([5]))
    assert (
        "The only original values in the repro are sizes and axes"
        in reduce(model, anonymize=True, diagnose=False).summary
    )


def test_split_passes_bfloat16_between_stages_beside_a_string_input():
    text = f"""g (float[4] X, string[1] S) => (float[4] Y, string[1] T) {{ T = Identity(S)
        early = Cast<to=16>(X)\n {relu_clip_nodes("X", "A")} narrow = Cast<to=16>(A)
        both = Concat<axis=0>(early, narrow)\n wide = Cast<to=1>(both)\n Y = Slice(wide, start, end) }}"""
    reduce(parse(text, start=np.int64([2]), end=np.int64([6]), **RELU_CLIP), split=True, diagnose=False)
    assert report_in()["split"]["is_verified"], report_in()["split"]
    feeds = {"X": np.float32([9, -1, 3, 4]), "S": np.array(["a"], object)}
    assert runpy.run_path("out/split/run_stages.py")["Stages"]().run(["Y"], feeds)[0].tolist() == [3, 4, 1.5, 0.25]


def test_split_says_that_a_limit_ended_it():
    model = bury(relu_clip_nodes("X", "A") + relu_clip_nodes("A", "Y"), "4", "4", 0, **RELU_CLIP)
    summary = reduce(model, split=True, diagnose=False, max_trials=14).summary
    assert "not known whether splitting helps" in summary
    assert "did not help" not in summary


@pytest.mark.slow
def test_split_is_verified_as_often_as_a_flaky_failure_needs(gpu_double):
    state = gpu_double(ops=["Cosh"], does="run-add-fail", rate=0.5)
    reduce(bury("Y = Cosh(X)", "4", "4", 0), ep="dml", split=True, diagnose=False, tries=5)
    assert report_in()["split"]["is_verified"]
    assert report_in()["phases"]["split"]["trials"] == 5
    assert (state / "failures").exists()


@posix_only
def test_a_worker_that_dies_on_a_full_disk_is_no_broken_runtime(monkeypatch):
    Path("python").write_text("#!/bin/sh\necho 'OSError: [Errno 28] No space left on device'; exit 1\n")
    os.chmod("python", 0o755)  # noqa: PTH101
    monkeypatch.setattr(pool.shutil, "disk_usage", lambda path: SimpleNamespace(free=0))
    with pytest.raises(BisectError, match="is full") as raised:
        reduce(SAMPLES / "relu_clip.onnx", python="./python")
    assert raised.value.exit_code == 4
