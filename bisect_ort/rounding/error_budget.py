"""Says how far a correct kernel may be from the exact result of one node.

A kernel is taken to give the exact result of operands that are a little off, and to round that. So only the length of a
sum and the bounds of approximated functions are set here. Cancellation, steps and ties follow from running the slice.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from onnx import NodeProto

from bisect_ort.failure.precision import FLOAT16, FLOAT32, TF32, Precision
from bisect_ort.graph.operator_groups import TRANSFORMS
from bisect_ort.graph.operators import is_approximated, sums_products
from bisect_ort.graph.walk import is_op
from bisect_ort.rounding.limits import ROUNDINGS_INSIDE, ROUNDINGS_OF_VALUES, TRANSFORM_BUDGET

TERMS_FOR_ONE_ROUNDING = 16  # in a sum of like values the roundings fall to one side, and add up

# The absolute errors that WGSL and Direct3D allow for a sine, and WebNN for erf, are of this size.
# Kernels also use the two forms of a GELU for each other, and its Erf and its Tanh are up to 3.6e-4 apart.
COARSE_BOUND, COARSE_BOUND_IN_HALF = 2**-11, 2**-7
FINE_BOUND = 2**-16  # WGSL allows 1e-5 for tanh, from which kernels make the other smooth functions
_COARSELY_APPROXIMATED = ("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Erf")
# Near zero these are proportional to their operand, so an absolute error can be all of a small result.
THROUGH_ZERO = ("Sin", "Tan", "Asin", "Atan", "Erf", "Tanh", "Sinh", "Asinh", "Atanh", "Elu", "Selu", "Celu")
_GELUS = ("Gelu", "BiasGelu", "FastGelu")
_GATED = (*_GELUS, "QuickGelu", "Swish", "Mish", "HardSwish")  # the operand times an approximated function of it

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
class ErrorBudget:
    """How far the values around one node may be off.

    `operands` and `result` are usual errors, which a verdict multiplies by its margin. The bounds are worst cases,
    and get no margin.
    """

    operands: float = 0  # as a share of each element
    result: float = 0
    one_sided: float = 0  # the part of `result` that may fall to the same side in every element
    bound: float = 0  # on the absolute error of the result
    is_gated: bool = False  # `bound` is a share of the operand's magnitude
    bound_of_largest: float = 0  # as a share of the result's largest element
    data_operands: int | None = None  # how many of the first operands are nudged. None: all.


def error_budget_of(
    node: NodeProto, precision: Precision, terms: int, longest_axis: int, *, is_lowered: bool, with_sums: bool
) -> ErrorBudget:
    """Returns the error budget of a node that computes in `precision`, and adds `terms` values for each element.

    `is_lowered` says that the provider computes in less than the node's types, and so rounds its operands first.
    Without `with_sums`, a sum may only be as far off as a few roundings of its terms put it. No kernel can do better.
    """
    usual = max(ROUNDINGS_OF_VALUES * precision.epsilon, ROUNDINGS_INSIDE * min(precision.epsilon, FLOAT32.epsilon))
    data_operands = 1 if node.op_type in _ONLY_FIRST_IS_DATA else None
    if is_op(node, "Cast", "CastLike"):  # to a narrower type, it may round either way
        return ErrorBudget(usual * is_lowered, usual * precision.drifts, usual * precision.drifts)
    if is_without_arithmetic(node):
        return ErrorBudget()
    if is_exact(node):
        return ErrorBudget(usual * is_lowered, data_operands=data_operands)

    of_operands, of_result = _errors_of_a_sum(node, precision, terms) if with_sums else (0, 0)
    if node.op_type in _SAMPLING:  # a position is rounded too, and a late one most
        of_operands = ROUNDINGS_OF_VALUES * FLOAT32.epsilon * longest_axis
    return ErrorBudget(
        max(usual, of_operands),
        max(usual, of_result),
        usual,
        bound_of(node, precision),
        node.op_type in _GATED,
        # A transform leaves noise where symmetry makes the exact result zero, and no nudge of an operand shows that.
        2 * max(usual, TRANSFORM_BUDGET) * (node.op_type in TRANSFORMS),
        data_operands,
    )


def rounding_of_a_sum(precision: Precision) -> float:
    """Returns the relative error of one addition.

    Hardware adds the formats that are coarser than float16 in float32.
    """
    return precision.epsilon if precision is FLOAT16 else min(precision.epsilon, FLOAT32.epsilon)


def _errors_of_a_sum(node: NodeProto, precision: Precision, terms: int) -> tuple[float, float]:
    """Returns the relative errors of a sum's operands and of its result, capped near what makes an answer useless."""
    by_chance = math.sqrt(terms) * rounding_of_a_sum(precision)
    to_one_side = terms / TERMS_FOR_ONE_ROUNDING * rounding_of_a_sum(precision)
    of_operands = 0 if _normalizes(node) else by_chance + COARSE_BOUND * (node.op_type in TRANSFORMS)
    return min(of_operands, 2 * precision.usable), min(max(by_chance, to_one_side), precision.usable / 2)


