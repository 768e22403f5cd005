"""The attributes that rewrites know, with their defaults. A node with any other is left alone."""

from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper

from bisect_ort.graph.walk import is_op, operator_of

# The rewrites were written for the operators as this opset defines them. Raise it after reading what has changed.
NEWEST_KNOWN_OPSET = 29


def _as_attribute(number: float) -> float:
    """Rounds a number to float32, as an attribute stores it."""
    return float(np.float32(number))


_ATTENTION = {"num_heads": None, "scale": None, "mask_filter_value": -10000.0, "unidirectional": 0}
# ONNX has no schemas of ONNX Runtime's own operators. None stands for an attribute without a default.
RUNTIME_OPERATORS: dict[str, dict[str, Any]] = {
    "SimplifiedLayerNormalization": {"axis": -1, "epsilon": _as_attribute(1e-5), "stash_type": 1},
    "com.microsoft.Attention": _ATTENTION | {"qkv_hidden_sizes": None, "do_rotary": 0, "past_present_share_buffer": 0},
    "com.microsoft.QAttention": _ATTENTION | {"do_rotary": 0, "past_present_share_buffer": 0},
    "com.microsoft.MultiHeadAttention": _ATTENTION,
    "com.microsoft.GroupQueryAttention": {
        "num_heads": None,
        "kv_num_heads": None,
        "scale": None,
        "softcap": None,
        "local_window_size": -1,
        "do_rotary": 0,
        "rotary_interleaved": 0,
        "smooth_softmax": -1,
    },
    "com.microsoft.RotaryEmbedding": {"interleaved": 0, "num_heads": 0, "rotary_embedding_dim": 0, "scale": 1.0},
    "com.microsoft.FusedMatMul": {"alpha": 1.0, "transA": 0, "transB": 0, "transBatchA": 0, "transBatchB": 0},
    "com.microsoft.MatMulNBits": {"K": None, "N": None, "bits": 4, "block_size": None, "accuracy_level": 0},
    "com.microsoft.DynamicQuantizeMatMul": {},
    "com.microsoft.MatMulIntegerToFloat": {},
    "com.microsoft.Gelu": {},
    "com.microsoft.BiasGelu": {},
    "com.microsoft.FastGelu": {},
    "com.microsoft.QuickGelu": {"alpha": _as_attribute(1.702)},
    "com.microsoft.SkipLayerNormalization": {"epsilon": _as_attribute(1e-12)},
    "com.microsoft.SkipSimplifiedLayerNormalization": {"epsilon": _as_attribute(1e-12)},
    "com.microsoft.EmbedLayerNormalization": {"epsilon": _as_attribute(1e-12), "mask_index_type": None},
    "com.microsoft.QLinearAdd": {},
    "com.microsoft.QLinearMul": {},
    "com.microsoft.QLinearSigmoid": {},
    "com.microsoft.QLinearLeakyRelu": {"alpha": _as_attribute(0.01)},
    "com.microsoft.QLinearConcat": {"axis": None},
    "com.microsoft.QLinearGlobalAveragePool": {"channels_last": 0},
    "com.microsoft.QLinearAveragePool": {
        **dict.fromkeys(("kernel_shape", "strides", "pads")),
        **dict.fromkeys(("channels_last", "ceil_mode", "count_include_pad"), 0),
        "auto_pad": b"NOTSET",
    },
    "com.microsoft.Trilu": {"upper": 1},
    "com.microsoft.QuantizeLinear": {"axis": 1},
    "com.microsoft.DequantizeLinear": {"axis": 1},
}


def known_attributes(node: NodeProto, opset: int) -> dict[str, Any] | None:
    """Returns the default of each attribute of the node's operator, or None if that is unknown or too new."""
    if operator_of(node) in RUNTIME_OPERATORS:
        return RUNTIME_OPERATORS[operator_of(node)]
    if not is_op(node, node.op_type) or not onnx.defs.has(node.op_type, opset):
        return None
    schema = onnx.defs.get_schema(node.op_type, opset)
    if schema.since_version > NEWEST_KNOWN_OPSET:
        return None
    defaults = {name: attribute.default_value for name, attribute in schema.attributes.items()}
    return {name: helper.get_attribute_value(default) if default.type else None for name, default in defaults.items()}
