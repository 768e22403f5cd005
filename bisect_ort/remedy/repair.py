"""`--fix`: repairs every place of a fault, verifies the model, and goes on with any fault that is left."""

import itertools
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from onnx import ModelProto, NodeProto

from bisect_ort.diagnose.diagnose import diagnose_for_a_fix
from bisect_ort.errors import UnconfirmedError
from bisect_ort.examine.examine import Examination
from bisect_ort.examine.expectation import Expectation
from bisect_ort.facts.diagnosis import Experiment
from bisect_ort.facts.fault import Fault
from bisect_ort.facts.findings import Findings, number_among
from bisect_ort.facts.fix import Change, Fix, NoFix
from bisect_ort.graph.interfaces import interface_changes
from bisect_ort.graph.types import frozen_inputs, shape_of
from bisect_ort.graph.walk import bodies_of, nodes_in
from bisect_ort.reduction.locate import locate
from bisect_ort.reduction.minimize import narrow
from bisect_ort.remedy.detour import DETOUR
from bisect_ort.remedy.drafts import Draft, Refused, Verified
from bisect_ort.remedy.edits_to_try import EditSearch
from bisect_ort.remedy.moved_nodes import is_false_detour, measure_detour
from bisect_ort.remedy.moving import Mover
from bisect_ort.remedy.proof.on_target import OnTarget
from bisect_ort.remedy.proof.prove import prove
from bisect_ort.remedy.restoring import Restoring
from bisect_ort.remedy.rewriting import why_no_rewrite_helps
from bisect_ort.remedy.shipping import as_checked, measure_time, written
from bisect_ort.remedy.suggestion import FIX_SHAPES
from bisect_ort.remedy.verify import FAILED_ONCE, Candidate, Verification, verify
from bisect_ort.remedy.workpiece import Edited, Workpiece, key_of
from bisect_ort.settings.options import Options
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.verdict import Verdict
from bisect_ort.units import listed

MOST_ATTEMPTS_FOR_A_FAULT, MOST_ATTEMPTS = 6, 40  # on the whole model
_STILL_OPEN = (
    "It gives the reference's choice of a result that ONNX leaves open. Another device or release may choose "
    "otherwise, so mend the model too, as the cause says."
)


def repair(harness: Harness, examination: Examination, known: Sequence[Fault], options: Options) -> None:
    """Enters the fix, or the reason why there is none, in the findings. So it does with the faults that it meets."""
    harness.progress.begin("fix")
    harness.budget.require()
    findings, search = examination.findings, _Search(harness, examination.findings, known)
    outcome: Verified | NoFix
    if known[0].left:
        outcome = search.moved()
    elif examination.original and examination.comparison:
        outcome = search.from_restored(Restoring(examination.original, examination.comparison))
    else:
        outcome = search.from_users_model()
        if isinstance(outcome, NoFix) and options.fix_for_shapes:
            outcome = search.from_fixed_shapes() or outcome
    if isinstance(outcome, NoFix):
        findings.remedies.no_fix = outcome
    elif options.no_cpu_fallback and not known[0].left:
        search.publish_and_move(outcome)
    else:
        _publish(findings, outcome)


def _publish(findings: Findings, verified: Verified) -> None:
    findings.remedies.fix = verified.fix
    findings.remedies.folders.append(verified.folder)
    findings.on_change()


