"""Replaces all of the user's names in a case, and lists the values of theirs that it still holds."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto

from bisect_ort.graph.annotations import strip_annotations
from bisect_ort.graph.case import Array, Case, Feeds
from bisect_ort.graph.contexts import context_files
from bisect_ort.graph.data import data_tensors, read_data
from bisect_ort.graph.operators import shape_operands
from bisect_ort.graph.types import dimensions_in
from bisect_ort.graph.walk import (
    all_nodes,
    bodies_of,
    callee_of,
    functions_of,
    graphs_in,
    is_constant,
    keep_items,
    rename_values,
)

NameMap = dict[str, dict[str, str]]  # "tensor", "node" and so on -> real name -> new name
_SHOWN_POSITIONS = 8
_STANDARD_DOMAINS = ("", "ai.onnx", "ai.onnx.ml", "com.microsoft")
# In those domains, these attributes choose among words that the operator defines.
_CHOICES = {
    *("mode", "auto_pad", "coordinate_transformation_mode", "nearest_mode", "keep_aspect_ratio_policy", "padding_mode"),
    *("reduction", "direction", "activation", "activations", "approximate", "equation", "case_change_action"),
    *("round_mode", "post_transform", "aggregate_function", "norm", "kernel_type"),
}
_PLAIN_TEXT = re.compile(rb"(text_\d+)?")


def anonymized(case: Case, free_dimensions: Mapping[str, int]) -> tuple[Case, NameMap]:
    """Returns the case with neutral names and no annotations, and the map from old names to new.

    A dimension in `free_dimensions` is set to its size, since the session could no longer override it by name.
    """
    names: NameMap = defaultdict(dict)

    def new(kind: str, name: str) -> str:
        return name and names[kind].setdefault(name, f"{kind}_{len(names[kind])}")

    def renamed(runs: Sequence[Feeds]) -> list[Feeds]:
        return [{new("tensor", name): feed for name, feed in run.items()} for run in runs]

    model = case.draft()
    strip_annotations(model)
    _rename_functions(model, names)
    in_functions = [body for function in model.functions for node in function.node for body in bodies_of(node)]
    signatures = GraphProto(value_info=[value for function in model.functions for value in function.value_info])
    for root in (model.graph, *in_functions, signatures):
        rename_values(root, lambda name: new("tensor", name))
        for graph in graphs_in(root):
            graph.name = "graph"
        for dimension in dimensions_in(root):
            if dimension.dim_param in free_dimensions:
                dimension.dim_value = free_dimensions[dimension.dim_param]
            elif dimension.dim_param:
                dimension.dim_param = new("dim", dimension.dim_param)
    for function in model.functions:
        del function.value_info[:]
        for field in (function.input, function.output, *(f for n in function.node for f in (n.input, n.output))):
            field[:] = [new("tensor", name) for name in field]
    for node in all_nodes(model):
        if node.name:  # an empty name that is set changes ONNX's messages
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
    runs = renamed(case.runs)
    synthetic = frozenset(names["tensor"][name] for name in case.synthetic if name in names["tensor"])
    answers = case.answers and replace(case.answers, runs=renamed(case.answers.runs))
    return replace(case, model=model, runs=runs, synthetic=synthetic, file=None, answers=answers), dict(names)


def _rename_functions(model: ModelProto, names: NameMap) -> None:
    """Renames local functions, their domains and their attributes, which exporters name after the user's classes."""
    local = {(function.domain, function.name) for function in model.functions}
    names["function"] = {name: f"function_{n}" for n, name in enumerate(sorted({name for _, name in local}))}
    names["domain"] = {domain: f"domain_{n}" for n, domain in enumerate(sorted({domain for domain, _ in local} - {""}))}

    def attribute(name: str) -> str:
        return names["attribute"].setdefault(name, f"attribute_{len(names['attribute'])}")

    def overload(name: str) -> str:
        return name and names["overload"].setdefault(name, f"overload_{len(names['overload'])}")

    for node in all_nodes(model):
        if node.overload:
            node.overload = overload(node.overload)
        is_call = (node.domain, node.op_type) in local
        for each in node.attribute:
            each.name = attribute(each.name) if is_call else each.name
            if each.ref_attr_name:
                each.ref_attr_name = attribute(each.ref_attr_name)
        if is_call:
            node.domain, node.op_type = names["domain"].get(node.domain, ""), names["function"][node.op_type]
    for function in model.functions:
        function.domain, function.name = names["domain"].get(function.domain, ""), names["function"][function.name]
        function.overload = overload(function.overload)
        function.attribute[:] = [attribute(name) for name in function.attribute]
        for default in function.attribute_proto:
            default.name = attribute(default.name)
    for opset in (*model.opset_import, *(opset for function in model.functions for opset in function.opset_import)):
        opset.domain = names["domain"].get(opset.domain, opset.domain)


