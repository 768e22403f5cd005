"""Decompose: activations, reductions and casts, as arithmetic that holds for large values too."""

import functools
import math

import numpy as np
from onnx import helper

from bisect_ort.graph.operator_groups import FIRST_WITH_ONE_SOFTMAX_AXIS, REDUCTIONS
from bisect_ort.graph.types import float_limits, is_float
from bisect_ort.rewrites import sizes
from bisect_ort.rewrites.plain import reduced_axes
from bisect_ort.rewrites.registry import Results, rewrite
from bisect_ort.rewrites.site import HALVES, Site, require
from bisect_ort.rewrites.windows import window_of

_NEUTRAL = {"ReduceProd": 1, "ReduceMax": -math.inf, "ReduceLogSumExp": -math.inf, "ReduceMin": math.inf}


@rewrite("ReduceLogSumExp", helps_with="values")
def stable_log_sum_exp(site: Site) -> Results:
    """Subtracts the maximum before the exponential, and adds it afterwards."""
    site.widen_halves()
    data, axes = site.input(0), reduced_axes(site)
    require(axes, "it reduces no axis")
    require(is_float(site.dtype(data)), "its input holds no floats")
    largest = float(float_limits(site.dtype(data)).max)  # so that an infinite maximum is not subtracted from itself
    top = site.op("Max", site.op("Min", site.op("ReduceMax", data, axes=axes), largest), -largest)
    total = site.op("ReduceSum", site.op("Exp", site.op("Sub", data, top)), axes=axes)
    result = site.op("Add", site.op("Log", total), top)
    return result if site.attribute("keepdims") else sizes.squeeze(site, result, axes)


@rewrite(*(name for name in REDUCTIONS if name != "ReduceMean"), helps_with="size")
def reduce_with_neutral_element(site: Site) -> Results:
    """Appends an element that changes no result to each reduced axis that may be empty."""
    data, neutral = site.input(0), _NEUTRAL.get(site.op_type, 0)
    if math.isinf(neutral) and not is_float(dtype := site.dtype(data)):
        neutral = neutral > 0 if dtype.kind == "b" else np.iinfo(dtype).max if neutral > 0 else np.iinfo(dtype).min
    for axis, count in _spares_of(site).items():
        shape = sizes.sizes_of(site, data)
        if shape[axis] == 0 or isinstance(shape[axis], str):
            extra = sizes.filled(site, [*shape[:axis], count, *shape[axis + 1 :]], neutral, like=data)
            data = extra if shape[axis] == 0 else site.op("Concat", data, extra, axis=axis)
    require(data != site.input(0), "its axes are never empty")
    return site.again(data)


def _spares_of(site: Site) -> dict[int, sizes.Size]:
    """Returns how many elements to append to each axis of a reduction: one if it is reduced, and otherwise none.

    Where the axes are known only at run time, the node itself shows them, on a tensor whose sizes are all two.
    """
    if not site.input(1) or site.facts.constant(site.input(1)) is not None:
        return dict.fromkeys(reduced_axes(site), 1)
    rank = site.rank(site.input(0))
    twos = sizes.filled(site, [2] * rank, 1, like=site.input(0))
    is_noop = site.attribute("noop_with_empty_axes")
    reduced = site.op(site.op_type, twos, site.input(1), keepdims=1, noop_with_empty_axes=is_noop)
    counts = site.op("Sub", 2, site.op("Shape", reduced))
    return {axis: site.op("Gather", counts, [axis]) for axis in range(rank)}


@rewrite("GlobalAveragePool", "GlobalMaxPool")
def pool_as_reduction(site: Site) -> Results:
    """Reduces the spatial axes in place of a global pool."""
    kind = "ReduceMean" if site.op_type == "GlobalAveragePool" else "ReduceMax"
    require(site.rank(site.input(0)) > 2, "its input has no spatial axes")
    return site.op(kind, site.input(0), axes=list(range(2, site.rank(site.input(0)))))


@rewrite("LpPool", "GlobalLpPool")
def length_pool_as_average(site: Site) -> Results:
    """Averages the powers of each window, and takes the root of their sum."""
    site.widen_halves()
    data, power = site.input(0), site.attribute("p")
    require(power in (1, 2), "its p is neither 1 nor 2")
    require(site.rank(data) > 2, "its input has no spatial axes")
    powers = site.op("Abs", data) if power == 1 else site.op("Mul", data, data)
    if site.op_type == "GlobalLpPool":
        total = site.op("ReduceSum", powers, axes=list(range(2, site.rank(data))))
    else:
        window = window_of(site)
        require(not site.attribute("ceil_mode") and max(window.dilations) == 1, "it has ceil_mode or dilations")
        # Some releases of AveragePool miscount their own padding.
        padded = site.op("Pad", powers, pads=window.pads_of_tensor) if any(window.pads_of_tensor) else powers
        mean = site.op("AveragePool", padded, kernel_shape=window.kernel, strides=window.strides)
        total = site.op("Mul", mean, math.prod(window.kernel))
    return total if power == 1 else site.op("Sqrt", total)


