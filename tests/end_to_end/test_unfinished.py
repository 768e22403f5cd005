"""Work that was not done never counts as a pass, on the real runtime."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import bisect_ort
from build_samples import noise, parse
from helpers import DIV_MUL, RELU_CLIP, cli, div_mul, on_release, reduce, relu_clip_nodes, report_in, save

CHECK = ("check", "model.onnx", "--ep", "cpu", "--no-diagnose", "--out", "out", "--overwrite", "--baseline", "k.json")


def checked(*flags):
    done = cli(*CHECK, *flags)
    (model,) = json.loads(Path("out/summary.json").read_bytes())["models"]
    return done.returncode, model["status"], [(fault["repro"], fault["places"]) for fault in model["faults"]]


def with_test_data(model, given, expected):
    save(model, "zoo/model.onnx")
    Path("zoo/test_data_set_0").mkdir(exist_ok=True)
    for name, values in (("input_0", given), ("output_0", expected)):
        onnx.save_tensor(numpy_helper.from_array(np.float32(values)), f"zoo/test_data_set_0/{name}.pb")
    return "zoo"


@pytest.mark.slow
@on_release("1.32.0")
def test_a_known_fault_hides_neither_a_new_one_nor_a_further_place():
    def write(nodes, **weights):
        save(parse(f"g (float[4] X) => (float[4] Y) {{ {nodes} }}", **RELU_CLIP, **weights))

    write(relu_clip_nodes())
    assert checked("--update-baseline") == (0, "known", [("repro.zip", 1)])
    known = Path("k.json").read_bytes()
    write(relu_clip_nodes("X", "A") + "B = Sin(A)\n" + relu_clip_nodes("B"))
    assert checked() == (1, "failed", [("repro.zip", 2)])
    write(relu_clip_nodes("X", "A") + "B = Sin(A)\n" + div_mul("B", "C") + "Y = Neg(C)", **DIV_MUL)
    assert checked() == (1, "failed", [("repro.zip", 1), ("2/repro.zip", 1)])
    assert checked("--update-baseline", "--max-trials", "8")[0] in (1, 4)
    assert Path("k.json").read_bytes() == known


@pytest.mark.slow
def test_new_nodes_below_a_fault_that_the_reference_shares_are_not_excused():
    def write(tail):
        text = f"g (int64[2] i) => (float[2] Y) {{ found = Gather(table, i)\n {tail} }}"
        save(parse(text, table=noise(5)))

    np.savez("model.npz", i=np.int64([1, 99]))
    write("Y = Neg(found)")
    assert checked("--update-baseline")[:2] == (0, "known")
    write("bent = Sin(found)\n Y = Neg(bent)")
    assert checked()[:2] == (4, "inconclusive")


@pytest.mark.slow
def test_test_data_that_the_model_contradicts_is_no_pass_anywhere():
    folder = with_test_data(parse("g (float[2] X) => (float[2] Y) { Y = Neg(X) }"), [1, 2], [-1, -2.01])
    with pytest.raises(AssertionError, match="differs from its test data"):
        bisect_ort.assert_passes(folder, ep="cpu")
    assert cli(folder, "--ep", "cpu", "--out", "out").returncode == 4
    assert [each["work"] for each in report_in()["unfinished"]] == ["test_data"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("off_by", "settings", "is_contradicted"), [(1e-4, {}, False), (1e-4, {"atol": 1e-6}, True), (5, {}, True)]
)
def test_test_data_gets_the_allowance_of_a_cancellation(off_by, settings, is_contradicted):
    model = parse("g (float[4] X) => (float[4] Y) { a = Mul(X, k)\n b = Add(X, X)\n Y = Sub(a, b) }", k=np.float32(2))
    folder = with_test_data(model, [500, 600, 700, 800], [0, off_by, 0, -off_by])
    assert reduce(folder, tries=1, **settings).failed == is_contradicted


@pytest.mark.slow
@on_release("1.32.0")
def test_a_resumed_run_that_meets_no_fault_leaves_the_earlier_report_alone():
    model = parse(f"g (float[4] X) => (float[4] Y) {{ {relu_clip_nodes()} }}", **RELU_CLIP)
    reduce(model, diagnose=False)
    healthy = parse("g (float[4] X) => (float[4] Y) { Y = Neg(X) }")
    Path("out/journal.jsonl").write_bytes(b"")  # as if it had been written with options that are not recorded
    with pytest.raises(bisect_ort.BadInputError, match="earlier run wrote a repro"):
        reduce(healthy, resume=True)
    assert report_in()["status"] == "reduced"


@pytest.mark.slow
@on_release("1.32.0")
@pytest.mark.parametrize(("other_branch", "has_workaround"), [("Neg(start)", True), ("MatMul(flipped, vector)", False)])
def test_a_workaround_must_hold_on_every_set_of_generated_inputs(other_branch, has_workaround):
    """The first inputs do not reach the branch in which a second optimizer goes wrong."""
    text = f"""g (bool[1] use_cache_branch, float[4,6] X) => (float[6] Y) {{ {relu_clip_nodes("X", "A")}
        Y = If(use_cache_branch) <
            then_branch = t () => (float[6] a) {{ flipped = Transpose(A)\n a = {other_branch} }},
            else_branch = e () => (float[6] b) {{ b = Neg(start) }}> }}"""
    result = reduce(parse(text, start=noise(6), vector=noise(4), **RELU_CLIP))
    assert (result.faults[0].workaround is not None) == has_workaround
    assert ("fails in a new way" in result.summary) != has_workaround


@pytest.mark.slow
@on_release("1.32.0")
@pytest.mark.parametrize(("expected", "unfinished"), [([9, 9], ["test_data"]), ([1, 1], [])])
def test_the_fix_for_another_fault_does_not_seem_to_explain_the_test_data(expected, unfinished):
    model = parse(f"g (float[2] X) => (float[2] Y) {{ {relu_clip_nodes('X', 'Y')} }}", **RELU_CLIP)
    result = reduce(with_test_data(model, [1, 1], expected), fix=True)
    assert result.fixed
    assert [each.work for each in result.unfinished] == unfinished
    headline = next(line for line in result.summary.splitlines() if line.startswith("Fixed"))
    assert ("differ from the test data" in headline) == ("passes" not in headline) == bool(unfinished)


def test_a_pass_names_test_data_that_it_has_not_used():
    folder = with_test_data(parse("g (float[2] X) => (float[2] Y) { Y = Neg(X) }"), [1, 2], [5, 5])
    result = reduce(f"{folder}/model.onnx")
    assert result.status == "passes"
    assert "The test data beside the model was not used" in result.summary


def test_the_set_of_test_data_that_lacks_its_inputs_is_named():
    folder = with_test_data(parse("g (float[2] X) => (float[2] Y) { Y = Neg(X) }"), [1, 2], [-1, -2])
    Path(folder, "test_data_set_1").mkdir()
    with pytest.raises(bisect_ort.BadInputError, match="test_data_set_1 has no input_0"):
        reduce(folder)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"diagnose": False}, {"max_trials": 16}])
def test_an_open_result_gets_no_bug_report_without_a_diagnosis(settings):
    model = parse("g (float[4, 8] X) => (float[4, 3] Y) { Y, I = TopK<sorted=0>(X, k) }", k=np.int64([3]))
    result = reduce(model, reference="onnx", **settings)
    assert report_in()["diagnosis"]["blame"] == "model"
    assert "This is no report for ONNX Runtime" in Path("out/issue.md").read_text(encoding="utf-8")
    assert ("diagnosis" in [each.work for each in result.unfinished]) == ("max_trials" in settings)


@pytest.mark.slow
@pytest.mark.parametrize("is_data_right", [True, False])
def test_an_open_result_hides_no_wrong_test_data_and_the_reference_does_not_contradict_right_data(is_data_right):
    model = parse("g (float[4, 8] X) => (float[4, 3] Y) { Y, I = TopK<sorted=0>(X, k) }", k=np.int64([3]))
    given = noise(4, 8)
    (got,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"X": given})
    result = reduce(with_test_data(model, given, got if is_data_right else got + 99), reference="onnx")
    assert result.status == "reduced"
    assert ("differs from its test data" in result.summary) != is_data_right


@pytest.mark.slow
@on_release("1.32.0")
def test_a_fault_hides_neither_test_data_nor_overflow_from_a_search_for_all_or_from_its_fix():
    nodes = "h = Cast<to=10>(A)\n big = Mul(h, k)\n square = Mul(big, big)\n root = Sqrt(square)\n Y = Cast<to=1>(root)"
    model = parse(
        f"g (float[2] X) => (float[2] Y) {{ {relu_clip_nodes('X', 'A')} {nodes} }}", k=np.float16(900), **RELU_CLIP
    )
    result = reduce(with_test_data(model, [1, 1], [9, 9]), all=True, fix=True)
    assert [each.work for each in result.unfinished] == ["test_data", "overflow", "verification"]
    assert "The check is unfinished. Float16 overflows" in result.summary


@pytest.mark.slow
@on_release("1.32.0")
def test_a_further_place_that_shares_a_node_with_a_known_one_is_not_excused():
    def with_products(count):
        outputs = ", ".join(f"float[6] Y{n}" for n in range(count))
        nodes = "\n".join(f"Y{n} = MatMul(flipped, v{n})" for n in range(count))
        vectors = {f"v{n}": noise(4, seed=n) for n in range(count)}
        save(parse(f"g (float[4,6] X) => ({outputs}) {{ flipped = Transpose(X)\n {nodes} }}", **vectors), "model.onnx")

    with_products(1)
    checked("--update-baseline")
    with_products(3)
    assert checked() == (1, "failed", [("repro.zip", 3)])


@pytest.mark.slow
@pytest.mark.parametrize(("expected", "fails"), [([9, 9], False), ([9, 9, 9], True)])
def test_test_data_of_a_random_output_is_not_confirmed_and_must_have_its_shape(expected, fails):
    model = parse("g (float[2] X) => (float[2] Y) { dice = RandomUniformLike(X)\n Y = Add(X, dice) }")
    result = reduce(with_test_data(model, [1, 2], expected), tries=1)
    assert result.failed == fails
    assert "test_data" in [each.work for each in result.unfinished]


@pytest.mark.slow
@pytest.mark.parametrize(("size", "status"), [(9, "passes"), (900, "inconclusive")])
def test_overflow_in_a_loop_is_no_pass(size, status):
    text = """g (float16[2] X) => (float16[2] Y) { Y = Loop(trips, go, X) <body = b (int64 i, bool c, float16[2] s)
        => (bool more, float16[2] next) { more = Identity(c)\n square = Mul(s, s)\n next = Sqrt(square) }> }"""
    model = parse(text, trips=np.int64(2), go=np.array(True))
    assert reduce(model, inputs={"X": np.full(2, size, np.float16)}, tries=1).status == status
