"""Decompose: normalizations, as means and arithmetic in float32 or wider."""

import functools
from collections.abc import Sequence

import numpy as np

from bisect_ort.rewrites import sizes
from bisect_ort.rewrites.registry import Results, rewrite
from bisect_ort.rewrites.site import Site, require

_FIRST_WITH_A_SCALE_PER_CHANNEL = 21
_IN_A_CYCLE = ", and takes the rows of the residual in a cycle"


def _wide(site: Site, value: str) -> str:
    return site.cast(value, np.float32) if site.dtype(value).itemsize < 4 else value


def _standardized(site: Site, data: str, axes: Sequence[int], epsilon: float, *, is_centred: bool) -> list[str]:
    """Returns the standardized data, its mean, and the reciprocal of its deviation.

    It multiplies by the reciprocal, since optimizers would fuse a division into a norm again.
    """
    data = _wide(site, data)
    mean = site.op("ReduceMean", data, axes=list(axes)) if is_centred else ""
    centred = site.op("Sub", data, mean) if is_centred else data
    variance = site.op("ReduceMean", site.op("Mul", centred, centred), axes=list(axes))
    factor = site.op("Reciprocal", site.op("Sqrt", site.op("Add", variance, epsilon)))
    return [site.op("Mul", centred, factor), mean, factor]


def _scaled(site: Site, data: str, scale: str, bias: str, like: str) -> str:
    result = site.op("Mul", data, site.cast(scale, site.dtype(data)))
    return site.cast(site.op("Add", result, site.cast(bias, site.dtype(data))) if bias else result, site.dtype(like))


@rewrite("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization", helps_with="values type")
def layer_norm_as_arithmetic(site: Site) -> Results:
    """Computes a layer norm or an RMS norm from means."""
    data, is_centred = site.input(0), site.op_type == "LayerNormalization"
    axis = site.attribute("axis")
    axes = range(axis if axis < 0 else axis - site.rank(data), 0)
    result, *statistics = _standardized(site, data, axes, site.attribute("epsilon"), is_centred=is_centred)
    result = _scaled(site, result, site.input(1), site.input(2), like=data if is_centred else site.input(1))
    require(site.attribute("stash_type", 1) == 1 or not any(site.node.output[1:]), "its statistics are not float32")
    return [result, *(site.cast(each, np.float32) for each in statistics if each)]


def _row_by_row(site: Site, residual: str, data: str) -> str:
    """Gives a residual the shape of the data as kernels do, which go through its rows in a cycle and check no size."""
    (*own, width), shape = sizes.sizes_of(site, residual), sizes.sizes_of(site, data)
    require(not all(isinstance(size, int) for size in (*own, *shape[:-1])), "its rows are fixed")
    count, rows = sizes.product(site, own), sizes.count_to(site, sizes.product(site, shape[:-1]))
    period = sizes.as_scalar(site, count)
    period = site.op("Where", site.op("Equal", period, 0), 1, period)
    rows = site.op("Sub", rows, site.op("Mul", site.op("Div", rows, period), period))
    return sizes.reshape(site, site.op("Gather", sizes.reshape(site, residual, [count, width]), rows), shape)


@rewrite(*(f"com.microsoft.Skip{kind}LayerNormalization" for kind in ("", "Simplified")), variants=("", _IN_A_CYCLE))
def skip_norm_as_arithmetic(site: Site, variant: str) -> Results:
    """Computes a norm with a residual from sums and means{}."""
    data, is_centred = site.input(0), site.op_type == "SkipLayerNormalization"
    require(not any(site.node.output[1:3]), "it also gives its statistics")
    residual = _row_by_row(site, site.input(1), data) if variant == _IN_A_CYCLE else site.input(1)
    total = site.op("Add", _wide(site, data), _wide(site, residual))
    if bias := site.input(4 if is_centred else 3):
        total = site.op("Add", total, _wide(site, bias))
    result = _standardized(site, total, [-1], site.attribute("epsilon"), is_centred=is_centred)[0]
    result = _scaled(site, result, site.input(2), site.input(3) if is_centred else "", like=data)
    return [result, "", "", site.cast(total, site.dtype(data))]


@rewrite("com.microsoft.EmbedLayerNormalization")
def embedding_norm_as_arithmetic(site: Site) -> Results:
    """Gathers the embeddings of words, positions and segments, and normalizes their sum from means."""
    words, segments, *tables, scale, bias, mask, positions = map(site.input, range(9))
    site.disregard("mask_index_type")  # it only says whether the lengths are wanted
    batch, length = sizes.sizes_of(site, words)
    rows = zip(tables, (words, positions or sizes.count_to(site, length), segments), strict=True)
    terms = [_wide(site, site.op("Gather", table, indices)) for table, indices in rows if table and indices]
    total = functools.reduce(functools.partial(site.op, "Add"), terms)
    result = _standardized(site, total, [2], site.attribute("epsilon"), is_centred=True)[0]
    if mask:
        lengths = site.op("ReduceSum", site.cast(site.op("Equal", mask, 1), np.int32), axes=[1], keepdims=0)
    else:
        lengths = sizes.expand(site, site.value(np.zeros((), np.int32)), [batch])
    return [_scaled(site, result, scale, bias, like=scale), lengths, site.cast(total, site.dtype(scale))]


