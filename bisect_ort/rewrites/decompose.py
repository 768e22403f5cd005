"""Decompose: operators that move elements, from simpler ones, and any operator from ONNX's own definition of it."""

import functools
import itertools
from typing import Any

import numpy as np
import onnx
from onnx import FunctionProto, TensorProto, TypeProto, helper, numpy_helper

from bisect_ort.graph.operator_groups import POINTWISE, QUANTIZERS, REDUCTIONS, SEARCHES
from bisect_ort.graph.opsets import FIRST_WITH_NEGATIVE_AXES
from bisect_ort.graph.types import is_float, shape_of
from bisect_ort.graph.walk import bodies_of
from bisect_ort.rewrites import sizes
from bisect_ort.rewrites.registry import Results, rewrite
from bisect_ort.rewrites.site import Refusal, Site, require
from bisect_ort.rewrites.sizes import product, reshape, sizes_of
from bisect_ort.units import release_of

_MOST_INPUTS = 4
_FIRST_SURE_OF_A_CAUSAL_CACHE = (1, 20)
_NO_DEFINITION = "ONNX does not define it by other operators"
# ONNX's definitions of these overflow, or lose their digits, where a kernel does not.
_DEFINED_NAIVELY = (
    *("LayerNormalization", "GroupNormalization", "MeanVarianceNormalization", "Softplus", "ReduceLogSumExp"),
    "DynamicQuantizeLinear",
    "Clip",  # it lets infinity through where there is no bound
)


