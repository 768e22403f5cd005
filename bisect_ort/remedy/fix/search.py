"""The search of `--fix`: it runs each proposed change in the whole model, and goes on with any fault that is left."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import replace

from onnx import NodeProto

from bisect_ort.diagnose.diagnose import diagnose_for_a_fix
from bisect_ort.errors import UnconfirmedError
from bisect_ort.facts.fault import Fault
from bisect_ort.facts.repro import Diagnosed
from bisect_ort.facts.subject import Subject
from bisect_ort.graph.flatten import flattened
from bisect_ort.graph.walk import bodies_of, nodes_in
from bisect_ort.kinds import steps_for
from bisect_ort.reduction.minimize import narrow
from bisect_ort.remedy.detour_placement import is_false_detour
from bisect_ort.remedy.fix.by_rewriting import Rewriting
from bisect_ort.remedy.fix.drafts import Draft, Failed, FurtherFault, Proposal, Proposer, Stuck, Verified
from bisect_ort.remedy.fix.shipping import described_fix, written
from bisect_ort.remedy.verify import FAILED_ONCE, Candidate, Verification, verify
from bisect_ort.remedy.workpiece import Workpiece, key_of
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.verdict import Verdict

log = logging.getLogger(__name__)

MOST_ATTEMPTS = 40  # at repairing faults in the whole model, from one starting point


class FixSearch:
    """Searches depth first. For each proposal, one of four things happens:

    - The written file meets every goal. That is the fix.
    - It fails at the changed nodes. The change is taken back, and the proposer's next one is tried.
    - It fails beside them, in a node that a change has made. That is repaired in turn, or the change is taken back.
    - It fails elsewhere. That is a further fault of the user's model, and the search goes on from this draft.
      If no change repairs that fault, the search is `Stuck`: another change for the earlier one would not help.
    """

    def __init__(self, harness: Harness, subject: Subject, known: Sequence[Diagnosed]) -> None:
        self.faults = list(known)  # and those that the search meets. A change names its fault by its place here.
        self._harness, self._subject = harness, subject
        self._attempts_left = MOST_ATTEMPTS

    def run(self, proposer: Proposer) -> Verified | Stuck:
        """Returns the fix that the proposer's changes lead to, or why there is none."""
        self._attempts_left = MOST_ATTEMPTS
        return self._search(proposer)

    def _search(self, proposer: Proposer) -> Verified | Stuck:
        verified = []
        for proposal in proposer.proposals():
            outcome = self._judge(proposal)
            if not isinstance(outcome, Verified):
                name = proposal.draft.changes[-1].rewrite
                if isinstance(outcome, Failed):
                    log.info("Taking back %s. The whole model %s.", name, outcome.why)
                else:
                    log.info("There is no fix after %s. %s", name, outcome.no_fix.reason)
                proposer.take_back(outcome)
                continue
            verified.append(outcome)
            if proposal.is_complete:
                break
        return proposer.choose(verified) or proposer.give_up()

    def _judge(self, proposal: Proposal) -> Verified | Failed | Stuck:
        """Writes the draft, verifies the file, and follows the first fault that it has to the end."""
        harness, draft = self._harness, proposal.draft
        if proposal.meant_for:
            if not self._attempts_left:
                return draft.given_up(f"The model still fails after {MOST_ATTEMPTS} attempts.")
            self._attempts_left -= 1
        fixed, folder = written(self._subject, draft.case)
        outcome = self._verify(fixed, draft)
        if isinstance(outcome, Verification):
            log.info("The whole model passes with %s.", ", ".join(each.rewrite for each in draft.changes))
            fix = described_fix(harness, self._subject, fixed, draft, outcome, self.faults)
            return fix if isinstance(fix, Failed) else Verified(fix, draft, fixed, folder, outcome)
        try:
            left = outcome if isinstance(outcome, Failed) else steps_for(harness, outcome).locate(outcome)
        except UnconfirmedError:
            left = Failed(FAILED_ONCE)
        finally:
            shutil.rmtree(folder, ignore_errors=True)  # on Windows, a worker that hangs may still hold the file
        return left if isinstance(left, Failed) else self._go_on(proposal, left)

    def _verify(self, fixed: Subject, draft: Draft) -> Verification | Fault | Failed:
        """Returns the first goal's verification if the file meets every goal, and else what stands in the way."""
        passed: list[Verification] = []
        for goal in draft.goals:
            on_target = replace(fixed, target=goal.target)
            if not passed and is_false_detour(self._harness, on_target, draft.changes[-1]):
                return Failed("was not run, since those nodes or their carrier stay on the provider")
            verification = verify(self._harness, Candidate(on_target, goal.expected))
            if verification.verdict is not Verdict.PASS:
                return verification.fault or Failed(verification.result)
            passed.append(verification)
        return passed[0]

    def _go_on(self, proposal: Proposal, left: Fault) -> Verified | Failed | Stuck:
        """Decides by where the fault `left` lies whether the change has failed, has caused it, or has uncovered it."""
        harness = self._harness
        draft = replace(proposal.draft, case=replace(left.as_given, file=None)).checked_against_itself()
        changed = _ChangedModel(harness, draft, proposal)
        if not changed.fails_at_the_change(left):
            left = narrow(harness, left)  # without the nodes that it does not need, it may lie there after all
        if changed.fails_at_the_change(left):
            return Failed(f"has {left.failure.phrase} at those nodes")
        if not changed.has_caused(left):
            return self._repair_further_fault(draft, left)
        failed = Failed(f"has {left.failure.phrase} beside those nodes")
        if left.failure.kind == "device_lost":  # to repair the repair would cost more resets than another change
            return failed
        log.info("The change has led to %s, which is repaired in turn.", left.failure.phrase)
        outcome = self._search(Rewriting(harness, draft, diagnose_for_a_fix(harness, left), proposal.number))
        return outcome if isinstance(outcome, Verified) else failed

    def _repair_further_fault(self, draft: Draft, fault: Fault) -> Verified | Stuck:
        """Goes on with a fault of the user's own. Another place of an earlier fault needs no diagnosis."""
        number = next((at for at, known in enumerate(self.faults, start=1) if known.is_repeated_by(fault)), None)
        if number is None:
            self._harness.progress.notice(f"There is a further fault: {fault.failure.phrase}.")
            self.faults.append(diagnose_for_a_fix(self._harness, fault))
            number = len(self.faults)
        draft = replace(draft, further_faults=(*draft.further_faults, FurtherFault(number, fault)))
        diagnosed = Diagnosed(fault, self.faults[number - 1].cause)
        return self._search(Rewriting(self._harness, draft, diagnosed, number, among=self.faults))


