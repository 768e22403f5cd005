"""Replaces every name of the user's, and lists the values of theirs that remain."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from onnx import AttributeProto, GraphProto, ModelProto

from bisect_ort.graph.case import Array, Case
from bisect_ort.graph.data import data_tensors, read_data
from bisect_ort.graph.edits import strip_annotations
from bisect_ort.graph.types import tensor_type_of
from bisect_ort.graph.walk import (
    all_nodes,
    bodies_of,
    declarations_in,
    graphs_in,
    is_constant,
    keep_items,
    rename_values,
)

NameMap = dict[str, dict[str, str]]  # "tensor", "node" and so on -> real name -> new name
_SHOWN_POSITIONS = 8


def anonymized(case: Case, free_dimensions: Mapping[str, int]) -> tuple[Case, NameMap]:
    """A dimension that the session overrides by name gets that size, since its name is going."""
    names: NameMap = defaultdict(dict)

    def new(kind: str, name: str) -> str:
        return name and names[kind].setdefault(name, f"{kind}_{len(names[kind])}")

    model = case.draft()
    strip_annotations(model)
    _rename_functions(model, names)
    in_functions = [body for function in model.functions for node in function.node for body in bodies_of(node)]
    signatures = GraphProto(value_info=[value for function in model.functions for value in function.value_info])
    for root in (model.graph, *in_functions, signatures):
        rename_values(root, lambda name: new("tensor", name))
        for graph in graphs_in(root):
            graph.name = "graph"
        for dimension in (d for value in declarations_in(root) for d in tensor_type_of(value.type).shape.dim):
            if dimension.dim_param in free_dimensions:
                dimension.dim_value = free_dimensions[dimension.dim_param]
            elif dimension.dim_param:
                dimension.dim_param = new("dim", dimension.dim_param)
    for function in model.functions:
        del function.value_info[:]
        for field in (function.input, function.output, *(f for n in function.node for f in (n.input, n.output))):
            field[:] = [new("tensor", name) for name in field]
    for node in all_nodes(model):
        node.name = new("node", node.name)
        for attribute in node.attribute:
            sparse = [attribute.sparse_tensor] if attribute.HasField("sparse_tensor") else []
            dense = [attribute.t] if attribute.HasField("t") else attribute.tensors
            for tensor in (*dense, *(part for each in sparse for part in (each.values, each.indices))):
                tensor.ClearField("name")
    for sparse_initializer in (each for graph in graphs_in(model.graph) for each in graph.sparse_initializer):
        sparse_initializer.indices.ClearField("name")
    domains = {"", "ai.onnx", *(node.domain for node in all_nodes(model))}
    for imports in (model.opset_import, *(function.opset_import for function in model.functions)):
        keep_items(imports, lambda opset: opset.domain in domains)
    runs = [{new("tensor", name): feed for name, feed in run.items()} for run in case.runs]
    synthetic = frozenset(names["tensor"][name] for name in case.synthetic if name in names["tensor"])
    return replace(case, model=model, runs=runs, synthetic=synthetic, file=None), dict(names)


def _rename_functions(model: ModelProto, names: NameMap) -> None:
    """Exporters name local functions, their domains and their attributes after the user's classes."""
    local = {(function.domain, function.name) for function in model.functions}
    names["function"] = {name: f"function_{n}" for n, name in enumerate(sorted({name for _, name in local}))}
    names["domain"] = {domain: f"domain_{n}" for n, domain in enumerate(sorted({domain for domain, _ in local} - {""}))}

    def attribute(name: str) -> str:
        return names["attribute"].setdefault(name, f"attribute_{len(names['attribute'])}")

    for node in all_nodes(model):
        is_call = (node.domain, node.op_type) in local
        for each in node.attribute:
            each.name = attribute(each.name) if is_call else each.name
            if each.ref_attr_name:
                each.ref_attr_name = attribute(each.ref_attr_name)
        if is_call:
            node.domain, node.op_type = names["domain"].get(node.domain, ""), names["function"][node.op_type]
    for function in model.functions:
        function.domain, function.name = names["domain"].get(function.domain, ""), names["function"][function.name]
        function.attribute[:] = [attribute(name) for name in function.attribute]
        for default in function.attribute_proto:
            default.name = attribute(default.name)
    for opset in (*model.opset_import, *(opset for function in model.functions for opset in function.opset_import)):
        opset.domain = names["domain"].get(opset.domain, opset.domain)


def _real_part(arrays: list[Array]) -> str | None:
    """A zero tells nothing, and is what blanking leaves."""
    positions = [np.flatnonzero(array != ("" if array.dtype.kind == "O" else 0)) for array in arrays]
    count, size = sum(map(len, positions)), sum(array.size for array in arrays)
    if arrays and not count:
        return None
    if count == size:
        return f"all {size:,} elements" if size != 1 else "its one element"
    if len(arrays) == 1 and count <= _SHOWN_POSITIONS:
        return f"{count} of {size:,} elements, at flat positions {positions[0].tolist()}"
    return f"the {count:,} non-zero of {size:,} elements"


def remaining_values(case: Case, *, in_detail: bool) -> tuple[list[str], list[str]]:
    """The weights and inputs that are still the user's, and the shape constants."""
    real, shapes = [], []
    tensors = [tensor for tensor in data_tensors(case) if tensor.size and tensor.name not in case.synthetic]
    arrays = read_data(case, (tensor.name for tensor in tensors)) if in_detail else {}
    for tensor in tensors:
        if tensor.looks_like_shape and not tensor.is_fed:
            shapes.append(tensor.name)
        elif part := _real_part(arrays[tensor.name]) if in_detail else f"{tensor.size:,} elements":
            real.append(f"{'input' if tensor.is_fed else 'weight'} {tensor.name} ({part})")
    bulky = (AttributeProto.FLOATS, AttributeProto.STRINGS, AttributeProto.TENSOR, AttributeProto.TENSORS)
    for node in all_nodes(case.model):
        for attribute in node.attribute:
            is_data = attribute.type in (*bulky, AttributeProto.SPARSE_TENSOR) or len(attribute.s) > 32
            if not attribute.HasField("t") if is_constant(node) else is_data or node.domain == "ai.onnx.ml":
                real.append(f"attribute {attribute.name} of {node.op_type}")
    return real, shapes
