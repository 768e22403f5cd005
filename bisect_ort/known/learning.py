"""Finds the conditions under which nodes fail, from examples that failed and examples that passed.

It adds one condition at a time, each time the one that best sets the failing examples apart, until no passing one is
left. That is the rule learner known as FOIL. The trigger says which traits an experiment has shown to matter, so those
are preferred to others that fit the examples by chance.
"""

import math
from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from bisect_ort.known.conditions import Condition, read_condition
from bisect_ort.known.records import KnownNode
from bisect_ort.known.traits import ABSENT, EXACT_SIZES, Traits, aspect_of

Example = Sequence[Traits]  # of each node of a form
NodeCondition = tuple[int, Condition]  # with the number of the node
MOST_CONDITIONS = 6
FEWEST_TO_GENERALIZE = 3  # failing examples. With fewer, a form also keeps the types, ranks and modes that were seen.
_WEIGHT_OF_THE_TRIGGER, _WEIGHT_OF_A_SIZE = 2, 0.25
_ORDERED = ("rank", "revision", "inputs", "axis", "largest of", "smallest of", "group", *EXACT_SIZES)


def learn(
    nodes: Sequence[KnownNode],
    proven: Sequence[Example],
    failing: Sequence[Example],
    passing: Sequence[Example],
    aspects: Collection[str] = (),
) -> list[KnownNode]:
    """Returns `nodes` with conditions that hold for all of `proven`, for many of `failing`, and for few of `passing`.

    `proven` has the examples that are known to have this very fault, and `aspects` those of its trigger.
    """
    chosen, covered, left = list[NodeCondition](), [*proven, *failing], list(passing)
    while left and len(chosen) < MOST_CONDITIONS:
        scored = [(_score(each, covered, left, aspects), each) for each in _candidates(proven, covered, left)]
        score, best = max(scored, key=lambda pair: pair[0], default=(0, None))
        if best is None or score <= 0:
            break
        chosen.append(best)
        covered, left = (_meeting([best], examples) for examples in (covered, left))
    for condition in chosen[:-1]:  # a later one may have made it needless
        if len(_meeting(others := [each for each in chosen if each != condition], passing)) == len(left):
            chosen = others
    if len(covered) - len(proven) + 1 < FEWEST_TO_GENERALIZE:
        taken = {(number, condition.trait) for number, condition in chosen}
        chosen += [each for each in _as_seen(proven, aspects) if (each[0], each[1].trait) not in taken]
    return [replace(node, when=[str(each) for at, each in chosen if at == number]) for number, node in enumerate(nodes)]


def meets(nodes: Sequence[KnownNode], example: Example) -> bool:
    """Whether an example surely meets all conditions of these tests."""
    return bool(
        _meeting([(at, read_condition(text)) for at, node in enumerate(nodes) for text in node.when], [example])
    )


def _meeting(conditions: Sequence[NodeCondition], examples: Sequence[Example]) -> list[Example]:
    return [each for each in examples if all(test.holds_for(each[at][test.trait]) for at, test in conditions)]


def _score(
    tested: NodeCondition, failing: Sequence[Example], passing: Sequence[Example], aspects: Collection[str]
) -> float:
    """Returns the information that a condition gains, weighted by how likely its trait is to matter."""
    number, condition = tested
    kept = len(_meeting([tested], failing))
    # An example whose trait is unknown is not ruled out, or else a trait that is seldom known would always win.
    left = sum(condition.holds_for(each[number][condition.trait]) is not False for each in passing)
    gain = kept * math.log2(kept / (kept + left) * (len(failing) + len(passing)) / len(failing))
    weight = _WEIGHT_OF_THE_TRIGGER if aspect_of(condition.trait) in aspects else 1
    return gain * weight * (_WEIGHT_OF_A_SIZE if condition.trait.endswith(EXACT_SIZES) else 1)


def _candidates(
    proven: Sequence[Example], failing: Sequence[Example], passing: Sequence[Example]
) -> Iterator[NodeCondition]:
    """Yields conditions that hold for every proven example. No bound or list goes beyond the values that failed."""
    for number, traits in enumerate(proven[0]):
        for trait in traits.names():
            own, bad, good = ({each[number][trait] for each in examples} for examples in (proven, failing, passing))
            own.discard(None)
            if traits[trait] is None or good <= own:
                continue
            if any(word in trait for word in _ORDERED) and all(isinstance(value, int) for value in own):
                least, most = (pick(value for value in own if isinstance(value, int)) for pick in (min, max))
                bounds = sorted(value for value in bad if isinstance(value, int))
                yield from ((number, Condition(trait, ">=", str(each))) for each in bounds if each <= least)
                yield from ((number, Condition(trait, "<=", str(each))) for each in bounds[::-1] if each >= most)
            if not trait.endswith(EXACT_SIZES):
                for values in (own, own | (bad - good - {None}), bad - {None}):
                    yield number, Condition(trait, "=", "|".join(sorted(map(str, values))))


def _as_seen(proven: Sequence[Example], aspects: Collection[str]) -> Iterator[NodeCondition]:
    """Yields conditions that keep a form to the examples themselves, in all but their sizes."""
    for number, traits in enumerate(proven[0]):
        modes = [f"attribute {each.name}" for each in traits.node.attribute if each.s]
        named = [name for name in traits.names() if aspect_of(name) in aspects and not name.endswith(EXACT_SIZES)]
        for trait in dict.fromkeys(["input 0 type", "highest rank", *modes, *named]):
            values = {each[number][trait] for each in proven} - {None}
            if traits[trait] is not None and values != {ABSENT} and (len(values) == 1 or trait not in named):
                yield number, Condition(trait, "=", "|".join(sorted(map(str, values))))
