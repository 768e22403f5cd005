"""How far an honest kernel may be from the exact result of one node.

A kernel is taken to give the exact result of operands that are a little off, and to round that. So only the length of a
sum and the budgets of approximated functions are set here. Cancellation, steps and ties follow from running the slice.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from onnx import NodeProto

from bisect_ort.failure.precision import FLOAT16, FLOAT32, TF32, Precision
from bisect_ort.graph.operator_groups import TRANSFORMS
from bisect_ort.graph.operators import is_approximated, sums_products
from bisect_ort.graph.walk import is_op

ROUNDINGS_OF_VALUES = 4  # in the node's own format
ROUNDINGS_INSIDE = 64  # in the format that kernels calculate in, which is never narrower than float32

# The absolute errors that WGSL and Direct3D allow for a sine, and WebNN for erf, are of this size.
COARSE_BUDGET, COARSE_BUDGET_IN_HALF = 2**-11, 2**-7
FINE_BUDGET = 2**-16  # WGSL allows 1e-5 for tanh, from which kernels make the other smooth functions
_COARSELY_APPROXIMATED = ("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Erf")
_GELUS = ("Gelu", "BiasGelu", "FastGelu")
GELU_BUDGET = 2**-9  # kernels use its two forms for each other. Those are up to 2**-11 apart, and not at random.
TRANSFORM_BUDGET = 2**-13  # of the largest result. The CPU provider needs it unless the length is a power of two.

# These only move, choose or compare elements, so with the same operands they have one right result.
_EXACT = {
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile", "Pad", "Slice", "Split"),
    *("Gather", "GatherND", "GatherElements", "ScatterND", "ScatterElements", "Concat", "DepthToSpace", "SpaceToDepth"),
    *("Where", "Trilu", "Compress", "ReverseSequence", "Dropout", "OneHot", "CenterCropPad", "MaxUnpool"),
    *("Max", "Min", "Clip", "Relu", "ThresholdedRelu", "Abs", "Neg", "Sign", "Floor", "Ceil", "Round", "Hardmax"),
    *("MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin", "ArgMax", "ArgMin", "TopK", "NonZero", "Unique"),
    *("Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal", "IsNaN", "IsInf"),
}
_WITHOUT_ARITHMETIC = ("Constant", "ConstantOfShape", "Shape", "Size", "EyeLike", "Range", "If", "Loop", "Scan")
_ELEMENT_BY_ELEMENT = {
    *("Add", "Sub", "Mul", "Div", "Mod", "Pow", "Sqrt", "Exp", "Reciprocal", "Sum", "Mean", "Cosh", "Softsign"),
    *("LeakyRelu", "PRelu", "Shrink", "BatchNormalization", "RotaryEmbedding", "NonMaxSuppression"),
    *("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"),
}
_SAMPLING = ("Resize", "Upsample", "RoiAlign", "GridSample")
_ONLY_FIRST_IS_DATA = ("Resize", "Upsample", "Pow", "Dropout", "Pad", "OneHot")  # the others set shapes or powers
_STEPS_UP_TO_THE_CUBE = 5

Shape = Sequence[int]


@dataclass(frozen=True)
class Slack:
    """The most that the values around one node may be off."""

    operands: float = 0  # as a share of each element
    result: float = 0
    absolute: float = 0  # of the result
    one_rounding: float = 0  # the part of `result` that may fall to the same side in every element
    of_largest: float = 0  # as a share of the result's largest element
    data_operands: int | None = None  # how many of the first operands that goes for. None: all.


def slack_of(
    node: NodeProto, precision: Precision, operands: Sequence[Shape], result: Shape | None, *, is_lowered: bool
) -> Slack:
    """`is_lowered` says that the provider computes in less than the node's types, and so rounds its operands first."""
    inside = min(precision.epsilon, FLOAT32.epsilon)
    usual = max(ROUNDINGS_OF_VALUES * precision.epsilon, ROUNDINGS_INSIDE * inside)
    data_operands = 1 if node.op_type in _ONLY_FIRST_IS_DATA else None
    if node.op_type in _WITHOUT_ARITHMETIC or "Sequence" in node.op_type or "Optional" in node.op_type:
        return Slack()
    if is_op(node, "Cast", "CastLike"):  # to a narrower type, it may round either way
        return Slack(usual * is_lowered, usual * precision.drifts, one_rounding=usual * precision.drifts)
    if _is_exact(node):
        return Slack(usual * is_lowered, data_operands=data_operands)
    added_in = precision.epsilon if precision is FLOAT16 else inside  # hardware adds the coarser formats in float32
    of_sum = math.sqrt(_terms(node, operands, result)) * added_in
    of_operands = 0 if _normalizes(node) else of_sum
    if node.op_type in _SAMPLING:  # a position is rounded too, and a late one most
        of_operands = ROUNDINGS_OF_VALUES * FLOAT32.epsilon * _longest_axis([*operands, result or ()])
    if node.op_type in TRANSFORMS:
        of_operands += COARSE_BUDGET
    # A transform leaves noise where symmetry makes the exact result zero, and no nudge of an operand shows that.
    of_largest = max(usual, TRANSFORM_BUDGET) * (node.op_type in TRANSFORMS)
    budget = _budget(node, precision)
    return Slack(max(usual, of_operands), max(usual, of_sum), budget, usual, of_largest, data_operands)


