"""Builds `report.json` and `repro.json` from what was found. These are pure functions: they run and write nothing."""

from dataclasses import replace

from bisect_ort.examine.conversion.fault import ConversionFault
from bisect_ort.facts.diagnosis import Diagnosis
from bisect_ort.facts.endings import Inconclusive, Passes
from bisect_ort.facts.fault import Fault
from bisect_ort.facts.findings import Finding, Findings
from bisect_ort.facts.fix import Remedies
from bisect_ort.facts.measurements import Mismatch
from bisect_ort.facts.repro import Repro
from bisect_ort.facts.subject import Subject
from bisect_ort.facts.unfinished import Unfinished
from bisect_ort.failure import codes
from bisect_ort.failure.failure import Failure
from bisect_ort.failure.precision import precision_of
from bisect_ort.graph.annotations import annotations_in
from bisect_ort.graph.anonymize import remaining_values
from bisect_ort.graph.case import Case
from bisect_ort.graph.flatten import Place, flattened, place_of
from bisect_ort.graph.types import describe_type
from bisect_ort.graph.walk import all_nodes, is_constant, required_inputs
from bisect_ort.report.manifest import Manifest, StoredThreshold
from bisect_ort.report.privacy import scrubbed, scrubbed_target
from bisect_ort.report.schema import Recognised, Report, ReproInput, ReproSummary
from bisect_ort.report.wording import not_compared
from bisect_ort.result import Status
from bisect_ort.trials.progress import Counts
from bisect_ort.trials.rules import Rules
from bisect_ort.units import format_size, listed, shortened
from bisect_ort.version import VERSION

LARGEST_ATTACHMENT = 25 * 1000**2
_MOST_ELEMENTS_DESCRIBED = 1 << 20


def _bare_report(subject: Subject, status: Status, counts: Counts) -> Report:
    return Report(
        tool_version=VERSION,
        status=status,
        model=subject.name,
        original_nodes=subject.case.node_count,
        target=subject.target,
        test_command=subject.command,
        environment=subject.environment,
        generated_inputs=subject.inputs.generated,
        trials=counts.trials,
        seconds=counts.seconds,
        phases=counts.phases,
    )


def report_without_repro(findings: Findings, counts: Counts) -> Report:
    subject, outcome = findings.subject, findings.ending
    assert outcome
    report = replace(
        _bare_report(subject, findings.status_without_faults, counts),
        mismatch=_in_users_names(subject, outcome.mismatch),
        placement=findings.placement,
        unfinished=[*findings.unfinished, *_unverified(findings.remedies)],
    )
    if isinstance(outcome, Inconclusive):
        return replace(report, original_failure=outcome.failure, notes=list(findings.notes))
    return replace(
        report,
        unfinished=[*report.unfinished, *_uncompared(outcome)],
        unexpected_outputs=outcome.unexpected_outputs,
        not_compared=outcome.not_compared,
        coverage=outcome.coverage,
        conversion=outcome.conversion,
        diagnosis=outcome.diagnosis,
        workaround=findings.remedies.workaround,
        notes=[*outcome.notes, *findings.notes],
    )


def _uncompared(passes: Passes) -> list[Unfinished]:
    """Lists the results that the reference was to give, and could not. With `--reference none` there are none."""
    left_out = passes.not_compared
    if left_out and (passes.reference_fails or left_out.nodes or left_out.outputs):
        return [Unfinished("comparison", not_compared(left_out), blocks_a_pass=False)]
    return []


def _unverified(remedies: Remedies) -> list[Unfinished]:
    """Lists what the checks of the remedies have left undone. None of it bears on the user's own model."""
    checks = {
        "the fixed model": remedies.fix.verification if remedies.fix else None,
        "the workaround": remedies.workaround,
        "the stages": remedies.split,
    }
    return [
        replace(each, work="verification", text=f"In the check of {name}: {each.text}", blocks_a_pass=False)
        for name, check in checks.items()
        for each in (check.unfinished if check else ())
    ]


def report_of_first_failure(subject: Subject, failure: Failure, status: Status, counts: Counts) -> Report:
    """Returns the report on a failure that has not been located yet."""
    report = _bare_report(subject, status, counts)
    return replace(report, failure=failure, original_failure=failure, code_meaning=codes.explain(failure.code))


