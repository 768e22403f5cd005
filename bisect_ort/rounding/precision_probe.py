"""Measures the format in which a provider really computes float32, with products whose answer is known.

Row k holds 1 + 2**-k, and is multiplied by the identity. The last row that survives gives the number of bits.
"""

from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from bisect_ort.failure.precision import BFLOAT16, FLOAT16, TF32, Precision, coarsest
from bisect_ort.graph.case import Array, Case, Feed, Feeds

ROWS, COLUMNS = 32, 64  # sizes for which hardware uses its matrix units
BITS_OF_FLOAT32, BEYOND_FLOAT16 = 23, 2.0**20
_FEWEST_BITS = ((20, None), (10, TF32), (7, BFLOAT16))
# These are the defaults, which the default bundle of onnxruntime-web does not work out by itself.
_WINDOW: dict[str, Any] = {"kernel_shape": [1, 1], "strides": [1, 1], "dilations": [1, 1], "pads": [0, 0, 0, 0]}


def precision_probe(folder: Path) -> Case:
    """Returns a MatMul and a Conv whose results show how many bits the provider keeps."""
    rows = np.ones(ROWS, np.float32)
    rows[:BITS_OF_FLOAT32] += 2.0 ** -np.arange(1, BITS_OF_FLOAT32 + 1)
    rows[-1] = BEYOND_FLOAT16
    matrix, identity = np.tile(rows[:, None], COLUMNS), np.eye(COLUMNS, dtype=np.float32)
    feeds = {"matrix": matrix, "image": np.ascontiguousarray(matrix.T).reshape(1, COLUMNS, 4, -1)}
    graph = helper.make_graph(
        [
            helper.make_node("MatMul", ["matrix", "identity"], ["matrix again"]),
            helper.make_node("Conv", ["image", "kernel"], ["image again"], **_WINDOW),
        ],
        "gauge",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, each.shape) for name, each in feeds.items()],
        [helper.make_tensor_value_info(f"{name} again", TensorProto.FLOAT, each.shape) for name, each in feeds.items()],
        [numpy_helper.from_array(identity, "identity"), numpy_helper.from_array(identity[..., None, None], "kernel")],
    )
    model = helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", 13)])
    return Case(model, [{name: Feed.of(each) for name, each in feeds.items()}], folder)


def read_precision_probe(outputs: Feeds) -> Precision | None:
    """Returns the format that the probe was computed in.

    It is None for float32, and if no format explains the result.
    """
    matrix, image = (np.asarray(outputs[name].load()) for name in ("matrix again", "image again"))
    if matrix.size != ROWS * COLUMNS or image.size != ROWS * COLUMNS:
        return None
    return coarsest(map(_format_of, (matrix.reshape(ROWS, COLUMNS)[:, 0], image.reshape(COLUMNS, ROWS)[0])))


def _format_of(rows: Array) -> Precision | None:
    steps = 2.0 ** -np.arange(1, BITS_OF_FLOAT32 + 1)
    bits = int(np.cumprod(np.abs(rows[:BITS_OF_FLOAT32] - (1 + steps)) < steps / 2).sum())
    found = next((precision for fewest, precision in _FEWEST_BITS if bits >= fewest), None)
    return FLOAT16 if found is TF32 and rows[-1] != BEYOND_FLOAT16 else found
