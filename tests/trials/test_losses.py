"""How often a whole run resets the GPU."""

import numpy as np
import pytest

from bisect_ort.failure.failure import Failure
from bisect_ort.remedy import repair_search
from bisect_ort.trials.losses import MOST_FOR_A_FAULT
from bisect_ort.trials.runner import Observation
from build_samples import parse
from helpers import report_in
from in_memory import MemoryRunner, error, run_in_memory

LOST = Observation(Failure("device_lost", "run", "887A0005", "887A0005"))


def long_chain(length, place):
    nodes = "\n".join(f"v{n + 1} = {'Cosh' if n == place else 'Sin'}(v{n})" for n in range(length))
    return parse(f"g (float[N] v0) => (float[N] v{length}) {{ {nodes} }}")


def is_dynamic(case):
    return bool(case.model.graph.input[0].type.tensor_type.shape.dim[0].dim_param)


@pytest.mark.parametrize("fix", [False, True])
@pytest.mark.parametrize("needs_dynamic_shape", [False, True])
@pytest.mark.parametrize(("length", "place"), [(3, 1), (40, 0), (90, 49), (120, 119)])
def test_a_lost_device_is_reduced_and_explained_with_few_losses(length, place, needs_dynamic_shape, fix, monkeypatch):
    monkeypatch.setattr(repair_search, "MENDS", [])  # their cases could not be told from the search's
    losses = []

    def behave(case, trial):
        if "Cosh" in case.operators and (is_dynamic(case) or not needs_dynamic_shape) and not trial.create_only:
            losses.append(case)
            return LOST
        return None

    (fault,) = run_in_memory(long_chain(length, place), MemoryRunner(behave), fix=fix).faults
    assert fault.operators == ["Cosh"]
    diagnosis = report_in()["diagnosis"]
    assert diagnosis["blame"] == "kernel"
    assert [each["aspect"] for each in diagnosis["trigger"]] == ["dynamic_shape"] * needs_dynamic_shape
    rewritten = [case for case in losses if set(case.operators) - {"Sin", "Cosh"}]  # no rewrite helps here
    asked_twice = fix and not needs_dynamic_shape  # whether static shapes help: before the repair, and of the repro
    assert len(losses) - len(rewritten) * fix <= MOST_FOR_A_FAULT + asked_twice


def test_a_kind_of_variation_that_loses_the_device_is_given_up():
    losses = []

    def behave(case, trial):
        if "Cosh" in case.operators and case.runs and next(iter(case.runs[0].values())).size % 4 == 0:
            return None
        if "Cosh" in case.operators and case.runs and next(iter(case.runs[0].values())).size > 4:
            losses.append(case)
            return LOST
        return error() if "Cosh" in case.operators else None

    run_in_memory(long_chain(3, 1), MemoryRunner(behave), values=np.ones(3, np.float32))
    assert len(losses) == 1
