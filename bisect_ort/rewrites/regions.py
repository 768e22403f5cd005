"""Decompose: operators that pool regions of an image, or add blocks up to one."""

import numpy as np

from bisect_ort.rewrites import sizes
from bisect_ort.rewrites.registry import Results, rewrite
from bisect_ort.rewrites.site import Site, require
from bisect_ort.rewrites.sizes import Size, product, reshape, sizes_of


@rewrite("MaxRoiPool", helps_with="size values")
def region_pool_by_masks(site: Site) -> Results:
    """Masks what lies outside each bin of each region, one axis at a time, and takes the maximum."""
    site.widen_halves()
    op, (images, regions) = site.op, site.inputs
    require(site.dtype(images) == np.float32, "its input is neither float32 nor float16")
    result = op("Gather", images, site.cast(op("Gather", regions, np.zeros((), np.int64), axis=1), np.int64))
    corners = op("Mul", regions, site.attribute("spatial_scale"))
    corners = op("Mul", op("Sign", corners), op("Floor", op("Add", op("Abs", corners), 0.5)))  # halves go outward
    lowest = float(np.finfo(np.float32).min)
    for column, bins in enumerate(reversed(site.attribute("pooled_shape")), start=1):  # the width comes first
        first, last = (op("Gather", corners, [each], axis=1) for each in (column, column + 2))
        step = op("Div", op("Max", op("Add", op("Sub", last, first), 1), 1), bins)
        numbers = np.arange(bins, dtype=np.float32)
        start, end = (
            sizes.unsqueeze(site, op("Add", op(rounding, op("Mul", step, each)), first), [1, 2, 4])
            for rounding, each in (("Floor", numbers), ("Ceil", numbers + 1))
        )
        positions = site.cast(sizes.count_to(site, sizes_of(site, result)[3]), np.float32)
        is_inside = op("And", op("Not", op("Less", positions, start)), op("Less", positions, end))
        masked = op("Where", is_inside, op("Max", sizes.unsqueeze(site, result, [3]), lowest), lowest)
        maxima, is_filled = (
            op("ReduceMax", each, axes=[4], keepdims=0) for each in (masked, site.cast(is_inside, np.float32))
        )
        result = sizes.transpose(site, op("Where", op("Greater", is_filled, 0), maxima, 0), [0, 1, 3, 2])
    return result


@rewrite("Col2Im", helps_with="rank size attribute:strides attribute:dilations attribute:pads")
def blocks_by_gathering(site: Site) -> Results:
    """Gathers for each position of the image what the blocks put there, one axis at a time, and adds that up."""
    site.widen_halves()
    result, count = site.input(0), site.size(site.input(1), 0)
    require(site.dtype(result).kind == "f", "ReduceSum would round large integers")
    image, block = (sizes.items_of(site, each) for each in site.inputs[1:])
    strides, dilations = (site.attribute(name, [1] * count) for name in ("strides", "dilations"))
    pads, places = site.attribute("pads", [0] * 2 * count), list[Size]()
    for axis in range(count):
        spare = sizes.total(site, [image[axis], pads[axis], pads[count + axis], dilations[axis] - 1, strides[axis]])
        spare = sizes.total(site, [spare, product(site, [block[axis], -dilations[axis]])])
        places.append(sizes.quotient(site, spare, strides[axis]))
    batch, rows, _ = sizes_of(site, result)
    channels = sizes.quotient(site, rows, product(site, block))
    planes = product(site, [batch, channels])
    for axis in range(count):  # the axes that are done gather at the end
        later, rest = product(site, block[axis + 1 :]), product(site, [*places[axis + 1 :], *image[:axis]])
        view = reshape(site, result, [planes, block[axis], later, places[axis], rest])
        shape = [product(site, [planes, later, rest]), product(site, [block[axis], places[axis]])]
        table = site.op("Pad", reshape(site, sizes.transpose(site, view, [0, 2, 4, 1, 3]), shape), pads=[0, 1, 0, 0])
        taps, last = sizes.count_to(site, block[axis]), sizes.as_scalar(site, places[axis])
        positions = sizes.unsqueeze(site, site.op("Add", sizes.count_to(site, image[axis]), pads[axis]), [1])
        starts = site.op("Sub", positions, site.op("Mul", taps, dilations[axis]))
        place = site.op("Div", site.op("Abs", starts), strides[axis])
        is_hit = site.op("Equal", site.op("Mul", place, strides[axis]), starts)
        column = site.op("Add", site.op("Add", site.op("Mul", taps, last), place), 1)
        column = site.op("Where", site.op("And", is_hit, site.op("Less", place, last)), column, 0)  # or the zeros
        result = site.op("ReduceSum", site.op("Gather", table, column, axis=1), axes=[2], keepdims=0)
    return reshape(site, result, [batch, channels, *image])
