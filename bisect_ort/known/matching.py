"""Finds the nodes of a model that match the forms of known faults. Nothing is run."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from onnx import NodeProto

from bisect_ort.failure.failure import Failure
from bisect_ort.graph.case import Case
from bisect_ort.graph.flatten import flattened, is_flat
from bisect_ort.graph.patterns import Match, Pattern
from bisect_ort.graph.walk import is_constant, nodes_in, operator_of, reads_of
from bisect_ort.known.conditions import read_condition
from bisect_ort.known.records import ANY_OPERATOR, Form, KnownFault, KnownNode
from bisect_ort.known.traits import ModelView, Traits, aspect_of


@dataclass(frozen=True)
class FormMatch:
    """Nodes of a model that no condition of a form rules out."""

    form: Form
    nodes: Match  # for each of the form's, the one that stands for it
    open_conditions: tuple[str, ...]  # those that only a run could tell

    @property
    def is_sure(self) -> bool:
        """Whether nodes like these are known to fail."""
        return self.form.is_reliable and not self.open_conditions


class Matcher:
    """Matches forms in one model. Its nodes have the names of the model's flattened form."""

    def __init__(self, case: Case, *, is_as_fed: bool = False) -> None:
        """`is_as_fed` is as in `ModelView`."""
        flat = case if is_flat(case.model) else case.with_model(flattened(case.model).model)
        self._view = ModelView(flat, is_as_fed=is_as_fed)
        self._traits: dict[int, Traits] = {}

    @cached_property
    def nodes(self) -> list[NodeProto]:
        return [node for node in nodes_in(self._view.model.graph) if not is_constant(node)]

    @cached_property
    def _by_operator(self) -> dict[str, list[NodeProto]]:
        nodes = defaultdict(list)
        for node in self.nodes:
            nodes[operator_of(node)].append(node)
        return dict(nodes)

    def traits_of(self, node: NodeProto) -> Traits:
        if id(node) not in self._traits:
            self._traits[id(node)] = Traits(node, self._view)
        return self._traits[id(node)]

    def places_of(self, wanted: Sequence[KnownNode]) -> Iterator[Match]:
        """Yields the groups of nodes that are joined like `wanted`, and that none of its conditions rules out."""
        if [node.operator for node in wanted] == [ANY_OPERATOR]:
            alike = (node for node in self.nodes if False not in self._answers(wanted[0], node))
            yield from ((node,) for node in alike if self._view.runs_on_a_provider(node))
        elif all(node.operator in self._by_operator for node in wanted):
            yield from self._joined_like(wanted)

    def _joined_like(self, wanted: Sequence[KnownNode]) -> Iterator[Match]:
        stand_ins = [_stand_in(node, number) for number, node in enumerate(wanted)]

        def is_alike(stand_in: NodeProto, node: NodeProto) -> bool:
            return False not in self._answers(wanted[int(stand_in.name)], node)

        pattern = Pattern(stand_ins, lambda name: False)
        nodes = (node for operator in dict.fromkeys(n.operator for n in wanted) for node in self._by_operator[operator])
        for match in pattern.matches(nodes, is_alike) if pattern.is_connected else ():
            if any(map(self._view.runs_on_a_provider, match)):
                by_number = {int(stand_in.name): node for stand_in, node in zip(pattern.nodes, match, strict=True)}
                yield tuple(by_number[number] for number in range(len(wanted)))

    def matches(self, forms: Iterable[Form]) -> Iterator[FormMatch]:
        for form in forms:
            for match in self.places_of(form.nodes):
                pairs = zip(form.nodes, match, strict=True)
                answers = (zip(wanted.when, self._answers(wanted, node), strict=True) for wanted, node in pairs)
                yield FormMatch(form, match, tuple(text for each in answers for text, holds in each if holds is None))

    def can_be_fused(self, match: Match) -> bool:
        """Whether nodes lie in the main graph, and nothing else reads what they pass on, as in a survey's models."""
        made, reads = [name for node in match for name in node.output if name], _count_reads(match)
        is_in_main_graph = self._made_in_main_graph.issuperset(made)
        return is_in_main_graph and all(reads[name] == self._reads[name] for name in made if name in reads)

    @cached_property
    def _made_in_main_graph(self) -> set[str]:
        return {name for node in self._view.model.graph.node for name in node.output}

    @cached_property
    def _reads(self) -> Counter[str]:
        graph = self._view.model.graph
        return _count_reads(graph.node) + Counter(value.name for value in graph.output)

    def _answers(self, wanted: KnownNode, node: NodeProto) -> Iterator[bool | None]:
        traits = self.traits_of(node)
        return (each.holds_for(traits[each.trait]) for each in map(read_condition, wanted.when))


def _count_reads(nodes: Iterable[NodeProto]) -> Counter[str]:
    return Counter(name for node in nodes for name in reads_of(node))


def _stand_in(node: KnownNode, number: int) -> NodeProto:
    domain, _, op_type = node.operator.rpartition(".")
    return NodeProto(name=str(number), op_type=op_type, domain=domain, input=node.inputs, output=node.outputs)


def joined_like(nodes: Sequence[NodeProto], constants: Collection[str] = ()) -> list[KnownNode]:
    """Returns tests without conditions, for nodes with these operators that share values as these do."""
    touched = [name for node in nodes for name in dict.fromkeys((*node.input, *node.output))]
    shared = [name for name in dict.fromkeys(touched) if name and touched.count(name) > 1]
    short = {name: f"v{number}" for number, name in enumerate(each for each in shared if each not in constants)}

    def links(names: Iterable[str]) -> list[str]:
        linked = [short.get(name, "") for name in names]
        return linked[: max((position + 1 for position, name in enumerate(linked) if name), default=0)]

    return [KnownNode(operator_of(node), [], links(node.input), links(node.output)) for node in nodes]


@dataclass(frozen=True)
class Hint:
    """A match of a known fault. With the provider at hand, a trial decides whether it is that fault."""

    fault: KnownFault
    match: FormMatch

    def explains(self, repro: Case, aspects: Sequence[str]) -> bool:
        """Whether this is the fault of a repro whose trigger has these aspects.

        A node that gives a wrong shape fails only in its reader. So the repro may have more, if its trigger agrees.
        """
        own = {aspect_of(read_condition(text).trait) for node in self.match.form.nodes for text in node.when}
        return len(self.match.nodes) == repro.node_count or not own.isdisjoint(aspects[:1])


def hints_for(faults: Iterable[KnownFault], case: Case, failure: Failure) -> list[Hint]:
    """Returns the matches in a failing case, as it is fed, of the faults that show in this way. The likeliest lead."""
    matcher = Matcher(case, is_as_fed=True)
    fitting = (fault for fault in faults if fault.symptom.fits(failure))
    hints = [Hint(fault, match) for fault in fitting for match in matcher.matches(fault.forms)]
    return sorted(hints, key=lambda hint: (not hint.match.is_sure, len(hint.match.open_conditions)))


def recognise(faults: Iterable[KnownFault], repro: Case, failure: Failure) -> Hint | None:
    """Returns the known fault that the most nodes of a small failing case surely match, if it shows in that way."""
    sure = (hint for hint in hints_for(faults, repro, failure) if hint.match.is_sure)
    return max(sure, key=lambda hint: len(hint.match.nodes), default=None)
