"""Trials and models that run at the same time."""

import functools
import json
import signal
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import build_samples
import helpers
from bisect_ort.commands.check import job
from bisect_ort.progress import Listener
from bisect_ort.runtime import pool
from bisect_ort.runtime.pacing import Pacer
from bisect_ort.settings.pyproject import SettingsFile
from bisect_ort.trials import ahead, lanes
from bisect_ort.trials.journal import intact_records
from bisect_ort.trials.processes import DeviceRunner
from helpers import COMMAND, SAMPLES, endless_loop, healthy, on_release, posix_only, reduce, save, wait_until, with_cosh


def journal_of(folder):
    """Without what is measured: times and memory."""
    records = list(intact_records(Path(folder, "journal.jsonl").read_bytes()))[1:]
    measured = {"seconds": 0, "peak_memory": 0, "fastest_run": 0, "run_seconds": 0}
    return json.dumps([(record["key"], record["value"] | measured) for record in records]).replace(folder, "")


@pytest.fixture
def collected(monkeypatch):
    """The runs that were started ahead and then used. Every large trial may run ahead, however quick."""
    used, collect = [], lanes.Lanes.collect
    monkeypatch.setattr(ahead, "WORTH_ANOTHER_WORKER_SECONDS", 0)

    def noting(self, key, seconds):
        if run := collect(self, key, seconds):
            used.append(key[-1])
        return run

    monkeypatch.setattr(lanes.Lanes, "collect", noting)
    return used


def check(*models, **flags):
    return job.check(models, SettingsFile(), {"ep": "cpu", "out": "out", **flags}, job.Outputs(), None, Listener())


@on_release("1.32.0")
@pytest.mark.slow
@pytest.mark.parametrize("sample", ["division_crash", "wrong_matvec"])
def test_the_result_and_the_journal_are_the_same_for_any_jobs(collected, sample):
    model = getattr(build_samples, sample)(60)
    reduce = functools.partial(helpers.reduce, inputs=build_samples.CRASH_INPUTS if "crash" in sample else None)
    alone = reduce(model, jobs=1, out="one_job")
    assert not collected
    together = reduce(model, jobs=3, out="three_jobs")
    if "crash" in sample:  # a wrong result is located in packs, with no large trial to run ahead
        assert any("level='all'" in key for key in collected)
    assert any("level='disable'" in key for key in collected)
    assert together.trials == alone.trials
    assert journal_of("three_jobs") == journal_of("one_job")
    assert Path("three_jobs/repro/model.onnx").read_bytes() == Path("one_job/repro/model.onnx").read_bytes()


@pytest.mark.slow
def test_only_the_reference_runs_beside_a_gpu(collected, gpu_double):
    gpu_double(ops=["Cosh"], does="wrong")
    assert helpers.reduce(with_cosh(30), ep="dml", jobs=3, diagnose=False).faults[0].operators == ["Cosh"]
    assert collected
    assert not any("Dml" in key for key in collected)


def test_check_starts_its_workers_once_and_runs_models_at_once(monkeypatch):
    threads, start = [], pool.Worker.__init__
    monkeypatch.setattr(
        pool.Worker, "__init__", lambda *given: (threads.append(threading.get_ident()), start(*given))[1]
    )
    code, table = check(*(save(healthy(number), f"{number}.onnx") for number in range(8)), jobs=2)
    assert code == 0
    assert "8 passed" in table
    assert len(threads) == 4
    assert len(set(threads)) == 2


@pytest.mark.slow
def test_check_blames_no_model_for_the_one_before_it(gpu_double):
    gpu_double(ops=["Cosh"], does="run-mul-invalid", when="second_run", rate=0, decoy=True)
    code, table = check(*(save(healthy(number), f"{number}.onnx") for number in (1, 2)), ep="dml", jobs=1, tries=1)
    assert code == 0, table


@pytest.mark.slow
def test_a_gpu_that_another_loses_again_just_after_its_recovery_is_not_called_unusable(gpu_double, monkeypatch):
    state, await_recovery = gpu_double(ops=["Cosh"], does="device-lost-run"), DeviceRunner._await_recovery

    def lose():
        time.sleep(0.05)  # the clock of Windows has coarse steps
        (state / "down").write_text("1")
        Pacer(Listener()).note_loss()

    def recover_and_lose_once_more(runner, target):
        await_recovery(runner, target)
        monkeypatch.setattr(DeviceRunner, "_await_recovery", await_recovery)
        lose()

    lose()
    monkeypatch.setattr(DeviceRunner, "_await_recovery", recover_and_lose_once_more)
    assert reduce(healthy(0), ep="dml").status == "passes"


@pytest.mark.slow
def test_check_blames_no_model_for_the_gpu_that_another_lost(gpu_double):
    gpu_double(ops=["Cosh"], does="device-lost-run", down_for=1)
    models = [save(with_cosh(0), "0.onnx"), *(save(healthy(number), f"{number}.onnx") for number in range(1, 5))]
    assert "1 failed, 4 passed" in check(*models, ep="dml", jobs=2, diagnose=False)[1]


@pytest.mark.slow
def test_two_models_that_each_fit_the_memory_limit_both_pass():
    text = "g (float[1] X) => (float Y) { wide = Expand(X, size)\n bent = Sin(wide)\n Y = ReduceMax<keepdims=0>(bent) }"
    models = [save(build_samples.parse(text, size=np.int64([40_000_000 + n])), f"{n}.onnx") for n in (0, 1)]
    code, table = check(*models, jobs=2, memory_limit="600MB", tries=1)
    assert code == 0, table


@posix_only
@on_release("1.32.0")
@pytest.mark.slow
def test_ctrl_c_ends_every_model_of_a_check():
    models = [save(endless_loop(), f"{name}.onnx") for name in "ab"]
    process = subprocess.Popen(
        [*COMMAND, "check", *models, SAMPLES / "relu_clip.onnx", "--ep=cpu", "--jobs=2", "--out=out"]
    )
    wait_until(lambda: len(list(Path("out").glob("*/journal.jsonl"))) == 2)
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130
    assert {model["status"] for model in json.loads(Path("out/summary.json").read_text())["models"]} == {"skipped"}
