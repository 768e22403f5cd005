"""The values that a changed place is tried on beside its real ones: hostile values, and other sizes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto

from bisect_ort.graph.case import Array, Feed, Feeds
from bisect_ort.graph.operator_groups import (
    BROADCASTING,
    POINTWISE,
    REDUCTIONS,
    SEARCHES,
    SELECTING,
    SOFTMAXES,
)
from bisect_ort.graph.operators import is_quantizing
from bisect_ort.graph.types import float_limits, is_float, shape_of
from bisect_ort.graph.value_facts import Facts
from bisect_ort.graph.walk import bodies_of, is_constant, is_op, reads_of
from bisect_ort.remedy.proof.changes import ChangedPlace

_PATTERN = 4099  # elements; a prime, so that a large tensor repeats it at ever other places
_EXACT_BITS = 20  # float64 holds the sum of many squares of such integers
# From which input on an operator takes settings, which are defined only within bounds.
_FIRST_SETTING = {
    **dict.fromkeys(("Range", "OneHot", "ConstantOfShape", "NonMaxSuppression"), 0),
    **dict.fromkeys(("Resize", "Upsample", "Dropout", "RoiAlign", "MaxRoiPool", "GridSample"), 1),
    "BatchNormalization": 4,
}
# ONNX does not say whether NaN is greater than a number, and kernels differ.
_ORDERING = (
    *("Max", "Min", "ReduceMax", "ReduceMin", "MaxPool", "GlobalMaxPool", "TopK", "Hardmax", "Relu", *SEARCHES),
    *("Unique", "RoiAlign"),
)
# Their kernels take the same sum in several ways, which disagree on where infinity becomes NaN.
_ONLY_FOR_FINITE = ("GroupQueryAttention", "DFT", "STFT")


@dataclass(frozen=True)
class Probe:
    """The inputs of one run of a changed place."""

    description: str  # completes "On ..."
    feeds: Feeds


def works_element_by_element(nodes: Sequence[NodeProto]) -> bool:
    """If not, the nodes add up many elements, in an order that ONNX leaves open."""
    apart = (*POINTWISE, *BROADCASTING, *SELECTING, *SEARCHES, "Shape", "Size", "Constant")
    return all(
        node.op_type in apart and (node.op_type not in ("Sum", "Mean") or node.input[2:] == []) for node in nodes
    )


def data_inputs(place: ChangedPlace, real: Feeds, facts: Facts) -> list[str]:
    """The inputs that may hold anything: no sizes, indices or scales, and nothing that is always the same."""
    settings = {name for node in place.old.nodes for name in _settings_of(node, real)}
    return [
        name
        for name, feed in real.items()
        if feed.shape is not None and feed.dtype is not None and name not in settings
        if (is_float(feed.dtype) or feed.dtype.kind in "iub") and facts.constant(name) is None
    ]


def _settings_of(node: NodeProto, real: Feeds) -> Iterator[str]:
    if bodies_of(node):  # it might never end
        yield from reads_of(node)
    is_onnx = is_op(node, node.op_type) and onnx.defs.has(node.op_type)
    formal = onnx.defs.get_schema(node.op_type).inputs if is_onnx else []
    for position, name in enumerate(node.input):
        dtype = real[name].dtype if name in real else None
        takes = formal[min(position, len(formal) - 1)].types if formal else ()
        is_count = dtype is not None and dtype.kind in "iu" and dtype.itemsize >= 4
        is_count = is_count and not {"tensor(float)", "tensor(uint8)"}.intersection(takes)
        is_scale = is_quantizing(node) and position > 0 and dtype is not None and is_float(dtype)
        if is_count or is_scale or position >= _FIRST_SETTING.get(node.op_type, len(node.input)):
            yield name


def hostile_values(place: ChangedPlace, real: Feeds, facts: Facts) -> Iterator[Probe]:
    """Values at the real sizes that models seldom see, each as far as ONNX defines a result for it."""
    names, nodes = data_inputs(place, real, facts), [node for node in place.old.nodes if not is_constant(node)]
    floats = [name for name in names if is_float(np.dtype(real[name].dtype))]
    random = np.random.default_rng(0)

    def probe(description: str, changed: Sequence[str], make: Callable[[np.dtype[Any]], Array]) -> Iterator[Probe]:
        if changed:
            yield Probe(description, {**real, **{name: _filled(real[name], make) for name in changed}})

    def normal(centre: float, spread: float) -> Callable[[np.dtype[Any]], Array]:
        return lambda dtype: _within(dtype, random.normal(centre, spread, _PATTERN))

    def sprinkled(*specials: float) -> Callable[[np.dtype[Any]], Array]:
        places = np.arange(_PATTERN) % 11 == 0
        return lambda dtype: np.where(places, np.resize(specials, _PATTERN), random.normal(0, 1, _PATTERN))

    yield from probe("values of both signs", names, normal(0, 3))
    yield from probe("larger values", names, normal(0, 30))
    yield from probe("negative values", floats, normal(-15, 1))
    yield from probe("tiny values", floats, normal(0, 1e-3))
    yield from probe("zeros", names, normal(0, 0))
    for name in _indices(nodes, real, facts):
        yield Probe("indices from the other end", {**real, name: Feed.of(np.asarray(~np.asarray(real[name].load())))})
    if any(_makes_integers(node) for node in nodes):  # what does not fit is undefined there
        names = [name for name in names if name not in floats]
        floats = []
    is_apart = works_element_by_element(nodes) or all(node.op_type in SOFTMAXES for node in nodes)
    is_reduced = any(node.op_type in REDUCTIONS for node in nodes)
    for signs in ([1], [1, -1]):
        make = partial(
            _huge, random=random, signs=signs, is_squared=not is_apart, is_reduced=is_reduced and not is_apart
        )
        yield from probe("huge values", names, make)
    if any(node.op_type in _ONLY_FOR_FINITE for node in nodes):
        return
    # A kernel may skip a weight's product with a padding of zero, so only the data of such a node is not finite.
    for name in floats[: 3 if is_apart else 1]:
        yield from probe("infinities", [name], sprinkled(np.inf, -np.inf))
        yield from probe("nothing but minus infinity", [name], normal(-np.inf, 0))
        if not any(node.op_type in _ORDERING for node in nodes):
            yield from probe("NaN", [name], sprinkled(np.nan))


def _indices(nodes: Sequence[NodeProto], real: Feeds, facts: Facts) -> Iterator[str]:
    gathering = (node for node in nodes if is_op(node, "Gather", "GatherElements", "GatherND"))
    return (name for node in gathering for name in node.input[1:] if name in real and facts.constant(name) is None)


def _makes_integers(node: NodeProto) -> bool:
    to = next((each.i for each in node.attribute if each.name == "to"), None)
    return is_quantizing(node) or (to is not None and "INT" in onnx.TensorProto.DataType.Name(to))


def _filled(like: Feed, make: Callable[[np.dtype[Any]], Array]) -> Feed:
    dtype = np.dtype(like.dtype)
    with np.errstate(all="ignore"):
        return Feed.of(np.resize(make(dtype).astype(dtype), like.shape or ()))


def _within(dtype: np.dtype[Any], numbers: Array) -> Array:
    if dtype.kind not in "iub":
        return numbers
    return numbers > 0 if dtype.kind == "b" else np.clip(np.abs(numbers) if dtype.kind == "u" else numbers, -128, 127)


def _huge(
    dtype: np.dtype[Any], random: np.random.Generator, signs: Sequence[int], *, is_squared: bool, is_reduced: bool
) -> Array:
    """Near the end of the type, or of what the kernels of the old nodes can add up.

    They add float16 in float32, but other floats in their own type. A reduction adds integers in float64.
    """
    chosen = random.choice(signs, _PATTERN)
    if dtype.kind == "b":
        return np.asarray(chosen > 0)
    if dtype.kind in "iu":
        most = min(np.iinfo(dtype).max, 2**_EXACT_BITS) if is_reduced else np.iinfo(dtype).max
        sizes = random.integers(most // 4, most, _PATTERN, dtype)
        return np.asarray(sizes if dtype.kind == "u" else sizes * chosen)
    largest = float(float_limits(dtype).max)
    end = largest**0.25 if is_squared and dtype != np.float16 else largest
    return np.asarray(end * random.uniform(0.25, 0.99, _PATTERN) * chosen)


def other_sizes(place: ChangedPlace, real: Feeds, facts: Facts) -> Iterator[Probe]:
    """Each size that the graph does not fix is made odd, even, one and zero.

    Equal sizes are likely tied, so they change together. Each also changes alone, since it may be broadcast. Not so for
    an operator that is not ONNX's own: its kernel may take sizes that do not fit, and nothing else could say so.
    """
    free: dict[int, list[tuple[str, int]]] = {}
    fixed = {size for name in place.old.reads if (stored := facts.stored(name)) for size in stored.dims}
    for name, feed in real.items():
        known = shape_of(facts.types[name]) if name in facts.types else None
        for axis, size in enumerate(feed.shape or ()):
            if known and axis < len(known) and isinstance(known[axis], int):
                fixed.add(size)
            else:
                free.setdefault(size, []).append((name, axis))
    is_onnx = all(is_op(node, node.op_type) for node in place.old.nodes)
    for size, axes in free.items():
        candidates = [(axes, other) for other in dict.fromkeys([size - 1, size + 1, 1, 0]) if 0 <= other != size]
        if is_onnx and len(axes) > 1:
            candidates += [([axis], other) for axis in axes for other in (1, size + 1) if other != size]
        for changed, other in candidates if is_onnx or size not in fixed else ():
            feeds = _resized(real, changed, other)
            yield Probe(f"the {'shapes' if len(feeds) > 1 else 'shape'} {describe_shapes(feeds)}", feeds)


def describe_shapes(feeds: Mapping[str, Feed]) -> str:
    return " and ".join(str(list(feed.shape)) for feed in feeds.values() if feed.shape is not None)


def _resized(real: Feeds, axes: Sequence[tuple[str, int]], size: int) -> Feeds:
    arrays = {name: np.asarray(real[name].load()) for name, _ in axes}
    for name, axis in axes:
        array = arrays[name]
        if array.size:
            arrays[name] = array.take(np.arange(size), axis, mode="wrap")
        else:
            arrays[name] = np.ones((*array.shape[:axis], size, *array.shape[axis + 1 :]), array.dtype)
    return {**real, **{name: Feed.of(array) for name, array in arrays.items()}}
