"""Makes the body of an If, Loop or Scan into a case of its own, fed with the values that it really had."""

from collections.abc import Iterator

import numpy as np
from onnx import NodeProto

from bisect_ort.graph.case import Case, Feed
from bisect_ort.graph.edits import drop_unread
from bisect_ort.graph.hoist import scanned_inputs, take_branch, with_unique_names
from bisect_ort.graph.walk import Scope, graph_at, is_op, reads_of
from bisect_ort.slicing.problem import Problem
from bisect_ort.slicing.recorder import Recorded
from bisect_ort.slicing.slicer import Slicer, slicers_by_scope, slicers_for

MAX_ITERATIONS = 200


def owner_of(case: Case, scope: Scope) -> NodeProto:
    """Returns the node that holds the body at `scope`."""
    return graph_at(case.model, scope[:-1]).node[scope[-1][0]]


def unfolded_slicer(problem: Problem, case: Case, scope: Scope) -> Slicer | None:
    """Returns a slicer that can record the values inside the body at `scope`, or None if it cannot be unfolded."""
    return slicers_by_scope(case, problem.record, may_invent=problem.traits.at_creation)(scope)


def branches_taken(slicer: Slicer, position: int) -> list[int] | None:
    """Returns the number of the body that the If at `position` takes in each run, or None if that is unknown."""
    owner = slicer.index.nodes[position]
    if (values := slicer.recorder.values(owner.input[:1])) is None:
        return None
    is_then_first = next(attribute.name for attribute in owner.attribute if attribute.HasField("g")) == "then_branch"
    return [0 if bool(np.all(feed.load())) == is_then_first else 1 for feed in values[owner.input[0]]]


def with_branch_moved_out(case: Case, position: int, number: int) -> Case:
    return case.with_model(drop_unread(take_branch(with_unique_names(case.model), (), position, number)))


def body_cases(problem: Problem, case: Case, position: int) -> Iterator[Case]:
    """Yields the case with the If at `position` replaced by each branch that it takes, or each iteration of a loop."""
    owner = case.model.graph.node[position]
    if is_op(owner, "Loop", "Scan"):
        yield from iterations(problem, case.with_model(with_unique_names(case.model)), ((position, 0),))
    elif is_op(owner, "If") and (taken := branches_taken(slicers_for(problem, case)[0], position)):
        for number in sorted(set(taken)):
            runs = [run for run, branch in zip(case.runs, taken, strict=True) if branch == number]
            yield with_branch_moved_out(case.with_runs(runs), position, number)


def iterations(problem: Problem, case: Case, scope: Scope) -> Iterator[Case]:
    """Yields a case for each iteration of a loop: its body alone, fed with the state that it really had."""
    owner, body = owner_of(case, scope), graph_at(case.model, scope)
    if (slicer := unfolded_slicer(problem, case, scope)) is None:
        return
    index, inputs, outputs = slicer.index, [v.name for v in body.input], [v.name for v in body.output]
    own = {name for node in body.node for name in node.output}
    needed = index.ancestors([*own, *(name for node in body.node for name in reads_of(node))], inputs.__contains__)
    iteration = slicer.build(needed, [name for name in dict.fromkeys(outputs) if name in own])
    scanned = scanned_inputs(owner) if is_op(owner, "Scan") else []
    limits = [name for name, _, _ in scanned] or [name for name in owner.input[:1] if name]
    if iteration is None:
        return
    yield iteration
    if (known := slicer.recorder.values([*inputs, *limits])) is None:
        return
    carried = inputs[: len(inputs) - len(scanned)] if scanned else inputs[1:]
    for number in range(1, MAX_ITERATIONS):
        if (results := problem.record(iteration)) is None:
            return
        after = known | {name: [run[name] for run in results] for name in results[0]}
        known |= {name: after[output] for name, output in zip(carried, outputs, strict=False) if output in after}
        if (counted := _advance(known, owner, inputs, number)) is None:
            return
        known |= counted
        yield (iteration := iteration.with_model(iteration.model, {name: known[name] for name in inputs}))


def _advance(known: Recorded, owner: NodeProto, inputs: list[str], number: int) -> Recorded | None:
    """Returns the body's inputs that depend on the iteration's number, or None if the loop has ended."""
    arrays = {
        name: [np.asarray(feed.load()) for feed in known.get(name, ())] for name in (*owner.input[:1], *inputs[1:2])
    }
    if is_op(owner, "Loop"):
        goes_on = all(np.all(number < trips) for trips in arrays[owner.input[0]]) and np.all(arrays[inputs[1]])
        return {inputs[0]: [Feed.of(np.array(number, np.int64))] * len(known[inputs[0]])} if goes_on else None
    scanned, elements = scanned_inputs(owner), Recorded()
    for element, (name, axis, backwards) in zip(inputs[-len(scanned) :], scanned, strict=True):
        wholes = [np.asarray(feed.load()) for feed in known[name]]
        if any(number >= whole.shape[axis] for whole in wholes):
            return None
        elements[element] = [Feed.of(np.asarray(w.take(-1 - number if backwards else number, axis))) for w in wholes]
    return elements
