"""Which sets of inputs share a session, and that sharing hides no fault."""

import numpy as np
import pytest

from bisect_ort.examine.examine import examine
from bisect_ort.examine.expectation import Expectation
from bisect_ort.facts.endings import Passes
from bisect_ort.facts.fault import RunFailure, WrongResult
from bisect_ort.graph.case import Feed
from bisect_ort.graph.packs import origin_in_pack
from build_samples import parse
from in_memory import (
    EIGHT_NODES,
    MemoryRunner,
    case_of,
    chain,
    error,
    examined,
    failing_on,
    first_fault,
    harness_for,
    subject_of,
)

SLOW = {"session_seconds": 30, "run_seconds": 0.1}
DYNAMIC = parse("g (float[N] X) => (float[N] Y) { a = Tanh(X)  b = Cosh(a)  Y = Sin(b) }")
COARSE_SINE = {"Sin": lambda values: np.sin(values) + np.float32(4e-4)}


def sizes_in(case):
    return [feed.shape[0] for run in case.runs for feed in run.values()]


def verified(runner):
    """What `examine` makes of the dynamic model as a fix: on four elements, on other values, and on three."""
    cured, case = first_fault(DYNAMIC, MemoryRunner(failing_on("Cosh")))[1], case_of(DYNAMIC)
    expected = Expectation(same_as=case, cured=cured, on_nearby_inputs=True)
    return examine(harness_for(runner, case), subject_of(case), expected).outcome


def sessions_of_the_whole(runner):
    return [sizes_in(case) for case, _ in runner.asked if case.model == DYNAMIC]


def test_a_slow_healthy_model_runs_twice_in_one_session_that_also_shows_its_placement():
    assert isinstance(examined(EIGHT_NODES, runner := MemoryRunner(**SLOW))[1], Passes)
    assert [(len(case.runs), trial.fresh, trial.log) for case, trial in runner.asked] == [(2, True, True)]


def test_a_slow_fix_is_verified_on_every_set_in_one_session():
    assert len(verified(runner := MemoryRunner(**SLOW)).coverage.inputs) == 3
    assert sessions_of_the_whole(runner) == [[4, 4, 4, 3]]


def test_while_sessions_are_quick_each_set_also_gets_its_own():
    runner = MemoryRunner(lambda case, trial: error() if sizes_in(case)[:1] == [3] else None)
    assert verified(runner).inputs.description == "another size of N"


@pytest.mark.parametrize(("fails", "runs"), [(lambda runs: True, 1), (lambda runs: len(runs) > 1, 2)])
def test_a_failure_keeps_only_the_runs_that_led_to_it(fails, runs):
    runner = MemoryRunner(lambda case, trial: error() if fails(case.runs) else None, **SLOW)
    fault = first_fault(EIGHT_NODES, runner)[1]
    assert (len(fault.whole.runs), fault.needs_second_run, runner.runs) == (runs, runs == 2, 1)


def test_a_failure_on_a_later_set_is_explained_by_a_session_of_its_own():
    fault = verified(MemoryRunner(lambda case, trial: error() if 3 in sizes_in(case) else None, **SLOW))
    assert (type(fault), fault.inputs.description, sizes_in(fault.whole)) == (RunFailure, "another size of N", [3])


def test_a_failure_that_needs_the_runs_before_it_keeps_them():
    fault = verified(MemoryRunner(lambda case, trial: error() if len(set(sizes_in(case))) > 1 else None, **SLOW))
    assert (type(fault), set(sizes_in(fault.whole))) == (RunFailure, {3, 4})
    assert "in turn in one session" in fault.inputs.description


@pytest.mark.parametrize("drift", [{}, COARSE_SINE])
def test_a_wrong_result_on_a_later_set_is_found(drift):
    wrong = {"Cosh": lambda values: np.cosh(values) + (len(values) == 3)} | drift
    fault = verified(MemoryRunner(wrong=wrong, **SLOW))
    assert (type(fault), fault.best.operators, fault.inputs.description) == (WrongResult, ["Cosh"], "another size of N")


class KeepingItsFirstSize(MemoryRunner):
    """Cosh gives zeros once its input has had another size in the same session."""

    def run(self, case, trial):
        seen, outputs = run = super().run(case, trial)
        if "Cosh" not in case.operators or not outputs:
            return run
        sizes = [[feed.shape for feed in feeds.values()] for feeds in case.runs]
        for own, size in zip(outputs, sizes, strict=True):
            own.update({name: Feed.of(0 * feed.load()) for name, feed in own.items() if size != sizes[0]})
        return run._replace(seen=seen)


def test_a_wrong_result_that_earlier_runs_cause_is_found_with_them():
    fault = verified(KeepingItsFirstSize(**SLOW))
    assert (type(fault), fault.best.operators, set(sizes_in(fault.best))) == (WrongResult, ["Cosh"], {3, 4})


def test_drift_of_a_slow_model_is_weighed_without_another_session():
    assert verified(runner := MemoryRunner(wrong=COARSE_SINE, **SLOW)).status == "drift"
    assert sessions_of_the_whole(runner) == [[4, 4, 4, 3]]


def test_a_fix_that_is_very_slow_to_run_gets_its_later_sets_in_a_second_session():
    assert len(verified(runner := MemoryRunner(run_seconds=60)).coverage.inputs) == 3
    assert sessions_of_the_whole(runner) == [[4], [4, 4, 3]]


def test_no_pack_of_a_slow_model_has_a_node_twice():
    runner = MemoryRunner(wrong=COARSE_SINE | {"Atan": np.cos}, **SLOW)
    fault = examined(chain("Sin", *["Neg"] * 300, "Atan", "Neg"), runner)[1]
    assert fault.best.operators == ["Atan"]
    packs = [case.model.graph.node for case, _ in runner.asked if ":" in case.model.graph.node[0].output[0]]
    assert len(packs) > 2
    assert all(len({origin_in_pack(node.output[0])[1] for node in nodes}) == len(nodes) for nodes in packs)


@pytest.mark.parametrize("gap", [0, 1, 7, 14])
def test_a_small_fault_above_a_node_that_magnifies_rounding_is_found_in_a_slow_model(gap):
    between = " ".join(f"n{number + 1} = Neg(n{number})" for number in range(gap))
    text = f"g (float[4] X) => (float[4] Y) {{ n0 = Atan(X) {between} m = Mul(n{gap}, big)  Y = Sin(m) }}"
    runner = MemoryRunner(wrong={"Atan": lambda values: np.arctan(values) * np.float32(1.01)}, **SLOW)
    assert examined(parse(text, big=np.float32(1e6)), runner)[1].best.operators == ["Atan"]
