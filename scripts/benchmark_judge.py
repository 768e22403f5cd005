"""Measures the judge of wrong results: the planted faults that it misses, and its false positives on healthy models.

python scripts/benchmark_judge.py planted FIRST_SEED COUNT
python scripts/benchmark_judge.py healthy FIRST_SEED COUNT [FLAGS...]    FLAGS choose the provider, as for `check`

It exits with 1 if a fault over the bound passes. `healthy` lists each model that does not pass, since a real provider
has real faults too.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.path.extend(str(Path(__file__).parents[1] / folder) for folder in ("tests", "samples"))
from healthy_models import TYPES, healthy_model
from in_process import case_of
from planting import planted_by_seed, verdict_on

SIZES = (1.1, 0.5, 1.1, 2, 10)  # in bounds. Those just over it are the hardest.


def measure_planted(seeds: range) -> int:
    counts = Counter[tuple[str, str]]()
    for seed in seeds:
        healthy = healthy_model(seed)
        counts[healthy.type, "healthy"] += 1
        if (verdict := verdict_on(case_of(healthy.model, **healthy.feeds))) != "passes":
            counts[healthy.type, "false positive"] += 1
            print(f"Seed {seed}, {healthy}: {verdict}, with nothing planted", flush=True)
        for fault in planted_by_seed(healthy, seed, SIZES):
            side = "over" if fault.is_over_the_bound else "under"
            counts[healthy.type, side] += 1
            counts[healthy.type, f"{side} {fault.verdict}"] += 1
            if fault.is_over_the_bound and fault.verdict != "fault":
                print(f"Seed {seed}, {healthy}: {fault}", flush=True)

    columns = {
        "Faults over the bound": "over",
        "Missed": "over passes",
        "Inconclusive": "over inconclusive",
        "Faults under it": "under",
        "Found": "under fault",
        "Healthy models": "healthy",
        "False positives": "false positive",
    }
    print(f"| Type | {' | '.join(columns)} |\n" + "|---" * (len(columns) + 1) + "|")
    for name in TYPES:
        print(f"| {name} | {' | '.join(str(counts[name, key]) for key in columns.values())} |")
    return int(any(counts[name, "over passes"] for name in TYPES))


def measure_healthy(seeds: range, flags: list[str]) -> int:
    models, counts = {seed: healthy_model(seed) for seed in seeds}, Counter[str]()
    with tempfile.TemporaryDirectory() as folder:
        for seed, healthy in models.items():
            onnx.save(healthy.model, Path(folder, f"{seed}.onnx"))
            np.savez(Path(folder, f"{seed}.npz"), **healthy.feeds)
        command = [sys.executable, "-m", "bisect_ort", "check", ".", "--out", "out", "--no-diagnose", *flags]
        subprocess.run(command, cwd=folder, capture_output=True, check=False)
        for checked in json.loads(Path(folder, "out/summary.json").read_bytes())["models"]:
            faults, seed = checked["faults"], int(Path(checked["model"]).stem)
            result = checked["status"]
            if faults or checked["exit_code"] == 3:  # a model that does not load, or that the provider takes nothing of
                result = "wrong result" if faults and faults[0]["signature"]["kind"] == "mismatch" else "not run"
            counts[result] += 1
            if result not in ("passed", "not run"):
                what = f"{faults[0]['operators']} {faults[0]['message']}" if faults else checked["message"]
                print(f"Seed {seed}, {models[seed]}: {result}. {' '.join(what.split())[:300]}")
    print(", ".join(f"{count} {result}" for result, count in counts.most_common()))
    return 0


def main() -> int:
    if len(sys.argv) < 4 or sys.argv[1] not in ("planted", "healthy"):
        sys.exit(__doc__)
    seeds = range(int(sys.argv[2]), int(sys.argv[2]) + int(sys.argv[3]))
    return measure_planted(seeds) if sys.argv[1] == "planted" else measure_healthy(seeds, sys.argv[4:])


if __name__ == "__main__":
    sys.exit(main())
