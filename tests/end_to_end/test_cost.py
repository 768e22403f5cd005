"""What a command costs on a real runtime, counted in large trials, jobs and processes. The benchmarks measure times."""

import re
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import build_samples
from bisect_ort.runtime import pool
from bisect_ort.trials import shown
from build_samples import CRASH_INPUTS, noise, parse
from helpers import SAMPLES, healthy, on_release, reduce, report_in


@pytest.fixture
def counts(monkeypatch):
    """Counts processes and jobs, and makes every model count as slow, so that no count depends on the machine."""
    counted, start, run = Counter(), pool.Worker.__init__, pool.Worker.run

    def counting(name, method):
        return lambda *arguments: counted.update([name]) or method(*arguments)

    monkeypatch.setattr(pool.Worker, "__init__", counting("processes", start))
    monkeypatch.setattr(pool.Worker, "run", counting("jobs", run))
    monkeypatch.setattr(shown, "QUICK_SESSION_SECONDS", 0)
    return counted


def large_trials():
    return sum(phase["large_trials"] for phase in report_in()["phases"].values())


def with_clips(places):
    """A chain with a dynamic size, and with the fault of the sample `relu_clip` in so many places."""
    place = "w{0} = Cast<to=11>(h{0})  r{0} = Relu(w{0})  c{0} = Clip(r{0}, low, high)  n{0} = Cast<to=1>(c{0})"
    nodes = " ".join(f"{place.format(n)}  h{n + 1} = Cos(n{n})" for n in range(places))
    return parse(f"g (float[N,8] h0) => (float[N,8] h{places}) {{ {nodes} }}", low=np.float64(0.1), high=np.float64(2))


def test_a_healthy_model_takes_one_session_and_two_processes(counts):
    assert reduce(healthy(), inputs={"input": noise(4, 8)}).status == "passes"
    assert (large_trials(), counts["processes"]) == (1, 2)


@on_release("1.32.0")
def test_a_fix_takes_one_session_to_fail_and_one_to_pass_and_few_processes(counts):
    assert reduce(with_clips(12), fix=True, jobs=1).fixed
    whole = [line for line in Path("out/log.txt").read_text().splitlines() if re.search(r"Trial \d+ \(reproduce", line)]
    assert len(whole) == 4  # one more compares the values above its flat output, and the last times the CPU provider
    assert large_trials() <= 6
    assert counts["processes"] <= 6


@on_release("1.32.0")
@pytest.mark.slow
def test_each_further_place_of_a_fault_takes_two_jobs(counts):
    jobs = []
    for places in (20, 60):
        assert reduce(with_clips(places), inputs={"h0": noise(3, 8)}, fix=True, jobs=1, overwrite=True).fixed
        assert len(report_in()["fix"]["changes"][0]["nodes"]) == places
        jobs.append(counts.pop("jobs"))
    assert jobs[1] - jobs[0] <= 2 * 40 + 30


@on_release("1.24.4")
@pytest.mark.slow
def test_a_fix_on_directml_takes_few_large_trials_and_processes(counts):
    assert reduce(SAMPLES / "dml_conv_transpose.onnx", ep="dml", fix=True).fixed
    assert report_in()["phases"]["reproduce"]["large_trials"] <= 3  # the failure, the check, and the CPU's time
    assert counts["processes"] <= 6


@pytest.mark.skipif(sys.platform != "linux", reason="only there does a worker fork")
def test_a_crash_takes_no_new_process_and_is_still_confirmed_in_one(counts):
    result = reduce(build_samples.division_crash(20), inputs=CRASH_INPUTS, jobs=1)
    crashes = [line for line in Path("out/log.txt").read_text().splitlines() if "Trial" in line and "a crash" in line]
    assert (result.faults[0].operators, report_in()["failure"]["code"]) == (["Div"], "SIGFPE")
    assert any("(confirm" in line and "new process" in line for line in crashes)
    assert counts["processes"] <= 9 < len(crashes)
