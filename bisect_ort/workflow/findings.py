"""The values that flow from the confirmation to the reports."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bisect_ort.diagnosis.evidence import Evidence
from bisect_ort.failure.failure import Failure
from bisect_ort.graph.anonymize import NameMap
from bisect_ort.graph.case import Case, Feeds
from bisect_ort.graph.functions import Place
from bisect_ort.graph.walk import all_nodes, bodies_of, is_constant
from bisect_ort.output.report import Diagnosis, Mismatch
from bisect_ort.remedies.request import Request
from bisect_ort.settings.options import Options
from bisect_ort.trials.oracle import Oracle
from bisect_ort.workflow.outcomes import Lead
from bisect_ort.workflow.subject import Subject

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
class Finding:
    """One distinct fault of the model."""

    lead: Lead
    repro: Confirmed | None = None
    diagnosis: Diagnosis | None = None
    evidence: Evidence | None = None
    places: tuple[Place, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Findings:
    """All that has been found in one model so far."""

    faults: tuple[Finding, ...] = ()
    culprits: frozenset[str] = frozenset()  # of every place, also those of faults that got no repro
    notes: tuple[str, ...] = ()

    def knows(self, lead: Lead) -> bool:
        return any(_is_same_fault(fault.lead, lead) for fault in self.faults)

    def with_fault(self, subject: Subject, fault: Finding) -> "Findings":
        placed = replace(fault, places=places_of(subject, fault.lead))
        return replace(self, faults=(*self.faults, placed), culprits=self.culprits | fault.lead.culprits)

    def with_place(self, subject: Subject, lead: Lead) -> "Findings":
        """Adds another place of a known fault, or nodes that only `--split` needs to know of."""
        faults = list(self.faults)
        for number, fault in enumerate(faults):
            if _is_same_fault(fault.lead, lead):
                faults[number] = replace(fault, places=fault.places + places_of(subject, lead))
                break
        return replace(self, faults=tuple(faults), culprits=self.culprits | lead.culprits)

    def with_notes(self, notes: Sequence[str]) -> "Findings":
        return replace(self, notes=tuple(dict.fromkeys([*self.notes, *notes])))

    def request(self, subject: Subject, options: Options, scratch: Path) -> Request:
        """What the search for remedies needs to know."""
        first = self.faults[0].lead
        runs = first.inputs.runs if first.inputs else subject.untouched.runs
        needs_second_run = len(first.whole.runs) > len(runs)
        return Request(
            whole=subject.untouched.with_runs([*runs, *runs] if needs_second_run else runs),
            origins=subject.origins,
            needs_functions=bool(first.whole.model.functions),
            is_cut_short=LIMIT_NOTE in self.notes,
            oracle=first.oracle,
            evidence=[fault.evidence for fault in self.faults if fault.repro],
            culprits=self.culprits,
            options=options,
            plugin=subject.environment.plugin,
            scratch=scratch,
        )


def _is_same_fault(one: Lead, other: Lead) -> bool:
    """A signature is weaker than a fault, so the operators must agree too."""
    return one.oracle.signature.matches(other.oracle.signature) and bool(_operator_sets(one) & _operator_sets(other))


def _operator_sets(lead: Lead) -> set[tuple[str, ...]]:
    return {tuple(sorted(case.operators)) for case in (lead.located, lead.best)}


def places_of(subject: Subject, lead: Lead) -> tuple[Place, ...]:
    """Where the failure is in the user's model: inside a body if the repro shows that, else at the anchor."""
    ours = {(node.op_type, *node.output[:1]) for node in all_nodes(lead.best.model) if not is_constant(node)}
    shared = [node for node in all_nodes(subject.origins.model) if (node.op_type, *node.output[:1]) in ours]
    anchors = [node for node in shared if lead.anchor in node.output and not bodies_of(node)]
    return tuple(subject.origins.place_of(node) for node in (anchors or shared)[-1:])
