"""A fault that only a cut brings about is not the user's."""

import numpy as np

from helpers import report_in
from in_memory import MemoryRunner, chain, run_in_memory

MODEL = chain("Sin", *["Neg"] * 70, "Atan", "Neg")


class WrongWhenCutOut(MemoryRunner):
    """Its Sin is coarse, so the parts are checked. Its Atan is wrong unless the whole model is there."""

    is_wrong_in_the_whole = False

    def run(self, case, trial):
        self.wrong = {"Sin": lambda values: np.sin(values) + np.float32(4e-4)}
        if self.is_wrong_in_the_whole or any("v0" not in run for run in case.runs):
            self.wrong["Atan"] = np.cos
        return super().run(case, trial)


def test_a_slice_whose_value_is_right_in_the_whole_model_gets_only_a_note():
    assert run_in_memory(MODEL, WrongWhenCutOut()).status == "drift"
    assert any("Atan gives a wrong result only if it is cut out" in note for note in report_in()["notes"])


def test_the_same_slice_is_a_fault_if_the_whole_model_has_it():
    runner = WrongWhenCutOut()
    runner.is_wrong_in_the_whole = True
    assert run_in_memory(MODEL, runner, diagnose=False).faults[0].operators == ["Atan"]
