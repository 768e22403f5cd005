"""The order of the work, against a runner in memory. No process starts here."""

import itertools

import numpy as np
import pytest

from bisect_ort import BadInputError
from bisect_ort.cli.terminal import PlainLines
from bisect_ort.errors import UnconfirmedError
from bisect_ort.trials.journal import Journal
from helpers import report_in, repro_model
from in_memory import (
    EIGHT_NODES,
    MemoryRunner,
    chain,
    error,
    failing_on,
    run_in_memory,
)


def test_the_steps_come_in_order():
    result = run_in_memory(EIGHT_NODES, MemoryRunner(failing_on("Cosh")))
    assert (result.status, result.faults[0].operators, report_in()["diagnosis"]["blame"]) == (
        "reduced",
        ["Cosh"],
        "kernel",
    )
    steps = "load reproduce search repeat simplify confirm diagnose workaround rewrite placement write"
    assert " ".join(report_in()["phases"]) == steps


def test_the_failure_is_said_and_written_before_the_search_starts(capsys):
    seen = []

    def behave(case, trial):
        if case.node_count < 8 and not seen:
            seen.append((capsys.readouterr().err, report_in()))
        return error() if "Cosh" in case.operators else None

    run_in_memory(EIGHT_NODES, MemoryRunner(behave), listener=PlainLines(shows_phases=True))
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
    assert "Looking into a difference. Output 'v1000' is off by" in said
    assert "0 of 62 parts done" in said
    assert (report_in()["status"], report_in()["failure"]["kind"]) == ("interrupted", "mismatch")


def test_a_healthy_model_is_never_sliced():
    runner = MemoryRunner()
    assert run_in_memory(EIGHT_NODES, runner).status == "passes"
    assert {case.node_count for case, _ in runner.asked} == {8}


def test_a_wrong_result_is_sliced_only_after_it_has_been_reproduced():
    result = run_in_memory(EIGHT_NODES, MemoryRunner(wrong={"Cosh": np.sinh}))
    assert (result.faults[0].kind, result.faults[0].operators) == ("mismatch", ["Cosh"])
    assert list(report_in()["phases"])[:3] == ["load", "reproduce", "search"]


def test_a_match_that_does_not_fit_is_refused_before_any_search():
    runner = MemoryRunner(failing_on("Cosh"))
    with pytest.raises(BadInputError, match="does not match its message: no luck"):
        run_in_memory(EIGHT_NODES, runner, match="bad luck")
    assert runner.runs == 1


def test_all_tells_faults_from_places():
    model = chain("Cosh", "Neg", "Atan", "Neg", "Cosh", "Neg")
    runner = MemoryRunner(lambda case, trial: error() if {"Cosh", "Atan"} & set(case.operators) else None)
    result = run_in_memory(model, runner, all=True, diagnose=False)
    assert [fault.operators for fault in result.faults] == [["Cosh"], ["Atan"]]
    assert [[place["output"] for place in report_in(f"out/{n}")["places"]] for n in (1, 2)] == [["v1", "v5"], ["v3"]]
    assert [report_in(f"out/{n}")["history"][0][1] for n in (1, 2)] == [6, 4]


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
    run_in_memory(EIGHT_NODES, undisturbed)
    assert undisturbed.runs > last_trial

    def behave(case, trial):
        if first.runs == last_trial:
            raise KeyboardInterrupt
        return failing_on("Sin", "Tanh")(case, trial)

    first, second = MemoryRunner(behave), MemoryRunner(failing_on("Sin", "Tanh"))
    with pytest.raises(KeyboardInterrupt):
        run_in_memory(EIGHT_NODES, first, journal)
    assert report_in()["status"] in ("interrupted", "reduced")
    assert {"Sin", "Tanh"} <= {node.op_type for node in repro_model().graph.node}
    assert run_in_memory(EIGHT_NODES, second, journal).faults[0].operators == ["Sin", "Tanh"]
    assert (first.runs - 1) + second.runs == undisturbed.runs


@pytest.mark.parametrize("settings", [{}, {"all": True}, {"fix": True}, {"anonymize": True}], ids=str)
@pytest.mark.parametrize("kind", ["error", "mismatch"])
def test_a_limit_at_any_trial_is_said_and_never_gives_a_pass(kind, settings):
    def run_with(**limit):
        runner = MemoryRunner(failing_on("Cosh")) if kind == "error" else MemoryRunner(wrong={"Cosh": np.sinh})
        return run_in_memory(chain("Neg", "Cosh", "Atan"), runner, **settings, **limit)

    for max_trials in range(1, run_with().trials, 4):
        result = run_with(max_trials=max_trials)
        assert result.status in ("reduced", "inconclusive")
        assert "A limit" in result.summary
        assert "No setting that was tried" not in result.summary or "workaround" in report_in()["phases"]


def test_a_limit_before_any_fault_is_inconclusive():
    result = run_in_memory(EIGHT_NODES, MemoryRunner(), max_trials=1, tries=2)
    assert (result.status, [each.is_at_a_limit for each in result.unfinished]) == ("inconclusive", [True])


def test_a_limit_after_a_fault_says_what_was_asked_for_and_not_done():
    result = run_in_memory(EIGHT_NODES, MemoryRunner(failing_on("Cosh")), all=True, fix=True, max_trials=3)
    assert [each.work for each in result.unfinished if each.is_at_a_limit] == [
        "repro",
        "diagnosis",
        "further_faults",
        "fix",
    ]
    assert "limit" in report_in()["no_fix"]["reason"]


@pytest.mark.parametrize("earlier_fault", [[], ["Cosh"]])
def test_only_a_first_fault_that_does_not_show_again_ends_the_run(earlier_fault):
    def behave(case, trial):
        if trial.fresh and case.operators == ["Neg", "Sin", "Atan"]:
            raise UnconfirmedError
        return error() if "Cosh" in case.operators else None

    model = chain("Neg", "Sin", "Atan", *earlier_fault)
    if earlier_fault:
        assert "failed once" in run_in_memory(model, MemoryRunner(behave), all=True).unfinished[0].text
    else:
        with pytest.raises(UnconfirmedError):
            run_in_memory(model, MemoryRunner(behave), all=True)
