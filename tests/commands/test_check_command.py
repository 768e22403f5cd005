import json
from pathlib import Path

from bisect_ort.commands.check import reports
from bisect_ort.commands.check.baseline import Baseline
from bisect_ort.commands.check.checked import Checked, FaultRecord
from bisect_ort.commands.check.models import find_models, folders_for
from bisect_ort.commands.check.reports import groups_of
from bisect_ort.failure.signature import Signature


def checked(model, *trigger):
    fault = FaultRecord("Wrong", "", Signature("mismatch", "run"), ["Resize"], True, trigger=list(trigger))
    return Checked(model, model, "failed", 1, faults=[fault])


def test_results_and_environments_are_not_searched_and_folders_stay_distinct():
    for name in (
        "a/model.onnx",
        "b/model.onnx",
        "x.ONNX",
        "X.v2.onnx",
        ".hidden/m.onnx",
        "old/repro/model.onnx",
        "old/.bisect-ort",
    ):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    assert folders_for(find_models([Path(), Path("*.ONNX")])) == ["X_v2", "x", "a-model", "b-model"]


def test_the_step_summary_stays_under_its_limit_and_keeps_the_failures():
    results = [Checked(f"模型{number}.onnx", "", "passed", message="Tried all. " * 70) for number in range(2000)]
    results.append(Checked("last.onnx", "", "error", 2, message="It is empty."))
    text = reports.as_markdown(results, [], 2**20)
    assert 0.99 * 2**20 < len(text.replace("\n", "\r\n").encode()) <= 2**20
    assert "last.onnx" in text
    assert f"{2001 - text.count('.onnx')} models did not fit" in text


def test_check_tells_faults_apart_by_their_triggers():
    results = [
        checked("a", "attribute:antialias"),
        checked("b", "attribute:coordinate_transformation_mode"),
        checked("c", "attribute:antialias", "attribute:mode"),
    ]
    assert [group.models for group in groups_of(results)] == [["a", "c"], ["b"]]


def test_a_baseline_without_a_trigger_matches_any_and_one_with_a_trigger_only_its_own():
    def status_of(result):
        Baseline(Path("known.json"), may_be_new=False).excuse(result)
        return result.status

    Baseline(Path("known.json"), may_be_new=True).update([checked("a", "attribute:antialias")], Path("out"))
    assert [status_of(checked("a", aspect)) for aspect in ("attribute:antialias", "rank")] == ["known", "failed"]
    stored = json.loads(Path("known.json").read_bytes())
    del stored["failures"][0]["trigger"]
    Path("known.json").write_text(json.dumps(stored))
    assert status_of(checked("a", "rank")) == "known"
