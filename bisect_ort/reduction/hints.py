"""Tries the nodes that match a known fault, before a search from nothing. A trial decides, and not the match."""

import itertools
import logging

from bisect_ort.facts.fault import Fault
from bisect_ort.graph.flatten import place_of
from bisect_ort.known.matching import hints_for
from bisect_ort.slicing.problem import Problem
from bisect_ort.slicing.slicer import Slicer
from bisect_ort.trials.verdict import Verdict

log = logging.getLogger(__name__)

MOST_TRIALS, MOST_FOR_ONE_FORM = 8, 2
MOST_NODES_TO_CUT, MOST_BYTES_TO_CUT = 128, 4 * 1024**2  # up to these, two more trials of the model are not noticed


def at_a_known_fault(problem: Problem, slicer: Slicer, fault: Fault) -> list[int] | None:
    """Returns the positions of nodes that match a known fault and fail as the model does, or None if there are none.

    Where each failure is costly, only sure matches are tried: any other could reset the GPU for nothing.
    """
    hints, producers = hints_for(fault.subject.known_faults, slicer.recorder.case, fault.failure), slicer.index.producer
    usable = (
        hint
        for hint in hints
        if (hint.match.is_sure or not fault.oracle.is_costly)
        and all(place_of(node).output in producers for node in hint.match.nodes)
    )
    by_form = itertools.groupby(usable, key=lambda hint: hint.match.form)
    chosen = (hint for _, alike in by_form for hint in itertools.islice(alike, MOST_FOR_ONE_FORM))
    for hint in itertools.islice(chosen, MOST_TRIALS):
        positions = sorted(producers[place_of(node).output] for node in hint.match.nodes)
        log.info("Trying %s, which matches the known fault %s.", place_of(hint.match.nodes[-1]), hint.fault.name)
        if problem.probe(slicer.build(positions)) is Verdict.SAME:
            return positions
    return None


def starts_to_fail_at(problem: Problem, slicer: Slicer, position: int) -> bool:
    """Whether a small model fails when it is cut just after a node, and not just before. A large one is not tried."""
    whole, nodes = slicer.recorder.case, slicer.index.prefix_order
    is_small = whole.node_count <= MOST_NODES_TO_CUT and whole.data_bytes <= MOST_BYTES_TO_CUT
    if problem.traits.is_costly or not is_small or position not in nodes:
        return False

    def fails(length: int) -> bool:
        prefix = slicer.build(nodes[:length]) if length else None
        return prefix is not None and problem.judge(prefix) is Verdict.SAME

    return not fails(nodes.index(position)) and fails(nodes.index(position) + 1)
