"""Where the weights of a model to ship are written."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from bisect_ort.graph.weights import INLINE_BELOW, save_to_ship
from build_samples import noise, parse


@pytest.mark.parametrize(("length", "suffixes"), [(4, [".onnx"]), (INLINE_BELOW, [".data", ".onnx"])])
def test_a_file_of_weights_is_shipped_only_if_it_holds_some(length, suffixes):
    model = parse(f"g (float[{length}] x) => (float[{length}] y) {{ y = Add(x, w) }}", w=noise(length))
    (fixed := Path("fixed")).mkdir()
    save_to_ship(model, Path(), fixed / "model.onnx", "ours.onnx", has_external_data=True)
    assert sorted(file.suffix for file in fixed.iterdir()) == suffixes
    (stored,) = onnx.load(fixed / "model.onnx").graph.initializer
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(stored), noise(length))
