"""`--split`: cuts the model into stages, with the failing nodes on the CPU provider."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from onnx import ModelProto, TensorProto, helper

from bisect_ort.facts.covered import AGREEMENT_WORDS
from bisect_ort.facts.fault import Fault
from bisect_ort.facts.fix import Split
from bisect_ort.facts.subject import Subject
from bisect_ort.graph.case import Case
from bisect_ort.graph.slices import assign_stages, cut, slice_model
from bisect_ort.graph.types import dtype_of
from bisect_ort.graph.walk import unused_name, value_names
from bisect_ort.graph.weights import save_self_contained
from bisect_ort.remedy.verify import Candidate, verify
from bisect_ort.render.binding import binding_source, has_foreign_types
from bisect_ort.render.snippets import for_a_script
from bisect_ort.render.templating import render
from bisect_ort.runtime.links import Plugins
from bisect_ort.runtime.target import Target
from bisect_ort.slicing.recorder import Recorder
from bisect_ort.slicing.slicer import Slicer
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.runner import Script
from bisect_ort.trials.verdict import Verdict
from bisect_ort.units import one_line

STAGES_VERSION = 1


def split_model(
    harness: Harness, subject: Subject, fault: Fault, culprits: frozenset[str], *, is_search_complete: bool
) -> tuple[Split, Path | None]:
    """Makes stages with the nodes that compute `culprits` on the CPU provider, and verifies them as `fault` was run.

    Returns their folder too, if they pass. `is_search_complete` is False if a limit has ended the search for faults.
    """
    # If the failure goes when functions are inlined, the culprits are their calls.
    case = fault.as_given.with_model(subject.case.model if fault.whole.model.functions else subject.origins.model)
    slicer = Slicer(Recorder(case, fault.oracle.value_source(harness)), may_invent=False)
    index = slicer.index
    on_cpu = [position for position in index.operators if not culprits.isdisjoint(index.writes[position])]
    places = [subject.origins.place_of(index.nodes[position]) for position in on_cpu]
    stages = assign_stages(index, set(on_cpu))
    if (models := _models_of(slicer, stages)) is None:
        return Split(len(stages), places, False, "the reference cannot run the model, so it cannot be split"), None

    folder, is_on_cpu = subject.scratch / "split", [positions[0] in on_cpu for positions in stages]
    plan = list(zip(models, is_on_cpu, strict=True))
    path = _write_stages(folder, case, plan, subject.target, subject.environment.plugins)
    script = Script(path, hashlib.sha256(repr([stages, is_on_cpu]).encode()).hexdigest(), culprits)
    verified = verify(harness, Candidate.for_the_same_run(fault, replace(subject.with_case(case), script=script)))
    if verified.verdict is Verdict.PASS:
        agreement, unfinished = AGREEMENT_WORDS[verified.passes.agreement], list(verified.passes.unfinished)
        return Split(len(stages), places, True, agreement, unfinished=unfinished), folder
    if not is_search_complete:
        why = "a limit ended the work before that could be told"
        return Split(len(stages), places, False, why, is_cut_short=True), None
    why = f"in stages, the model {verified.result}"
    if verified.fault and not verified.fault.measured:
        why += f" ({one_line(verified.fault.failure.message, 300)})"
    return Split(len(stages), places, False, why), None


def _models_of(slicer: Slicer, stages: list[list[int]]) -> list[ModelProto] | None:
    """Returns a model for each stage, or None if the types between two stages cannot be learned."""
    whole, index, types = slicer.recorder.case.model, slicer.index, dict(slicer.recorder.types)
    constant_outputs = [value.name for value in whole.graph.output if value.name in index.constants]
    models = []
    for positions in stages:
        piece = cut(index, positions)
        if positions is stages[-1]:  # an output that is a constant has no stage of its own
            piece = cut(index, positions, [*piece.outputs, *constant_outputs])
        if (fed := slicer.feeds_for(piece.inputs)) is None:
            return None
        models.append(slice_model(whole, index, piece, types | fed[1]))
    return _with_plain_values_between(models, {value.name for value in whole.graph.output})


def _with_plain_values_between(stages: list[ModelProto], results: set[str]) -> list[ModelProto]:
    """Makes values of types that numpy lacks cross from stage to stage as float32, which holds each exactly."""
    taken = {name for model in stages for name in value_names(model)}
    computed = {value.name for model in stages for value in model.graph.output}
    crossing = {
        value.name: value.type.tensor_type.elem_type
        for model in stages
        for value in model.graph.input
        if value.name in computed - results and has_foreign_types([dtype_of(value.type)])
    }
    widened = {name: unused_name(f"{name}_as_float", taken) for name in sorted(crossing)}
    for graph in (model.graph for model in stages):
        for value in (value for value in graph.input if value.name in crossing):
            graph.node.insert(0, helper.make_node("Cast", [widened[value.name]], [value.name], to=crossing[value.name]))
            value.name, value.type.tensor_type.elem_type = widened[value.name], TensorProto.FLOAT
        for value in (value for value in graph.output if value.name in crossing):
            graph.node.append(helper.make_node("Cast", [value.name], [widened[value.name]], to=TensorProto.FLOAT))
            value.name, value.type.tensor_type.elem_type = widened[value.name], TensorProto.FLOAT
    return stages


def _write_stages(
    folder: Path, whole: Case, stages: Sequence[tuple[ModelProto, bool]], target: Target, plugins: Plugins
) -> Path:
    """Writes the models, `stages.json` and the script, whose path it returns. A stage says if it runs on the CPU."""
    folder.mkdir()
    plan = []
    for number, (model, is_on_cpu) in enumerate(stages):
        save_self_contained(model, whole.folder, folder / f"stage_{number}.onnx")
        plan.append({"model": f"stage_{number}.onnx", "on_cpu": is_on_cpu})
    outputs = [value.name for value in whole.model.graph.output]
    content = {"version": STAGES_VERSION, "stages": plan, "outputs": outputs}
    (folder / "stages.json").write_text(json.dumps(content, indent=1))
    script = folder / "run_stages.py"
    returns_bits = has_foreign_types(dtype_of(value.type) for model, _ in stages for value in model.graph.output)
    binding = binding_source() if returns_bits else ""
    script.write_text(render("run_stages.py", binding=binding, **for_a_script(target, plugins)), encoding="utf-8")
    return script
