"""Finds and copies the files of precompiled models. An EPContext node names one, and cannot be loaded without it."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from onnx import AttributeProto, ModelProto, NodeProto

from bisect_ort.graph.walk import RUNTIME_DOMAIN, all_nodes


def is_context(node: NodeProto) -> bool:
    return (node.domain, node.op_type) == (RUNTIME_DOMAIN, "EPContext")


def context_names(model: ModelProto) -> Iterator[AttributeProto]:
    """Yields the attributes that hold the name of a context file."""
    for node in filter(is_context, all_nodes(model)):
        attributes = {each.name: each for each in node.attribute}
        is_embedded = "embed_mode" not in attributes or attributes["embed_mode"].i
        if not is_embedded and attributes.get("ep_cache_context", AttributeProto()).s:
            yield attributes["ep_cache_context"]


def context_files(model: ModelProto) -> list[str]:
    """Returns the names of the context files that a model needs, relative to its folder."""
    return list(dict.fromkeys(name.s.decode(errors="replace") for name in context_names(model)))


def copy_context_files(model: ModelProto, source: Path, destination: Path) -> None:
    for name in context_files(model):
        if not (destination / name).exists():
            shutil.copyfile(source / name, destination / name)
