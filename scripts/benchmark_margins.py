"""Says how many allowances the worst part of each model is off: far under the limit if healthy, and far over if not.

python scripts/benchmark_margins.py MODEL... -- PYTHON FLAGS...    PYTHON has bisect-ort, and FLAGS choose the provider

The tool stops nudging once an error is under the limit, so its own figure for a healthy part is only a bound. Here
it goes on down to one allowance, which takes much longer.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WITH_MORE_DRAWS = (
    "from bisect_ort.cli.app import main; from bisect_ort.rounding import allowances as w; "
    "w.EXPLAINED = w.TIMES_FOR_A_FAULT = 1; w._PATIENCE.update(nudges=w.MOST_PAIRS); main()"
)


def measure(model: Path, python: str, *flags: str) -> str:
    """Runs bisect-ort on one model, and returns its row of the table."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.monotonic()
        done = subprocess.run(
            [
                python,
                "-c",
                WITH_MORE_DRAWS,
                str(model.absolute()),
                *flags,
                "--no-diagnose",
                "--out",
                str(Path(folder, "out")),
            ],
            env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"},
            input=b"",
            capture_output=True,
            check=False,
        )
        seconds = time.monotonic() - started
        if done.returncode not in (0, 1, 4):
            return f"| {model.name} | {' '.join(done.stderr.decode(errors='replace').split())[-200:]} | | |"
        report = json.loads(Path(folder, "out/report.json").read_bytes())
    mismatch, result = report["mismatch"] or {}, report["status"]
    if repro := report["repro"]:
        result = f"{report['failure']['kind']}: {' + '.join(node['op_type'] for node in repro['nodes'])}"
    worst = mismatch.get("worst" if repro else "worst_part")
    times = f"{worst['allowance']['times']:.3g}" if worst and worst["allowance"] else ""
    return f"| {model.name} | {result} | {times} | {seconds:.0f} |"


def main() -> None:
    if "--" not in sys.argv[2:-1]:
        sys.exit(__doc__)
    split = sys.argv.index("--")
    print("| Model | Result | Allowances | Seconds |\n" + "|---" * 4 + "|")
    for model in sys.argv[1:split]:
        print(measure(Path(model), *sys.argv[split + 1 :]), flush=True)


if __name__ == "__main__":
    main()
