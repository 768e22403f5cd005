"""Guesses from a graph what each dynamic axis of its inputs is for, and finds the sizes that weights require."""

import ast
import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from onnx import ModelProto, NodeProto, ValueInfoProto

from bisect_ort.graph.attributes import attribute_of
from bisect_ort.graph.types import dtype_of, is_float, shape_of, types_in
from bisect_ort.graph.walk import graphs_in, is_constant, nodes_in, required_inputs, stored_names

Role = Literal[
    "batch",
    "past",  # the tokens in a decoder's cache
    "tokens",  # the new ones, or any other sequence of integers
    "total",  # both together, as in a decoder's mask
    "side",  # of an image
    "length",  # anything else, such as samples or frames
]
_CACHE = re.compile(r"past|cache|\d[._](key|value)$|(key|value)[._]?\d")
_OF_THE_ENCODER = re.compile(r"encoder|cross")
_ELEMENTWISE = ("Add", "Sub", "Mul", "Div")
_KEEP_THE_SHAPE = {
    *("Cast", "Identity", "Relu", "Sigmoid", "Tanh", "Neg", "Abs", "Clip", "Dropout", *_ELEMENTWISE),
    *("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"),
}
_ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
}


@dataclass(frozen=True)
class Axis:
    """A dynamic axis of an input."""

    input: str
    position: int
    name: str | None  # of its dimension; it may be an expression such as `past + 1`
    role: Role
    needed: int | None  # the size that a weight requires, if any


def dynamic_axes(model: ModelProto) -> list[Axis]:
    """Returns the dynamic axes of the model's required inputs."""
    readers: dict[str, list[NodeProto]] = {}
    for node in nodes_in(model.graph):
        for name in node.input:
            readers.setdefault(name, []).append(node)
    inputs, weights = required_inputs(model), _weight_shapes(model)
    caches = {value.name for value in inputs if _is_cache(value, readers.get(value.name, []), model)}
    axes = []
    for value in inputs:
        shape = shape_of(value.type) or []
        needed = _needed_sizes(value.name, list(range(len(shape))), readers, weights)
        for position, size in enumerate(shape):
            if not isinstance(size, int):
                role = _role(value, position, size or "", caches)
                axes.append(Axis(value.name, position, size, role, needed.get(position)))
    batches = {axis.name for axis in axes if axis.role == "batch" and axis.name}  # an LSTM's state has it second
    return [replace(axis, role="batch") if axis.name in batches and not axis.needed else axis for axis in axes]


def _is_cache(value: ValueInfoProto, readers: list[NodeProto], model: ModelProto) -> bool:
    """Whether an input is a decoder's cache: it is named like one, or the model returns it with something appended."""
    dtype = dtype_of(value.type)
    if dtype is None or not is_float(dtype) or len(shape_of(value.type) or []) < 3:
        return False
    returned = {output.name for output in model.graph.output}
    is_extended = any(node.op_type == "Concat" and node.output[0] in returned for node in readers)
    return is_extended or is_named_like_a_cache(value.name)


def is_named_like_a_cache(name: str) -> bool:
    return bool(_CACHE.search(name.lower()))


def _role(value: ValueInfoProto, position: int, dimension: str, caches: set[str]) -> Role:
    name, dimension, dtype = value.name.lower(), dimension.lower(), dtype_of(value.type)
    rank, is_the_encoders = len(shape_of(value.type) or []), _OF_THE_ENCODER.search(name)
    if "batch" in dimension or (position == 0 and rank > 1 and "seq" not in dimension):
        return "batch"
    if value.name in caches:
        return "length" if is_the_encoders else "past"
    if "mask" in name and caches and position == rank - 1 and not is_the_encoders:
        return "total"
    if is_the_encoders:
        return "length"
    if "mask" in name or "embeds" in name or (dtype is not None and dtype.kind in "iu" and rank <= 2):
        return "tokens"
    return "side" if re.search("height|width", dimension) or (rank >= 4 and "seq" not in dimension) else "length"


