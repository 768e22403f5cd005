import numpy as np

from bisect_ort.reduction.locate import locate
from bisect_ort.reduction.minimize import minimize
from helpers import report_in, repro_inputs
from in_memory import EIGHT_NODES, MemoryRunner, chain, error, failing_on, first_fault, run_in_memory


def test_an_edit_that_leads_to_a_bug_with_another_cure_is_undone():
    def behave(case, trial):
        is_plain = all(np.array_equal(feed.load(), np.ones(4)) for feed in case.runs[0].values())
        is_cured = ("ForOnes" if is_plain else "Real") in trial.target.disabled_optimizers
        return (
            error()
            if "Cosh" in case.operators and not is_cured and trial.target.optimization_level != "disable"
            else None
        )

    (fault,) = run_in_memory(chain("Neg", "Cosh"), MemoryRunner(behave, optimizers=("Real", "ForOnes"))).faults
    assert report_in()["diagnosis"]["optimizers"] == fault.workaround["disabled_optimizers"] == ["Real"]
    assert repro_inputs()["v1"].tolist() == [0, 0, 0, 0]


def test_a_located_fault_becomes_one_minimal_and_loses_the_users_values():
    trials, fault = first_fault(EIGHT_NODES, MemoryRunner(failing_on("Cosh")))
    fault = minimize(trials, locate(trials, fault))
    assert fault.is_one_minimal
    assert fault.best.synthetic == set(fault.best.runs[0])


def test_a_fault_that_a_limit_has_stopped_costs_no_trial():
    trials, fault = first_fault(EIGHT_NODES, runner := MemoryRunner(failing_on("Cosh")))
    minimize(trials, fault.stopped())
    assert runner.runs == 1
