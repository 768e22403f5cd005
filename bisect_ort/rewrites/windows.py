"""Spell it plainly, for convolutions and pools: explicit padding in place of the attributes that imply it."""

from dataclasses import dataclass, replace

import numpy as np

from bisect_ort.graph.operator_groups import POOLS
from bisect_ort.rewrites import sizes
from bisect_ort.rewrites.registry import Results, rewrite
from bisect_ort.rewrites.site import Site, require


@dataclass(frozen=True)
class Window:
    """How a convolution or a pool slides. Each list has an item for each spatial axis."""

    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    before: list[int]
    after: list[int]

    @property
    def spans(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations, strict=True)]

    @property
    def pads_of_tensor(self) -> list[int]:
        """The margins as Pad takes them, with the batch and the channels."""
        return [0, 0, *self.before, 0, 0, *self.after]


def window_of(site: Site) -> Window:
    """Returns the node's window, with the padding that `auto_pad` or `output_shape` implies."""
    weight = site.input(3 if site.op_type == "QLinearConv" else 1)
    kernel = site.attribute("kernel_shape") or [site.size(weight, axis) for axis in range(2, site.rank(weight))]
    count, mode = len(kernel), site.attribute("auto_pad", "NOTSET")
    require(mode == "NOTSET" or not any(site.attribute("pads", [])), "it has both auto_pad and pads")
    pads = site.attribute("pads", [0] * 2 * count) if mode == "NOTSET" else [0] * 2 * count
    strides, dilations = (site.attribute(name, [1] * count) for name in ("strides", "dilations"))
    window = Window(kernel, strides, dilations, pads[:count], pads[count:])
    if not mode.startswith("SAME") and not site.has("output_shape"):
        return window
    totals = [_total_padding(site, window, axis) for axis in range(count)]
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return Window(kernel, strides, dilations, *((less, more) if mode == "SAME_UPPER" else (more, less)))


def _total_padding(site: Site, window: Window, axis: int) -> int:
    span, stride, count = window.spans[axis], window.strides[axis], len(window.kernel)
    if site.op_type != "ConvTranspose":
        require(site.op_type not in POOLS or window.dilations[axis] == 1, "runtimes disagree on its dilated auto_pad")
        total = span - ((site.size(site.input(0), 2 + axis) - 1) % stride + 1 if stride > 1 else 1)
        require(total >= 0 or site.op_type not in POOLS, "its auto_pad implies a negative margin")
        return max(total, 0)
    total = span + int(site.attribute("output_padding", [0] * count)[axis]) - stride
    if site.has("output_shape"):
        total += stride * site.size(site.input(0), 2 + axis) - site.attribute("output_shape")[-count:][axis]
    if total < 0:  # the output is then longer at its end, as with more `output_padding`
        is_one_short = site.has("output_shape") and total == -1 and site.attribute("auto_pad") != "SAME_UPPER"
        require(is_one_short, "its output is longer than pads can make it")
    return total


def _is_implicit(site: Site) -> bool:
    return site.attribute("auto_pad", "NOTSET") != "NOTSET" or site.has("output_shape")


@rewrite("Conv", "ConvTranspose", "ConvInteger", "QLinearConv", *POOLS, helps_with="attribute:auto_pad")
def explicit_pads(site: Site) -> Results:
    """Gives `pads` in place of `auto_pad` or `output_shape`."""
    require(_is_implicit(site), "it has neither auto_pad nor output_shape")
    require(not site.attribute("ceil_mode"), "it has ceil_mode")
    window = window_of(site)
    require(min(window.before + window.after) >= 0, "it would need a negative margin")
    return site.again(auto_pad=None, output_shape=None, pads=window.before + window.after)


@rewrite("Conv", "ConvTranspose", "ConvInteger", "QLinearConv", *POOLS, helps_with="rank")
def name_the_window(site: Site) -> Results:
    """Names the strides, dilations, pads and kernel shape that were left to the default."""
    require(not _is_implicit(site), "it has auto_pad or output_shape")
    window, known = window_of(site), site.schema.attributes if site.schema else {}
    whole = {"kernel_shape": window.kernel, "strides": window.strides, "dilations": window.dilations}
    whole["pads"] = window.before + window.after
    missing = {name: items for name, items in whole.items() if name in known and not site.has(name)}
    return site.again(**require(missing, "it names them already"))