def _describe_nonzero(arrays: list[Array]) -> str | None:
    """Describes the elements that are not zero, or returns None if all are. Zeros reveal nothing."""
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
    """Describes the user's data that a case still holds, and names the constants that only give sizes or axes.

    With `in_detail`, the tensors are read, so that their zeros are not counted.
    """
    real, shapes, sizes_and_axes = [], [], shape_operands(case.model)
    tensors = [tensor for tensor in data_tensors(case) if tensor.size and tensor.name not in case.synthetic]
    arrays = read_data(case, (tensor.name for tensor in tensors)) if in_detail else {}
    for tensor in tensors:
        if tensor.looks_like_shape and tensor.name in sizes_and_axes and not tensor.is_fed:
            shapes.append(tensor.name)
        elif part := _describe_nonzero(arrays[tensor.name]) if in_detail else f"{tensor.size:,} elements":
            real.append(f"{'input' if tensor.is_fed else 'weight'} {tensor.name} ({part})")
    real += [f"attribute {attribute.name} of {owner}" for owner, attribute in _attributes_with_data(case.model)]
    real += [f"the compiled context {name}, with all its weights" for name in context_files(case.model)]
    local = functions_of(case.model)
    custom = (n for n in all_nodes(case.model) if n.domain not in _STANDARD_DOMAINS and callee_of(n) not in local)
    real += dict.fromkeys(f"the custom operator {node.domain}.{node.op_type} with its attributes" for node in custom)
    return real, shapes


def _attributes_with_data(model: ModelProto) -> Iterator[tuple[str, AttributeProto]]:
    yield from free_texts(model)
    bulky = (AttributeProto.FLOATS, AttributeProto.TENSOR, AttributeProto.TENSORS, AttributeProto.SPARSE_TENSOR)
    for owner, node, attribute in _attributes(model):
        if attribute.type in (AttributeProto.STRING, AttributeProto.STRINGS) or attribute.ref_attr_name:
            continue
        if node and is_constant(node):
            is_data = not attribute.HasField("t")  # its tensor is listed as a weight
        else:
            is_data = attribute.type in bulky or (node is not None and node.domain == "ai.onnx.ml")
        if is_data:
            yield owner, attribute


def _attributes(model: ModelProto) -> Iterator[tuple[str, NodeProto | None, AttributeProto]]:
    """Yields each attribute of a node, and each default of a function, with the name of its owner and its node."""
    for node in all_nodes(model):
        yield from ((node.op_type, node, attribute) for attribute in node.attribute)
    for function in model.functions:
        yield from ((function.name, None, attribute) for attribute in function.attribute_proto)


def free_texts(model: ModelProto) -> Iterator[tuple[str, AttributeProto]]:
    """Yields the string attributes that may hold the user's own words, such as labels, each after its owner's name."""
    for owner, node, attribute in _attributes(model):
        is_choice = node is not None and node.domain in _STANDARD_DOMAINS and attribute.name in _CHOICES
        if not is_choice and not all(_PLAIN_TEXT.fullmatch(text) for text in (attribute.s, *attribute.strings)):
            yield owner, attribute


def replace_text(attribute: AttributeProto) -> None:
    """Replaces the strings of an attribute by `text_0`, `text_1` and so on."""
    if attribute.s:
        attribute.s = b"text_0"
    attribute.strings[:] = [b"text_%d" % number for number in range(len(attribute.strings))]
