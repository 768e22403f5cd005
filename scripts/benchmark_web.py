"""Counts the ONNX backend tests that fail with onnxruntime-web's WebGPU provider, and those that --fix repairs.

python scripts/benchmark_web.py TESTS RUNTIME [GLOB...]

TESTS is a folder such as onnx/backend/test/data/node, and RUNTIME is onnxruntime-web's folder or one of its bundles.
Each GLOB selects tests by name, as in "test_maxpool_*". The results are kept in benchmark-web/.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

OUT = Path("benchmark-web")


def check(tests: list[Path], runtime: str) -> list[dict]:
    """Runs `bisect-ort check --fix` on the tests, and returns the record of each."""
    summary = OUT / "summary.json"
    summary.unlink(missing_ok=True)
    flags = ["--ep", "webgpu", "--runtime", runtime, "--fix", "--jobs", "1", "--no-config", "--overwrite", "--out", OUT]
    subprocess.run(
        [sys.executable, "-m", "bisect_ort", "check", *tests, *flags],
        env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"},
        stdin=subprocess.DEVNULL,
        stdout=sys.stderr,
        check=False,
    )
    if not summary.exists():
        sys.exit("bisect-ort left no summary.")
    return json.loads(summary.read_bytes())["models"]


def has_repro(record: dict) -> bool:
    return any(fault["repro"] for fault in record["faults"])


def row(record: dict) -> str:
    """Returns the row of a test that does not pass, with the rewrites that repaired it."""
    operators = " + ".join(record["faults"][0]["operators"]) if has_repro(record) else ""
    changes = []
    if record["fixed_model"]:
        changes = json.loads((OUT / record["folder"] / "report.json").read_bytes())["fix"]["changes"]
    fix = ", ".join(dict.fromkeys(change["rewrite"] for change in changes))
    cells = (Path(record["model"]).parent.name, record["status"], operators, fix, round(record["seconds"]))
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    folder, runtime, *globs = sys.argv[1:]
    tests = sorted({model.parent for glob in globs or ["*"] for model in Path(folder).glob(f"{glob}/model.onnx")})
    if not tests:
        sys.exit(f"No test in {folder} matches.")
    records = check(tests, runtime)
    print("| Test | Result | Repro | Fix | Seconds |\n" + "|---" * 5 + "|")
    print(*(row(record) for record in records if record["status"] != "passed"), sep="\n")
    failed = [record for record in records if record["status"] == "failed"]
    repros, fixes = sum(map(has_repro, failed)), sum(bool(record["fixed_model"]) for record in failed)
    print(f"\nTests: {len(records)}. Failed: {len(failed)}. With a repro: {repros}. With a fix: {fixes}.")


if __name__ == "__main__":
    main()
