"""The values that flow from the confirmation to the reports."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bisect_ort.diagnose.trigger import has_attributes_of
from bisect_ort.facts.costs import Conversion
from bisect_ort.facts.diagnosis import Diagnosis, Evidence
from bisect_ort.facts.fault import Lead
from bisect_ort.facts.measurements import Mismatch, Overflow
from bisect_ort.facts.subject import Subject
from bisect_ort.failure.failure import Failure
from bisect_ort.graph.anonymize import NameMap
from bisect_ort.graph.case import Case, Feeds
from bisect_ort.graph.functions import Place
from bisect_ort.graph.walk import all_nodes, bodies_of, is_constant
from bisect_ort.remedy.request import Request
from bisect_ort.remedy.rest import OtherPlace, outputs_at
from bisect_ort.remedy.workpiece import Suspect
from bisect_ort.settings.options import Options
from bisect_ort.trials.oracle import Oracle

LIMIT_NOTE = "A limit was reached, so there may be further faults."


@dataclass(frozen=True, kw_only=True)
class Confirmed:
    """A repro that has failed from its written files, in a new process."""

    case: Case
    folder: Path  # those files, in the scratch folder until they are published
    oracle: Oracle  # the lead's, without the user's names if the repro is anonymized
    failure: Failure
    mismatch: Mismatch | None
    expected: list[Feeds] | None
    reference_failure: Failure | None
    names: NameMap | None  # if anonymized


@dataclass(frozen=True)
class Twin:
    """The nearest case to the repro that has passed from its written files, in a new process."""

    case: Case
    folder: Path  # those files, in the scratch folder until they are published


@dataclass(frozen=True)
class Finding:
    """One distinct fault of the model."""

    lead: Lead
    repro: Confirmed | None = None
    diagnosis: Diagnosis | None = None
    evidence: Evidence | None = None
    twin: Twin | None = None
    overflow: Overflow | None = None  # if that is the cause
    conversion: Conversion | None = None  # if that is
    places: tuple[Place, ...] = ()
    notes: tuple[str, ...] = ()

    def as_suspect(self) -> Suspect | None:
        if not (self.diagnosis and self.evidence):
            return None
        return Suspect(
            repro=self.lead.best,
            located=self.lead.located,
            oracle=self.lead.oracle,
            diagnosis=self.diagnosis,
            needs_dynamic_shapes=self.evidence.static_helps,
            overflow=self.overflow,
        )


@dataclass(frozen=True)
class Findings:
    """All that has been found in one model so far."""

    faults: tuple[Finding, ...] = ()
    culprits: frozenset[str] = frozenset()  # of every place, also those of faults that got no repro
    notes: tuple[str, ...] = ()

    def knows(self, lead: Lead) -> bool:
        return self.number_of(lead) is not None

    def number_of(self, lead: Lead) -> int | None:
        """Of the known fault that this is another place of. The first is 1."""
        return next((number for number, fault in enumerate(self.faults, start=1) if _is_same_fault(fault, lead)), None)

    def with_fault(self, subject: Subject, fault: Finding) -> "Findings":
        placed = replace(fault, places=places_of(subject, fault.lead))
        return replace(self, faults=(*self.faults, placed), culprits=self.culprits | fault.lead.culprits)

    def with_place(self, subject: Subject, lead: Lead, others: Sequence[OtherPlace] = ()) -> "Findings":
        """Adds further places of a known fault, or nodes that only `--split` needs to know of."""
        faults = list(self.faults)
        if number := self.number_of(lead):
            new = (*places_of(subject, lead), *(subject.origins.place_of(place.anchor) for place in others))
            faults[number - 1] = replace(
                faults[number - 1], places=tuple(dict.fromkeys(faults[number - 1].places + new))
            )
        return replace(self, faults=tuple(faults), culprits=self.culprits | lead.culprits | outputs_at(others))

    def diagnosis_of(self, lead: Lead) -> Diagnosis | None:
        number = self.number_of(lead)
        return self.faults[number - 1].diagnosis if number else None

    def with_notes(self, notes: Sequence[str]) -> "Findings":
        return replace(self, notes=tuple(dict.fromkeys([*self.notes, *notes])))

    def request(self, subject: Subject, options: Options, scratch: Path) -> Request:
        """What the search for remedies needs to know."""
        first = self.faults[0].lead
        runs = first.inputs.runs if first.inputs else subject.untouched.runs
        needs_second_run = len(first.whole.runs) > len(runs)
        return Request(
            whole=replace(
                subject.untouched, runs=[*runs, *runs] if needs_second_run else runs, may_infer=first.whole.may_infer
            ),
            origins=subject.origins,
            needs_functions=bool(first.whole.model.functions),
            is_cut_short=LIMIT_NOTE in self.notes,
            oracle=first.oracle,
            evidence=[fault.evidence for fault in self.faults if fault.repro],
            suspects=[suspect for fault in self.faults if (suspect := fault.as_suspect())],
            culprits=self.culprits,
            options=options,
            onnxruntime=subject.environment.onnxruntime,
            plugins=subject.environment.plugins,
            resume_command=subject.resume_command,
            scratch=scratch,
        )


def _is_same_fault(fault: Finding, other: Lead) -> bool:
    """A signature is weaker than a fault, so the operators must agree too, and the attributes in the trigger."""
    if fault.conversion:  # that is a difference from the original, and `other` is one from the reference
        return False
    known, aspects = fault.lead, fault.diagnosis.aspects if fault.diagnosis else []
    if not (known.oracle.signature.matches(other.oracle.signature) and _operator_sets(known) & _operator_sets(other)):
        return False
    theirs = list(all_nodes(other.best.model))
    return all(
        any(has_attributes_of(node, ours, aspects) for node in alike)
        for ours in all_nodes(known.best.model)
        if (alike := [node for node in theirs if node.op_type == ours.op_type])
    )


def _operator_sets(lead: Lead) -> set[tuple[str, ...]]:
    return {tuple(sorted(case.operators)) for case in (lead.located, lead.best)}


def places_of(subject: Subject, lead: Lead) -> tuple[Place, ...]:
    """Where the failure is in the user's model: inside a body if the repro shows that, else at the anchor."""
    ours = {(node.op_type, *node.output[:1]) for node in all_nodes(lead.best.model) if not is_constant(node)}
    shared = [node for node in all_nodes(subject.origins.model) if (node.op_type, *node.output[:1]) in ours]
    anchors = [node for node in shared if lead.anchor in node.output and not bodies_of(node)]
    return tuple(subject.origins.place_of(node) for node in (anchors or shared)[-1:])
