"""The workflow's logic, against a runner in memory. No process starts here."""

import itertools
from pathlib import Path

import numpy as np
import pytest

from bisect_ort import BadInputError
from bisect_ort.cli.terminal import PlainLines
from bisect_ort.failure.signature import signature_of
from bisect_ort.runtime.target import Target
from bisect_ort.trials.flakiness import calibrated
from bisect_ort.trials.journal import Journal
from bisect_ort.trials.oracle import Oracle
from bisect_ort.trials.runner import Trial
from helpers import report_in, repro_model
from in_memory import PROVIDER, MemoryRunner, case_of, chain, error, run_in_memory, taking, trials_for

MODEL = chain("Neg", "Sin", "Neg", "Cosh", "Neg", "Tanh", "Atan", "Neg")
TARGET = Target(PROVIDER)
ORACLE = Oracle(TARGET, signature_of(error().failure), seconds=10)


def failing_on(*operators, unless=lambda trial: False):
    return lambda case, trial: error() if set(operators) <= set(case.operators) and not unless(trial) else None


def test_the_steps_come_in_order():
    result = run_in_memory(MODEL, MemoryRunner(failing_on("Cosh")))
    assert (result.status, result.faults[0].operators, report_in()["diagnosis"]["blame"]) == (
        "reduced",
        ["Cosh"],
        "kernel",
    )
    steps = "load reproduce search repeat simplify confirm diagnose workaround rewrite write"
    assert " ".join(report_in()["phases"]) == steps


def test_the_failure_is_said_and_written_before_the_search_starts(capsys):
    seen = []

    def behave(case, trial):
        if case.node_count < 8 and not seen:
            seen.append((capsys.readouterr().err, report_in()))
        return error() if "Cosh" in case.operators else None

    run_in_memory(MODEL, MemoryRunner(behave), listener=PlainLines(shows_phases=True))
    said, report = seen[0]
    assert "Hunting an error at run: no luck" in said
    assert (report["status"], report["failure"]["message"]) == ("in_progress", "no luck")


def test_a_scan_shows_its_parts_and_an_interrupt_in_it_leaves_the_difference(capsys):
    def behave(case, trial):
        if "16 of 62 parts done" in listener.status():
            raise KeyboardInterrupt

    listener = PlainLines(shows_phases=True)
    runner = MemoryRunner(behave, wrong={"Cosh": lambda values: np.cosh(values) * np.float32(1.002)})
    with pytest.raises(KeyboardInterrupt):
        run_in_memory(chain("Cosh", *["Neg"] * 999), runner, listener=listener)
    said = capsys.readouterr().err
    assert "Looking into a difference. Output 'v1000' is off by" in said and "0 of 62 parts done" in said
    assert (report_in()["status"], report_in()["failure"]["kind"]) == ("interrupted", "mismatch")


def test_a_healthy_model_is_never_sliced():
    runner = MemoryRunner()
    assert run_in_memory(MODEL, runner).status == "passes"
    assert {case.node_count for case, _ in runner.asked} == {8}


def test_a_wrong_result_is_sliced_only_after_it_has_been_reproduced():
    result = run_in_memory(MODEL, MemoryRunner(wrong={"Cosh": np.sinh}))
    assert (result.faults[0].kind, result.faults[0].operators) == ("mismatch", ["Cosh"])
    assert report_in()["phases"]["reproduce"]["trials"] == 1


def test_a_match_that_does_not_fit_is_refused_before_any_search():
    runner = MemoryRunner(failing_on("Cosh"))
    with pytest.raises(BadInputError, match="does not match its message: no luck"):
        run_in_memory(MODEL, runner, match="bad luck")
    assert runner.runs == 1


def test_the_workaround_is_the_one_optimizer_that_cures_the_whole_model():
    def is_cured(trial):
        return "Second" in trial.target.disabled_optimizers or trial.target.optimization_level == "disable"

    runner = MemoryRunner(failing_on("Cosh", unless=is_cured), optimizers=("First", "Second", "Third"))
    (fault,) = run_in_memory(MODEL, runner).faults
    assert (fault.workaround["disabled_optimizers"], fault.workaround["agreement"]) == (["Second"], "agrees")
    assert any(case.node_count == 8 and trial.target.disabled_optimizers == ("Second",) for case, trial in runner.asked)


def test_a_cure_of_the_repro_alone_is_no_workaround():
    def behave(case, trial):
        is_cured = trial.target.optimization_level == "disable" and case.node_count == 1
        return error() if "Cosh" in case.operators and not is_cured else None

    assert run_in_memory(MODEL, MemoryRunner(behave)).faults[0].workaround is None


