"""The fields of a job that save time, on a real worker."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest

import build_samples
from bisect_ort.runtime.kinds import find_runtime
from bisect_ort.runtime.pool import Worker
from bisect_ort.runtime.protocol import Job
from bisect_ort.runtime.providers import CPU
from bisect_ort.runtime.target import Target
from bisect_ort.runtime.worker import write_value
from build_samples import parse
from helpers import is_running, save, wait_until

GATHER = parse("g (int64[1] at) => (float[1] Y) { Y = Gather(table, at) }", table=np.float32([1, 2]))
COUNTING = parse(
    """g (int64 at) => (float Y) { Y = Loop<body = b (int64 i, bool go, float x) => (bool on, float y) {
    on = Identity(go)  y = Sin(x) }>(at, yes, one) }""",
    yes=np.array(True),
    one=np.float32(1),
)
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only there does a worker fork")


@pytest.fixture
def worker(tmp_path):
    yield (started := Worker(find_runtime(None), tmp_path))
    started.end()


def job_of(model, *values, name="at", **fields):
    paths = [Path(f"input-{number}").absolute() for number in range(len(values))]
    for path, value in zip(paths, values, strict=True):
        with path.open("wb") as file:
            write_value(file, np.asarray(value))
    job = Job(save(model), Target(CPU), [{name: path} for path in paths], 60, 2**32, Path("outputs").absolute())
    return replace(job, **fields)


def test_a_failure_names_its_run(worker):
    ending = worker.run(job_of(GATHER, [0], [1], [9], [0]))
    assert (ending.how, ending.run) == ("error", 2)


def test_the_runs_after_a_skipped_error_have_their_outputs(worker):
    ending = worker.run(job_of(GATHER, [9], [1], [-9], [0], skips_errors=True))
    assert (ending.how, ending.skipped_runs) == ("pass", [0, 2])
    assert [list(each) for each in ending.outputs] == [[], ["Y"], [], ["Y"]]


@pytest.mark.parametrize(("seconds", "runs"), [(1e-9, 1), (60, 3)])
def test_a_slow_first_run_is_the_last(worker, seconds, runs):
    ending = worker.run(job_of(GATHER, [0], [1], [0], stop_if_slower_than=seconds))
    assert (ending.how, len(ending.outputs), len(ending.run_seconds)) == ("pass", runs, runs)


@pytest.mark.slow
def test_a_limit_for_each_run_lets_many_runs_take_longer_and_still_ends_one_that_hangs(worker):
    steps = 20_000
    (one_run,) = worker.run(job_of(COUNTING, steps)).run_seconds
    limit = 1 + 10 * one_run
    many = job_of(COUNTING, *[steps] * int(3 * limit / one_run), 2**60, seconds=limit, has_limit_per_run=True)
    ending = worker.run(many)
    assert (ending.how, ending.run) == ("hang", len(many.runs) - 1)
    assert ending.seconds > limit


@pytest.mark.parametrize("in_child", [False, pytest.param(True, marks=linux_only)])
def test_a_crash_ends_only_the_child_and_its_text_has_no_verbose_log(worker, in_child):
    crash = job_of(build_samples.division_crash(0), *build_samples.CRASH_INPUTS.values(), name="input")
    ending = worker.run(replace(crash, in_child=in_child, log=True))
    assert (ending.how, ending.activity, worker.alive) == ("exited", "run", in_child)
    assert ":onnxruntime:" in ending.log
    assert "[V:" not in ending.text
    assert not in_child or worker.run(job_of(GATHER, [0], in_child=True)).how == "pass"


@linux_only
def test_a_child_is_held_to_the_memory_limit_and_ends_with_its_worker(worker):
    worker.run(job_of(GATHER, [0], in_child=True))
    family = [each for each in psutil.Process().children(recursive=True) if "worker.py" in str(each.cmdline())]
    huge = parse("g (int64[1] at) => (float Y) { c = ConstantOfShape(at)  s = Sin(c)  Y = ReduceSum<keepdims=0>(s) }")
    assert worker.run(job_of(huge, [2**28], in_child=True, memory_limit=2**29)).how == "memory"
    assert len(family) >= 2
    wait_until(lambda: not any(map(is_running, family)))
