"""Mend the file: element types that contradict each other, as the converters to float16 leave them.

Such a converter changes the weights and the declarations. It may miss a Cast or a ConstantOfShape, which then gives
float32 under a declaration of float16, and it may let inner nodes read an output that it has cast back to float32.
"""

from collections import ChainMap, defaultdict
from collections.abc import MutableMapping, Sequence, Set

import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper
from onnx.defs import OpSchema

from bisect_ort.graph.case import Case
from bisect_ort.graph.opsets import schema_of
from bisect_ort.graph.value_facts import Facts
from bisect_ort.graph.walk import bodies_of, copy_of, is_op, nodes_in, replace_items, unused_name, value_names
from bisect_ort.graph.widening import FLOAT_BYTES, cast_node
from bisect_ort.rewrites.registry import mend
from bisect_ort.rewrites.site import require

_FIT_EVERY_FLOAT = (TensorProto.BOOL, TensorProto.INT8, TensorProto.UINT8)
Elements = MutableMapping[str, int]  # the element type of each tensor of which it is known


@mend(helps_with="declared_shape")
def reconcile_types(case: Case, facts: Facts, suspects: Set[str]) -> ModelProto:
    """Declares the element types that the nodes give, and adds casts where floats of two types meet.

    Such a node computes in the wider type, and only its result is rounded to the type that the model meant.
    """
    model = case.draft()
    _Reconciler(model, model.graph, ChainMap(), value_names(model) | {n.name for n in nodes_in(model.graph)}).run()
    require(model != case.model, "its element types agree")
    return model


def _are_other_floats(one: int | None, other: int | None) -> bool:
    return one != other and one in FLOAT_BYTES and other in FLOAT_BYTES


def _type_text(element: int) -> str:
    return f"tensor({TensorProto.DataType.Name(element).lower()})"


def _formal(parameters: Sequence[OpSchema.FormalParameter], position: int) -> OpSchema.FormalParameter:
    return parameters[min(position, len(parameters) - 1)]


