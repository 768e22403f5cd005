"""Decompose: matrix products, convolutions and pools, from plainer ones."""

import functools
import itertools
import math
from collections import Counter

from bisect_ort.graph.types import is_float
from bisect_ort.rewrites import sizes
from bisect_ort.rewrites.registry import Results, rewrite
from bisect_ort.rewrites.site import Site, require
from bisect_ort.rewrites.sizes import product, reshape, sizes_of
from bisect_ort.rewrites.windows import padded_input, positions_along, window_of, with_transposed_margins

_MOST_PIECES = 64


@rewrite(
    "Gemm", "com.microsoft.FusedMatMul", helps_with="attribute:transA attribute:transB attribute:alpha attribute:beta"
)
def as_plain_matmul(site: Site) -> Results:
    """Leaves the transposing, the scaling and the bias of a product to nodes of their own."""
    require(not site.attribute("transBatchA") and not site.attribute("transBatchB"), "it transposes its batch axes")
    if site.input(2) or site.attribute("alpha", 1) != 1:
        site.widen_halves()
    factors = []
    for factor, flag in zip(site.inputs, ("transA", "transB"), strict=False):
        order = list(range(site.rank(factor))) if site.attribute(flag) else []
        factors.append(sizes.transpose(site, factor, order[:-2] + order[-2:][::-1]))
    result, alpha, beta = site.op("MatMul", *factors), site.attribute("alpha", 1), site.attribute("beta", 0)
    require(site.dtype(result).kind not in "iu" or (alpha % 1, beta % 1) == (0, 0), "it scales integers by a fraction")
    result = result if alpha == 1 else site.op("Mul", result, alpha)
    if not site.input(2) or not beta:
        return result
    return site.op("Add", result, site.input(2) if beta == 1 else site.op("Mul", site.input(2), beta))


@rewrite("MatMul", helps_with="size")
def product_with_a_zero_term(site: Site) -> Results:
    """Adds a term of zero to each sum of a MatMul whose sums may be empty."""
    left, right = site.inputs
    axes = site.rank(left) - 1, max(site.rank(right) - 2, 0)
    lengths = [site.shape(factor)[axis] for factor, axis in zip(site.inputs, axes, strict=True)]
    require(not any(isinstance(length, int) and length for length in lengths), "its sums are never empty")
    longer = []
    for factor, axis in zip(site.inputs, axes, strict=True):
        shape = sizes_of(site, factor)
        zeros = sizes.filled(site, [*shape[:axis], 1, *shape[axis + 1 :]], 0, like=factor)
        longer.append(zeros if 0 in lengths else site.op("Concat", factor, zeros, axis=axis))
    return site.again(*longer)


@rewrite("MatMul", helps_with="rank")
def vector_product_as_sum(site: Site) -> Results:
    """Multiplies by a vector element by element, and sums."""
    left, right = site.inputs
    require(site.rank(right) == 1, "its second input is no vector")
    # ReduceSum rounds large integers.
    require(site.dtype(left).name in ("float32", "float64"), "its inputs are neither float32 nor float64")
    return site.op("ReduceSum", site.op("Mul", left, right), axes=[site.rank(left) - 1], keepdims=0)


def _labels_of(site: Site) -> tuple[list[str], str]:
    """Returns a letter for each axis of the inputs and of the result. The axes of an ellipsis get digits."""
    given, has_result, result = site.attribute("equation").replace(" ", "").partition("->")
    terms = given.split(",")
    extra = [site.rank(each) - len(term.replace("...", "")) for each, term in zip(site.inputs, terms, strict=True)]
    require(max(extra) <= 10, "its ellipsis stands for more than 10 axes")
    digits = "0123456789"[: max(extra)]
    if not has_result:
        counts = Counter(letter for letter in given if letter.isalpha())
        result = "..." + "".join(sorted(letter for letter, count in counts.items() if count == 1))
    terms = [term.replace("...", digits[len(digits) - count :]) for term, count in zip(terms, extra, strict=True)]
    return terms, result.replace("...", digits)


