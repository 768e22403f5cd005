"""Times the whole default command against `polygraphy debug reduce`, on the same models and in one environment.

pip install ".[test]" polygraphy==0.53.6 sympy colored
python scripts/benchmark_polygraphy.py
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from polygraphy.json import load_json, save_json

from benchmarking import run_bisect_ort, write_case

BLOCKS = 175
FAILURES = {  # Polygraphy must be told what to look for
    "relu_clip": "Unexpected data type for Clip",
    "layer_norm_fusion": "running LayerNormalization node",
}
# As lean as a check can be. `polygraphy run` would take longer to start.
CHECK = """import sys, numpy, onnxruntime
open("checks", "a").write(".")
session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
values = numpy.load("values.npz")
session.run(None, {value.name: values[value.name] for value in session.get_inputs()})
"""
# Polygraphy runs the model in its own process to get the values at a cut, and would die there of the bug itself.
UNOPTIMIZED_POLYGRAPHY = """import sys, onnxruntime, polygraphy.tools
options, create = onnxruntime.SessionOptions(), onnxruntime.InferenceSession
options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
onnxruntime.InferenceSession = lambda model, **_: create(model, options, ["CPUExecutionProvider"])
sys.exit(polygraphy.tools.main())
"""


def run_polygraphy(folder: Path, pattern: str) -> tuple[float, int, int]:
    """Reduces a model by Polygraphy's documented recipe, and returns the seconds, the trials and the nodes left.

    The recipe is to record every tensor, to bisect, and then to go node by node.
    """

    def polygraphy(*arguments: str) -> None:
        command = [sys.executable, "-c", UNOPTIMIZED_POLYGRAPHY, *arguments]
        subprocess.run(
            command, cwd=folder, env=os.environ | {"POLYGRAPHY_AUTOINSTALL_DEPS": "0"}, check=True, capture_output=True
        )

    (folder / "check.py").write_text(CHECK)
    save_json([dict(np.load(folder / "inputs.npz"))], str(folder / "inputs.json"))
    started = time.monotonic()
    record = ("--onnx-outputs", "mark", "all", "--save-outputs", "outputs.json")
    polygraphy("run", "model.onnx", "--onnxrt", "--load-inputs", "inputs.json", *record)
    polygraphy("data", "merge", "inputs.json", "outputs.json", "-o", "values.json")
    np.savez(folder / "values.npz", **load_json(str(folder / "values.json"))[0])
    check = (
        "--load-inputs",
        "values.json",
        "--fail-regex",
        pattern,
        "--check",
        sys.executable,
        "check.py",
        "polygraphy_debug.onnx",
    )
    polygraphy("debug", "reduce", "model.onnx", "-o", "bisected.onnx", "--mode", "bisect", *check)
    polygraphy("debug", "reduce", "bisected.onnx", "-o", "reduced.onnx", "--mode", "linear", *check)
    seconds = time.monotonic() - started
    return seconds, (folder / "checks").stat().st_size, len(onnx.load(folder / "reduced.onnx").graph.node)


def main() -> None:
    print("| Failure | Nodes | bisect-ort | Polygraphy | Ratio |\n" + "|---" * 5 + "|")
    for sample, pattern in FAILURES.items():
        with tempfile.TemporaryDirectory() as folder:
            write_case(sample, Path(folder), BLOCKS)
            ours = run_bisect_ort(Path(folder), watch=False)
            seconds, trials, nodes = run_polygraphy(Path(folder), pattern)
        left = len(ours.report["repro"]["nodes"])
        print(
            f"| `{sample}` | {ours.report['original_nodes']} | {ours.seconds:.1f} s, {ours.report['trials']} trials, "
            f"{left} nodes | {seconds:.1f} s, {trials} trials, {nodes} nodes | {seconds / ours.seconds:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
