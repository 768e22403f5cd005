"""A variation changes one aspect, and whatever else must change for the nodes to run."""

import numpy as np
import onnx
import pytest

import in_process
from bisect_ort.diagnose.operand_variations import with_other_optional_values, with_spanning_indices
from bisect_ort.diagnose.rank_variations import with_other_ranks
from bisect_ort.diagnose.variations import with_default_attributes, with_floats_for_integers
from build_samples import noise, parse


def varied(kind, node, x, **stored):
    element = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(x.dtype)).lower()
    model = parse(f"g ({element}{list(x.shape)} x) => (float[1] y) {{ y = {node} }}", 18, **stored)
    model.graph.output[0].ClearField("type")
    return list(kind(in_process.case_of(model, x=x)))


def result_of(variation):
    return in_process.record(variation.case)[0]["y"]


@pytest.mark.parametrize(
    ("node", "x", "items", "shape"),
    [
        ("Reshape(x, items)", noise(2, 6), [-1, 2, 1, 1, 1, 3], (4, 1, 1, 1, 3)),
        ("Reshape(x, items)", noise(2, 2, 1, 1, 3), [4, 3], (4, 3)),
        ("Expand(x, items)", noise(3), [2, 1, 1, 2, 3], (1, 1, 2, 3)),
        ("Unsqueeze(x, items)", noise(2, 2, 2, 3), [4], (2, 2, 3, 1)),
        ("Tile(x, items)", noise(2, 2, 3), [1, 1, 2], (2, 6)),
        ("Pad(x, items)", noise(2, 2, 3), [0, 0, 1, 0, 0, 2], (2, 6)),
        ("ReduceSum(x, items)", noise(2, 2, 3), [2], (2, 1)),
    ],
)
def test_sizes_and_axes_follow_the_data_to_a_lower_rank(node, x, items, shape):
    assert result_of(varied(with_other_ranks, node, x, items=np.int64(items))[0]).shape == shape


def test_a_window_loses_its_third_axis():
    node, codes = "ConvInteger<pads=[0,1,0,0,1,0]>(x, w)", np.ones((1, 1, 2, 2, 2), np.uint8)
    (variation,) = varied(with_other_ranks, node, codes, w=codes)
    assert result_of(variation).shape == (1, 1, 3, 1)


def test_data_is_cut_to_its_indices():
    (variation,) = varied(with_spanning_indices, "GatherElements(x, at)", noise(3, 5), at=np.zeros((2, 4), np.int64))
    assert (variation.aspect, variation.case.runs[0]["x"].shape) == ("size", (3, 4))


def test_integers_become_floats():
    assert result_of(varied(with_floats_for_integers, "Relu(x)", np.int32([1, -1]))[0]).dtype == np.float32


def test_each_optional_input_is_left_out_in_turn():
    found = varied(with_other_optional_values, "Clip(x, low, high)", noise(2), low=np.float32(0), high=np.float32(1))
    assert [list(each.case.model.graph.node[0].input) for each in found] == [["x", "low"], ["x", "", "high"]]


def test_a_recurrent_node_loses_its_activations_or_a_direction():
    node = 'RNN<hidden_size=2, activations=["Relu", "Relu"], direction="bidirectional">(x, w, w)'
    found = {each.aspect: each for each in varied(with_default_attributes, node, noise(3, 1, 2), w=noise(2, 2, 2))}
    assert found["attribute:activations"].failing == "with activations=[Relu, Relu]"
    assert result_of(found["attribute:activations"]).shape == (3, 2, 1, 2)
    assert result_of(found["attribute:direction"]).shape == (3, 1, 1, 2)
