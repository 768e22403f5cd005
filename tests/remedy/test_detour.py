"""A detour computes what the node did. Where its nodes run is tested on the real providers."""

import numpy as np
import pytest

from bisect_ort.graph.flatten import Place
from bisect_ort.remedy.detour import detours_for
from bisect_ort.remedy.detour_placement import are_on_the_cpu
from bisect_ort.runtime.ort_log import LogFacts
from bisect_ort.runtime.providers import provider_named
from build_samples import noise, parse

DETOURS = [*detours_for(provider_named("dml")), detours_for(provider_named("webgpu"))[0]]
NODES = {
    "large weights": ("float[N,20] x", "y = MatMul(x, w)", {"w": noise(20, 20)}, noise(3, 20)),
    "float16": ("float16[N,4] x", "y = Softmax(x)", {}, noise(3, 4).astype(np.float16)),
    "an omitted input": ("float[N,4] x", 'y = Resize(x, "", "", to)', {"to": np.int64([3, 8])}, noise(3, 4)),
    "an omitted zero point": (
        "uint8[N,2] x",
        'y = MatMulInteger(x, w, "", z)',
        {"w": np.ones((2, 2), np.uint8), "z": np.uint8(3)},
        np.uint8([[1, 2]]),
    ),
    "a scalar": ("int64 x", "y = Div(x, two)", {"two": np.int64(2)}, np.array(7)),
    "no lower bound": ("int32[N] x", 'y = Clip(x, "", top)', {"top": np.int32(2)}, np.int32([-(2**31), 5])),
    "flags": ("bool[N] x", "y = Not(x)", {}, np.array([True, False])),
    "nothing": ("float[N,4] x", "y = Sin(x)", {}, noise(0, 4)),
}


@pytest.mark.parametrize("detour", DETOURS, ids=lambda detour: detour.description.split()[-5])
@pytest.mark.parametrize("kind", NODES)
def test_a_detour_computes_the_same(workshop, detour, kind):
    declared, node, weights, values = NODES[kind]
    model = parse(f"g ({declared}) => (float[1] y) {{ {node} }}", **weights)
    model.graph.output[0].ClearField("type")
    before = workshop.case(model, x=values)
    piece = workshop.workpiece(before)
    after = piece.rewritten(piece.nodes.values(), [detour])
    assert all(next(each for each in after.case.model.graph.node if each.name == after.nodes[0].name).input)
    assert workshop.proof(before, after.case).comparisons


@pytest.mark.parametrize(("on_cpu", "expected"), [(["Conv (first)"], True), (["Conv (first_2)"], False), ([], False)])
def test_a_node_has_moved_only_if_the_log_names_it(on_cpu, expected):
    logged = LogFacts(node_counts={"CPUExecutionProvider": 1, "Other": 5}, nodes={"CPUExecutionProvider": on_cpu})
    assert are_on_the_cpu([Place("first", "Conv", "y")], logged) == expected
