"""The trigger says what about the nodes makes them fail, and the twin shows it."""

from pathlib import Path

import numpy as np
import pytest

from build_samples import noise, parse
from in_memory import MemoryRunner, error, run_in_memory


@pytest.mark.parametrize(
    ("values", "is_faulty", "text"),
    [
        (
            noise(3000),
            lambda x: x.size > 2048,
            "Atan fails with a size of 2,049 along axis 0 of 'x', and passes with 2,048.",
        ),
        (noise(2, 2, 2, 2, 2, 2), lambda x: x.ndim >= 5, "Atan fails at rank 6, and passes at rank 4."),
        (noise(0, 3), lambda x: not x.size, "Atan fails with an empty tensor"),
        (
            np.float32([900, 1]),
            lambda x: x.max() > 88,
            "Atan fails on values as large as 900, and passes on values below 1.",
        ),
        (
            np.float32([np.inf]),
            lambda x: np.isinf(x).any(),
            "Atan fails on NaN or infinity, and passes on finite values.",
        ),
    ],
    ids=["size", "rank", "empty", "large", "infinite"],
)
def test_each_aspect_is_found(values, is_faulty, text):
    def behave(case, trial):
        fed = [feed.load() for feed in case.runs[-1].values()]
        return error() if "Atan" in case.operators and any(map(is_faulty, fed)) else None

    shape = ",".join(map(str, values.shape))
    model = parse(f"g (float[{shape}] x) => (float[{shape}] z) {{ y = Atan(x)\n z = Neg(y) }}")
    (fault,) = run_in_memory(model, MemoryRunner(behave), values=values).faults
    assert [each[: len(text)] for each in fault.trigger] == [text]


def test_a_fault_that_nothing_changes_has_no_trigger_and_no_twin():
    model = parse("g (float[4] x) => (float[4] y) { y = Atan(x) }")
    (fault,) = run_in_memory(
        model, MemoryRunner(lambda case, trial: error() if "Atan" in case.operators else None)
    ).faults
    assert fault.trigger == []
    assert not Path("out/twin").exists()
