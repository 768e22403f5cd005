"""Runs the default command on public models, with generated inputs. It downloads about 700 MB.

python scripts/benchmark_stock.py cpu
python scripts/benchmark_stock.py dml [COMMAND...]    COMMAND starts bisect-ort, as on the rig
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from huggingface_hub import hf_hub_download

MODELS = {
    "MiniLM": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "MiniLM, int8": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "Whisper tiny encoder, int8": ("Xenova/whisper-tiny", "onnx/encoder_model_quantized.onnx"),
    "Whisper tiny merged decoder": ("Xenova/whisper-tiny", "onnx/decoder_model_merged.onnx"),
    "Piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "Kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
}
ON_PROVIDER = {"cpu": list(MODELS), "dml": ["Whisper tiny merged decoder", "Piper", "Kokoro"]}


def measure(name: str, provider: str, command: list[str]) -> str:
    """Downloads one model, runs bisect-ort on it, and returns its row of the table."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copyfile(hf_hub_download(*MODELS[name]), Path(folder, "model.onnx"))
        started = time.monotonic()
        done = subprocess.run(
            [*command, "model.onnx", "--ep", provider, "--out", "out"],
            cwd=folder,
            env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"},
            input=b"",
            capture_output=True,
            check=False,
        )
        seconds = time.monotonic() - started
        if done.returncode not in (0, 1):
            sys.exit(done.stderr.decode(errors="replace"))
        report = json.loads(Path(folder, "out/report.json").read_bytes())
        journal = Path(folder, "out/journal.jsonl")  # a model that passes leaves none
        peaks = re.findall(rb'"peak_memory": (\d+)', journal.read_bytes()) if journal.exists() else []
    result = report["status"]
    if repro := report["repro"]:
        result = f"{report['failure']['kind']}: {' + '.join(node['op_type'] for node in repro['nodes'])}"
    large = sum(phase["large_trials"] for phase in report["phases"].values())
    cells = (name, f"{report['original_nodes']:,}", f"`{provider}`", result, report["trials"], large, round(seconds))
    cells += (f"{max(map(int, peaks)) / 1024**3:.1f}" if peaks else "",)
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1] not in ON_PROVIDER:
        sys.exit(__doc__)
    print(
        "| Model | Nodes | Provider | Result | Trials | Large ones | Seconds | Largest worker, GiB |\n"
        + "|---" * 8
        + "|"
    )
    for name in ON_PROVIDER[sys.argv[1]]:
        print(measure(name, sys.argv[1], sys.argv[2:] or [sys.executable, "-m", "bisect_ort"]), flush=True)


if __name__ == "__main__":
    main()
