"""Sorts the matches of known faults and fallbacks in one model."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from onnx import NodeProto

from bisect_ort.graph.case import Case
from bisect_ort.graph.flatten import place_of
from bisect_ort.known.matching import FormMatch, Matcher
from bisect_ort.known.records import Catalog, KnownFault


@dataclass(frozen=True)
class Found:
    """The places of one known fault."""

    fault: KnownFault
    matches: list[FormMatch]


@dataclass(frozen=True)
class Matches:
    """What is known of a model's nodes on one provider."""

    sure: list[Found]
    possible: list[Found]  # whether these fail depends on what only a run shows
    fallbacks: list[FormMatch]


def matches_in(flat: Case, catalogs: Sequence[Catalog]) -> Matches:
    """Matches a flattened model. Each group of nodes counts once, and none counts that the provider does not take."""
    matcher = Matcher(flat)
    forms = (form for catalog in catalogs for form in catalog.fallbacks)
    left = {_key_of(each.nodes): each for each in matcher.matches(forms) if each.is_sure}
    faults = [fault for catalog in catalogs for fault in catalog.faults]
    all_matches = [(number, each) for number, fault in enumerate(faults) for each in matcher.matches(fault.forms)]
    by_sureness: dict[bool, dict[int, list[FormMatch]]] = {True: defaultdict(list), False: defaultdict(list)}
    taken = set()
    for number, match in sorted(all_matches, key=lambda pair: not _is_sure(pair[1])):
        is_left = any(_key_of([node]) in left for node in match.nodes)
        if not is_left and match.form.failed > match.form.passed and (key := _key_of(match.nodes)) not in taken:
            taken.add(key)
            is_sure = _is_sure(match) and (len(match.nodes) == 1 or matcher.can_be_fused(match.nodes))
            by_sureness[is_sure and not _is_in_untried_float64(matcher, match)][number].append(match)
    sure, possible = ([Found(faults[at], own) for at, own in each.items()] for each in by_sureness.values())
    return Matches(sure, possible, list(left.values()))


def _is_sure(match: FormMatch) -> bool:
    return match.is_sure and match.form.is_reliable


def _is_in_untried_float64(matcher: Matcher, match: FormMatch) -> bool:
    """Whether nodes compute in float64 though their form does not name it. Most providers never take such nodes."""
    is_named = any("float64" in condition for condition in match.form.conditions)
    return not is_named and any(matcher.traits_of(node)["input 0 type"] == "float64" for node in match.nodes)


def _key_of(nodes: Sequence[NodeProto]) -> frozenset[str]:
    return frozenset(place_of(node).output for node in nodes)
