from pathlib import Path

import numpy as np
import onnx
import pytest

from bisect_ort import BadInputError
from bisect_ort.graph.flatten import flattened
from bisect_ort.graph.load import load_model
from helpers import save, with_functions
from in_process import case_of, record

NESTED = with_functions(
    """g (float[2] x, bool go) => (float[2] y) {
        [first] a = local.Outer<slope = 0.5>(x, go)\n [second] y = local.Outer(a, go) }""",
    """Outer <slope: float = 0.25> (p, go) => (q) { [inner] r, same = local.Inner<alpha: float = @slope>(p)
        q = If(go) <then_branch = t () => (float[2] v) { v = Add(r, same) },
            else_branch = e () => (float[2] v) { v = Neg(r) }> }""",
    "Inner <alpha> (p) => (q, r) { [leaky] q = LeakyRelu<alpha: float = @alpha>(p)\n r = Identity(p) }",
)


def in_branches(call, depth):
    for _ in range(depth):
        call = f"q = If(p) <then_branch = t () => (bool q) {{ {call} }}>"
    return call


def test_inlined_functions_compute_the_same_and_each_call_is_told_apart():
    flat = flattened(NESTED)
    onnx.checker.check_model(flat.model, full_check=True)
    assert record(case_of(flat.model, x=np.float32([-4, 4]), go=np.array(True)))[0]["y"].load().tolist() == [-7.5, 16]
    assert [str(flat.place_of(node)) for node in flat.model.graph.node if node.op_type == "LeakyRelu"] == [
        f"LeakyRelu 'leaky' in the function 'Inner', called by Inner 'inner' in the function 'Outer', called by {call}"
        for call in ("Outer 'first'", "Outer 'second'")
    ]


@pytest.mark.parametrize(
    ("bodies", "complaint"),
    [
        ([in_branches("q = local.F1(p)", 13), in_branches("q = Not(p)", 12)], "subgraphs more than 24 deep"),
        (["q = local.F1(p)", "q = local.F0(p)"], "calls itself"),
        ([f"r = local.F{n + 1}(p)\n q = local.F{n + 1}(r)" for n in range(30)], "more than 2,000,000 nodes"),
        ([f"q = local.F{n + 1}(p)" for n in range(70)], "calls of functions more than 64 deep"),
    ],
    ids=range(4),
)
def test_the_limits_hold_through_functions(bodies, complaint):
    functions = [f"F{number} (p) => (q) {{ {body} }}" for number, body in enumerate(bodies)]
    with pytest.raises(BadInputError, match=complaint):
        load_model(save(with_functions("g (bool x) => (bool y) { y = local.F0(x) }", *functions)), Path())
