"""Makes the probes that have the real sizes and other values: both signs, zeros, huge values, infinities and NaN."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto

from bisect_ort.graph.case import Array, Case, Feed, Feeds
from bisect_ort.graph.operator_groups import (
    BROADCASTING,
    POINTWISE,
    RECURRENT,
    REDUCTIONS,
    SEARCHES,
    SELECTING,
    SOFTMAXES,
)
from bisect_ort.graph.operators import is_quantizing
from bisect_ort.graph.ranges import bounds_of
from bisect_ort.graph.types import float_limits, is_float
from bisect_ort.graph.value_facts import Bounds, Facts
from bisect_ort.graph.walk import bodies_of, is_constant, is_op, reads_of
from bisect_ort.remedy.proof.changes import ChangedPlace

_PATTERN = 4099  # elements; a prime, so that a large tensor repeats it at ever other places
_EXACT_BITS = 20  # float64 holds the sum of many squares of such integers
# Huge values stay this far below the end of a wide float, which a model's values reach only on their way to infinity.
# A square still overflows there, but not a product with a constant, as in ONNX's own definition of Celu.
_HEADROOM = 2**20
# From which input on an operator takes settings, which are defined only within bounds.
_FIRST_SETTING = {
    **dict.fromkeys(("Range", "OneHot", "ConstantOfShape", "NonMaxSuppression"), 0),
    **dict.fromkeys(("Resize", "Upsample", "Dropout", "RoiAlign", "MaxRoiPool", "GridSample"), 1),
    "BatchNormalization": 4,
}
# ONNX does not say whether NaN is greater than a number, and kernels differ.
_ORDERING = (
    *("Max", "Min", "ReduceMax", "ReduceMin", "MaxPool", "GlobalMaxPool", "TopK", "Hardmax", "Relu", *SEARCHES),
    *("Unique", "RoiAlign", "MaxRoiPool", "NhwcMaxPool", "MaxpoolWithMask", "NonMaxSuppression"),
)
_REARRANGING = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose")  # they never look at an element
# Their kernels take the same sum in several ways, which disagree on where infinity becomes NaN.
_ONLY_FOR_FINITE = ("GroupQueryAttention", "DFT", "STFT", *RECURRENT)


@dataclass(frozen=True, eq=False)
class Probe:
    """The inputs of one run of a changed place."""

    description: str  # completes "On ..."
    feeds: Feeds
    # A provider need not get infinity, NaN, ties or the ends of a type right, so those are only for the evaluators.
    is_for_target: bool = False
    whole: Case | None = None  # the earlier model with inputs that bring these values to the place, if any are known

    @property
    def key(self) -> tuple[str, ...]:
        """A key that is equal for probes with the same values."""
        return tuple(feed.checksum for feed in self.feeds.values())

    @property
    def nbytes(self) -> int:
        return sum(feed.nbytes for feed in self.feeds.values())


def works_element_by_element(nodes: Sequence[NodeProto]) -> bool:
    """Whether none of the nodes adds up many elements. ONNX leaves the order of such a sum open."""
    apart = (*POINTWISE, *BROADCASTING, *SELECTING, *SEARCHES, "Shape", "Size", "Constant")
    return all(
        node.op_type in apart and (node.op_type not in ("Sum", "Mean") or node.input[2:] == []) for node in nodes
    )


def data_inputs(place: ChangedPlace, real: Feeds, facts: Facts) -> list[str]:
    """Returns the inputs that may hold any values. Sizes, indices, scales and constants may not."""
    settings = {name for node in place.old.nodes for name in _settings_of(node, real)}
    return [
        name
        for name, feed in real.items()
        if feed.shape is not None and feed.dtype is not None and name not in settings
        if (is_float(feed.dtype) or feed.dtype.kind in "iub") and facts.constant(name) is None
    ]


def _settings_of(node: NodeProto, real: Feeds) -> Iterator[str]:
    """Yields the inputs of a node that are defined only for some values."""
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


def within_definition(place: ChangedPlace, real: Feeds) -> Feeds:
    """Returns the real values, with ones for those that the old nodes do not define, such as NaN in a MaxPool."""
    nodes, result = place.old.nodes, dict(real)
    needs_finite = any(
        node.op_type in _ONLY_FOR_FINITE or is_quantizing(node) or _casts_to_integers(node) for node in nodes
    )
    if needs_finite or any(node.op_type in _ORDERING for node in nodes):
        for name, feed in real.items():
            if feed.shape is not None and feed.dtype is not None and is_float(feed.dtype):
                array = np.asarray(feed.load())
                if (is_undefined := ~np.isfinite(array) if needs_finite else np.isnan(array)).any():
                    result[name] = Feed.of(np.where(is_undefined, np.ones((), array.dtype), array))
    return result


def extreme_values(place: ChangedPlace, real: Feeds, facts: Facts) -> Iterator[Probe]:
    """Yields probes with values that models seldom see, as far as ONNX defines a result for them."""
    names, nodes = data_inputs(place, real, facts), [node for node in place.old.nodes if not is_constant(node)]
    floats = [name for name in names if is_float(np.dtype(real[name].dtype))]
    random = np.random.default_rng(0)

    def probe(
        description: str, changed: Sequence[str], make: Callable[[np.dtype[Any]], Array], *, is_ordinary: bool = False
    ) -> Iterator[Probe]:
        if changed:
            feeds = {**real, **{name: _filled(real[name], make, bounds_of(name, facts)) for name in changed}}
            yield Probe(description, feeds, is_ordinary and not any(map(_casts_to_integers, nodes)))

    def normal(centre: float, spread: float) -> Callable[[np.dtype[Any]], Array]:
        return lambda dtype: _within(dtype, random.normal(centre, spread, _PATTERN))

    def sprinkled(*specials: float) -> Callable[[np.dtype[Any]], Array]:
        places = np.arange(_PATTERN) % 11 == 0
        return lambda dtype: np.where(places, np.resize(specials, _PATTERN), random.normal(0, 1, _PATTERN))

    yield from probe("values of both signs", names, normal(0, 3), is_ordinary=True)
    if all(is_op(node, *_REARRANGING, "Constant") for node in (*nodes, *place.new.nodes)):
        return
    yield from probe("larger values", names, normal(0, 30), is_ordinary=works_element_by_element(nodes))
    yield from probe("negative values", floats, normal(-15, 1))
    yield from probe("tiny values", floats, normal(0, 1e-3))
    yield from probe("zeros", names, normal(0, 0))
    for name in _indices(nodes, real, facts):
        turned = Feed.of(np.asarray(~np.asarray(real[name].load())))
        yield Probe("indices from the other end", {**real, name: turned}, is_for_target=True)
    if any(is_quantizing(node) or _casts_to_integers(node) for node in nodes):  # what does not fit is undefined there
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


def _casts_to_integers(node: NodeProto) -> bool:
    to = next((each.i for each in node.attribute if each.name == "to"), None)
    return to is not None and "INT" in onnx.TensorProto.DataType.Name(to)


def _filled(like: Feed, make: Callable[[np.dtype[Any]], Array], bounds: Bounds | None) -> Feed:
    """Integers stay within the `bounds` that hold for every input of the model."""
    dtype = np.dtype(like.dtype)
    with np.errstate(all="ignore"):
        values = make(dtype).astype(dtype)
    if bounds and dtype.kind in "iu":
        values = values.astype(object).clip(*bounds).astype(dtype)
    return Feed.of(np.resize(values, like.shape or ()))


def _within(dtype: np.dtype[Any], numbers: Array) -> Array:
    if dtype.kind not in "iub":
        return numbers
    return numbers > 0 if dtype.kind == "b" else np.clip(np.abs(numbers) if dtype.kind == "u" else numbers, -128, 127)


def _huge(
    dtype: np.dtype[Any], random: np.random.Generator, signs: Sequence[int], *, is_squared: bool, is_reduced: bool
) -> Array:
    """Returns values near the end of the type, or of what the kernels of the old nodes can add up.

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
    end = largest if dtype == np.float16 else largest**0.25 if is_squared else largest / _HEADROOM
    return np.asarray(end * random.uniform(0.25, 0.99, _PATTERN) * chosen)
