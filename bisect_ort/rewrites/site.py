"""All that a rewrite sees: a node, what is proved about its values, and a way to make other nodes."""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import NodeProto, TypeProto, helper, numpy_helper
from onnx.defs import OpSchema

from bisect_ort.graph.case import Array
from bisect_ort.graph.edits import constant_node
from bisect_ort.graph.types import Dimension, dtype_of, shape_of
from bisect_ort.graph.value_facts import LARGEST_COMPUTED, Facts
from bisect_ort.graph.walk import bodies_of, copy_of, is_op, keep_items
from bisect_ort.rewrites.known import known_attributes

# The name of a value, or a constant. A list holds int64, and a number gets the type of the value that it is used with.
Operand = str | Array | Sequence[int] | float
HALVES = ("float16", "bfloat16")
T = TypeVar("T")


class Refusal(Exception):
    """A rewrite or a mend does not apply. The text says why, as in "its axis is not a constant"."""


def require(condition: T | None, reason: str) -> T:
    """Returns `condition` if it is true. Otherwise the rewrite refuses the node, and the user may read `reason`."""
    if not condition:
        raise Refusal(reason)
    return condition


class Site:
    """A node that may be replaced.

    Every question is answered from `Facts`, and raises `Refusal` if the answer could depend on the inputs. So a rewrite
    is guarded by asking for what it needs. `op` and `again` add nodes to `made`, in running order.
    """

    def __init__(self, node: NodeProto, facts: Facts, last: "Site | None" = None) -> None:
        """For an earlier node of a chain, `last` is the site of the node that the chain ends in."""
        self.node, self.facts, self._is_last = node, facts, last is None
        self.op_type, self.inputs = node.op_type, list(node.input)
        self.opset = facts.opsets.get("", 0)
        self.made: list[NodeProto] = last.made if last else []
        self.repeats: set[str] = set()  # the outputs of the nodes that `again` has made
        # In place of a new value with more axes than this, `sizes.py` reads what it was reshaped from.
        self.most_axes = math.inf
        self.views: dict[str, tuple[str, list[int | str]]] = (
            last.views if last else {}
        )  # with that source and its sizes
        self._defaults = known_attributes(node, self.opset)
        self._half: np.dtype[Any] | None = None
        self._considered: set[str] = set()  # the attributes that the rewrite has asked for

    # The node

    def input(self, position: int) -> str:
        """Returns the name of an input, or "" if that optional input is left out."""
        return self.inputs[position] if position < len(self.inputs) else ""

    def input_named(self, name: str) -> str:
        """Returns the value of the input that ONNX calls `name`, or "" if the node has none."""
        names = [each.name for each in self.schema.inputs] if self.schema else []
        return self.input(names.index(name)) if name in names else ""

    def require_one_output(self) -> None:
        require(not any(self.node.output[1:]), "it has more than one output")

    def has(self, attribute: str) -> bool:
        self._considered.add(attribute)
        return any(each.name == attribute for each in self.node.attribute)

    def attribute(self, name: str, default: Any = None) -> Any:
        """Returns the attribute's value, or else the operator's own default, or else `default`."""
        self._considered.add(name)
        given = (helper.get_attribute_value(each) for each in self.node.attribute if each.name == name)
        value = next(given, (self._defaults or {}).get(name))
        return default if value is None else value.decode(errors="replace") if isinstance(value, bytes) else value

    def disregard(self, *attributes: str) -> None:
        """States that the new nodes are right whatever these attributes are."""
        self._considered.update(attributes)

    def require_known_attributes(self) -> None:
        require(self._defaults is not None, f"the rewrites do not know {self.op_type} as this model defines it")
        for each in self.node.attribute:
            require(each.name in (self._defaults or {}), f"the rewrites do not know its attribute {each.name}")

    def require_considered_attributes(self) -> None:
        """Refuses a node with an attribute that is not at its default and that the rewrite has never asked for."""
        for each in (each for each in self.node.attribute if each.name not in self._considered):
            is_default = helper.get_attribute_value(each) == (self._defaults or {}).get(each.name)
            require(is_default, f"the rewrite does not handle its attribute {each.name}")

    def setting(self, name: str, default: Any = None) -> Any:
        """Returns an attribute, or the constant input that it has become in a later opset, such as `axes`."""
        if source := self.input_named(name):
            return self.constant(source).tolist()
        return self.attribute(name, default)

    def running_axis(self) -> int:
        """Returns `axis`, counted from the front. For a CumSum, runtimes also take a vector of one element."""
        axis = np.array(self.setting("axis", 1))
        require(axis.size == 1, "its axis is not one number")
        return self.axis(self.input(0), int(axis.item()))

    @property
    def schema(self) -> OpSchema | None:
        return self._schema_of(self.op_type) if is_op(self.node, self.op_type) else None

    # Its values

    def dtype(self, value: str) -> np.dtype[Any]:
        value_type = self.facts.types.get(value, TypeProto())
        if not value_type.HasField("tensor_type") or (dtype := dtype_of(value_type)) is None:
            raise Refusal(f"the element type of {self._role_of(value)} is not known")
        return dtype

    def shape(self, value: str) -> list[Dimension]:
        """Returns the sizes of a value. One that is known only at run time is a name or None."""
        if (shape := shape_of(self.facts.types.get(value, TypeProto()))) is None:
            raise Refusal(f"the rank of {self._role_of(value)} is not known")
        return shape

    def rank(self, value: str) -> int:
        return len(self.shape(value))

    def size(self, value: str, axis: int) -> int:
        if not isinstance(size := self.shape(value)[self.axis(value, axis)], int):
            raise Refusal(f"axis {axis} of {self._role_of(value)} has no fixed size")
        return size

    def axis(self, value: str, axis: int) -> int:
        """Returns the axis, counted from the front."""
        require(-self.rank(value) <= axis < self.rank(value), f"{self._role_of(value)} has no axis {axis}")
        return axis % self.rank(value)

    def constant(self, value: str) -> Array:
        if (array := self.facts.constant(value)) is None:
            raise Refusal(f"{self._role_of(value)} is not a constant")
        return array

    def _role_of(self, value: str) -> str:
        """Describes a value for a reason by the name that ONNX gives it, since the model's names may be private."""
        whose = "its" if self._is_last else f"the {self.op_type}'s"
        for names in (self.inputs, list(self.node.input)):
            if value in names:
                formal, position = self.schema.inputs if self.schema else [], names.index(value)
                name = formal[position].name if position < len(formal) else f"at index {position}"
                return f"{whose} input {name}".removesuffix(" input" * (name == "input"))
        return f"{whose} output" if value in self.node.output else "a value on the way"

    # New nodes

    def op(self, op_type: str, *inputs: Operand, **settings: Any) -> str:
        """Makes a node. A setting becomes an attribute or an input, as the model's opset wants. None leaves it out."""
        return self.ops(op_type, *inputs, outputs=1, **settings)[0]

    def ops(self, op_type: str, *inputs: Operand, outputs: int, **settings: Any) -> list[str]:
        """Makes a node with several outputs, as `op` does."""
        require(self._schema_of(op_type), f"opset {self.opset} has no {op_type}")
        name = self.facts.new_name(f"{self._stem}/{op_type}")
        return self._add(helper.make_node(op_type, [], [], name), inputs, ["given"] * outputs, settings)

    def again(self, *inputs: Operand, **settings: Any) -> list[str]:
        """Makes the node itself once more, with other leading inputs or other settings. The first keeps its name."""
        node = copy_of(self.node)
        if not self._is_last or any(each.name == node.name for each in self.made):
            node.name = self.facts.new_name(self._stem)
        results = self._add(node, [*inputs, *self.inputs[len(inputs) :]], list(self.node.output), settings)
        self.repeats.update(filter(None, results))
        return results

    def cast(self, value: str, dtype: Any) -> str:
        if self.dtype(value) == dtype:
            return value
        return self.op("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def widen_halves(self) -> None:
        """Casts the node's half-precision inputs to float32. Its results get their type back in the end.

        A kernel keeps its sums and products in float32. Between separate nodes they would overflow and lose digits.
        """
        for position, name in enumerate(self.inputs):
            if name and self.dtype(name).name in HALVES:
                self._half = self.dtype(name)
                self.inputs[position] = self.cast(name, np.float32)

    def narrowed(self, result: str) -> str:
        """Casts a result to the type that the node's inputs had before `widen_halves`."""
        is_widened = self._half is not None and result and self.dtype(result) == np.float32
        return self.cast(result, self._half) if is_widened else result

    def value(self, operand: Operand, like: str | None = None) -> str:
        """Returns the name of an operand. For a constant it makes a node, with the type of `like` for a number."""
        if isinstance(operand, str):
            return operand
        if not isinstance(operand, np.ndarray):
            is_number = not isinstance(operand, Sequence)
            operand = np.array(operand, self.dtype(like) if is_number and like else np.int64)
        node = constant_node(self.facts.new_name(f"{self._stem}/constant"), operand)
        tensor = node.attribute[0].t
        self.facts.learn(node, {node.output[0]: helper.make_tensor_type_proto(tensor.data_type, tensor.dims)})
        self.made.append(node)
        return str(node.output[0])

    @property
    def _stem(self) -> str:
        return str(self.node.name or next(filter(None, self.node.output), self.op_type))

    def _schema_of(self, op_type: str) -> OpSchema | None:
        try:
            return onnx.defs.get_schema(op_type, self.opset)
        except onnx.defs.SchemaError:
            return None

    def _add(
        self, node: NodeProto, inputs: Sequence[Operand], outputs: Sequence[str], settings: dict[str, Any]
    ) -> list[str]:
        schema = self._schema_of(node.op_type) if is_op(node, node.op_type) else None
        operands, input_names = list(inputs), [each.name for each in schema.inputs] if schema else []
        keep_items(node.attribute, lambda each: each.name not in settings)
        for name, value in settings.items():
            if name in input_names:
                operands += [""] * (input_names.index(name) + 1 - len(operands))
                operands[input_names.index(name)] = "" if value is None else value
            elif value is not None:
                require(not schema or name in schema.attributes, f"{node.op_type} has no {name} in opset {self.opset}")
                kind = onnx.AttributeProto.INTS if isinstance(value, list) and not value else None
                node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
        data = operands[1:] if node.op_type == "Where" else operands
        like = next((operand for operand in data if isinstance(operand, str) and operand), None)
        node.input[:] = [self.value(operand, like) for operand in operands]
        while node.input and not node.input[-1]:
            del node.input[-1]
        node.output[:] = [wanted and self.facts.new_name(f"{self._stem}/{node.op_type}_output") for wanted in outputs]
        self.facts.learn(node, self._types_from(node, schema))
        self.made.append(node)
        return list(node.output)

    def _types_from(self, node: NodeProto, schema: OpSchema | None) -> dict[str, TypeProto]:
        """Infers the types of a new node's outputs. Refuses a node that ONNX rejects, as for its element type."""
        sources = list(filter(None, node.input))
        if not schema or schema.deprecated or bodies_of(node) or not self.facts.types.keys() >= set(sources):
            return {}
        constants = {name: self.facts.constant(name) for name in sources if self._may_be_a_shape(name)}
        data = {name: numpy_helper.from_array(array) for name, array in constants.items() if array is not None}
        types, opsets = {name: self.facts.types[name] for name in sources}, [helper.make_opsetid("", self.opset)]
        try:
            return dict(onnx.shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=opsets))
        except Exception as error:  # ONNX raises several unrelated classes
            raise Refusal(
                f"a new {node.op_type} would be invalid on such types and shapes in opset {self.opset}"
            ) from error

    def _may_be_a_shape(self, name: str) -> bool:
        shape = shape_of(self.facts.types[name])
        sizes = [size for size in shape or () if isinstance(size, int)]
        return shape is not None and len(shape) == len(sizes) <= 1 and sum(sizes) <= LARGEST_COMPUTED
