"""Takes out what describes a model without changing what it computes: metadata, doc strings and the producer.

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
_FOR_PEOPLE = ("pkg.", "namespace")  # how the keys of PyTorch and onnxscript start, which no runtime reads


def _annotated(message: Message) -> Iterator[tuple[Message, set[str]]]:
    """The message and all that it holds, each with the names of its fields that are annotations."""
    names = _FIELDS.intersection(message.DESCRIPTOR.fields_by_name)
    yield message, names | {"domain"} if isinstance(message, ModelProto) else names
    for descriptor, value in message.ListFields() if not isinstance(message, TensorProto) else ():  # it copies weights
        if descriptor.message_type is not None and descriptor.name not in _FIELDS:
            for child in [value] if isinstance(value, Message) else value:
                yield from _annotated(child)


def strip_annotations(model: ModelProto, spared_keys: Collection[str] = ()) -> None:
    """Clears them at every depth, except the metadata with these keys."""
    for message, names in _annotated(model):
        for name in names:
            if name == _METADATA:
                keep_items(getattr(message, name), lambda entry: entry.key in spared_keys)
            else:
                message.ClearField(name)
    model.DiscardUnknownFields()


def without_annotations(case: Case, spared_keys: Collection[str] = ()) -> Case:
    """A stripped copy, or the case itself if it has no annotations, so that what is known about it still holds."""
    model = case.draft()
    strip_annotations(model, spared_keys)
    return case if model == case.model else replace(case, model=model, file=None)


def _metadata_keys(model: ModelProto) -> list[str]:
    return list(dict.fromkeys(entry.key for each, _ in _annotated(model) for entry in getattr(each, _METADATA, ())))


def annotations_in(model: ModelProto) -> list[str]:
    """The keys of the metadata in quotes, and then the names of the other fields that are set."""
    fields = {name for message, names in _annotated(model) for name in names - {_METADATA} if getattr(message, name)}
    return [*map(repr, _metadata_keys(model)), *sorted(fields)]


def with_more_and_more_annotations(case: Case) -> Iterator[Case]:
    """With the metadata of one key, then with that of all keys that a program may read, and last as it is."""
    keys = [key for key in _metadata_keys(case.model) if not key.startswith(_FOR_PEOPLE)]
    yield from (without_annotations(case, [key]) for key in keys[:MOST_KEYS_TRIED_ALONE])
    if len(keys) > 1:
        yield without_annotations(case, keys)
    yield case
