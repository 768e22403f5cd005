import numpy as np
import pytest

from bisect_ort.failure.failure import Failure
from bisect_ort.reduction.minimize import minimize
from bisect_ort.trials.runner import Observation
from build_samples import noise, parse
from helpers import report_in, repro_inputs
from in_memory import EIGHT_NODES, MemoryRunner, chain, error, failing_on, first_fault, locate, run_in_memory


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
    harness, fault = first_fault(EIGHT_NODES, MemoryRunner(failing_on("Cosh")))
    fault = minimize(harness, locate(harness, fault))
    assert fault.search.is_one_minimal
    assert fault.best.synthetic == set(fault.best.runs[0])


def test_a_small_repro_is_not_shrunk_at_length_if_each_edit_runs_out_of_memory():
    def is_edited(case):
        return case.runs[0]["X"].shape != (3, 5, 7, 11)

    def behave(case, trial):
        return Observation(Failure("memory", "run", "bad_alloc")) if is_edited(case) else error()

    model, runner = parse("g (float[3,5,7,11] X) => (float[3,5,7,11] Y) { Y = Cosh(X) }"), MemoryRunner(behave)
    assert run_in_memory(model, runner, values=noise(3, 5, 7, 11), diagnose=False).faults[0].operators == ["Cosh"]
    assert sum(is_edited(case) for case, _ in runner.asked) == 2


def test_a_cut_that_loses_the_gpu_through_another_fault_is_not_tried_again_on_other_values():
    def behave(case, trial):
        if case.operators == ["Sin", "Cosh"]:
            return error()
        return Observation(Failure("device_lost", "run", "887A0005")) if case.operators == ["Cosh"] else None

    harness, fault = first_fault(chain("Sin", "Cosh"), runner := MemoryRunner(behave))
    smallest = minimize(harness, fault)
    assert smallest.best.synthetic == {"v0"}
    assert sum(case.operators == ["Cosh"] for case, _ in runner.asked) == 1
    assert not smallest.search.is_one_minimal  # that cut has not run on the final values


@pytest.mark.parametrize(("peak_memory", "is_costly"), [(0, False), (2**50, True)])
def test_an_allocation_that_is_refused_at_once_may_be_provoked_freely(peak_memory, is_costly):
    refused = Observation(Failure("memory", "run", "8007000E", code="8007000E"), peak_memory=peak_memory)
    _, fault = first_fault(EIGHT_NODES, MemoryRunner(lambda case, trial: refused))
    assert fault.oracle.is_costly == is_costly


def test_a_fault_that_a_limit_has_stopped_costs_no_trial():
    harness, fault = first_fault(EIGHT_NODES, runner := MemoryRunner(failing_on("Cosh")))
    minimize(harness, fault.stopped())
    assert runner.runs == 1