def test_leftover_memory_that_happens_to_be_right_is_no_cure():
    def behave(case, trial):
        is_right_by_chance = not trial.fresh and trial.target.optimization_level != "all"
        runner.wrong = {} if is_right_by_chance else {"Cosh": np.zeros_like}

    run_in_memory(MODEL, runner := MemoryRunner(behave))
    assert (report_in()["diagnosis"]["blame"], report_in()["workaround"]) == ("kernel", None)


def test_a_wrong_result_that_only_a_warm_worker_hides_gets_new_processes_and_not_many_tries():
    def behave(case, trial):
        runner.wrong = {} if not trial.fresh and trial.attempt % 2 else {"Cosh": np.zeros_like}

    result = run_in_memory(MODEL, runner := MemoryRunner(behave))
    assert (result.faults[0].operators, report_in()["flakiness"]) == (["Cosh"], None) and result.trials < 50


def test_all_tells_faults_from_places():
    model = chain("Cosh", "Neg", "Atan", "Neg", "Cosh", "Neg")
    runner = MemoryRunner(lambda case, trial: error() if {"Cosh", "Atan"} & set(case.operators) else None)
    result = run_in_memory(model, runner, all=True, diagnose=False)
    assert [fault.operators for fault in result.faults] == [["Cosh"], ["Atan"]]
    assert [[place["output"] for place in report_in(f"out/{n}")["places"]] for n in (1, 2)] == [["v1", "v5"], ["v3"]]
    assert [report_in(f"out/{n}")["history"][0][1] for n in (1, 2)] == [6, 4]


def test_a_failure_that_never_shows_in_a_new_process_is_unconfirmed():
    def behave(case, trial):
        is_written_repro = case.file is not None
        return error() if "Cosh" in case.operators and not is_written_repro else None

    result = run_in_memory(MODEL, MemoryRunner(behave))
    assert (result.status, result.failed, result.faults) == ("unconfirmed", True, [])
    assert Path("out/best-so-far/model.onnx").exists() and not Path("out/repro.zip").exists()


def test_a_fault_that_shows_only_once_is_reported_as_unconfirmed_beside_the_others():
    calls = itertools.count()

    def wrong_once(values):
        return np.arctan(values) + (9 if next(calls) == 0 else 0)

    result = run_in_memory(chain("Cosh", "Atan"), MemoryRunner(failing_on("Cosh"), {"Atan": wrong_once}), all=True)
    assert (result.status, [fault.operators for fault in result.faults]) == ("unconfirmed", [["Cosh"]])
    assert report_in("out/2")["status"] == "unconfirmed"


@pytest.mark.parametrize("last_trial", range(2, 27, 3))
def test_an_interrupt_at_any_trial_keeps_the_best_case_and_the_journal_finishes_the_run(last_trial):
    undisturbed, journal = MemoryRunner(failing_on("Sin", "Tanh")), Journal()
    run_in_memory(MODEL, undisturbed)
    assert undisturbed.runs > last_trial

    def behave(case, trial):
        if first.runs == last_trial:
            raise KeyboardInterrupt
        return failing_on("Sin", "Tanh")(case, trial)

    first, second = MemoryRunner(behave), MemoryRunner(failing_on("Sin", "Tanh"))
    with pytest.raises(KeyboardInterrupt):
        run_in_memory(MODEL, first, journal)
    assert report_in()["status"] in ("interrupted", "reduced")
    assert {"Sin", "Tanh"} <= {node.op_type for node in repro_model().graph.node}
    assert run_in_memory(MODEL, second, journal).faults[0].operators == ["Sin", "Tanh"]
    assert (first.runs - 1) + second.runs == undisturbed.runs


def test_a_hang_is_tried_again_under_a_longer_limit_and_not_under_a_shorter_one():
    case, runner, journal = case_of(MODEL), MemoryRunner(lambda case, trial: taking(30, trial)), Journal()
    for _ in ("the first run", "a resumed one"):
        trials = trials_for(runner, case, journal)
        assert [trials.observe(case, Trial(TARGET, limit)).hung for limit in (10, 5, 120)] == [True, True, False]
        assert runner.runs == 2


def test_a_slow_slice_is_not_reported_as_the_hang():
    def behave(case, trial):
        return taking(1e9 if "Atan" in case.operators else 30 if "Sin" in case.operators else 0, trial)

    result = run_in_memory(MODEL, MemoryRunner(behave), diagnose=False)
    assert (result.faults[0].kind, result.faults[0].operators) == ("hang", ["Atan"])


def test_calibrating_gives_a_new_oracle():
    runner = MemoryRunner(lambda case, trial: error() if trial.attempt % 2 else None)
    oracle = calibrated(trials_for(runner, case_of(MODEL)), ORACLE, case_of(MODEL))
    assert (oracle.flakiness.failures, oracle.flakiness.attempts, oracle.tries, ORACLE.tries) == (10, 20, 15, 1)
