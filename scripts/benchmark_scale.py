"""Measures time, trials, memory and disk as a model grows. Needs 8 GB of disk: `python scripts/benchmark_scale.py`."""

import tempfile
from pathlib import Path

from benchmarking import run_bisect_ort, write_case

MODELS = {  # blocks, width, external data, flags
    "500 nodes": (125, 16, False, []),
    "5,000 nodes": (1250, 16, False, []),
    "100,000 nodes": (25_000, 2, False, []),
    "340 MB in the file": (81, 1024, False, []),
    "340 MB, with `--fix`": (81, 1024, False, ["--fix"]),
    "2.4 GB of external data": (143, 2048, True, []),
    "2.4 GB, with `--fix`": (143, 2048, True, ["--fix"]),
}


def main() -> None:
    print(
        "| Model | Nodes left | Trials | Seconds | Parent, MB | Largest process, MB | Disk, MB |\n" + "|---" * 7 + "|"
    )
    for name, (blocks, width, external, flags) in MODELS.items():
        with tempfile.TemporaryDirectory() as folder:
            write_case("relu_clip", Path(folder), blocks, width, external=external)
            run = run_bisect_ort(Path(folder), *flags, watch=True)
        sizes = " | ".join(f"{size / 1e6:,.0f}" for size in (run.parent_bytes, run.largest_bytes, run.scratch_bytes))
        nodes = len(run.report["repro"]["nodes"])
        print(f"| {name} | {nodes} | {run.report['trials']} | {run.seconds:.1f} | {sizes} |", flush=True)


if __name__ == "__main__":
    main()