class _Search:
    """Depth first: a change that leaves its own nodes failing is taken back, and the next is tried."""

    def __init__(self, harness: Harness, findings: Findings, known: Sequence[Fault]) -> None:
        self._harness, self._findings, self._subject = harness, findings, findings.subject
        self._first, self._met = known[0], list(known)
        self._whole = replace(self._first.as_given, runs=self._first.inputs.runs, file=None)
        self._same = Expectation(same_as=self._subject.untouched, cured=self._first, on_nearby_inputs=True)
        self._own_nodes = _plain_nodes_of(self._subject.origins.model)
        self._restoring: Restoring | None = None
        self._attempts = 0

    def from_users_model(self) -> Verified | NoFix:
        return self._repair(Draft(self._whole, self._same), self._first, 1)

    def moved(self) -> Verified | NoFix:
        """For a model whose only faults are fallbacks."""
        mover = Mover(self._harness, self._findings, self._first, self._follow_moves)
        outcome = mover.moved(Draft(self._whole, self._same), 1)
        return mover.with_placements(outcome) if isinstance(outcome, Verified) else outcome

    def publish_and_move(self, repaired: Verified) -> None:
        """A model that runs is written at once. One with fewer nodes on the CPU provider then takes its place."""
        findings, mover = self._findings, Mover(self._harness, self._findings, self._first, self._follow_moves)
        _publish(findings, mover.with_placements(repaired))
        findings.remedies.is_moving = True
        if isinstance(outcome := mover.moved(repaired.draft, self._number_of_first_fallback), Verified):
            _publish(findings, mover.with_placements(outcome))
        findings.remedies.is_moving = False

    @property
    def _number_of_first_fallback(self) -> int:
        return next((number for number, fault in enumerate(self._met, start=1) if fault.left), 1)

    def _follow_moves(self, draft: Draft) -> Verified | NoFix | Refused:
        return self._follow(draft, None, self._number_of_first_fallback)

    def from_fixed_shapes(self) -> Verified | NoFix | None:
        """None if the inputs have no dynamic dimension."""
        if (frozen := frozen_inputs(self._whole)) is None:
            return None
        self._attempts = 0
        proof = prove(self._harness, Workpiece(self._harness, self._whole), Edited.of(frozen).flat)
        changes, expected = (Change(*FIX_SHAPES, [], proof=proof),), replace(self._same, on_usual_inputs=False)
        return self._repair(Draft(frozen, expected, changes, is_for_shapes=True), self._first, 1)

    def from_restored(self, restoring: Restoring) -> Verified | NoFix:
        """The regions are chosen on the failing inputs, and once more on all if that gives no model."""
        outcome = self._with_restored(restoring)
        if isinstance(outcome, NoFix) and restoring.regions:
            self._harness.progress.begin("fix")
            if again := restoring.for_all_inputs(self._harness, self._first):
                return self._with_restored(again)
        return outcome

    def _with_restored(self, restoring: Restoring) -> Verified | NoFix:
        """The runtime's own optimizers may break the restored nodes as the converter did. That is repaired too."""
        if not self._harness.rules.tolerance:
            self._findings.faults[0] = restoring.with_trade_off(self._first)
        if not restoring.regions:
            return NoFix(restoring.why_none)
        draft = Draft(restoring.case, restoring.expectation(self._first), (restoring.change,))
        self._restoring, self._own_nodes = restoring, _plain_nodes_of(draft.case.model)
        outcome = self._follow(draft, self._first, 1)
        if isinstance(outcome, Refused):
            return draft.given_up(f"With those changes, the whole model {outcome.why}.")
        return outcome

    def _repair(self, draft: Draft, fault: Fault, number: int) -> Verified | NoFix:
        self._harness.progress.begin("fix")
        if reason := why_no_rewrite_helps(fault):
            return draft.given_up(reason)
        on_target = OnTarget(self._harness, fault, self._findings.remedies.harmful_probes)
        search = EditSearch(self._harness, fault, draft.case, on_target)
        for attempt in itertools.islice(_drafts_after(draft, search, fault, number), MOST_ATTEMPTS_FOR_A_FAULT):
            if self._attempts == MOST_ATTEMPTS:
                return draft.given_up(f"The model still fails after {MOST_ATTEMPTS} attempts.", search.tried)
            self._attempts += 1
            outcome = self._follow(attempt, fault, number)
            if not isinstance(outcome, Refused):
                return outcome
            result = f"the repro passes, but the whole model {outcome.why}"
            search.tried.append(Experiment(attempt.changes[-1].rewrite, result))
            self._harness.progress.begin("fix")
        return draft.given_up(self._what_still_fails(fault, number, has_tried=bool(search.tried)), search.tried)

    def _follow(self, draft: Draft, fault: Fault | None, number: int) -> Verified | NoFix | Refused:
        """What comes of a draft that is meant to be rid of `fault`, through all the faults that lie behind that one.

        Without `fault`, the draft has only moved nodes to the provider.
        """
        fixed, folder = written(self._subject, draft.case)
        if draft.changes and is_false_detour(self._harness, fixed, draft.changes[-1]):
            shutil.rmtree(folder, ignore_errors=True)
            return Refused("was not run, since those nodes or their carrier stay on the provider")
        candidate = Candidate(fixed, draft.expected)
        verified = verify(self._harness, candidate)
        if verified.verdict is Verdict.PASS:
            return self._fix(draft, candidate, verified, folder)
        try:
            left = verified.fault and locate(self._harness, verified.fault)
        except UnconfirmedError:
            return Refused(FAILED_ONCE)
        finally:
            shutil.rmtree(folder, ignore_errors=True)  # on Windows, a worker that hangs may still hold the file
        return self._go_on(draft, fault, number, left) if left else Refused(verified.result)

    def _go_on(self, draft: Draft, fault: Fault | None, number: int, left: Fault) -> Verified | NoFix | Refused:
        draft = replace(draft, case=replace(left.as_given, file=None)).checked_against_itself()
        after = Workpiece(self._harness, draft.case)
        if not self._is_at_the_same_nodes(left, after, draft, fault):
            left = narrow(self._harness, left)
        if self._is_at_the_same_nodes(left, after, draft, fault):
            return Refused(f"has {left.failure.phrase} at those nodes")
        if any(map(self._is_new, after.counterparts(left.best, left.located).values())):
            if left.failure.kind == "device_lost":  # to repair the repair would cost more resets than another takes
                return Refused(f"has {left.failure.phrase} beside those nodes")
            # This is no fault of the user's model, so it gets no repro of its own.
            outcome = self._repair(draft, diagnose_for_a_fix(self._harness, left), number)
            return (
                outcome if isinstance(outcome, Verified) else Refused(f"has {left.failure.phrase} beside those nodes")
            )
        return self._repair(draft, *self._as_further_fault(left))

    def _is_new(self, node: NodeProto) -> bool:
        return not bodies_of(node) and node.SerializeToString() not in self._own_nodes

    def _is_at_the_same_nodes(self, left: Fault, after: Workpiece, draft: Draft, fault: Fault | None) -> bool:
        nodes = [node for node in after.counterparts(left.best, left.located).values() if not bodies_of(node)]
        if fault is None or not all(key_of(node) in draft.touched or self._is_new(node) for node in nodes):
            return False
        return any(map(self._is_new, nodes)) or fault.oracle.signature.matches(left.oracle.signature)

    def _as_further_fault(self, fault: Fault) -> tuple[Fault, int]:
        """With its cause and its number. It gets its repro later, and none if it is a known one in another place."""
        number = number_among(self._met, fault)
        self._findings.behind.append((number or len(self._met) + 1, fault))
        if number:
            return fault.with_cause_of(self._met[number - 1]), number
        self._harness.progress.notice(f"There is a further fault: {fault.failure.phrase}.")
        self._met.append(diagnose_for_a_fix(self._harness, fault))
        return self._met[-1], len(self._met)

    def _what_still_fails(self, fault: Fault, number: int, *, has_tried: bool) -> str:
        operators = listed(list(dict.fromkeys(fault.best.operators))[:5]) or "the model"
        what = f"{fault.failure.phrase} in {operators}"
        if len(self._met) > 1:
            what = f"fault {number}, {what}"
        if number > 1 and fault.inputs != self._first.inputs:
            what += f", with {fault.inputs.description}"
        if has_tried:
            return f"This still fails: {what}. No rewrite that was tried repairs it and is proved right."
        return f"This still fails: {what}. No rewrite can be proved to hold for those nodes."

    def _fix(self, draft: Draft, candidate: Candidate, verified: Verification, folder: Path) -> Verified | Refused:
        detoured = [place for change in draft.changes if change.rewrite == DETOUR for place in change.nodes]
        with self._harness.budget.suspended():  # a verified model is not given up for the sake of its description
            detour = measure_detour(self._harness, self._subject, candidate.subject, detoured) if detoured else None
            if detoured and not detour:
                return Refused("passes with those nodes still on the provider, which is no detour")
            checked = as_checked(self._harness, candidate, verified)
            time = measure_time(self._harness, candidate, draft.case.runs[-1])
        if any(fault.mismatch and fault.mismatch.undefined and fault.blame == "model" for fault in self._met):
            checked = replace(checked, notes=[*checked.notes, _STILL_OPEN])
        pairs = zip(self._subject.case.model.graph.input, draft.case.model.graph.input, strict=False)
        shapes = {new.name: shape_of(new.type) or [] for old, new in pairs if old.type != new.type}
        restoration = self._restoring.achieved(verified, folder) if self._restoring else None
        fix = Fix(draft.merged_changes(), checked, time, shapes if draft.is_for_shapes else None, restoration, detour)
        fix = replace(fix, interface_changes=interface_changes(self._whole.model, draft.case.model))
        return Verified(fix, draft, candidate.subject, folder)


def _drafts_after(draft: Draft, search: EditSearch, fault: Fault, number: int) -> Iterator[Draft]:
    if draft.is_for_shapes and fault.needs_dynamic_shapes and len(draft.changes) == 1:
        yield replace(draft, touched=search.known_nodes)
    for edit in search.edits(has_come_back=any(change.fault == number and change.nodes for change in draft.changes)):
        changes = (*draft.changes, replace(edit.change, fault=number))
        yield replace(draft, case=edit.case, changes=changes, touched=edit.touched)


def _plain_nodes_of(model: ModelProto) -> set[bytes]:
    return {node.SerializeToString() for node in nodes_in(model.graph) if not bodies_of(node)}