def _in_users_names(subject: Subject, mismatch: Mismatch | None) -> Mismatch | None:
    """Names the first wrong value as the user's model does. The search renames those in functions and bodies."""
    if mismatch is None or (place := subject.origins.places.get(mismatch.first_divergence or "")) is None:
        return mismatch
    return replace(mismatch, first_divergence=place.output, first_diverging_node=place)


def _nodes_of(subject: Subject, case: Case) -> list[Place]:
    """Lists the nodes of a case by their places in the model, and those of a function once for each call."""
    kept = flattened(case.model) if case.model.functions else None
    nodes = [node for node in all_nodes(kept.model if kept else case.model) if not is_constant(node)]
    return [(kept or subject.origins).place_of(node) for node in nodes]


def report_of_fault(
    findings: Findings, finding: Finding, remedies: Remedies, status: Status, counts: Counts, archive_bytes: int | None
) -> Report:
    """Returns the report on one fault, with those of the remedies that belong in it."""
    subject, fault, repro = findings.subject, finding.fault, finding.repro
    diagnosis = finding.cause.diagnosis if finding.cause else None
    failure = _presentable(subject, repro, repro.failure) if repro else fault.failure
    reference_failure = None
    if repro and repro.reference_failure:
        reference_failure = _presentable(subject, repro, repro.reference_failure)
    if diagnosis:
        diagnosis = replace(diagnosis, experiments=[*diagnosis.experiments, *remedies.experiments])
    return replace(
        _bare_report(subject, status, counts),
        failure=failure,
        code_meaning=codes.explain(failure.code),
        signature=repro.oracle.signature_to_report(repro.case, repro.failure) if repro else fault.oracle.signature,
        original_failure=fault.failure,
        reference_failure=reference_failure,
        threads=fault.oracle.target.threads,
        flakiness=fault.oracle.flakiness,
        mismatch=_in_users_names(subject, fault.measured),
        not_compared=fault.not_compared,
        failing_inputs=fault.inputs.as_tried(),
        rejects_every_input=bool(fault.inputs.rejection and reference_failure),
        unconfirmed_nodes=_nodes_of(subject, smaller) if (smaller := fault.smaller_unconfirmed) else [],
        size_dependence=fault.search.size_dependence,
        repro=_describe_repro(subject, finding, archive_bytes),
        places=list(finding.places),
        stored_place=finding.stored_place,
        placement=findings.placement,
        diagnosis=diagnosis,
        known_fault=_recognised(fault, diagnosis) if repro else None,
        workaround=remedies.workaround if repro else None,
        split=remedies.split,
        conversion=(remedies.conversion or fault.summary) if isinstance(fault, ConversionFault) else None,
        fix=remedies.fix,
        suggested_fix=remedies.suggested_fix,
        no_fix=remedies.no_fix,
        unfinished=[*_unfinished_repro(fault, status), *findings.unfinished, *_unverified(remedies)],
        notes=[*fault.notes, *_notes_on_repro(subject, fault, repro, archive_bytes), *findings.notes],
        history=list(fault.search.history),
    )


def _recognised(fault: Fault, diagnosis: Diagnosis | None) -> Recognised | None:
    """Returns the known fault that a repro matches, unless the experiments have put the blame elsewhere."""
    if fault.known is None or (diagnosis and not diagnosis.blames_the_target):
        return None
    if not fault.known.explains(fault.best, diagnosis.aspects if diagnosis else ()):
        return None
    known = fault.known.fault
    return Recognised(
        name=known.name,
        fails_on=known.fails_on,
        fixed_in=known.fixed_after(fault.subject.environment.onnxruntime),
        report=known.report,
        export_advice=known.export_advice,
        only_on_a_software_gpu=known.only_on_a_software_gpu,
    )


def _presentable(subject: Subject, repro: Repro, failure: Failure) -> Failure:
    """Takes the scratch folder's paths out of a message, and all of the user's if the repro is anonymized."""
    message = failure.message
    for folder in (repro.folder, subject.case.folder):
        message = message.replace(str(folder / "model.onnx"), "model.onnx")
    return replace(failure, message=message if repro.names is None else scrubbed(message))


