"""Finds the outputs of a slice that move in jumps.

A smooth result may be anywhere within several times its movement under nudges. A jump says only that the other side of
that step is right too. It excuses no other element, and no value that lies far from both sides.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import NodeProto

from bisect_ort.graph.index import Index
from bisect_ort.graph.operators import is_quantizing, moves_elements
from bisect_ort.graph.walk import is_op
from bisect_ort.graph.weights import read_tensor

_FLAT_BETWEEN_STEPS = ("Floor", "Ceil", "Round", "Sign", "Hardmax")
_SMOOTH_BETWEEN_STEPS = ("RoiAlign", "MaxRoiPool", "Mod", "Shrink")
_DECIDING = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal", "ArgMax", "ArgMin", "TopK", "Cast")


@dataclass(frozen=True)
class Steps:
    """How an output moves in jumps."""

    is_flat_between: bool
    sizes: tuple[float, float] | None = None  # the smallest and the largest step of a quantizer


def has_steps(node: NodeProto) -> bool:
    """Whether the least change of an operand can make its result jump."""
    return is_op(node, *_FLAT_BETWEEN_STEPS, *_SMOOTH_BETWEEN_STEPS, *_DECIDING) or gives_codes(node)


def gives_codes(node: NodeProto) -> bool:
    """Whether it rounds to the integers that stand for real numbers."""
    return node.op_type in ("QuantizeLinear", "DynamicQuantizeLinear") or node.op_type.startswith("QLinear")


def steps_of(index: Index, output: str, folder: Path) -> Steps | None:
    """Returns how an output jumps, or None for a smooth one and for one in which many jumps add up."""
    if (source := source_of(index, output)) is None:
        return None
    if is_op(source, *_FLAT_BETWEEN_STEPS):
        return Steps(is_flat_between=True)
    if is_op(source, *_SMOOTH_BETWEEN_STEPS) or _samples_the_nearest(source):
        return Steps(is_flat_between=False)
    if gives_codes(source) and output not in source.output[1:]:
        return Steps(True, (1, 1))
    if reads_rounded_codes(index, source) and (sizes := step_sizes(index, source, folder)):
        return Steps(True, sizes)
    return None


def source_of(index: Index, value: str) -> NodeProto | None:
    """Returns the node that computed a value's elements, above any that only moved them.

    Inputs and constants have none.
    """
    while index.is_computed(value):
        node = index.nodes[index.producer[value]]
        if not moves_elements(node) or is_op(node, "Concat", "Resize"):
            return node
        value = node.input[0]
    return None


def reads_rounded_codes(index: Index, node: NodeProto) -> bool:
    """Whether the node dequantizes codes that the slice itself has rounded to. Others are the same on both sides."""
    source = source_of(index, node.input[0]) if node.op_type == "DequantizeLinear" else None
    return source is not None and (is_quantizing(source) or is_op(source, "Concat", "Resize"))


def step_sizes(index: Index, dequantizer: NodeProto, folder: Path) -> tuple[float, float] | None:
    """Returns the smallest and the largest scale of a DequantizeLinear, or None if its scale is not constant."""
    name = dequantizer.input[1]
    scales = [read_tensor(each, folder) for each in index.select("initializer", [name])]
    if name in index.constants and name in index.producer:
        constant = index.nodes[index.producer[name]].attribute[0]
        scales = [read_tensor(constant.t, folder) if constant.HasField("t") else np.array(constant.f)]
    if not scales or not scales[0].size:
        return None
    sizes = np.abs(scales[0].astype(np.float64))
    return float(sizes.min()), float(sizes.max())


def _samples_the_nearest(node: NodeProto) -> bool:
    return is_op(node, "GridSample") and any(each.name == "mode" and each.s == b"nearest" for each in node.attribute)
