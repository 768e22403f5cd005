"""Align a size: kernels work on several elements at a time, and the code for the remainder is seldom tested."""

from bisect_ort.rewrites import sizes
from bisect_ort.rewrites.registry import Results, rewrite
from bisect_ort.rewrites.site import Site, require

_MULTIPLES = (4, 16)


def _with_zeros(site: Site, value: str, axis: int, count: int, rank: int | None = None) -> str:
    rank = require(rank or site.rank(value), "one of its inputs is a scalar")
    axis %= rank
    return site.op("Pad", value, pads=[count * (number == rank + axis) for number in range(2 * rank)])


def _axes_of(site: Site) -> tuple[int, int, int]:
    """Returns the axis of the channels in the data, then those of the input and output channels in the weights."""
    if site.op_type == "MatMul":
        require(site.rank(site.input(1)) > 1, "its second input is a vector")
        return -1, -2, -1
    require(site.attribute("group") == 1, "it has groups")
    return (1, 1, 0) if site.op_type == "Conv" else (1, 0, 1)


@rewrite("Conv", "ConvTranspose", "MatMul", helps_with="size", variants=_MULTIPLES)
def align_input_channels(site: Site, variant: int) -> Results:
    """Pads the channels that a product sums over with zeros, to a multiple of {}."""
    (data, weights), (of_data, incoming, _) = site.inputs[:2], _axes_of(site)
    require(missing := -site.size(weights, incoming) % variant, f"its channels are a multiple of {variant} already")
    rank = site.rank(data if site.op_type == "MatMul" else weights)
    return site.again(_with_zeros(site, data, of_data, missing, rank), _with_zeros(site, weights, incoming, missing))


@rewrite("Conv", "ConvTranspose", "MatMul", helps_with="size", variants=_MULTIPLES)
def align_output_channels(site: Site, variant: int) -> Results:
    """Pads the channels that a product gives to a multiple of {}, and cuts them off afterwards."""
    (data, weights), (of_result, _, outgoing) = site.inputs[:2], _axes_of(site)
    channels = site.size(weights, outgoing)
    require(missing := -channels % variant, f"its channels are a multiple of {variant} already")
    bias = [_with_zeros(site, site.input(2), 0, missing)] if site.input(2) else []
    result = site.again(data, _with_zeros(site, weights, outgoing, missing), *bias)[0]
    return sizes.cut(site, result, of_result, 0, channels)
