"""`capture` and `--test`."""

import runpy
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

import build_samples
from bisect_ort import RuntimeUnusableError
from bisect_ort.commands.capture.program import HOOK
from bisect_ort.runtime.kinds import WORKER
from build_samples import noise, parse
from helpers import SAMPLES, START, bad_gather, capture, cli, endless_loop, healthy, reduce, report_in, save


@pytest.mark.slow
def test_a_third_run_that_fails_leads_to_a_repro():
    save(bad_gather())
    done, arguments = capture("""options = ort.SessionOptions()
options.add_session_config_entry("session.disable_prepacking", "1")
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
session = ort.InferenceSession("model.onnx", options, providers=CPU)
for value in (0, 1, 9, 2):
    session.run(None, {"input": np.full(4, value, np.float32)})""")
    assert done.returncode == 0
    assert "Run 3 of a session failed" in done.stdout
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
    assert done.returncode == 0
    assert "Run 1 of a session never returned" in done.stdout
    assert cli(*arguments, "--out", "out", "--no-diagnose").returncode == 0
    assert report_in()["failure"]["kind"] == "crash"


def test_a_failed_creation_that_the_program_survives():
    save(build_samples.relu_clip(1))
    done, _ = capture(
        "import os\ntry: ort.InferenceSession('model.onnx', providers=CPU)\nexcept Exception: os.remove('model.onnx')"
    )
    assert done.returncode == 0
    assert "The creation of a session failed" in done.stdout
    assert Path("saved/model.onnx").read_bytes() == build_samples.relu_clip(1).SerializeToString()


def test_a_healthy_program_runs_as_usual_and_leaves_nothing():
    save(healthy())
    done, _ = capture(
        "session = ort.InferenceSession('model.onnx', providers=CPU)\n"
        "print(session.run(None, input_feed={'input': np.ones((4, 8), 'f')})[0].shape)"
    )
    assert done.returncode == 1
    assert done.stdout.startswith("(4, 8)\nNothing was captured")
    assert not Path("saved").exists()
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
    assert done.returncode == 0
    assert "temporary.onnx and 13 runs" in done.stdout
    assert cli(*arguments, "--out", "out", "--no-diagnose").returncode == 0
    assert [node["op_type"] for node in report_in()["repro"]["nodes"]] == ["Transpose", "MatMul"]


def test_the_provider_in_use_is_recorded_and_an_asynchronous_run_too():
    save(bad_gather(0))
    done, arguments = capture("""import threading
options = ort.SessionOptions()
options.intra_op_num_threads = 2
session = ort.InferenceSession("model.onnx", options, providers=[("CUDAExecutionProvider", {"device_id": 1}), *CPU])
ended, feeds = threading.Event(), {"input": np.full(4, 9, np.float32)}
session.run_async(None, feeds, lambda results, data, error: (print(data, bool(error)), ended.set()), "told")
ended.wait()""")
    assert "told True" in done.stdout
    assert "Run 1 of a session failed" in done.stdout
    assert arguments[1:] == ["--inputs", "saved", "--ep", "cpu"]


@pytest.mark.parametrize(
    "giving",
    [
        "options.add_external_initializers(['table'], [value := ort.OrtValue.ortvalue_from_numpy(table)])",
        "options.add_external_initializers_from_files_in_memory(['sub/weights'], [data], [len(data)])",
        "options.add_session_config_entry('session.model_external_initializers_file_folder_path', 'elsewhere')",
    ],
    ids=["arrays", "buffers", "folder"],
)
def test_the_weights_of_a_model_from_memory_are_saved(giving):
    table = noise(500)
    model = parse("g (int64[1] X) => (float[1] Y) { Y = Gather(table, X) }", table=table)
    Path("elsewhere/sub").mkdir(parents=True)
    save(model, "elsewhere/model.onnx", save_as_external_data=True, location="sub/weights")
    done, arguments = capture(f"""options = ort.SessionOptions()
data = open("elsewhere/sub/weights", "rb").read()
table = np.frombuffer(data, "f").copy()
{giving}
ort.InferenceSession(open("elsewhere/model.onnx", "rb").read(), options, providers=CPU).run(None, {{"X": [999]}})""")
    assert "Run 1 of a session failed" in done.stdout
    assert "--session-config" not in arguments
    (saved,) = onnx.load("saved/model.onnx").graph.initializer
    assert (onnx.numpy_helper.to_array(saved) == table).all()


@pytest.mark.slow
def test_ctrl_c_captures_a_hang():
    """The signal is raised inside the process, since Windows can send Ctrl-C only to a whole console."""
    save(endless_loop())
    Path("app.py").write_text(
        START + "ort.InferenceSession('model.onnx', providers=CPU).run(None, {'input': np.ones(2, 'f')})"
    )
    press_ctrl_c = """import glob, signal, threading, time
from bisect_ort.cli.app import main
def press():
    while not glob.glob("saved/.sessions/*/busy-1"): time.sleep(0.05)
    signal.raise_signal(signal.SIGINT)
threading.Thread(target=press, daemon=True).start()
main()"""
    command = [sys.executable, "-c", press_ctrl_c, "capture", "--out", "saved", "--", sys.executable, "app.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0
    assert "never returned: the program was interrupted" in done.stdout


def test_the_kept_runs_stay_within_the_disk_limit(monkeypatch):
    monkeypatch.setenv("BISECT_ORT_WORKER", str(WORKER))
    monkeypatch.syspath_prepend(HOOK)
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