def is_tanh_of_a_gelu(node: NodeProto, producers: Mapping[str, NodeProto]) -> bool:
    """Whether it reads a cubic. Runtimes fuse that form into a GELU, for which a kernel may use Erf instead."""
    above = [node] if is_op(node, "Tanh") else []
    for _ in range(_STEPS_UP_TO_THE_CUBE):
        above = [producers[name] for each in above for name in each.input if name in producers]
        above = [each for each in above if is_op(each, "Mul", "Add", "Pow", "Cast")]
        if any(each.op_type == "Pow" or len(set(each.input)) < len(each.input) for each in above):
            return True
    return False


def _is_exact(node: NodeProto) -> bool:
    words = {attribute.name: attribute.s for attribute in node.attribute}
    if is_op(node, "Resize", "Upsample"):
        return words.get("mode", b"nearest") == b"nearest"
    return node.op_type in _EXACT and words.get("reduction") not in (b"add", b"mul")


def _normalizes(node: NodeProto) -> bool:
    """Its sum is of one sign and divides the result, so an error in it does not grow with the operands."""
    return "Norm" in node.op_type or "Softmax" in node.op_type


def _budget(node: NodeProto, precision: Precision) -> float:
    if node.op_type in (*_COARSELY_APPROXIMATED, *_GELUS):
        in_full = GELU_BUDGET if node.op_type in _GELUS else COARSE_BUDGET
        return COARSE_BUDGET_IN_HALF if precision.drifts and precision is not TF32 else in_full
    return max(FINE_BUDGET, precision.epsilon) if is_approximated(node) and node.op_type not in TRANSFORMS else 0


def _terms(node: NodeProto, operands: Sequence[Shape], result: Shape | None) -> int:
    """How many values are added for one element. For an operator that is not known here, the longest axis."""
    first, weights = (*operands, (), ())[:2]
    is_recurrent_or_transform = sums_products(node) or node.op_type in TRANSFORMS
    if node.op_type in (*_ELEMENT_BY_ELEMENT, *_SAMPLING) or (is_approximated(node) and not is_recurrent_or_transform):
        return 1
    if is_op(node, "Conv", "ConvTranspose") and weights:
        return math.prod(weights) // max(1, weights[node.op_type == "ConvTranspose"])
    if is_op(node, "MatMul", "Softmax", "LayerNormalization", "RMSNormalization") and first:
        axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), -1)
        return first[-1] if axis in (-1, len(first) - 1) else math.prod(first[axis:])
    if is_op(node, "InstanceNormalization", "GroupNormalization"):
        return math.prod(first[2:])
    if kernel := next((attribute.ints for attribute in node.attribute if attribute.name == "kernel_shape"), None):
        return math.prod(kernel) * (1 if "Pool" in node.op_type else _longest_axis(operands))
    if node.op_type.startswith(("Reduce", "Global")) and result is not None:
        return math.prod(first) // max(1, math.prod(result))
    return _longest_axis(operands)


def _longest_axis(shapes: Sequence[Shape]) -> int:
    return max((size for shape in shapes for size in shape), default=1)
