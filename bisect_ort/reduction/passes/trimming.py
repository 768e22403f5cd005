"""Passes that drop the outputs, optional inputs, attributes, opsets and metadata that the failure does not need."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

from onnx import ModelProto, defs

from bisect_ort.graph.annotations import strip_annotations
from bisect_ort.graph.case import Case
from bisect_ort.graph.edits import drop_unread
from bisect_ort.graph.opsets import schema_of
from bisect_ort.graph.validity import contradictions
from bisect_ort.graph.walk import all_nodes, graphs_in, is_constant, keep_items, nodes_in
from bisect_ort.slicing.problem import Problem
from bisect_ort.slicing.sequences import minimize
from bisect_ort.trials.verdict import Verdict

T = TypeVar("T", bound=Hashable)


def _drop_some(
    problem: Problem, items: Sequence[T], drop: Callable[[ModelProto, T], None], *, may_resize: bool = False
) -> None:
    """Applies `drop` to as many of `items` as the failure allows, by delta debugging.

    `may_resize` says that this can change the shapes of outputs, so that their declarations must be checked.
    """
    case = problem.best

    def accept(kept: list[T]) -> bool:
        model = case.draft()
        for item in itertools.filterfalse(set(kept).__contains__, items):
            drop(model, item)
        candidate = case.with_model(drop_unread(model))
        if not model.graph.output or (may_resize and _breaks_a_declaration(problem, candidate)):
            return False
        return problem.consider(candidate)

    minimize(items, accept)


def _breaks_a_declaration(problem: Problem, candidate: Case) -> bool:
    """Whether `candidate` computes a value that contradicts its declared type, where the best case does not.

    That is a fault of its own, and can give the very error that is being reduced. ONNX cannot see it where a size
    depends on values, so the reference is run.
    """
    if problem.traits.is_costly or problem.traits.at_creation:
        return False
    false = contradictions(candidate, problem.record).keys()
    return bool(false and false - contradictions(problem.best, problem.record).keys())


def drop_outputs(problem: Problem) -> None:
    """Removes outputs. An extra one can block a fusion or hide a wrong value, so not every one can go."""
    names = [value.name for value in problem.best.model.graph.output]
    _drop_some(problem, names[::-1], lambda model, name: keep_items(model.graph.output, lambda v: v.name != name))


def drop_optional_inputs(problem: Problem) -> None:
    """Removes optional inputs of nodes. A Loop keeps its own, since it might never end without them."""
    model, optional = problem.best.model, defs.OpSchema.FormalParameterOption.Optional
    slots = [
        (number, slot)
        for number, node in enumerate(nodes_in(model.graph))
        if not problem.traits.is_blind and node.op_type != "Loop" and (schema := schema_of(node, model))
        for slot, (name, parameter) in enumerate(zip(node.input, schema.inputs, strict=False))
        if name and parameter.option == optional
    ]

    def drop(model: ModelProto, place: tuple[int, int]) -> None:
        inputs = list(nodes_in(model.graph))[place[0]].input
        inputs[place[1]] = ""
        while inputs and not inputs[-1]:
            del inputs[-1]

    _drop_some(problem, slots, drop, may_resize=True)


def drop_attributes(problem: Problem) -> None:
    """Removes the attributes that ONNX calls optional. A node without a required one would be a new fault."""
    model = problem.best.model
    attributes = [
        (number, attribute.name)
        for number, node in enumerate(nodes_in(model.graph))
        if not problem.traits.is_blind and not is_constant(node) and (schema := schema_of(node, model))
        for attribute in node.attribute
        if attribute.name in schema.attributes and not schema.attributes[attribute.name].required
    ]

    def drop(model: ModelProto, place: tuple[int, str]) -> None:
        keep_items(list(nodes_in(model.graph))[place[0]].attribute, lambda attribute: attribute.name != place[1])

    case = problem.best

    def passes_without(*places: tuple[int, str]) -> bool:
        edited = case.draft()
        for place in places:
            drop(edited, place)
        return problem.judge(case.with_model(edited)) is Verdict.PASS

    # Without a message, an attribute's default may trigger another bug that takes over unseen. So if the fault needs
    # some attribute, another may go only if the model then still passes without the needed one.
    needed = (
        []
        if problem.traits.message or not attributes[1:]
        else list(itertools.islice(filter(passes_without, attributes), 1))
    )
    harmless = [each for each in attributes if not needed or (each not in needed and passes_without(each, *needed))]
    _drop_some(problem, harmless, drop, may_resize=True)


def _drop_value_info(model: ModelProto) -> None:
    for graph in graphs_in(model.graph):
        del graph.value_info[:]


def _drop_unused_opsets(model: ModelProto) -> None:
    domains = {"", "ai.onnx", *(node.domain for node in all_nodes(model))}
    keep_items(model.opset_import, lambda opset: opset.domain in domains)


def drop_declarations(problem: Problem) -> None:
    """Removes annotations, unused opsets and the declared types of inner values."""
    _drop_some(problem, [strip_annotations, _drop_unused_opsets, _drop_value_info], lambda model, drop: drop(model))
