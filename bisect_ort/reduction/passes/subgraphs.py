"""Passes that remove control flow where the failure survives that, and reduce inside it where it does not."""

from bisect_ort.graph.case import Case
from bisect_ort.graph.edits import drop_unread
from bisect_ort.graph.flatten import with_functions_inlined
from bisect_ort.graph.hoist import take_branch, take_first_iteration, with_unique_names
from bisect_ort.graph.walk import (
    Scope,
    bodies_of,
    graph_at,
    graphs_in,
    is_op,
    rename_values,
    scopes_in,
    used_in,
)
from bisect_ort.slicing.bodies import branches_taken, iterations, owner_of, unfolded_slicer
from bisect_ort.slicing.body_slicer import BodySlicer
from bisect_ort.slicing.problem import Problem
from bisect_ort.slicing.search import LOCAL, search
from bisect_ort.slicing.sequences import minimize
from bisect_ort.slicing.slicer import Slicer, slicers_for
from bisect_ort.trials.verdict import Verdict


def _search_again(problem: Problem) -> None:
    """Searches the main graph again if it has become large, since a body that moved out may be most of the model."""
    if len(problem.best.model.graph.node) > LOCAL:
        search(problem, slicers_for(problem, problem.best))


def inline_functions(problem: Problem) -> None:
    """Replaces the calls of local functions by their nodes."""
    case = problem.best
    # A function that is called twice makes the model grow, until the search has been through it.
    if case.model.functions and problem.consider_any(case.with_model(with_functions_inlined(case.model)[0])):
        _search_again(problem)


def _body_scopes(case: Case) -> list[Scope]:
    return [scope for scope, _ in scopes_in(case.model.graph) if scope]


def hoist_branches(problem: Problem) -> None:
    """Replaces an If by one of its branches.

    If nothing could tell a new bug from the user's, only a branch that every run takes is tried.
    """
    for scope in _body_scopes(case := problem.best):
        if is_op(owner_of(case, scope), "If") and (not problem.traits.is_blind or _is_taken(problem, scope)):
            model = take_branch(with_unique_names(case.model), scope[:-1], *scope[-1])
            if problem.consider(case.with_model(drop_unread(model))):
                _search_again(problem)
                return


def _is_taken(problem: Problem, scope: Scope) -> bool:
    """Whether every run is known to take the branch at `scope`."""
    position, number = scope[0]
    taken = branches_taken(slicers_for(problem, problem.best)[0], position) if len(scope) == 1 else None
    return taken is not None and set(taken) == {number}


def hoist_iterations(problem: Problem) -> None:
    """Replaces the model by one iteration of a loop's body, fed with the state that it really had."""
    for scope in _body_scopes(case := problem.best):
        if len(scope) == 1 and is_op(owner_of(case, scope), "Loop", "Scan"):
            for iteration in iterations(problem, case.with_model(with_unique_names(case.model)), scope):
                verdict = problem.probe(iteration)
                if problem.best is not case:
                    _search_again(problem)
                    return
                if verdict is not Verdict.PASS or problem.traits.at_creation:
                    break


def drop_body_outputs(problem: Problem) -> None:
    """Removes the outputs of each If that nothing reads."""
    model = problem.best.draft()
    for graph in graphs_in(model.graph):
        used = used_in(graph)
        for node in (node for node in graph.node if is_op(node, "If")):
            for number in reversed(range(len(node.output))):
                if node.output[number] not in used and len(node.output) > 1:
                    del node.output[number]
                    for body in bodies_of(node):
                        del body.output[number : number + 1]
    problem.consider(problem.best.with_model(drop_unread(model)))


def unroll_loops(problem: Problem) -> None:
    """Replaces a loop by its first iteration, for a failure that needs nodes both inside and outside it."""
    case = problem.best
    for scope in [] if problem.traits.is_blind else _body_scopes(case):
        if is_op(owner_of(case, scope), "Loop", "Scan"):
            model = take_first_iteration(with_unique_names(case.model), scope[:-1], scope[-1][0])
            if model and problem.consider_any(case.with_model(drop_unread(model))):
                _search_again(problem)
                return


def drop_returned_identities(problem: Problem) -> None:
    """Removes an Identity that only passes a value on to its body's output."""
    for scope in _body_scopes(problem.best):
        for position in reversed(range(len(graph_at(problem.best.model, scope).node))):
            model = problem.best.draft()
            body = graph_at(model, scope)
            node, returned = body.node[position], [value.name for value in body.output]
            if is_op(node, "Identity") and node.output[0] in returned and node.input[0] not in returned:
                renamed = {node.output[0]: node.input[0]}
                del body.node[position]
                rename_values(body, lambda name: renamed.get(name, name))  # noqa: B023
                if problem.consider(problem.best.with_model(model)):
                    return  # the positions of the other bodies have moved


def reduce_bodies(problem: Problem) -> None:
    """Removes nodes inside each body, which stays in its place."""
    done = 0
    while done < len(scopes := _body_scopes(problem.best)):
        if slicer := body_slicer(problem, scopes[done]):
            _reduce_body(problem, slicer)
        done += 1


def body_slicer(problem: Problem, scope: Scope) -> BodySlicer | None:
    """Returns a slicer for the body at `scope`, or None if that body cannot be cut safely."""
    # Without a reference, a loop that an edit made endless would pass for the hang being hunted.
    in_loop = any(is_op(owner_of(problem.best, scope[: n + 1]), "Loop") for n in range(len(scope)))
    if problem.traits.is_blind and in_loop:
        return None
    case = problem.best.with_model(with_unique_names(problem.best.model))
    if (values := unfolded_slicer(problem, case, scope)) is None:
        return None
    # A branch that is not taken has no real values, and needs none.
    return BodySlicer(case, scope, Slicer(values.recorder, may_invent=not problem.traits.is_blind))


def _reduce_body(problem: Problem, slicer: BodySlicer) -> None:
    nodes = slicer.index.operators
    if len(nodes) <= LOCAL:
        minimize(nodes, lambda kept: problem.probe(slicer.build(kept)) is Verdict.SAME)
    elif problem.probe(slicer.build([])) is not Verdict.SAME:
        search(problem, [slicer])
