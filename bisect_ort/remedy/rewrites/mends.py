"""Mend the file: what it declares, how it stores constants, and the versions that it asks for."""

import contextlib
from collections.abc import Set

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, TypeProto, ValueInfoProto, helper, numpy_helper

from bisect_ort.graph.case import Case
from bisect_ort.graph.functions import with_functions_inlined
from bisect_ort.graph.index import Index
from bisect_ort.graph.operator_groups import REDEFINED_IN
from bisect_ort.graph.operators import random_nodes
from bisect_ort.graph.provable import without_claims
from bisect_ort.graph.types import dtype_of, is_valid, shape_of, tensor_type_of
from bisect_ort.graph.value_facts import Facts
from bisect_ort.graph.walk import (
    all_nodes,
    declarations_in,
    graphs_in,
    is_constant,
    is_op,
    keep_items,
    nodes_in,
    reads_of,
    replace_items,
    tensors_in,
    value_names,
)
from bisect_ort.graph.weights import is_external
from bisect_ort.remedy.rewrites.registry import VERSION, Results, mend, rewrite
from bisect_ort.remedy.rewrites.site import Site, require
from bisect_ort.units import release_of

_LARGEST_FOLDED = 16 * 1024**2  # bytes
_IR_WITH_FUNCTIONS, _IR_WITH_OVERLOADS = 9, 10
_FIRST_SOUND_CONVERTER = (1, 24)  # before, onnx changes what Resize, Upsample and Hardmax compute, and can crash
# The last element type that each version of the file format knows.
_LAST_TYPE_BY_IR = {8: 16, 9: 20, 10: 22, 11: 23, 12: 24, 13: 26}


def _at_and_below(model: ModelProto, values: Set[str]) -> set[str]:
    reached = set(values)
    for node in (*nodes_in(model.graph), *model.graph.node):  # owners once more, after their bodies
        if not reached.isdisjoint(reads_of(node)):
            reached.update(node.output)
    return reached


def _unproved_sizes(value: ValueInfoProto, facts: Facts) -> dict[int, int]:
    """By axis, the sizes that are declared and do not follow from the inputs."""
    declared = shape_of(value.type) or []
    proved = shape_of(facts.types.get(value.name, value.type)) or []
    return {axis: size for axis, size in enumerate(declared) if isinstance(size, int) and [size] != proved[axis:][:1]}


@mend(helps_with="declared_shape")
def forget_declared_sizes(case: Case, facts: Facts, suspects: Set[str]) -> ModelProto | None:
    """Removes declared sizes that do not follow from the inputs, at the failing nodes and below them.

    An output of the model loses only a size that is in doubt at the failing nodes themselves.
    """
    model, below = case.draft(), _at_and_below(case.model, suspects)
    inner = [value for graph in graphs_in(model.graph) for value in graph.value_info]
    inner += [value for graph in list(graphs_in(model.graph))[1:] for value in graph.output]
    at_fault = (value for value in (*inner, *model.graph.output) if value.name in suspects)
    stale = {size for value in at_fault for size in _unproved_sizes(value, facts).values()}
    for values, is_inner in ((inner, True), (model.graph.output, False)):
        for value in (value for value in values if value.name in below):
            for axis, size in _unproved_sizes(value, facts).items():
                if is_inner or size in stale:
                    tensor_type_of(value.type).shape.dim[axis].Clear()
    return model if stale else None


@mend(helps_with="declared_shape")
def forget_declared_types(case: Case, facts: Facts, suspects: Set[str]) -> ModelProto | None:
    """Removes the declared types of inner values, at the failing nodes and below them."""
    model, below = case.draft(), _at_and_below(case.model, suspects)
    for graph in graphs_in(model.graph):
        keep_items(graph.value_info, lambda value: value.name not in below)
    return model


@rewrite("Cast", helps_with="declared_shape attribute:to")
def cast_as_declared(site: Site) -> Results:
    """Makes a Cast give the float type that the model declares for its result, where that changes no number.

    If the model is sound without its declarations, the declaration is what is wrong, and not the Cast.
    """
    source, given = site.dtype(site.input(0)), helper.tensor_dtype_to_np_dtype(site.attribute("to"))
    declared = dtype_of(site.facts.declared.get(site.node.output[0], TypeProto()))
    require(declared is not None and declared != given and declared.kind == given.kind == "f")
    assert declared is not None
    require(np.can_cast(source, declared) and np.can_cast(source, given) and source.itemsize <= 4)
    require(site.facts.has_clashing_types)
    return site.again(to=helper.np_dtype_to_tensor_dtype(declared))


@mend(helps_with="constant type")
def constants_as_raw_data(case: Case, facts: Facts, suspects: Set[str]) -> ModelProto | None:
    """Stores the constants of the failing nodes as raw bytes, as exporters do."""
    model = case.draft()
    stored = [(tensor.name, tensor) for graph in graphs_in(model.graph) for tensor in graph.initializer]
    stored += [(n.output[0], a.t) for n in all_nodes(model) if is_constant(n) for a in n.attribute if a.HasField("t")]
    types = {tensor.data_type for name, tensor in stored if name in suspects} - {TensorProto.STRING}
    for _, tensor in stored:  # the others of such a type would be the next to fail
        if tensor.data_type in types and not tensor.raw_data and not is_external(tensor):
            with contextlib.suppress(ValueError, TypeError):
                tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor), tensor.name))
    return model


