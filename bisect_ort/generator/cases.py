"""Turns what a maker returns into a model with its inputs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from bisect_ort.generator.draw import MAKERS, OPSETS, Draw, Link, Stored
from bisect_ort.graph.case import Case, Feed


def nodes_for(draw: Draw, link: Link, prefix: str, outputs: list[str], values: dict[str, Any]) -> list[NodeProto]:
    """Returns a node after the earlier ones of its chain, and enters what they read in `values`."""
    op_type, inputs, settings = link.op_type, link.inputs, link.settings
    if not draw.domain and onnx.defs.has(op_type):
        draw.since(next(opset for opset in range(draw.opset, 30) if onnx.defs.has(op_type, opset)))
        formal = [each.name for each in onnx.defs.get_schema(op_type, draw.opset).inputs]
        for name in [name for name in formal if name in settings]:
            inputs += [None] * (formal.index(name) - len(inputs)) + [draw.integers(settings.pop(name))]
    names, nodes = ["" if value is None else f"{prefix}{number}" for number, value in enumerate(inputs)], []
    for name, value in zip(names, inputs, strict=True):
        if isinstance(value, Link):
            nodes += nodes_for(draw, value, f"{name}_", [name], values)
        elif name:
            values[name] = value
    attributes = {name: value for name, value in settings.items() if value != []}
    return [*nodes, helper.make_node(op_type, names, outputs, f"node_{prefix}", domain=draw.domain, **attributes)]


def random_case(operator: str, seed: int, opsets: Sequence[int] = OPSETS) -> Case:
    """Each size of an input is declared, left open or written as -1, so a rewrite must hold for sizes it cannot see."""
    draw = Draw(seed, operator, opsets)
    inputs, settings = MAKERS[operator](draw)
    outputs, values = settings.pop("outputs", ["y"]), dict[str, Any]()
    nodes = nodes_for(draw, Link(draw.op_type, inputs, settings), "x", outputs, values)
    feeds = {name: np.asarray(value) for name, value in values.items() if not isinstance(value, Stored)}
    stored = [numpy_helper.from_array(value.array, name) for name, value in values.items() if isinstance(value, Stored)]
    dynamic = draw.choice([0, 0, 0.4, 1])
    declared = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(array.dtype),
            [draw.choice([None, -1, "N"]) if draw.random() < dynamic else size for size in array.shape],
        )
        for name, array in feeds.items()
    ]
    graph = helper.make_graph(
        nodes, "g", declared, [onnx.ValueInfoProto(name=name) for name in outputs if name], stored
    )
    imports = [helper.make_opsetid("", draw.opset), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=imports, ir_version=10)
    return Case(model, [{name: Feed.of(array) for name, array in feeds.items()}], Path())
