import numpy as np

from helpers import report_in
from in_memory import EIGHT_NODES, MemoryRunner, run_in_memory


def test_leftover_memory_that_happens_to_be_right_is_no_cure():
    def behave(case, trial):
        is_right_by_chance = not trial.fresh and trial.target.optimization_level != "all"
        runner.wrong = {} if is_right_by_chance else {"Cosh": np.zeros_like}

    run_in_memory(EIGHT_NODES, runner := MemoryRunner(behave))
    assert (report_in()["diagnosis"]["blame"], report_in()["workaround"]) == ("kernel", None)


def test_a_wrong_result_that_only_a_warm_worker_hides_gets_new_processes_and_not_many_tries():
    def behave(case, trial):
        runner.wrong = {} if not trial.fresh and trial.attempt % 2 else {"Cosh": np.zeros_like}

    result = run_in_memory(EIGHT_NODES, runner := MemoryRunner(behave))
    assert (result.faults[0].operators, report_in()["flakiness"]) == (["Cosh"], None)
    in_diagnosis = report_in()["phases"]["diagnose"]["trials"]
    assert result.trials - in_diagnosis <= 42
    assert in_diagnosis <= 13  # each experiment once, and nine of them look for a trigger