@rewrite(helps_with="constant", is_last_resort=True)
def fold_constants(site: Site) -> Results:
    """Stores the result of a node whose inputs are all constants, as the reference computes it."""
    require(site.has_only_known_attributes)
    site.disregard(*(each.name for each in site.node.attribute))  # the node itself is run
    inputs = {name: site.constant(name) for name in site.inputs if name}
    require(sum(array.nbytes for array in inputs.values()) <= _LARGEST_FOLDED)
    outputs = [ValueInfoProto(name=name) for name in site.node.output if name]
    stored = [numpy_helper.from_array(array, name) for name, array in inputs.items()]
    graph = helper.make_graph([site.node], "folded", [], outputs, stored)
    require(site.facts.evaluate and not random_nodes(Index(graph)))
    assert site.facts.evaluate
    opsets = [helper.make_opsetid(domain, version) for domain, version in site.facts.opsets.items()]
    ir_version = max(4, helper.find_min_ir_version_for(opsets, ignore_unknown=True))
    results = site.facts.evaluate(helper.make_model(graph, opset_imports=opsets, ir_version=ir_version)) or {}
    require(len(results) == len(outputs) and sum(array.nbytes for array in results.values()) <= _LARGEST_FOLDED)
    return [name and site.value(results[name]) for name in site.node.output]


@mend()
def inline_functions(case: Case, facts: Facts, suspects: Set[str]) -> ModelProto | None:
    """Replaces the calls of local functions by their nodes."""
    return with_functions_inlined(case.model)[0] if case.model.functions else None


def _least_ir_version(model: ModelProto) -> int | None:
    types = {tensor.data_type for tensor in tensors_in(model)}
    types |= {tensor_type_of(value.type).elem_type for value in declarations_in(model.graph)}
    types |= {a.i for node in all_nodes(model) for a in node.attribute if a.name in ("to", "output_dtype")}
    needs = [next((ir for ir, last in _LAST_TYPE_BY_IR.items() if each <= last), model.ir_version) for each in types]
    needs += [_IR_WITH_OVERLOADS if each.overload else _IR_WITH_FUNCTIONS for each in model.functions]
    try:
        return max([helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True), *needs])
    except ValueError:  # an opset that this release of onnx does not know
        return None


@mend(helps_with=VERSION)
def lower_ir_version(case: Case, facts: Facts, suspects: Set[str]) -> ModelProto | None:
    """Declares the oldest version of the file format that has all that the model uses."""
    model = case.draft()
    model.ir_version = min(_least_ir_version(model) or model.ir_version, model.ir_version)
    return model


def _fit_to_opset(node: NodeProto, current: int, wanted: int) -> bool:
    """Removes attributes that only spell out a newer default. False if the node has no equal in the older opset."""
    try:
        new, old = (onnx.defs.get_schema(node.op_type, version) for version in (current, wanted))
    except onnx.defs.SchemaError:
        return False
    defaults = [{name: a.default_value for name, a in schema.attributes.items()} for schema in (new, old)]
    keep_items(node.attribute, lambda each: each.name in old.attributes or each != defaults[0].get(each.name))
    used = [[each.name for each in schema.inputs][: len(node.input)] for schema in (new, old)]
    return (
        not wanted < REDEFINED_IN.get(node.op_type, 0) <= current
        and used[0] == used[1]
        and all(each.name in old.attributes for each in node.attribute)
        and all(defaults[0].get(name, default) == default for name, default in defaults[1].items())
        and not any(default.type for name, default in defaults[1].items() if name not in defaults[0])
    )


@mend(helps_with=VERSION, variants=range(onnx.defs.onnx_opset_version() - 1, 16, -1))
def lower_opset(case: Case, facts: Facts, suspects: Set[str], variant: int) -> ModelProto | None:
    """Declares opset {}, in which every node means the same."""
    model, current = case.draft(), facts.opsets.get("", 0)
    if not variant < current <= onnx.defs.onnx_opset_version():
        return None
    if not all(_fit_to_opset(node, current, variant) for node in all_nodes(model) if is_op(node, node.op_type)):
        return None
    for opset in (*model.opset_import, *(each for function in model.functions for each in function.opset_import)):
        if opset.domain in ("", "ai.onnx"):
            opset.version = variant
    if is_valid(case.model) and not is_valid(model):  # as for a type that an operator took only later
        return None
    return lower_ir_version(case.with_model(model), facts, suspects)


@mend(helps_with=VERSION, variants=(7, 13))
def raise_opset(case: Case, facts: Facts, suspects: Set[str], variant: int) -> ModelProto | None:
    """Converts the model to opset {} with ONNX's own converter, since runtimes lack kernels for the oldest ones."""
    current = facts.opsets.get("", 0)
    if not 0 < current < variant or case.model.functions or release_of(onnx.__version__) < _FIRST_SOUND_CONVERTER:
        return None
    if current < REDEFINED_IN["PRelu"] and any(is_op(node, "PRelu") for node in all_nodes(case.model)):
        return None  # the converter keeps its slopes as they are, which then belong to the last axis
    converted = onnx.version_converter.convert_version(without_claims(case.model), variant)
    model, known = case.draft(), value_names(case.model)
    replace_items(model.graph.node, converted.graph.node)
    model.graph.initializer.extend(each for each in converted.graph.initializer if each.name not in known)
    model.graph.input.extend(each for each in converted.graph.input if each.name not in known)
    replace_items(model.opset_import, converted.opset_import)
    return model