def _arranged(site: Site, value: str, labels: str, wanted: str) -> str:
    """Sums over the axes that are not wanted, and puts the others in that order."""
    if summed := [axis for axis, label in enumerate(labels) if label not in wanted]:
        require(is_float(site.dtype(value)), "ReduceSum would round large integers")
        value = site.op("ReduceSum", value, axes=summed, keepdims=0)
    kept = [label for label in labels if label in wanted]
    return sizes.transpose(site, value, [kept.index(label) for label in wanted])


@rewrite("Einsum", helps_with="rank")
def einsum_as_matmul(site: Site) -> Results:
    """Computes an Einsum of one or two inputs with Transpose, ReduceSum and a MatMul of three axes."""
    terms, result = _labels_of(site)
    require(len(terms) <= 2, "it has more than two inputs")
    require(all(len(set(term)) == len(term) for term in terms), "it takes a diagonal")
    if any(label not in result and "".join(terms).count(label) == 1 for label in "".join(terms)):  # summed beforehand
        site.widen_halves()
    if len(terms) == 1:
        return _arranged(site, site.input(0), terms[0], result)
    shared = [label for label in terms[0] if label in terms[1]]
    batch, inner = ("".join(label for label in shared if (label in result) == is_kept) for is_kept in (True, False))
    rows, columns = ("".join(label for label in term if label in result and label not in shared) for term in terms)
    own = [dict(zip(term, sizes_of(site, each), strict=True)) for each, term in zip(site.inputs, terms, strict=True)]
    common = sizes.broadcast_sizes(site, [[lengths[label] for label in shared] for lengths in own])
    length = own[0] | own[1] | dict(zip(shared, common, strict=True))
    factors = []
    for each, term, groups in zip(site.inputs, terms, ((batch, rows, inner), (batch, inner, columns)), strict=True):
        full = sizes.expand(site, _arranged(site, each, term, "".join(groups)), [length[n] for n in "".join(groups)])
        factors.append(reshape(site, full, [product(site, [length[label] for label in group]) for group in groups]))
    labels = batch + rows + columns
    return _arranged(site, reshape(site, site.op("MatMul", *factors), [length[n] for n in labels]), labels, result)


