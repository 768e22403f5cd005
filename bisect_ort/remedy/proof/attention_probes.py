"""Makes the probes that attention needs: masks that hide whole rows, and sequences whose lengths are inputs too."""

import math
from collections.abc import Iterator

import numpy as np
from onnx import NodeProto

from bisect_ort.graph.attributes import attribute_of
from bisect_ort.graph.case import Array, Feed, Feeds
from bisect_ort.graph.types import float_limits, is_float
from bisect_ort.graph.value_facts import Facts
from bisect_ort.graph.walk import operator_of
from bisect_ort.remedy.proof.changes import ChangedPlace
from bisect_ort.remedy.proof.other_sizes import LARGEST_PROBE, LONGEST_AXIS, Axis, dimension_of
from bisect_ort.remedy.proof.probes import Probe
from bisect_ort.units import counted

# The positions of the inputs that can hide keys.
_MASKS = {"Attention": (3,), "com.microsoft.Attention": (3,), "com.microsoft.MultiHeadAttention": (4,)}
_SHORT_SEQUENCE = 3  # for a node without a window


def hidden_rows(place: ChangedPlace, real: Feeds, facts: Facts) -> Iterator[Probe]:
    """Yields probes with the masks of a padded batch.

    A query may then see no key, and kernels differ on what it gets.
    """
    masks = (node.input[at] for node in place.old.nodes for at in _MASKS.get(operator_of(node), ()) if node.input[at:])
    for name in (name for name in masks if name in real and real[name].shape and real[name].size):
        if facts.constant(name) is not None:
            continue
        mask = np.asarray(real[name].load())
        is_length = mask.ndim == 1 and mask.dtype.kind == "i"
        first_row = np.arange(mask.size).reshape(mask.shape) < (1 if is_length else mask.shape[-1])
        first_keys = np.arange(mask.shape[-1]) < mask.shape[-1] // 2
        patterns = {"hides a whole row": first_row} | ({} if is_length else {"pads on the left": first_keys})
        for how, hiding in _ways_to_hide(mask).items():
            for what, is_hidden in patterns.items():
                feed = Feed.of(np.where(is_hidden, np.array(hiding, mask.dtype), mask))
                yield Probe(f"a mask that {what}{how}", {**real, name: feed}, is_for_target=math.isfinite(hiding))


def _ways_to_hide(mask: Array) -> dict[str, float]:
    if not is_float(mask.dtype):
        return {"": 0}
    return {" with the lowest float": float(float_limits(mask.dtype).min), " with minus infinity": -math.inf}


def decoding_steps(place: ChangedPlace, real: Feeds, facts: Facts) -> Iterator[Probe]:
    """Yields probes for GroupQueryAttention: a prompt, a step and a batch of unequal lengths, each past its window.

    The node is told its lengths in two inputs, so a tensor that only changes its size no longer fits them.
    """
    for node in place.old.nodes:
        if operator_of(node) != "com.microsoft.GroupQueryAttention" or len(node.input) < 7:
            continue
        if any(name not in real or facts.constant(name) is not None for name in (node.input[0], *node.input[5:7])):
            continue
        length = max(attribute_of(node, "local_window_size", [-1])[0], _SHORT_SEQUENCE) + 2
        # The prompts of one batch are equally long, since what a padded query gets is undefined.
        prompts = [(length, [length]), (length, [length, length])] if length <= LONGEST_AXIS else []
        for new, ends in (*prompts, (1, [length - 2]), (1, [length]), (1, [length, 2])):
            if feeds := _at_step(node, real, facts, new, ends):
                what = f"{counted(new, 'new token')} in sequences of {' and '.join(map(str, ends))}"
                yield Probe(what, feeds, is_for_target=True)


def _at_step(node: NodeProto, real: Feeds, facts: Facts, new: int, ends: list[int]) -> Feeds | None:
    """Returns inputs with `new` tokens for sequences of the total lengths `ends`, or None if the graph fixes others."""
    parts, caches = ([name for name in names if name in real] for names in (node.input[:3], node.input[3:5]))
    last, total = node.input[5:7]
    if any(len(real[name].shape or ()) != rank for names, rank in ((parts, 3), (caches, 4)) for name in names):
        return None
    if isinstance(batch := dimension_of((parts[0], 0), facts), int):
        ends = [ends[row % len(ends)] for row in range(batch)]
    sizes: dict[Axis, int] = {(name, 0): len(ends) for name in (*parts, *caches)} | {(name, 1): new for name in parts}
    for name in caches:
        room = dimension_of((name, 2), facts)
        sizes[name, 2] = room if isinstance(room, int) and room >= max(ends) else max(ends) - new
    if not ends or (not caches and new != max(ends)):
        return None
    if any(isinstance(known := dimension_of(axis, facts), int) and known != size for axis, size in sizes.items()):
        return None
    shapes = {name: [sizes.get((name, n), size) for n, size in enumerate(real[name].shape or ())] for name, _ in sizes}
    if 4 * sum(map(math.prod, shapes.values())) > LARGEST_PROBE:
        return None
    random = np.random.default_rng(0)
    arrays = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    arrays[last] = np.reshape(ends, (-1, *(real[last].shape or ())[1:])) - 1
    arrays[total] = np.full(real[total].shape or (), max(ends))
    return {**real, **{name: Feed.of(array.astype(real[name].dtype)) for name, array in arrays.items()}}
