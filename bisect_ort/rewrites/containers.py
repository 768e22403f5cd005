"""Control flow, for sequences and optionals: what the graph itself has put into one is read without it."""

from collections.abc import Sequence

import numpy as np
from onnx import NodeProto, TypeProto

from bisect_ort.graph.value_facts import Facts
from bisect_ort.graph.walk import is_op
from bisect_ort.rewrites import sizes
from bisect_ort.rewrites.registry import Results, rewrite
from bisect_ort.rewrites.site import Site, require

_READERS = "SequenceAt", "SequenceLength", "ConcatFromSequence", "OptionalGetElement", "OptionalHasElement"
_MAKERS = "SequenceConstruct", "SequenceEmpty", "SequenceInsert", "SequenceErase", "Optional"


def _makers_of(node: NodeProto, facts: Facts) -> Sequence[NodeProto]:
    """Returns the nodes that have built the container that a node reads, and none that built its elements."""
    makers: list[NodeProto] = []
    while node.input and not is_op(node, "SequenceConstruct") and (source := facts.producer(node.input[0])):
        if not is_op(source, *_MAKERS):
            break
        makers.insert(0, node := source)
    return makers


def _position(site: Site, count: int, last: int) -> int:
    """Returns the position that a node names in a sequence of `count` elements, which is `last` by default."""
    source = site.input_named("position")
    position = int(site.constant(source).item()) if source else last
    require(-count <= position <= last and last >= 0, "a position is outside its sequence")
    return position + count if position < 0 else position


def _elements(makers: Sequence[Site]) -> list[str]:
    elements: list[str] = []
    for maker in makers:
        maker.disregard("dtype", "type")
        if maker.op_type == "SequenceInsert":
            elements.insert(_position(maker, len(elements), len(elements)), maker.input(1))
        elif maker.op_type == "SequenceErase":
            del elements[_position(maker, len(elements), len(elements) - 1)]
        else:
            elements = list(filter(None, maker.inputs))
    return elements


@rewrite(*(f"{name}(...)" for name in _READERS), links=_makers_of, helps_with="rank size type")
def without_the_container(site: Site, *makers: Site) -> Results:
    """Reads the tensors that were put into a sequence or an optional, in place of that."""
    is_tensor = site.facts.types.get(site.input(0), TypeProto()).HasField("tensor_type")
    is_built = makers and makers[0].op_type not in ("SequenceInsert", "SequenceErase")
    require(is_built or is_tensor, "the graph does not show what its input holds")
    require(all(each.op_type != "Optional" for each in makers[1:]), "its optional holds a sequence")
    elements = [site.input(0)] if is_tensor else _elements(makers)
    if site.op_type == "OptionalHasElement":
        return site.value(np.array(bool(elements)))
    if site.op_type == "SequenceLength":
        return site.value(len(elements))
    if site.op_type != "ConcatFromSequence":
        return elements[_position(site, len(elements), len(elements) - 1)]
    axis, is_stacked = site.attribute("axis"), site.attribute("new_axis")
    require(elements, "its sequence is empty")
    return site.op("Concat", *(sizes.unsqueeze(site, each, [axis] * is_stacked) for each in elements), axis=axis)