@rewrite("Clip")
def clip_as_comparisons(site: Site) -> Results:
    """Clips with one comparison for each bound.

    A bound that is left out is the end of the type's range, so no infinity gets past it.
    """
    result, dtype = site.input(0), site.dtype(site.input(0))
    for position, (name, beyond) in enumerate((("min", "Less"), ("max", "Greater")), start=1):
        end = float(getattr(float_limits(dtype), name)) if is_float(dtype) else None
        if (bound := site.input(position) or site.attribute(name, end)) is not None:
            result = site.op("Where", site.op(beyond, result, bound), bound, result)
    return result


@rewrite("PRelu", "LeakyRelu")
def slope_as_selection(site: Site) -> Results:
    """Chooses between an element and its multiple by its sign."""
    data, slope = site.input(0), site.input(1) or site.attribute("alpha")
    return site.op("Where", site.op("Less", data, 0), site.op("Mul", data, slope), data)


@rewrite("LogSoftmax")
def log_softmax_as_arithmetic(site: Site) -> Results:
    """Subtracts the maximum, and then the logarithm of the sum of the exponentials."""
    site.widen_halves()
    data, axis = site.input(0), site.axis(site.input(0), site.attribute("axis"))
    axes = [axis] if site.opset >= FIRST_WITH_ONE_SOFTMAX_AXIS else list(range(axis, site.rank(data)))
    shifted = site.op("Sub", data, site.op("ReduceMax", data, axes=axes))
    return site.op("Sub", shifted, site.op("Log", site.op("ReduceSum", site.op("Exp", shifted), axes=axes)))


@rewrite("Sign")
def sign_as_comparisons(site: Site) -> Results:
    """Chooses 1 or -1 by comparing with zero."""
    data = site.input(0)
    require(site.dtype(data).kind != "u", "its input is unsigned")
    return site.op("Where", site.op("Greater", data, 0), 1, site.op("Where", site.op("Less", data, 0), -1, data))


@rewrite("IsNaN")
def nan_by_comparisons(site: Site) -> Results:
    """Takes for NaN what is neither below one nor above zero."""
    data = site.input(0)
    return site.op("And", site.op("Not", site.op("Less", data, 1)), site.op("Not", site.op("Greater", data, 0)))


@rewrite("Round")
def round_by_floor(site: Site) -> Results:
    """Rounds down, and adds one past the half, or at the half of an odd number."""
    site.widen_halves()
    data = site.input(0)
    lower = site.op("Floor", data)
    rest, half = site.op("Sub", data, lower), site.op("Mul", lower, 0.5)
    is_odd_tie = site.op("And", site.op("Equal", rest, 0.5), site.op("Greater", half, site.op("Floor", half)))
    upper = site.op("Add", lower, 1)
    return site.op("Where", site.op("Greater", rest, 0.5), upper, site.op("Where", is_odd_tie, upper, lower))


@rewrite("Xor", "Or")
def logic_from_and_and_not(site: Site) -> Results:
    """Computes an Or or a Xor from And and Not."""
    either = site.op("Not", site.op("And", *(site.op("Not", each) for each in site.inputs)))
    return either if site.op_type == "Or" else site.op("And", either, site.op("Not", site.op("And", *site.inputs)))


@rewrite("Softplus", helps_with="values")
def stable_softplus(site: Site) -> Results:
    """Takes the exponential of negative values only.

    Adding one rounds most of a small exponential away, which is then the whole result. So what was lost is added back.
    """
    site.widen_halves()
    data = site.input(0)
    small = site.op("Exp", site.op("Neg", site.op("Abs", data)))
    total = site.op("Add", small, 1)
    lost = site.op("Div", site.op("Sub", small, site.op("Sub", total, 1)), total)
    return site.op("Add", site.op("Max", data, 0), site.op("Add", site.op("Log", total), lost))


@rewrite("Tanh", "Sigmoid", helps_with="values")
def clip_before_saturating(site: Site) -> Results:
    """Clips the input to where the result no longer changes, since a kernel's exponential may overflow past that."""
    data, is_tanh = site.input(0), site.op_type == "Tanh"
    limits = float_limits(site.dtype(data))
    high = math.ceil(-math.log(limits.eps / 4) / (2 if is_tanh else 1))
    low = -high if is_tanh else math.floor(math.log(limits.smallest_subnormal))
    return site.again(site.op("Clip", data, min=float(low), max=float(high)))


