"""Groups the models that fail into distinct faults. A model gets a whole run only if no fault so far explains it."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from bisect_ort.commands.survey.examining import Reduced
from bisect_ort.commands.survey.forms import Evidence, FormMaker, Place
from bisect_ort.commands.survey.samples import Sample
from bisect_ort.commands.survey.sweep import Tried
from bisect_ort.failure.failure import Failure
from bisect_ort.failure.signature import signature_in
from bisect_ort.graph.patterns import Match
from bisect_ort.graph.walk import constant_tensors, operator_of
from bisect_ort.known.conditions import read_condition
from bisect_ort.known.cures import rewrites_of
from bisect_ort.known.matching import joined_like
from bisect_ort.known.records import ANY_OPERATOR, Cure, Form, KnownNode, Symptom
from bisect_ort.known.traits import aspect_of
from bisect_ort.remedy.workpiece import key_of
from bisect_ort.report.known_files import MOST_NODES_OF_A_FORM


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

    def place_like_its_trigger(self, sample: Sample, failure: Failure) -> Match | None:
        """Returns nodes of a failing sample that meet those conditions of the first form which its trigger names."""
        if not (self.forms and self.symptom.fits(failure)):
            return None
        aspects = self.first.aspects[:1]
        tests = [
            replace(node, when=[text for text in node.when if aspect_of(read_condition(text).trait) in aspects])
            for node in self.forms[0][0].nodes
        ]
        matches = sample.matcher.matches([Form(tests, 0)]) if any(node.when for node in tests) else ()
        return next((each.nodes for each in matches if not each.open_conditions), None)


class Groups:
    """The distinct faults so far.

    Two failures are one fault if they show alike, in the same operators and under the same trigger. A rank that the
    provider refuses even in an Identity is one fault in all operators.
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
            if match := each.place_like_its_trigger(sample, failure):
                group = each
                bare, proven = _bare(sample, match), [(sample, match)]
                self._add_form(
                    each, Evidence(bare, each.symptom, proven, each.first.aspects, signature=tried.signature)
                )
                break
        if group:
            group.models += 1
        return group is not None

    def add(self, reduced: Reduced, source: Sample | None) -> bool:
        """Adds a fault that a run of `source` has confirmed. Returns False if it is one of those so far."""
        assert reduced.report.failure
        symptom = Symptom.of(reduced.report.failure)
        group = next((each for each in self.all if _is_same(each, reduced)), None)
        if is_new := group is None:
            self.all.append(group := Group(reduced, symptom))
        else:
            group.models += 1
        if (evidence := evidence_of(reduced, source)) and self._maker.is_of_nodes(reduced):
            self._add_form(group, evidence)
        return is_new

    def final_forms(self, group: Group) -> list[Form]:
        """Returns the forms of a fault, counted again on all models. Those that came later can speak against one."""
        return [self._maker.counted(form, evidence) for form, evidence in group.forms]

    def _add_form(self, group: Group, evidence: Evidence) -> None:
        form = self._maker.rank_limit_behind(evidence) or self._maker.form_of(evidence)
        if all(form.nodes != earlier.nodes for earlier, _ in group.forms):
            group.forms.append((form, evidence))


def evidence_of(reduced: Reduced, source: Sample | None) -> Evidence | None:
    """Returns what a run of `source` has shown of a fault, or None if its repro has too many nodes for a form."""
    repro, failure = reduced.repro, reduced.report.failure
    assert failure
    if not 0 < len(nodes := tuple(repro.matcher.nodes)) <= MOST_NODES_OF_A_FORM:
        return None
    bare = _bare(repro, nodes)
    proven = [(repro, nodes), *(_in_the_source(source, bare, reduced) if source else ())]
    signature, cure = signature_in(repro.case, failure), _cure_of(reduced)
    return Evidence(bare, Symptom.of(failure), proven, reduced.aspects, reduced.twin, cure, signature)


def _is_same(group: Group, reduced: Reduced) -> bool:
    assert reduced.report.failure
    repro, failure = reduced.repro, reduced.report.failure
    is_in_a_form = any(
        sorted(form.operators) in ([ANY_OPERATOR], sorted(map(operator_of, repro.matcher.nodes)))
        for form, _ in group.forms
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
