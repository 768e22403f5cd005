"""What can be proved about a model's values from its graph alone, whatever it is fed."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, TypeProto, ValueInfoProto, helper, numpy_helper

from bisect_ort.graph.case import Array, Case
from bisect_ort.graph.data import data_tensors
from bisect_ort.graph.edits import add_initializer
from bisect_ort.graph.types import frozen_inputs, inferred, tensor_type_of, types_in
from bisect_ort.graph.walk import copy_of, graphs_in, is_constant, is_op, keep_items, nodes_in, unused_name, value_names
from bisect_ort.graph.weights import is_external, read_tensor

LARGEST_COMPUTED = 256  # elements
# Exporters build sizes, axes and pads from these. Each is cheap on small tensors, so they are evaluated here.
_BUILD_SHAPES = (
    *("Constant", "Identity", "Cast", "Neg", "Add", "Sub", "Mul", "Concat", "Reshape", "Squeeze", "Unsqueeze"),
    *("Transpose", "Slice", "Gather", "Shape", "ConstantOfShape"),
)
# ONNX cannot infer through ONNX Runtime's own operators. The first output of these has the type of their first input.
_KEEP_THEIR_TYPE = {
    *("Gelu", "FastGelu", "BiasGelu", "QuickGelu", "BiasSoftmax", "BiasAdd", "GroupNorm", "RotaryEmbedding"),
    *("SimplifiedLayerNormalization", "SkipLayerNormalization", "SkipSimplifiedLayerNormalization"),
}
Evaluate = Callable[[ModelProto], dict[str, Array] | None]  # runs a model that has no inputs


class Facts:
    """The types and the constants of a flattened model.

    A size is a fact only if it follows from the model's inputs, whose declarations ONNX Runtime enforces. Those of
    inner values are often left over from the export, so only their element types and ranks are taken.
    """

    def __init__(self, case: Case, *, may_infer: bool = True, evaluate: Evaluate | None = None) -> None:
        model = case.model
        self.opsets = {"" if each.domain == "ai.onnx" else each.domain: each.version for each in model.opset_import}
        self._ir_version, self._opset_imports = max(model.ir_version, 4), model.opset_import
        self.declared = types_in(model)
        self.evaluate = evaluate
        self._folder = case.folder
        self._names = value_names(model) | {node.name for node in nodes_in(model.graph)}
        self._producers = {name: node for node in nodes_in(model.graph) for name in node.output}
        provable = _without_claims(model)
        self._tensors = {tensor.name: tensor for graph in graphs_in(provable.graph) for tensor in graph.initializer}
        self.types: dict[str, TypeProto] = types_in(inferred(provable) if may_infer else provable)
        self._constants: dict[str, Array | None] = {}

    @classmethod
    def as_fed(cls, case: Case, *, may_infer: bool, evaluate: Evaluate | None = None) -> "Facts":
        """What holds for the inputs of this case. A repro is often fed what the user's model has as a constant."""
        model = (frozen_inputs(case) or case).draft()
        for tensor in data_tensors(case):
            is_steady = tensor.is_fed and len({run[tensor.name].digest for run in case.runs if tensor.name in run}) == 1
            if is_steady and tensor.looks_like_shape and case.runs[-1][tensor.name].shape is not None:
                keep_items(model.graph.initializer, lambda stored: stored.name != tensor.name)  # noqa: B023
                add_initializer(model, tensor.name, np.asarray(case.runs[-1][tensor.name].load()))
        return cls(case.with_model(model), may_infer=may_infer, evaluate=evaluate)

    def fork(self) -> "Facts":
        """A copy to make nodes with, so that an attempt that is dropped uses up no names."""
        other = copy.copy(self)
        other.types, other._producers = dict(self.types), dict(self._producers)
        other._names, other._constants = set(self._names), dict(self._constants)
        return other

    def new_name(self, wanted: str) -> str:
        return unused_name(wanted, self._names)

    def learn(self, node: NodeProto, types: dict[str, TypeProto]) -> None:
        """Takes note of a node that a rewrite has made."""
        self._producers |= dict.fromkeys(node.output, node)
        self.types |= types

    def producer(self, name: str) -> NodeProto | None:
        return self._producers.get(name)

    def stored(self, name: str) -> TensorProto | None:
        """The initializer or the Constant's tensor, unless a caller may replace it."""
        node = self.producer(name)
        if node and is_constant(node) and node.attribute and node.attribute[0].HasField("t"):
            return node.attribute[0].t
        return self._tensors.get(name)

    def constant(self, name: str) -> Array | None:
        """The value, if it is stored in the model or is a small tensor that is built from such values."""
        if (tensor := self.stored(name)) and is_external(tensor):
            return self._work_out(name)  # it is mapped, and Windows cannot remove a file while a map of it is kept
        if name not in self._constants:
            self._constants[name] = self._work_out(name)
        return self._constants[name]

    def _work_out(self, name: str) -> Array | None:
        node = self.producer(name)
        try:
            if tensor := self.stored(name):
                return read_tensor(tensor, self._folder)
            if node is None or not is_op(node, *_BUILD_SHAPES):
                return None
            known = {source: self.constant(source) for source in node.input if source}
            inputs = {source: value for source, value in known.items() if value is not None}
            if len(inputs) < len(known) or any(value.size > LARGEST_COMPUTED for value in inputs.values()):
                return None
            if is_op(node, "ConstantOfShape") and np.prod(inputs[node.input[0]], dtype=float) > LARGEST_COMPUTED:
                return None
            return self._computed(node, inputs)
        except Exception:  # a malformed tensor or node may be the very fault, and proves nothing
            return None

    def surely_holds(self, name: str, element: int) -> bool:
        """Whether a list of sizes has this element, even if the others are known only at run time."""
        if (value := self.constant(name)) is not None:
            return element in value
        node = self.producer(name)
        if node is None or not is_op(node, "Concat", "Identity", "Reshape", "Squeeze", "Unsqueeze"):
            return False
        return any(self.surely_holds(source, element) for source in node.input[: None if is_op(node, "Concat") else 1])

    def _computed(self, node: NodeProto, inputs: dict[str, Array]) -> Array:
        """By the reference's worker if it can, since onnx.reference is slow to import."""
        stored = [numpy_helper.from_array(value, name) for name, value in inputs.items()]
        graph = helper.make_graph([node], "constant", [], [ValueInfoProto(name=name) for name in node.output], stored)
        model = helper.make_model(graph, ir_version=self._ir_version, opset_imports=self._opset_imports)
        if self.evaluate and (values := self.evaluate(model)):
            return values[node.output[0]]
        from onnx.reference import ReferenceEvaluator

        results: Any = ReferenceEvaluator(graph, opsets=self.opsets).run(None, {})
        return np.asarray(results[0])


def _without_claims(original: ModelProto) -> ModelProto:
    """A copy for shape inference, without the sizes and the default values that nothing enforces."""
    model = copy_of(original)
    if model.ir_version >= 4:
        fed = {value.name for value in model.graph.input}
        keep_items(model.graph.initializer, lambda tensor: tensor.name not in fed)
    for number, graph in enumerate(graphs_in(model.graph)):
        for value in (*graph.output, *graph.value_info, *(graph.input if number else ())):
            for dimension in tensor_type_of(value.type).shape.dim:
                dimension.Clear()
        for node in graph.node:
            if node.op_type in _KEEP_THEIR_TYPE and node.input and node.output:
                node.CopyFrom(helper.make_node("Identity", node.input[:1], node.output[:1]))
    return model