class _Reconciler:
    """Goes through one graph in running order, with the types that its values really have."""

    def __init__(self, model: ModelProto, graph: GraphProto, outer: ChainMap[str, int], taken: set[str]) -> None:
        self._model, self._graph, self._taken = model, graph, taken
        self._is_body = graph is not model.graph
        self._real = outer.new_child({tensor.name: tensor.data_type for tensor in graph.initializer})
        self._real.update(self._stated(graph.input))
        self._declared, self._outputs = self._stated([*graph.value_info, *graph.output]), self._stated(graph.output)
        self._before_widening: dict[str, str] = {}  # for each output that a Cast has widened, its source
        self._casts: dict[tuple[str, int], str] = {}
        self._nodes: list[NodeProto] = []

    @staticmethod
    def _stated(values: Sequence[onnx.ValueInfoProto]) -> Elements:
        return {value.name: element for value in values if (element := value.type.tensor_type.elem_type)}

    def run(self) -> None:
        for node in map(copy_of, self._graph.node):
            self._add(node)
        replace_items(self._graph.node, self._nodes)
        for value in (*self._graph.value_info, *self._graph.output):
            if value.type.tensor_type.elem_type and value.name in self._real:
                value.type.tensor_type.elem_type = self._real[value.name]

    def _add(self, node: NodeProto) -> None:
        schema, narrow = schema_of(node, self._model), None
        if bodies := bodies_of(node):
            given = self._results_of_bodies(node, bodies)
        elif schema and schema.outputs and (schema.inputs or not node.input):
            self._read_outputs_before_their_cast(node, schema)
            narrow = self._widen_inputs(node, schema)
            given = self._inferred(node, schema)
        else:
            self._read_outputs_before_their_cast(node, None)
            node.input[:] = [self._as(name, self._declared.get(name)) for name in node.input]
            given = {}
        self._nodes.append(node)
        for position, name in enumerate(node.output):
            if name and (real := given.get(name) or self._declared.get(name)):
                wanted = self._declared.get(name, narrow if real == TensorProto.FLOAT else None)
                self._real[name] = real
                if wanted and _are_other_floats(real, wanted) and (narrow or self._keeps_its_type(node, name)):
                    node.output[position] = unused_name(f"{name}_before_cast", self._taken)
                    self._nodes.append(cast_node(node.output[position], name, wanted, self._taken))
                    self._real[name] = wanted
        if is_op(node, "Cast") and self._outputs.get(node.output[0]) == TensorProto.FLOAT:
            self._before_widening[node.output[0]] = node.input[0]

    def _keeps_its_type(self, node: NodeProto, name: str) -> bool:
        """Whether an output is cast to its declared type. One of the model is declared anew if that would round it."""
        if name not in self._outputs:
            return False
        is_exact = is_op(node, "Cast") and self._real.get(node.input[0]) in (self._outputs[name], *_FIT_EVERY_FLOAT)
        return is_exact or self._is_body

    def _read_outputs_before_their_cast(self, node: NodeProto, schema: OpSchema | None) -> None:
        """Lets a node that is meant to compute in a narrow type read what an output was before it was widened."""
        for position, name in enumerate(node.input):
            source = self._before_widening.get(name, "")
            if FLOAT_BYTES.get(self._real.get(source, 0)) != 2:
                continue
            kin = node.output[:1]
            if schema:
                kind = _formal(schema.inputs, position).type_str
                sides = ((schema.inputs, node.input), (schema.outputs, node.output))
                kin = [
                    each
                    for formal, names in sides
                    for at, each in enumerate(names)
                    if _formal(formal, at).type_str == kind
                ]
            if self._real[source] in (self._real.get(each) or self._declared.get(each) for each in kin):
                node.input[position] = source

    def _widen_inputs(self, node: NodeProto, schema: OpSchema) -> int | None:
        """Casts the floats that must have one type to one that holds all of them, and that the operator takes.

        Returns the narrowest type that they had, or None if nothing had to be cast.
        """
        positions: dict[str, list[int]] = defaultdict(list)
        for position, name in enumerate(node.input):
            formal = _formal(schema.inputs, position)
            if self._real.get(name) in FLOAT_BYTES and formal.is_homogeneous:
                positions[formal.type_str].append(position)
        narrow = None
        for same in positions.values():
            elements = sorted({self._real[node.input[position]] for position in same}, key=FLOAT_BYTES.__getitem__)
            takes = _formal(schema.inputs, same[0]).types
            wide = max(TensorProto.FLOAT, elements[-1], key=FLOAT_BYTES.__getitem__)
            if (elements[1:] or _type_text(elements[0]) not in takes) and _type_text(wide) in takes:
                narrow = elements[0]
                for position in same:
                    node.input[position] = self._as(node.input[position], wide)
        return narrow

    def _inferred(self, node: NodeProto, schema: OpSchema) -> Elements:
        """Returns the types of a node's results, or none if ONNX cannot tell."""
        opsets = list(self._model.opset_import)
        try:
            types = {name: helper.make_tensor_type_proto(self._real[name], None) for name in node.input if name}
            found = onnx.shape_inference.infer_node_outputs(schema, node, types, opset_imports=opsets)
        except Exception:  # an input's type is not known, or ONNX raises one of several unrelated classes
            return {}
        return {name: value_type.tensor_type.elem_type for name, value_type in found.items()}

    def _results_of_bodies(self, node: NodeProto, bodies: Sequence[GraphProto]) -> Elements:
        """A body keeps its declared floats. Its last inputs and outputs are those of its node."""
        for body in bodies:
            _Reconciler(self._model, body, self._real, self._taken).run()
        if not is_op(node, "If", "Loop", "Scan"):
            return {}
        for back, value in enumerate(bodies[0].input[::-1][: len(node.input)], start=1):
            node.input[-back] = self._as(node.input[-back], value.type.tensor_type.elem_type)
        results = zip(node.output[::-1], bodies[0].output[::-1], strict=False)
        return {name: value.type.tensor_type.elem_type for name, value in results}

    def _as(self, name: str, element: int | None) -> str:
        """Returns a float value in this float type, and any other value as it is."""
        if element is None or not _are_other_floats(self._real.get(name), element):
            return name
        if (name, element) not in self._casts:
            result = unused_name(f"{name}_as_{helper.tensor_dtype_to_np_dtype(element).name}", self._taken)
            self._nodes.append(cast_node(name, result, element, self._taken))
            self._casts[name, element], self._real[result] = result, element
        return self._casts[name, element]
