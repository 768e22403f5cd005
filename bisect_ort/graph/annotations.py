"""Removes annotations, which describe a model without changing what it computes: metadata, doc strings, the producer.

They can be private. PyTorch's exporter puts a stack trace, with paths and lines of source, on every node.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

from google.protobuf.message import Message
from onnx import ModelProto, TensorProto

from bisect_ort.graph.case import Case
from bisect_ort.graph.walk import keep_items

MOST_KEYS_TRIED_ALONE = 8
_METADATA = "metadata_props"
_FIELDS = {
    *("doc_string", _METADATA, "denotation", "quantization_annotation", "training_info"),
    *("producer_name", "producer_version", "model_version", "configuration", "device_configurations"),
}
_EXPORTER_PREFIXES = ("pkg.", "namespace")  # how the keys of PyTorch and onnxscript start, which no runtime reads


def _annotated(message: Message) -> Iterator[tuple[Message, set[str]]]:
    """Yields the message and every message inside it, each with the names of its annotation fields."""
    names = _FIELDS.intersection(message.DESCRIPTOR.fields_by_name)
    yield message, names | {"domain"} if isinstance(message, ModelProto) else names
    for descriptor, value in message.ListFields() if not isinstance(message, TensorProto) else ():  # it would copy data
        if descriptor.message_type is not None and descriptor.name not in _FIELDS:
            for child in [value] if isinstance(value, Message) else value:
                yield from _annotated(child)


def strip_annotations(model: ModelProto, spared_keys: Collection[str] = ()) -> None:
    """Clears the annotations of `model` at every depth, except the metadata with `spared_keys`."""
    for message, names in _annotated(model):
        for name in names:
            if name == _METADATA:
                keep_items(getattr(message, name), lambda entry: entry.key in spared_keys)
            else:
                message.ClearField(name)
    model.DiscardUnknownFields()


def without_annotations(case: Case, spared_keys: Collection[str] = ()) -> Case:
    """Returns a stripped copy of the case, or the case itself if it has no annotations."""
    model = case.draft()
    strip_annotations(model, spared_keys)
    return case if model == case.model else replace(case, model=model, file=None)


def _metadata_keys(model: ModelProto) -> list[str]:
    return list(dict.fromkeys(entry.key for each, _ in _annotated(model) for entry in getattr(each, _METADATA, ())))


def annotations_in(model: ModelProto) -> list[str]:
    """Lists the annotations that a model has: its metadata keys in quotes, then the other fields that are set."""
    fields = {name for message, names in _annotated(model) for name in names - {_METADATA} if getattr(message, name)}
    return [*map(repr, _metadata_keys(model)), *sorted(fields)]


def with_more_and_more_annotations(case: Case) -> Iterator[Case]:
    """Yields the case with more of its annotations each time, for a failure that needs some of them.

    First it keeps one metadata key at a time, then all keys that a runtime may read, and last everything.
    """
    keys = [key for key in _metadata_keys(case.model) if not key.startswith(_EXPORTER_PREFIXES)]
    yield from (without_annotations(case, [key]) for key in keys[:MOST_KEYS_TRIED_ALONE])
    if len(keys) > 1:
        yield without_annotations(case, keys)
    yield case
