"""Times whole commands beside a plain run, the least that could do their job. It downloads about 100 MB.

python scripts/benchmark_cost.py cpu
python scripts/benchmark_cost.py dml PYTHON    PYTHON has bisect-ort and the provider, as on the rig

A plain run is one process that runs the model on the provider, and one that runs it on the unoptimized CPU provider.
Each time is the best of two, and the two sides take turns.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from benchmarking import build_samples, write_case

PLAIN = """import sys, numpy, onnxruntime as ort
options = ort.SessionOptions()
options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, sys.argv[3])
outputs = ort.InferenceSession(sys.argv[1], options, [sys.argv[2]]).run(None, dict(numpy.load("inputs.npz")))
numpy.savez("outputs.npz", *outputs)
"""
PROVIDERS = {"cpu": "CPUExecutionProvider", "dml": "DmlExecutionProvider"}
WORDS = np.array([[101, 1996, 4937, 2938, 2006, 1996, 13523, 102]])


def write_public(repository: str, file: str, inputs: dict[str, np.ndarray], folder: Path) -> None:
    shutil.copyfile(hf_hub_download(repository, file), folder / "model.onnx")
    np.savez(folder / "inputs.npz", **inputs)


MINILM = partial(
    write_public,
    "Xenova/all-MiniLM-L6-v2",
    "onnx/model.onnx",
    {"input_ids": WORDS, "attention_mask": np.ones_like(WORDS), "token_type_ids": np.zeros_like(WORDS)},
)
WHISPER = partial(
    write_public,
    "Xenova/whisper-tiny",
    "onnx/encoder_model_quantized.onnx",
    {"input_features": 0.3 * build_samples.noise(1, 80, 3000)},
)
# For each provider: what the row is called, how its files are written, and whether the model is fixed.
ROWS: dict[str, list[tuple[str, Callable[[Path], None], bool]]] = {
    "cpu": [
        ("MiniLM passes", MINILM, False),
        ("Whisper tiny's int8 encoder drifts", WHISPER, False),
        ("700 nodes are fixed", partial(write_case, "relu_clip", blocks=175), True),
        ("1.3 GB are fixed", partial(write_case, "relu_clip", blocks=80, width=2048, external=True), True),
    ],
    "dml": [
        ("MiniLM passes", MINILM, False),
        ("700 nodes are fixed", partial(write_case, "dml_conv_transpose", blocks=175), True),
    ],
}


def seconds_of(folder: Path, *command: str, exit_code: int = 0) -> float:
    started = time.monotonic()
    done = subprocess.run(command, cwd=folder, input=b"", capture_output=True, check=False)
    if done.returncode != exit_code:
        sys.exit(done.stderr.decode(errors="replace"))
    return time.monotonic() - started


def measure(folder: Path, provider: str, python: str, *, is_fixed: bool) -> str:
    """Returns the cells of a row for the model in `folder`."""
    command = [python, "-m", "bisect_ort", "model.onnx", "--inputs", "inputs.npz", "--ep", provider, "--out", "out"]
    shipped, ours, plain = "out/fixed/model.onnx" if is_fixed else "model.onnx", [], []
    for _ in range(2):
        ours.append(seconds_of(folder, *command, "--overwrite", *["--fix"] * is_fixed, exit_code=int(not is_fixed)))
        plain.append(
            seconds_of(folder, python, "-c", PLAIN, shipped, PROVIDERS[provider], "ORT_ENABLE_ALL")
            + seconds_of(folder, python, "-c", PLAIN, "model.onnx", PROVIDERS["cpu"], "ORT_DISABLE_ALL")
        )
    phases = json.loads((folder / "out/report.json").read_bytes())["phases"].values()
    large = sum(phase["large_trials"] for phase in phases)
    return f"{large} | {min(ours):.1f} | {min(plain):.1f} | {min(ours) / min(plain):.1f}"


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1] not in ROWS:
        sys.exit(__doc__)
    provider, python = sys.argv[1], (sys.argv[2:] or [sys.executable])[0]
    print("| Work | Provider | Large trials | Seconds | Plain run | Ratio |\n" + "|---" * 6 + "|")
    for name, write, is_fixed in ROWS[provider]:
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder))
            cells = measure(Path(folder), provider, python, is_fixed=is_fixed)
        print(f"| {name} | `{provider}` | {cells} |", flush=True)


if __name__ == "__main__":
    main()
