"""Align a size, for gathers and scatters of elements: their indices may be shorter than the data along any axis."""

import numpy as np

from bisect_ort.rewrites import sizes
from bisect_ort.rewrites.plain import counted_from_the_front
from bisect_ort.rewrites.registry import Results, rewrite
from bisect_ort.rewrites.site import Site, require
from bisect_ort.rewrites.sizes import product, reshape, sizes_of

_OPERATORS = "GatherElements", "ScatterElements", "Scatter"


@rewrite(*_OPERATORS, helps_with="size broadcast")
def data_cut_to_indices(site: Site) -> Results:
    """Cuts the data to the size of the indices along the other axes. A scatter puts the rest back afterwards."""
    data, axis, wanted = site.input(0), site.running_axis(), sizes_of(site, site.input(1))
    uncut = {}
    for other in (other for other in range(len(wanted)) if other != axis):
        if (shorter := sizes.cut_to(site, data, {other: wanted[other]})) != data:
            uncut[other], data = data, shorter
    require(uncut, "its indices span its data")
    result = site.again(data)[0]
    for other, whole in () if site.op_type == "GatherElements" else reversed(uncut.items()):
        rest = site.op("Slice", whole, starts=sizes.as_tensor(site, [wanted[other]]), ends=[sizes.END], axes=[other])
        result = site.op("Concat", result, rest, axis=other)
    return result


@rewrite(*_OPERATORS, helps_with="size rank attribute:axis")
def elements_of_a_vector(site: Site) -> Results:
    """Works out where each element lies in the flattened data, and gathers or scatters it there."""
    data, indices, axis = site.input(0), site.cast(site.input(1), np.int64), site.running_axis()
    shape, wanted = sizes_of(site, data), sizes_of(site, indices)
    require(len(shape) > 1, "its data is a vector already")

    def offsets_of(positions: str, along: int) -> str:
        return site.op("Mul", positions, sizes.as_scalar(site, product(site, shape[along + 1 :])))

    offsets = offsets_of(counted_from_the_front(site, indices, sizes.as_scalar(site, shape[axis])), axis)
    for other in (other for other in range(len(shape)) if other != axis):
        steps = offsets_of(sizes.count_to(site, wanted[other]), other)
        offsets = site.op("Add", offsets, sizes.along(site, steps, other, len(shape)))
    vectors = [sizes.flat(site, each) for each in (data, offsets, *site.inputs[2:])]
    if site.op_type == "GatherElements":
        return reshape(site, site.op("Gather", *vectors), wanted)
    return reshape(site, site.again(*vectors, axis=0)[0], shape)
