"""Break a fusion: a node that changes nothing, and that no optimizer removes or looks through."""

import numpy as np

from bisect_ort.graph.types import is_float
from bisect_ort.rewrites.registry import FUSION, Results, rewrite
from bisect_ort.rewrites.site import Site, require


def _barrier(site: Site, value: str) -> str:
    """Passes a value through a Max of one input. The CPU provider lacks that for narrow types, which are cast."""
    dtype = site.dtype(value)
    if dtype.name == "bool":
        return site.op("And", value, value)
    require(is_float(dtype) or dtype.kind in "iu", f"Max does not take {dtype.name}")
    if dtype.name == "float16" or dtype.itemsize >= 4:
        return site.op("Max", value)
    require(dtype.itemsize == 2 or dtype.kind in "iu", f"Max does not take {dtype.name}")
    return site.cast(site.op("Max", site.cast(value, np.float32)), dtype)


@rewrite(helps_with=FUSION)
def barrier_after(site: Site) -> Results:
    """Puts a Max of one input after a node, which keeps optimizers from merging it with the next."""
    results = site.again()
    for original, result in zip(site.node.output, results, strict=True):
        if result and original in site.facts.types:  # ONNX cannot infer the types of ONNX Runtime's own operators
            site.facts.types.setdefault(result, site.facts.types[original])
    return [each and _barrier(site, each) for each in results]


@rewrite(helps_with=FUSION, variants=("first", "second", "third"))
def barrier_before(site: Site, variant: str) -> Results:
    """Puts a Max of one input before the {} input of a node, which keeps optimizers from merging it with its source."""
    position = ("first", "second", "third").index(variant)
    value = site.input(position)
    require(value and not site.facts.stored(value), f"its {variant} input is missing or is a constant")
    return site.again(*site.inputs[:position], _barrier(site, value))
