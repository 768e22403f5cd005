"""Lost GPUs, memory, chance and history. All but memory use the double in `doubles/`."""

import json
from pathlib import Path

import numpy as np
import pytest

from bisect_ort import api
from bisect_ort.settings.options import Options
from build_samples import bury, noise, parse
from helpers import Notices, reduce, report_in, repro_inputs, run_attachment, with_cosh

ERROR = "run-add-fail"


@pytest.mark.slow
def test_device_loss_is_paced_and_the_blamed_node_is_distrusted(gpu_double):
    state, notices, window = gpu_double(ops=["Cosh"], does="device-lost-run", window=4), Notices(), 4
    (fault,) = api.run(with_cosh(), Options(ep="dml", out="out", diagnose=False), notices).faults
    assert (fault.kind, fault.operators) == ("device_lost", ["Cosh"])
    losses = [float(moment) for moment in (state / "failures").read_text().split()]
    assert 3 < len(losses) <= 10 < report_in()["trials"] - len(losses)
    assert all(later - earlier >= window for earlier, later in zip(losses, losses[3:], strict=False))
    assert not (state / "used_after_loss").exists()
    assert sum("save your work" in text for text in notices.texts) == 1
    assert run_attachment()[0] == 1


@pytest.mark.slow
def test_the_search_waits_until_a_known_good_model_passes(gpu_double):
    gpu_double(ops=["Cosh"], does="device-lost-run", down_for=1)
    notices, model = Notices(), parse("g (float[2] x) => (float[2] y) { y = Cosh(x) }")
    assert api.run(model, Options(ep="dml", out="out", diagnose=False, max_trials=4), notices).faults
    assert "Waiting for the GPU to recover." in notices.texts


@pytest.mark.slow
def test_a_crash_that_an_earlier_error_has_caused_is_not_the_models(gpu_double):
    state = gpu_double(ops=["Cosh"], does=ERROR, spoils=True)
    model = parse("g (float[2] x) => (float[2] y) { a = Neg(x)\n b = Cosh(a)\n y = Sin(b) }")
    (fault,) = reduce(model, ep="dml", diagnose=False).faults
    assert (fault.kind, fault.operators, report_in()["flakiness"]) == ("error", ["Cosh"], None)
    assert (state / "crashes").exists()
    assert "crash" not in Path("out/log.txt").read_text("utf-8")


@pytest.mark.slow
def test_a_node_that_goes_over_the_memory_limit():
    nodes = "big = Expand(X, size)\n Y = ReduceMax<keepdims=1>(big)"
    model = bury(nodes, "1", "1", 1, size=np.int64([80_000_000]))
    (fault,) = reduce(model, memory_limit="300MB", reference="none", diagnose=False).faults
    assert (fault.kind, fault.operators) == ("memory", ["Expand"])
    code, output = run_attachment()
    assert code == 1
    assert "more than 300 MB" in output


@pytest.mark.slow
def test_a_failure_that_depends_on_size_gives_both_slices(gpu_double):
    gpu_double(ops=["Tanh"], at_least=5, does="out-of-memory")
    result = reduce(with_cosh(), ep="dml")
    assert result.faults[0].operators == ["Tanh"] * 5
    assert "depends on size" in result.faults[0].cause
    assert Path("out/largest-passing/model.onnx").exists()
    assert report_in()["size_dependence"]["passing_nodes"] > 5


@pytest.mark.slow
def test_a_culprit_that_fails_half_the_time(gpu_double):
    gpu_double(ops=["Cosh"], does=ERROR, rate=0.5)
    result = reduce(with_cosh(), ep="dml", diagnose=False)
    rate = report_in()["flakiness"]
    assert result.faults[0].operators == ["Cosh"]
    assert 0.2 < rate["failures"] / rate["attempts"] < 0.8
    assert f"failed in {rate['failures']} of {rate['attempts']} attempts" in result.summary
    assert [run_attachment()[0] for _ in range(3)] == [1, 1, 1]


def test_tries_sets_the_number_of_attempts(gpu_double):
    gpu_double(ops=["Cosh"], does=ERROR, rate=0.5)
    reduce(with_cosh(), ep="dml", tries=17, diagnose=False)
    assert "TRIES = 17" in Path("out/repro/repro.py").read_text()


def test_a_failure_of_the_second_run_needs_no_flag(gpu_double):
    gpu_double(ops=["Cosh"], does=ERROR, when="second_run")
    assert reduce(with_cosh(), ep="dml", diagnose=False).faults[0].operators == ["Cosh"]
    assert [path.name for path in sorted(Path("out/repro").glob("test_data_*"))] == [
        "test_data_set_0",
        "test_data_set_1",
    ]
    assert run_attachment()[0] == 1


def test_only_the_runs_that_a_change_of_shape_needs_are_kept(gpu_double):
    gpu_double(ops=["Cosh"], does=ERROR, when="shape_change")
    inputs = [{"input": noise(rows, 8)} for rows in (2, 2, 3)]
    assert reduce(with_cosh(shape="N,8"), ep="dml", inputs=inputs, runs=2, diagnose=False).faults[0].operators == [
        "Cosh"
    ]
    assert report_in()["repro"]["runs"] == 2
    assert {repro_inputs(run=run)["soft"].shape[0] for run in (0, 1)} == {2, 3}


def test_two_distant_nodes(gpu_double):
    gpu_double(ops=["Cosh", "Atan"], does=ERROR)
    chain = "".join(f"c{n + 1} = Sin(c{n})\n" for n in range(150))
    model = bury(f"c0 = Atan(X)\n {chain} Y = Cosh(c150)", "4", "4", 5)
    assert reduce(model, ep="dml", diagnose=False).faults[0].operators == ["Atan", "Cosh"]


@pytest.mark.slow
def test_a_failure_that_needs_a_new_process(gpu_double):
    gpu_double(ops=["Cosh"], does=ERROR, when="first_session")
    assert reduce(with_cosh(1), ep="dml", diagnose=False).faults[0].operators == ["Cosh"]


@pytest.mark.slow
def test_a_repro_that_fails_only_in_a_used_worker_is_searched_for_again(gpu_double):
    gpu_double(ops=["Cosh"], does=ERROR, decoy=True)
    assert reduce(with_cosh(1), ep="dml", diagnose=False).faults[0].operators == ["Cosh"]
    assert json.loads(Path("out/repro/repro.json").read_text())["is_isolated"]
