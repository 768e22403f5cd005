"""Works out what is true of a model's values for every input: their types, their shapes, and which are constant."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, TypeProto, ValueInfoProto, helper, numpy_helper

from bisect_ort.graph.case import Array, Case
from bisect_ort.graph.data import data_tensors, read_data
from bisect_ort.graph.edits import add_initializer
from bisect_ort.graph.provable import enforced_only, provable_types
from bisect_ort.graph.types import frozen_inputs, is_valid, types_in
from bisect_ort.graph.walk import (
    graphs_in,
    is_constant,
    is_op,
    keep_items,
    nodes_in,
    opsets_of,
    unused_name,
    value_names,
)
from bisect_ort.graph.weights import is_external, read_tensor

LARGEST_COMPUTED = 256  # elements
# Exporters build sizes, axes and pads from these. Each is cheap on small tensors, so they are evaluated here.
_BUILD_SHAPES = (
    *("Constant", "Identity", "Cast", "Neg", "Add", "Sub", "Mul", "Concat", "Reshape", "Squeeze", "Unsqueeze"),
    *("Transpose", "Slice", "Gather", "Shape", "ConstantOfShape"),
)
Bounds = tuple[int, int]  # the least and the greatest of some integers
Evaluate = Callable[[ModelProto], dict[str, Array] | None]  # runs a model that has no inputs


class Facts:
    """The types and the constants of a flattened model, on which the guards of rewrites rely.

    A size or a rank is a fact only if it follows from the model's inputs. See `provable.py`.
    """

    def __init__(self, case: Case, *, evaluate: Evaluate | None = None) -> None:
        model = case.model
        self.opsets = opsets_of(model)
        self._ir_version, self._opset_imports = max(model.ir_version, 4), model.opset_import
        self.declared = types_in(model)
        self.evaluate = evaluate
        self._model, self._folder, self._may_infer = model, case.folder, case.may_infer
        self._names = value_names(model) | {node.name for node in nodes_in(model.graph)}
        self._producers = {name: node for node in nodes_in(model.graph) for name in node.output}
        provable = enforced_only(model)
        self._tensors = {tensor.name: tensor for graph in graphs_in(provable.graph) for tensor in graph.initializer}
        self.types: dict[str, TypeProto] = provable_types(model) if case.may_infer else types_in(provable)
        self._constants: dict[str, Array | None] = {}
        self.fed_bounds: dict[str, Bounds] = {}  # of the integer inputs, which only `as_fed` knows

    @classmethod
    def as_fed(cls, case: Case, *, evaluate: Evaluate | None = None) -> "Facts":
        """Returns the facts that hold for the shapes and the small integer inputs that this case is fed.

        A repro often gets as an input what the user's model has as a constant.
        """
        model = (frozen_inputs(case) or case).draft()
        for tensor in data_tensors(case):
            is_steady = (
                tensor.is_fed and len({run[tensor.name].checksum for run in case.runs if tensor.name in run}) == 1
            )
            if is_steady and tensor.looks_like_shape and case.runs[-1][tensor.name].shape is not None:
                keep_items(model.graph.initializer, lambda stored: stored.name != tensor.name)  # noqa: B023
                add_initializer(model, tensor.name, np.asarray(case.runs[-1][tensor.name].load()))
        facts = cls(case.with_model(model), evaluate=evaluate)
        fed = (tensor.name for tensor in data_tensors(case) if tensor.is_fed and tensor.dtype.kind in "iu")
        for name, arrays in read_data(case, fed).items():
            if ends := [int(end) for array in arrays if array.size for end in (array.min(), array.max())]:
                facts.fed_bounds[name] = min(ends), max(ends)
        return facts

    @property
    def has_clashing_types(self) -> bool:
        """Whether the nodes disagree on a type even when the declarations of inner values are ignored."""
        model = enforced_only(self._model)
        for graph in graphs_in(model.graph):
            del graph.value_info[:]
        return self._may_infer and not is_valid(model)

    def fork(self) -> "Facts":
        """Returns a copy to build nodes with, so that an attempt that is dropped uses up no names."""
        other = copy.copy(self)
        other.types, other._producers = dict(self.types), dict(self._producers)
        other._names, other._constants = set(self._names), dict(self._constants)
        return other

    def new_name(self, wanted: str) -> str:
        """Returns `wanted`, numbered if a value or a node has that name, and reserves it."""
        return unused_name(wanted, self._names)

    def learn(self, node: NodeProto, types: dict[str, TypeProto]) -> None:
        """Adds a node that a rewrite has made, and the types of its outputs."""
        self._producers |= dict.fromkeys(node.output, node)
        self.types |= types

    def producer(self, name: str) -> NodeProto | None:
        return self._producers.get(name)

    def is_input(self, name: str) -> bool:
        """Whether the caller gives this value to the main graph."""
        return any(each.name == name for each in self._model.graph.input)

    def stored(self, name: str) -> TensorProto | None:
        """Returns the initializer or Constant tensor of this name.

        An input's default, which can be overridden, is None.
        """
        node = self.producer(name)
        if node and is_constant(node) and node.attribute and node.attribute[0].HasField("t"):
            return node.attribute[0].t
        return self._tensors.get(name)

    def constant(self, name: str) -> Array | None:
        """Returns a value that the model stores, or a small one that it computes from such values. Else None."""
        if (tensor := self.stored(name)) and is_external(tensor):
            return self._work_out(name)  # not cached: Windows cannot remove a file while it is mapped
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
        """Evaluates a node on constant inputs. `evaluate` is tried first, since onnx.reference is slow to import."""
        stored = [numpy_helper.from_array(value, name) for name, value in inputs.items()]
        graph = helper.make_graph([node], "constant", [], [ValueInfoProto(name=name) for name in node.output], stored)
        model = helper.make_model(graph, ir_version=self._ir_version, opset_imports=self._opset_imports)
        if self.evaluate and (values := self.evaluate(model)):
            return values[node.output[0]]
        from onnx.reference import ReferenceEvaluator

        results: Any = ReferenceEvaluator(graph, opsets=self.opsets).run(None, {})
        return np.asarray(results[0])
