from pathlib import Path

import numpy as np
from onnx.reference import ReferenceEvaluator

from bisect_ort.examine.numerics.overflow import halves_in
from bisect_ort.graph.case import Case
from bisect_ort.graph.widening import widened
from build_samples import noise
from helpers import half_norm, norm


def test_widened_nodes_have_no_float16_between_them():
    half = half_norm()
    wide, _ = widened(half, halves_in(Case(half, [], Path())), lambda node: node.op_type not in ("Tanh", "Cast"))
    broken, got, want = (ReferenceEvaluator(each).run(None, {"x": noise(2, 8)})[0] for each in (half, wide, norm()))
    assert not broken.any()
    np.testing.assert_allclose(got, want, atol=0.01)
