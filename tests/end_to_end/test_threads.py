"""--threads. The double fails when runs overlap; test_directml.py has the real thing."""

import re
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import build_samples
from bisect_ort import BadInputError
from bisect_ort.runtime import worker
from build_samples import bury, parse
from helpers import (
    RELU_CLIP,
    capture,
    cli,
    healthy,
    reduce,
    relu_clip_nodes,
    report_in,
    run_attachment,
    save,
    with_cosh,
)

ONE, SEVERAL = "in one session", "in a session for each thread"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("does", "when", "where", "is_a_bug"),
    [
        ("run-add-fail", "overlap", f"{ONE} and {SEVERAL}", True),
        ("wrong", "overlap", f"{ONE} and {SEVERAL}", True),
        ("run-add-fail", "overlap_in_session", f"{ONE}, but not {SEVERAL}", False),
    ],
)
def test_a_race_gets_a_repro_with_threads_and_a_lock(gpu_double, does, when, where, is_a_bug):
    gpu_double(ops=["Cosh"], does=does, when=when)
    path = save(with_cosh(1))
    result = reduce(path, ep="dml", threads=2)
    report = report_in()
    assert (result.faults[0].operators, report["diagnosis"]["blame"]) == (["Cosh"], "concurrency")
    assert f"fails {where}, and passes with one lock" in result.faults[0].cause
    assert "allows one run at a time" in result.faults[0].cause
    assert (report["diagnosis"]["report_to"] is not None) == is_a_bug
    assert (report["threads"], report["workaround"]["has_lock"], report["signature"]["words"]) == (2, True, ["threads"])
    assert run_attachment()[0] == 1
    script = Path("out/repro/repro.py")
    script.write_text(script.read_text().replace("HAS_LOCK = False", "HAS_LOCK = True"))
    assert subprocess.run([sys.executable, script], capture_output=True).returncode == 0
    assert "Still fails the same way" in cli("replay", "out/repro.zip").stdout
    assert cli("replay", "out/repro.zip", "--threads", 1).returncode == 0

    scope = {"model_path": path}
    code = re.search(r"(?s) +import threading.*?return session.run.*?\n", result.summary)[0]
    exec(textwrap.dedent(code).replace("Dml", "CPU"), scope)
    assert scope["run"]({"input": np.zeros((4, 8), np.float32)})[0].shape == (4, 8)


@pytest.mark.slow
def test_a_failure_that_a_lock_does_not_cure_is_not_blamed_on_concurrency(gpu_double):
    gpu_double(ops=["Cosh"], does="run-add-fail", when="other_thread")
    result = reduce(with_cosh(0), ep="dml", threads=2, fix=True)
    assert (report_in()["diagnosis"]["blame"], result.faults[0].workaround, result.fixed) == ("unknown", None, None)


@pytest.mark.slow
def test_the_fixed_model_is_the_one_that_is_run_from_threads(gpu_double):
    gpu_double(ops=["Cosh"], does="run-add-fail", when="overlap")
    model = bury(relu_clip_nodes("X", "clipped") + "Y = Cosh(clipped)", "4,8", "4,8", 0, **RELU_CLIP)
    result = reduce(model, ep="dml", threads=2, fix=True)
    assert result.fixed
    assert [fault.operators for fault in result.faults] == [["Relu", "Clip"], ["Cosh"]]
    assert "with lock:" in result.summary


def test_a_pass_says_that_threads_were_tried_even_if_the_model_is_random():
    model = parse("g (float[64] X) => (float[64] Y) { noise = RandomUniformLike(X)\n Y = Add(X, noise) }")
    result = reduce(model, threads=3)
    assert not result.failed
    assert "from 3 threads too" in result.coverage


@pytest.mark.slow
def test_threads_that_were_not_tried_are_unfinished_work():
    failing = reduce(build_samples.relu_clip(0), threads=2, diagnose=False)
    assert [each.work for each in failing.unfinished] == ["threads"]
    trials = reduce(healthy(0), out="plain").trials
    assert reduce(healthy(0), threads=2, max_trials=trials + 2, out="limited").status == "inconclusive"


@pytest.mark.slow
@pytest.mark.parametrize(("ep", "threads", "is_named"), [("dml", 1, True), ("dml", 2, False), ("cpu", 1, False)])
def test_a_pass_names_threads_on_a_provider_that_minds_them(gpu_double, ep, threads, is_named):
    gpu_double(ops=["Cosh"], does="wrong")
    assert ("try --threads 2" in reduce(healthy(0), ep=ep, threads=threads).summary) == is_named


@pytest.mark.parametrize("settings", [{"threads": 0}, {"threads": 33}, {"threads": 2, "split": True}])
def test_threads_that_cannot_be_run_are_refused(settings):
    with pytest.raises(BadInputError, match="--threads"):
        reduce(healthy(0), **settings)


@pytest.mark.parametrize(
    ("got", "want", "is_like"),
    [
        ([100.5, 0.5], [100.0, 0.0], True),
        ([100.0, 2.0], [100.0, 0.0], False),
        ([np.nan, np.inf], [np.nan, np.inf], True),
        ([np.nan, 1.0], [1.0, 1.0], False),
        ([5.0, np.inf], [1.0, np.inf], False),
        ([1001], [1000], False),
        ([1.0], [1.0, 1.0], False),
    ],
)
def test_a_result_beside_other_runs_may_differ_only_by_rounding(got, want, is_like):
    assert worker.is_like([np.array(got)], [np.array(want)]) == is_like


@pytest.mark.parametrize(
    ("guard", "flags"), [("contextlib.nullcontext()", ["--threads", "2"]), ("threading.Lock()", [])]
)
def test_capture_adds_the_flag_only_if_runs_overlap(guard, flags):
    save(healthy(1))
    _, arguments = capture(
        f"""import contextlib, threading
sessions, guard = [ort.InferenceSession("model.onnx", providers=CPU) for _ in range(2)], {guard}
def work(session):
    for _ in range(100):
        with guard:
            session.run(None, {{"input": np.ones((4, 8), "f")}})
threads = [threading.Thread(target=work, args=[each]) for each in sessions]
[each.start() for each in threads], [each.join() for each in threads]""",
        "--every-session",
    )
    assert arguments[arguments.index("cpu") + 1 :] == flags
