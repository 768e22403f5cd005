"""Makes copies of a slice in which each value is as far off as an honest kernel could make it."""

import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, TypeProto, helper

from bisect_ort.failure.precision import BY_ELEMENT_TYPE, FLOAT32, TF32, Precision, coarsest
from bisect_ort.graph.case import Case
from bisect_ort.graph.index import Index
from bisect_ort.graph.operators import is_quantizing, quantized_values, sums_products
from bisect_ort.graph.slices import cut, slice_model
from bisect_ort.graph.types import frozen_inputs, known_types, shape_of
from bisect_ort.graph.walk import (
    bodies_of,
    copy_of,
    graphs_in,
    is_op,
    nodes_in,
    replace_items,
    unused_name,
    value_names,
)
from bisect_ort.graph.weights import read_tensor
from bisect_ort.graph.widening import widened
from bisect_ort.rounding.slack import Slack, is_tanh_of_a_gelu, slack_of

HALF_A_STEP = 0.5  # a fused kernel may give the neighbouring code
_GIVE_OTHER_TYPES = ("Greater", "Less", "Equal", "Is", "Arg", "Shape", "Size", "Non", "Cast", "Sequence", "Optional")


@dataclass(frozen=True)
class Draw:
    """One way to nudge every value. It has an opposite, so a value near a step crosses it in one of the two."""

    seed: int
    is_opposite: bool = False
    size: float = 1  # in slacks
    is_one_sided: bool = False  # as on a device that rounds towards zero. In a sum that adds up, where chance cancels.


def format_of(node: NodeProto, lowered: Precision | None) -> Precision | None:
    """What a provider that computes float32 in `lowered` does with this node. TF32 is only for products."""
    return lowered if lowered is not TF32 or sums_products(node) else None


def element_types(case: Case, types: Mapping[str, TypeProto]) -> dict[str, int]:
    """ONNX knows no type below an operator of another domain. A result there is taken to have its operands' type."""
    known = {name: each.tensor_type.elem_type for name, each in types.items()}
    for node in nodes_in(case.model.graph):
        if not node.output or node.output[0] in known or bodies_of(node) or is_quantizing(node):
            continue
        if is_op(node, "Cast"):
            known[node.output[0]] = next(each.i for each in node.attribute if each.name == "to")
        elif not node.op_type.startswith(_GIVE_OTHER_TYPES) and "Sequence" not in node.op_type:
            floats = [known[name] for name in node.input if known.get(name) in BY_ELEMENT_TYPE]
            known |= {node.output[0]: floats[0]} if floats else {}
    return known


class Nudger:
    """The nudges are nodes, so the reference runs a copy as it does the slice, and holds no more values at a time."""

    def __init__(self, case: Case, lowered: Precision | None) -> None:
        self._case, self._lowered, self._index = case, lowered, Index(case.model.graph)
        self._types = known_types(frozen_inputs(case) or case)
        self.elements = element_types(case, self._types)
        self._constants = {name for graph in graphs_in(case.model.graph) for name in Index(graph).constants}
        self._producers = {name: node for node in nodes_in(case.model.graph) for name in node.output}
        self._codes = quantized_values(case.model)
        fed = [size for run in case.runs for feed in run.values() for size in feed.shape or ()]
        self._longest_fed = max(fed, default=1)

    def part_for(self, outputs: Collection[str]) -> Case:
        """The nodes that it takes to compute these outputs, which are declared without a type."""
        piece = cut(self._index, self._index.ancestors(outputs), list(outputs))
        model = slice_model(self._case.model, self._index, piece, {})
        del model.graph.value_info[:]
        for value in model.graph.output:
            if self._index.is_computed(value.name):
                value.ClearField("type")
        return self._case.with_model(model)

    def nudged(self, outputs: Collection[str], draw: Draw) -> Case:
        """Float16 is widened, so that the copy does not overflow where the reference does not."""
        part = self.part_for(outputs)
        model = part.draft()
        writer = _Writer(draw, value_names(model), dict(self.elements))
        for graph in reversed(list(graphs_in(model.graph))):  # bodies first, since the list of nodes is replaced
            self._nudge_graph(graph, writer)
        halves = {name for name, element in writer.elements.items() if element == TensorProto.FLOAT16}
        if halves:
            model = widened(model, halves, lambda node: node.output[0] in writer.made or not is_op(node, "Cast"))[0]
        return part.with_model(model)

    def _nudge_graph(self, graph: GraphProto, writer: "_Writer") -> None:
        writer.nodes, already = [], dict[str, float]()
        for node in map(copy_of, graph.node):
            slack = self._slack(node)
            for position, name in enumerate(node.input[: slack.data_operands]):
                is_due = slack.operands > already.get(name, 0) and self.elements.get(name) in BY_ELEMENT_TYPE
                # Nudging one side of a product is enough, and weights are large. An integer kernel has only scales.
                if is_due and (name not in self._constants or node.op_type.startswith("QLinear")):
                    node.input[position] = writer.new_value(name)
                    writer.nudge(name, node.input[position], Slack(result=slack.operands))
            writer.nodes.append(node)
            absolute = slack.absolute + self._half_a_step(node)
            for position, name in enumerate(node.output):
                if (slack.result or absolute) and self.elements.get(name) in BY_ELEMENT_TYPE:
                    node.output[position] = writer.new_value(name)
                    writer.made.discard(node.output[position])
                    writer.nudge(node.output[position], name, replace(slack, absolute=absolute))
                    already[name] = slack.result
        replace_items(graph.node, writer.nodes)

    def _slack(self, node: NodeProto) -> Slack:
        names = node.output if is_op(node, "Cast", "CastLike") else [*node.input, *node.output]
        declared = coarsest(BY_ELEMENT_TYPE.get(self.elements.get(name, 0)) for name in names)
        precision = coarsest([declared or FLOAT32, format_of(node, self._lowered)])
        assert precision
        operands = [self._shape(name) or () for name in node.input]
        result = self._shape(node.output[0]) if node.output else None
        if node.input and self._shape(node.input[0]) is None:
            operands[0], result = [self._longest_fed], None
        node = helper.make_node("Gelu", node.input, node.output) if is_tanh_of_a_gelu(node, self._producers) else node
        return slack_of(node, precision, operands, result, is_lowered=precision is not (declared or FLOAT32))

    def _shape(self, name: str) -> list[int] | None:
        sizes = shape_of(self._types[name]) if name in self._types else None
        return None if sizes is None else [size if isinstance(size, int) else self._longest_fed for size in sizes]

    def _half_a_step(self, node: NodeProto) -> float:
        """For a value that is read from codes which the slice itself has rounded to."""
        if node.op_type != "DequantizeLinear" or node.input[0] not in self._codes:
            return 0
        scales = [read_tensor(each, self._case.folder) for each in self._index.select("initializer", node.input[1:2])]
        if node.input[1] in self._index.constants & self._index.producer.keys():
            constant = self._index.nodes[self._index.producer[node.input[1]]].attribute[0]
            scales = [read_tensor(constant.t, self._case.folder) if constant.HasField("t") else np.array(constant.f)]
        return HALF_A_STEP * float(np.abs(scales[0].astype(np.float64)).max(initial=0)) if scales else 0