@rewrite("Split")
def split_as_slices(site: Site) -> Results:
    """Takes each part of a Split with a Slice."""
    data, count = site.input(0), len(site.node.output)
    is_ranked = shape_of(site.facts.types.get(data, TypeProto())) is not None
    axis = site.axis(data, site.attribute("axis")) if is_ranked else site.attribute("axis")
    require(axis >= 0 or site.opset >= FIRST_WITH_NEGATIVE_AXES, "the rank of its input is not known")
    total = sizes_of(site, data)[axis] if is_ranked else site.op("Gather", site.op("Shape", data), [axis])
    require(site.attribute("num_outputs", count) == count, "its num_outputs is not the number of its outputs")
    if site.input(1) and site.facts.constant(site.input(1)) is None:
        lengths: list[Any] = [site.op("Gather", site.input(1), [part]) for part in range(count)]
    elif given := site.setting("split"):
        lengths = given
    elif isinstance(total, int):
        lengths = [-(-total // count)] * count
    else:
        lengths = [site.op("Div", site.op("Add", total, count - 1), count)] * count
    add = lambda a, b: a + b if isinstance(a, int) and isinstance(b, int) else site.op("Add", a, b)  # noqa: E731
    bounds = [each if isinstance(each, str) else [each] for each in (0, *itertools.accumulate(lengths, add))]
    return [site.op("Slice", data, starts=start, ends=end, axes=[axis]) for start, end in itertools.pairwise(bounds)]


@rewrite("Concat", helps_with="size")
def concat_without_empty_inputs(site: Site) -> Results:
    """Leaves out the inputs of a Concat that are always empty."""
    axis = site.attribute("axis")
    kept = [each for each in site.inputs if site.shape(each)[axis] != 0]
    require(0 < len(kept) < len(site.inputs), "none or all of its inputs are always empty")
    return site.op("Concat", *kept, axis=axis)


@rewrite("Concat", "Sum", "Max", "Min")
def few_inputs_at_a_time(site: Site) -> Results:
    """Joins many inputs a few at a time."""
    if site.op_type == "Sum":
        site.widen_halves()
    values, most = site.inputs, _MOST_INPUTS if site.op_type == "Concat" else 2
    require(len(values) > most, f"it has no more than {most} inputs")
    while len(values) > 1:
        groups = [values[start : start + most] for start in range(0, len(values), most)]
        values = [
            site.op(site.op_type, *group, axis=site.attribute("axis")) if group[1:] else group[0] for group in groups
        ]
    return values


@rewrite("Sum", "Mean")
def sum_as_additions(site: Site) -> Results:
    """Adds the inputs one by one."""
    site.widen_halves()
    total = functools.reduce(functools.partial(site.op, "Add"), site.inputs)
    return site.op("Div", total, len(site.inputs)) if site.op_type == "Mean" else total


@rewrite("Flatten", "Squeeze", "Unsqueeze")
def as_reshape(site: Site) -> Results:
    """Gives the new shape to a Reshape."""
    data, shape = site.input(0), sizes_of(site, site.input(0))
    if site.op_type == "Flatten":
        axis = site.attribute("axis")
        return reshape(site, data, [product(site, shape[:axis]), product(site, shape[axis:])])
    require(axes := site.setting("axes"), "it names no axes")
    if site.op_type == "Squeeze":
        kept = [size for axis, size in enumerate(shape) if {axis, axis - len(shape)}.isdisjoint(axes)]
        return reshape(site, data, kept)
    for axis in sorted(axis % (len(shape) + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return reshape(site, data, shape)


@rewrite("DepthToSpace", "SpaceToDepth")
def blocks_as_transpose(site: Site) -> Results:
    """Moves blocks between the channels and the image with a Transpose."""
    data, block = site.input(0), site.attribute("blocksize")
    batch, channels, height, width = sizes_of(site, data)
    is_by_channel = site.attribute("mode") == "CRD"

    if site.op_type == "SpaceToDepth":
        height, width = sizes.quotient(site, height, block), sizes.quotient(site, width, block)
        view = reshape(site, data, [batch, channels, height, block, width, block])
        moved = sizes.transpose(site, view, [0, 1, 3, 5, 2, 4] if is_by_channel else [0, 3, 5, 1, 2, 4])
        return reshape(site, moved, [batch, product(site, [channels, block * block]), height, width])
    channels = sizes.quotient(site, channels, block * block)
    depth = [channels, block, block] if is_by_channel else [block, block, channels]
    view = reshape(site, data, [batch, *depth, height, width])
    moved = sizes.transpose(site, view, [0, 1, 4, 2, 5, 3] if is_by_channel else [0, 3, 4, 1, 5, 2])
    return reshape(site, moved, [batch, channels, product(site, [height, block]), product(site, [width, block])])


@rewrite("Tile")
def tile_as_expand(site: Site) -> Results:
    """Repeats one axis at a time, by broadcasting."""
    result = site.input(0)
    for axis, repeats in enumerate(site.constant(site.input(1)).tolist()):
        if repeats != 1:
            shape = sizes_of(site, result)
            spread = sizes.expand(site, sizes.unsqueeze(site, result, [axis]), [*shape[:axis], repeats, *shape[axis:]])
            result = reshape(site, spread, [*shape[:axis], product(site, [repeats, shape[axis]]), *shape[axis + 1 :]])
    return result


@rewrite("Trilu", "com.microsoft.Trilu", helps_with="attribute:upper")
def triangle_as_mask(site: Site) -> Results:
    """Keeps a triangle with a mask."""
    data = site.input(0)
    rows, columns = (sizes.count_to(site, size) for size in sizes_of(site, data)[-2:])
    diagonals = site.op("Sub", columns, sizes.unsqueeze(site, rows, [1]))
    outside = site.op("Less" if site.attribute("upper") else "Greater", diagonals, site.input(1) or 0)
    return site.op("Where", outside, np.zeros((), site.dtype(data)), data)


@rewrite("ReverseSequence")
def reverse_by_gathering(site: Site) -> Results:
    """Works out where each step of a reversed sequence comes from, and gathers it."""
    data, lengths = site.inputs
    shape, time = sizes_of(site, data), site.attribute("time_axis")
    steps = sizes.along(site, sizes.count_to(site, shape[time]), time, len(shape))
    lengths = sizes.along(site, lengths, site.attribute("batch_axis"), len(shape))
    mirrored = site.op("Sub", site.op("Sub", lengths, 1), steps)
    sources = site.op("Where", site.op("Less", steps, lengths), mirrored, steps)
    return site.op("GatherElements", data, sizes.expand(site, sources, shape), axis=time)


@rewrite(*SEARCHES, helps_with="attribute:select_last_index")
def search_backwards(site: Site) -> Results:
    """Finds the last extreme as the first of the reversed input."""
    require(site.attribute("select_last_index"), "its select_last_index is off")
    data, axis = site.input(0), site.attribute("axis")
    backwards = site.op("Slice", data, starts=[-1], ends=[-sizes.END], axes=[axis], steps=[-1])
    last = site.op("Sub", sizes.as_scalar(site, sizes_of(site, data)[axis]), 1)
    return site.op("Sub", last, site.again(backwards, select_last_index=None)[0])


@rewrite("CumSum", helps_with="attribute:reverse attribute:exclusive")
def plain_running_sum(site: Site) -> Results:
    """Leaves `reverse` and `exclusive` to Slice and Pad."""
    require(site.attribute("reverse") or site.attribute("exclusive"), "it is neither reversed nor exclusive")
    data, axis = site.input(0), site.running_axis()
    flip = functools.partial(site.op, "Slice", starts=[-1], ends=[-sizes.END], axes=[axis], steps=[-1])
    result = site.again(flip(data) if site.attribute("reverse") else data, reverse=None, exclusive=None)[0]
    if site.attribute("exclusive"):
        pads = [int(position == axis) for position in range(2 * site.rank(data))]
        result = sizes.cut(site, site.op("Pad", result, pads=pads), axis, 0, -1)
    return flip(result) if site.attribute("reverse") else result


def _definition_of(site: Site) -> FunctionProto:
    """Returns ONNX's function body for the operator, in the model's opset or else in the first later one."""
    schema: Any = require(site.schema, _NO_DEFINITION)
    site.require_known_attributes()
    require(site.op_type not in _DEFINED_NAIVELY, "ONNX's definition of it overflows or loses digits")
    if site.op_type == "RotaryEmbedding" and site.rank(site.input(0)) == 3:
        is_filled = all(isinstance(size, int) and size for size in site.shape(site.input(0))[:2])
        require(is_filled, "its input may be empty, which ONNX's definition cannot reshape")
    site.disregard(*schema.attributes)  # the definition is made from them
    versions = [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]
    require(versions, _NO_DEFINITION)
    version = max((each for each in versions if each <= site.opset), default=min(versions))
    if version in schema.function_opset_versions:
        return FunctionProto.FromString(schema.get_function_with_opset_version(version))
    types = [site.facts.types.get(name, TypeProto()).SerializeToString() for name in site.inputs]
    build = schema.get_context_dependent_function_with_opset_version
    try:
        return FunctionProto.FromString(build(version, site.node.SerializeToString(), types))
    except RuntimeError as error:
        raise Refusal(_NO_DEFINITION) from error


@rewrite()
def by_definition(site: Site) -> Results:
    """Puts in the nodes by which ONNX itself defines the operator."""
    dtypes = [site.dtype(name) for name in site.inputs if name]
    is_exact = site.op_type not in REDUCTIONS or is_float(dtypes[0])
    require(is_exact, "kernels add integers in float64, unlike ONNX's definition")
    if site.op_type == "Attention" and release_of(onnx.__version__) < _FIRST_SURE_OF_A_CAUSAL_CACHE:
        is_disputed = site.attribute("is_causal") and site.input_named("past_key")
        require(not is_disputed, "this release of onnx defines a causal mask with a cache unlike its own evaluator")
    if site.op_type not in ("CastLike", *QUANTIZERS):
        site.widen_halves()
    definition = _definition_of(site)
    require(definition.node, _NO_DEFINITION)
    values = dict(zip(definition.input, site.inputs, strict=False))
    for node in definition.node:
        require(not bodies_of(node), "ONNX's definition of it has control flow")
        settings = {
            each.name: site.attribute(each.ref_attr_name) if each.ref_attr_name else helper.get_attribute_value(each)
            for each in node.attribute
        }
        inputs = [values.get(name, "") for name in node.input]
        if node.op_type == "Cast" and site.dtype(inputs[0]) == np.float64:
            require(settings["to"] == TensorProto.DOUBLE, "ONNX's definition of it calculates in float32")
        if node.op_type == "CastLike":
            results = [site.cast(inputs[0], site.dtype(inputs[1]))]
        elif node.op_type == "Constant" and "value" not in settings:  # older opsets have only that attribute
            ((kind, given),) = settings.items()
            results = [site.value(np.array(given, np.float32 if "float" in kind else np.int64))]
        elif node.op_type == "Constant" and site.op_type in POINTWISE and settings["value"].dims == [1]:
            results = [site.value(numpy_helper.to_array(settings["value"]).reshape(()))]  # a scalar stays one
        else:
            results = site.ops(node.op_type, *inputs, outputs=len(node.output), **settings)
        values |= zip(node.output, results, strict=True)
    return [values.get(name, "") for name in definition.output]