def is_tanh_of_a_gelu(node: NodeProto, producers: Mapping[str, NodeProto]) -> bool:
    """Whether the node is a Tanh of a cubic. Runtimes fuse that into a GELU, for which a kernel may use Erf."""
    above = [node] if is_op(node, "Tanh") else []
    for _ in range(_STEPS_UP_TO_THE_CUBE):
        above = [producers[name] for each in above for name in each.input if name in producers]
        above = [each for each in above if is_op(each, "Mul", "Add", "Pow", "Cast")]
        if any(each.op_type == "Pow" or len(set(each.input)) < len(each.input) for each in above):
            return True
    return False


def is_without_arithmetic(node: NodeProto) -> bool:
    return node.op_type in _WITHOUT_ARITHMETIC or "Sequence" in node.op_type or "Optional" in node.op_type


def is_exact(node: NodeProto) -> bool:
    """Whether the node only moves, chooses or compares elements, and so has one right result."""
    words = {attribute.name: attribute.s for attribute in node.attribute}
    if is_op(node, "Resize", "Upsample"):
        return words.get("mode", b"nearest") == b"nearest"
    return node.op_type in _EXACT and words.get("reduction") not in (b"add", b"mul")


def adds_nothing_up(node: NodeProto) -> bool:
    """Whether each element of its result comes from one element of each operand, or from a few neighbours."""
    if is_exact(node) or is_without_arithmetic(node) or node.op_type in (*_ELEMENT_BY_ELEMENT, *_SAMPLING, "Cast"):
        return True
    return is_approximated(node) and not (sums_products(node) or node.op_type in (*TRANSFORMS, "LogSoftmax"))


def _normalizes(node: NodeProto) -> bool:
    """Whether the node divides by a sum of one sign. An error in such a sum does not grow with the operands."""
    return "Norm" in node.op_type or "Softmax" in node.op_type


def bound_of(node: NodeProto, precision: Precision) -> float:
    """Returns the bound on the absolute error of an approximated function, and zero for any other node."""
    coarse = COARSE_BOUND_IN_HALF if precision.drifts and precision is not TF32 else COARSE_BOUND
    if node.op_type in _GELUS:
        return coarse / 2
    if node.op_type in _COARSELY_APPROXIMATED:
        return coarse
    is_fine = is_approximated(node) and node.op_type not in TRANSFORMS
    return max(FINE_BOUND, 2 * ROUNDINGS_OF_VALUES * precision.epsilon) * is_fine


def terms_of(node: NodeProto, operands: Sequence[Shape], result: Shape | None) -> int:
    """Returns how many values the node adds for one element. An unknown operator is taken to add its longest axis."""
    first, weights = (*operands, (), ())[:2]
    if adds_nothing_up(node):
        return 1
    if is_op(node, "Conv", "ConvTranspose") and weights:
        return math.prod(weights) // max(1, weights[node.op_type == "ConvTranspose"])
    if is_op(node, "MatMul", "Softmax", "LogSoftmax", "LayerNormalization", "RMSNormalization") and first:
        axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), -1)
        return first[-1] if axis in (-1, len(first) - 1) else math.prod(first[axis:])
    if is_op(node, "InstanceNormalization", "GroupNormalization"):
        return math.prod(first[2:])
    if kernel := next((attribute.ints for attribute in node.attribute if attribute.name == "kernel_shape"), None):
        return math.prod(kernel) * (1 if "Pool" in node.op_type else longest_axis_of(operands))
    if node.op_type.startswith(("Reduce", "Global")):
        return math.prod(first) // max(1, math.prod(result or ()))
    return longest_axis_of(operands)


def longest_axis_of(shapes: Sequence[Shape]) -> int:
    return max((size for shape in shapes for size in shape), default=1)
