"""Compares what `scan` says of some models with what real runs find, and counts its misses and false alarms.

python scripts/benchmark_scan.py MODELS RESULTS dml [COMMAND...]    COMMAND starts bisect-ort, as on the rig

The real runs are `check --all --no-known-faults`, and are kept in RESULTS. A fault that they find is missed if `scan`
names none of its nodes. One that `scan` lists is made up if no fault of the real runs is at any of its nodes.
"""

import subprocess
import sys
import time
from pathlib import Path

from bisect_ort.commands.scan.matches import matches_in
from bisect_ort.graph.case import Case
from bisect_ort.graph.flatten import flattened, place_of
from bisect_ort.graph.load import read_outline
from bisect_ort.report.known_files import catalogs_for
from bisect_ort.report.records import read_report
from bisect_ort.settings.options import Options

OWN_COMMAND = [sys.executable, "-m", "bisect_ort"]
Faults = list[tuple[str, set[str]]]  # each as its operators, and the outputs of its nodes


def real_faults(results: Path) -> Faults:
    reports = [read_report(results / folder) for folder in read_report(results).faults]
    return [
        (" + ".join(each.repro.operators), {place.output for place in (*each.places, *each.repro.nodes)})
        for each in reports
        if each.repro and (each.diagnosis is None or each.diagnosis.blames_the_target)
    ]


def scanned_faults(model: Path, provider: str) -> Faults:
    flat = Case(flattened(read_outline(model)).model, [], model.parent)
    return [
        (" + ".join(found.matches[0].form.operators), {place_of(n).output for m in found.matches for n in m.nodes})
        for found in matches_in(flat, catalogs_for(provider, Options())).sure
    ]


def without_counterpart(faults: Faults, others: Faults) -> list[str]:
    return [name for name, nodes in faults if all(nodes.isdisjoint(theirs) for _, theirs in others)]


def seconds_of_a_scan(model: Path, provider: str) -> float:
    started = time.monotonic()
    subprocess.run([*OWN_COMMAND, "scan", model, "--ep", provider], capture_output=True, check=False)
    return time.monotonic() - started


def main(models: Path, results: Path, provider: str, command: list[str]) -> None:
    if not (results / "summary.json").exists():
        flags = ["--ep", provider, "--all", "--no-known-faults", "--out", results]
        subprocess.run([*(command or OWN_COMMAND), "check", models, *flags], stdin=subprocess.DEVNULL, check=False)
    print("| Model | Real run | Its faults | Missed | Made up | Seconds of a scan |\n" + "|---" * 6 + "|")
    totals = [0, 0, 0]
    for model in sorted(models.glob("*.onnx")):
        real, scanned = real_faults(results / model.stem), scanned_faults(model, provider)
        cells = [name for name, _ in real], without_counterpart(real, scanned), without_counterpart(scanned, real)
        totals = [total + len(cell) for total, cell in zip(totals, cells, strict=True)]
        status, seconds = read_report(results / model.stem).status, seconds_of_a_scan(model, provider)
        print(f"| {model.stem} | {status} | {' | '.join('; '.join(cell) for cell in cells)} | {seconds:.2f} |")
    print("{} faults, {} missed, {} made up.".format(*totals))


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3], sys.argv[4:])
