"""Turns the stored cure of a known fault into today's rewrites."""

from onnx import NodeProto

from bisect_ort.graph.patterns import Match
from bisect_ort.known.records import Cure
from bisect_ort.rewrites.registry import REWRITES, Rewrite


def rewrites_of(cure: Cure) -> list[Rewrite]:
    """Returns the steps of a cure, or none if this release lacks one. The description picks among variants."""
    steps = []
    for name in cure.rewrite.split(" + "):
        variants = [each for each in REWRITES if each.name == name]
        if not variants:
            return []
        steps.append(next((each for each in variants if each.description in cure.description), variants[0]))
    return steps


def targets_of(cure: Cure, match: Match) -> list[NodeProto]:
    """Returns the nodes of a match that a cure changes."""
    return [node for node in match if not cure.operators or node.op_type in cure.operators]
