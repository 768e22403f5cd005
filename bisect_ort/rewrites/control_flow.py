"""Control flow: the nodes that own a body."""

import numpy as np
from onnx import GraphProto, TensorProto, TypeProto, helper

from bisect_ort.graph.edits import constant_node
from bisect_ort.graph.types import shape_of
from bisect_ort.graph.walk import bodies_of, copy_of, defined_in, reads_of, rename_values, replace_items
from bisect_ort.rewrites import sizes
from bisect_ort.rewrites.registry import Results, rewrite
from bisect_ort.rewrites.site import Site, require

_SURELY, _PERHAPS = "is empty in a branch", "may be empty"


@rewrite("If", helps_with="size", variants=(_SURELY, _PERHAPS))
def keep_every_row(site: Site, variant: str) -> Results:
    """Passes each output of an If that {} through a Compress that keeps every row."""
    branches, results = bodies_of(site.node), site.again()
    for position, result in enumerate(results):
        shapes = [shape_of(site.facts.types.get(branch.output[position].name, TypeProto())) for branch in branches]
        known = [size for shape in shapes for size in shape or ()]
        is_open = variant == _PERHAPS and not all(isinstance(size, int) for size in known)
        if result and all(shapes) and (0 in known or is_open):
            rows = site.op("Gather", site.op("Shape", result), [0])
            results[position] = site.op("Compress", result, site.op("Expand", np.array(True), rows), axis=0)
    require(not site.repeats.issuperset(filter(None, results)), f"none of its outputs {variant}")
    return results


@rewrite("If", helps_with="constant")
def inline_constant_branch(site: Site) -> Results:
    """Puts the branch that always runs in place of an If."""
    is_then = site.constant(site.input(0)).item()
    site.disregard("then_branch", "else_branch")
    branch: GraphProto = copy_of(site.attribute("then_branch" if is_then else "else_branch"))
    require(not branch.sparse_initializer, "its branch has sparse weights")
    names = {name: site.facts.new_name(name) for name in defined_in(branch)}
    rename_values(branch, lambda name: names.get(name, name))
    for node in branch.node:
        node.name = node.name and site.facts.new_name(node.name)
    site.made += [helper.make_node("Constant", [], [tensor.name], value=tensor) for tensor in branch.initializer]
    site.made += branch.node
    return [value.name for value in branch.output]


@rewrite("Loop", helps_with="rank dynamic_shape")
def scalar_condition(site: Site) -> Results:
    """Gives a Loop a scalar for a condition of one element."""
    body: GraphProto = copy_of(site.attribute("body"))
    taken, given = body.input[1], body.output[0]
    rank = len(shape_of(taken.type) or [])
    require(rank or shape_of(given.type) != [], "its condition is a scalar already")
    no_axes, ones, scalar, result = (site.facts.new_name(f"{given.name}/scalar") for _ in range(4))
    before = []
    if any(taken.name in reads_of(node) for node in body.node) or taken.name in (each.name for each in body.output):
        before = [
            constant_node(ones, np.ones(rank, np.int64)),
            helper.make_node("Reshape", [scalar, ones], [taken.name]),
        ]
    after = [
        constant_node(no_axes, np.zeros(0, np.int64)),
        helper.make_node("Reshape", [given.name, no_axes], [result]),
    ]
    replace_items(body.node, [*before, *body.node, *after])
    taken.CopyFrom(helper.make_tensor_value_info(scalar, TensorProto.BOOL, []))
    given.CopyFrom(helper.make_tensor_value_info(result, TensorProto.BOOL, []))
    return site.again(site.input(0), site.input(1) and sizes.reshape(site, site.input(1), []), body=body)
