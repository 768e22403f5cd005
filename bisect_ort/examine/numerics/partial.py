"""Finds the part of a model that can be compared when the reference cannot run all of it."""

from dataclasses import dataclass, replace
from functools import partial

from onnx import NodeProto

from bisect_ort.graph.case import Case
from bisect_ort.graph.flatten import flattened
from bisect_ort.graph.walk import is_op
from bisect_ort.runtime.target import Target
from bisect_ort.slicing.bodies import branches_taken, with_branch_moved_out
from bisect_ort.slicing.recorder import Recorder
from bisect_ort.slicing.sequences import shortest_failing_prefix
from bisect_ort.slicing.slicer import Slicer
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.known_good import with_versions_of
from bisect_ort.trials.verdict import Verdict


@dataclass(frozen=True)
class Part:
    """A model without the nodes that the reference cannot run. Their readers get the values that the target gave."""

    case: Case | None  # None if nothing is left
    left_out: list[NodeProto]


def comparable_part(harness: Harness, whole: Case, target: Target) -> Part:
    """Returns a model that runs on the target, without the nodes that the reference cannot run.

    Only the reference is searched, which costs no trial on the target.
    """
    case = replace(whole, file=None).with_model(flattened(whole.model).model)
    if not harness.reference.observe(with_versions_of(case)).ran_through:  # then it can run no slice at all
        return Part(None, [])
    on_target = partial(harness.trials.record, target=target, seconds=harness.rules.full_seconds)
    while True:
        slicer = Slicer(Recorder(case, on_target), may_invent=False)
        failing = _failing_on_reference(harness, slicer)
        if (opened := _with_an_if_opened(slicer, failing)) is None:
            break
        case = opened
    kept = [position for position in slicer.index.operators if position not in failing]
    return Part(slicer.build(kept) if failing else None, [slicer.index.nodes[position] for position in sorted(failing)])


def _failing_on_reference(harness: Harness, slicer: Slicer) -> set[int]:
    """Returns the positions of the nodes that the reference cannot run."""

    def verdict_on(nodes: list[int]) -> Verdict:
        harness.budget.require()
        case = slicer.build(nodes)
        return Verdict.PASS if case and harness.reference.observe(case).ran_through else Verdict.SAME

    index, kept, failing = slicer.index, slicer.index.operators, set[int]()
    while kept and verdict_on(kept) is Verdict.SAME:
        length = shortest_failing_prefix(len(kept), lambda size: verdict_on(kept[:size]))  # noqa: B023
        failing.add(kept[length - 1])
        # What the reference lacks in one layer, it probably lacks in each.
        alike = [
            other for other in kept[length:] if index.nodes[other].op_type == index.nodes[kept[length - 1]].op_type
        ]
        failing.update(other for other in alike if verdict_on([other]) is Verdict.SAME)
        kept = [position for position in kept if position not in failing]
    return failing


def _with_an_if_opened(slicer: Slicer, failing: set[int]) -> Case | None:
    """Replaces a failing If with the branch that every run takes.

    Leaving out a merged decoder's would leave nothing.
    """
    for position in sorted(failing):
        taken = branches_taken(slicer, position) if is_op(slicer.index.nodes[position], "If") else None
        if taken and len(set(taken)) == 1:
            return with_branch_moved_out(slicer.recorder.case, position, taken[0])
    return None
