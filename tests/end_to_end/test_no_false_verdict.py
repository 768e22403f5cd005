"""A wrong result never passes, and a healthy model never fails."""

import json
from pathlib import Path
from xml.etree import ElementTree

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import bisect_ort
from bisect_ort.graph.index import Index
from bisect_ort.graph.operators import random_nodes
from bisect_ort.trials.journal import Journal
from build_samples import noise, parse
from helpers import cli, on_release, reduce, report_in, run_attachment, save
from in_memory import MemoryRunner, chain, run_in_memory

MATVEC = "flipped = Transpose(X)\n product = MatMul(flipped, vector)\n"


def model_of(text, opset):
    return onnx.parser.parse_model(f'<ir_version: 13, opset_import: ["" : {opset}]> {text}')


@pytest.mark.parametrize(("tail", "size"), [("Y = Add(product, mask)", 1), ("Y = Sin(product)", 1e-7)])
def test_a_real_wrong_result_beside_a_mask_or_in_tiny_values(tail, size):
    text = f"g (float[4,6] X) => (float[6] Y) {{ {MATVEC} {tail} }}"
    model = parse(text, vector=noise(4, seed=1), mask=np.float32([0] * 5 + [-1e9]))
    result = reduce(model, inputs={"X": size * noise(4, 6)}, diagnose=False)
    assert result.faults[0].operators == ["Transpose", "MatMul"]
    assert run_attachment()[0] == 1


def test_a_limit_gives_no_pass_and_resuming_finishes_the_check():
    model, journal = chain(*["Sin"] * 20, "Cosh", *["Sin"] * 20), Journal()
    result = run_in_memory(model, MemoryRunner(wrong={"Cosh": np.sinh}), journal, max_trials=3)
    assert (result.status, result.failed, report_in()["status"]) == ("inconclusive", True, "inconclusive")
    assert "drift" not in result.summary
    assert not report_in()["mismatch"]["is_drift"]
    assert run_in_memory(model, MemoryRunner(wrong={"Cosh": np.sinh}), journal).faults[0].operators == ["Cosh"]


@pytest.mark.slow
def test_inconclusive_is_a_failure_everywhere():
    text = f"g (float[4,6] X) => (float[6] Y) {{ {MATVEC} half = Cast<to=10>(product)\n Y = Cast<to=1>(half) }}"
    path = save(parse(text, vector=noise(4, seed=1)))
    assert cli(path, "--ep", "cpu", "--max-trials", "2", "--out", "one").returncode == 4
    assert cli(path, "--ep", "cpu", "--out", "one", "--resume").returncode == 0
    with pytest.raises(AssertionError, match="Inconclusive"):
        bisect_ort.assert_passes(path, ep="cpu", max_trials=2, out="api")
    flags = ("--baseline", "known.json", "--update-baseline", "--junit", "junit.xml")
    done = cli("check", path, "--ep", "cpu", "--max-trials", "2", *flags)
    assert done.returncode == 4
    assert "1 inconclusive" in done.stdout
    assert "Inconclusive" in ElementTree.parse("junit.xml").find(".//error").text


@pytest.mark.slow
def test_check_says_what_was_not_compared_even_inside_an_if():
    text = """g (bool go, float[2] X) => (float[2] Y) { Y = If(go) <
        then_branch = t () => (float[2] a) { q = com.microsoft.QuickGelu(X)\n a = Neg(q) },
        else_branch = e () => (float[2] b) { b = Neg(X) }> }"""
    save(parse(text)), np.savez("model.npz", go=np.array(True), X=noise(2))
    done = cli("check", "model.onnx", "--ep", "cpu", "--reference", "onnx", "--junit", "junit.xml", "--out", "out")
    said = "Not compared: the QuickGelu that gives 'q'"
    assert done.returncode == 0
    assert said in done.stdout
    assert "1 not compared" in done.stdout
    assert said in ElementTree.parse("junit.xml").find(".//system-out").text
    assert said in json.loads(Path("out/summary.json").read_text())["models"][0]["not_compared"]


