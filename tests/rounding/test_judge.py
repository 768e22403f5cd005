"""A seeded sample of the benchmark in `scripts/benchmark_judge.py`: no fault over the bound passes."""

import pytest

from healthy_models import TYPES, healthy_model, opsets
from in_process import case_of
from planting import planted_by_seed, verdict_on

JUST_OVER_THE_BOUND = (1.1, 2)
# The type and the opset go round with the seed, so the slow sample has every pair of them.
QUICK, SLOW = range(33, 36), range(100, 100 + len(TYPES) * len(opsets()))


@pytest.mark.parametrize("seed", [*QUICK, *(pytest.param(seed, marks=pytest.mark.slow) for seed in SLOW)])
def test_a_healthy_model_passes_and_no_fault_over_the_bound_does(seed):
    healthy = healthy_model(seed)
    assert verdict_on(case_of(healthy.model, **healthy.feeds)) == "passes", healthy
    planted = planted_by_seed(healthy, seed, JUST_OVER_THE_BOUND)
    assert [fault for fault in planted if fault.is_over_the_bound and fault.verdict != "fault"] == [], healthy
    assert any(fault.verdict == "fault" for fault in planted), healthy
