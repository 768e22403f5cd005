"""Varies inputs that a model has accepted, to reach more of it: a batch, a filled cache, the other branch of an If."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from onnx import GraphProto, NodeProto, numpy_helper

from bisect_ort.graph.case import Array, Feeds, Value
from bisect_ort.graph.operator_groups import COMPARISONS
from bisect_ort.graph.walk import constant_tensors, nodes_in, reads_of
from bisect_ort.graph.weights import byte_size, is_external
from bisect_ort.inputs.axes import is_named_like_a_cache
from bisect_ort.inputs.maker import Maker, Recipe

CACHED_TOKENS = 4
_ROLE_WORDS = re.compile(r"past_key_values?|present_key_values?|present|past|new|next|out(put)?|in(put)?|[\W_]")


def with_batch_of_two(maker: Maker, recipe: Recipe) -> Recipe | None:
    """Returns the recipe with a batch size of two, or None if the batch is fixed or already larger than one."""
    axes = [axis for axis in maker.with_role("batch") if not axis.needed]
    if not axes or any(recipe.size(axis) > 1 for axis in axes):
        return None
    return maker.resized(recipe, dict.fromkeys(axes, 2))


def with_empty_cache(maker: Maker, recipe: Recipe) -> Recipe | None:
    """Returns the recipe with no past tokens, or None if it has none to remove."""
    axes = [axis for axis in maker.with_role("past") if recipe.size(axis)]
    return maker.resized(recipe, dict.fromkeys(axes, 0)) if axes else None


def with_filled_cache(maker: Maker, recipe: Recipe) -> Recipe:
    """Returns the recipe with a cache of random values and one new token, for a decoder that cannot fill its own."""
    return _with_one_new_token(maker, maker.resized(recipe, dict.fromkeys(maker.with_role("past"), CACHED_TOKENS)))


def next_step(maker: Maker, recipe: Recipe, outputs: Feeds) -> Recipe | None:
    """Returns the recipe for a decoder's next token, with the `present` values in `outputs` as its `past`.

    Returns None if the outputs cannot be paired with the cache inputs.
    """
    pairs = _past_and_present(maker, outputs)
    if not pairs:
        return None
    fixed = {past: outputs[present].load() for past, present in pairs.items()}
    shapes = {past: outputs[present].shape or () for past, present in pairs.items()}
    return _with_one_new_token(maker, replace(recipe, shapes={**recipe.shapes, **shapes}, fixed=fixed))


def _with_one_new_token(maker: Maker, recipe: Recipe) -> Recipe:
    kept = {axis: recipe.size(axis) for axis in maker.free_axes if axis.input in recipe.fixed}
    return maker.resized(recipe, dict.fromkeys(maker.with_role("tokens"), 1) | kept)


def _past_and_present(maker: Maker, outputs: Feeds) -> dict[str, str]:
    """Returns the output that continues each cache input.

    They are paired by a Concat that extends the cache, by name, or else in order among the outputs of that rank and
    type.
    """
    caches = list(dict.fromkeys(axis.input for axis in maker.with_role("past")))

    def fits(past: str, present: str) -> bool:
        ours, theirs = maker.first_guess[past], outputs[present]
        return ours.dtype == theirs.dtype and len(ours.shape or ()) == len(theirs.shape or ()) and theirs.nbytes > 0

    stems = {_ROLE_WORDS.sub("", name.lower()): name for name in outputs}
    pasts = [name for name in maker.generated if name in caches or is_named_like_a_cache(name)]
    named = {past: stems.get(_ROLE_WORDS.sub("", past.lower()), "") for past in pasts}
    for node in (node for node in maker.model.graph.node if node.op_type == "Concat" and node.output[0] in outputs):
        named |= {name: node.output[0] for name in node.input[:1] if name in caches}
    pairs = {past: present for past, present in named.items() if present and fits(past, present)}
    if all(past in pairs for past in caches):
        return pairs
    alike = [name for name in outputs if fits(caches[0], name)]
    return dict(zip(caches, alike, strict=True)) if len(alike) == len(caches) else {}


def for_other_branches(
    maker: Maker, recipe: Recipe, graph: GraphProto, owner: NodeProto
) -> Iterator[tuple[str, Recipe]]:
    """Yields recipes that may make `owner` take its other branch or loop differently, each after a description.

    They change the inputs that the condition of the If, or the trip count of the loop, depends on.
    """
    by_value, by_shape, thresholds = _sources_of_condition(graph, owner)
    feeds = maker.make(recipe)
    for name in sorted(by_value.intersection(maker.generated), key=lambda name: (feeds[name].nbytes, name)):
        array = feeds[name].load()
        if isinstance(array, np.ndarray) and array.dtype != object:
            for words, value in _other_values(array, thresholds):
                yield f"{name} {words}", replace(recipe, fixed={**recipe.fixed, name: value})
    sizes = [int(size) for threshold in thresholds if 0 <= threshold < 4096 for size in (threshold, threshold + 1)]
    for size in dict.fromkeys([*sizes, 1]) if not recipe.fixed else ():
        for group in maker.groups(by_shape):
            if size and size != recipe.size(group[0]) and (group[0].role != "batch" or size <= 2):
                what = group[0].name or f"axis {group[0].position} of {group[0].input}"
                yield f"{what} = {size}", maker.resized(recipe, dict.fromkeys(group, size))


def _sources_of_condition(graph: GraphProto, owner: NodeProto) -> tuple[set[str], set[str], list[float]]:
    """Traces the condition of `owner` back to its sources.

    Returns the values whose elements decide it, those whose shapes do, and up to two constants that are compared with.
    """
    producers = {name: node for node in nodes_in(graph) for name in node.output}
    tensors = constant_tensors(graph)
    seen: set[tuple[str, bool]] = set()
    pending, thresholds = [(name, False) for name in owner.input[:2] if name], list[float]()
    while pending:
        name, is_shape = entry = pending.pop(0)
        node = None if entry in seen else producers.get(name)
        seen.add(entry)
        if node is None:
            continue
        pending += [(source, is_shape or node.op_type in ("Shape", "Size")) for source in reads_of(node)]
        for tensor in (tensors[source] for source in node.input if source in tensors and node.op_type in COMPARISONS):
            if not is_shape and 0 < byte_size(tensor) <= 8 and tensor.data_type and not is_external(tensor):
                numbers = numpy_helper.to_array(tensor)
                thresholds += numbers.astype(np.float64).ravel().tolist() if numbers.dtype != object else []
    by_value = {name for name, is_shape in seen if not is_shape}
    by_shape = {name for name, is_shape in seen if is_shape}
    return by_value, by_shape, [each for each in thresholds if np.isfinite(each)][:2]


def _other_values(array: Array, thresholds: list[float]) -> Iterator[tuple[str, Value]]:
    """Yields (description, array) pairs, filled with numbers near those that a branch compares the input with."""
    if array.dtype == bool:
        numbers: list[float] = [True, False]
    else:
        numbers = [threshold + step for threshold in thresholds for step in (0, 1, -1)] + [1, 0]
        numbers += [threshold / 2 for threshold in thresholds]  # such as 8000 Hz, where a model tests for 16000
        numbers = [int(number) if array.dtype.kind in "iu" else number for number in numbers]
    for number in dict.fromkeys(numbers):
        with np.errstate(all="ignore"):
            value = np.full(array.shape, number, np.float64).astype(array.dtype)
        if not np.array_equal(value, array):
            yield f"= {number}" if array.dtype == bool else f"= {number:g}", value
