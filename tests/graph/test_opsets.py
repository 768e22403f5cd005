import itertools
import math

import numpy as np
import onnx
import pytest

from bisect_ort.graph.opsets import at_older_opset, last_opset_without, opsets_before_revisions
from build_samples import parse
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
