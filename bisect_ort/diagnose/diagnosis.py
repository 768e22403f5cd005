"""Says in one sentence where the fault lies. Each clause stands on an experiment."""

from bisect_ort.diagnose.evidence import Evidence, gather_evidence
from bisect_ort.diagnose.experiments import Experiments
from bisect_ort.findings import Blame, Diagnosis, Report
from bisect_ort.graph.case import Case
from bisect_ort.oracle.oracle import Oracle
from bisect_ort.oracle.verdict import Verdict
from bisect_ort.runtime.target import CPU, DML, short_name
from bisect_ort.units import counted, listed

COMPILING_PROVIDERS = ("openvino", "tensorrt", "nvtensorrtrtx", "coreml", "qnn", "migraphx", "vitisai")
Conclusion = tuple[Blame, str]


def diagnose(oracle: Oracle, case: Case, report: Report) -> tuple[Diagnosis, Evidence]:
    experiments = Experiments(oracle, case)
    evidence = gather_evidence(experiments, report)
    blame, sentence = conclude(evidence, report)
    diagnosis = Diagnosis(
        blame,
        sentence,
        evidence.lowest_failing_level,
        evidence.optimizers,
        evidence.log.node_counts,
        evidence.log.nodes,
        experiments.record,
    )
    return diagnosis, evidence


def conclude(evidence: Evidence, report: Report) -> Conclusion:
    return _outside_the_provider(evidence, report) or _in_a_setting(evidence) or _in_the_provider(evidence, report)


def _outside_the_provider(evidence: Evidence, report: Report) -> Conclusion | None:
    if size := report.size_dependence:
        return "size", (
            f"The failure depends on size, not on one node: a slice of {counted(size.failing_nodes, 'node')} fails, "
            f"one of {size.passing_nodes:,} passes, and {size.evidence}."
        )
    if report.mismatch and report.mismatch.is_drift:
        return "unknown", "This is drift: it breaks your tolerance, but no small slice is grossly wrong on its own."
    if report.mismatch and report.mismatch.onnx_reference_sides_with == "target" and not evidence.optimizers:
        return "reference", "onnx.reference sides with the target, so the reference may be the one that is wrong."
    if not (failure := report.reference_failure) or evidence.unoptimized is Verdict.PASS:
        return None
    is_onnx = (report.environment.reference or "").startswith("onnx.reference")
    too = f"{'onnx.reference' if is_onnx else 'The unoptimized CPU provider'} fails as well"
    if report.generated_inputs and failure.stage == "run":
        return "inputs", f"{too}, and the inputs were generated, so they are the first suspect; give real ones."
    suspect = f"{too}, so the model or its inputs may be at fault"
    if evidence.onnx_reference_runs:
        return "unknown", f"{suspect}, though onnx.reference runs the repro, which points to ONNX Runtime itself."
    return "model", f"{suspect}."


def _in_a_setting(evidence: Evidence) -> Conclusion | None:
    if names := evidence.optimizers:
        what, it = (f"the optimizers {listed(names)}", "them") if names[1:] else (f"the optimizer {names[0]}", "it")
        return "optimizer", (
            f"The fault is in {what}, or in the nodes made by {it}: the repro fails from optimization level "
            f"{evidence.lowest_failing_level} up, and passes without {it}."
        )
    if evidence.without_metacommands is Verdict.PASS:
        return "driver", "The fault is in the GPU driver's own kernels: the repro passes with metacommands disabled."
    if evidence.without_graph_fusion is Verdict.PASS:
        return (
            "graph_compiler",
            "The fault is in DirectML's graph compiler: the repro passes with graph fusion disabled.",
        )
    if evidence.unoptimized is Verdict.PASS:
        return "optimizer", (
            f"The fault is in an optimization of level {evidence.lowest_failing_level} that cannot be disabled by "
            "name: the repro passes with optimizations off."
        )
    if evidence.passing_gpus:
        gpus = listed([gpu.name for gpu in evidence.passing_gpus])
        return "driver", f"The fault depends on the GPU or its driver: the repro passes on {gpus}."
    return None


def _in_the_provider(evidence: Evidence, report: Report) -> Conclusion:
    assert report.repro and report.failure
    provider, reference = report.target["provider"], report.environment.reference
    if reference is None:
        return (
            "unknown",
            "The cause cannot be told: with no reference, the model may be at fault as well as the provider.",
        )
    if report.test_command:
        return (
            "unknown",
            f"The cause cannot be told, since the command has its own settings; the repro passes on {reference}.",
        )
    if provider != CPU and set(evidence.log.node_counts) == {CPU}:
        return (
            "unknown",
            f"The cause cannot be told: no node of the repro ran on {provider}, yet it passes on {reference}.",
        )
    if evidence.unoptimized is not Verdict.SAME:
        return "unknown", "The cause cannot be told: with optimizations off, the repro fails in another way."
    operators = list(dict.fromkeys(report.repro.operators))
    subject = (
        operators[0]
        if len(operators) == 1
        else "one of " + listed(operators[:6])
        if len(operators) <= 6
        else "one of its operators"
    )
    off = "optimizations off"
    if provider == DML and evidence.without_graph_fusion in (Verdict.SAME, Verdict.OTHER):
        off += " and with graph fusion off"
    because = f"the repro fails with {off}, and passes on {reference}"
    if short_name(provider) in COMPILING_PROVIDERS:
        if report.failure.stage == "create":
            return (
                "graph_compiler",
                f"The fault is in the graph compiler of {provider}: at session creation, {because}.",
            )
        return "kernel", f"The fault is in what {provider} compiles for {subject}: {because}."
    return "kernel", f"The fault is in the kernel of {provider} for {subject}: {because}."
