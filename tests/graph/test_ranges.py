"""Bounds of integers hold for every input, and are tight enough to prove that indices fit int32."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from bisect_ort.graph.case import Case, Feed
from bisect_ort.graph.ranges import LONGEST_AXIS, bounds_of
from bisect_ort.graph.value_facts import Facts
from build_samples import noise, parse

ANY = -(2**63), 2**63 - 1
BYTES = np.arange(-128, 128).astype(np.int8)
FEEDS = {"X": noise(3, 100), "A": BYTES[:, None], "B": BYTES.astype(np.uint8), "W": np.int64([-(2**62), 2**62])}


def with_nodes(nodes):
    text = f"""g (float[N,100] X, int8[M,1] A, uint8[K] B, int64[2] W) => (int64[] Y) {{
        a = Cast<to=7>(A)\n b = Cast<to=7>(B)\n {nodes} }}"""
    return parse(text, ten=np.int64([10]), five=np.int64(5), zero=np.int64(0), huge=np.int64(2**62))


@pytest.mark.parametrize(
    ("nodes", "bounds"),
    [
        ("top, Y = TopK(X, ten)", (0, 99)),
        ("Y, at = TopK(b, ten)", (0, 255)),
        ("Y = ArgMax<axis=1>(X)", (0, 99)),
        ("Y = ArgMin(X)", (0, LONGEST_AXIS - 1)),
        ("Y = Shape(X)", (0, LONGEST_AXIS)),
        ("Y = Add(a, b)", (-128, 382)),
        ("Y = Sub(a, b)", (-383, 127)),
        ("Y = Mul(a, b)", (-128 * 255, 127 * 255)),
        ("Y = Div(b, five)", (0, 51)),
        ("Y = Div(a, five)", (-128, 128)),
        ("Y = Mod(b, five)", (0, 4)),
        ("Y = Mod<fmod=1>(a, five)", (-4, 4)),
        ("Y = Neg(a)", (-127, 128)),
        ("Y = Abs(a)", (0, 128)),
        ("Y = Max(a, five)", (5, 127)),
        ("Y = Clip(W, zero, five)", (0, 5)),
        ("Y = Clip(W, , five)", (ANY[0], 5)),
        ("less = Less(a, b)\n Y = Where(less, a, b)", (-128, 255)),
        ("Y = Concat<axis=0>(ten, b)", (0, 255)),
        ("margins = Concat<axis=0>(ten, ten)\n Y = Pad(ten, margins)", (0, 10)),
        ("odd = IsNaN(X)\n mask = Cast<to=7>(odd)\n Y = CumSum(mask, zero)", (0, LONGEST_AXIS)),
        ("Y = Mul(b, huge)", ANY),
        ("Y = Cast<to=7>(X)", ANY),
        ("Y = Identity(W)", ANY),
        ("wrapped = Cast<to=3>(b)\n Y = Cast<to=7>(wrapped)", (-128, 127)),
    ],
)
def test_the_bounds_of_a_value(nodes, bounds):
    model = with_nodes(nodes)
    assert bounds_of("Y", Facts(Case(model, [], Path()))) == bounds
    (values,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, FEEDS)
    assert bounds[0] <= values.min() <= values.max() <= bounds[1]


def test_a_long_chain_is_known_by_its_type_alone():
    chain = "\n".join(f"v{n + 1} = Neg(v{n})" for n in range(1000))
    model = with_nodes(f"v0 = Neg(a)\n {chain}\n Y = Neg(v1000)")
    assert bounds_of("Y", Facts(Case(model, [], Path()))) == ANY


def test_what_a_case_is_fed_bounds_only_the_facts_as_fed():
    model = parse("g (int64[2,2] X) => (int64[2,2] Y) { Y = Neg(X) }")
    case = Case(model, [{"X": Feed.of(np.int64([[1, 2], [3, 9]]))}], Path())
    assert (bounds_of("Y", Facts.as_fed(case)), bounds_of("Y", Facts(case))) == ((-9, -1), ANY)
