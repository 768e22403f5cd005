"""Learns which nodes a provider leaves to the CPU provider, from the placements that a sweep has seen."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from bisect_ort.commands.survey.samples import Generated
from bisect_ort.commands.survey.sweep import Sweep, Tried
from bisect_ort.diagnose.variations import OLDEST_OPSET
from bisect_ort.generator import MAKERS
from bisect_ort.graph.flatten import place_of
from bisect_ort.graph.opsets import opsets_before_revisions
from bisect_ort.graph.walk import bodies_of, operator_of
from bisect_ort.known.learning import FEWEST_TO_GENERALIZE, Example, learn, meets
from bisect_ort.known.records import Form, KnownNode
from bisect_ort.known.traits import ABSENT
from bisect_ort.trials.budget import Budget

# What a provider looks at when it chooses its nodes. Any other trait would fit by chance.
_ASPECTS = ("opset", "type")
MODELS_TO_TEST_A_FORM, MODELS_TO_LEARN_AGAIN, MODELS_LOOKED_THROUGH = 12, 32, 120
_FIRST_NUMBER = 50_000  # of the generated models, far past those of a sweep
Examples = dict[str, list[Example]]  # by operator


class FallbackTester:
    """Tests the forms of fallbacks on new models.

    A form rests on a handful of nodes, so it may fit them by chance. It would then accuse common nodes, and hide their
    faults from a scan.
    """

    def __init__(self, sweep: Sweep, generated: Generated, budget: Budget) -> None:
        self._sweep, self._generated, self._budget = sweep, generated, budget
        self._placed: dict[str, Tried | None] = {}  # by the name of the sample
        self._held: list[Form] = []

    @property
    def fallbacks(self) -> list[Form]:
        """The forms that have been tested, and that match no node which the provider has taken so far."""
        _, taken = _left_and_taken(self._all)
        unrefuted = (form for form in self._held if not any(meets(form.nodes, x) for x in taken[form.operators[0]]))
        return sorted(unrefuted, key=lambda form: form.operators)

    def test(self, forms: Sequence[Form]) -> None:
        """Tries each form on new models. If the provider takes one, new forms of that operator are learnt and tried."""
        self._hold(forms)
        held = [form.nodes for form in self.fallbacks]
        refuted = dict.fromkeys(form.operators[0] for form in forms if form.nodes not in held)
        for operator in refuted:
            self._place(Form([KnownNode(operator)], 0), MODELS_TO_LEARN_AGAIN)
        self._hold([form for form in fallbacks_in(self._all) if form.operators[0] in refuted])

    @property
    def _all(self) -> list[Tried]:
        return [*self._sweep.tried, *filter(None, self._placed.values())]

    def _hold(self, forms: Sequence[Form]) -> None:
        """Tries new models for each form that is new, and keeps the form unless the time ran out meanwhile."""
        for form in forms:
            if all(form.nodes != each.nodes for each in self._held):
                further = self._place(form, MODELS_TO_TEST_A_FORM)
                if not self._budget.is_spent:
                    self._held.append(replace(form, failed=form.failed + further))

    def _place(self, form: Form, most: int) -> int:
        """Creates sessions of up to `most` new models that match a form. Returns how many were left to the CPU."""
        operator = form.operators[0]
        numbers = range(_FIRST_NUMBER, _FIRST_NUMBER + MODELS_LOOKED_THROUGH) if operator in MAKERS else ()
        in_time = itertools.takewhile(lambda _: not self._budget.is_spent, numbers)
        samples = (self._generated.sample(operator, number) for number in in_time)
        new = (each for each in samples if each.name not in self._placed and len(each.matcher.nodes) == 1)
        matching = (each for each in new if any(match.is_sure for match in each.matcher.matches([form])))
        placed = {sample.name: self._sweep.placed(sample) for sample in itertools.islice(matching, most)}
        self._placed |= placed
        return sum(bool(each and each.left_to_cpu) for each in placed.values())


def fallbacks_in(tried: Sequence[Tried]) -> list[Form]:
    """Returns forms that match only nodes which were left."""
    left, taken = _left_and_taken(tried)
    return [form for operator in sorted(left) for form in _forms(operator, left[operator], taken[operator])]


def _left_and_taken(tried: Sequence[Tried]) -> tuple[Examples, Examples]:
    """Returns the nodes that were left to the CPU provider, and those that the provider took.

    Only models of one node count, since a node can be moved along with its neighbours.
    """
    left, taken = defaultdict[str, list[Example]](list), defaultdict[str, list[Example]](list)
    for each in tried:
        is_placed = each.left_to_cpu is not None or each.failure  # the provider has taken a node on which it fails
        if is_placed and len(nodes := each.sample.matcher.nodes) == 1 and not bodies_of(nodes[0]):
            examples = left if place_of(nodes[0]).output in (each.left_to_cpu or ()) else taken
            examples[operator_of(nodes[0])].append([each.sample.matcher.traits_of(nodes[0])])
    return left, taken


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
