"""Turns a hunt and its repro into the facts of a report."""

from dataclasses import asdict, astuple, replace

from onnx import NodeProto

from bisect_ort.findings import Failure, Mismatch, Place, Report, Repro, ReproInput, Status
from bisect_ort.graph.anonymize import remaining_values
from bisect_ort.graph.case import Case
from bisect_ort.graph.generate import required_inputs
from bisect_ort.graph.types import describe_type
from bisect_ort.graph.walk import all_nodes, bodies_of, is_constant
from bisect_ort.oracle import codes
from bisect_ort.oracle.compare import Bar, precision_of
from bisect_ort.oracle.oracle import Oracle, signature_in
from bisect_ort.report.manifest import Manifest, Threshold
from bisect_ort.report.privacy import scrubbed, scrubbed_target
from bisect_ort.stages.confirm import Confirmed
from bisect_ort.stages.hunt import Hunt
from bisect_ort.version import VERSION


def place_of(node: NodeProto) -> Place:
    return Place(node.name, node.op_type, next(filter(None, node.output), ""))


def anchor_place(hunt: Hunt) -> list[Place]:
    """Where the failure is in the user's model: inside a body if the repro shows that, else at the anchor."""
    ours = {(node.op_type, *node.output[:1]) for node in all_nodes(hunt.best.model) if not is_constant(node)}
    shared = [node for node in all_nodes(hunt.context.origins.model) if (node.op_type, *node.output[:1]) in ours]
    anchors = [node for node in shared if hunt.finding.anchor in node.output and not bodies_of(node)]
    return [place_of(node) for node in (anchors or shared)[-1:]]


def _repro(hunt: Hunt, case: Case, *, is_anonymized: bool) -> Repro:
    producers = {name: node for node in all_nodes(hunt.context.origins.model) for name in node.output}
    inputs = [
        ReproInput(
            value.name, describe_type(value.type), place_of(producers[real.name]) if real.name in producers else None
        )
        for value, real in zip(required_inputs(case.model), required_inputs(hunt.best.model), strict=True)
    ]
    real_values, shape_constants = remaining_values(case, in_detail=is_anonymized or case.element_count < 1 << 20)
    return Repro(
        nodes=[place_of(node) for node in all_nodes(case.model) if not is_constant(node)],
        inputs=inputs,
        data_bytes=case.data_bytes,
        runs=len(case.runs),
        real_values=real_values,
        shape_constants=shape_constants,
        is_one_minimal=hunt.is_one_minimal,
        is_tied=hunt.is_tied,
        is_anonymized=is_anonymized,
    )


def report_so_far(hunt: Hunt, status: Status) -> Report:
    finding = hunt.finding
    return replace(
        hunt.context.new_report(status),
        failure=finding.failure,
        code_meaning=codes.explain(finding.failure.code),
        signature=hunt.oracle.signature,
        original_failure=finding.failure,
        flakiness=hunt.oracle.flakiness,
        mismatch=finding.mismatch,
        size_dependence=hunt.size_dependence,
        repro=_repro(hunt, hunt.best, is_anonymized=False),
        places=anchor_place(hunt),
        notes=list(finding.notes),
    )


def final_report(hunt: Hunt, confirmed: Confirmed) -> Report:
    report, is_anonymized = report_so_far(hunt, "reduced"), confirmed.names is not None

    def tidy(failure: Failure) -> Failure:
        message = failure.message
        for folder in (confirmed.folder, hunt.lab.bench.folder):
            message = message.replace(str(folder / "model.onnx"), "model.onnx")
        return replace(failure, message=scrubbed(message) if is_anonymized else message)

    report.failure = tidy(confirmed.failure)
    report.code_meaning = codes.explain(confirmed.failure.code)
    report.signature = signature_in(confirmed.case, confirmed.failure)
    report.reference_failure = confirmed.reference_failure and tidy(confirmed.reference_failure)
    report.repro = _repro(hunt, confirmed.case, is_anonymized=is_anonymized)
    report.mismatch = report.mismatch and _mismatch(report.mismatch, confirmed)
    if hunt.is_stopped:
        report.notes.append("A limit stopped the search, so the repro may not be minimal. --resume goes on from here.")
    if hunt.finding.reference_failure and not report.reference_failure:
        suspect = (
            "the generated inputs are the first suspect" if report.generated_inputs else "it may have another fault"
        )
        report.notes.append(f"The reference runs the repro but fails on the whole model, so {suspect}.")
    return report


def _mismatch(found: Mismatch, confirmed: Confirmed) -> Mismatch:
    lab, bar, case = confirmed.oracle.lab, confirmed.oracle.bar or Bar(), confirmed.case
    mismatch = replace(
        found, worst=bar.worst(confirmed.seen.differences or []) or found.worst, pairs=confirmed.seen.pairs
    )
    runtimes = lab.bench.runtimes
    if runtimes.reference is runtimes.onnx or not confirmed.expected or lab.is_spent:
        return mismatch
    if (third := lab.record_on_onnx(case)) and (got := lab.record_on_target(case)):
        differs = [
            bool(replace(bar, sort=None).worst(lab.differences(case, side, third)))
            for side in (got, confirmed.expected)
        ]
        if differs == [False, True]:
            mismatch.onnx_reference_sides_with = "target"
        elif differs[0]:
            mismatch.onnx_reference_sides_with = "neither" if differs[1] else "reference"
    return mismatch


def manifest_of(hunt: Hunt, oracle: Oracle, case: Case, report: Report) -> Manifest:
    assert report.failure and report.signature and report.repro
    lab, bar, target = hunt.lab, oracle.bar, asdict(oracle.target)
    rtol, atol = astuple(lab.tolerance) if lab.tolerance and bar and bar.needs_broken_tolerance else (None, None)
    is_quantized = precision_of(case.model).is_quantized
    threshold = Threshold(bar.relative, bar.absolute, rtol, atol, is_quantized) if bar else None
    return Manifest(
        tool_version=VERSION,
        onnxruntime=report.environment.onnxruntime,
        target=scrubbed_target(target) if report.repro.is_anonymized else target,
        plugin=report.environment.plugin,
        failure=report.failure,
        signature=report.signature,
        threshold=threshold,
        timeout=hunt.context.options.timeout_seconds
        or (lab.seconds if report.failure.kind == "hang" else hunt.context.patient_limit),
        memory_limit=lab.bench.memory_limit if report.failure.kind == "memory" else None,
        tries=oracle.tries,
        is_isolated=oracle.isolated,
        needs_command=bool(lab.bench.command),
    )
