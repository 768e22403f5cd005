"""Nothing is lost to Ctrl-C, a kill or a full disk."""

import errno
import os
import random
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

import build_samples
from bisect_ort import BadInputError, BisectError
from bisect_ort.report import publish
from bisect_ort.trials.journal import Journal, intact_records
from build_samples import noise
from helpers import (
    COMMAND,
    SAMPLES,
    cli,
    endless_loop,
    is_running,
    posix_only,
    reduce,
    report_in,
    repro_model,
    save,
    wait_until,
)

JOURNAL = Path("out/journal.jsonl")


def keys():
    return (
        [record["key"] for record in intact_records(JOURNAL.read_bytes()) if "key" in record]
        if JOURNAL.exists()
        else []
    )


def trials_by_phase(out):
    """How often the repro is repeated depends on how quick the machine is."""
    return {name: phase["trials"] for name, phase in report_in(out)["phases"].items() if name != "repeat"}


def start(*arguments):
    return subprocess.Popen(
        [*COMMAND, *map(str, arguments), "--out", "out"],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


@pytest.mark.slow
def test_kills_at_random_moments_repeat_no_trial_and_reach_the_same_repro():
    arguments, chance = [SAMPLES / "layer_norm_fusion.onnx", "--ep", "cpu", "--resume"], random.Random(0)
    reduce(arguments[0], out="undisturbed")
    for _ in range(3):
        wanted, process = len(keys()) + chance.randint(1, 40), start(*arguments)
        wait_until(lambda: len(keys()) >= wanted or process.poll() is not None)  # noqa: B023
        time.sleep(chance.random() / 50)
        workers = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        assert process.wait() != 0
        assert workers
        wait_until(lambda: not any(map(is_running, workers)), 20)  # noqa: B023
    assert cli(*arguments, "--out", "out").returncode == 0
    assert len(keys()) == len(set(keys()))
    assert trials_by_phase("out") == trials_by_phase("undisturbed")
    assert Path("out/repro.zip").read_bytes() == Path("undisturbed/repro.zip").read_bytes()
    assert not Path("out/.scratch").exists()


@posix_only
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_an_interrupt_in_a_hang_writes_the_best_repro_and_ends_the_workers(number):
    model = save(endless_loop(5))
    process = start(model, "--ep", "cpu", "--timeout", "0.5", "--reference", "none")
    wait_until(lambda: JOURNAL.exists() and JOURNAL.read_text().count('"hang"') >= 3)
    time.sleep(0.2)
    workers = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(number)
    assert process.wait(30) == 130
    assert workers
    assert not any(map(is_running, workers))
    assert report_in()["status"] == "interrupted"
    assert len(repro_model().graph.node) < 25
    assert not Path("out/.scratch").exists()


def test_resume_names_what_changed():
    reduce(build_samples.relu_clip(1), max_trials=4)
    for model, settings, complaint in (
        (build_samples.relu_clip(2), {}, "the model changed"),
        (
            build_samples.relu_clip(1),
            {"inputs": {"input": noise(4, 8)}, "timeout": 9},
            "the inputs changed; --timeout changed from None to 9",
        ),
    ):
        with pytest.raises(BadInputError, match=complaint):
            reduce(model, resume=True, **settings)
    assert Path("out/repro.zip").exists()


def test_the_best_repro_is_written_as_the_search_goes_and_outlives_a_full_disk(monkeypatch):
    put, seen = Journal.put, []

    def put_until_full(journal, key, value):
        if len(journal) == 12:
            seen.append((report_in()["status"], len(repro_model().graph.node)))
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        put(journal, key, value)

    for name in ("SAVE_EVERY_SECONDS", "WAIT_PER_NODE", "WAIT_PER_BYTE"):
        monkeypatch.setattr(publish, name, 0)
    monkeypatch.setattr(Journal, "put", put_until_full)
    with pytest.raises(BisectError, match="is full"):
        reduce(SAMPLES / "relu_clip.onnx")
    assert seen[0][0] == "in_progress"
    assert len(repro_model().graph.node) <= seen[0][1] < 88


@pytest.mark.slow
def test_a_scratch_file_that_vanishes_stops_the_search_and_spoils_no_verdict(monkeypatch):
    put = Journal.put

    def put_and_clean_up(journal, key, value):
        put(journal, key, value)
        for path in Path("out/.scratch").glob("values-*/*"):
            path.unlink()

    with monkeypatch.context() as patch:
        patch.setattr(Journal, "put", put_and_clean_up)
        with pytest.raises(BisectError, match="A scratch file cannot be used"):
            reduce(SAMPLES / "layer_norm_fusion.onnx", diagnose=False)
    assert reduce(SAMPLES / "layer_norm_fusion.onnx", diagnose=False, resume=True).status == "reduced"
