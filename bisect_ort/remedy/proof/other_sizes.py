"""Makes the probes that have other sizes than the real values. A node's attributes say which sizes can matter."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from onnx import NodeProto

from bisect_ort.graph.attributes import attribute_of
from bisect_ort.graph.case import Feed, Feeds
from bisect_ort.graph.types import Dimension, shape_of
from bisect_ort.graph.value_facts import Facts
from bisect_ort.graph.walk import is_op
from bisect_ort.inputs.nearby import resized
from bisect_ort.remedy.proof.changes import ChangedPlace
from bisect_ort.remedy.proof.probes import Probe

LONGEST_PERIOD = 16  # of a longer one, only the first, the middle and the last remainders are tried
LONGEST_AXIS = 1024  # to which an attribute makes an axis grow. Attention needs its square.
LARGEST_PROBE = 128 * 1024**2  # bytes, unless the real values take more than half of that
_LENGTH = re.compile(r"window|length|^size$")
_PERIOD = ("strides", "blocksize", "block_size", "num_outputs")
_WEIGHT = {"Conv": 1, "ConvInteger": 1, "ConvTranspose": 1, "FusedConv": 1, "QLinearConv": 3}
_STEPS = {"STFT": 1, "Slice": 4}  # the positions of those inputs
_SCATTERS = ("Scatter", "ScatterND", "ScatterElements", "MaxUnpool")  # undefined where an index is repeated
Axis = tuple[str, int]  # of the value with that name


def other_sizes(place: ChangedPlace, real: Feeds, facts: Facts) -> Iterator[Probe]:
    """Yields probes in which each dynamic size is odd, even, one, zero, and what the attributes call for.

    Equal sizes are likely tied, so they change together. Each also changes alone, since it may be broadcast. Not so for
    an operator that is not ONNX's own: its kernel may take sizes that do not fit, and nothing else could say so.
    """
    nodes, free = place.old.nodes, dict[int, list[Axis]]()
    fixed = {size for name in place.old.reads if (stored := facts.stored(name)) for size in stored.dims}
    for name, feed in real.items():
        for axis, size in enumerate(feed.shape or ()):
            if isinstance(dimension_of((name, axis), facts), int):
                fixed.add(size)
            else:
                free.setdefault(size, []).append((name, axis))
    is_onnx, scatters = all(is_op(node, node.op_type) for node in nodes), any(is_op(n, *_SCATTERS) for n in nodes)
    for size, axes in free.items():
        is_batch = all(axis == 0 and len(real[name].shape or ()) > 2 for name, axis in axes)
        sizes = [size - 1, size + 1, 1, 0, *(() if is_batch else _edge_sizes(nodes, facts, size))]
        candidates = [(axes, other) for other in dict.fromkeys(sizes) if 0 <= other != size]
        if is_onnx and len(axes) > 1:
            candidates += [([axis], other) for axis in axes for other in (1, size + 1) if other != size]
        for changed, other in candidates if is_onnx or size not in fixed else ():
            if other <= size + 1 or _bytes_at(real, changed, other) <= max(LARGEST_PROBE, 2 * _bytes_at(real, (), 0)):
                is_defined = not (scatters and other > size) and not _breaks_a_tie(changed, axes, facts)
                yield _at_sizes(_with_sizes(real, dict.fromkeys(changed, other)), is_for_target=is_defined)


def dimension_of(axis: Axis, facts: Facts) -> Dimension:
    """Returns the size of an axis if the graph fixes it, and else its name if it has one."""
    known = shape_of(facts.types[axis[0]]) if axis[0] in facts.types else None
    return known[axis[1]] if known and axis[1] < len(known) else None


def _breaks_a_tie(changed: Sequence[Axis], equal: Sequence[Axis], facts: Facts) -> bool:
    names = {dimension_of(axis, facts) for axis in changed} - {None}
    return any(dimension_of(axis, facts) in names for axis in equal if axis not in changed)


def _edge_sizes(nodes: Sequence[NodeProto], facts: Facts, size: int) -> Iterator[int]:
    """Yields sizes with every remainder of each stride and kernel, and those at and just past each length."""
    for node in nodes:
        spans = _spans_of(node, facts)
        for period in sorted({*spans, *_periods_of(node, facts)}):
            is_room_below = size - period >= max(spans, default=1)  # smaller tensors cost less
            start = size - period + 1 if is_room_below else max([size, *spans])
            remainders = range(period) if period <= LONGEST_PERIOD else (0, 1, period // 2, period - 1)
            yield from sorted(start + (remainder - start) % period for remainder in remainders)
        for length in (*spans, *_lengths_of(node).values()):
            yield from range(length, length + 3) if 1 < length <= max(LONGEST_AXIS, size) else ()


def lengths_not_passed(place: ChangedPlace, probes: Sequence[Probe], facts: Facts) -> dict[str, int]:
    """Returns the length attributes, such as a window, that a dynamic size could exceed and that no probe did."""
    shapes = [(name, feed.shape or ()) for probe in probes for name, feed in probe.feeds.items()]
    free = [
        size
        for name, shape in shapes
        for axis, size in enumerate(shape)
        if not isinstance(dimension_of((name, axis), facts), int)
    ]
    lengths = {name: length for node in place.old.nodes for name, length in _lengths_of(node).items()}
    return {name: length for name, length in lengths.items() if free and length > max(LONGEST_AXIS, *free)}


def _lengths_of(node: NodeProto) -> dict[str, int]:
    return {each.name: each.i for each in node.attribute if _LENGTH.search(each.name)}


def _spans_of(node: NodeProto, facts: Facts) -> list[int]:
    """Returns how far a node's kernel reaches along each axis."""
    weight = node.input[_WEIGHT.get(node.op_type, len(node.input)) :][:1]
    shape = shape_of(facts.types[weight[0]]) if weight and weight[0] in facts.types else None
    kernel = attribute_of(node, "kernel_shape", [size for size in (shape or [])[2:] if isinstance(size, int)])
    dilations = attribute_of(node, "dilations", [1] * len(kernel))
    return [max(1, (size - 1) * dilation + 1) for size, dilation in zip(kernel, dilations, strict=False)]


