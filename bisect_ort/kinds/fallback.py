"""Fallbacks as faults: with `--no-cpu-fallback`, each reason for which the provider leaves nodes is one."""

from collections.abc import Iterator
from dataclasses import replace

from bisect_ort.diagnose.diagnose import confirmed_twin
from bisect_ort.diagnose.experiments import Experiments, newer_release_that_passes
from bisect_ort.diagnose.placement.reasons import Reason, find_reason, reason_in_the_neighbours
from bisect_ort.errors import NothingTakenError
from bisect_ort.facts.changed_settings import Cure
from bisect_ort.facts.covered import InputSet
from bisect_ort.facts.diagnosis import Condition, Diagnosis, Evidence
from bisect_ort.facts.fault import Fallback
from bisect_ort.facts.repro import Cause, Repro
from bisect_ort.facts.subject import Subject
from bisect_ort.facts.unfinished import Unfinished
from bisect_ort.facts.where_it_runs import Placement
from bisect_ort.failure.failure import Failure
from bisect_ort.failure.signature import signature_of
from bisect_ort.kinds.steps import Steps
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.oracle import Oracle
from bisect_ort.trials.verdict import Verdict
from bisect_ort.units import counted

_MOST_CAUSES_NAMED = 5


def fallbacks_in(harness: Harness, subject: Subject, inputs: InputSet, placement: Placement) -> Iterator[Fallback]:
    """Yields a fault for each group of nodes that is left. Its message names a node, so locating it takes few trials.

    They are not ordered by their cost, since times vary, and a baseline must meet the same fault each time.
    """
    whole = subject.untouched.with_runs(inputs.runs)
    for group in sorted(placement.left_to_cpu, key=lambda each: (-len(each.nodes), each.op_type)):
        failure = Failure.of_fallback(group.op_type, str(replace(group.nodes[0], function=None)))
        has_answers = harness.reference.exists and harness.reference.observe(replace(whole, file=None)).ran_through
        oracle = Oracle(
            subject.target,
            signature_of(failure),
            harness.rules.full_seconds,
            reference_reaches="run" if has_answers else None,
        )
        yield Fallback(
            subject=subject,
            inputs=inputs,
            whole=whole,
            failure=failure,
            oracle=oracle,
            best=whole,
            located=whole,
            left=group,
        )


def hidden_fallbacks(subject: Subject) -> Unfinished:
    """Says that no fallback could be looked for, since another fault keeps the model from making a session."""
    nodes = counted(subject.case.node_count, "node")
    text = f"A fault hides which of the model's {nodes} the provider leaves to the CPU provider."
    return Unfinished("hidden_nodes", text)


def with_causes(error: NothingTakenError, subject: Subject, placement: Placement | None) -> NothingTakenError:
    """Returns the error for a model of which the provider takes nothing, with the causes that the placement shows."""
    groups = placement.left_to_cpu if placement else []
    causes = [group.text for group in groups if group.aspect != "unknown"][:_MOST_CAUSES_NAMED]
    if not causes or error.has_logged_reason:
        return error
    if any(group.aspect == "dynamic_shape" for group in groups):
        causes.append("Try --free-dim NAME=SIZE.")
    reason = " ".join([*causes, "--no-cpu-fallback --fix tries to move the nodes to the provider."])
    return NothingTakenError(subject.target.provider, reason)


class FallbackSteps(Steps[Fallback]):
    """A fallback is located and minimized like an error, since its trials fail if the provider leaves the operator."""

    def diagnose(self, fault: Fallback, repro: Repro) -> Iterator[Cause]:
        """Yields why the provider leaves the node, and then adds the nearest form that it takes as the twin.

        The trigger stands without a twin, since a provider may take a form and then get it wrong.
        """
        harness, target, op_type = self.harness, repro.oracle.target, fault.left.op_type
        harness.progress.begin("diagnose")
        if op_type in repro.case.operators and repro.case.node_count > 1:
            reason = reason_in_the_neighbours(target, op_type)
        else:
            reason = find_reason(harness, target, repro.case, op_type)
        yield (cause := self._cause(repro, reason, op_type))
        if reason.taken:
            yield replace(cause, twin=confirmed_twin(harness, repro.oracle, reason.taken, fault.subject.scratch))

    def _cause(self, repro: Repro, reason: Reason, op_type: str) -> Cause:
        """Turns the reason into a diagnosis, after trying the repro with each change of settings that it names."""
        harness, target = self.harness, repro.oracle.target
        experiments = Experiments(harness, repro.oracle, repro.case)
        cures = [*(Cure(disabled_optimizers=[name]) for name in reason.optimizers), *reason.switches]
        cures = [cure for cure in cures if experiments.run_with(cure) is Verdict.PASS]
        logged = harness.placement.of_nodes(repro.case, target.keeping_names()).logged
        diagnosis = Diagnosis(
            blame="optimizer" if reason.optimizers else "kernel",
            sentence=_request(reason, target.facts.title, op_type),
            optimizers=list(reason.optimizers),
            placement=logged.node_counts,
            placed_nodes=logged.nodes,
            experiments=experiments.record,
            passes_on_release=newer_release_that_passes(harness, repro),
            each_optimizer_cures=bool(reason.optimizers),
            trigger=[Condition(reason.aspect, reason.text, reason.failing)],
        )
        return Cause(diagnosis, Evidence(cures=cures, log=logged))


def _request(reason: Reason, title: str, op_type: str) -> str:
    """Says what a feature request would ask for."""
    if reason.optimizers:
        return f"To keep that work, {title} would have to take {op_type}, or the optimizer to leave those nodes alone."
    return f"To keep that work, {title} would have to take {op_type} {reason.failing}".rstrip() + "."
