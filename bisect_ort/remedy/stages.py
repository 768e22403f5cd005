"""The folder that `--split` writes: a model for each stage, `stages.json`, and the script that runs them."""

import json
from collections.abc import Sequence
from pathlib import Path

from onnx import ModelProto

from bisect_ort.graph.case import Case
from bisect_ort.graph.types import dtype_of
from bisect_ort.graph.weights import save_self_contained
from bisect_ort.render.binding import binding_source, has_foreign_types
from bisect_ort.render.snippets import for_a_script
from bisect_ort.render.templating import render
from bisect_ort.runtime.links import Plugins
from bisect_ort.runtime.target import Target

STAGES_VERSION = 1


def write_stages(
    folder: Path, whole: Case, stages: Sequence[tuple[ModelProto, bool]], target: Target, plugins: Plugins
) -> Path:
    """Each stage is a model, and whether it runs on the CPU provider. Returns the script's path."""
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
