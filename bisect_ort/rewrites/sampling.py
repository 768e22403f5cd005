"""Decompose: sampling an image at computed places, by gathering its pixels."""

from collections.abc import Sequence

import numpy as np

from bisect_ort.rewrites import sizes
from bisect_ort.rewrites.registry import Results, rewrite
from bisect_ort.rewrites.site import Site, require


class _Image:
    """A batch of images as a table with a row for each pixel."""

    def __init__(self, site: Site, value: str) -> None:
        require(site.rank(value) == 4, "its input is not a batch of 2-D images")
        self._site, self._dtype = site, site.dtype(value)
        self.batch, self.channels, *self._extent = sizes.sizes_of(site, value)
        rows = sizes.product(site, [self.batch, *self._extent])
        self._table = sizes.reshape(site, sizes.transpose(site, value, [0, 2, 3, 1]), [rows, self.channels])

    def length(self, axis: int) -> str:
        """Returns the height or the width, as a float."""
        return self._site.cast(sizes.as_scalar(self._site, self._extent[axis]), self._dtype)

    def clamped(self, position: str, axis: int) -> str:
        site = self._site
        return site.op("Min", site.op("Max", position, 0), site.op("Sub", self.length(axis), 1))

    def pixels(self, image: str, place: Sequence[str]) -> str:
        """Gathers pixels by row and column, which are whole floats. The channels are the last axis of the result."""
        site, index = self._site, image
        for size, position in zip(self._extent, place, strict=True):
            index = site.op("Add", site.op("Mul", index, sizes.as_scalar(site, size)), site.cast(position, np.int64))
        return site.op("Gather", self._table, index, axis=0)


@rewrite("GridSample")
def grid_sample_by_gathering(site: Site) -> Results:
    """Gathers the pixels around each point of a grid, and weighs them."""
    mode, padding = site.attribute("mode"), site.attribute("padding_mode")
    require(mode in ("bilinear", "linear", "nearest"), "it is cubic")
    require(padding in ("zeros", "border", "reflection"), "its padding_mode is unknown")
    site.widen_halves()
    image, grid = _Image(site, site.input(0)), site.cast(site.input(1), site.dtype(site.input(0)))
    rows, columns = (_neighbours_on_grid(site, image, grid, axis) for axis in (0, 1))
    number, terms = sizes.along(site, sizes.count_to(site, image.batch), 0, 3), []
    for row, row_weight in rows:
        for column, column_weight in columns:
            place = image.clamped(row, 0), image.clamped(column, 1)
            pixels = image.pixels(number, place)
            if padding == "zeros":
                gaps = [site.op("Abs", site.op("Sub", *pair)) for pair in zip(place, (row, column), strict=True)]
                is_outside = sizes.unsqueeze(site, site.op("Greater", site.op("Add", *gaps), 0), [3])
                pixels = site.op("Where", is_outside, 0, pixels)
            if row_weight and column_weight:
                pixels = site.op("Mul", pixels, sizes.unsqueeze(site, site.op("Mul", row_weight, column_weight), [3]))
            terms.append(pixels)
    return sizes.transpose(site, site.op("Sum", *terms), [0, 3, 1, 2])


def _reflected(site: Site, position: str, length: str) -> str:
    """Folds positions back into the image, if the node reflects at its border."""
    if site.attribute("padding_mode") != "reflection":
        return position
    is_aligned = site.attribute("align_corners")
    start, span = (0.0, site.op("Max", site.op("Sub", length, 1), 1)) if is_aligned else (-0.5, length)
    distance, period = site.op("Abs", site.op("Sub", position, start)), site.op("Mul", span, 2)
    rest = site.op("Sub", distance, site.op("Mul", site.op("Floor", site.op("Div", distance, period)), period))
    return site.op("Add", site.op("Min", rest, site.op("Sub", period, rest)), start)


def _neighbours_on_grid(site: Site, image: _Image, grid: str, axis: int) -> list[tuple[str, str]]:
    """Returns the positions along one axis that each point takes from, with weights unless there is only one."""
    shifted = site.op("Add", site.op("Gather", grid, np.array(1 - axis, np.int64), axis=3), 1)
    length = image.length(axis)
    if site.attribute("align_corners"):
        position = site.op("Mul", site.op("Div", shifted, 2), site.op("Sub", length, 1))
    else:
        position = site.op("Div", site.op("Sub", site.op("Mul", shifted, length), 1), 2)
    if site.attribute("mode") == "nearest":
        return [(_reflected(site, site.op("Round", position), length), "")]
    position = _reflected(site, position, length)
    low = site.op("Floor", position)
    high = site.op("Add", low, 1)
    return [(low, site.op("Sub", high, position)), (high, site.op("Sub", position, low))]