@on_release("1.32.0")
@pytest.mark.parametrize("dtype", ["int4", "uint4", "int2", "float8_e5m2", "float8_e4m3fn", "bfloat16"])
def test_types_that_numpy_lacks_go_in_and_come_out_right(dtype):
    values = np.float32([1, 0, 1, 1, 0] if dtype[0] == "u" else [-2, 1, 0, -1, 1])
    odd = values.astype(getattr(ml_dtypes, dtype))
    number, name = onnx.helper.np_dtype_to_tensor_dtype(odd.dtype), dtype.replace("_", "")
    text = (
        f"g ({name}[5] A, float[5] B) => (float[5] C, {name}[5] D) {{ C = Cast<to=1>(A)\n D = Cast<to={number}>(B) }}"
    )
    Path("data").mkdir()
    for file, array in {"input_0": odd, "input_1": values, "output_0": values, "output_1": odd}.items():
        onnx.save_tensor(numpy_helper.from_array(array), f"data/{file}.pb")
    result = reduce(model_of(text, 25), inputs="data", tries=1)
    assert (result.status, result.not_compared, report_in()["unexpected_outputs"]) == ("passes", None, None)


@pytest.mark.parametrize(
    ("text", "left_out"),
    [
        ("g (float[4] X) => (bfloat16[4] A, seq(float[4]) B) { A = Cast<to=16>(X)\n B = SequenceConstruct(X) }", []),
        ("g (float[4] X, string[1] S) => (bfloat16[4] A, string[1] B) { A = Cast<to=16>(X)\n B = Identity(S) }", ["A"]),
        ("g (float[4] X, string[1] S) => (bfloat16[4] A) { A = Cast<to=16>(X) }", ["A"]),
    ],
    ids=["a sequence", "a string", "a string and nothing to fetch"],
)
def test_bfloat16_beside_what_python_cannot_wrap(text, left_out):
    assert reduce(parse(text), tries=1).status == "passes"
    assert (report_in()["not_compared"] or {"outputs": []})["outputs"] == left_out


@pytest.mark.parametrize(("negated", "is_reported"), [(-1, False), (1, True)])
def test_random_outputs_are_not_held_to_their_test_data_but_the_others_are(negated, is_reported):
    text = "g (float[1] p) => (float[1] coin, float[1] n) { coin = Bernoulli<seed=3.0>(p)\n n = Neg(p) }"
    Path("data").mkdir()
    half = np.float32([0.5])
    for file, array in {"input_0": half, "output_0": np.float32([7]), "output_1": negated * half}.items():
        onnx.save_tensor(numpy_helper.from_array(array), f"data/{file}.pb")
    assert reduce(parse(text), inputs="data", tries=1).failed == is_reported
    assert ("'n'" in (report_in()["unexpected_outputs"] or "")) == is_reported
    assert "coin" not in (report_in()["unexpected_outputs"] or "")


def test_dropout_in_training_is_random_though_two_draws_often_agree():
    text = "g (float[2] x) => (float[2] y) { y = Dropout(x, ratio, training) }"
    models = [parse(text, ratio=np.float32(0.1), training=np.array(flag)) for flag in (True, False)]
    assert [random_nodes(Index(model.graph)) for model in models] == [{0}, set()]
    assert reduce(models[0], tries=40).status == "random"


@on_release("1.32.0")
@pytest.mark.slow
def test_a_fault_in_a_late_iteration_of_a_random_loop():
    text = """g (float[4,6] X) => (float[6] Y) {
        Y = Loop(trips, "", start) <body = b (int64 i, bool c, float[6] s) => (bool c, float[6] next) {
            dice = RandomNormalLike<scale=0.01>(s)\n late = Equal(i, seven)
            step = If(late) <then_branch = t () => (float[6] product) { MATVEC },
                else_branch = e () => (float[6] same) { same = Neg(s) }>
            next = Add(step, dice) }> }"""
    model = parse(
        text.replace("MATVEC", MATVEC), vector=noise(4, seed=1), start=noise(6), trips=np.int64(9), seven=np.int64(7)
    )
    assert reduce(model, inputs={"X": noise(4, 6)}, diagnose=False).faults[0].operators == ["Transpose", "MatMul"]
