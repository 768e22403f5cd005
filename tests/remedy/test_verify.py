"""`verify`: the one check of a workaround, of stages and of a fixed model."""

from dataclasses import replace

import numpy as np
import pytest

from bisect_ort.examine.expectation import Expectation
from bisect_ort.facts.subject import Original
from bisect_ort.graph.flatten import flattened
from bisect_ort.remedy.verify import Candidate, verify
from bisect_ort.trials.budget import BudgetSpentError
from bisect_ort.trials.runner import Observation
from bisect_ort.trials.verdict import Verdict
from in_memory import EIGHT_NODES, MemoryRunner, case_of, chain, error, failing_on, first_fault, harness_for


@pytest.fixture
def fault():
    return first_fault(EIGHT_NODES, MemoryRunner(failing_on("Cosh")))[1]


def verified_on(runner, fault, **settings):
    return verify(harness_for(runner, fault.whole, **settings), Candidate.for_the_same_run(fault, fault.subject))


def verified_as_a_fix(model, runner, fault):
    expected = Expectation(same_as=fault.subject.case, cured=fault, on_nearby_inputs=True)
    return verify(harness_for(runner, fault.whole), Candidate(fault.subject.with_case(case_of(model)), expected))


@pytest.mark.parametrize(
    ("runner", "verdict", "result"),
    [
        (MemoryRunner(), Verdict.PASS, "passes"),
        (MemoryRunner(failing_on("Cosh")), Verdict.SAME, "fails the same way"),
        (MemoryRunner(lambda case, trial: error("other words")), Verdict.OTHER, "fails in a new way: an error at run"),
        (MemoryRunner(wrong={"Cosh": np.sinh}), Verdict.OTHER, "fails in a new way: a wrong result"),
        (
            MemoryRunner(lambda case, trial: Observation(obstacle="no device")),
            Verdict.INVALID,
            "cannot be run: no device",
        ),
    ],
)
def test_a_remedy_must_make_the_whole_model_right(fault, runner, verdict, result):
    verified = verified_on(runner, fault)
    assert (verified.verdict, verified.result) == (verdict, result)


def test_a_flaky_fault_gets_all_its_tries(fault):
    runner = MemoryRunner(lambda case, trial: error() if trial.attempt == 2 else None)
    assert verified_on(runner, replace(fault, oracle=replace(fault.oracle, tries=3))).verdict is Verdict.SAME


def test_a_limit_does_not_excuse_a_remedy_from_its_tries(fault):
    with pytest.raises(BudgetSpentError):
        verified_on(MemoryRunner(), replace(fault, oracle=replace(fault.oracle, tries=9)), max_trials=4)


def test_a_fault_of_the_second_run_gets_a_second_run():
    runner = MemoryRunner(lambda case, trial: error() if case.runs[1:] else None)
    assert verified_on(runner, first_fault(EIGHT_NODES, runner)[1]).verdict is Verdict.SAME


def test_a_fault_of_new_processes_gets_one(fault):
    runner = MemoryRunner(lambda case, trial: error() if trial.fresh else None)
    assert verified_on(runner, replace(fault, oracle=replace(fault.oracle, isolated=True))).verdict is Verdict.SAME


def test_a_fix_is_tried_on_nearby_inputs_too(fault):
    verified = verified_as_a_fix(EIGHT_NODES, MemoryRunner(), fault)
    assert [each.description for each in verified.passes.coverage.inputs] == ["your inputs", "other values"]


def test_a_fix_that_runs_and_computes_something_else_is_refused(fault):
    verified = verified_as_a_fix(chain(*["Neg"] * 8), MemoryRunner(), fault)
    assert verified.result.startswith("no longer computes the same")


@pytest.mark.parametrize(("has_rewrites", "verdict"), [(False, Verdict.PASS), (True, Verdict.OTHER)])
def test_a_restored_model_with_rewrites_must_agree_with_the_reference_too(fault, has_rewrites, verdict):
    case = fault.subject.case
    original = Original("good.onnx", case, flattened(case.model))
    expected = Expectation(original=original, aim=0.5, same_as=case if has_rewrites else None, cured=fault)
    runner = MemoryRunner(wrong={"Cosh": lambda values: np.cosh(values) / 2})
    assert verify(harness_for(runner, case), Candidate(fault.subject, expected)).verdict is verdict
