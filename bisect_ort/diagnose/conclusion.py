"""Says in one sentence where the fault lies. Each clause rests on an experiment."""

from bisect_ort.diagnose.lost_precision import WITH_FLOAT_OPERANDS
from bisect_ort.facts.diagnosis import ONNX_RUNTIME, Blame, Diagnosis, Evidence
from bisect_ort.facts.fault import Fault
from bisect_ort.facts.measurements import LARGEST_HALF
from bisect_ort.facts.repro import Repro
from bisect_ort.failure.classify import is_lack_of_shader_f16, is_lack_of_support, is_unregistered_operator
from bisect_ort.failure.compare import Undefined
from bisect_ort.graph.opsets import opset_of
from bisect_ort.graph.walk import all_nodes
from bisect_ort.runtime.format_support import release_that_loads
from bisect_ort.runtime.providers import CPU
from bisect_ort.trials.verdict import Verdict
from bisect_ort.units import counted, listed, shortened

Conclusion = tuple[Blame, str]
_MOST_OPERATORS_NAMED, _MOST_DECLARATIONS_NAMED, _MOST_NODES_NAMED = 6, 3, 50

_OPEN_RESULTS: dict[Undefined, tuple[Blame, str, str]] = {
    "cast": (
        "model",
        "ONNX does not define the Cast of a float that the integer type cannot hold",
        "Clip the values before the Cast, or check the inputs.",
    ),
    "order": ("model", "ONNX does not define the order of an unsorted TopK", "Set sorted=1."),
    "repeats": (
        "model",
        "ONNX does not define which update wins if a scatter has repeated indices",
        "Make the indices unique, or set a reduction.",
    ),
    "approximation": (
        "precision",
        "a kernel may compute this function to a fixed absolute accuracy, which is too coarse for values this small",
        "Scale such values up, or compute the node in a wider type.",
    ),
    "denormal": (
        "precision",
        "a device may take a denormal number for zero",
        "Scale such values up, or keep them away from zero.",
    ),
}


def conclude(fault: Fault, repro: Repro, evidence: Evidence) -> Diagnosis:
    """Returns the first explanation that the evidence supports. The provider is blamed only if no other fits."""
    blame, sentence = (
        _in_the_users_setup(evidence, fault, repro)
        or _in_an_open_result(fault)
        or _in_the_precision(evidence, fault, repro)
        or _outside_the_provider(evidence, fault, repro)
        or _in_a_setting(evidence, repro)
        or _in_the_provider(evidence, fault, repro)
    )
    return Diagnosis(
        blame=blame,
        sentence=sentence,
        lowest_failing_level=evidence.lowest_failing_level,
        optimizers=list(evidence.optimizers),
        placement=evidence.log.node_counts,
        placed_nodes={provider: nodes[:_MOST_NODES_NAMED] for provider, nodes in evidence.log.nodes.items()},
        experiments=list(evidence.experiments),
        each_optimizer_cures=evidence.each_optimizer_cures,
        fails_on_optimized_cpu=evidence.fails_on_optimized_cpu,
        report_to=_addressee(blame, evidence, fault, repro),
    )


def _writer(fault: Fault, repro: Repro) -> str:
    """Describes the tool that wrote the model. An anonymized repro does not name it."""
    tool = "the exporter or converter that wrote the model"
    producer = fault.subject.producer if repro.names is None else None
    return f"{tool} (which names {producer} as its producer)" if producer else tool


def _addressee(blame: Blame, evidence: Evidence, fault: Fault, repro: Repro) -> str | None:
    """Returns who should get the bug report, or None if there is no bug to report.

    A runtime may refuse a setting or an input, but anything worse than an error is its own bug.
    """
    if blame == "model":
        return _writer(fault, repro)
    if blame == "reference" and _is_judged_by_onnx(fault):
        return "ONNX, which makes onnx.reference"
    if blame == "precision" and (
        fault.is_drift or evidence.leaves_float16 or evidence.long_sum or not evidence.computes_in
    ):
        return None
    is_rightly_refused = repro.failure.kind == "error" and not evidence.onnx_reference_runs
    lacks_an_operator = blame == "unknown" and is_unregistered_operator(repro.failure)
    if blame == "version" or lacks_an_operator or (blame in ("settings", "inputs") and is_rightly_refused):
        return None
    return ONNX_RUNTIME