@rewrite("InstanceNormalization", "GroupNormalization", helps_with="values type")
def channel_norm_as_arithmetic(site: Site) -> Results:
    """Computes an instance norm or a group norm from means."""
    data, scale, bias = site.inputs
    batch, channels, *spatial = shape = sizes.sizes_of(site, data)
    epsilon = site.attribute("epsilon")
    if site.op_type == "InstanceNormalization":
        require(spatial, "its input has no spatial axes")
        result = _standardized(site, data, range(2, len(shape)), epsilon, is_centred=True)[0]
    else:
        require(site.opset >= _FIRST_WITH_A_SCALE_PER_CHANNEL, "its scale is for each group, as before opset 21")
        groups = site.attribute("num_groups")
        members = sizes.quotient(site, channels, groups)
        grouped = sizes.reshape(site, data, [batch, groups, sizes.product(site, [members, *spatial])])
        result = sizes.reshape(site, _standardized(site, grouped, [2], epsilon, is_centred=True)[0], shape)
    scale, bias = (sizes.along(site, each, 1, len(shape)) for each in (scale, bias))
    return _scaled(site, result, scale, bias, like=data)


@rewrite("BatchNormalization")
def batch_norm_as_arithmetic(site: Site) -> Results:
    """Computes a batch norm from its stored statistics."""
    site.require_one_output()
    require(not site.attribute("training_mode") and site.attribute("spatial", 1), "it is training, or not spatial")
    site.disregard("momentum")  # it concerns only training
    data = _wide(site, site.input(0))
    scale, bias, mean, variance = (
        sizes.along(site, site.cast(each, site.dtype(data)), 1, site.rank(data)) for each in site.inputs[1:]
    )
    factor = site.op("Div", scale, site.op("Sqrt", site.op("Add", variance, site.attribute("epsilon"))))
    return _scaled(site, site.op("Sub", data, mean), factor, bias, like=site.input(0))


@rewrite("BatchNormalization", helps_with="attribute:training_mode")
def training_norm_as_arithmetic(site: Site) -> Results:
    """Computes a batch norm that is training, from the statistics of its input."""
    require(site.attribute("training_mode"), "it is not training")
    data, rank, momentum = site.input(0), site.rank(site.input(0)), site.attribute("momentum")
    axes, wide = [0, *range(2, rank)], _wide(site, data)
    result, mean, _ = _standardized(site, wide, axes, site.attribute("epsilon"), is_centred=True)
    scale, bias = (sizes.along(site, each, 1, rank) for each in site.inputs[1:3])
    results, centred = [_scaled(site, result, scale, bias, like=data)], site.op("Sub", wide, mean)
    variance = site.op("ReduceMean", site.op("Mul", centred, centred), axes=axes)
    for stored, own in zip(site.inputs[3:], (mean, variance), strict=True):
        kept = site.op("Mul", site.cast(stored, site.dtype(wide)), momentum)
        running = site.op("Add", kept, site.op("Mul", sizes.squeeze(site, own, axes), 1 - momentum))
        results.append(site.cast(running, site.dtype(stored)))
    return results


@rewrite("MeanVarianceNormalization", helps_with="values")
def variance_norm_as_arithmetic(site: Site) -> Results:
    """Computes a mean-variance norm from means."""
    require(site.attribute("axes"), "it names no axes")
    data, axes = _wide(site, site.input(0)), site.attribute("axes")
    centred = site.op("Sub", data, site.op("ReduceMean", data, axes=axes))
    deviation = site.op("Sqrt", site.op("ReduceMean", site.op("Mul", centred, centred), axes=axes))
    deviation = site.op("Add", deviation, site.attribute("epsilon", 1e-9))
    return site.cast(site.op("Div", centred, deviation), site.dtype(site.input(0)))


@rewrite("LRN")
def response_norm_as_arithmetic(site: Site) -> Results:
    """Adds up the squares of neighbouring channels with Pad and Slice."""
    data, size = _wide(site, site.input(0)), site.attribute("size")
    pads = [0] * 2 * site.rank(data)
    pads[1], pads[site.rank(data) + 1] = (size - 1) // 2, size // 2
    squares = site.op("Pad", site.op("Mul", data, data), pads=pads)
    neighbours = (sizes.cut(site, squares, 1, start, start + 1 - size or sizes.END) for start in range(size))
    total = functools.reduce(functools.partial(site.op, "Add"), neighbours)
    total = site.op("Mul", total, site.attribute("alpha") / size)
    divisor = site.op("Pow", site.op("Add", total, site.attribute("bias")), site.attribute("beta"))
    return site.cast(site.op("Div", data, divisor), site.dtype(site.input(0)))


@rewrite("LpNormalization", helps_with="values")
def length_norm_as_arithmetic(site: Site) -> Results:
    """Divides by the length along an axis, unless that is zero."""
    data = _wide(site, site.input(0))
    length = site.op(f"ReduceL{site.attribute('p')}", data, axes=[site.attribute("axis")])
    result = site.op("Where", site.op("Equal", length, 0), 0, site.op("Div", data, length))
    return site.cast(result, site.dtype(site.input(0)))
