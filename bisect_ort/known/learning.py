"""Finds the conditions under which nodes fail, from examples that failed and examples that passed.

It adds one condition at a time, each time the one that best sets the failing examples apart, until no passing one is
left. That is the rule learner known as FOIL. The trigger says which traits an experiment has shown to matter, so those
are preferred to others that fit the examples by chance.
"""

import math
from collections.abc import Collection, Iterator, Sequence, Set

from msgspec.structs import replace

from bisect_ort.known.conditions import Condition, read_condition
from bisect_ort.known.records import KnownNode
from bisect_ort.known.traits import ABSENT, EXACT_SIZES, YES, Traits, Value, aspect_of

Example = Sequence[Traits]  # of each node of a form
NodeCondition = tuple[int, Condition]  # with the number of the node
MOST_CONDITIONS = 6
FEWEST_TO_GENERALIZE = 3  # failing examples. A form with fewer is kept to what was seen.
_WEIGHT_OF_THE_TRIGGER, _WEIGHT_OF_A_SIZE = 2, 0.25
_NUMBERED_MODES = (" to", "dtype", "_type", "datatype", " bits", "accuracy_level")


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
        unexplained = set(aspects) - {aspect_of(each.trait) for _, each in chosen}
        scored = [(_score(each, covered, left, unexplained), each) for each in _candidates(proven, covered, left)]
        score, best = max(scored, key=lambda pair: pair[0], default=(0, None))
        if best is None or score <= 0:
            break
        chosen.append(best)
        covered, left = (_meeting([best], examples) for examples in (covered, left))
    for condition in chosen[:-1]:  # a later one may have made it needless
        if len(_meeting(others := [each for each in chosen if each != condition], passing)) == len(left):
            chosen = others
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
    is_a_size = condition.trait.endswith(EXACT_SIZES) or (condition.relation != "=" and "attribute" in condition.trait)
    is_a_size &= (condition.relation, condition.wanted) != (">=", "2")  # kernels often treat a size of one apart
    weight = _WEIGHT_OF_THE_TRIGGER if aspect_of(condition.trait) in aspects else 1
    return gain * weight * (_WEIGHT_OF_A_SIZE if is_a_size else 1)


def _candidates(
    proven: Sequence[Example], failing: Sequence[Example], passing: Sequence[Example]
) -> Iterator[NodeCondition]:
    """Yields conditions that hold for every proven example. No bound or list goes beyond the values that failed.

    A quantity gets a bound, and a mode or a type gets a list. A list of quantities would fit any examples.
    """
    for number, traits in enumerate(proven[0]):
        for trait in traits.names():
            own, bad, good = (
                {each[number][trait] for each in examples} - {None} for examples in (proven, failing, passing)
            )
            if traits[trait] is None or good <= own:
                continue
            if not _is_a_quantity(trait, bad | good):
                for values in (own, own | (bad - good), bad):
                    yield number, _one_of(trait, values)
            elif numbers := [value for value in own if isinstance(value, int)] if ABSENT not in own else []:
                bounds = sorted(value for value in bad if isinstance(value, int))
                lower, upper = (x for x in bounds if x <= min(numbers)), (x for x in bounds[::-1] if x >= max(numbers))
                yield from ((number, Condition(trait, ">=", str(each))) for each in lower)
                yield from ((number, Condition(trait, "<=", str(each))) for each in upper)
            elif own == {ABSENT}:
                yield number, _one_of(trait, own)


def _is_a_quantity(trait: str, values: Set[Value]) -> bool:
    numbers = {value for value in values if isinstance(value, int)}
    if trait.startswith("attribute"):
        return not (numbers <= {0, 1} or trait.endswith(_NUMBERED_MODES))
    return bool(numbers)


def _one_of(trait: str, values: Set[Value]) -> Condition:
    return Condition(trait, "=", "|".join(sorted(map(str, values))))


def as_seen(nodes: Sequence[KnownNode], proven: Sequence[Example], aspects: Collection[str]) -> list[KnownNode]:
    """Adds conditions that keep a form to the type, the rank, the modes and the trigger of its few examples."""
    narrowed = []
    for number, (node, traits) in enumerate(zip(nodes, proven[0], strict=True)):
        modes = [f"attribute {each.name}" for each in traits.node.attribute if each.s]
        of_the_node = (
            name for name in traits.names() if not name.startswith(("input ", "output ", "largest", "smallest"))
        )
        odd_values = (name for name in traits.names() if aspect_of(name) == "values" and traits[name] == YES)
        of_the_trigger = (name for name in (*of_the_node, *odd_values) if aspect_of(name) in aspects)
        wanted = ["input 0 type", "highest rank", *modes, *of_the_trigger]
        taken = {read_condition(text).trait for text in node.when}
        added = [
            str(_one_of(trait, {each[number][trait] for each in proven} - {None}))
            for trait in dict.fromkeys(wanted)
            if trait not in taken and traits[trait] not in (None, ABSENT)
        ]
        narrowed.append(replace(node, when=[*node.when, *added]))
    return narrowed