@rewrite("Asinh", "Atanh", "Sinh", "Tanh", "Erf", helps_with="values")
def odd_function_of_magnitude(site: Site) -> Results:
    """Computes an odd function for positive values only, and gives the result its input's sign.

    The usual formulas of these functions subtract nearly equal numbers, or overflow, on one side of zero only.
    """
    data = site.input(0)
    positive = site.op(site.op_type, site.op("Abs", data))
    return site.op("Where", site.op("Less", data, 0), site.op("Neg", positive), positive)


@rewrite("Pow", helps_with="values")
def power_as_product(site: Site) -> Results:
    """Multiplies in place of raising to a small whole power."""
    base, exponent = site.input(0), site.constant(site.input(1))
    is_scalar = exponent.size == 1 and exponent.ndim <= site.rank(base)
    require(is_scalar and exponent.item() in range(1, 5), "its exponent is not one of 1, 2, 3 and 4")
    return functools.reduce(functools.partial(site.op, "Mul"), [base] * int(exponent.item()))


@rewrite("Pow", helps_with="type")
def whole_power_in_floats(site: Site) -> Results:
    """Casts an integer exponent to a float, and takes the sign of the power from the integer.

    The cast rounds a large exponent to an even number. Kernels do that only where float64 does.
    """
    require(is_float(site.dtype(site.input(0))), "its base holds no floats")
    require(site.dtype(site.input(1)).kind in "iu", "its exponent holds no integers")
    site.widen_halves()
    base, exponent = site.inputs
    rounded, remainder = (site.cast(each, site.dtype(base)) for each in (exponent, site.op("Mod", exponent, 2)))
    size = site.op("Pow", site.op("Abs", base), rounded)
    is_odd = site.op("And", site.op("Greater", remainder, 0), site.op("Less", site.op("Abs", rounded), 2.0**53))
    is_negative = site.op("Less", site.op("Add", base, site.op("Reciprocal", base)), 0)  # minus zero too
    return site.op("Where", site.op("And", is_odd, is_negative), site.op("Neg", size), size)


@rewrite("Cast", helps_with="type attribute:to")
def cast_as_comparison(site: Site) -> Results:
    """Compares with zero in place of a cast to bool, and selects in place of a cast from it."""
    data, wanted = site.input(0), helper.tensor_dtype_to_np_dtype(site.attribute("to"))
    site.disregard("saturate", "round_mode")  # they concern only the 8-bit floats
    if site.dtype(data).kind == "b" and wanted.kind in "iuf":
        return site.op("Where", data, np.ones((), wanted), np.zeros((), wanted))
    require(wanted.kind == "b" and site.dtype(data).kind in "iuf", "it does not cast between numbers and bool")
    return site.op("Not", site.op("Equal", data, 0))


@rewrite("Cast", helps_with="type attribute:to")
def cast_in_two_steps(site: Site) -> Results:
    """Casts to float32 first, from a type whose values that holds exactly."""
    source = site.dtype(site.input(0))
    wanted = site.dtype(site.node.output[0])
    require(source.itemsize <= 2, "float32 does not hold every value of its input")
    require(wanted.kind != "O" and wanted != np.float32, "it casts to strings or to float32")
    require(is_float(source) or is_float(wanted), "it casts between integers, which wrap around")
    return site.again(site.cast(site.input(0), np.float32))


@rewrite("Cast", is_last_resort=True)
def cast_through_float64(site: Site) -> Results:
    """Casts between floats by way of float64, which most GPU providers leave to the CPU provider."""
    types = site.dtype(site.input(0)), site.dtype(site.node.output[0])
    require(all(each.name in (*HALVES, "float32") for each in types), "it does not cast between narrower floats")
    return site.again(site.cast(site.input(0), np.float64))


@rewrite("Gelu", *(f"com.microsoft.{name}" for name in ("Gelu", "BiasGelu", "FastGelu", "QuickGelu")))
def gelu_as_arithmetic(site: Site) -> Results:
    """Computes a GELU from Erf, Tanh or Sigmoid."""
    is_exact = site.dtype(site.input(0)) != np.float64 or site.op_type == "QuickGelu"
    require(is_exact, "ONNX defines its constants only in float32")
    site.widen_halves()
    data = site.op("Add", *site.inputs) if site.input(1) else site.input(0)
    if site.op_type == "QuickGelu":
        return site.op("Mul", data, site.op("Sigmoid", site.op("Mul", data, site.attribute("alpha"))))
    if site.op_type == "FastGelu" or site.attribute("approximate") == "tanh":
        cubic = site.op("Mul", data, site.op("Add", site.op("Mul", site.op("Mul", data, data), 0.044715), 1))
        gate = site.op("Tanh", site.op("Mul", cubic, math.sqrt(2 / math.pi)))
    else:
        gate = site.op("Erf", site.op("Mul", data, math.sqrt(0.5)))
    return site.op("Mul", site.op("Mul", data, 0.5), site.op("Add", gate, 1))
