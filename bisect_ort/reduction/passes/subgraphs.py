"""Gets rid of control flow where the failure survives that, and reduces inside it where it does not."""

from collections.abc import Iterator

import numpy as np
import onnx.inliner
from onnx import NodeProto

from bisect_ort.graph.case import Case, Feed
from bisect_ort.graph.edits import drop_unread
from bisect_ort.graph.hoist import scanned_inputs, take_branch, unfolded, with_unique_names
from bisect_ort.graph.walk import Scope, bodies_of, graph_at, is_op, reads_of, scopes_in
from bisect_ort.reduction.body_slicer import BodySlicer
from bisect_ort.reduction.problem import Problem
from bisect_ort.reduction.recorder import Recorded
from bisect_ort.reduction.search import LOCAL, close_in, find_anchor
from bisect_ort.reduction.sequences import minimize
from bisect_ort.reduction.slicer import Slicer, slicers_for
from bisect_ort.trials.verdict import Verdict

MAX_ITERATIONS = 200


def _search_again(problem: Problem) -> None:
    """What came out of a body may be most of the model."""
    if len(problem.best.model.graph.node) > LOCAL:
        slicers = slicers_for(problem, problem.best)
        close_in(problem, slicers, find_anchor(problem, slicers[0]))


def inline_functions(problem: Problem) -> None:
    case = problem.best
    if not case.model.functions or not problem.traits.may_infer:
        return
    try:
        model = onnx.inliner.inline_local_functions(case.model)
    except Exception:  # ONNX raises several unrelated classes for a model that ORT may still load
        return
    # A function that is called twice makes the model grow, until the search has been through it.
    if not model.functions and problem.consider_any(case.with_model(model)):
        _search_again(problem)


def _body_scopes(case: Case) -> list[Scope]:
    return [scope for scope, _ in scopes_in(case.model.graph) if scope]


def _owner_of(case: Case, scope: Scope) -> NodeProto:
    return graph_at(case.model, scope[:-1]).node[scope[-1][0]]


def hoist_branches(problem: Problem) -> None:
    """When nothing would expose a look-alike, a branch that was never taken must not get to run."""
    for scope in _body_scopes(case := problem.best):
        if is_op(_owner_of(case, scope), "If") and (not problem.traits.is_blind or _is_taken(problem, scope)):
            model = take_branch(with_unique_names(case.model), scope[:-1], *scope[-1])
            if problem.consider(case.with_model(drop_unread(model))):
                _search_again(problem)
                return


def _is_taken(problem: Problem, scope: Scope) -> bool:
    owner = _owner_of(problem.best, scope)
    values = None if len(scope) > 1 else slicers_for(problem, problem.best)[0].recorder.values(owner.input[:1])
    is_then = [a.name for a in owner.attribute if a.HasField("g")][scope[0][1]] == "then_branch"
    return bool(values) and all(np.all(feed.load()) == is_then for feed in (values or {})[owner.input[0]])


def _unfolded_slicer(problem: Problem, case: Case, scope: Scope) -> Slicer | None:
    model = unfolded(case.model, scope)
    return None if model is None else slicers_for(problem, case.with_model(model))[0]


def hoist_iterations(problem: Problem) -> None:
    for scope in _body_scopes(case := problem.best):
        if len(scope) == 1 and is_op(_owner_of(case, scope), "Loop", "Scan"):
            for iteration in _iterations(problem, case.with_model(with_unique_names(case.model)), scope):
                verdict = problem.probe(iteration)
                if problem.best is not case:
                    _search_again(problem)
                    return
                if verdict is not Verdict.PASS or problem.traits.at_creation:
                    break


def _iterations(problem: Problem, case: Case, scope: Scope) -> Iterator[Case]:
    """The body alone, fed with the state that each iteration really had."""
    owner, body = _owner_of(case, scope), graph_at(case.model, scope)
    if (slicer := _unfolded_slicer(problem, case, scope)) is None:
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
    """The inputs that depend on the iteration's number, or None if the loop has ended."""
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


def drop_body_outputs(problem: Problem) -> None:
    """An If's results that nothing reads."""
    model = problem.best.draft()
    for _, graph in scopes_in(model.graph):
        used = {name for node in graph.node for name in reads_of(node)} | {value.name for value in graph.output}
        for node in (node for node in graph.node if is_op(node, "If")):
            for number in reversed(range(len(node.output))):
                if node.output[number] not in used and len(node.output) > 1:
                    del node.output[number]
                    for body in bodies_of(node):
                        del body.output[number : number + 1]
    problem.consider(problem.best.with_model(drop_unread(model)))


def reduce_bodies(problem: Problem) -> None:
    done = 0
    while done < len(scopes := _body_scopes(problem.best)):
        scope, done = scopes[done], done + 1
        # Without a reference, a loop that an edit made endless would pass for the hang being hunted.
        in_loop = any(is_op(_owner_of(problem.best, scope[: n + 1]), "Loop") for n in range(len(scope)))
        if not (problem.traits.is_blind and in_loop):
            _reduce_body(problem, scope)


def _reduce_body(problem: Problem, scope: Scope) -> None:
    case = problem.best.with_model(with_unique_names(problem.best.model))
    if (values := _unfolded_slicer(problem, case, scope)) is None:
        return
    # A branch that is not taken has no real values, and needs none.
    slicer = BodySlicer(case, scope, Slicer(values.recorder, may_invent=not problem.traits.is_blind))
    nodes = slicer.index.operators
    if len(nodes) <= LOCAL:
        minimize(nodes, lambda kept: problem.probe(slicer.build(kept)) is Verdict.SAME)
    elif problem.probe(slicer.build([])) is not Verdict.SAME:
        close_in(problem, [slicer], find_anchor(problem, slicer))
