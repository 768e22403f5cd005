import itertools
import math

import numpy as np
import onnx
import onnxruntime
import pytest

from bisect_ort.graph.opsets import at_older_opset, last_opset_without, opsets_before_revisions
from bisect_ort.graph.walk import used_in
from build_samples import noise, parse
from helpers import with_functions


def test_each_earlier_revision_ends_one_opset_before_the_next():
    assert opsets_before_revisions("Conv", 22) == [21, 10]


def test_an_operator_is_missing_up_to_the_opset_before_its_first():
    assert last_opset_without("Gelu") == 19


@pytest.mark.parametrize(("node", "wanted"), [("Gelu(X)", 19), ("Softmax(X)", 12), ("ReduceMean(X, X)", 17)])
def test_a_node_that_would_mean_something_else_keeps_the_model_at_its_opset(node, wanted):
    assert at_older_opset(parse(f"g (float[2] X) => (float[2] Y) {{ Y = {node} }}", 20), wanted) is None


def test_functions_go_down_with_their_model():
    model = with_functions("g (float[2] X) => (float[2] Y) { Y = local.Bend(X) }", "Bend (a) => (b) { b = Sin(a) }")
    assert at_older_opset(model, 15).functions[0].opset_import[0].version == 15


@pytest.mark.parametrize(
    ("node", "first", "values"),
    [
        ('Pad<mode="{}">(X, pads)', 19, ("wrap", "edge")),
        ('Resize<coordinate_transformation_mode="{}">(X, "", X)', 19, ("half_pixel_symmetric", "half_pixel")),
        ('ScatterND<reduction="{}">(X, rows, X)', 18, ("max", "add")),
        ('ScatterElements<reduction="{}">(X, pads, X)', 18, ("min", "mul")),
        ("Mod<fmod={}>(X, X)", 28, (0, 1)),
        ("Concat<axis={}>(X)", 11, (-1, 0)),
    ],
)
def test_a_value_may_be_younger_than_its_attribute(node, first, values):
    weights = {"pads": np.int64([0, 1]), "rows": np.int64([[0], [1]])}
    newer, older = (
        parse(f"g (float[2] X) => (float[?] Y) {{ Y = {node.format(each)} }}", first, **weights) for each in values
    )
    if first <= onnx.defs.onnx_opset_version():
        assert at_older_opset(older, first - 1)
    assert at_older_opset(newer, first - 1) is None


@pytest.mark.parametrize("pool", ["MaxPool", "AveragePool"])
def test_a_pool_keeps_opset_22_exactly_if_a_window_can_start_in_its_padding(pool):
    def is_lowered(size, **keywords):
        node = f"{pool}<kernel_shape=[{kernel}], strides=[{stride}], pads=[{pad},{pad}], ceil_mode=1>(X)"
        return bool(
            at_older_opset(parse(f"g (float[1,1,{size}] X) => (float[1,1,?] Y) {{ Y = {node} }}", 22), 21, **keywords)
        )

    for kernel, stride, pad in itertools.product((2, 3), (1, 2, 3), (0, 1)):
        is_same = {size: math.ceil((size + 2 * pad - kernel) / stride) * stride < size + pad for size in (6, 7, 8)}
        assert {size: is_lowered(size) for size in is_same} == is_same
        assert is_lowered("N") == all(is_same.values())
        assert is_lowered("N", is_for_placement=True)


WEIGHTS = {"one": np.int64([1]), "last": np.int64(-2), "parts": np.int64([1, 3]), "none": np.int64([])}
WEIGHTS |= {"grid": noise(2, 3, 3, 2), "box": np.float32([[0, 0, 1, 3]]), "first": np.int64([0])}


def on_images(nodes, opset, shape="2,4,4,2"):
    used = {name: array for name, array in WEIGHTS.items() if name in nodes}
    return parse(f"g (float[{shape}] X) => (float[] Y) {{ {nodes} }}", opset, **used)


@pytest.mark.parametrize(
    ("nodes", "opset", "wanted"),
    [
        ("Y = GridSample(X, grid)", 20, 19),
        ('Y = GridSample<mode="cubic">(X, grid)', 22, 16),
        ('Y = GridSample<mode="nearest">(X, grid)', 20, 19),
        ("Y = DFT(X)", 20, 19),
        ("Y = DFT(X, , last)", 20, 17),
        ("Y = ReduceMean<noop_with_empty_axes=1>(X, one)", 18, 17),
        ("axes = Constant<value_ints=[1, 2]>()\n Y = ReduceMax(X, axes)", 20, 13),
        ("wide = Unsqueeze(X, one)\n sum = ReduceSum(wide, first)\n Y = Squeeze(sum, one)", 13, 12),
        ("Y, rest = Split<axis=1, num_outputs=2>(X)", 18, 17),
        ("Y, rest = Split<axis=1>(X, parts)", 18, 11),
        ('Y = RoiAlign<coordinate_transformation_mode="output_half_pixel">(X, box, first)', 16, 15),
    ],
)
def test_what_was_only_renamed_or_moved_is_spelled_the_old_way(nodes, opset, wanted):
    model = on_images(nodes, opset)
    older = at_older_opset(model, wanted)
    got, want = (
        onnxruntime.InferenceSession(each.SerializeToString()).run(None, {"X": noise(2, 4, 4, 2)})[0]
        for each in (older, model)
    )
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, atol=1e-5)
    assert {each.name for each in older.graph.initializer} <= used_in(older.graph)


@pytest.mark.parametrize(
    ("nodes", "opset", "shape"),
    [
        ("Y = GridSample(X, X)", 20, "3,3,3,3,3"),
        ("Y = ReduceMean<noop_with_empty_axes=1>(X, none)", 18, "2"),
        ("Y = ReduceMean<noop_with_empty_axes=1>(X)", 18, "2"),
        ("axis = Size(X)\n Y = DFT(X, , axis)", 20, "1,1,1"),
        ("Y, rest = Split<num_outputs=2>(X)", 18, "3"),
        ("Y, rest = Split<num_outputs=2>(X)", 18, "N"),
        ("Y = RoiAlign(X, box, first)", 16, "1,1,4,4"),
    ],
)
def test_what_the_old_spelling_cannot_say_keeps_its_opset(nodes, opset, shape):
    assert at_older_opset(on_images(nodes, opset, shape), opset - 1) is None


def test_axes_that_a_caller_may_replace_become_no_attribute():
    text = "g (float[2,3] X, int64[1] axes) => (float[] Y) <int64[1] axes = {1}> { Y = ReduceMean(X, axes) }"
    assert at_older_opset(parse(text, 18), 17) is None
