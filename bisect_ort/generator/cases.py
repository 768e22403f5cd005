"""Turns what a maker returns into a model with its inputs."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from bisect_ort.generator.draw import MAKERS, OPSETS, PROOF_MAKERS, Draw, Link, Maker, Part, Stored, element_type
from bisect_ort.graph.case import Case, Feed
from bisect_ort.graph.types import inferred
from bisect_ort.graph.walk import RUNTIME_DOMAIN

Declare = Callable[[str, tuple[int, ...]], Sequence[int | str | None] | None]  # the declared shape of an input
_NO_ATTRIBUTES = ("outputs", "reads")


class Builder:
    """The nodes of a chain, and the operands that they read."""

    def __init__(self, draw: Draw, last: Link) -> None:
        self.draw = draw
        self.nodes: list[NodeProto] = []
        self.operands: dict[str, Any] = {}
        self._named: dict[int, tuple[Any, list[str]]] = {}  # by identity; holding a value keeps its identity unique
        self.outputs = last.settings.get("outputs", ["y"])
        self._add(last, "x", self.outputs)

    def adjusted(self, link: Link) -> Link:
        """Returns the node to build in place of the one that was drawn."""
        return link

    def _add(self, link: Link, prefix: str, outputs: list[str]) -> None:
        for number, value in enumerate(link.settings.get("reads", [])):
            self._name(value, f"outer{number}")
        link = self.adjusted(self._with_inputs_from_settings(link))
        domain, _, op_type = link.op_type.rpartition(".")
        names = [self._name(value, f"{prefix}{number}") for number, value in enumerate(link.inputs)]
        attributes = {
            name: value for name, value in link.settings.items() if value != [] and name not in _NO_ATTRIBUTES
        }
        self.nodes.append(helper.make_node(op_type, names, outputs, f"node_{prefix}", domain=domain, **attributes))

    def _with_inputs_from_settings(self, link: Link) -> Link:
        """Later opsets take some attributes, such as `axes`, as inputs."""
        draw, inputs, settings = self.draw, list(link.inputs), dict(link.settings)
        if onnx.defs.has(link.op_type):
            draw.since(next(opset for opset in range(draw.opset, 99) if onnx.defs.has(link.op_type, opset)))
            formal = [each.name for each in onnx.defs.get_schema(link.op_type, draw.opset).inputs]
            for name in [name for name in formal if name in settings]:
                inputs += [None] * (formal.index(name) - len(inputs)) + [draw.integers(settings.pop(name))]
        return Link(link.op_type, inputs, settings)

    def _name(self, value: Any, name: str) -> str:
        """Returns the name of an input, which is added unless another node reads it already."""
        if value is None:
            return ""
        value, number = (value.link, value.number) if isinstance(value, Part) else (value, 0)
        if id(value) not in self._named:
            names = [name]
            if isinstance(value, Link):
                names += [each and f"{name}_{each}" for each in value.settings.get("outputs", [])[1:]]
                self._add(value, f"{name}_", names)
            else:
                self.operands[name] = value
            self._named[id(value)] = value, names
        return self._named[id(value)][1][number]

    def case(self, declare: Declare = lambda name, shape: shape) -> Case:
        """Returns the model, whose outputs have no types, and one run of inputs."""
        feeds = {name: np.asarray(value) for name, value in self.operands.items() if not isinstance(value, Stored)}
        stored = [
            numpy_helper.from_array(np.asarray(value.array), name)
            for name, value in self.operands.items()
            if name not in feeds
        ]
        declared = [
            helper.make_tensor_value_info(name, element_type(array.dtype), declare(name, array.shape))
            for name, array in feeds.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in self.outputs if name]
        graph = helper.make_graph(self.nodes, "g", declared, outputs, stored)
        imports = [helper.make_opsetid("", self.draw.opset), helper.make_opsetid(RUNTIME_DOMAIN, 1)]
        model = helper.make_model(graph, opset_imports=imports, ir_version=10)
        return Case(model, [{name: Feed.of(array) for name, array in feeds.items()}], Path())


def last_node(draw: Draw, maker: Maker) -> Link:
    inputs, settings = maker(draw)
    wrapper = settings.pop("wrapper", None)
    link = Link(draw.formula.partition("(")[0], inputs, settings)
    return wrapper(link) if wrapper else link


def link_of(draw: Draw, op_type: str) -> Link:
    """Returns a node of a chain, as the maker of its operator draws it, at the chain's opset and in its type."""
    last, draw.op_type = draw.op_type, op_type
    link = Link(op_type, *MAKERS[op_type](draw))
    draw.op_type = last
    return link


def shape_of_link(draw: Draw, link: Link) -> list[int]:
    """Returns the shape of a link's first output, for an operand that must fit it."""
    output = inferred(Builder(draw, link).case().model).graph.output[0]
    return [dimension.dim_value for dimension in output.type.tensor_type.shape.dim]


def random_case(formula: str, seed: int, opsets: Sequence[int] = OPSETS) -> Case:
    """Each size of an input is declared, left open or written as -1, so a rewrite must hold for sizes it cannot see."""
    draw = Draw(seed, formula, opsets)
    maker = PROOF_MAKERS.get(formula) or MAKERS[formula]
    builder = Builder(draw, last_node(draw, maker))
    dynamic = draw.choice([0, 0, 0.4, 1])
    open_sizes: list[int | str | None] = [None, -1, "N"]
    return builder.case(lambda name, shape: [draw.choice(open_sizes) if draw.random() < dynamic else n for n in shape])
