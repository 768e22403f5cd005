"""Groups the models that fail into distinct faults. A model gets a whole run only if no fault so far explains it."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from bisect_ort.commands.survey.examining import Reduced
from bisect_ort.commands.survey.forms import Evidence, FormMaker, Place
from bisect_ort.commands.survey.samples import Sample
from bisect_ort.commands.survey.sweep import Tried
from bisect_ort.failure.failure import Failure
from bisect_ort.failure.signature import Signature, signature_in
from bisect_ort.graph.patterns import Match
from bisect_ort.graph.walk import constant_tensors, operator_of
from bisect_ort.known.conditions import read_condition
from bisect_ort.known.cures import rewrites_of
from bisect_ort.known.matching import joined_like
from bisect_ort.known.records import Cure, Form, KnownNode, Symptom
from bisect_ort.known.traits import aspect_of
from bisect_ort.remedy.workpiece import key_of
from bisect_ort.report.known_files import MOST_NODES_OF_A_FORM

# A limit of a whole provider shows in these, so that one fault can be in many operators.
_ASPECTS_OF_A_PROVIDER = ("rank", "size")


@dataclass(eq=False)
class Group:
    """One distinct fault: the run that first showed it, and its forms."""

    first: Reduced
    symptom: Symptom
    forms: list[tuple[Form, Evidence]] = field(default_factory=list)
    models: int = 1  # that have failed for it

    def explains(self, sample: Sample, failure: Failure) -> bool:
        matches = sample.matcher.matches(form for form, _ in self.forms)
        return self.symptom.fits(failure) and any(not each.open_conditions for each in matches)

    def places_like_its_trigger(self, sample: Sample, operators: list[str]) -> Iterator[Match]:
        """Yields the nodes of these operators that meet those conditions of the first form which its trigger names."""
        if not self.forms or len(operators) != len(nodes := self.forms[0][0].nodes):
            return
        aspects = self.first.aspects[:1]
        essential = [[text for text in node.when if aspect_of(read_condition(text).trait) in aspects] for node in nodes]
        tests = [
            KnownNode(operator, when, node.inputs, node.outputs)
            for operator, when, node in zip(operators, essential, nodes, strict=True)
        ]
        matches = sample.matcher.matches([Form(tests, 0)]) if any(essential) else ()
        yield from (each.nodes for each in matches if not each.open_conditions)


class Groups:
    """The distinct faults so far.

    Two failures are one fault if they show alike in the same operators and under the same trigger. An error that
    comes from a rank or a size is one fault in every operator in which it has the same words, as far as
    a rewrite cures it in all of them or in none.
    """

    def __init__(self, maker: FormMaker) -> None:
        self.all: list[Group] = []
        self._maker = maker

    def takes(self, tried: Tried) -> bool:
        """Counts a failing sample under the fault that explains it, if need be with a new form. Says if one does."""
        assert tried.failure
        sample, failure = tried.sample, tried.failure
        group = next((each for each in self.all if each.explains(sample, failure)), None)
        for each in () if group else self.all:
            if match := self._like_its_trigger(each, sample, failure):
                group = each
                self._add_form(
                    each, Evidence(_bare(sample, match), each.symptom, [(sample, match)], each.first.aspects)
                )
                break
        if group:
            group.models += 1
        return group is not None

    def add(self, reduced: Reduced, source: Sample | None) -> bool:
        """Adds a fault that a run of `source` has confirmed. Returns False if it is one of those so far."""
        assert reduced.report.failure
        repro, symptom = reduced.repro, Symptom.of(reduced.report.failure)
        group = next((each for each in self.all if _is_same(each, reduced)), None)
        if is_new := group is None:
            self.all.append(group := Group(reduced, symptom))
        else:
            group.models += 1
        if 0 < len(nodes := tuple(repro.matcher.nodes)) <= MOST_NODES_OF_A_FORM:
            bare = _bare(repro, nodes)
            proven = [(repro, nodes), *(_in_the_source(source, bare, reduced) if source else ())]
            self._add_form(group, Evidence(bare, symptom, proven, reduced.aspects, reduced.twin, _cure_of(reduced)))
        return is_new

    def final_forms(self, group: Group) -> list[Form]:
        """Returns the forms of a fault, counted again on all models. Those that came later can speak against one."""
        return [self._maker.counted(form, evidence) for form, evidence in group.forms]

    def _add_form(self, group: Group, evidence: Evidence) -> None:
        form = self._maker.form_of(evidence)
        if all(form.nodes != earlier.nodes for earlier, _ in group.forms):
            group.forms.append((form, evidence))

    def _like_its_trigger(self, group: Group, sample: Sample, failure: Failure) -> Match | None:
        """Returns the nodes in which a sample has this fault, though it matches none of its forms."""
        if not (group.forms and group.symptom.fits(failure)):
            return None
        own = group.forms[0][0].operators
        if match := next(group.places_like_its_trigger(sample, own), None):
            return match
        is_of_the_provider = failure.kind == "error" and set(group.first.aspects[:1]) & set(_ASPECTS_OF_A_PROVIDER)
        if not is_of_the_provider or _cause(signature_in(sample.case, failure)) != _cause(group.first.report.signature):
            return None
        for match in group.places_like_its_trigger(sample, [operator_of(sample.matcher.nodes[-1])]):
            has_cure = any(self._maker.working_cures([(sample, match)], group.first.aspects[:1]))
            if has_cure == (group.first.fix == "on_the_provider"):
                return match
        return None


def _cause(signature: Signature | None) -> object:
    """Returns what an error says apart from its node and its stage."""
    return signature and (signature.code, signature.marks, [w for w in signature.words if w not in signature.names])


def _is_same(group: Group, reduced: Reduced) -> bool:
    assert reduced.report.failure
    repro, failure = reduced.repro, reduced.report.failure
    is_in_a_form = any(
        sorted(form.operators) == sorted(map(operator_of, repro.matcher.nodes)) for form, _ in group.forms
    )
    if is_in_a_form and group.explains(repro, failure):
        return True
    has_operators = sorted(repro.case.operators) == sorted(group.first.repro.case.operators)
    return has_operators and group.symptom.fits(failure) and reduced.aspects[:1] == group.first.aspects[:1]


def _bare(sample: Sample, nodes: Match) -> list[KnownNode]:
    return joined_like(nodes, constant_tensors(sample.case.model.graph))


def _in_the_source(source: Sample, bare: list[KnownNode], reduced: Reduced) -> list[Place]:
    """Returns the repro's nodes as the model has them, if the fault showed on the inputs that the model was given."""
    outputs = {place.output for place in reduced.report.places}
    matches = source.matcher.places_of(bare) if reduced.number == 1 else ()
    return [(source, match) for match in matches if not outputs.isdisjoint(map(key_of, match))][:1]


def _cure_of(reduced: Reduced) -> Cure | None:
    """Returns the first change that was made for a fault, if that is a rewrite which stays on the provider."""
    if reduced.fix != "on_the_provider" or not reduced.changes:
        return None
    change = reduced.changes[0]
    operators = dict.fromkeys(place.op_type for place in change.nodes if reduced.repro.case.node_count > 1)
    cure = Cure(change.rewrite, change.description, tuple(operators))
    return cure if rewrites_of(cure) else None