def with_overhang(site: Site, window: Window) -> Window:
    """Returns the window of a pool that has `ceil_mode`, with the further padding that stands for it.

    That adds the last, partial window, but none that would start past the input.
    """
    require(not _is_implicit(site), "it has auto_pad")
    axes = zip(window.after, window.strides, window.spans, strict=True)
    return replace(window, after=[min(pad + stride - 1, span - 1) for pad, stride, span in axes])


@rewrite(*POOLS, helps_with="attribute:ceil_mode attribute:count_include_pad opset")
def pad_for_ceil_mode(site: Site) -> Results:
    """Pads the end of each axis in place of `ceil_mode`."""
    require(site.attribute("ceil_mode"), "its ceil_mode is off")
    window = window_of(site)
    after = with_overhang(site, window).after
    fits = all(old <= new < size for old, new, size in zip(window.after, after, window.kernel, strict=True))
    require(fits, "the padding would not fit its window")
    if not site.attribute("count_include_pad"):
        return site.again(ceil_mode=None, pads=window.before + after)
    overhang = [new - old for old, new in zip(window.after, after, strict=True)]  # this does not count, and pads do
    padded = site.op("Pad", site.input(0), pads=window.pads_of_tensor) if any(window.pads_of_tensor) else site.input(0)
    return site.again(padded, ceil_mode=None, count_include_pad=None, pads=[0] * len(overhang) + overhang)


def padded_input(site: Site, window: Window) -> str:
    """Pads the input with a value that changes no window's maximum or sum."""
    data = site.input(0)
    if not any(window.pads_of_tensor):
        return data
    if site.op_type != "MaxPool":
        return site.op("Pad", data, pads=window.pads_of_tensor)
    dtype = site.dtype(data)
    least = np.array(np.iinfo(dtype).min if dtype.kind in "iu" else -np.inf, dtype)
    return site.op("Pad", data, pads=window.pads_of_tensor, constant_value=least)


def positions_along(site: Site, window: Window, axis: int) -> str:
    """Makes a matrix with a row for each window along this axis of the input: where it lies after the padding."""
    length, number = sizes.sizes_of(site, site.input(0))[axis], axis - 2
    stride, span = window.strides[number], window.spans[number]
    spare = window.before[number] + window.after[number] - span + stride
    if isinstance(length, int):
        starts = sizes.count_to(site, (length + spare) // stride)
    else:
        starts = sizes.count_to(site, site.op("Div", site.op("Add", length, spare), stride))
    starts = sizes.unsqueeze(site, site.op("Mul", starts, stride), [1])
    return site.op("Add", starts, list(range(0, span, window.dilations[number])))


@rewrite("Conv", *POOLS, helps_with="attribute:pads attribute:auto_pad attribute:count_include_pad")
def pad_beforehand(site: Site) -> Results:
    """Leaves the padding to a Pad node."""
    window = window_of(site)
    require(any(window.pads_of_tensor), "it has no padding")
    require(not site.attribute("ceil_mode"), "it has ceil_mode")
    site.require_one_output()
    result = site.again(padded_input(site, window), auto_pad=None, pads=None)[0]
    if site.op_type != "AveragePool" or site.attribute("count_include_pad"):
        return result
    ones = site.op("Expand", np.ones(1, site.dtype(result)), site.op("Shape", site.input(0)))
    share = site.again(site.op("Pad", ones, pads=window.pads_of_tensor), auto_pad=None, pads=None)[0]
    return site.op("Div", result, share)


def with_transposed_margins(site: Site, full: str, window: Window) -> str:
    """Makes the result of a ConvTranspose from that of one with no padding of any kind, and no bias."""
    count = len(window.kernel)
    extra = site.attribute("output_padding", [0] * count)
    ends = [added - pad for added, pad in zip(extra, window.after, strict=True)]
    if max(ends) > 0:
        full = site.op("Pad", full, pads=[0] * (count + 4) + [max(end, 0) for end in ends])
    result = sizes.without_margins(site, full, window.before, [max(-end, 0) for end in ends], first_axis=2)
    return site.op("Add", result, sizes.along(site, site.input(2), 1, count + 2)) if site.input(2) else result


@rewrite("ConvTranspose", helps_with="attribute:output_padding attribute:pads attribute:output_shape")
def crop_afterwards(site: Site) -> Results:
    """Leaves the margins of a ConvTranspose to Pad and Slice."""
    window = window_of(site)
    require(_is_implicit(site) or any(window.pads_of_tensor) or site.has("output_padding"), "it has no padding")
    full = site.again(*site.inputs[:2], "", auto_pad=None, pads=None, output_padding=None, output_shape=None)[0]
    return with_transposed_margins(site, full, window)
