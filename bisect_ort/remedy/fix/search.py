"""The search of `--fix`: it runs each proposed change in the whole model, and goes on with any fault that is left."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import replace

from onnx import NodeProto

from bisect_ort.diagnose.diagnose import diagnose_for_a_fix
from bisect_ort.errors import UnconfirmedError
from bisect_ort.facts.fault import Fault
from bisect_ort.facts.fix import OnCpu
from bisect_ort.facts.repro import Diagnosed
from bisect_ort.facts.subject import Subject
from bisect_ort.graph.flatten import flattened
from bisect_ort.graph.walk import bodies_of, nodes_in
from bisect_ort.kinds import steps_for
from bisect_ort.reduction.minimize import narrow
from bisect_ort.remedy.detour_placement import is_false_detour
from bisect_ort.remedy.fix.by_rewriting import Rewriting
from bisect_ort.remedy.fix.drafts import Draft, Failed, FurtherFault, OtherTarget, Proposal, Proposer, Stuck, Verified
from bisect_ort.remedy.fix.fallback_check import check_on_cpu
from bisect_ort.remedy.fix.shipping import described_fix, written
from bisect_ort.remedy.verify import FAILED_ONCE, Candidate, Verification, verify
from bisect_ort.remedy.workpiece import Workpiece, key_of
from bisect_ort.runtime.providers import CPU
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.verdict import Verdict

log = logging.getLogger(__name__)

MOST_ATTEMPTS = 40  # at repairing faults in the whole model, from one starting point


class FixSearch:
    """Searches depth first. For each proposal, one of four things happens:

    - The written file meets every goal. That is the fix.
    - It fails at the changed nodes, in an operator of the fault. The change is taken back, and the next one is tried.
    - It fails in another node that a change has made. That is repaired in turn, or the change is taken back.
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
        if isinstance(outcome, list):
            on_cpu = self._on_cpu(fixed, draft)
            if isinstance(on_cpu, Failed):
                shutil.rmtree(folder, ignore_errors=True)
                return on_cpu
            log.info("The whole model passes with %s.", ", ".join(each.rewrite for each in draft.changes))
            fix = described_fix(harness, self._subject, fixed, draft, outcome, self.faults)
            if isinstance(fix, Failed):
                return fix
            return Verified(replace(fix, on_cpu=on_cpu), draft, fixed, folder, outcome[0])
        try:
            left = (
                outcome
                if isinstance(outcome, Failed)
                else steps_for(self._harness_of(draft, outcome), outcome).locate(outcome)
            )
        except UnconfirmedError:
            left = Failed(FAILED_ONCE)
        finally:
            shutil.rmtree(folder, ignore_errors=True)  # on Windows, a worker that hangs may still hold the file
        return left if isinstance(left, Failed) else self._go_on(proposal, left)

    def _harness_of(self, draft: Draft, fault: Fault) -> Harness:
        return other.harness if (other := draft.other_target_of(fault)) else self._harness

    def _verify(self, fixed: Subject, draft: Draft) -> list[Verification] | Fault | Failed:
        """Returns the verification on each goal if the file meets them all, and else what stands in the way."""
        passed: list[Verification] = []
        for goal in draft.goals:
            harness, name = (
                (goal.other.harness, goal.other.subject.target_name) if goal.other else (self._harness, None)
            )
            on_target = fixed.on_the_target_of(goal.other.subject) if goal.other else replace(fixed, target=goal.target)
            if draft.changes[-1].target == name and is_false_detour(harness, on_target, draft.changes[-1]):
                return Failed("was not run, since those nodes or their carrier stay on the provider")
            if name:
                harness.progress.notice(f"Checking the changed model on {name}.")
            verification = verify(harness, Candidate(on_target, goal.expected))
            if verification.verdict is not Verdict.PASS:
                return verification.fault or Failed(verification.result + (f" on {name}" if name else ""))
            passed.append(verification)
        return passed

    def _on_cpu(self, fixed: Subject, draft: Draft) -> OnCpu | Failed | None:
        """Checks the file on the optimized CPU provider of each target's runtime, and returns the worst result."""
        cured, results = self.faults[0].fault, []
        everywhere = [OtherTarget(self._harness, self._subject), *draft.other_targets]
        on_a_provider = (each for each in everywhere if each.subject.target.provider != CPU)
        for each in {each.subject.target.runtime: each for each in on_a_provider}.values():
            result = check_on_cpu(each.harness, each.subject, fixed.on_the_target_of(each.subject), cured)
            if isinstance(result, Failed):
                return result
            results += [result] if result else []
        return min(results, key=lambda result: result == "passes", default=None)

    def _go_on(self, proposal: Proposal, left: Fault) -> Verified | Failed | Stuck:
        """Decides by where the fault `left` lies whether the change has failed, has caused it, or has uncovered it."""
        harness, there = self._harness_of(proposal.draft, left), proposal.draft.where(left)
        draft = replace(proposal.draft, case=replace(left.as_given, file=None)).checked_against_itself()
        changed = _ChangedModel(harness, draft, proposal)
        if not changed.fails_at_the_change(left):
            left = narrow(harness, left)  # without the nodes that it does not need, it may lie there after all
        is_at_the_change = changed.fails_at_the_change(left)
        if not (is_at_the_change or changed.has_caused(left)):
            return self._repair_further_fault(draft, left)
        failed = Failed(f"has {left.failure.phrase}{there} {'at' if is_at_the_change else 'beside'} those nodes")
        if left.failure.kind == "device_lost":  # to repair the repair would cost more resets than another change
            return failed
        if is_at_the_change and (
            left.oracle.is_costly or not changed.is_in_other_operators(left := narrow(harness, left))
        ):
            return failed
        log.info("The change has led to %s, which is repaired in turn.", left.failure.phrase)
        diagnosed = diagnose_for_a_fix(harness, left)
        # A detour for a part of the new nodes is no better than one for the old node, so that is tried first.
        stays = is_at_the_change and not proposal.is_last_resort
        rewriting = Rewriting(harness, draft, diagnosed, proposal.number, is_last_step=is_at_the_change, stays=stays)
        outcome = self._search(rewriting)
        return outcome if isinstance(outcome, Verified) else replace(failed, may_end_in_a_detour=stays)

    def _repair_further_fault(self, draft: Draft, fault: Fault) -> Verified | Stuck:
        """Goes on with a fault of the user's own. Another place of an earlier fault needs no diagnosis."""
        harness, name = self._harness_of(draft, fault), fault.subject.target_name
        earlier = (at for at, known in enumerate(self.faults, start=1) if known.fault.subject.target_name == name)
        number = next((at for at in earlier if self.faults[at - 1].is_repeated_by(fault)), None)
        if number is None:
            harness.progress.notice(f"There is a further fault{draft.where(fault)}: {fault.failure.phrase}.")
            self.faults.append(diagnose_for_a_fix(harness, fault))
            number = len(self.faults)
        if not draft.other_target_of(fault):  # another target's fault gets its repro from that target's own run
            draft = replace(draft, further_faults=(*draft.further_faults, FurtherFault(number, fault)))
        diagnosed = Diagnosed(fault, self.faults[number - 1].cause)
        return self._search(Rewriting(harness, draft, diagnosed, number, among=self.faults))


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

    def is_in_other_operators(self, left: Fault) -> bool:
        """Whether the fault has none of the operators of the one that the latest change was meant for."""
        meant_for = self._proposal.meant_for
        return meant_for is not None and set(left.best.operators) & set(meant_for.best.operators) <= {"Constant"}

    def has_caused(self, left: Fault) -> bool:
        """Whether the fault needs a node that a change has made. It is then not the user's, and gets no repro."""
        return any(map(self._is_new, self._nodes_of(left)))

    def _nodes_of(self, fault: Fault) -> list[NodeProto]:
        return [node for node in self._model.counterparts(fault.best, fault.located).values() if not bodies_of(node)]

    def _is_new(self, node: NodeProto) -> bool:
        return node.SerializeToString() not in self._own_nodes
