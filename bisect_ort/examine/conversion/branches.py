"""Opens a model that lies in the branches of one If, as a merged decoder does, and closes it again."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto

from bisect_ort.examine.conversion.interface import aligned
from bisect_ort.graph.case import Case
from bisect_ort.graph.edits import drop_dead_nodes
from bisect_ort.graph.walk import copy_of, defined_in, is_op, keep_items, reads_of, replace_items
from bisect_ort.slicing.recorder import Recorder
from bisect_ort.trials.harness import Harness


@dataclass(frozen=True)
class Part:
    """What is compared of the two models: all of them, or one branch with the runs that take it."""

    converted: Case
    original: Case
    branch: str | None = None
    outer_values: frozenset[str] = frozenset()  # computed outside the branch, so not for it to replace


def parts_of(harness: Harness, converted: Case, original: Case) -> list[Part]:
    """Returns what to compare of two flattened models: the wholes, or each branch of their final If that is taken."""
    ours, theirs = (_final_if(case.model) for case in (converted, original))
    conditions = (
        Recorder(original, harness.reference.record, is_for_values_only=True).values(theirs.input[:1])
        if ours and theirs
        else None
    )
    if not (ours and theirs and conditions):
        return [Part(converted, original)]
    taken = ["then_branch" if np.all(feed.load()) else "else_branch" for feed in conditions[theirs.input[0]]]
    outer = frozenset(name for node in converted.model.graph.node[:-1] for name in node.output)
    parts, returned = [], [value.name for value in converted.model.graph.output]
    for branch in dict.fromkeys(taken):
        runs = [run for run, own in zip(converted.runs, taken, strict=True) if own == branch]
        opened, case = _opened(converted.model, branch, returned), converted.with_runs(runs)
        other = aligned(_opened(original.model, branch, returned), opened)
        parts.append(Part(case.with_model(opened), case.with_model(other), branch, outer))
    return parts


def _final_if(model: ModelProto) -> NodeProto | None:
    last = model.graph.node[-1] if model.graph.node else None
    return (
        last
        if last and is_op(last, "If") and set(last.output) == {value.name for value in model.graph.output}
        else None
    )


def _body(model: ModelProto, branch: str) -> GraphProto:
    return next(attribute.g for attribute in model.graph.node[-1].attribute if attribute.name == branch)


def _opened(whole: ModelProto, branch: str, returned: list[str]) -> ModelProto:
    """Returns the model with one branch in place of its final If."""
    model, body, results = copy_of(whole), _body(whole, branch), list(whole.graph.node[-1].output)
    del model.graph.node[-1]
    for field in ("node", "initializer", "sparse_initializer", "value_info"):
        getattr(model.graph, field).extend(getattr(body, field))
    replace_items(model.graph.output, (body.output[results.index(name)] for name in returned))
    return model


def closed(whole: Case, opened: Mapping[str, Case]) -> Case:
    """Returns `whole` with these branches in place of its own.

    Their weights go to the main graph, for both to share.
    """
    model = whole.draft()
    graph, outer = model.graph, defined_in(model.graph)
    for branch, case in opened.items():
        body, source = _body(model, branch), case.model.graph
        nodes = [node for node in source.node if outer.isdisjoint(node.output)]
        given = {name for node in nodes for name in node.output}
        replace_items(body.node, nodes)
        replace_items(body.value_info, (value for value in source.value_info if value.name in given))
        body.ClearField("initializer")
        stored = defined_in(graph)
        graph.initializer.extend(tensor for tensor in source.initializer if tensor.name not in stored)
        model.opset_import.extend(each for each in case.model.opset_import if each not in model.opset_import)
    drop_dead_nodes(graph)
    read = {name for node in graph.node for name in reads_of(node)} | {value.name for value in graph.input}
    keep_items(graph.initializer, lambda tensor: tensor.name in read)
    defined = defined_in(graph)
    keep_items(graph.value_info, lambda value: value.name in defined)
    return whole.with_model(model)