def _describe_repro(subject: Subject, finding: Finding, archive_bytes: int | None) -> ReproSummary:
    fault, repro = finding.fault, finding.repro
    case = repro.case if repro else fault.best
    is_anonymized = repro is not None and repro.names is not None
    inputs = []
    for value, with_real_name in zip(required_inputs(case.model), required_inputs(fault.best.model), strict=True):
        producer = subject.origins.places.get(with_real_name.name)
        inputs.append(ReproInput(value.name, describe_type(value.type), producer))
    nodes = _nodes_of(subject, case)
    if is_anonymized:
        nodes = [place_of(node) for node in all_nodes(case.model) if not is_constant(node)]
    in_detail = is_anonymized or case.element_count < _MOST_ELEMENTS_DESCRIBED
    real_values, shape_constants = remaining_values(case, in_detail=in_detail)
    return ReproSummary(
        nodes=nodes,
        inputs=inputs,
        data_bytes=case.data_bytes,
        runs=len(case.runs),
        real_values=real_values,
        shape_constants=shape_constants,
        is_one_minimal=fault.search.is_one_minimal,
        is_tied=fault.is_tied,
        is_anonymized=is_anonymized,
        archive_bytes=archive_bytes,
    )


def _unfinished_repro(fault: Fault, status: Status) -> list[Unfinished]:
    if status == "unconfirmed":
        text = "No repro could be confirmed in a new process."
    elif fault.search.is_stopped:
        text = "A limit stopped the search, so the repro may not be minimal."
    else:
        return []
    return [Unfinished("repro", text, blocks_a_pass=False, is_at_a_limit=fault.search.is_stopped)]


def _notes_on_repro(subject: Subject, fault: Fault, repro: Repro | None, archive_bytes: int | None) -> list[str]:
    if repro is None:
        return []
    notes = []
    if fault.reference_failure and not repro.reference_failure:
        suspect = "it may have another fault"
        if subject.inputs.generated:
            suspect = "the generated inputs are the first suspect"
        notes.append(f"The reference runs the repro but fails on the whole model, so {suspect}.")
    if kept := annotations_in(repro.case.model):
        notes.append(
            f"The repro did not fail without the model's metadata, so it keeps {shortened(listed(kept), 300)}."
        )
    if archive_bytes and archive_bytes > LARGEST_ATTACHMENT:
        notes.append(f"repro.zip is {format_size(archive_bytes)}, and GitHub takes attachments of 25 MB at most.")
    return notes


def manifest_of(subject: Subject, fault: Fault, repro: Repro | None, rules: Rules) -> Manifest:
    """Returns what `repro.json` holds, for the repro or else for the fault's best case."""
    case, oracle = (repro.case, repro.oracle) if repro else (fault.best, fault.oracle)
    failure = _presentable(subject, repro, repro.failure) if repro else fault.failure
    target, threshold = oracle.target, None
    if oracle.threshold:
        tolerance = rules.tolerance if oracle.threshold.needs_broken_tolerance else None
        threshold = StoredThreshold(
            relative=oracle.threshold.relative,
            absolute=oracle.threshold.absolute,
            rtol=tolerance.rtol if tolerance else None,
            atol=tolerance.atol if tolerance else None,
            is_quantized=precision_of(case.model).is_quantized,
        )
    return Manifest(
        tool_version=VERSION,
        onnxruntime=subject.environment.onnxruntime,
        target=scrubbed_target(target) if repro and repro.names is not None else target,
        plugins=subject.environment.plugins,
        failure=failure,
        signature=oracle.signature_to_report(case, repro.failure) if repro else oracle.signature,
        threshold=threshold,
        timeout=oracle.seconds if failure.kind == "hang" else rules.full_seconds,
        memory_limit=rules.memory_limit if failure.kind == "memory" else None,
        tries=oracle.tries,
        is_isolated=oracle.isolated,
        needs_command=subject.command is not None,
        runtime=subject.environment.runtime,
        runtime_file=subject.environment.file,
    )
