"""Classifies nodes and values by their operators: quantized, approximated, random, or used as sizes."""

import functools
import re

from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from bisect_ort.graph.case import Case
from bisect_ort.graph.index import Index
from bisect_ort.graph.walk import all_nodes, constant_tensors, is_op, nodes_in_bodies

_RANDOM = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli")
_MARKS_OF_QUANTIZING = ("Quant", "quant", "QLinear", "QGemm", "QAttention", "Integer", "NBits")
_MOVE_ELEMENTS = {
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile", "Pad", "Slice", "Split"),
    *("Gather", "Concat", "MaxPool", "Resize", "Clip", "Relu", "DepthToSpace", "SpaceToDepth"),
}
# Kernels compute these to a fixed absolute accuracy, so a result near zero may be off by all of its value.
_APPROXIMATED = {
    *("Sigmoid", "Tanh", "Erf", "Softplus", "Log", "LogSoftmax", "Elu", "Selu", "Celu", "Mish", "Swish"),
    *("Gelu", "FastGelu", "BiasGelu", "QuickGelu", "HardSigmoid", "HardSwish", "LSTM", "GRU", "RNN"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Asinh", "Acosh", "Atanh", "DFT", "STFT"),
}
# Each element of their result is a sum of many products. Hardware may compute just these in a coarser format.
_PRODUCTS = ("MatMul", "Gemm", "Conv", "Einsum", "Attention", "LSTM", "GRU", "RNN")
_NAMES_OF_SCORES = re.compile("logit|score|prob|class|label", re.IGNORECASE)
# From which input on an operator takes sizes, axes or counts, and not data.
_FIRST_SHAPE_INPUT = {
    **dict.fromkeys(("ConstantOfShape", "BlackmanWindow", "HammingWindow", "HannWindow"), 0),
    **dict.fromkeys(("Reshape", "Expand", "Tile", "Squeeze", "Unsqueeze", "Slice", "Split", "SplitToSequence"), 1),
    **dict.fromkeys(("TopK", "Trilu", "CumSum", "Col2Im", "CenterCropPad", "AffineGrid", "DFT"), 1),
    "MaxUnpool": 2,
    "Resize": 3,
}
# The size of their result depends on the values that they get.
SELECTING_BY_VALUE = ("NonZero", "NonMaxSuppression", "Compress", "Unique")


def is_quantizing(node: NodeProto) -> bool:
    """Whether a node quantizes, dequantizes or computes on quantized values, judging by its operator's name."""
    return any(mark in node.op_type for mark in _MARKS_OF_QUANTIZING)


def moves_elements(node: NodeProto) -> bool:
    """Whether a node's output consists of elements of its first input, or of any input for a Concat."""
    return node.op_type in _MOVE_ELEMENTS


def is_quantized_model(model: ModelProto) -> bool:
    return any(map(is_quantizing, {node.op_type: node for node in all_nodes(model)}.values()))


def quantized_values(model: ModelProto) -> set[str]:
    """Returns the outputs of quantizing operators, and the values that only rearrange those.

    If such a value has an integer type, its elements stand for real numbers.
    """
    names: set[str] = set()
    for node in model.graph.node:
        sources = node.input if node.op_type == "Concat" else node.input[:1]
        if is_quantizing(node):
            names.update(node.output)
        elif moves_elements(node) and not names.isdisjoint(sources):
            names.update(node.output if node.op_type == "Split" else node.output[:1])
    return names


def has_approximations(model: ModelProto) -> bool:
    """Whether any node of the model `is_approximated`."""
    return any(map(is_approximated, all_nodes(model)))


def is_approximated(node: NodeProto) -> bool:
    """Whether kernels compute this operator only to an absolute accuracy, as they do Tanh."""
    return node.op_type in _APPROXIMATED


def sums_products(node: NodeProto) -> bool:
    """Whether a node is a matrix product, a convolution or the like, including fused and quantized forms."""
    return any(mark in node.op_type for mark in _PRODUCTS)


def scores_over_classes(model: ModelProto) -> set[str]:
    """Returns the outputs whose last axis seems to run over classes, judging by their names or a final Softmax."""
    names = {value.name for value in model.graph.output}
    softened = {
        node.output[0]
        for node in model.graph.node
        if is_op(node, "Softmax", "LogSoftmax") and all(each.i in (-1, 1, 2) for each in node.attribute)
    }
    return {name for name in names if name in softened or _NAMES_OF_SCORES.search(name)}


def draws_numbers(node: NodeProto) -> bool:
    """Whether a node's operator can draw random numbers. Dropout counts, though it does so only in training."""
    return is_op(node, *_RANDOM, "Dropout")


def random_nodes(index: Index) -> set[int]:
    """Returns the nodes that draw random numbers, themselves or in a body."""
    switched_off = functools.cache(lambda: _constants_that_are_false(index.graph))

    def is_random(node: NodeProto) -> bool:
        training_mode = node.input[2] if is_op(node, "Dropout") and len(node.input) > 2 else ""
        return is_op(node, *_RANDOM) or (bool(training_mode) and training_mode not in switched_off())

    return {
        position
        for position, node in enumerate(index.nodes)
        if is_random(node) or any(map(is_random, nodes_in_bodies(node)))
    }


def draws_random_numbers(case: Case) -> bool:
    """Whether any node of the case draws random numbers.

    Comparing two runs cannot tell: draws can agree by chance, and a seed means something else to every provider.
    """
    return bool(random_nodes(Index(case.model.graph)))


def _constants_that_are_false(graph: GraphProto) -> set[str]:
    flags = {name: tensor for name, tensor in constant_tensors(graph).items() if tensor.data_type == TensorProto.BOOL}
    return {name for name, flag in flags.items() if not any(flag.raw_data) and not any(flag.int32_data)}


def random_values(index: Index) -> set[str]:
    """Returns the values that depend on random numbers."""
    drawing, names = random_nodes(index), set[str]()
    for position in index.operators if drawing else ():
        if position in drawing or not names.isdisjoint(index.reads[position]):
            names.update(index.writes[position])
    return names


def shape_operands(model: ModelProto) -> set[str]:
    """Returns the values that are read only as sizes, axes or counts."""
    as_shape, as_data = set[str](), set[str]()
    for node in all_nodes(model):
        first = 1 if node.op_type.startswith("Reduce") else _FIRST_SHAPE_INPUT.get(node.op_type, len(node.input))
        for position, name in enumerate(node.input):
            is_shape = position >= first or (node.op_type == "Pad" and position in (1, 3))
            (as_shape if is_shape else as_data).add(name)
    return as_shape - as_data
