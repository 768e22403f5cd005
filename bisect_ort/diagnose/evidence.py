"""Runs the experiments that every confirmed repro goes through, and collects their results."""

from dataclasses import dataclass, replace

from bisect_ort.diagnose import user_causes
from bisect_ort.diagnose.cures import broad_cures, culpable_optimizers, fails_with_everything_off, single_optimizers
from bisect_ort.diagnose.experiments import Experiments
from bisect_ort.diagnose.lost_precision import with_precision_tried
from bisect_ort.diagnose.voting import collect_votes
from bisect_ort.facts.changed_settings import Cure
from bisect_ort.facts.diagnosis import Evidence
from bisect_ort.facts.fault import Fault
from bisect_ort.facts.measurements import SIDE_WORDS
from bisect_ort.facts.repro import Repro
from bisect_ort.failure.classify import is_lack_of_support
from bisect_ort.graph.types import dynamic_inputs, frozen_inputs, without_computed_sizes
from bisect_ort.runtime.environment import Gpu
from bisect_ort.runtime.providers import CPU
from bisect_ort.runtime.target import OPTIMIZATION_LEVELS
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.losses import resets_gpu
from bisect_ort.trials.verdict import Verdict
from bisect_ort.units import release_of

FIRST_WITH_LAYOUT_LEVEL = (1, 23)


@dataclass(frozen=True)
class _Levels:
    """What the repro does at the optimization levels up to the user's."""

    unoptimized: Verdict
    lowest_failing: str
    highest_passing: str | None


def gather_evidence(harness: Harness, fault: Fault, repro: Repro) -> Evidence:
    """Tests the causes in the user's own files and settings first, and then the switches of the runtime."""
    experiments = Experiments(harness, repro.oracle, repro.case)
    evidence = Evidence(
        could_change_settings=harness.trials.can.settings,
        unsupported_version=user_causes.unsupported_version(experiments, repro),
        newer_release_that_runs=user_causes.newer_release_that_runs(harness, fault, repro),
        experiments=experiments.record,  # the same list, so it grows with each experiment
    )
    if evidence.unsupported_version:
        return evidence
    evidence = replace(
        evidence,
        harmful_settings=user_causes.harmful_settings(harness, fault, experiments.record),
        invalidity=user_causes.invalidity(experiments, fault, repro),
        false_declarations=user_causes.false_declarations(harness, experiments, repro),
    )
    if (failure := repro.reference_failure) and not is_lack_of_support(failure):
        onnx_runs = harness.evaluators.has_second_opinion and experiments.runs_on_onnx_reference()
        passes = user_causes.other_inputs_that_pass(harness, experiments, fault) if failure.stage == "run" else None
        evidence = replace(evidence, onnx_reference_runs=onnx_runs, other_inputs_that_pass=passes)
    if harness.trials.can.settings:
        if fault.measured:
            evidence = with_precision_tried(harness, experiments, evidence, fault.measured)
        evidence = _with_runtime_experiments(experiments, fault, repro, evidence)
    return _with_votes(harness, experiments, fault, repro, evidence)


def _with_votes(harness: Harness, experiments: Experiments, fault: Fault, repro: Repro, evidence: Evidence) -> Evidence:
    """Adds the votes on which side of a wrong result is right, unless an experiment has explained it already."""
    is_explained = evidence.unoptimized is Verdict.PASS or evidence.long_sum or fault.is_drift
    if not fault.measured or fault.open_result or is_explained:
        return evidence
    votes = collect_votes(harness, repro)
    for vote in votes:
        experiments.note(vote.voter, f"sides with {SIDE_WORDS[vote.side]}")
    return replace(evidence, votes=votes)


