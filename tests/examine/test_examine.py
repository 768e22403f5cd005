"""`examine`: does this model do what is expected of it, and if not, where?"""

from dataclasses import replace

import numpy as np
import pytest

from bisect_ort import BadInputError, RuntimeUnusableError
from bisect_ort.examine.examine import examine_rest
from bisect_ort.examine.expectation import Expectation
from bisect_ort.facts.fault import Fault, RunFailure, Watcher
from bisect_ort.facts.subject import Original
from bisect_ort.graph.flatten import flattened
from bisect_ort.trials.budget import BudgetSpentError
from bisect_ort.trials.runner import Observation
from build_samples import parse
from in_memory import (
    EIGHT_NODES,
    MemoryReference,
    MemoryRunner,
    case_of,
    chain,
    error,
    examined,
    failing_on,
    first_fault,
)


def ending_of(model, runner, **settings):
    _, ending = examined(model, runner, **settings)
    assert not isinstance(ending, Fault)
    return ending


def rest_of(harness, fault, rest):
    return examine_rest(harness, fault.subject, rest, fault.inputs, Watcher()).outcome


def test_a_healthy_model_ends_with_what_was_covered():
    ending = ending_of(EIGHT_NODES, MemoryRunner())
    assert ending.agreement == "agrees"
    assert [inputs.description for inputs in ending.coverage.inputs] == ["your inputs"]


def test_an_error_comes_with_the_whole_model_and_costs_one_trial():
    _, fault = first_fault(EIGHT_NODES, runner := MemoryRunner(failing_on("Cosh")))
    assert fault.failure.message == "no luck"
    assert fault.best.node_count == 8
    assert runner.runs == 1


def test_a_wrong_result_comes_with_the_node_that_is_wrong():
    _, fault = first_fault(EIGHT_NODES, MemoryRunner(wrong={"Cosh": np.sinh}))
    assert fault.best.operators == ["Cosh"]


def test_an_error_within_the_published_budget_of_a_function_is_drift():
    runner = MemoryRunner(wrong={"Sin": lambda values: np.sin(values) + np.float32(4e-4)})
    assert ending_of(chain("Sin", "Neg"), runner).status == "drift"


def test_an_error_of_a_fifth_of_a_percent_is_a_fault_where_rounding_cannot_make_it():
    runner = MemoryRunner(wrong={"Cosh": lambda values: np.cosh(values) * np.float32(1.002)})
    assert first_fault(chain("Cosh", "Neg"), runner)[1].best.operators == ["Cosh"]


def test_a_failure_that_needs_a_second_run_is_found():
    _, fault = first_fault(EIGHT_NODES, MemoryRunner(lambda case, trial: error() if case.runs[1:] else None))
    assert fault.needs_second_run


def test_the_next_fault_is_looked_for_in_what_is_left():
    runner = MemoryRunner(lambda case, trial: error(case.operators[0]))
    harness, first = first_fault(chain("Cosh", "Atan"), runner)
    assert rest_of(harness, first, case_of(chain("Atan"))).failure.message == "Atan"


def test_what_the_reference_cannot_run_is_named():
    ending = ending_of(EIGHT_NODES, MemoryRunner(), reference=MemoryReference(lacks=("Cosh",)))
    assert [place.op_type for place in ending.not_compared.nodes] == ["Cosh"]


def test_a_model_that_gets_no_fair_run_does_not_pass():
    with pytest.raises(RuntimeUnusableError, match="could not be run: no device"):
        ending_of(EIGHT_NODES, MemoryRunner(lambda case, trial: Observation(obstacle="no device")))


def test_a_failure_that_the_user_did_not_describe_is_refused():
    with pytest.raises(BadInputError, match="--match does not match"):
        first_fault(EIGHT_NODES, MemoryRunner(failing_on("Cosh")), match="bad luck")


@pytest.mark.parametrize(("operator", "blames"), [("Cosh", []), ("Exp", ["conversion"])])
def test_an_original_is_an_expectation_like_any_other(operator, blames):
    original = case_of(chain("Sin", "Cosh", "Neg"))
    expected = Expectation(original=Original("good.onnx", original, flattened(original.model)), in_one_session=True)
    _, outcome = examined(chain("Sin", operator, "Neg"), MemoryRunner(), expected=expected)
    assert ([outcome.diagnosis.blame] if isinstance(outcome, Fault) else []) == blames


def test_a_limit_is_never_taken_for_a_pass():
    with pytest.raises(BudgetSpentError):
        ending_of(EIGHT_NODES, MemoryRunner(wrong={"Cosh": np.sinh}), max_trials=1)


def test_the_providers_error_in_a_region_that_is_converted_wrongly_is_not_blamed_on_the_converter():
    original = case_of(chain("Neg", "Sin"))
    expected = Expectation(original=Original("good.onnx", original, flattened(original.model)), in_one_session=True)
    runner = MemoryRunner(failing_on("Cosh", unless=lambda trial: trial.target.provider == "CPUExecutionProvider"))
    _, fault = first_fault(chain("Neg", "Cosh"), runner, expected=expected)
    assert isinstance(fault, RunFailure)
    assert "On the CPU provider the model is off the original" in fault.notes[0]


def test_the_rest_of_a_model_that_killed_the_reference_may_have_its_shapes_inferred():
    harness, first = first_fault(EIGHT_NODES, MemoryRunner(failing_on("Cosh")))
    assert rest_of(harness, first, replace(first.whole, may_infer=False)).best.may_infer


@pytest.mark.parametrize(("seconds", "sets"), [(1, 2), (20, 1)])
def test_a_slow_fix_that_magnifies_rounding_is_checked_on_one_set(seconds, sets):
    model = parse("g (float[4] x) => (float[4] y) { a = Mul(x, big)\n y = Sin(a) }", big=np.float32(1e6))
    fault = first_fault(model, MemoryRunner(failing_on("Sin")))[1]
    wrong = {"Mul": lambda a, b: np.nextafter(a * b, np.float32(np.inf))}
    runner = MemoryRunner(wrong=wrong, run_seconds=seconds)
    expected = Expectation(same_as=case_of(model), cured=fault, on_nearby_inputs=True)
    ending = ending_of(model, runner, expected=expected)
    assert len(ending.coverage.inputs) == sets
    assert any("one set of inputs" in each.text for each in ending.unfinished) == (sets == 1)
