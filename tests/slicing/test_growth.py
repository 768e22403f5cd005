import numpy as np

from bisect_ort.slicing.problem import Problem
from bisect_ort.trials.verdict import Verdict
from build_samples import parse
from in_process import case_of, record


def test_an_edit_that_asks_for_a_larger_tensor_is_not_even_tried():
    model = parse("g (int64[3] x) => (float[?,?,?] y) { size = Abs(x)\n y = ConstantOfShape(size) }")
    judged = []
    start, harmless, huge = (case_of(model, x=np.int64([size] * 3)) for size in (30, 20, 2000))
    problem = Problem(start, lambda case: judged.append(case) or Verdict.PASS, record)
    problem.consider_any(huge)
    problem.consider_any(harmless)
    assert judged == [harmless]
