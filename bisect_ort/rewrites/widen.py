"""Widen the type: the same operator between casts, in a type that holds every value of the original one."""

from collections.abc import Collection
from typing import Any

import numpy as np
from onnx import helper

from bisect_ort.graph.operator_groups import EXACT_ON_INTEGERS, INTEGER_ARITHMETIC, QUANTIZERS
from bisect_ort.graph.types import is_float
from bisect_ort.graph.walk import RUNTIME_DOMAIN
from bisect_ort.rewrites.plain import reduced_axes
from bisect_ort.rewrites.registry import Results, rewrite
from bisect_ort.rewrites.site import HALVES, Site, require

WIDEN_FLOATS = ("in_float32", "in_float64")  # integers are not joined, since they wrap around in the narrow type
# The type is part of what these compute.
_TYPE_MATTERS = ("Cast", "CastLike", "BitCast", "Shape", "Size", "Range", "Dropout", "Bernoulli", "Multinomial")


def _computed_in(site: Site, wide: Any, positions: Collection[int]) -> Results:
    require(site.node.domain in ("", "ai.onnx", RUNTIME_DOMAIN))  # a custom operator may mean anything by a type
    require(positions and site.op_type not in _TYPE_MATTERS and not site.op_type.startswith("Random"))
    inputs = [site.cast(each, wide) if position in positions else each for position, each in enumerate(site.inputs)]
    results = []
    for original, result in zip(site.node.output, site.again(*inputs), strict=True):
        is_as_before = not result or (result in site.facts.types and site.dtype(result) == site.dtype(original))
        to = 0 if is_as_before else helper.np_dtype_to_tensor_dtype(site.dtype(original))
        results.append(result if is_as_before else site.op("Cast", result, to=to))
    return results


def _inputs_of(site: Site, types: Collection[str]) -> list[int]:
    """Without those that the operator takes in one type only, such as the scales of a Resize."""
    formal = site.schema.inputs if site.schema else []
    fixed = {position for position, each in enumerate(formal) if len(each.types) == 1}
    return [p for p, each in enumerate(site.inputs) if each and p not in fixed and site.dtype(each).name in types]


@rewrite(helps_with="type values")
def in_float32(site: Site) -> Results:
    """Computes a float16 or bfloat16 node in float32."""
    require(site.op_type not in QUANTIZERS)
    return _computed_in(site, np.float32, _inputs_of(site, HALVES))


@rewrite(*EXACT_ON_INTEGERS, *INTEGER_ARITHMETIC, helps_with="type", variants=("int32", "int64", "float32"))
def integers_in(site: Site, variant: str) -> Results:
    """Computes on narrower integers in {}."""
    require(site.schema)
    assert site.schema
    first, formal, wide = int(site.op_type == "Where"), site.schema.inputs, np.dtype(variant)
    narrow = site.dtype(site.input(first))
    require(narrow.kind in "iub" and narrow.itemsize < wide.itemsize)
    require(site.op_type in EXACT_ON_INTEGERS or not is_float(wide))
    if site.op_type in ("ReduceMax", "ReduceMin"):  # of nothing, they give the end of the type's range
        require(all(site.size(site.input(0), axis) for axis in reduced_axes(site)))
    kinds = [formal[min(position, len(formal) - 1)].type_str for position in range(len(site.inputs))]
    return _computed_in(site, wide, [p for p, kind in enumerate(kinds) if kind == kinds[first] and site.input(p)])


@rewrite(is_last_resort=True)
def in_float64(site: Site) -> Results:
    """Computes a node in float64, which most GPU providers leave to the CPU provider."""
    require(site.schema and site.op_type not in QUANTIZERS)
    return _computed_in(site, np.float64, _inputs_of(site, (*HALVES, "float32")))
