"""`--fix`: one model that drops in for the original, or a plain statement that there is none."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx.reference import ReferenceEvaluator

from bisect_ort.graph import value_facts as facts
from bisect_ort.graph.types import types_in
from bisect_ort.graph.walk import all_nodes
from build_samples import bury, noise, parse, relu_clip
from helpers import (
    DIV_MUL,
    RELU_CLIP,
    SAMPLES,
    cli,
    div_mul,
    on_release,
    page_text,
    paste,
    reduce,
    relu_clip_nodes,
    report_in,
    run_attachment,
    save,
)

FIXED = "out/fixed/model.onnx"


def outputs_of(model, feeds, *, optimized):
    options = ort.SessionOptions()
    if not optimized:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(str(model), options, providers=["CPUExecutionProvider"]).run(None, feeds)


def assert_drops_in(original, *inputs):
    before, after = onnx.load(str(original)), onnx.load(FIXED)
    assert (before.graph.input, before.graph.output) == (after.graph.input, after.graph.output)
    assert (before.metadata_props, before.doc_string) == (after.metadata_props, after.doc_string)
    for feeds in inputs:
        want = outputs_of(original, feeds, optimized=False)
        np.testing.assert_allclose(outputs_of(FIXED, feeds, optimized=True), want, rtol=1e-4, atol=1e-5)


def changed_nodes(original):
    after = [node.SerializeToString() for node in all_nodes(onnx.load(FIXED))]
    return [node.op_type for node in all_nodes(onnx.load(str(original))) if node.SerializeToString() not in after]


def dilated_same_convolution(size, beside="Z = Neg(B)", **weights):
    """Valid ONNX that the CPU provider refuses. The pads that suit an odd size are wrong for an even one."""
    text = f"""g (float[1,1,{size}] X, float[2] B) => (float[1,1,?] Y, float[2] Z) {{ framed = Pad(X, frame)
        Y = Conv<auto_pad="SAME_UPPER", strides=[2], dilations=[2]>(framed, W)\n {beside} }}"""
    return parse(text, 19, frame=np.int64([0, 0, 1, 0, 0, 1]), W=noise(1, 1, 3), **weights)


def test_the_fixed_model_drops_in_and_only_the_node_at_fault_changes():
    model = bury(relu_clip_nodes(), "N,8", "N,8", 2, **RELU_CLIP)
    model.doc_string = "Ours."
    model.metadata_props.add(key="labels", value="cat,dog")
    path = save(model)
    before = path.read_bytes()
    result = reduce(path, fix=True, inputs={"input": noise(4, 8)})
    assert result.fixed == Path(FIXED).absolute()
    assert path.read_bytes() == before
    assert_drops_in(path, {"input": noise(0, 8)}, {"input": 9 * noise(7, 8)})
    assert changed_nodes(path) == ["Relu"]
    fix = report_in()["fix"]
    assert [(each["rewrite"], [node["op_type"] for node in each["nodes"]]) for each in fix["changes"]] == [
        ("barrier_after", ["Relu"])
    ]
    tried = [each["description"] for each in fix["verification"]["coverage"]["inputs"]]
    assert tried == ["your inputs", "other values", "another size of N"]
    assert fix["verification"]["equals_original"]
    assert fix["time"]["fixed_seconds"] > 0
    assert fix["time"]["cpu_seconds"] > 0
    assert "barrier_after" in result.summary
    assert "barrier_after" in Path("out/report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_suggested_command_repairs_the_model_without_searching_again():
    save(relu_clip(1), "R&D(1).onnx")
    first = cli("R&D(1).onnx", "--ep", "cpu", "--out", "out", "--shape", "input=4,8", "--max-trials", "900")
    command = report_in()["suggested_fix"]["command"]
    assert command in first.stdout
    assert not Path("out/fixed").exists()
    assert "--max-trials" not in command
    journal = Path("out/journal.jsonl").read_text().splitlines()
    second = paste(command)
    assert second.returncode == 0
    assert Path(FIXED).exists()
    assert report_in()["suggested_fix"] is None
    assert len(Path("out/journal.jsonl").read_text().splitlines()) - len(journal) < len(journal) / 2


@on_release("1.32.0")
@pytest.mark.slow
def test_every_place_is_repaired_and_then_the_next_fault_and_each_keeps_its_repro():
    harmless = "narrow = Relu(B)\n C = Clip(narrow, least, most)\n"
    nodes = relu_clip_nodes("X", "A") + relu_clip_nodes("A", "B") + harmless + div_mul("C", "D") + relu_clip_nodes("D")
    path = save(bury(nodes, "4,8", "4,8", 1, **RELU_CLIP, **DIV_MUL, least=np.float32(0.3), most=np.float32(1)))
    result = reduce(path, fix=True)
    assert_drops_in(path, {"input": noise(4, 8)})
    assert sorted(fault.operators for fault in result.faults) == [["Cast", "Div", "Mul"], ["Relu", "Clip"]]
    assert report_in()["faults"] == [".", "2"]
    assert run_attachment()[0] == run_attachment("out/2")[0] == 1
    changes = report_in()["fix"]["changes"]
    assert sorted(len(each["nodes"]) for each in changes) == [1, 3]
    assert [each["fault"] for each in changes] == [1, 2]
    assert changed_nodes(path).count("Relu") == 3
    assert reduce(path, fix=True, overwrite=True, all=True).fixed
    assert report_in()["faults"] == ["1", "2"]


def test_a_fault_is_repaired_inside_a_branch_and_in_only_the_calls_that_have_it():
    text = """g (float[4,8] X, bool go) => (float[4,8] Y, float[4,8] Z) {
        Z = ours.bound(X, least, most)
        Y = If(go) <then_branch = yes () => (float[4,8] done) {
                wide = Cast<to=11>(X)\n bounded = ours.bound(wide, low, high)\n done = Cast<to=1>(bounded) },
            else_branch = no () => (float[4,8] other) { other = Neg(X) }> }
        <domain: "ours", opset_import: ["" : 17]>
        bound (x, a, b) => (y) { positive = Relu(x)\n y = Clip(positive, a, b) }"""
    model = parse(text, **RELU_CLIP, least=np.float32(0.3), most=np.float32(1))
    model.opset_import.add(domain="ours", version=1)
    path = save(model)
    assert reduce(path, fix=True).fixed
    assert_drops_in(path, *({"X": noise(4, 8), "go": np.array(go)} for go in (True, False)))
    fixed = onnx.load(FIXED)
    assert fixed.functions[0] == model.functions[0]
    assert fixed.graph.node[0] == model.graph.node[0]
    assert [node.op_type for node in fixed.functions[1].node] == ["Relu", "Max", "Clip"]
    assert report_in()["fix"]["changes"][0]["nodes"][0]["function"] == "bound"


def test_external_data_stays_external_and_the_fix_stays_out_of_the_anonymized_archive():
    model = bury("secret = MatMul(X, W)\n" + relu_clip_nodes("secret"), "4,64", "4,64", 1, W=noise(64, 64), **RELU_CLIP)
    path = save(model, "ours/model.onnx", save_as_external_data=True, location="weights")
    assert reduce(path, fix=True, anonymize=True).fixed
    assert sorted(file.suffix for file in Path("out/fixed").iterdir()) == [".data", ".onnx"]
    assert_drops_in(path, {"input": noise(4, 64)})
    with zipfile.ZipFile("out/repro.zip") as archive:
        assert not any("fixed" in name or b"/net/" in archive.read(name) for name in archive.namelist())
    assert "/net/" not in Path("out/issue.md").read_text(encoding="utf-8")


@on_release("1.32.0")
@pytest.mark.slow
def test_a_model_without_a_fix_is_exit_5_and_check_says_which():
    np.savez("bad.npz", input=np.float32([1, 2, 9, 0]))
    save(bury("index = Cast<to=7>(X)\n Y = Gather(table, index)", "4", "4", 0, table=noise(5)), "bad.onnx")
    done = cli("bad.onnx", "--inputs", "bad.npz", "--fix", "--out", "out")
    assert done.returncode == 5
    assert "No fix. The inputs cause the failure" in done.stdout
    assert Path("out/repro.zip").exists()
    assert not Path("out/fixed").exists()
    assert report_in()["fix"] is None
    done = cli("check", "bad.onnx", SAMPLES / "relu_clip.onnx", "--fix", "--out", "all")
    models = json.loads(Path("all/summary.json").read_bytes())["models"]
    assert done.returncode == 5
    assert [(each["exit_code"], each["fixed_model"]) for each in models] == [
        (5, None),
        (1, "fixed/model.onnx"),
    ]
    assert Path("all/relu_clip/fixed/model.onnx").exists()


@pytest.mark.parametrize("beside", ["Z = Neg(B)", "half = Cast<to=10>(B)\n Z = Cast<to=1>(half)"])
def test_pads_for_one_size_are_no_fix_for_a_size_of_minus_one(beside):
    result = reduce(dilated_same_convolution(-1, beside), inputs={"X": noise(1, 1, 9), "B": noise(2)}, fix=True)
    assert result.failed
    assert result.fixed is None


def test_a_model_that_the_cpu_provider_cannot_run_is_proved_by_onnx_reference():
    model, feeds = dilated_same_convolution(9), {"X": noise(1, 1, 9), "B": noise(2)}
    assert reduce(model, inputs=feeds, fix=True).fixed
    fix = report_in()["fix"]
    assert [change["proof"]["evaluated_by"] for change in fix["changes"]] == [["onnx.reference"]]
    assert fix["verification"]["equals_original"]
    assert "At 1 changed place, the new nodes give what the old ones do" in page_text()
    want = ReferenceEvaluator(model).run(None, feeds)[0]
    np.testing.assert_allclose(outputs_of(FIXED, feeds, optimized=True)[0], want, rtol=1e-5)


def test_a_guard_that_believed_a_false_rank_is_caught_by_the_proof(monkeypatch):
    monkeypatch.setattr(facts, "provable_types", types_in)
    text = """g (double[N,2,3,4] X) => (double[?] Y) <double[2,3,4] squeezed, double[2,3,1] pooled> {
        squeezed = Squeeze(X)\n pooled = GlobalAveragePool(squeezed)\n Y = Reshape(pooled, flat) }"""
    result = reduce(parse(text, flat=np.int64([-1])), inputs={"X": noise(1, 2, 3, 4).astype(np.float64)}, fix=True)
    assert result.fixed is None
    assert "on inputs in which N is 2" in result.summary


def test_an_axis_of_one_element_does_not_end_the_run():
    model = parse("g (int8[2,3] X) => (int8[2,3] Y) { Y = CumSum(X, axis) }", axis=np.int64([1]))
    values = np.int8([[1, 2, 3], [100, 100, -6]])
    assert reduce(model, inputs={"X": values}, fix=True).fixed
    np.testing.assert_array_equal(outputs_of(FIXED, {"X": values}, optimized=True)[0], values.cumsum(1, np.int8))


@pytest.mark.slow
@pytest.mark.parametrize("names", [("encoder.onnx", "decoder.onnx"), ("model.onnx", "model.onnx")])
def test_two_fixed_models_can_share_a_folder_with_each_other_and_with_their_originals(names):
    originals = []
    for number, name in enumerate(names):
        nodes = "mixed = MatMul(X, W)\n" + relu_clip_nodes("mixed")
        model = bury(nodes, "4,64", "4,64", 0, W=noise(64, 64, seed=number), **RELU_CLIP)
        originals.append(save(model, f"{number}/{name}", save_as_external_data=True, location=f"{name}.data"))
        fixed = reduce(originals[-1], fix=True, overwrite=True).fixed
        (weights,) = fixed.parent.glob("*.data")
        assert weights.name.startswith(name)
        assert weights.name != f"{name}.data"
        shutil.copytree(fixed.parent, "app", dirs_exist_ok=True)
        Path("app/model.onnx").rename(f"app/{number}.onnx")
    for number, original in enumerate(originals):
        got, want = (
            outputs_of(each, {"input": noise(4, 64)}, optimized=False) for each in (f"app/{number}.onnx", original)
        )
        np.testing.assert_array_equal(got, want)


@pytest.mark.slow
def test_the_suggested_command_works_where_a_flag_has_undone_a_setting_of_the_project():
    Path("pyproject.toml").write_text("[tool.bisect-ort]\nseed = 3\nmax-trials = 2\ndiagnose = false\n")
    cli(SAMPLES / "relu_clip.onnx", "--ep", "cpu", "--out", "out", "--seed", "0", "--diagnose", "--max-trials", "900")
    assert paste(report_in()["suggested_fix"]["command"]).returncode == 0
    assert Path(FIXED).exists()


def test_a_plain_resume_keeps_the_fix_and_its_report():
    reduce(SAMPLES / "relu_clip.onnx", fix=True)
    before = Path(FIXED).read_bytes()
    assert reduce(SAMPLES / "relu_clip.onnx", resume=True).fixed.read_bytes() == before
    assert report_in()["fix"]["changes"]
    assert not Path("out/earlier").exists()


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"diagnose": False}, {"max_trials": 3}], ids=["no diagnosis", "a limit"])
def test_a_resumed_run_that_makes_no_fix_sets_the_earlier_one_aside(settings):
    reduce(SAMPLES / "relu_clip.onnx", fix=True)
    before = Path(FIXED).read_bytes()
    result = reduce(SAMPLES / "relu_clip.onnx", resume=True, **settings)
    assert (report_in()["fix"], Path("out/fixed").exists()) == (None, False)
    assert Path("out/twin").exists() == bool(report_in()["diagnosis"])
    assert Path("out/earlier/fixed/model.onnx").read_bytes() == before
    assert "earlier/fixed/ is from an earlier run" in " ".join(report_in()["notes"])
    assert result.fixed is None
    assert reduce(SAMPLES / "relu_clip.onnx", resume=True).fixed
    assert not Path("out/earlier").exists()


@pytest.mark.slow
def test_a_plain_resume_keeps_the_stages_and_their_report():
    reduce(SAMPLES / "relu_clip.onnx", split=True)
    reduce(SAMPLES / "relu_clip.onnx", resume=True)
    assert report_in()["split"]["is_verified"]
    assert Path("out/split/run_stages.py").exists()
