"""Merge a chain: one node in place of two, so that the value between them is never computed."""

import numpy as np

from bisect_ort.rewrites.registry import Results, rewrite
from bisect_ort.rewrites.site import Site, require

_RESHAPERS = ("Reshape(x, sizes)", "Squeeze(x, axes)", "Unsqueeze(x, axes)", "Flatten(x)")


@rewrite("Transpose(Transpose(x))", helps_with="attribute:perm")
def merge_transposes(site: Site, first: Site) -> Results:
    """Moves the axes once, in place of twice in a row."""
    data = first.input(0)
    before, after = (each.attribute("perm") or range(site.rank(data))[::-1] for each in (first, site))
    return site.again(data, perm=[before[axis] for axis in after])


@rewrite(*(f"Reshape({first}, shape)" for first in _RESHAPERS), helps_with="rank")
def merge_reshapes(site: Site, first: Site) -> Results:
    """Reshapes a value at once, without the shape that it had on the way."""
    copies_sizes = not site.attribute("allowzero") and 0 in site.constant(site.input(1))
    require(not copies_sizes, "it copies a size from the shape on the way")
    first.disregard("allowzero", "axes", "axis")  # they do not change the order of the elements
    return site.again(first.input(0))


@rewrite("Clip(Relu(x), low, high)")
def merge_relu_into_clip(site: Site, relu: Site) -> Results:
    """Raises the lower bound of a Clip to zero, in place of a Relu before it."""
    return site.again(relu.input(0), min=np.max(site.setting("min", 0.0), initial=0).item())