class _Writer:
    """Writes the nodes of the nudges of one draw."""

    def __init__(self, draw: Draw, taken: set[str], elements: dict[str, int]) -> None:
        self.nodes: list[NodeProto] = []
        self.elements, self.made = elements, set[str]()
        self._draw, self._taken = draw, taken

    def new_value(self, like: str, element: int | None = None) -> str:
        name = unused_name(f"{like}/nudge", self._taken)
        self.elements[name] = element or self.elements[like]
        self.made.add(name)
        return name

    def nudge(self, source: str, result: str, slack: Slack) -> None:
        """A factor leaves zeros, infinities and signs as they are."""
        draw, element = self._draw, self.elements[source]
        relative, absolute, one_sided = slack.result, slack.absolute, slack.one_rounding
        is_narrow = element in (TensorProto.FLOAT16, TensorProto.BFLOAT16)
        value = self._add("Cast", [source], TensorProto.FLOAT, to=TensorProto.FLOAT) if is_narrow else source
        low, high = (one_sided / 4, one_sided / 2) if draw.is_one_sided else (-relative, relative)
        if high:
            factor = self._add("Exp", [self._noise(value, low, high)])
            value = self._add("Div" if draw.is_opposite else "Mul", [value, factor])
        if absolute:
            shift = self._noise(value, 0 if draw.is_one_sided else -absolute, absolute)
            value = self._add("Sub" if draw.is_opposite else "Add", [value, shift])
        if slack.of_largest:
            largest = self._add("ReduceMax", [self._add("Abs", [value])], keepdims=0)
            shift = self._add("Mul", [self._noise(value, -slack.of_largest, slack.of_largest), largest])
            value = self._add("Sub" if draw.is_opposite else "Add", [value, shift])
        last = helper.make_node("Cast", [value], [result], to=element) if is_narrow else None
        self.nodes.append(last or helper.make_node("Identity", [value], [result]))
        self.made.add(result)

    def _noise(self, like: str, low: float, high: float) -> str:
        seed, size = zlib.crc32(f"{self._draw.seed} {len(self._taken)}".encode()) >> 8, float(self._draw.size)
        return self._add("RandomUniformLike", [like], low=low * size, high=high * size, seed=float(seed))

    def _add(self, op_type: str, inputs: list[str], element: int | None = None, **attributes: Any) -> str:
        name = unused_name(f"nudge {len(self._taken)}", self._taken)
        self.elements[name] = element or self.elements[inputs[0]]
        self.made.add(name)
        self.nodes.append(helper.make_node(op_type, inputs, [name], **attributes))
        return name
