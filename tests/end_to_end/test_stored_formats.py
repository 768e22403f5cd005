"""What release 0.1.0 stored still opens, and what it wrote for other programs is still written."""

import json
import re
import shutil
from pathlib import Path

import pytest

from bisect_ort.trials.journal import intact_records
from helpers import SAMPLES, STORED, cli, on_release, reduce, report_in

# Its journals name the runtime that they were written with, and no other may resume them.
written_on_this_release = on_release("1.32.0")


def restore(name):
    shutil.copytree(STORED / name, "out")
    Path("out/.bisect-ort").touch()


def journal_keys(folder):
    return [record["key"] for record in intact_records(Path(folder, "journal.jsonl").read_bytes()) if "key" in record]


def field_types(value, path=""):
    """Every field with a value, by its path. These tables have names of phases and providers as their keys."""
    if isinstance(value, dict) and not path.endswith(("phases", "placement", "placed_nodes")):
        return {field for key, inner in value.items() for field in field_types(inner, f"{path}.{key}")}
    if isinstance(value, list):
        return {(path, "list")}.union(*(field_types(item, f"{path}[]") for item in value))
    return {(path, "number" if type(value) in (int, float) else type(value).__name__)}


@written_on_this_release
def test_a_stored_journal_is_replayed_and_the_search_goes_on_from_its_end():
    restore("lost_edge-stopped")
    assert reduce(SAMPLES / "lost_edge.onnx", resume=True).faults[0].operators == ["Cast", "Div", "Mul"]
    stored, resumed = map(journal_keys, (STORED / "lost_edge-stopped", "out"))
    (of_the_whole,) = re.findall(r"Trial \d+ \(reproduce, (.*?)\)", Path("out/log.txt").read_text(encoding="utf-8"))[:1]
    assert of_the_whole == "from the journal"
    reduce(SAMPLES / "lost_edge.onnx", out="afresh")
    assert stored[1] in journal_keys("afresh")  # the whole model on the reference
    assert resumed[: len(stored)] == stored
    assert len(resumed) == len(set(resumed))


@written_on_this_release
def test_a_stored_wrong_result_is_resumed_and_its_report_keeps_every_field():
    restore("wrong_matvec-finished")
    stored = report_in()
    assert reduce(SAMPLES / "wrong_matvec.onnx", resume=True).faults[0].operators == ["Transpose", "MatMul"]
    del stored["environment"]["plugin"]  # the manual never named it, and `plugins` has the same
    assert field_types(stored) <= field_types(report_in())


@pytest.mark.slow
def test_a_stored_baseline_still_excuses_and_the_summary_keeps_every_field():
    models = [shutil.copy(SAMPLES / name, name) for name in ("relu_clip.onnx", "wrong_matvec.onnx")]
    baseline = shutil.copy(STORED / "baseline.json", "baseline.json")
    done = cli("check", *models, "--ep", "cpu", "--baseline", baseline, "--out", "out")
    assert done.returncode == 0
    assert "2 models: 2 known" in done.stdout
    stored, written = (json.loads(Path(folder, "summary.json").read_text()) for folder in (STORED, "out"))
    assert field_types(stored) <= field_types(written)


def test_a_stored_capture_is_reduced():
    (fault,) = reduce(STORED / "capture/model.onnx", inputs=STORED / "capture", diagnose=False).faults
    assert fault.operators == ["Gather"]
    assert "out of data bounds" in fault.message