@rewrite("RoiAlign", helps_with="attribute:mode")
def roi_align_by_gathering(site: Site) -> Results:
    """Gathers the four pixels around each sample of each box, weighs them, and pools each bin."""
    bins = [site.attribute(f"output_{name}") for name in ("height", "width")]
    site.widen_halves()
    image, count = _Image(site, site.input(0)), sizes.sizes_of(site, site.input(1))[0]
    along = [_corners_in_boxes(site, image, axis, bins[axis]) for axis in (0, 1)]
    rows, columns = ([sizes.unsqueeze(site, each, [2 - axis]) for each in along[axis][0]] for axis in (0, 1))
    is_inside = site.op("And", rows[2], columns[2])
    place = [site.op("Where", is_inside, each[0], 0) for each in (rows, columns)]
    weights = site.op("Where", is_inside, site.op("Mul", rows[1], columns[1]), 0)
    pixels = image.pixels(sizes.along(site, site.input(2), 0, 3), place)
    pooled = site.op("Mul", pixels, sizes.unsqueeze(site, weights, [3]))
    if site.attribute("sampling_ratio") <= 0:
        pooled = site.op("Where", sizes.unsqueeze(site, site.op("And", rows[3], columns[3]), [3]), pooled, 0)
    reduction, corners = "ReduceMax" if site.attribute("mode") == "max" else "ReduceSum", [each[1] for each in along]
    for axis in (0, 1):
        done, rest = [count, *bins[: axis + 1]], [image.channels, *([] if axis else [bins[1], corners[1]])]
        pooled = sizes.reshape(site, pooled, [sizes.product(site, done), corners[axis], sizes.product(site, rest)])
        pooled = site.op(reduction, pooled, axes=[1])
    return sizes.transpose(site, sizes.reshape(site, pooled, [count, *bins, image.channels]), [0, 3, 1, 2])


def _corners_in_boxes(site: Site, image: _Image, axis: int, bins: int) -> tuple[list[str], sizes.Size]:
    """Returns the positions along one axis of two pixels for each sample, and how many of those a bin has.

    With the positions come their weights, whether they are in the image, and without a fixed `sampling_ratio` whether
    their box takes that sample. A box that needs fewer than another repeats its last one, which changes no maximum.
    """
    is_centred = site.attribute("coordinate_transformation_mode", "output_half_pixel") == "half_pixel"
    boxes = site.op("Sub", site.op("Mul", site.input(1), site.attribute("spatial_scale")), 0.5 * is_centred)
    start, end = (site.op("Gather", boxes, [first + 1 - axis], axis=1) for first in (0, 2))
    extent = site.op("Sub", end, start)
    step = site.op("Div", extent if is_centred else site.op("Max", extent, 1), bins)
    most: sizes.Size = site.attribute("sampling_ratio")
    if site.attribute("sampling_ratio") > 0:
        samples = site.value(site.attribute("sampling_ratio"), like=boxes)
    else:
        wanted = site.op("Ceil", step)
        samples, one = site.op("Max", wanted, 1), np.ones((1, 1), site.dtype(boxes))  # there may be no box
        most = site.cast(site.op("ReduceMax", site.op("Concat", samples, one, axis=0), axes=[0], keepdims=0), np.int64)
    corners = sizes.product(site, [most, 2])
    index = sizes.count_to(site, sizes.product(site, [bins, corners]))
    number, pair = (site.op("Div", index, sizes.as_scalar(site, each)) for each in (corners, 2))
    sample = site.op("Sub", pair, site.op("Mul", number, sizes.as_scalar(site, most)))
    is_high = site.op("Sub", index, site.op("Mul", pair, 2))
    number, sample, is_high = (site.cast(each, site.dtype(boxes)) for each in (number, sample, is_high))
    middle = site.op("Add", site.op("Min", sample, site.op("Sub", samples, 1)), 0.5)
    in_bin = site.op("Div", site.op("Mul", step, middle), samples)
    position = site.op("Add", site.op("Add", start, site.op("Mul", step, number)), in_bin)
    clamped = image.clamped(position, axis)
    low = site.op("Floor", clamped)
    weights = site.op("Abs", site.op("Sub", site.op("Sub", clamped, low), site.op("Sub", 1, is_high)))
    is_maximum = site.attribute("mode") == "max"
    is_outside = site.op("Or", site.op("Less", position, -1), site.op("Greater", position, image.length(axis)))
    weights = weights if is_maximum else site.op("Div", weights, samples)
    results = [image.clamped(site.op("Add", low, is_high), axis), weights, site.op("Not", is_outside)]
    if site.attribute("sampling_ratio") <= 0:
        results.append(site.op("Less", 0 if is_maximum else sample, wanted))
    return results, corners
