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


def test_the_casts_get_names_that_no_node_has():
    half = half_norm()
    for node in half.graph.node:
        node.name = f"{node.output[0]}/Cast"
    names = [node.name for node in widened(half, halves_in(Case(half, [], Path())), lambda node: True)[0].graph.node]
    assert len(set(names)) == len(names) > len(half.graph.node)
