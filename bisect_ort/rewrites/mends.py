"""Mend the file: what it declares, how it stores constants, and the versions that it asks for."""

import contextlib
import functools
from collections.abc import Set

import numpy as np
import onnx
from onnx import ModelProto, TensorProto, TensorShapeProto, TypeProto, ValueInfoProto, helper, numpy_helper

from bisect_ort.graph.case import Case
from bisect_ort.graph.flatten import with_functions_inlined
from bisect_ort.graph.index import Index
from bisect_ort.graph.operators import random_nodes
from bisect_ort.graph.opsets import at_newer_opset, at_older_opset, least_ir_version
from bisect_ort.graph.types import dtype_of, shape_of, tensor_type_of
from bisect_ort.graph.value_facts import Facts
from bisect_ort.graph.walk import all_nodes, graphs_in, is_constant, keep_items, nodes_in, reads_of, replace_items
from bisect_ort.graph.weights import is_external
from bisect_ort.rewrites.registry import VERSION, Results, mend, rewrite
from bisect_ort.rewrites.site import Refusal, Site, require

_LARGEST_FOLDED = 16 * 1024**2  # bytes


def _at_and_below(model: ModelProto, values: Set[str]) -> set[str]:
    """Returns `values` and all that is computed from them."""
    reached = set(values)
    for node in (*nodes_in(model.graph), *model.graph.node):  # owners once more, after their bodies
        if not reached.isdisjoint(reads_of(node)):
            reached.update(node.output)
    return reached


def _unproved_sizes(value: ValueInfoProto, facts: Facts) -> dict[int, int]:
    """Returns, by axis, the declared sizes of a value that do not follow from the inputs."""
    declared = shape_of(value.type) or []
    proved = shape_of(facts.types.get(value.name, value.type)) or []
    return {axis: size for axis, size in enumerate(declared) if isinstance(size, int) and [size] != proved[axis:][:1]}


@mend(helps_with="declared_shape")
def forget_declared_sizes(case: Case, facts: Facts, suspects: Set[str]) -> ModelProto:
    """Removes declared sizes that do not follow from the inputs, at the failing nodes and below them.

    An output of the model loses only a size that is also unproved at the failing nodes themselves.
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
    require(stale, "every size that is declared at the failing nodes follows from the inputs")
    return model


@mend(helps_with="declared_shape rank")
def correct_declared_ranks(case: Case, facts: Facts, suspects: Set[str]) -> ModelProto:
    """Declares the rank that a value really has, at the failing nodes and below them.

    Where it depends on the inputs, that is its rank on the given ones, since ONNX wants one for each output. Only
    an output of the failing nodes whose rank depends on values is left without.
    """
    model, below = case.draft(), _at_and_below(case.model, suspects)
    as_fed = functools.cache(lambda: Facts.as_fed(case))
    for value in (value for graph in graphs_in(model.graph) for value in (*graph.value_info, *graph.output)):
        if value.name in below and (declared := shape_of(value.type)) is not None:
            if (real := shape_of(facts.types.get(value.name, TypeProto()))) is None:
                real = shape_of(as_fed().types.get(value.name, TypeProto()))
            if real is None and value.name in suspects and value in model.graph.output:
                tensor_type_of(value.type).ClearField("shape")
            elif real is not None and len(real) != len(declared):
                replace_items(tensor_type_of(value.type).shape.dim, [TensorShapeProto.Dimension() for _ in real])
    require(model != case.model, "no rank that it declares at or below the failing nodes is known to be wrong")
    return model


@mend(helps_with="declared_shape")
def forget_declared_types(case: Case, facts: Facts, suspects: Set[str]) -> ModelProto:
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
    if declared is None or declared == given or not declared.kind == given.kind == "f":
        raise Refusal("the model declares no other float type for its result")
    is_exact = np.can_cast(source, declared) and np.can_cast(source, given) and source.itemsize <= 4
    require(is_exact, "the declared type would change some numbers")
    require(site.facts.has_clashing_types, "only the declaration is wrong, and not the Cast")
    return site.again(to=helper.np_dtype_to_tensor_dtype(declared))


@mend(helps_with="constant type")
def constants_as_raw_data(case: Case, facts: Facts, suspects: Set[str]) -> ModelProto:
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
    site.require_known_attributes()
    site.disregard(*(each.name for each in site.node.attribute))  # the node itself is run
    inputs = {name: site.constant(name) for name in site.inputs if name}
    require(sum(array.nbytes for array in inputs.values()) <= _LARGEST_FOLDED, "its inputs are too large")
    outputs = [ValueInfoProto(name=name) for name in site.node.output if name]
    stored = [numpy_helper.from_array(array, name) for name, array in inputs.items()]
    graph = helper.make_graph([site.node], "folded", [], outputs, stored)
    require(not random_nodes(Index(graph)), "it draws random numbers")
    evaluate = require(site.facts.evaluate, "nothing here can run it")
    opsets = [helper.make_opsetid(domain, version) for domain, version in site.facts.opsets.items()]
    ir_version = max(4, helper.find_min_ir_version_for(opsets, ignore_unknown=True))
    results = evaluate(helper.make_model(graph, opset_imports=opsets, ir_version=ir_version)) or {}
    require(len(results) == len(outputs), "the reference cannot run it")
    require(sum(array.nbytes for array in results.values()) <= _LARGEST_FOLDED, "its results are too large")
    return [name and site.value(results[name]) for name in site.node.output]


@mend()
def inline_functions(case: Case, facts: Facts, suspects: Set[str]) -> ModelProto:
    """Replaces the calls of local functions by their nodes."""
    require(case.model.functions, "it has no local functions")
    return with_functions_inlined(case.model)[0]


@mend(helps_with=VERSION)
def lower_ir_version(case: Case, facts: Facts, suspects: Set[str]) -> ModelProto:
    """Declares the oldest version of the file format that has all that the model uses."""
    model = case.draft()
    model.ir_version = least_ir_version(model)
    return model


@mend(helps_with=VERSION, variants=range(onnx.defs.onnx_opset_version() - 1, 16, -1))
def lower_opset(case: Case, facts: Facts, suspects: Set[str], variant: int) -> ModelProto:
    """Declares opset {}, in which every node means the same."""
    return require(at_older_opset(case.model, variant), f"it cannot go down to opset {variant}")


@mend(helps_with=VERSION, variants=(7, 13))
def raise_opset(case: Case, facts: Facts, suspects: Set[str], variant: int) -> ModelProto:
    """Converts the model to opset {} with ONNX's own converter, since runtimes lack kernels for the oldest ones."""
    return require(at_newer_opset(case.model, variant), f"it cannot go up to opset {variant}")
