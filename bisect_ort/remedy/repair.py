"""`--fix`: repairs every place of a fault, examines the model again, and goes on until it passes."""

import contextlib
import itertools
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from onnx import NodeProto

from bisect_ort.diagnose.diagnose import diagnose
from bisect_ort.examine.input_sets import Explorer
from bisect_ort.examine.numerics.overflow import with_room
from bisect_ort.facts.diagnosis import Experiment
from bisect_ort.facts.fault import Lead, Unwatched
from bisect_ort.facts.findings import Finding, Findings
from bisect_ort.facts.fix import Change, Fix, FixVerification, NoFix, Proof, Remedies
from bisect_ort.facts.subject import Subject
from bisect_ort.graph.case import Case
from bisect_ort.graph.types import frozen_inputs, shape_of
from bisect_ort.graph.walk import bodies_of, nodes_in
from bisect_ort.inputs import nearby
from bisect_ort.reduction.confirm import confirm
from bisect_ort.reduction.minimize import minimize
from bisect_ort.remedy.places import PlaceNodes, Places
from bisect_ort.remedy.proof.bench import NotProvedError
from bisect_ort.remedy.proof.probes import Probe
from bisect_ort.remedy.proof.prove import prove
from bisect_ort.remedy.rewriting import Repair, RepairSearch, why_no_rewrite_helps
from bisect_ort.remedy.shipping import Refused, check_fix, measure_time, written
from bisect_ort.remedy.suggestion import FIX_SHAPES
from bisect_ort.remedy.workpiece import Edited, Suspect, Workpiece, key_of
from bisect_ort.report.publish import Publisher
from bisect_ort.report.workspace import remove
from bisect_ort.settings.options import Options
from bisect_ort.trials.budget import BudgetSpentError
from bisect_ort.trials.trials import Trials
from bisect_ort.units import counted, listed

MOST_ATTEMPTS_FOR_A_FAULT, MOST_ATTEMPTS = 6, 40  # on the whole model
WIDEN = "widen_overflow", "Computes the float16 values that overflow, or come close, in float32."
AT_A_LIMIT = "A limit was reached before a fix was verified. --resume goes on from here, and takes new limits."


@dataclass(frozen=True)
class _Draft:
    """The user's model with the repairs so far."""

    case: Case
    changes: tuple[Change, ...] = ()
    is_for_shapes: bool = False


@dataclass(frozen=True)
class _Attempt:
    name: str
    draft: _Draft
    touched: frozenset[str]  # the keys of the nodes at every place of the fault


