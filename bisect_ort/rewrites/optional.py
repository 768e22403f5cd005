"""Spell it plainly, for optional inputs: a kernel has other code for a node with one than for a node without."""

from typing import Any

import numpy as np

from bisect_ort.graph.operator_groups import RECURRENT, ZERO_POINTS
from bisect_ort.graph.walk import operator_of
from bisect_ort.rewrites import sizes
from bisect_ort.rewrites.registry import Results, rewrite
from bisect_ort.rewrites.site import Site, require
from bisect_ort.rewrites.sizes import Size, product, sizes_of

_CONVOLUTIONS = {"Conv": 2, "ConvTranspose": 2, "DeformConv": 3}
# The position of the input that is added to the result in the end.
_BIAS = {
    **_CONVOLUTIONS,
    "Gemm": 2,
    "LayerNormalization": 2,
    "com.microsoft.SkipLayerNormalization": 3,
    "com.microsoft.MatMulNBits": 5,
    "com.microsoft.DynamicQuantizeMatMul": 4,
    "com.microsoft.MatMulIntegerToFloat": 6,
}
# The positions of the inputs that count as zeros if they are left out.
_ZERO_BY_DEFAULT = {
    **{operator: tuple(positions) for operator, positions in ZERO_POINTS.items()},
    **{operator: (_BIAS[operator],) for operator in (*_CONVOLUTIONS, "Gemm", "LayerNormalization")},
    **dict.fromkeys(("ConvInteger", "MatMulInteger"), (2, 3)),
    **dict.fromkeys(("DequantizeLinear", "Pad"), (2,)),
    **dict.fromkeys(RECURRENT, (3, 5)),
    "LSTM": (3, 5, 6, 7),
    "QLinearConv": (8,),
}


@rewrite(*_BIAS, helps_with="optional broadcast")
def bias_afterwards(site: Site) -> Results:
    """Leaves the bias to a node of its own.

    That subtracts the negated bias, since optimizers would put an Add back into the node.
    """
    if site.op_type == "Gemm":  # its bias may be as large as the product
        site.widen_halves()
    position = _BIAS[operator_of(site.node)]
    bias, factor = require(site.input(position), "it has no bias"), site.attribute("beta", 1)
    require(factor == 1 or (factor and site.dtype(bias).kind == "f"), "its beta is zero or scales integers")
    result, *others = site.again(*site.inputs[:position], "", beta=None)
    if site.op_type in _CONVOLUTIONS:
        bias = sizes.along(site, bias, 1, site.rank(site.input(1)))
    return [site.op("Sub", result, site.op("Mul", bias, -factor)), *others]


def _form_of(site: Site, position: int) -> tuple[list[Size], np.dtype[Any]]:
    """Returns the sizes and the type of an optional input."""
    data, weights = site.inputs[:2]
    if zero_points := ZERO_POINTS.get(operator_of(site.node)):
        integers, scale = map(site.input, zero_points[position])
        return sizes_of(site, scale), site.dtype(integers)
    if site.op_type in ("ConvInteger", "MatMulInteger"):
        return [], site.dtype(site.input(position - 2))
    if site.op_type == "QLinearConv":
        return sizes_of(site, site.input(3))[:1], np.dtype(np.int32)
    shape = sizes_of(site, weights)
    if site.op_type in RECURRENT:
        directions, gates, hidden = sizes_of(site, site.input(2))
        is_batch_first = site.attribute("layout")
        batch = sizes_of(site, data)[0 if is_batch_first else 1]
        state = [batch, directions, hidden] if is_batch_first else [directions, batch, hidden]
        rows = {3: [directions, product(site, [2, gates])], 7: [directions, product(site, [3, hidden])]}
        shape = rows.get(position, state)
    elif site.op_type == "ConvTranspose":
        shape = [product(site, [shape[1], site.attribute("group")])]
    elif site.op_type in _CONVOLUTIONS:
        shape = shape[:1]
    elif site.op_type == "Gemm":
        shape = [shape[0 if site.attribute("transB") else 1]]
    return [] if site.op_type == "Pad" else shape, site.dtype(data)


def zero_by_default(site: Site) -> list[int]:
    """Returns the positions of a node's inputs that count as zeros if they are left out."""
    positions = _ZERO_BY_DEFAULT.get(operator_of(site.node), ())
    return [each for each in positions if not site.schema or each < len(site.schema.inputs)]


def zeros_at(site: Site, position: int) -> str:
    """Makes the zeros that stand for an input that is left out."""
    shape, dtype = _form_of(site, position)
    require(dtype.kind in "iuf", f"its zeros would be {dtype.name}")
    numbers = [size for size in shape if isinstance(size, int)]
    return sizes.expand(site, site.value(np.zeros(numbers if numbers == shape else (), dtype)), shape)


@rewrite(*_ZERO_BY_DEFAULT, helps_with="optional")
def zeros_for_optional_inputs(site: Site) -> Results:
    """Gives zeros for each bias, zero point or initial state that is left out."""
    require(site.schema or site.node.domain, f"opset {site.opset} has no {site.op_type}")
    missing = require([each for each in zero_by_default(site) if not site.input(each)], "it has those inputs already")
    positions = range(max(missing) + 1)
    return site.again(*(zeros_at(site, each) if each in missing else site.input(each) for each in positions))


@rewrite(*_ZERO_BY_DEFAULT, helps_with="optional")
def drop_zero_inputs(site: Site) -> Results:
    """Leaves out each bias, zero point or initial state that is a constant of zeros."""
    given = {each: site.facts.constant(site.input(each)) for each in zero_by_default(site) if site.input(each)}
    zeros = [position for position, array in given.items() if array is not None and not array.astype(bool).any()]
    require(zeros, "none of its optional inputs is a constant of zeros")
    return site.again(*("" if position in zeros else name for position, name in enumerate(site.inputs)))
