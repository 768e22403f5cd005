"""Makes pairs of copies of a model, in which each result that ONNX leaves open is one or another that it allows.

A value that differs between the two has no one right answer, so no kernel is wrong about it.
"""

from collections.abc import Callable, Collection, Iterator, Mapping

import numpy as np
from onnx import NodeProto, TensorProto, TypeProto, helper

from bisect_ort.failure.compare import Undefined
from bisect_ort.failure.precision import BY_ELEMENT_TYPE
from bisect_ort.graph.case import Case
from bisect_ort.graph.operators import moves_elements
from bisect_ort.graph.types import integer_limits, shape_of
from bisect_ort.graph.walk import (
    bodies_of,
    copy_of,
    graphs_from_the_inside,
    is_op,
    replace_items,
    value_names,
)
from bisect_ort.rounding.error_budget import THROUGH_ZERO, bound_of
from bisect_ort.rounding.noise import NodeWriter

_END = np.iinfo(np.int64).max
_FLUSHED_TYPES = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16)


class _Variation:
    """Writes a node in the first or the second of two forms that ONNX allows.

    Each public method handles one kind of open result, and returns False if the node is not of its kind. The two forms
    have the same nodes where they can. The CPU provider rounds float16 wherever a Cast is added, and that must not look
    like a difference between them.
    """

    def __init__(self, writer: NodeWriter, types: Mapping[str, TypeProto], *, is_second: bool) -> None:
        self._writer, self._types, self._is_second = writer, types, is_second

    def cast(self, node: NodeProto) -> bool:
        """Varies a Cast of NaN or of a float out of range, which may give any integer.

        The forms give the type's ends.
        """
        writer = self._writer
        if not is_op(node, "Cast", "CastLike") or writer.elements.get(node.input[0]) not in BY_ELEMENT_TYPE:
            return False
        if (limits := integer_limits(writer.elements.get(node.output[0], 0))) is None:
            return False
        value = writer.add("Cast", node.input[0], to=TensorProto.DOUBLE)
        low, high = np.nextafter(float(limits[0]), -np.inf), float(limits[1] + 1)
        above = writer.add("Greater", value, writer.number(min(low, limits[0] - 1), value), element=TensorProto.BOOL)
        below = writer.add("Less", value, writer.number(high, value), element=TensorProto.BOOL)
        other = writer.number(np.clip(limits[self._is_second], -(2**62), 2**62), value)
        node.input[0] = writer.add("Where", writer.add("And", above, below), value, other, element=TensorProto.DOUBLE)
        writer.nodes.append(node)
        return True

    def order(self, node: NodeProto) -> bool:
        """Varies an unsorted TopK, which may give any order. The second form moves the first element to the end."""
        attributes = {each.name: each.i for each in node.attribute}
        if not is_op(node, "TopK") or attributes.get("sorted", 1):
            return False
        if not self._is_second:
            self._writer.nodes.append(node)
            return True
        writer, axis, results = self._writer, attributes.get("axis", -1), list(node.output)
        node.output[:] = [name and writer.new_value(name) for name in results]
        writer.nodes.append(node)
        for found, result in filter(all, zip(node.output, results, strict=True)):
            rest, first = (self._slice(found, start, end, [axis]) for start, end in ((1, _END), (0, 1)))
            writer.give(writer.add("Concat", rest, first, axis=axis), result)
        return True

    def repeats(self, node: NodeProto) -> bool:
        """Varies a scatter, where any update to one element may come last. The second form makes them in reverse."""
        attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        if (
            not is_op(node, "ScatterND", "ScatterElements", "Scatter")
            or attributes.get("reduction", b"none") != b"none"
        ):
            return False
        rank = len(shape_of(self._types.get(node.input[1], TypeProto())) or ())
        axes = list(range(rank - 1)) if is_op(node, "ScatterND") else [attributes.get("axis", 0)]
        if not axes:
            return False
        if self._is_second:
            node.input[1:] = [self._slice(name, -1, -_END, axes, step=-1) for name in node.input[1:]]
        self._writer.nodes.append(node)
        return True

    def denormal(self, node: NodeProto) -> bool:
        """Varies denormal operands and results, which a GPU may take for zero. The second form does so."""
        writer = self._writer
        floats = [name for name in (*node.input, *node.output) if writer.elements.get(name) in _FLUSHED_TYPES]
        if not floats or not node.input or moves_elements(node) or bodies_of(node):
            return False
        node.input[:] = [self._flushed(name, writer.new_value(name)) if name in floats else name for name in node.input]
        computed = {name: writer.new_value(name) for name in node.output if name in floats}
        node.output[:] = [computed.get(name, name) for name in node.output]
        writer.nodes.append(node)
        for result, source in computed.items():
            self._flushed(source, result)
        return True

    def approximation(self, node: NodeProto) -> bool:
        """Varies a function that may be off by its bound however small the result is.

        The second form adds the bound.
        """
        writer, result = self._writer, node.output[0]
        if not is_op(node, *THROUGH_ZERO) or (precision := BY_ELEMENT_TYPE.get(writer.elements.get(result, 0))) is None:
            return False
        node.output[0] = writer.new_value(result)
        writer.nodes.append(node)
        value = writer.as_full_float(node.output[0])
        writer.give(writer.add("Add", value, writer.number(bound_of(node, precision) * self._is_second, value)), result)
        return True

    def _flushed(self, source: str, result: str) -> str:
        writer, value = self._writer, self._writer.as_full_float(source)
        smallest = writer.number(BY_ELEMENT_TYPE[writer.elements[source]].smallest * self._is_second, value)
        is_tiny = writer.add("Less", writer.add("Abs", value), smallest, element=TensorProto.BOOL)
        is_kept = writer.add("Cast", writer.add("Not", is_tiny), to=TensorProto.FLOAT)
        writer.give(writer.add("Mul", value, is_kept), result)
        return result

    def _slice(self, value: str, start: int, end: int, axes: list[int], step: int = 1) -> str:
        starts, ends, steps = (np.full(len(axes), each, np.int64) for each in (start, end, step))
        return self._writer.add("Slice", value, starts, ends, np.array(axes, np.int64), steps)


_KINDS: dict[Undefined, Callable[[_Variation, NodeProto], bool]] = {
    "cast": _Variation.cast,
    "order": _Variation.order,
    "repeats": _Variation.repeats,
    "denormal": _Variation.denormal,
    "approximation": _Variation.approximation,
}


def with_other_choices(
    case: Case,
    types: Mapping[str, TypeProto],
    elements: Mapping[str, int],
    kinds: Collection[Undefined] = tuple(_KINDS),
    only_at: Collection[str] | None = None,
) -> Iterator[tuple[Undefined, Case, Case]]:
    """Yields a pair of copies for each kind of open result that the case has.

    With `only_at`, only the nodes that give those values are varied.
    """

    def copy_with(kind: Undefined, *, is_second: bool) -> Case | None:
        model, is_varied = case.draft(), False
        writer = NodeWriter(value_names(model), dict(elements))
        variation = _Variation(writer, types, is_second=is_second)
        for graph in graphs_from_the_inside(model.graph):
            writer.nodes = []
            for node in map(copy_of, graph.node):
                is_chosen = only_at is None or any(name in only_at for name in node.output)
                if is_chosen and _KINDS[kind](variation, node):
                    is_varied = True
                else:
                    writer.nodes.append(node)
            replace_items(graph.node, writer.nodes)
        writer.finish(model)
        return case.with_model(model) if is_varied else None

    for kind in kinds:
        if (first := copy_with(kind, is_second=False)) and (second := copy_with(kind, is_second=True)):
            yield kind, first, second
