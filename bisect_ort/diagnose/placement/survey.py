"""Finds where a whole model runs: the nodes that are left to the CPU provider, why, and what they cost."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from bisect_ort.diagnose.placement.node_groups import NodeGroup, Sampler
from bisect_ort.diagnose.placement.reasons import Reason, find_reason, reason_in_the_neighbours
from bisect_ort.facts.covered import InputSet
from bisect_ort.facts.fault import Fault
from bisect_ort.facts.subject import Subject
from bisect_ort.facts.where_it_runs import LeftToCpu, Placement, Stretch
from bisect_ort.graph.case import Case, Feeds
from bisect_ort.graph.flatten import Place
from bisect_ort.graph.placement import Placed, operator_nodes
from bisect_ort.runtime.ort_log import COPIES, LogFacts, type_and_name
from bisect_ort.runtime.target import Target
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.runner import Trial

_log = logging.getLogger(__name__)

Timings = Mapping[str, Sequence[float]]  # as in `Observation`
_ALL_COPIES = ""


@dataclass(frozen=True)
class Explained:
    """Nodes that are left to the CPU provider, with the reason."""

    group: NodeGroup
    reason: Reason


def explain(harness: Harness, placed: Placed, runs: Sequence[Feeds], target: Target) -> list[Explained]:
    """Sorts the nodes that are left into groups, and finds the reason for each."""
    groups = Sampler(harness, placed, runs, target.keeping_names()).groups() if placed.left else []
    explained = []
    for group in groups:
        explained.append(Explained(group, reason := _reason_for(harness, group, target)))
        _log.info("Left to the CPU provider, %d %s: %s", len(group.left), group.op_type, reason.text)
    return explained


def _reason_for(harness: Harness, group: NodeGroup, target: Target) -> Reason:
    if harness.budget.is_spent:
        return _cut_short(group.op_type)
    if group.needs_neighbours:
        return reason_in_the_neighbours(target, group.op_type)
    if group.sample:
        return find_reason(harness, target, group.sample, group.op_type)
    if group.is_made:
        return Reason("optimizer", f"An optimizer makes a {group.op_type}, which {target.facts.title} leaves.")
    return Reason("unknown", f"{target.facts.title} leaves {group.op_type}, and such a node could not be tried alone.")


def survey_despite(harness: Harness, subject: Subject, inputs: InputSet, faults: Sequence[Fault]) -> Placement | None:
    """Surveys the user's model, unless that would meet one of its faults again: in a session, or on the reference."""
    own = [fault for fault in faults if fault.subject.is_users_own]
    if not harness.trials.can_tell_placement(subject.target):
        return None
    if any(each.failure.stage == "create" or (each.oracle.is_costly and each.reference_failure) for each in own):
        return None
    harness.progress.begin("placement")
    return survey(harness, subject, inputs.runs, may_run=all(fault.failure.kind == "mismatch" for fault in own))


def survey(harness: Harness, subject: Subject, runs: Sequence[Feeds], *, may_run: bool) -> Placement | None:
    """Returns the placement of a model, or None if there is no choice of providers or it makes no session.

    That takes one session, which a run has made already, and a second if an optimizer has renamed a node that is left.
    The nodes are timed only if the model `may_run`. Past a limit they are still listed, without their reasons.
    """
    target = subject.target
    with harness.budget.suspended():
        as_run = harness.placement.of_nodes(subject.untouched, target)
        if not as_run.logged.node_counts:
            return None
        is_named = all(left.node for left in as_run.left) and not (as_run.left and target.facts.compiles_graphs)
        placed = as_run if is_named else harness.placement.of_nodes(subject.untouched, target.keeping_names())
        explained = _unexplained(placed) if harness.budget.is_spent else explain(harness, placed, runs, target)
        is_worth_timing = may_run and explained and not harness.budget.is_spent
        timings = _timings(harness, placed.case.with_runs(runs[-1:]), target) if is_worth_timing else {}
    rows = _grouped(subject, placed, explained, timings)
    stretches = _stretches(placed, explained)
    taken = [] if as_run.logged.is_all_on_cpu else [each for each in stretches if not each.left_operators]
    return Placement(
        on_provider=sum(each.nodes for each in taken),
        shape_arithmetic=len(placed.shape_arithmetic),
        copies=as_run.logged.copies,
        partitions=_partitions(as_run.logged, target.provider) if target.facts.compiles_graphs else None,
        left_to_cpu=sorted(rows, key=lambda row: -_cost(row, timings)),
        stretches=stretches,
    )