def _in_the_users_setup(evidence: Evidence, fault: Fault, repro: Repro) -> Conclusion | None:
    """Blames the runtime's version, the user's settings, a missing operator or an invalid model."""
    release = fault.subject.environment.onnxruntime
    if version := evidence.unsupported_version:
        model = repro.case.model
        newer = release_that_loads(opset_of(model), model.ir_version, release)
        return "version", (
            f"No node is at fault: ONNX Runtime {release} does not take {version}, even in a known-good model. "
            f"{newer + ' ' if newer else ''}Use a runtime that does, or export the model for a version that this takes."
        )
    if newer := evidence.newer_release_that_runs:
        operators = _name_operators(repro.case.operators)
        return "version", (
            f"The runtime is too old for the model: ONNX Runtime {release} lacks {operators} in this form, "
            f"and the CPU provider of {newer} runs the repro."
        )
    if is_lack_of_shader_f16(repro.failure):
        return "version", (
            "This GPU or browser lacks the WebGPU feature shader-f16, which float16 needs. "
            "Ship a float32 model where `adapter.features` does not have it."
        )
    if cure := evidence.harmful_settings:
        return "settings", f"Your own settings cause this: the repro passes with {cure}. Change them if you can."
    if is_unregistered_operator(repro.failure) and any(node.domain for node in all_nodes(repro.case.model)):
        return "unknown", (
            "This runtime does not know an operator of the model. If it comes from a library, give that with "
            "--custom-ops; if it is one of ONNX Runtime's own, it needs another release or build."
        )
    reasons = [
        f"it declares {each.name!r} as {each.declared}, but the value is {each.real}"
        for each in evidence.false_declarations[:_MOST_DECLARATIONS_NAMED]
    ]
    if evidence.invalidity:
        reasons.append(f"onnx's checker rejects it ({shortened(evidence.invalidity, 300)})")
    elif reasons:
        reasons.append("the repro passes without such declarations")
    if reasons:
        return (
            "model",
            f"The model is invalid: {'; '.join(reasons)}. The fault is in {_writer(fault, repro)}; report it there.",
        )
    return None


def _in_an_open_result(fault: Fault) -> Conclusion | None:
    """Explains a wrong result by a value that ONNX leaves open, such as a Cast out of range."""
    if not fault.open_result:
        return None
    blame, what, advice = _OPEN_RESULTS[fault.open_result]
    return blame, f"No kernel is at fault: {what}, and that reaches an output of the model. {advice}"


def _in_the_precision(evidence: Evidence, fault: Fault, repro: Repro) -> Conclusion | None:
    """Blames a long sum, saturation, or a provider that computes in a narrower type than the model's."""
    if evidence.long_sum:
        return "precision", f"{evidence.long_sum} That is honest arithmetic, but the answer is of no use."
    cure, facts = evidence.with_full_precision, repro.oracle.target.facts
    if cure == WITH_FLOAT_OPERANDS:
        return "precision", (
            "The optimizers make this product a MatMulNBits, which by default rounds its other operand to 8 bits. "
            f"The repro passes with {cure}."
        )
    if cure and not evidence.computes_in:
        return "precision", (
            "Products of 8-bit integers saturate: on a processor without VNNI, the CPU provider adds pairs of them in "
            f"16 bits. The repro passes with {cure}. Quantizing with reduce_range=True avoids it too."
        )
    if not (cure or evidence.leaves_float16):
        return None
    said = [f"{facts.title} computes float32 in {evidence.computes_in} here, as a product with a known answer shows."]
    if evidence.leaves_float16:
        said.append(f"The repro has values beyond {LARGEST_HALF:,}, where that type ends.")
    elif not fault.is_drift:
        said.append("The error is more than rounding in that format explains, so it may be worth a report.")
    said.append(f"It passes with {cure}." if cure else facts.precision_advice)
    return "precision", " ".join(filter(None, said))


def _name_operators(operators: list[str]) -> str:
    distinct = list(dict.fromkeys(operators))
    if len(distinct) == 1:
        return distinct[0]
    return f"one of {listed(distinct)}" if len(distinct) <= _MOST_OPERATORS_NAMED else "one of its operators"


def _is_judged_by_onnx(fault: Fault) -> bool:
    return (fault.subject.environment.reference or "").startswith("onnx.reference")


def _by_the_votes(evidence: Evidence, fault: Fault, repro: Repro) -> Conclusion | None:
    """Blames the reference if it lost the vote, and nobody if the two evaluators disagree with no third opinion."""
    reference = fault.subject.environment.reference
    if evidence.has_reference_lost:
        voters = listed(evidence.voters_for("target"))
        return "reference", (
            f"It is the reference, {reference}, that seems to be wrong, and not the target. "
            f"The target's answer is borne out by {voters}."
        )
    is_between_evaluators = _is_judged_by_onnx(fault) and repro.oracle.target.provider == CPU
    is_by_a_kernel = fault.measured and evidence.unoptimized is Verdict.SAME
    if is_between_evaluators and is_by_a_kernel and not evidence.voters_for("reference"):
        return "unknown", (
            "The CPU provider and onnx.reference disagree, and nothing else here could tell which is right. "
            "Each has faults of its own, so check the repro against the operator's definition."
        )
    return None