class Repairer:
    """A depth-first search: a repair that leaves its own nodes failing is taken back, and the next is tried."""

    def __init__(self, trials: Trials, subject: Subject, options: Options, scratch: Path, publisher: Publisher) -> None:
        self._trials, self._subject, self._options, self._scratch = trials, subject, options, scratch
        self._publisher = publisher
        self._findings = Findings()
        self._attempts = 0
        self.fixed: Subject | None = None  # once one is verified
        self._own_nodes = {
            node.SerializeToString() for node in nodes_in(subject.origins.model.graph) if not bodies_of(node)
        }

    def repair(self, findings: Findings) -> tuple[Findings, Remedies]:
        """The findings with any further faults, and the fix or the reason why there is none."""
        self._findings, first = findings, findings.faults[0]
        assert first.lead.inputs
        whole = replace(self._subject.original, runs=first.lead.inputs.runs, may_infer=first.lead.whole.may_infer)
        try:
            with self._trials.within_budget():
                remedies = self._repair_fault(_Draft(whole), first, 1)
                if not remedies.fix and self._options.fix_for_shapes and (frozen := frozen_inputs(whole)):
                    self._attempts = 0
                    before = Workpiece(self._trials, whole)
                    change = Change(*FIX_SHAPES, [], proof=prove(self._trials, before, Edited.of(frozen).flat))
                    remedies = self._repair_fault(_Draft(frozen, (change,), True), first, 1)
        except BudgetSpentError:
            remedies = Remedies(no_fix=NoFix(AT_A_LIMIT))
        return self._findings, remedies

    def go_on(self, findings: Findings, changes: Sequence[Change]) -> tuple[Findings, Remedies]:
        """For a subject in which `changes` have repaired the first fault already."""
        self._findings, first = findings, findings.faults[0]
        assert first.lead.inputs
        draft = _Draft(self._subject.original.with_runs(first.lead.inputs.runs), tuple(changes))
        outcome = self._follow(_Attempt("", draft, frozenset()), first, 1)
        if isinstance(outcome, Refused):
            outcome = _no_fix(draft, f"With those changes, the whole model {outcome.why}.")
        return self._findings, outcome

    def _repair_fault(self, draft: _Draft, fault: Finding, number: int) -> Remedies:
        self._trials.begin("fix")
        if self._trials.is_spent:
            raise BudgetSpentError
        if (suspect := fault.as_suspect()) is None:
            return _no_fix(draft, f"Fault {number} has no confirmed repro to try rewrites on.")
        if reason := why_no_rewrite_helps(suspect):
            return _no_fix(draft, reason)
        whole = Workpiece(self._trials, draft.case)
        search = RepairSearch(self._trials, suspect, whole, was_asked_for=True)
        for attempt in itertools.islice(
            self._attempts_on(draft, whole, suspect, search, number), MOST_ATTEMPTS_FOR_A_FAULT
        ):
            if (attempts := self._attempts + 1) > MOST_ATTEMPTS:
                return _no_fix(draft, f"The model still fails after {MOST_ATTEMPTS} attempts.", search.tried)
            self._attempts = attempts
            outcome = self._follow(attempt, fault, number)
            if isinstance(outcome, Remedies):
                return outcome
            search.tried.append(Experiment(attempt.name, f"the repro passes, but the whole model {outcome.why}"))
            self._trials.begin("fix")
        return _no_fix(draft, self._what_still_fails(fault, number, has_tried=bool(search.tried)), search.tried)

    def _what_still_fails(self, fault: Finding, number: int, *, has_tried: bool) -> str:
        operators = listed(list(dict.fromkeys(fault.lead.best.operators))[:5]) or "the model"
        what = f"{fault.lead.failure.phrase} in {operators}"
        if len(self._findings.faults) > 1:
            what = f"fault {number}, {what}"
        if number > 1 and fault.lead.inputs and fault.lead.inputs != self._findings.faults[0].lead.inputs:
            what += f", with {fault.lead.inputs.description}"
        why = (
            "No rewrite that was tried repairs it and is proved right"
            if has_tried
            else "No rewrite can be proved to hold for those nodes"
        )
        return f"This still fails: {what}. {why}."

    def _attempts_on(
        self, draft: _Draft, whole: Workpiece, suspect: Suspect, search: RepairSearch, number: int
    ) -> Iterator[_Attempt]:
        """Only those that are proved. The others join what `search` has tried."""
        places = Places(self._trials, suspect, whole)
        if draft.is_for_shapes and suspect.needs_dynamic_shapes and len(draft.changes) == 1:
            yield _Attempt(FIX_SHAPES[0], draft, frozenset(map(key_of, places.known.values())))
        for change, edited, found in self._changes_to(draft, whole, suspect, search, places, number):
            where = f"at {counted(len(change.nodes), 'node')} of" if change.nodes else "on"
            self._trials.notice(f"Trying {change.rewrite} {where} the whole model.")
            try:
                change = replace(change, proof=self._proof(whole, edited, suspect))
            except NotProvedError as error:
                search.tried.append(Experiment(change.rewrite, str(error)))
                continue
            touched = frozenset(key_of(node) for place in found for node in place.values())
            yield _Attempt(change.rewrite, replace(draft, case=edited.case, changes=(*draft.changes, change)), touched)

    def _changes_to(
        self, draft: _Draft, whole: Workpiece, suspect: Suspect, search: RepairSearch, places: Places, number: int
    ) -> Iterator[tuple[Change, Edited, list[PlaceNodes]]]:
        """Each with the model that it makes, and the places of the fault that it is meant for."""
        if suspect.overflow:
            wide, widened = with_room(draft.case, suspect.overflow)
            yield Change(*WIDEN, widened, number), Edited.of(wide), [places.known]
        has_come_back = any(change.fault == number and change.nodes for change in draft.changes)
        for repair in search.repairs():
            found = [places.known]
            if repair.mend:
                edited = whole.mended(whole.counterparts(suspect.repro, suspect.located).values(), repair.mend)
            else:
                found = places.find(partial(_guard_holds, whole, repair), by_pattern_only=has_come_back)
                if len(repair.targets) == 1:
                    found += places.also_cured(repair.targets[0], repair.rewrites, found)
                edited = whole.rewritten(_targets(whole, repair, found), repair.rewrites)
            assert edited
            nodes = list(map(whole.origins.place_of, edited.nodes))
            yield Change(repair.name, repair.description, nodes, number), edited, found

    def _proof(self, whole: Workpiece, edited: Edited, suspect: Suspect) -> Proof:
        fixed_dimensions = frozenset(self._subject.target.free_dimensions)
        resized = (
            Probe(f"inputs in which {name} is {size}", feeds)
            for run in whole.case.runs[-1:]
            for name, size, feeds in nearby.with_telling_sizes(whole.case.model, run, fixed_dimensions)
        )
        further = (run for inputs in Explorer(self._trials, self._subject).sets() for run in inputs.runs)
        return prove(self._trials, whole, edited.flat, suspect.oracle.reference_seconds, resized, further)

    def _follow(self, attempt: _Attempt, fault: Finding, number: int) -> Remedies | Refused:
        """What comes of an attempt, through all the faults that lie behind this one."""
        draft, first = attempt.draft, self._findings.faults[0].lead
        fixed, folder = written(self._subject, draft.case, Path(tempfile.mkdtemp(dir=self._scratch)))
        outcome = check_fix(self._trials, self._subject, fixed, first, is_for_shapes=draft.is_for_shapes)
        if isinstance(outcome, FixVerification):
            self.fixed = fixed
            time = measure_time(self._trials, self._subject, fixed, draft.case.runs[-1])
            fix = Fix(_merged(draft.changes), outcome, time, self._fixed_shapes(draft))
            return Remedies(fix=fix, folders=(folder,))
        with contextlib.suppress(OSError):  # on Windows, a worker that hangs may still hold the file
            remove(folder)
        if isinstance(outcome, Refused):
            return outcome
        after = Workpiece(self._trials, replace(draft.case, may_infer=outcome.whole.may_infer))
        if not self._is_at_the_same_nodes(outcome, after, attempt, fault):
            outcome = minimize(self._trials, outcome, Unwatched(), hide_values=self._options.anonymize)
        if self._is_at_the_same_nodes(outcome, after, attempt, fault):
            return Refused(f"has {outcome.failure.phrase} at those nodes")
        draft = replace(draft, case=draft.case.with_runs(outcome.whole.runs))
        if any(map(self._is_new, after.counterparts(outcome.best, outcome.located).values())):
            # This is no fault of the user's model, so it gets no repro of its own.
            remedies = self._repair_fault(draft, self._diagnosed(fixed, outcome, is_published=False), number)
            return remedies if remedies.fix else Refused(f"has {outcome.failure.phrase} beside those nodes")
        return self._repair_fault(draft, *self._next_fault(fixed, outcome))

    def _is_new(self, node: NodeProto) -> bool:
        return not bodies_of(node) and node.SerializeToString() not in self._own_nodes

    def _is_at_the_same_nodes(self, lead: Lead, after: Workpiece, attempt: _Attempt, fault: Finding) -> bool:
        nodes = [node for node in after.counterparts(lead.best, lead.located).values() if not bodies_of(node)]
        if not all(key_of(node) in attempt.touched or self._is_new(node) for node in nodes):
            return False
        return any(map(self._is_new, nodes)) or fault.lead.oracle.signature.matches(lead.oracle.signature)

    def _next_fault(self, fixed: Subject, lead: Lead) -> tuple[Finding, int]:
        """A known fault in a place that was missed needs no repro and no diagnosis again."""
        if (number := self._findings.number_of(lead)) is not None:
            self._findings = self._findings.with_place(self._subject, lead)
            return replace(self._findings.faults[number - 1], lead=lead), number
        fault = self._diagnosed(fixed, lead, is_published=True)
        return fault, len(self._findings.faults) + (fault.repro is None)

    def _diagnosed(self, fixed: Subject, lead: Lead, *, is_published: bool) -> Finding:
        fault = confirm(self._trials, lead, self._scratch, Unwatched(), anonymize=self._options.anonymize)
        is_published = is_published and fault.repro is not None
        if is_published:
            self._trials.notice(f"There is a further fault: {lead.failure.phrase}.")
            self._publisher.write_repro(self._findings.with_fault(self._subject, fault))
        fault = diagnose(self._trials, fixed, fault, self._scratch)
        if is_published:
            self._findings = self._findings.with_fault(self._subject, fault)
            self._publisher.keep(self._findings)
        return fault

    def _fixed_shapes(self, draft: _Draft) -> dict[str, list[int | str | None]] | None:
        pairs = zip(self._subject.original.model.graph.input, draft.case.model.graph.input, strict=False)
        shapes = {new.name: shape_of(new.type) or [] for old, new in pairs if old.type != new.type}
        return shapes if draft.is_for_shapes else None


def _no_fix(draft: _Draft, reason: str, tried: list[Experiment] | None = None) -> Remedies:
    return Remedies(no_fix=NoFix(reason, tried or [], _merged(draft.changes)))


def _guard_holds(whole: Workpiece, repair: Repair, place: PlaceNodes) -> bool:
    return any(whole.replacement(place[key], repair.rewrites) for key in repair.targets)


def _targets(whole: Workpiece, repair: Repair, places: list[PlaceNodes]) -> list[NodeProto]:
    """In the order of the model."""
    keys = {key_of(place[key]) for place in places for key in repair.targets}
    return [node for key, node in whole.nodes.items() if key in keys]


def _merged(changes: tuple[Change, ...]) -> list[Change]:
    """A rewrite that reached the places of one fault in several rounds is one change."""
    merged: dict[tuple[str, int], Change] = {}
    for change in changes:
        if earlier := merged.get((change.description, change.fault)):
            proof = earlier.proof and change.proof and Proof.of_all([earlier.proof, change.proof])
            change = replace(change, nodes=[*earlier.nodes, *change.nodes], proof=proof)
        merged[change.description, change.fault] = change
    return list(merged.values())
