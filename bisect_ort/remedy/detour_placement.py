"""Reads from a session where the nodes of a CPU detour really run."""

from collections import Counter
from collections.abc import Sequence

from bisect_ort.facts.fix import Change, Detour
from bisect_ort.facts.subject import Subject
from bisect_ort.graph.case import Case
from bisect_ort.graph.flatten import Place
from bisect_ort.graph.walk import is_constant, nodes_in, reads_of
from bisect_ort.remedy.detour import CARRIER_OF
from bisect_ort.runtime.ort_log import LogFacts, type_and_name
from bisect_ort.runtime.providers import CPU
from bisect_ort.runtime.target import Target
from bisect_ort.trials.harness import Harness


def placement_by_name(harness: Harness, case: Case, target: Target) -> LogFacts:
    return harness.placement.logged(case, target.keeping_names())


def are_on_the_cpu(places: Sequence[Place], logged: LogFacts) -> bool:
    """Whether the log has these nodes on the CPU provider. Those of a function get new names, so they are counted."""
    if logged.is_all_on_cpu:
        return True
    operators = Counter(type_and_name(node)[0] for node in logged.nodes.get(CPU, ()))
    named = {place.name for place in places if place.name and not place.function}
    return named <= logged.names_on_cpu and Counter(place.op_type for place in places) <= operators


def takes_carrier(carrier: str, logged: LogFacts) -> bool:
    """Whether the provider would run that operator. A session that is all on the provider lists no nodes."""
    if logged.node_counts and CPU not in logged.node_counts:
        return True
    return any(type_and_name(node)[0] == carrier for node in logged.nodes_on_providers)


def is_false_detour(harness: Harness, fixed: Subject, change: Change) -> bool:
    """Whether a session of the whole model, which is not run, leaves a detour's nodes or carrier on the provider.

    The model's other places may have types for which the provider does have the carrier.
    """
    if (carrier := CARRIER_OF.get(change.description)) is None:
        return False
    logged = placement_by_name(harness, fixed.untouched, fixed.target)
    return bool(logged.node_counts) and (takes_carrier(carrier, logged) or not are_on_the_cpu(change.nodes, logged))


def measure_detour(harness: Harness, users: Subject, fixed: Subject, places: Sequence[Place]) -> Detour | None:
    """Returns which nodes a detour has moved and the copies that costs, or None if one has stayed on the provider."""
    after = placement_by_name(harness, fixed.untouched, fixed.target)
    if not are_on_the_cpu(places, after):
        return None
    before = placement_by_name(harness, users.untouched, users.target)
    moved, own = after.names_on_cpu - before.names_on_cpu, {place.name for place in places}
    users_nodes = {node.name: node for node in nodes_in(users.origins.model.graph) if not is_constant(node)}
    on_the_cpu, followers = set[str](), []
    for node in nodes_in(fixed.origins.model.graph):
        is_follower = not on_the_cpu.isdisjoint(reads_of(node)) and node.name in moved
        if node.name and (node.name in own or is_follower):
            on_the_cpu.update(node.output)
            if node.name in users_nodes.keys() - own:
                followers.append(users.origins.place_of(users_nodes[node.name]))
    return Detour(list(places), followers, after.copies, before.copies if before.node_counts else None)
