"""The trigger says what about the nodes makes them fail, and the twin shows it."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from bisect_ort.commands.check.baseline import Baseline
from bisect_ort.commands.check.checked import Checked, FaultRecord
from bisect_ort.commands.check.reports import groups_of
from bisect_ort.failure.signature import Signature
from build_samples import noise, parse, relu_clip
from helpers import reduce, report_in
from in_memory import MemoryRunner, error, run_in_memory


def test_the_trigger_leads_the_cause_and_the_twin_passes():
    result = reduce(relu_clip(1))
    assert result.faults[0].trigger[0] == "Relu + Clip fails in float64, and passes in float32."
    assert "Cause       Relu + Clip fails in float64" in result.summary
    assert report_in()["diagnosis"]["trigger"][0]["aspect"] == "type"
    fed, expected = (onnx.load_tensor(f"out/twin/test_data_set_0/{side}_0.pb") for side in ("input", "output"))
    session = ort.InferenceSession("out/twin/model.onnx", providers=["CPUExecutionProvider"])
    (got,) = session.run(None, {fed.name: onnx.numpy_helper.to_array(fed)})
    np.testing.assert_array_equal(got, onnx.numpy_helper.to_array(expected), strict=True)
    issue, page = (Path("out", name).read_text(encoding="utf-8") for name in ("issue.md", "report.html"))
    assert "Relu + Clip in float64: error" in issue and "Constant low: float64\\[\\] = " in issue
    assert "\n-constant low: float64[]" in issue and "\n+constant low: float32[]" in issue
    assert "<mark>float64</mark>" in page and "<mark>float32</mark>" in page


@pytest.mark.parametrize(
    ("values", "is_faulty", "text"),
    [
        (
            noise(3000),
            lambda x: x.size > 2048,
            "Atan fails with a size of 2,049 along axis 0 of 'x', and passes with 2,048.",
        ),
        (noise(2, 2, 2, 2, 2, 2), lambda x: x.ndim >= 5, "Atan fails at rank 6, and passes at rank 4."),
        (noise(0, 3), lambda x: not x.size, "Atan fails with an empty tensor"),
        (
            np.float32([900, 1]),
            lambda x: x.max() > 88,
            "Atan fails on values as large as 900, and passes on values below 1.",
        ),
        (
            np.float32([np.inf]),
            lambda x: np.isinf(x).any(),
            "Atan fails on NaN or infinity, and passes on finite values.",
        ),
    ],
    ids=["size", "rank", "empty", "large", "infinite"],
)
def test_each_aspect_is_found(values, is_faulty, text):
    def behave(case, trial):
        fed = [feed.load() for feed in case.runs[-1].values()]
        return error() if "Atan" in case.operators and any(map(is_faulty, fed)) else None

    shape = ",".join(map(str, values.shape))
    model = parse(f"g (float[{shape}] x) => (float[{shape}] z) {{ y = Atan(x)\n z = Neg(y) }}")
    (fault,) = run_in_memory(model, MemoryRunner(behave), values=values).faults
    assert [each[: len(text)] for each in fault.trigger] == [text]


def test_a_fault_that_nothing_changes_has_no_trigger_and_no_twin():
    model = parse("g (float[4] x) => (float[4] y) { y = Atan(x) }")
    (fault,) = run_in_memory(
        model, MemoryRunner(lambda case, trial: error() if "Atan" in case.operators else None)
    ).faults
    assert fault.trigger == [] and not Path("out/twin").exists()


def checked(model, *trigger):
    fault = FaultRecord("Wrong", "", Signature("mismatch", "run"), ["Resize"], True, trigger=list(trigger))
    return Checked(model, model, "failed", 1, faults=[fault])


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

    Baseline(Path("known.json"), may_be_new=True).update([checked("a", "attribute:antialias")])
    assert [status_of(checked("a", aspect)) for aspect in ("attribute:antialias", "rank")] == ["known", "failed"]
    stored = json.loads(Path("known.json").read_bytes())
    del stored["failures"][0]["trigger"]
    Path("known.json").write_text(json.dumps(stored))
    assert status_of(checked("a", "rank")) == "known"
