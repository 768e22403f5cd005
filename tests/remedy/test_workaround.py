import numpy as np

from in_memory import EIGHT_NODES, MemoryReference, MemoryRunner, chain, error, failing_on, run_in_memory


def test_a_cure_is_no_workaround_if_the_part_that_can_be_compared_is_still_wrong():
    class CuredOnlyAlone(MemoryRunner):
        def run(self, case, trial):
            is_cured = trial.target.optimization_level == "disable" and case.node_count == 1
            self.wrong = {} if is_cured else {"Cosh": np.sinh}
            return super().run(case, trial)

    result = run_in_memory(chain("Atan", "Cosh", "Neg"), CuredOnlyAlone(), reference=MemoryReference(lacks=("Atan",)))
    assert result.faults[0].operators == ["Cosh"]
    assert result.faults[0].workaround is None


def test_the_workaround_is_the_one_optimizer_that_cures_the_whole_model():
    def is_cured(trial):
        return "Second" in trial.target.disabled_optimizers or trial.target.optimization_level == "disable"

    runner = MemoryRunner(failing_on("Cosh", unless=is_cured), optimizers=("First", "Second", "Third"))
    (fault,) = run_in_memory(EIGHT_NODES, runner).faults
    assert (fault.workaround["disabled_optimizers"], fault.workaround["agreement"]) == (["Second"], "agrees")
    assert any(case.node_count == 8 and trial.target.disabled_optimizers == ("Second",) for case, trial in runner.asked)


def test_a_cure_of_the_repro_alone_is_no_workaround():
    def behave(case, trial):
        is_cured = trial.target.optimization_level == "disable" and case.node_count == 1
        return error() if "Cosh" in case.operators and not is_cured else None

    assert run_in_memory(EIGHT_NODES, MemoryRunner(behave)).faults[0].workaround is None
