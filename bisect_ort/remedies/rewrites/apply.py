"""Runs rewrites on nodes, and joins what they make to the rest of the graph."""

from collections.abc import Collection, Sequence

from onnx import NodeProto, helper

from bisect_ort.graph.facts import Facts
from bisect_ort.graph.functions import place_of
from bisect_ort.graph.walk import bodies_of, copy_of, is_constant
from bisect_ort.remedies.rewrites.registry import Rewrite
from bisect_ort.remedies.rewrites.site import Site, Unproven


def replacement_for(node: NodeProto, facts: Facts, rewrites: Sequence[Rewrite]) -> list[NodeProto] | None:
    """The nodes that take the place of `node`. Each further rewrite works on what the one before it has made.

    None unless every rewrite applies somewhere.
    """
    nodes = [node]
    for rewrite in rewrites:
        made = [None if is_constant(each) else _rewritten(each, facts, rewrite) for each in nodes]
        if not any(made):
            return None
        nodes = [new for old, replacement in zip(nodes, made, strict=True) for new in replacement or [old]]
    return nodes


def _rewritten(node: NodeProto, facts: Facts, rewrite: Rewrite) -> list[NodeProto] | None:
    if not rewrite.is_for(node) or bodies_of(node) or not place_of(node).output:
        return None
    site = Site(node, facts)
    try:
        results = rewrite.build(site)
    except (Unproven, IndexError, ValueError):  # the last two come from a malformed node, which may be the very fault
        return None
    results = [results] if isinstance(results, str) else list(results or ())
    if not results or any(node.output[len(results) :]):
        return None
    nodes = _giving(node.output, results, site.made, facts)
    return None if nodes == [node] else nodes


def _giving(outputs: Sequence[str], results: Sequence[str], made: Sequence[NodeProto], facts: Facts) -> list[NodeProto]:
    """The nodes that `results` need, with those values named as `outputs`."""
    nodes, names = list(map(copy_of, made)), dict[str, str]()
    computed = {name for node in nodes for name in node.output}
    for output, result in zip(outputs, results, strict=False):
        if output and result in computed and result not in names:
            names[result] = output
        elif output:
            nodes.append(helper.make_node("Identity", [result], [output], facts.new_name(f"{output}/Identity")))
    for node in nodes:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    return needed_for(outputs, nodes)


def needed_for(values: Collection[str], nodes: Sequence[NodeProto]) -> list[NodeProto]:
    needed, kept = set(filter(None, values)), []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.output):
            kept.append(node)
            needed.update(filter(None, node.input))
    return kept[::-1]
