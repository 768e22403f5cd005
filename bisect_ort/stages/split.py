"""Writes the model as stages, with the failing nodes on the CPU provider, and verifies the written script."""

import json
from collections.abc import Collection
from dataclasses import asdict, replace
from pathlib import Path

from bisect_ort.findings import Split
from bisect_ort.graph.case import Feeds
from bisect_ort.graph.slices import assign_stages, cut, slice_model
from bisect_ort.graph.weights import save_self_contained
from bisect_ort.oracle.compare import ROUNDING_FLOOR, Bar, describe, precision_of
from bisect_ort.oracle.conditioning import is_ill_conditioned, is_random
from bisect_ort.reduction.recorder import Recorder
from bisect_ort.reduction.slicer import Slicer
from bisect_ort.report.files import Writer
from bisect_ort.report.templating import render
from bisect_ort.stages.context import Context
from bisect_ort.stages.describe import place_of
from bisect_ort.stages.workspace import remove


def write_split(context: Context, culprits: Collection[str]) -> Split:
    lab, case = context.lab, context.original
    lab.begin("split")
    slicer = Slicer(Recorder(case, lab.record, may_infer=True), may_invent=False)
    index = slicer.index
    on_cpu = {position for position in index.operators if any(name in culprits for name in index.writes[position])}
    places, stages = [place_of(index.nodes[position]) for position in sorted(on_cpu)], assign_stages(index, on_cpu)
    folder = context.workspace.scratch / "split"
    folder.mkdir()
    if not _write_stages(slicer, stages, on_cpu, folder):
        return Split(len(stages), places, False, "the reference cannot run the model, so it cannot be split")
    script = render("run_stages.py", target=asdict(lab.target), plugin=context.environment.plugin)
    (folder / "run_stages.py").write_text(script, encoding="utf-8")

    is_verified, result = _verify(context, folder)
    if is_verified:
        remove(context.workspace.out / "split")
        Writer(context.workspace.scratch).replace_folder(folder, context.workspace.out / "split")
    return Split(len(stages), places, is_verified, result)


def _write_stages(slicer: Slicer, stages: list[list[int]], on_cpu: set[int], folder: Path) -> bool:
    case, index, types = slicer.recorder.case, slicer.index, dict(slicer.recorder.types)
    outputs, plan = [value.name for value in case.model.graph.output], []
    for number, positions in enumerate(stages):
        piece = cut(index, positions)
        if number == len(stages) - 1:  # an output that is a constant has no stage of its own
            piece = cut(index, positions, [*piece.outputs, *(name for name in outputs if name in index.constants)])
        if (fed := slicer.feeds_for(piece.inputs)) is None:
            return False
        model = slice_model(case.model, index, piece, types | fed[1])
        save_self_contained(model, case.folder, folder / f"stage_{number}.onnx")
        plan.append({"model": f"stage_{number}.onnx", "on_cpu": positions[0] in on_cpu})
    (folder / "stages.json").write_text(json.dumps({"version": 1, "stages": plan, "outputs": outputs}, indent=1))
    return True


def _verify(context: Context, folder: Path) -> tuple[bool, str]:
    lab, case = context.lab, context.original
    seconds = context.options.timeout_seconds or context.patient_limit
    ran = lab.bench.on_target(replace(case, file=folder / "run_stages.py"), lab.target, seconds, fresh=True, keep=True)
    if ran.failure or ran.obstacle:
        return False, f"the stages fail too: {ran.failure.headline.lower() if ran.failure else ran.obstacle}"
    expected: list[Feeds] | None = lab.record(case) if lab.has_reference else None
    if not expected:
        return True, "the stages run, but there is no reference to compare them with"
    usual = Bar(relative=precision_of(case.model).tolerance, absolute=ROUNDING_FLOOR)
    worst = (Bar(needs_broken_tolerance=True) if lab.tolerance else usual).worst(
        lab.differences(case, ran.outputs, expected)
    )
    if worst is None:
        return True, "the stages agree with the reference"
    if not lab.tolerance and is_random(lab, case, worst):
        return True, "the stages run; the model is random, so its results cannot be compared"
    if not lab.tolerance and (worst.relative < precision_of(case.model).gross or is_ill_conditioned(lab, case, worst)):
        return True, f"the stages agree with the reference up to drift ({100 * worst.relative:.2g}%)"
    return False, f"the stages give a wrong result: {describe(worst)}"
