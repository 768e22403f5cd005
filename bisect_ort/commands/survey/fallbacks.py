"""Learns which nodes a provider leaves to the CPU provider, from the placements that a sweep has seen."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from bisect_ort.commands.survey.sweep import Tried
from bisect_ort.diagnose.variations import OLDEST_OPSET
from bisect_ort.graph.flatten import place_of
from bisect_ort.graph.opsets import opsets_before_revisions
from bisect_ort.graph.walk import bodies_of, operator_of
from bisect_ort.known.learning import FEWEST_TO_GENERALIZE, Example, learn, meets
from bisect_ort.known.records import Form, KnownNode
from bisect_ort.known.traits import ABSENT

# What a provider looks at when it chooses its nodes. Any other trait would fit by chance.
_ASPECTS = ("opset", "type")


def fallbacks_in(tried: Sequence[Tried]) -> list[Form]:
    """Returns forms that match only nodes which were left. Only models of one node count: neighbours move others."""
    left, taken = defaultdict[str, list[Example]](list), defaultdict[str, list[Example]](list)
    for each in tried:
        is_placed = each.left_to_cpu is not None or each.failure  # the provider has taken a node on which it fails
        if is_placed and len(nodes := each.sample.matcher.nodes) == 1 and not bodies_of(nodes[0]):
            examples = left if place_of(nodes[0]).output in (each.left_to_cpu or ()) else taken
            examples[operator_of(nodes[0])].append([each.sample.matcher.traits_of(nodes[0])])
    return [form for operator in sorted(left) for form in _forms(operator, left[operator], taken[operator])]


def _always_left(operator: str, left: Sequence[Example]) -> KnownNode:
    """Returns the test for an operator of which no node was taken.

    It spares an older revision, and float32, if no node had those: a provider is likeliest to take them.
    """
    oldest = min((value for (each,) in left if isinstance(value := each["opset revision"], int)), default=0)
    types = sorted({str(each["input 0 type"]) for (each,) in left})
    has_older = any(opset >= OLDEST_OPSET for opset in opsets_before_revisions(operator, oldest))
    has_usual_type = "float32" in types or ABSENT in types
    when = [f"opset revision >= {oldest}"] * has_older + [f"input 0 type = {'|'.join(types)}"] * (not has_usual_type)
    return KnownNode(operator, when)


def _forms(operator: str, left: Sequence[Example], taken: Sequence[Example]) -> Iterator[Form]:
    """Yields a form for the first node that was left, then one for the first that no form covers, and so on."""
    bare, uncovered = [KnownNode(operator)], list(left)
    if not taken:
        yield from [Form([_always_left(operator, left)], len(left))] * (len(left) >= FEWEST_TO_GENERALIZE)
        return
    while uncovered:
        nodes = learn(bare, uncovered[:1], [each for each in left if each is not uncovered[0]], taken, _ASPECTS)
        covered = [each for each in left if meets(nodes, each)]
        # Each condition needs further examples, since with few of them almost any can be made to fit.
        if len(covered) > len(nodes[0].when) ** 2 and not any(meets(nodes, each) for each in taken):
            yield Form(nodes, len(covered))
            uncovered = [each for each in uncovered if not meets(nodes, each)]
        else:
            del uncovered[0]
