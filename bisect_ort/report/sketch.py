"""The repro as boxes and arrows, among its neighbours in the original."""

from dataclasses import dataclass, field
from typing import Literal

from onnx import GraphProto, NodeProto

from bisect_ort.graph.attributes import attribute_text
from bisect_ort.graph.case import Case
from bisect_ort.graph.types import describe_type, known_types
from bisect_ort.graph.walk import bodies_of, graphs_in, is_constant, nodes_in, required_inputs
from bisect_ort.render.text import printable

MAX_NODES = 40
MAX_READERS = 3
LONGEST_LINE = 44


@dataclass(frozen=True)
class Box:
    role: Literal["node", "value", "neighbour"]
    lines: list[str]


@dataclass
class Sketch:
    boxes: list[Box] = field(default_factory=list)
    arrows: list[tuple[int, int]] = field(default_factory=list)
    omitted: int = 0

    def add(self, role: Literal["node", "value", "neighbour"], *lines: str) -> int:
        shown = [printable(line[:500]) for line in lines if line]
        self.boxes.append(
            Box(role, [line if len(line) <= LONGEST_LINE else line[: LONGEST_LINE - 3] + "..." for line in shown])
        )
        return len(self.boxes) - 1

    def link(self, source: int | None, destination: int) -> None:
        if source is not None and source != destination and (source, destination) not in self.arrows:
            self.arrows.append((source, destination))


def _in_running_order(graph: GraphProto) -> list[NodeProto]:
    """Lists all nodes, with each body before its owner, which returns its results."""
    return [each for node in graph.node for each in (*(n for b in bodies_of(node) for n in _in_running_order(b)), node)]


def sketch_of(case: Case, original: Case | None = None) -> Sketch:
    """Sketches the last nodes of a case, and with `original` also the nodes that feed them and read them there."""
    graph, types = case.model.graph, known_types(case)
    nodes = [node for node in _in_running_order(graph) if not is_constant(node)]
    sketch = Sketch(omitted=max(0, len(nodes) - MAX_NODES))
    nodes = nodes[-MAX_NODES:]
    read = {name for node in nodes for name in node.input}
    inputs = {
        v.name: sketch.add("value", v.name, describe_type(v.type))
        for v in required_inputs(case.model)
        if v.name in read
    }
    sources, weights = dict(inputs), {t.name for g in graphs_in(graph) for t in g.initializer}
    for node in nodes:
        constants = [f"weight {describe_type(types[name])}" for name in node.input if name in weights]
        results = [f"gives {describe_type(types[name])}" for name in node.output[:2] if name in types]
        box = sketch.add(
            "node", node.op_type, node.name, *map(attribute_text, node.attribute[:8]), *constants[:4], *results
        )
        for name in (*node.input, *(value.name for body in bodies_of(node) for value in body.output)):
            sketch.link(sources.get(name), box)
        sources |= dict.fromkeys(filter(None, node.output), box)
    outputs = {}
    for value in (value for value in graph.output[:MAX_NODES] if value.name in sources):
        outputs[value.name] = sketch.add("value", value.name, describe_type(value.type))
        sketch.link(sources[value.name], outputs[value.name])
    if original:
        _add_neighbours(sketch, original, inputs, outputs, set(sources) - set(inputs))
    return sketch


def _add_neighbours(
    sketch: Sketch, original: Case, inputs: dict[str, int], outputs: dict[str, int], own: set[str]
) -> None:
    readers = dict.fromkeys(outputs, 0)
    for node in nodes_in(original.model.graph):
        feeds = [name for name in node.output if name in inputs]
        takes = [name for name in node.input if name in outputs and readers[name] < MAX_READERS]
        if (feeds or takes) and own.isdisjoint(node.output):
            box = sketch.add("neighbour", node.op_type, node.name)
            for name in feeds:
                sketch.link(box, inputs[name])
            for name in takes if not feeds else ():
                readers[name] += 1
                sketch.link(outputs[name], box)
