"""The experiments that every confirmed repro goes through."""

from dataclasses import dataclass, field, replace

from bisect_ort.diagnose.cures import NO_GRAPH_FUSION, NO_METACOMMANDS, Cure, broad_cures, culpable_optimizers
from bisect_ort.diagnose.experiments import Experiments
from bisect_ort.findings import Experiment, Gpu, Report
from bisect_ort.graph.types import dynamic_inputs, frozen_inputs, with_refreshed_shapes
from bisect_ort.options import OPTIMIZATION_LEVELS
from bisect_ort.oracle.verdict import Verdict
from bisect_ort.runtime.ort_log import LogFacts
from bisect_ort.runtime.target import DML, short_name

FIRST_WITH_LAYOUT_LEVEL = (1, 23)


@dataclass
class Evidence:
    """None stands for an experiment that was not run."""

    unoptimized: Verdict | None = None
    lowest_failing_level: str | None = None
    optimizers: list[str] = field(default_factory=list)
    without_graph_fusion: Verdict | None = None
    without_metacommands: Verdict | None = None
    static_helps: bool = False
    passing_gpus: list[Gpu] = field(default_factory=list)
    onnx_reference_runs: bool = False
    log: LogFacts = field(default_factory=LogFacts)
    cures: list[Cure] = field(default_factory=list)  # of the repro, the narrowest first


def gather_evidence(experiments: Experiments, report: Report) -> Evidence:
    evidence, lab = Evidence(), experiments.oracle.lab
    if report.reference_failure and lab.bench.runtimes.reference is not lab.bench.runtimes.onnx:
        evidence.onnx_reference_runs = lab.record_on_onnx(experiments.case) is not None
        experiments.record.append(
            Experiment("onnx.reference", "runs it" if evidence.onnx_reference_runs else "cannot run it")
        )
    if lab.bench.command:  # its settings are the program's own
        return evidence
    evidence.log = experiments.log_of(experiments.case)
    level_cure = _try_levels(experiments, evidence, report.environment.onnxruntime)
    if level_cure and (names := culpable_optimizers(experiments)):
        evidence.optimizers = names
        _try_cure(experiments, evidence, Cure(tuple(names)))
    if experiments.target.provider == DML:
        evidence.without_graph_fusion = _try_cure(experiments, evidence, NO_GRAPH_FUSION)
        evidence.without_metacommands = _try_cure(experiments, evidence, NO_METACOMMANDS)
    evidence.cures += [level_cure] if level_cure else []
    if experiments.target.provider == DML and not evidence.cures:
        _try_cure(experiments, evidence, list(broad_cures(experiments.target))[-1])
    _try_shapes(experiments, evidence)
    _try_other_gpus(experiments, evidence, report.environment.gpus)
    return evidence


def _try_cure(experiments: Experiments, evidence: Evidence, cure: Cure) -> Verdict:
    verdict = experiments.run(str(cure), cure.applied_to(experiments.target))
    if verdict is Verdict.PASS:
        evidence.cures.append(cure)
    return verdict


def _try_levels(experiments: Experiments, evidence: Evidence, version: str) -> Cure | None:
    """The highest level that passes, below the lowest that fails."""
    target, cure = experiments.target, None
    has_layout = tuple(map(int, version.split(".")[:2])) >= FIRST_WITH_LAYOUT_LEVEL
    lower = OPTIMIZATION_LEVELS[: OPTIMIZATION_LEVELS.index(target.optimization_level)]
    evidence.lowest_failing_level, evidence.unoptimized = target.optimization_level, Verdict.SAME
    for level in (level for level in lower if level != "layout" or has_layout):
        verdict = experiments.run(f"optimization level {level}", replace(target, optimization_level=level))
        if level == "disable":
            evidence.unoptimized = verdict
        if verdict is Verdict.SAME:
            evidence.lowest_failing_level = level
            break
        cure = Cure(optimization_level=level) if verdict is Verdict.PASS else cure
    return cure


def _try_shapes(experiments: Experiments, evidence: Evidence) -> None:
    frozen = frozen_inputs(experiments.case)
    if changed := frozen or dynamic_inputs(experiments.case):
        changed = changed.with_model(with_refreshed_shapes(changed.model, may_infer=False))
        verdict = experiments.run("static shapes" if frozen else "dynamic shapes", experiments.target, changed)
        evidence.static_helps = frozen is not None and verdict is Verdict.PASS


def _try_other_gpus(experiments: Experiments, evidence: Evidence, gpus: list[Gpu]) -> None:
    """Without a device id, DirectML picks by performance, so any of them may be the one that was used."""
    target = experiments.target
    if len(gpus) < 2 or short_name(target.provider) not in ("dml", "cuda", "tensorrt"):
        return
    for gpu in (gpu for gpu in gpus if str(gpu.index) != target.provider_options.get("device_id")):
        on_gpu = Cure(provider_options={"device_id": str(gpu.index)})
        if experiments.run(f"GPU {gpu.index}, {gpu.name}", on_gpu.applied_to(target)) is Verdict.PASS:
            evidence.passing_gpus.append(gpu)
            evidence.cures.append(on_gpu)
