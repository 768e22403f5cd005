"""A tensor at another size along one axis."""

import numpy as np

from bisect_ort.graph.case import Array
from bisect_ort.graph.types import is_float


def resized(array: Array, axis: int, size: int) -> Array:
    """Returns the array cropped or extended to `size` along one axis.

    New rows differ from the given ones, since equal rows would hide that a node mixes them up. They stay in the old
    range: floats are moved towards zero, and integers are rotated within their row. Flags are only repeated, so that a
    mask stays a mask.
    """
    if not array.size:
        return np.ones((*array.shape[:axis], size, *array.shape[axis + 1 :]), array.dtype)
    result, given = array.take(np.arange(size), axis, mode="wrap"), array.shape[axis]
    added, random = np.moveaxis(result, axis, 0)[given:], np.random.default_rng(0)
    if is_float(array.dtype):
        for_each_row = random.uniform(0.3, 0.8, (len(added), *[1] * (array.ndim - 1)))
        added[...] = added * (for_each_row * random.uniform(0.25, 1, added.shape))
    elif array.dtype.kind in "iu" and array.ndim > 1 and array.max() > 1:
        for start in range(0, len(added), given):
            added[start : start + given] = np.roll(added[start : start + given], 1 + start // given, axis=-1)
    return result