def _with_runtime_experiments(experiments: Experiments, fault: Fault, repro: Repro, evidence: Evidence) -> Evidence:
    """Adds the results at each optimization level, without each switch, with other shapes and on other GPUs."""
    target = experiments.target
    cures = list(filter(None, [evidence.harmful_settings, evidence.with_full_precision]))
    resets = resets_gpu(target, repro.failure)
    is_incurable = resets and fails_with_everything_off(experiments)

    def try_cure(cure: Cure) -> Verdict | None:
        if cure == Cure():  # as for a switch that this provider does not have
            return None
        verdict = Verdict.SAME if is_incurable else experiments.run_with(cure)
        if verdict is Verdict.PASS:
            cures.append(cure)
        return verdict

    log = experiments.log_of(experiments.case)
    version = fault.subject.environment.onnxruntime
    levels = _Levels(Verdict.SAME, "disable", None) if is_incurable else _try_levels(experiments, version)
    optimizers = culpable_optimizers(experiments) if levels.highest_passing else []
    singles = single_optimizers(experiments, optimizers) if optimizers else []
    for names in [[name] for name in singles] or [optimizers]:
        try_cure(Cure(disabled_optimizers=names))
    without_graph_fusion = try_cure(Cure(session_config=target.facts.graph_fusion_off))
    without_vendor_kernels = try_cure(Cure(provider_options=target.facts.vendor_kernels_off))
    if levels.highest_passing:
        cures.append(Cure(optimization_level=levels.highest_passing))
    if not cures and (without_graph_fusion or without_vendor_kernels):
        try_cure(broad_cures(target)[-1])
    static_helps = not (resets and frozen_inputs(experiments.case) is None) and _do_static_shapes_help(experiments)
    passing_gpus = _passing_gpus(experiments, fault.subject.environment.gpus)
    return replace(
        evidence,
        unoptimized=levels.unoptimized,
        lowest_failing_level=levels.lowest_failing,
        optimizers=singles or optimizers,
        each_optimizer_cures=bool(singles),
        without_graph_fusion=without_graph_fusion,
        without_vendor_kernels=without_vendor_kernels,
        fails_on_optimized_cpu=bool(levels.highest_passing) and _fails_on_optimized_cpu(experiments),
        static_helps=static_helps,
        passing_gpus=passing_gpus,
        log=log,
        cures=[*cures, *map(_on_gpu, passing_gpus)],
    )


def _try_levels(experiments: Experiments, version: str) -> _Levels:
    """Raises the optimization level from none until the repro fails."""
    target, levels = experiments.target, list(OPTIMIZATION_LEVELS)
    lower = levels[: levels.index(target.optimization_level)]
    if "layout" in lower and release_of(version) < FIRST_WITH_LAYOUT_LEVEL:
        lower.remove("layout")
    unoptimized, highest_passing = Verdict.SAME, None
    for level in lower:
        verdict = experiments.run(f"optimization level {level}", replace(target, optimization_level=level))
        if level == "disable":
            unoptimized = verdict
        if verdict is Verdict.SAME:
            return _Levels(unoptimized, level, highest_passing)
        if verdict is Verdict.PASS:
            highest_passing = level
    return _Levels(unoptimized, target.optimization_level, highest_passing)


def _fails_on_optimized_cpu(experiments: Experiments) -> bool:
    """Tries the repro on the CPU provider with the same optimizers, since most of them serve every provider."""
    target = experiments.target
    on_cpu = replace(target, provider=CPU, provider_options={}, followers=(), ep_library=None, plugins=())
    return (
        target.provider != CPU and experiments.run("the CPU provider, with the same optimizers", on_cpu) is Verdict.SAME
    )


def _do_static_shapes_help(experiments: Experiments) -> bool:
    """Whether the repro passes with static shapes. One that has those is tried with dynamic ones, for the report.

    Unlike the trigger's variation, this keeps the declared ranks, so that nothing but the sizes changes.
    """
    frozen = frozen_inputs(experiments.case)
    if (changed := frozen or dynamic_inputs(experiments.case)) is None:
        return False
    changed = changed.with_model(without_computed_sizes(changed.model))
    verdict = experiments.run("static shapes" if frozen else "dynamic shapes", experiments.target, changed)
    return frozen is not None and verdict is Verdict.PASS


def _on_gpu(gpu: Gpu) -> Cure:
    return Cure(provider_options={"device_id": str(gpu.index)})


def _passing_gpus(experiments: Experiments, gpus: list[Gpu]) -> list[Gpu]:
    """Returns the other GPUs on which the repro passes.

    Without a device id all are tried, since DirectML picks one by performance and does not say which.
    """
    target = experiments.target
    if target.facts.device_numbering == "CUDA":  # only NVIDIA's cards, and in an order of its own
        count = sum("nvidia" in gpu.name.lower() or gpu.name.startswith(("Tesla", "Quadro")) for gpu in gpus)
        gpus = [Gpu(number, f"CUDA's device {number}", "") for number in range(count)]
    if len(gpus) < 2 or target.facts.device_numbering not in ("DXGI", "CUDA"):
        return []
    others = [gpu for gpu in gpus if str(gpu.index) != target.provider_options.get("device_id")]
    return [
        gpu
        for gpu in others
        if experiments.run(f"GPU {gpu.index}, {gpu.name}", _on_gpu(gpu).applied_to(target)) is Verdict.PASS
    ]
