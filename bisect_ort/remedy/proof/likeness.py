"""Which changed places are alike, so that a fault in 50 layers is probed with hostile values once and not 50 times."""

import math
from collections.abc import Hashable

from onnx import TensorProto

from bisect_ort.graph.case import Feed, Feeds
from bisect_ort.graph.data import LONGEST_SHAPE
from bisect_ort.graph.types import describe_type
from bisect_ort.graph.value_facts import Facts
from bisect_ort.graph.walk import rename_values, tensors_in
from bisect_ort.remedy.proof.changes import ChangedPlace, Side


def kind_of(place: ChangedPlace, values: Feeds, facts: Facts) -> Hashable:
    """Equal for places that differ only in their names, in the elements of their weights and in their data."""
    inputs = tuple((_outline(feed), describe_type(facts.types.get(name))) for name, feed in values.items())
    return inputs, _without_names(place.old, list(values)), _without_names(place.new, list(values))


def _outline(feed: Feed) -> Hashable:
    is_setting = feed.shape is not None and math.prod(feed.shape) <= LONGEST_SHAPE and len(feed.shape) <= 1
    return feed.digest if is_setting else (feed.dtype, feed.shape)


def _without_names(side: Side, inputs: list[str]) -> bytes:
    model, names = side.as_model({}), {name: str(number) for number, name in enumerate(inputs)}
    rename_values(model.graph, lambda name: names.setdefault(name, str(len(names))))
    for node in model.graph.node:
        node.name = ""
    for tensor in tensors_in(model):
        if math.prod(tensor.dims) > LONGEST_SHAPE:
            tensor.CopyFrom(TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims))
    return model.SerializeToString(deterministic=True)
