"""`capture` and `--test`."""

import os
import re
import runpy
import shlex
import sys
from pathlib import Path

import onnx
import pytest

import build_samples
from bisect_ort import RuntimeUnusableError
from bisect_ort.commands.capture.program import HOOK
from bisect_ort.runtime.pool import WORKER
from build_samples import noise, parse
from helpers import SAMPLES, bad_gather, cli, healthy, reduce, report_in, save

START = "import numpy as np, onnxruntime as ort\nCPU = ['CPUExecutionProvider']\n"


def capture(program, *flags):
    Path("app.py").write_text(START + program)
    done = cli("capture", "--out", "saved", *flags, "--", sys.executable, "app.py")
    command = re.search(r"(?m)^  bisect-ort (.*)", done.stdout)
    return done, shlex.split(command[1], posix=os.name != "nt") if command else []


@pytest.mark.slow
def test_a_third_run_that_fails_leads_to_a_repro():
    save(bad_gather())
    done, arguments = capture("""options = ort.SessionOptions()
options.add_session_config_entry("session.disable_prepacking", "1")
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
session = ort.InferenceSession("model.onnx", options, providers=CPU)
for value in (0, 1, 9, 2):
    session.run(None, {"input": np.full(4, value, np.float32)})""")
    assert done.returncode == 0 and "Run 3 of a session failed" in done.stdout
    assert len(list(Path("saved").glob("test_data_set_*"))) == 3
    assert cli(*arguments, "--out", "out").returncode == 0
    report = report_in()
    assert ([node["op_type"] for node in report["repro"]["nodes"]], report["repro"]["runs"]) == (["Gather"], 1)
    assert (report["target"]["optimization_level"], report["target"]["session_config"]) == (
        "basic",
        {"session.disable_prepacking": "1"},
    )


@pytest.mark.slow
def test_a_crash_under_io_binding_with_a_model_from_memory():
    save(build_samples.division_crash(1))
    done, arguments = capture("""session = ort.InferenceSession(open("model.onnx", "rb").read(), providers=CPU)
binding = session.io_binding()
binding.bind_cpu_input("input", np.float32([8, 9, -2.0**31]))
binding.bind_output("output")
session.run_with_iobinding(binding)""")
    assert done.returncode == 0 and "Run 1 of a session never returned" in done.stdout
    assert (
        cli(*arguments, "--out", "out", "--no-diagnose").returncode == 0 and report_in()["failure"]["kind"] == "crash"
    )


def test_a_failed_creation_that_the_program_survives():
    save(build_samples.relu_clip(1))
    done, _ = capture(
        "import os\ntry: ort.InferenceSession('model.onnx', providers=CPU)\nexcept Exception: os.remove('model.onnx')"
    )
    assert done.returncode == 0 and "The creation of a session failed" in done.stdout
    assert Path("saved/model.onnx").read_bytes() == build_samples.relu_clip(1).SerializeToString()


def test_a_healthy_program_runs_as_usual_and_leaves_nothing():
    save(healthy())
    done, _ = capture(
        "session = ort.InferenceSession('model.onnx', providers=CPU)\n"
        "print(session.run(None, input_feed={'input': np.ones((4, 8), 'f')})[0].shape)"
    )
    assert (
        done.returncode == 1 and done.stdout.startswith("(4, 8)\nNothing was captured") and not Path("saved").exists()
    )
    assert "capture --every-session" in done.stdout


@pytest.mark.slow
def test_every_session_saves_a_wrong_result_with_its_first_and_last_runs_and_each_shape():
    model = parse("g (float[4,N] X) => (float[N] Y) { t = Transpose(X)\n Y = MatMul(t, v) }", v=noise(4))
    save(model, "temporary.onnx")
    program = """import os
session = ort.InferenceSession("temporary.onnx", providers=CPU)
for number in range(1, 31):
    session.run(None, {"X": np.arange(4 * (7 if number == 15 else 6), dtype="f").reshape(4, -1) + number})
del session
os.remove("temporary.onnx")"""
    done, arguments = capture(program, "--every-session")
    runs = [onnx.load_tensor(f"saved/test_data_set_{number}/input_0.pb") for number in range(13)]
    assert [onnx.numpy_helper.to_array(run)[0, 0] for run in runs] == [1, 2, 3, 4, 15, *range(23, 31)]
    assert done.returncode == 0 and "temporary.onnx and 13 runs" in done.stdout
    assert cli(*arguments, "--out", "out", "--no-diagnose").returncode == 0
    assert [node["op_type"] for node in report_in()["repro"]["nodes"]] == ["Transpose", "MatMul"]


def test_the_kept_runs_stay_within_the_disk_limit(monkeypatch):
    monkeypatch.setenv("BISECT_ORT_WORKER", str(WORKER))
    hook = runpy.run_path(str(HOOK / "bisect_ort_watch.py"))
    kept = hook["KeptRuns"]()
    for number in range(1, 100):
        kept.add(number, str(number % 50), hook["MOST_BYTES"] // 6)
    assert list(kept.sizes) == [1, 2, 3, 4, 5, 99]
    kept.add(100, "huge", 2 * hook["MOST_BYTES"])
    assert list(kept.sizes) == [100]


@pytest.mark.slow
def test_the_users_command_takes_the_place_of_the_worker():
    Path("my runner.py").write_text(
        START
        + """import pathlib, sys
assert list(pathlib.Path(sys.argv[2]).glob("input_*.pb")) and sys.argv[3] == "$HOME;x"
ort.InferenceSession(sys.argv[1], providers=CPU)"""
    )
    result = reduce(
        build_samples.relu_clip(0), test=f'"{sys.executable}" "my runner.py" {{model}} {{data}} $HOME;x', max_trials=12
    )
    assert (result.faults[0].stage, result.faults[0].operators) == ("create", ["Relu", "Clip"])


def test_a_command_that_fails_on_any_model_is_refused():
    with pytest.raises(RuntimeUnusableError, match="fails even on a known-good model"):
        reduce(SAMPLES / "relu_clip.onnx", test=[sys.executable, "-c", "raise SystemExit(7)"])
