"""What a scan costs, counted in trials. Times are measured by the benchmarks."""

import numpy as np
import pytest

from build_samples import parse
from in_memory import MemoryRunner, chain, run_in_memory

LONG = 2500


def coarse_sine(values):
    return np.sin(values) + np.float32(4e-4)


def test_a_long_model_that_drifts_is_cleared_in_few_trials():
    runner = MemoryRunner(wrong={"Sin": coarse_sine})
    assert run_in_memory(chain("Sin", *["Neg"] * LONG), runner).status == "drift"
    assert runner.runs <= 60


def test_a_fault_behind_the_drift_of_a_long_model_is_found_in_its_pack():
    wrong = {"Sin": coarse_sine, "Atan": np.cos}
    result = run_in_memory(chain("Sin", *["Neg"] * LONG, "Atan", "Neg"), MemoryRunner(wrong=wrong), diagnose=False)
    assert result.faults[0].operators == ["Atan"]


@pytest.mark.slow
def test_many_slices_that_only_magnify_rounding_share_their_trials():
    steps = "\n".join(f"a{n} = Mul(X, one)\n f{n} = Floor(a{n})\n s{n + 1} = Add(s{n}, f{n})" for n in range(60))
    model = parse(f"g (float[4] X) => (float[4] s60) {{ s0 = Neg(X)\n {steps} }}", one=np.float32(1))
    runner = MemoryRunner(wrong={"Mul": lambda a, b: np.nextafter(a * b, np.float32(0))})
    assert run_in_memory(model, runner, values=np.float32([1, 2, 3, 4])).status == "drift"
    assert runner.runs < 150
