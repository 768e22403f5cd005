"""Passes that remove nodes and runs."""

from dataclasses import replace

from bisect_ort.slicing.problem import Problem
from bisect_ort.slicing.sequences import minimize
from bisect_ort.slicing.slicer import Slicer, slicers_for
from bisect_ort.trials.verdict import Verdict


def drop_runs(problem: Problem) -> None:
    """Removes the runs that the failure does not need."""
    case = problem.best
    minimize(case.runs, lambda kept: problem.consider(case.with_runs(kept)), allow_empty=False)


def remove_nodes(problem: Problem) -> None:
    """Removes nodes by delta debugging, with each way of cutting in turn until one makes progress.

    This is worth repeating after other passes, which open new cuts: a dropped output frees its producer, for example.
    """
    start = problem.best
    slicers = slicers_for(problem, start)
    for slicer in [
        slicers[0],
        replace(slicers[0], expose=False),
        *slicers[1:],
        replace(slicers[0], feeds_nothing=True),
    ]:
        if problem.best is start:
            _remove_with(problem, slicer)


def _remove_with(problem: Problem, slicer: Slicer) -> None:
    minimize(
        slicer.index.operators,
        lambda kept: problem.probe(slicer.build(kept)) is Verdict.SAME,
        allow_empty=False,
        expect=lambda upcoming: problem.expect(slicer.build_if_ready(upcoming)),
    )
