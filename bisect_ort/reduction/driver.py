"""Runs the passes, in order, until none of them makes progress."""

from bisect_ort.graph.walk import scopes_in
from bisect_ort.reduction.passes import dimensions, finishing, nodes, rewiring, subgraphs, trimming, values
from bisect_ort.slicing.problem import Problem
from bisect_ort.slicing.slicer import slicers_for
from bisect_ort.trials.verdict import Verdict

# Those that remove nodes. They run to a fixed point first, while the values are still the real ones.
STRUCTURE = (
    nodes.drop_runs,
    nodes.remove_nodes,
    trimming.drop_outputs,
    subgraphs.inline_functions,
    subgraphs.hoist_branches,
    subgraphs.hoist_iterations,
    subgraphs.unroll_loops,
    subgraphs.drop_body_outputs,
    subgraphs.reduce_bodies,
    subgraphs.drop_returned_identities,
    rewiring.bypass_nodes,
)
DATA = (
    finishing.inline_weights,
    dimensions.shrink_dimensions,
    values.replace_values,
    values.replace_texts,
)
COSMETIC = (
    trimming.drop_declarations,
    trimming.drop_optional_inputs,
    trimming.drop_attributes,
    dimensions.freeze_dimensions,
)


def remove_what_is_not_needed(problem: Problem) -> None:
    """Runs the passes that remove nodes. The nodes that stay keep their sizes and values."""
    start = None
    while start is not problem.best:
        start = problem.best
        for run_pass in STRUCTURE:
            run_pass(problem)


def simplify(problem: Problem) -> None:
    """Runs all passes. Each accepted edit is one more failure, so cosmetic ones are left out when that is costly."""
    later = DATA if problem.traits.is_costly else DATA + COSMETIC
    start = None
    while start is not problem.best:
        remove_what_is_not_needed(problem)
        start = problem.best
        for run_pass in later:
            run_pass(problem)
    values.blank_elements(problem)
    finishing.declare_outputs(problem)
    while start is not problem.best:  # 1-minimal is said of the final values, so it is tested on them
        start = problem.best
        nodes.remove_nodes(problem)
        subgraphs.reduce_bodies(problem)


def is_one_minimal(problem: Problem) -> bool:
    """Whether the best case was really tried without each of its nodes, and lost the failure every time.

    The passes have run these trials, so they cost nothing. But the passes go on when a cut cannot be made.
    """
    case = problem.best
    if case.model.functions:
        return False
    for scope, _ in scopes_in(case.model.graph):
        builder = subgraphs.body_slicer(problem, scope) if scope else slicers_for(problem, case)[0]
        if builder is None:
            return False
        operators = builder.index.operators
        for position in operators if scope or len(operators) > 1 else ():
            without = builder.build([other for other in operators if other != position])
            if without is None or (without.node_count < case.node_count and problem.probe(without) is Verdict.SAME):
                return False
    return True
