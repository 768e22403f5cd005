"""Integer arithmetic by other operators or in another type. Each result is exact for every input."""

import math

import numpy as np

from bisect_ort.rewrites import sizes
from bisect_ort.rewrites.quantizers import centred_factors
from bisect_ort.rewrites.registry import Results, rewrite
from bisect_ort.rewrites.site import Site, require

_EXACT_IN_FLOAT32 = 2**24
_LARGEST_CODE, _BASE = 255, 16  # of a byte less its zero point, and of the two digits into which that is split
_FIRST_WITH_ROUND = 11


def _digits(site: Site, codes: str, *, is_split: bool) -> dict[int, str]:
    """Returns the parts of centred codes by their place value. If it is split, no part is larger than the base."""
    if not is_split:
        return {1: codes}
    high = site.op("Floor", site.op("Mul", codes, 1 / _BASE))
    return {1: site.op("Sub", codes, site.op("Mul", high, _BASE)), _BASE: high}


def _terms_of(site: Site) -> int:
    """Returns how many products each sum has."""
    weights = site.input(1)
    if site.op_type == "ConvInteger":
        return math.prod(site.size(weights, axis) for axis in range(1, site.rank(weights)))
    fixed = site.shape(site.input(0))[-1]
    return fixed if isinstance(fixed, int) else site.size(weights, max(site.rank(weights) - 2, 0))


@rewrite("ConvInteger", "MatMulInteger", helps_with="type rank optional")
def integer_sums_in_float32(site: Site) -> Results:
    """Subtracts the zero points, and convolves or multiplies in float32.

    That holds every integer up to 2 ** 24. Where a sum could be larger, one factor or both are split into two digits.
    """
    terms = _terms_of(site)
    largest = [terms * _LARGEST_CODE ** (2 - split) * _BASE**split for split in range(3)]
    require(largest[-1] <= _EXACT_IN_FLOAT32, "its sums are too long to be exact in float32")
    split = sum(each > _EXACT_IN_FLOAT32 for each in largest)
    data, weights = centred_factors(site, np.float32)
    data_parts, weight_parts = _digits(site, data, is_split=split > 1), _digits(site, weights, is_split=split > 0)
    settings = {each.name: site.attribute(each.name) for each in site.node.attribute}
    total = ""
    for data_place, data_part in data_parts.items():
        for weight_place, weight_part in weight_parts.items():
            sums = site.op(site.op_type.removesuffix("Integer"), data_part, weight_part, **settings)
            if site.opset >= _FIRST_WITH_ROUND:  # a fast convolution is a little off, and Cast would round it down
                sums = site.op("Round", sums)
            sums, place = site.cast(sums, np.int32), data_place * weight_place
            total = site.op("Add", total, site.op("Mul", sums, place)) if total else sums
    return total


@rewrite("Relu", helps_with="type")
def relu_as_maximum(site: Site) -> Results:
    """Takes the greater of each element and zero."""
    return site.op("Max", site.input(0), 0)


@rewrite("Relu", "Abs", "Neg", "Max", "Min", helps_with="type")
def integers_by_selection(site: Site) -> Results:
    """Computes on integers with comparisons and subtractions."""
    result, *others = site.inputs
    require(site.dtype(result).kind in "iu", "its input holds no integers")
    if site.op_type == "Neg":
        return site.op("Sub", 0, result)
    if site.op_type in ("Relu", "Abs"):
        for_negative = 0 if site.op_type == "Relu" else site.op("Sub", 0, result)
        return site.op("Where", site.op("Less", result, 0), for_negative, result)
    for other in others:
        result = site.op("Where", site.op("Less" if site.op_type == "Max" else "Greater", result, other), other, result)
    return result


@rewrite("ReduceMean", helps_with="type")
def integer_mean_as_sum(site: Site) -> Results:
    """Adds integers up in int64, and divides by their number."""
    data = site.input(0)
    require(site.dtype(data).name in ("int32", "int64"), "its input is neither int32 nor int64")
    settings = {each.name: site.attribute(each.name) for each in site.node.attribute}
    if not (axes := settings.pop("axes", None)) and site.input(1):
        axes = site.input(1)
    wide = site.cast(data, np.int64)
    total = site.op("ReduceSum", wide, axes=axes, **settings)
    terms, sums = (site.op("Size", each) for each in (wide, total))
    count = site.op("Div", terms, site.op("Where", site.op("Equal", sums, 0), 1, sums))
    return site.cast(site.op("Div", total, site.op("Where", site.op("Equal", count, 0), 1, count)), site.dtype(data))


def _unpacked(site: Site, packed: str, rows: int, length: int) -> str:
    """Returns the first numbers of each row in float32. A byte holds several, the first in its lowest bits."""
    base = 2 ** site.attribute("bits")
    fractions = np.float32(base) ** -np.arange(8 // site.attribute("bits"), dtype=np.float32)
    column = site.op("Reshape", site.cast(packed, np.float32), [rows, -1, 1])
    shifted = site.op("Floor", site.op("Mul", column, fractions))
    numbers = site.op("Sub", shifted, site.op("Mul", site.op("Floor", site.op("Mul", shifted, 1 / base)), base))
    return sizes.cut(site, site.op("Reshape", numbers, [rows, -1]), 1, 0, length)


@rewrite("com.microsoft.MatMulNBits", helps_with="optional attribute:bits attribute:block_size")
def unpack_the_weights(site: Site) -> Results:
    """Multiplies by the dequantized weights, which take several times as much memory."""
    require(site.attribute("bits") in (2, 4, 8), "its numbers do not fill whole bytes")
    require(not site.input(4), "it has group indices")
    data, packed, scales, zeros, _, bias = (site.input(position) for position in range(6))
    has_integer_kernels = not zeros or site.dtype(zeros) == np.uint8
    may_round = site.attribute("accuracy_level") > 1 and has_integer_kernels
    require(not may_round, "its accuracy_level lets it round its input")
    inner, columns, block = (site.attribute(name) for name in ("K", "N", "block_size"))
    blocks = -(-inner // block)

    def by_block(values: str) -> str:
        return site.op("Reshape", site.cast(values, np.float32), [columns, blocks, -1])

    if zeros and site.dtype(zeros) == np.uint8:
        zeros = _unpacked(site, zeros, columns, blocks)
    codes = by_block(_unpacked(site, packed, columns, blocks * block))
    steps = site.op("Sub", codes, by_block(zeros) if zeros else 2 ** (site.attribute("bits") - 1))
    rows = sizes.cut(site, site.op("Reshape", site.op("Mul", steps, by_block(scales)), [columns, -1]), 1, 0, inner)
    result = site.op("MatMul", data, site.cast(sizes.transpose(site, rows, [1, 0]), site.dtype(data)))
    return site.op("Add", result, bias) if bias else result