def _outside_the_provider(evidence: Evidence, fault: Fault, repro: Repro) -> Conclusion | None:
    """Blames the model's size, the reference, or, if the reference fails too, the inputs or the model."""
    if size := fault.search.size_dependence:
        return "size", (
            f"The failure depends on size, not on one node: a slice of {counted(size.failing_nodes, 'node')} fails, "
            f"one of {size.passing_nodes:,} passes, and {size.evidence}."
        )
    if fault.is_drift:
        return "unknown", "This is drift: it breaks your tolerance, but no part is further off than rounding explains."
    if conclusion := _by_the_votes(evidence, fault, repro):
        return conclusion
    failure = repro.reference_failure
    if failure is None or is_lack_of_support(failure) or evidence.unoptimized is Verdict.PASS:
        return None
    too = f"{'onnx.reference' if _is_judged_by_onnx(fault) else 'The unoptimized CPU provider'} fails as well"
    though = "onnx.reference runs the repro, though, which points to ONNX Runtime itself."
    if what := evidence.other_inputs_that_pass:
        sentence = f"{too}, and the whole model passes on other inputs: the {what} of these cause this."
        if fault.subject.inputs.generated:
            sentence += " They were generated, so give real ones with --inputs."
        elif what == "shapes":
            sentence += " The model declares such shapes, so if it should take them, its exporter has fixed a size."
        else:
            sentence += " Check what the model is fed."
        if evidence.onnx_reference_runs:
            sentence += " onnx.reference does get through them, so the way ONNX Runtime fails may be worth a report."
        return "inputs", sentence
    if fault.subject.inputs.generated and failure.stage == "run":
        return "unknown", f"{too}, and the inputs were generated, so they are the first suspect; give real ones."
    if evidence.onnx_reference_runs:
        return "unknown", f"{too}, so the model or its inputs may be at fault. {though}"
    also = ", and other inputs do not help" if failure.stage == "run" else ""
    return "model", f"{too}{also}, so the fault is probably in {_writer(fault, repro)}; report it there."


def _in_a_setting(evidence: Evidence, repro: Repro) -> Conclusion | None:
    """Blames what a cure switches off: an optimizer, the driver's kernels, graph fusion, or one GPU."""
    names = list(evidence.optimizers)
    if len(names) > 1 and evidence.each_optimizer_cures:
        return "optimizer", (
            f"The fault is in one of the optimizers {listed(names)}, or in how they work together: the repro fails "
            f"from optimization level {evidence.lowest_failing_level} up, and passes without any one of them."
        )
    if names:
        what, it = (f"the optimizers {listed(names)}", "them") if names[1:] else (f"the optimizer {names[0]}", "it")
        return "optimizer", (
            f"The fault is in {what}, or in the nodes made by {it}: the repro fails from optimization level "
            f"{evidence.lowest_failing_level} up, and passes without {it}."
        )
    if evidence.without_vendor_kernels is Verdict.PASS:
        return "driver", "The fault is in the GPU driver's own kernels: the repro passes with metacommands disabled."
    if evidence.without_graph_fusion is Verdict.PASS:
        title = repro.oracle.target.facts.title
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


def _in_the_provider(evidence: Evidence, fault: Fault, repro: Repro) -> Conclusion:
    """Blames the provider's kernel or compiler, unless the experiments were too few to show that."""
    provider, reference = repro.oracle.target.provider, fault.subject.environment.reference
    if is_lack_of_support(repro.failure):
        subject = _name_operators(repro.case.operators)
        return "kernel", f"This runtime has no kernel for {subject} with these types, attributes or opset."
    if repro.reference_failure and is_lack_of_support(repro.reference_failure):
        return "unknown", f"The cause cannot be told: {reference} lacks what it takes to run the repro."
    if reference is None:
        return (
            "unknown",
            "The cause cannot be told: with no reference, the model may be at fault as well as the provider.",
        )
    if not evidence.could_change_settings:
        return (
            "unknown",
            f"The cause cannot be told, since no setting can be changed here; the repro passes on {reference}.",
        )
    if provider != CPU and evidence.log.is_all_on_cpu:
        return (
            "unknown",
            f"The cause cannot be told: no node of the repro ran on {provider}, yet it passes on {reference}.",
        )
    if evidence.unoptimized is not Verdict.SAME:
        return "unknown", "The cause cannot be told: with optimizations off, the repro fails in another way."
    subject = _name_operators(repro.case.operators)
    off = "optimizations off"
    if evidence.without_graph_fusion in (Verdict.SAME, Verdict.OTHER):
        off += " and with graph fusion off"
    because = f"the repro fails with {off}, and passes on {reference}"
    if repro.oracle.target.facts.compiles_graphs:
        if repro.failure.stage == "create":
            return (
                "graph_compiler",
                f"The fault is in the graph compiler of {provider}: at session creation, {because}.",
            )
        return "kernel", f"The fault is in what {provider} compiles for {subject}: {because}."
    return "kernel", f"The fault is in the kernel of {provider} for {subject}: {because}."