def _partitions(logged: LogFacts, provider: str) -> int:
    """Counts the pieces that a compiling provider has made. The log lists each as a node, and each copy too."""
    copies = sum(type_and_name(node)[0] in COPIES for node in logged.nodes.get(provider, ()))
    return logged.node_counts.get(provider, 0) - copies


def _timings(harness: Harness, case: Case, target: Target) -> Timings:
    if not harness.trials.can.profile:
        return {}
    return harness.trials.observe(case, Trial(target.keeping_names(), harness.rules.full_seconds, profile=True)).timings


def _unexplained(placed: Placed) -> list[Explained]:
    """Groups the nodes that are left by their operator alone, which takes no trial."""
    explained = []
    for op_type in dict.fromkeys(left.op_type for left in placed.left):
        same = [left for left in placed.left if left.op_type == op_type]
        group = NodeGroup(op_type, same, [left.node for left in same if left.node], None)
        explained.append(Explained(group, _cut_short(op_type)))
    return explained


def _cut_short(op_type: str) -> Reason:
    return Reason("unknown", f"A limit ended the search for why {op_type} is left.")


def _grouped(subject: Subject, placed: Placed, explained: Sequence[Explained], timings: Timings) -> list[LeftToCpu]:
    """Returns the rows of the report. Groups with the same operator and the same aspect share one."""
    by_reason: dict[tuple[str, str], list[Explained]] = {}
    for each in explained:
        by_reason.setdefault((each.group.op_type, each.reason.aspect), []).append(each)
    rows, copied = [], _bytes_copied(placed, timings)
    for (op_type, aspect), same in by_reason.items():
        places = [place for each in same for place in _places_of(subject, each.group)]
        row = LeftToCpu(op_type, places, aspect, " ".join(dict.fromkeys(each.reason.text for each in same[:3])))
        if names := [left.name for each in same for left in each.group.left if left.name in timings]:
            seconds, in_all = sum(timings[name][0] for name in names), sum(copied[name] for name in names)
            row = replace(row, seconds=seconds, bytes_copied=in_all)
        rows.append(row)
    return rows


def _places_of(subject: Subject, group: NodeGroup) -> list[Place]:
    own = list(map(subject.origins.place_of, group.nodes))
    return own or [Place(left.name, left.op_type, "") for left in group.left]


def _bytes_copied(placed: Placed, timings: Timings) -> dict[str, int]:
    """Returns the bytes that each timed node takes from the provider and gives back to it."""
    on_cpu = placed.shape_arithmetic | {left.node.name for left in placed.left if left.node}
    others = [node for node in operator_nodes(placed.case.model) if node.name not in on_cpu]
    from_provider = {name for node in others for name in node.output if name}
    to_provider = {name for node in others for name in node.input if name}
    copied = {}
    for left in (left for left in placed.left if left.name in timings):
        _, read, written = timings[left.name]
        is_fetched = left.node is None or not from_provider.isdisjoint(left.node.input)
        is_returned = left.node is None or not to_provider.isdisjoint(left.node.output)
        copied[left.name] = int(read * is_fetched + written * is_returned) if placed.logged.copies else 0
    return copied


def _cost(row: LeftToCpu, timings: Timings) -> float:
    """Returns the seconds that a row's nodes took, plus their share of the time that all copies took."""
    seconds, _, copied = timings.get(_ALL_COPIES, (0, 0, 0))
    return (row.seconds or 0) + (row.bytes_copied or 0) * seconds / max(copied, 1)


def _stretches(placed: Placed, explained: Sequence[Explained]) -> list[Stretch]:
    """Splits the model, in file order, into runs of nodes that are on the provider and runs that are not."""
    left = {node.name: each.group.op_type for each in explained for node in each.group.merged or each.group.nodes}
    nodes = operator_nodes(placed.case.model)
    places = [left.get(node.name) for node in nodes if node.name not in placed.shape_arithmetic]
    runs = (list(same) for _, same in itertools.groupby(places, key=bool))
    return [Stretch(len(same), list(dict.fromkeys(filter(None, same)))) for same in runs]
