"""Change the type: the same operator between casts, in a type that holds every value that it can meet."""

from collections.abc import Collection
from typing import Any

import numpy as np
from onnx import helper

from bisect_ort.graph.operator_groups import EXACT_ON_INTEGERS, INTEGER_ARITHMETIC, QUANTIZERS
from bisect_ort.graph.ranges import bounds_of
from bisect_ort.graph.types import is_float
from bisect_ort.graph.walk import RUNTIME_DOMAIN
from bisect_ort.rewrites.plain import reduced_axes
from bisect_ort.rewrites.registry import Results, rewrite
from bisect_ort.rewrites.site import HALVES, Site, require

WIDEN_FLOATS = ("in_float32", "in_float64")  # integers are not joined, since they wrap around in the narrow type
# The least int32 is left out, since dividing it by -1 overflows.
_LARGEST_EXACT = {"int32": 2**31 - 1, "float32": 2**24}
# The type is part of what these compute.
_TYPE_MATTERS = ("Cast", "CastLike", "BitCast", "Shape", "Size", "Range", "Dropout", "Bernoulli", "Multinomial")


def _computed_in(site: Site, wide: Any, positions: Collection[int]) -> Results:
    """Casts the inputs at `positions` to the type `wide`, and the results back."""
    require(site.node.domain in ("", "ai.onnx", RUNTIME_DOMAIN), "a custom operator may mean anything by a type")
    require(positions, "it has no input of a narrower type")
    is_typed = site.op_type in _TYPE_MATTERS or site.op_type.startswith("Random")
    require(not is_typed, "the type is part of what it computes")
    inputs = [site.cast(each, wide) if position in positions else each for position, each in enumerate(site.inputs)]
    results = []
    for original, result in zip(site.node.output, site.again(*inputs), strict=True):
        is_as_before = not result or (result in site.facts.types and site.dtype(result) == site.dtype(original))
        to = 0 if is_as_before else helper.np_dtype_to_tensor_dtype(site.dtype(original))
        results.append(result if is_as_before else site.op("Cast", result, to=to))
    return results


def _inputs_of(site: Site, types: Collection[str]) -> list[int]:
    """Returns the positions of the inputs of these types, but for those of a fixed type, such as a Resize's scales."""
    formal = site.schema.inputs if site.schema else []
    fixed = {position for position, each in enumerate(formal) if len(each.types) == 1}
    return [p for p, each in enumerate(site.inputs) if each and p not in fixed and site.dtype(each).name in types]


def _data_positions(site: Site) -> list[int]:
    """Returns the positions of the inputs that must have the type of the node's data, as opposed to indices."""
    formal = require(site.schema, f"opset {site.opset} has no {site.op_type}").inputs
    kinds = [formal[min(position, len(formal) - 1)].type_str for position in range(len(site.inputs))]
    return [p for p, kind in enumerate(kinds) if kind == kinds[site.op_type == "Where"] and site.input(p)]


@rewrite(helps_with="type values")
def in_float32(site: Site) -> Results:
    """Computes a float16 or bfloat16 node in float32."""
    require(site.op_type not in QUANTIZERS, "the type is part of what it computes")
    return _computed_in(site, np.float32, _inputs_of(site, HALVES))


@rewrite(*EXACT_ON_INTEGERS, *INTEGER_ARITHMETIC, helps_with="type", variants=("int32", "int64", "float32"))
def integers_in(site: Site, variant: str) -> Results:
    """Computes on narrower integers in {}."""
    positions, wide = _data_positions(site), np.dtype(variant)
    narrow = site.dtype(site.input(positions[0]))
    require(narrow.kind in "iub", "its input holds no integers")
    require(narrow.itemsize < wide.itemsize, f"its integers are no narrower than {variant}")
    require(site.op_type in EXACT_ON_INTEGERS or not is_float(wide), "it would not be exact in floats")
    if site.op_type in ("ReduceMax", "ReduceMin"):
        is_filled = all(site.size(site.input(0), axis) for axis in reduced_axes(site))
        require(is_filled, "it reduces an empty axis, which gives the end of the type's range")
    return _computed_in(site, wide, positions)


@rewrite(*EXACT_ON_INTEGERS, *INTEGER_ARITHMETIC, helps_with="type", variants=tuple(_LARGEST_EXACT))
def small_integers_in(site: Site, variant: str) -> Results:
    """Computes in {} on integers that are proved to fit it."""
    positions, narrow = _data_positions(site), np.dtype(variant)
    wide = site.dtype(site.input(positions[0]))
    require(wide.kind in "iu", "its input holds no integers")
    require(wide != narrow and wide.itemsize >= narrow.itemsize, f"{variant} is not narrower than its integers")
    require(site.op_type not in ("Div", "Mod") or not is_float(narrow), "it would not be exact in floats")
    results = [name for name in site.node.output if name and site.dtype(name) == wide]
    for name in (*map(site.input, positions), *results):
        bounds = bounds_of(name, site.facts)
        fits = bounds and max(map(abs, bounds)) <= _LARGEST_EXACT[variant]
        require(fits, f"its {'results' if name in results else 'inputs'} are not proved to fit {variant}")
    return _computed_in(site, narrow, positions)


@rewrite("Equal", helps_with="type")
def equality_as_logic(site: Site) -> Results:
    """Compares bools with Xor and Not."""
    require(site.dtype(site.input(0)).kind == "b", "its inputs are not bool")
    return site.op("Not", site.op("Xor", *site.inputs))


@rewrite("Pow", helps_with="type")
def power_in_one_type(site: Site) -> Results:
    """Gives the base and the exponent of a Pow one type.

    That is the base's if it holds the exponent, and otherwise float64, in which kernels compute such a power.
    """
    base, exponent = map(site.dtype, site.inputs)
    require(base != exponent, "its inputs have one type already")
    known = site.facts.constant(site.input(1))
    with np.errstate(all="ignore"):
        fits = np.can_cast(exponent, base) if known is None else known.astype(base).tolist() == known.tolist()
    return _computed_in(site, base if fits else np.float64, (0, 1))


@rewrite(is_last_resort=True)
def in_float64(site: Site) -> Results:
    """Computes a node in float64, which most GPU providers leave to the CPU provider."""
    require(site.op_type != "Softplus", "in float64 its kernel gives zero for very negative inputs")
    require(site.schema, "it is not one of ONNX's operators")
    require(site.op_type not in QUANTIZERS, "the type is part of what it computes")
    return _computed_in(site, np.float64, _inputs_of(site, (*HALVES, "float32")))