@rewrite("Conv", "ConvTranspose", helps_with="attribute:group")
def one_group_at_a_time(site: Site) -> Results:
    """Runs a grouped convolution as one convolution for each group."""
    groups = site.attribute("group")
    require(1 < groups <= _MOST_PIECES, f"it has one group, or more than {_MOST_PIECES}")
    first, second = (site.size(site.input(1), axis) for axis in range(2))
    channels, features = (second, first // groups) if site.op_type == "Conv" else (first // groups, second)
    pieces = list(zip(site.inputs, (1, 0, 0), (channels, first // groups, features), strict=False))
    results = []
    for group in range(groups):
        inputs = [each and sizes.cut(site, each, axis, group * size, (group + 1) * size) for each, axis, size in pieces]
        results += site.again(*inputs, group=None)
    return site.op("Concat", *results, axis=1)


@rewrite("ConvTranspose", helps_with="size attribute:strides attribute:dilations")
def transposed_as_convolution(site: Site) -> Results:
    """Puts zeros between the elements of the input, and convolves with the mirrored weights."""
    data, weight, window, groups = site.input(0), site.input(1), window_of(site), site.attribute("group")
    rank = site.rank(data)
    for axis, stride in enumerate(window.strides, start=2):
        if stride > 1:
            shape = sizes_of(site, data)
            pads = [(stride - 1) * (position == rank + 1 + axis + 1) for position in range(2 * (rank + 1))]
            spaced = site.op("Pad", sizes.unsqueeze(site, data, [axis + 1]), pads=pads)
            data = reshape(site, spaced, [*shape[:axis], product(site, [shape[axis], stride]), *shape[axis + 1 :]])
            data = sizes.cut(site, data, axis, 0, 1 - stride)
    channels, features, taps = site.size(weight, 0) // groups, site.size(weight, 1), math.prod(window.kernel)
    swapped = sizes.transpose(site, reshape(site, weight, [groups, channels, features, taps]), [0, 2, 1, 3])
    mirrored = site.op("Gather", swapped, list(reversed(range(taps))), axis=3)
    weight = reshape(site, mirrored, [groups * features, channels, *window.kernel])
    pads, strides = [span - 1 for span in window.spans] * 2, [1] * len(window.kernel)
    full = site.op("Conv", data, weight, group=groups, dilations=window.dilations, pads=pads, strides=strides)
    return with_transposed_margins(site, full, window)


@rewrite("Conv", helps_with="rank")
def depth_as_channels(site: Site) -> Results:
    """Runs a convolution in three or more dimensions as a 2-D one, with the planes under each window as channels."""
    data, weight, window = site.input(0), site.input(1), window_of(site)
    require(site.rank(data) > 4, "it has at most two spatial axes")
    batch, channels, *spatial = sizes_of(site, data)
    features, group_channels, *kernel = sizes_of(site, weight)
    depths = []
    for axis in range(len(spatial) - 2):  # its windows join the batch, and their elements the channels
        rest, margins = product(site, spatial[axis + 1 :]), [0, 0, window.before[axis], 0, 0, 0, window.after[axis], 0]
        positions = positions_along(site, window, 2 + axis)
        depths.append(sizes_of(site, positions)[0])
        data = reshape(site, data, [batch, channels, spatial[axis], rest])
        data = site.op("Pad", data, pads=margins) if any(margins) else data
        data = sizes.transpose(site, site.op("Gather", data, positions, axis=2), [0, 2, 1, 3, 4])
        batch, channels = product(site, [batch, depths[-1]]), product(site, [channels, kernel[axis]])
    result = site.again(
        reshape(site, data, [batch, channels, *spatial[-2:]]),
        reshape(site, weight, [features, product(site, [group_channels, *kernel[:-2]]), *kernel[-2:]]),
        auto_pad=None,
        kernel_shape=window.kernel[-2:],
        strides=window.strides[-2:],
        dilations=window.dilations[-2:],
        pads=window.before[-2:] + window.after[-2:],
    )[0]
    batch, plane = sizes_of(site, site.input(0))[0], sizes_of(site, result)[2:]
    planes = reshape(site, result, [batch, product(site, depths), features, product(site, plane)])
    return reshape(site, sizes.transpose(site, planes, [0, 2, 1, 3]), [batch, features, *depths, *plane])


@rewrite("MaxPool", "AveragePool", helps_with="attribute:dilations")
def pool_as_slices(site: Site) -> Results:
    """Takes a Slice for each position in a pool's window, and joins those element by element."""
    window, is_maximum = window_of(site), site.op_type == "MaxPool"
    require(math.prod(window.kernel) <= _MOST_PIECES, f"its window has more than {_MOST_PIECES} elements")
    site.require_one_output()
    require(not site.attribute("ceil_mode"), "it has ceil_mode")
    site.disregard("storage_order")  # it concerns only the indices
    if not is_maximum:
        site.widen_halves()

    def joined(padded: str) -> str:
        pieces = []
        for position in itertools.product(*map(range, window.kernel)):
            starts = [index * dilation for index, dilation in zip(position, window.dilations, strict=True)]
            ends = [start + 1 - span or sizes.END for start, span in zip(starts, window.spans, strict=True)]
            axes = list(range(2, 2 + len(starts)))
            pieces.append(site.op("Slice", padded, starts=starts, ends=ends, axes=axes, steps=window.strides))
        return functools.reduce(functools.partial(site.op, "Max" if is_maximum else "Add"), pieces)

    result = joined(padded_input(site, window))
    if is_maximum:
        return result
    if site.attribute("count_include_pad") or not any(window.pads_of_tensor):
        return site.op("Div", result, math.prod(window.kernel))
    ones = sizes.filled(site, [1, 1, *sizes_of(site, site.input(0))[2:]], 1, like=result)
    return site.op("Div", result, joined(site.op("Pad", ones, pads=window.pads_of_tensor)))
