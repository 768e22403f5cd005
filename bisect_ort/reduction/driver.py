"""Runs the passes, in order, until none of them makes progress."""

from bisect_ort.reduction.passes import dimensions, finishing, nodes, rewiring, subgraphs, trimming, values
from bisect_ort.reduction.problem import Problem

# Those that remove nodes. They run to a fixed point first, while the values are still the real ones.
STRUCTURE = (
    nodes.drop_runs,
    nodes.remove_nodes,
    trimming.drop_outputs,
    subgraphs.inline_functions,
    subgraphs.hoist_branches,
    subgraphs.hoist_iterations,
    subgraphs.drop_body_outputs,
    subgraphs.reduce_bodies,
    rewiring.bypass_nodes,
)
DATA = (
    finishing.inline_weights,
    dimensions.shrink_dimensions,
    values.replace_values,
)
COSMETIC = (
    trimming.drop_declarations,
    trimming.drop_optional_inputs,
    trimming.drop_attributes,
    dimensions.freeze_dimensions,
)


def simplify(problem: Problem) -> None:
    """Each accepted edit reproduces the failure, so the cosmetic ones are left out when that is expensive."""
    later = DATA if problem.traits.is_costly else DATA + COSMETIC
    start = None
    while start is not problem.best:
        start = problem.best
        for run_pass in STRUCTURE:
            run_pass(problem)
        if start is problem.best:
            for run_pass in later:
                run_pass(problem)
    values.blank_elements(problem)
    finishing.declare_outputs(problem)
    while start is not problem.best:  # 1-minimal is said of the final values, so it is tested on them
        start = problem.best
        nodes.remove_nodes(problem)
