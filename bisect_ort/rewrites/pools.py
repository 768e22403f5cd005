"""Decompose: pools, one axis at a time. A window is a box, so its maximum or sum can be taken axis by axis."""

from typing import Any

import numpy as np

from bisect_ort.graph.operator_groups import POOLS
from bisect_ort.rewrites import sizes
from bisect_ort.rewrites.registry import Results, rewrite
from bisect_ort.rewrites.site import Site, require
from bisect_ort.rewrites.sizes import Size, product, reshape, sizes_of
from bisect_ort.rewrites.windows import Window, padded_input, positions_along, window_of, with_overhang

_LONGEST_WINDOW = 64  # the gathered tensor is up to that many times as large as the input


@rewrite(*POOLS, helps_with="rank")
def pool_in_two_dimensions(site: Site) -> Results:
    """Runs a 3-D pool as a 2-D one over each plane, and another across the planes."""
    require(site.rank(site.input(0)) == 5, "it is not 3-D")
    site.require_one_output()
    if site.op_type != "MaxPool":
        site.widen_halves()
    window = window_of(site)
    require(site.attribute("auto_pad") == "NOTSET" or not site.attribute("ceil_mode"), "it has ceil_mode and auto_pad")
    given = {"kernel_shape": window.kernel, "strides": window.strides}
    given |= {"dilations": window.dilations} if site.has("dilations") else {}
    within: dict[str, Any] = {"auto_pad": None, "pads": window.before[1:] + window.after[1:]}
    across: dict[str, Any] = {"auto_pad": None, "pads": [window.before[0], 0, window.after[0], 0]}
    for name, (first, *others) in given.items():
        within[name], across[name] = others, [first, 1]
    batch, channels, depth, *plane = sizes_of(site, site.input(0))
    planes = site.again(reshape(site, site.input(0), [batch, product(site, [channels, depth]), *plane]), **within)[0]
    plane = _measured(site, planes)[2:]
    result = site.again(reshape(site, planes, [batch, channels, depth, product(site, plane)]), **across)[0]
    return reshape(site, result, [batch, channels, _measured(site, result)[2], *plane])


def _measured(site: Site, pooled: str) -> list[Size]:
    """Returns the sizes of a 2-D pool's result. With `ceil_mode`, ONNX can infer one more than a kernel gives."""
    if not site.attribute("ceil_mode"):
        return sizes_of(site, pooled)
    shape = site.op("Shape", pooled)
    return [site.op("Gather", shape, [axis]) for axis in range(4)]


@rewrite("MaxPool", "AveragePool", helps_with="attribute:dilations attribute:storage_order")
def pool_by_gathering(site: Site) -> Results:
    """Gathers the windows of a pool along one axis at a time, and reduces them."""
    stated = window_of(site)
    window = with_overhang(site, stated) if site.attribute("ceil_mode") else stated
    require(max(window.kernel) <= _LONGEST_WINDOW, f"its window is longer than {_LONGEST_WINDOW}")
    if site.op_type == "MaxPool":
        return _maxima(site, window)
    site.widen_halves()
    batch_of_one = [1, 1, *sizes_of(site, site.input(0))[2:]]
    ones, uncounted = sizes.filled(site, batch_of_one, 1, like=site.input(0)), window.pads_of_tensor
    if site.attribute("count_include_pad"):  # the pads then count, and the overhang still does not
        ones = site.op("Pad", ones, pads=stated.pads_of_tensor, constant_value=np.ones((), site.dtype(ones)))
        uncounted = [whole - counted for whole, counted in zip(uncounted, stated.pads_of_tensor, strict=True)]
    terms = [padded_input(site, window), site.op("Pad", ones, pads=uncounted)]
    for axis in range(2, site.rank(site.input(0))):
        positions = positions_along(site, window, axis)
        windows = (site.op("Gather", each, positions, axis=axis) for each in terms)
        terms = [site.op("ReduceSum", each, axes=[axis + 1], keepdims=0) for each in windows]
    return site.op("Div", *terms)


def _maxima(site: Site, window: Window) -> list[str]:
    """Returns the maxima and their indices. Of equal elements, a kernel takes the first in row-major order."""
    result, shape = padded_input(site, window), sizes_of(site, site.input(0))
    is_by_column, has_indices = site.attribute("storage_order"), any(site.node.output[1:])
    numbers = sizes.count_to(site, product(site, shape)) if has_indices else ""
    past_all = np.array(sizes.END)
    if indices := numbers:
        indices = site.op("Pad", reshape(site, numbers, shape), pads=window.pads_of_tensor, constant_value=past_all)
    for axis in range(2, site.rank(site.input(0))):
        positions = positions_along(site, window, axis)
        windows = site.op("Gather", result, positions, axis=axis)
        result = site.op("ReduceMax", windows, axes=[axis + 1], keepdims=0)
        if has_indices:
            is_less = site.op("Less", windows, sizes.unsqueeze(site, result, [axis + 1]))
            candidates = site.op("Where", is_less, past_all, site.op("Gather", indices, positions, axis=axis))
            indices = site.op("ReduceMin", candidates, axes=[axis + 1], keepdims=0)
    if has_indices and is_by_column:
        by_column = reshape(site, numbers, [*shape[:2], *reversed(shape[2:])])
        by_row = sizes.transpose(site, by_column, [0, 1, *reversed(range(2, len(shape)))])
        indices = site.op("Gather", site.op("Reshape", by_row, [-1]), indices)
    return [result, indices]