class _ChangedModel:
    """Tells how a fault that a draft still has relates to the draft's changes."""

    def __init__(self, harness: Harness, draft: Draft, proposal: Proposal) -> None:
        self._proposal, self._model = proposal, Workpiece(harness, draft.case)
        own = nodes_in(flattened(draft.start.model).model.graph)
        self._own_nodes = {node.SerializeToString() for node in own if not bodies_of(node)}

    def fails_at_the_change(self, left: Fault) -> bool:
        """Whether the fault lies wholly in the nodes that the latest change was meant for, or has made."""
        fault, touched, nodes = self._proposal.meant_for, self._proposal.touched, self._nodes_of(left)
        if fault is None or not all(key_of(node) in touched or self._is_new(node) for node in nodes):
            return False
        return any(map(self._is_new, nodes)) or fault.oracle.signature.matches(left.oracle.signature)

    def has_caused(self, left: Fault) -> bool:
        """Whether the fault needs a node that a change has made. It is then not the user's, and gets no repro."""
        return any(map(self._is_new, self._nodes_of(left)))

    def _nodes_of(self, fault: Fault) -> list[NodeProto]:
        return [node for node in self._model.counterparts(fault.best, fault.located).values() if not bodies_of(node)]

    def _is_new(self, node: NodeProto) -> bool:
        return node.SerializeToString() not in self._own_nodes