def _weight_shapes(model: ModelProto) -> dict[str, list[int]]:
    types = types_in(model)
    stored = (name for graph in graphs_in(model.graph) for name in stored_names(graph) if name in types)
    shapes = {name: [size for size in shape_of(types[name]) or [] if isinstance(size, int)] for name in stored}
    for node in nodes_in(model.graph):
        if is_constant(node) and node.attribute and node.output:
            shapes[node.output[0]] = list(node.attribute[0].t.dims)
        elif node.op_type in ("DequantizeLinear", "Cast", "Identity") and node.input and node.input[0] in shapes:
            shapes[node.output[0]] = shapes[node.input[0]]
    return shapes


def _needed_sizes(
    name: str,
    order: list[int],
    readers: Mapping[str, list[NodeProto]],
    weights: Mapping[str, list[int]],
    depth: int = 8,
) -> dict[int, int]:
    """Follows a value to the first weights that it meets, and returns the sizes that they require, by input axis.

    `order` has, for each axis of `name`, the axis of the model's input that it came from.
    """
    needed: dict[int, int] = {}
    for node in readers.get(name, []) if depth and order else []:
        weight = next((weights[other] for other in node.input if other in weights), [])
        is_its_data = node.input[0] == name or node.op_type in _ELEMENTWISE
        for axis, size in _sizes_for(node, weight).items() if is_its_data else ():
            if -len(order) <= axis < len(order):
                needed.setdefault(order[axis], size)
        if node.op_type == "Transpose":
            permutation = attribute_of(node, "perm", list(reversed(range(len(order)))))
            moved = [order[axis] for axis in permutation if axis < len(order)]
            needed = _needed_sizes(node.output[0], moved, readers, weights, depth - 1) | needed
        elif node.op_type in _KEEP_THE_SHAPE and len(weight) <= len(order):
            needed = _needed_sizes(node.output[0], order, readers, weights, depth - 1) | needed
    return needed


def _sizes_for(node: NodeProto, weight: list[int]) -> dict[int, int]:
    """Returns the sizes that a node's data must have to go with its weight, by axis."""
    op_type = node.op_type
    if op_type in ("Conv", "ConvInteger") and len(weight) > 2:
        return {1: weight[1] * attribute_of(node, "group", [1])[0]}
    if op_type in ("ConvTranspose", "BatchNormalization", "InstanceNormalization") and weight:
        return {1: weight[0]}
    if op_type in ("MatMul", "MatMulInteger") and weight:
        return {-1: weight[-2] if len(weight) > 1 else weight[0]}
    if op_type == "Gemm" and len(weight) == 2:
        return {-1: weight[attribute_of(node, "transB", [0])[0]]}
    if op_type in ("LSTM", "GRU", "RNN") and weight:
        return {-1: weight[-1]}
    if op_type in (*_ELEMENTWISE, "LayerNormalization"):
        return {axis - len(weight): size for axis, size in enumerate(weight) if size > 1}
    return {}


def evaluate(expression: str, sizes: Mapping[str, int]) -> int | None:
    """Computes a dimension such as `past + 1` or `2*s0`. Returns None for a plain name, or if a name is unknown."""

    def value_of(node: ast.expr) -> int:
        if isinstance(node, ast.BinOp):
            return int(_ARITHMETIC[type(node.op)](value_of(node.left), value_of(node.right)))
        if isinstance(node, ast.Constant) and isinstance(node.value, int):
            return node.value
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "floor":
            return value_of(node.args[0])
        return sizes[ast.unparse(node)]

    try:
        tree = ast.parse(expression[:200].strip(), mode="eval").body
        return None if isinstance(tree, ast.Name) else max(0, value_of(tree))
    except (SyntaxError, ValueError, LookupError, ZeroDivisionError):
        return None