def _periods_of(node: NodeProto, facts: Facts) -> list[int]:
    periods = [size for name in _PERIOD for size in attribute_of(node, name, [])]
    for name in node.input[_STEPS.get(node.op_type, len(node.input)) :][:1]:
        periods += [] if (steps := facts.constant(name)) is None else np.abs(steps).reshape(-1).tolist()
    if is_op(node, "Resize") and node.input[2:] and (scales := facts.constant(node.input[2])) is not None:
        periods += [round(1 / scale) for scale in scales.reshape(-1).tolist() if 0 < scale < 1]
    return [period for period in periods if 1 < period <= LONGEST_AXIS]


def _bytes_at(real: Feeds, axes: Sequence[Axis], size: int) -> float:
    grown = {name: float(feed.nbytes) for name, feed in real.items()}
    for name, axis in axes:
        grown[name] *= size / max((real[name].shape or ())[axis], 1)
    return sum(grown.values())


def _with_sizes(real: Feeds, sizes: Mapping[Axis, int]) -> Feeds:
    arrays = {name: np.asarray(real[name].load()) for name, _ in sizes}
    for (name, axis), size in sizes.items():
        arrays[name] = resized(arrays[name], axis, size)
    return {**real, **{name: Feed.of(array) for name, array in arrays.items()}}


def _at_sizes(feeds: Feeds, *, is_for_target: bool) -> Probe:
    shapes = " and ".join(str(list(feed.shape)) for feed in feeds.values() if feed.shape is not None)
    return Probe(f"the {'shapes' if len(feeds) > 1 else 'shape'} {shapes}", feeds, is_for_target)
