"""Says in one sentence where the fault lies. Each clause stands on an experiment."""

from bisect_ort.diagnosis.evidence import Evidence
from bisect_ort.diagnosis.exhibit import Exhibit
from bisect_ort.output.report import Blame, Diagnosis
from bisect_ort.runtime.providers import CPU
from bisect_ort.trials.verdict import Verdict
from bisect_ort.units import counted, listed

Conclusion = tuple[Blame, str]
_MOST_OPERATORS_NAMED = 6


def conclude(exhibit: Exhibit, evidence: Evidence) -> Diagnosis:
    blame, sentence = (
        _outside_the_provider(evidence, exhibit)
        or _in_a_setting(evidence, exhibit)
        or _in_the_provider(evidence, exhibit)
    )
    return Diagnosis(
        blame,
        sentence,
        evidence.lowest_failing_level,
        list(evidence.optimizers),
        evidence.log.node_counts,
        evidence.log.nodes,
        list(evidence.experiments),
    )


def _name_operators(operators: list[str]) -> str:
    distinct = list(dict.fromkeys(operators))
    if len(distinct) == 1:
        return distinct[0]
    return f"one of {listed(distinct)}" if len(distinct) <= _MOST_OPERATORS_NAMED else "one of its operators"


def _outside_the_provider(evidence: Evidence, exhibit: Exhibit) -> Conclusion | None:
    if size := exhibit.size_dependence:
        return "size", (
            f"The failure depends on size, not on one node: a slice of {counted(size.failing_nodes, 'node')} fails, "
            f"one of {size.passing_nodes:,} passes, and {size.evidence}."
        )
    if exhibit.mismatch and exhibit.mismatch.is_drift:
        return "unknown", "This is drift: it breaks your tolerance, but no small slice is grossly wrong on its own."
    if exhibit.mismatch and exhibit.mismatch.onnx_reference_sides_with == "target" and not evidence.optimizers:
        return "reference", "onnx.reference sides with the target, so the reference may be the one that is wrong."
    if not (failure := exhibit.reference_failure) or evidence.unoptimized is Verdict.PASS:
        return None
    is_onnx = (exhibit.environment.reference or "").startswith("onnx.reference")
    too = f"{'onnx.reference' if is_onnx else 'The unoptimized CPU provider'} fails as well"
    if exhibit.inputs_were_generated and failure.stage == "run":
        return "inputs", f"{too}, and the inputs were generated, so they are the first suspect; give real ones."
    suspect = f"{too}, so the model or its inputs may be at fault"
    if evidence.onnx_reference_runs:
        return "unknown", f"{suspect}, though onnx.reference runs the repro, which points to ONNX Runtime itself."
    return "model", f"{suspect}."


def _in_a_setting(evidence: Evidence, exhibit: Exhibit) -> Conclusion | None:
    if names := list(evidence.optimizers):
        what, it = (f"the optimizers {listed(names)}", "them") if names[1:] else (f"the optimizer {names[0]}", "it")
        return "optimizer", (
            f"The fault is in {what}, or in the nodes made by {it}: the repro fails from optimization level "
            f"{evidence.lowest_failing_level} up, and passes without {it}."
        )
    if evidence.without_vendor_kernels is Verdict.PASS:
        return "driver", "The fault is in the GPU driver's own kernels: the repro passes with metacommands disabled."
    if evidence.without_graph_fusion is Verdict.PASS:
        title = exhibit.oracle.target.facts.title
        return (
            "graph_compiler",
            f"The fault is in {title}'s graph compiler: the repro passes with graph fusion disabled.",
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


def _in_the_provider(evidence: Evidence, exhibit: Exhibit) -> Conclusion:
    provider, reference = exhibit.oracle.target.provider, exhibit.environment.reference
    if reference is None:
        return (
            "unknown",
            "The cause cannot be told: with no reference, the model may be at fault as well as the provider.",
        )
    if not evidence.could_change_settings:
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
    subject = _name_operators(exhibit.case.operators)
    off = "optimizations off"
    if evidence.without_graph_fusion in (Verdict.SAME, Verdict.OTHER):
        off += " and with graph fusion off"
    because = f"the repro fails with {off}, and passes on {reference}"
    if exhibit.oracle.target.facts.compiles_graphs:
        if exhibit.failure.stage == "create":
            return (
                "graph_compiler",
                f"The fault is in the graph compiler of {provider}: at session creation, {because}.",
            )
        return "kernel", f"The fault is in what {provider} compiles for {subject}: {because}."
    return "kernel", f"The fault is in the kernel of {provider} for {subject}: {because}."
