"""Adds the placement to the examination of a model. With `--no-cpu-fallback`, each cause in it is a fault."""

from collections.abc import Iterator
from dataclasses import replace

from bisect_ort.diagnose.experiments import Experiments
from bisect_ort.diagnose.placement.survey import survey
from bisect_ort.diagnose.placement.why_left import Cause, cause_in_the_neighbours, find_cause
from bisect_ort.diagnose.users_side import newer_release_that_passes
from bisect_ort.errors import NothingTakenError
from bisect_ort.examine.examine import Examination
from bisect_ort.facts.changed_settings import Cure
from bisect_ort.facts.covered import InputSet
from bisect_ort.facts.diagnosis import Condition, Diagnosis, Evidence
from bisect_ort.facts.fault import Fault
from bisect_ort.facts.findings import Findings, Sighting
from bisect_ort.facts.unfinished import Unfinished
from bisect_ort.facts.where_it_runs import LeftToCpu
from bisect_ort.failure.failure import Failure
from bisect_ort.failure.signature import signature_of
from bisect_ort.graph.case import Case
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.oracle import Oracle
from bisect_ort.trials.verdict import Verdict
from bisect_ort.units import counted

_MOST_CAUSES_NAMED = 5


def faults_and_fallbacks(harness: Harness, examination: Examination, *, is_fallback_a_fault: bool) -> Iterator[Fault]:
    """A fault that stops the model, or spoils its results, comes before any fallback."""
    findings, nothing_taken = examination.findings, None
    try:
        yield from examination
    except NothingTakenError as error:
        nothing_taken = error
    note_placement(harness, findings, examination.first_inputs)
    groups = findings.placement.left_to_cpu if findings.placement else []
    if nothing_taken and not (groups and is_fallback_a_fault):
        raise _with_causes(nothing_taken, findings, groups)
    if is_fallback_a_fault and findings.faults and not findings.placement:
        nodes = counted(findings.subject.case.node_count, "node")
        text = f"A fault hides which of the model's {nodes} the provider leaves to the CPU provider."
        findings.leave(Unfinished("hidden_nodes", text))
    # Not by their cost, since times vary, and a baseline must meet the same fault each time.
    for group in sorted(groups if is_fallback_a_fault else [], key=lambda each: (-len(each.nodes), each.op_type)):
        fault = _fault_of(harness, findings, group, examination.first_inputs)
        findings.sighted(Sighting(fault.failure))
        yield fault


def note_placement(harness: Harness, findings: Findings, inputs: InputSet) -> None:
    """Enters it in the findings, unless that would meet a fault again: in making a session, or on the reference."""
    faults = [fault for fault in findings.faults if fault.subject.is_users_own]
    if findings.placement or not harness.trials.can_tell_placement(findings.subject.target):
        return
    if not any(each.failure.stage == "create" or (each.oracle.is_costly and each.reference_failure) for each in faults):
        harness.progress.begin("placement")
        may_run = all(fault.failure.kind == "mismatch" for fault in faults)
        findings.placement = survey(harness, findings.subject, inputs.runs, may_run=may_run)


def _with_causes(error: NothingTakenError, findings: Findings, groups: list[LeftToCpu]) -> NothingTakenError:
    causes = [group.text for group in groups if group.aspect != "unknown"][:_MOST_CAUSES_NAMED]
    if not causes or error.has_logged_reason:
        return error
    if any(group.aspect == "dynamic_shape" for group in groups):
        causes.append("Try --free-dim NAME=SIZE.")
    reason = " ".join([*causes, "--no-cpu-fallback --fix tries to move the nodes to the provider."])
    return NothingTakenError(findings.subject.target.provider, reason)


def _fault_of(harness: Harness, findings: Findings, group: LeftToCpu, inputs: InputSet) -> Fault:
    """It is still to be located. The message names a node, so that takes few trials."""
    subject, whole = findings.subject, findings.subject.untouched.with_runs(inputs.runs)
    failure = Failure.of_fallback(group.op_type, str(replace(group.nodes[0], function=None)))
    has_answers = harness.reference.exists and harness.reference.observe(replace(whole, file=None)).ran_through
    oracle = Oracle(
        subject.target,
        signature_of(failure),
        harness.rules.full_seconds,
        reference_reaches="run" if has_answers else None,
    )
    return Fault(
        subject=subject,
        inputs=inputs,
        whole=whole,
        failure=failure,
        oracle=oracle,
        best=whole,
        located=whole,
        left=group,
    )


def diagnose_fallback(harness: Harness, fault: Fault) -> tuple[Fault, Case | None]:
    """The fault with its cause, and the nearest case that the provider takes."""
    repro = fault.confirmed
    target, op_type = repro.oracle.target, repro.oracle.signature.left_operator
    assert op_type
    if op_type in repro.case.operators and repro.case.node_count > 1:
        cause = cause_in_the_neighbours(target, op_type)
    else:
        cause = find_cause(harness, target, repro.case, op_type)
    experiments = Experiments(harness, repro.oracle, repro.case)
    cures = [Cure(disabled_optimizers=[name]) for name in cause.optimizers]
    cures = [cure for cure in cures if experiments.run(str(cure), cure.applied_to(target)) is Verdict.PASS]
    logged = harness.placement.of_nodes(repro.case, target.keeping_names()).logged
    diagnosis = Diagnosis(
        blame="optimizer" if cause.optimizers else "kernel",
        sentence=_request(cause, target.facts.title, op_type),
        optimizers=list(cause.optimizers),
        placement=logged.node_counts,
        placed_nodes=logged.nodes,
        experiments=experiments.record,
        passes_on_release=newer_release_that_passes(harness, fault),
        each_optimizer_cures=bool(cause.optimizers),
        trigger=[Condition(cause.aspect, cause.text, cause.failing)],
    )
    return replace(fault, diagnosis=diagnosis, evidence=Evidence(cures=cures, log=logged)), cause.taken


def _request(cause: Cause, title: str, op_type: str) -> str:
    if cause.optimizers:
        return f"To keep that work, {title} would have to take {op_type}, or the optimizer to leave those nodes alone."
    return f"To keep that work, {title} would have to take {op_type} {cause.failing}".rstrip() + "."
