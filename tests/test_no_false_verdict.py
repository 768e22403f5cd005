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
from bisect_ort.failure.compare import compare, differences_between
from bisect_ort.failure.thresholds import possibly_gross, suspicious
from bisect_ort.graph.case import Feed
from bisect_ort.graph.index import Index
from bisect_ort.graph.operators import random_nodes
from bisect_ort.trials.journal import Journal
from build_samples import noise, parse
from helpers import cli, on_release, reduce, report_in, run_attachment, save
from in_memory import MemoryReference, MemoryRunner, case_of, chain, run_in_memory

FLOAT32 = chain("Neg")
MATVEC = "flipped = Transpose(X)\n product = MatMul(flipped, vector)\n"
LOGITS = noise(1000)


def is_grossly_wrong(got, want):
    return possibly_gross(FLOAT32).worst(compare("y", 0, got, want, None, False)) is not None


@pytest.mark.parametrize(
    "beside",
    [np.float32([-1e9]), np.full(50_000, -1e9, "f"), np.full(50_000, -1e4, "f"), np.linspace(0, 640, 2000, dtype="f")],
    ids=["one mask", "mostly masks", "mild masks", "boxes"],
)
def test_large_values_do_not_hide_an_error_beside_them(beside):
    want = np.concatenate([LOGITS, beside])
    got = want.copy()
    got[7] += 0.5
    assert is_grossly_wrong(got, want)


@pytest.mark.parametrize("size", [1e-30, 1e-7, 1, 1e20])
def test_the_verdict_does_not_depend_on_the_size_of_the_values(size):
    want = LOGITS * np.float32(size)
    assert is_grossly_wrong(want * np.float32(1.1), want)
    rounded = want + np.float32(size * 1e-6) * noise(1000, seed=1)
    assert suspicious(FLOAT32, None).worst(compare("y", 0, rounded, want, None, False)) is None


def test_in_a_quantized_model_only_the_codes_may_be_one_step_off():
    model = parse("""g (float[4] x) => (uint8[1,4] codes, int32[1] label) {
        q = QuantizeLinear(x, scale)\n codes = Flatten<axis=0>(q)\n top = ArgMax(q)\n label = Cast<to=6>(top) }""")
    want = {"codes": np.uint8([[1, 2, 3, 4]]), "label": np.int32([300])}
    got, want = ([{name: Feed.of(value + off) for name, value in want.items()}] for off in (1, 0))
    (difference,) = differences_between(case_of(model), got, want, None)
    assert (difference.output, difference.is_exact_type) == ("label", True)


@pytest.mark.parametrize(("tail", "size"), [("Y = Add(product, mask)", 1), ("Y = Sin(product)", 1e-7)])
def test_a_real_wrong_result_beside_a_mask_or_in_tiny_values(tail, size):
    text = f"g (float[4,6] X) => (float[6] Y) {{ {MATVEC} {tail} }}"
    model = parse(text, vector=noise(4, seed=1), mask=np.float32([0] * 5 + [-1e9]))
    result = reduce(model, inputs={"X": size * noise(4, 6)}, diagnose=False)
    assert result.faults[0].operators == ["Transpose", "MatMul"] and run_attachment()[0] == 1


def test_a_kernel_that_is_wrong_only_in_its_small_values_is_convicted():
    def careless(values):
        return np.where(np.abs(values) < 100, 2 * values, -values)

    result = run_in_memory(chain("Neg"), MemoryRunner(wrong={"Neg": careless}), values=np.float32([1, 2, 3, 1e9]))
    assert result.faults[0].operators == ["Neg"]


def test_a_function_that_is_approximated_near_zero_is_no_fault():
    runner = MemoryRunner(wrong={"Sigmoid": lambda x: 0.5 + 0.5 * np.tanh(x / 2)})
    assert run_in_memory(chain("Sigmoid"), runner, values=np.float32([-17, -18, -19, -20])).status == "drift"


def test_two_paths_that_only_the_target_rounds_differently_are_no_fault():
    model = parse(
        "g (float[4] x) => (float[4] y) { a = Add(x, x)\n b = Mul(x, two)\n y = Sub(a, b) }", two=np.float32(2)
    )
    runner = MemoryRunner(wrong={"Add": lambda a, b: np.nextafter(a + b, np.float32(99))})
    assert run_in_memory(model, runner).status == "drift"


def test_a_node_that_magnifies_rounding_does_not_hide_a_fault_beside_it():
    text = "g (float[4] x) => (float[4] y, float[4] z) { a = Add(x, x)\n y = Floor(a)\n z = Cosh(x) }"
    wrong = {"Add": lambda a, b: np.nextafter(a + b, np.float32(-99)), "Cosh": np.sinh}
    result = run_in_memory(parse(text), MemoryRunner(wrong=wrong), values=np.float32([1, 2, 0, -1]))
    assert result.faults[0].operators == ["Cosh"] and report_in()["mismatch"]["first_divergence"] is None


def test_a_limit_gives_no_pass_and_resuming_finishes_the_check():
    model, journal = chain(*["Sin"] * 20, "Cosh", *["Sin"] * 20), Journal()
    result = run_in_memory(model, MemoryRunner(wrong={"Cosh": np.sinh}), journal, max_trials=3)
    assert (result.status, result.failed, report_in()["status"]) == ("inconclusive", True, "inconclusive")
    assert "drift" not in result.summary and not report_in()["mismatch"]["is_drift"]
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
    assert done.returncode == 4 and "1 inconclusive" in done.stdout
    assert "Inconclusive" in ElementTree.parse("junit.xml").find(".//error").text


def test_the_rest_is_compared_when_the_reference_lacks_an_operator():
    model, reference = chain("Atan", "Neg", "Atan", "Cosh", "Neg"), MemoryReference(lacks=("Atan",))
    result = run_in_memory(model, MemoryRunner(), reference=reference)
    assert result.status == "passes" and "Atan '/net/Atan_0' and Atan '/net/Atan_2'" in result.not_compared
    result = run_in_memory(model, MemoryRunner(wrong={"Cosh": np.sinh}), reference=reference)
    assert result.faults[0].operators == ["Cosh"] and "Not compared: Atan" in result.summary


def test_a_cure_is_no_workaround_if_the_part_that_can_be_compared_is_still_wrong():
    class CuredOnlyAlone(MemoryRunner):
        def run(self, case, trial):
            is_cured = trial.target.optimization_level == "disable" and case.node_count == 1
            self.wrong = {} if is_cured else {"Cosh": np.sinh}
            return super().run(case, trial)

    result = run_in_memory(chain("Atan", "Cosh", "Neg"), CuredOnlyAlone(), reference=MemoryReference(lacks=("Atan",)))
    assert result.faults[0].operators == ["Cosh"] and result.faults[0].workaround is None


@pytest.mark.slow
def test_check_says_what_was_not_compared_even_inside_an_if():
    text = """g (bool go, float[2] X) => (float[2] Y) { Y = If(go) <
        then_branch = t () => (float[2] a) { q = com.microsoft.QuickGelu(X)\n a = Neg(q) },
        else_branch = e () => (float[2] b) { b = Neg(X) }> }"""
    save(parse(text)), np.savez("model.npz", go=np.array(True), X=noise(2))
    done = cli("check", "model.onnx", "--ep", "cpu", "--reference", "onnx", "--junit", "junit.xml", "--out", "out")
    said = "Not compared: the QuickGelu that gives 'q'"
    assert done.returncode == 0 and said in done.stdout and "1 not compared" in done.stdout
    assert said in ElementTree.parse("junit.xml").find(".//system-out").text
    assert said in json.loads(Path("out/summary.json").read_text())["models"][0]["not_compared"]


def model_of(text, opset):
    return onnx.parser.parse_model(f'<ir_version: 13, opset_import: ["" : {opset}]> {text}')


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
    assert not reduce(parse(text), inputs="data", tries=1).failed
    assert ("'n'" in (report_in()["unexpected_outputs"] or "")) == is_reported
    assert "coin" not in (report_in()["unexpected_outputs"] or "")


def test_a_device_that_rounds_towards_zero_is_not_blamed_for_a_sum_that_cancels():
    def truncated(exact):
        rounded = exact.astype(np.float16)
        return np.where(np.abs(rounded) > np.abs(exact), np.nextafter(rounded, np.float16(0)), rounded)

    text = "g (float16[40000] x) => (float16[1] y) { square = Mul(x, x)\n d = Sub(square, one)\n y = ReduceSum(d) }"
    model = parse(text, one=np.float16(1))
    wrong = {"Mul": lambda a, b: truncated(a.astype("f") * b), "Sub": lambda a, b: truncated(a.astype("f") - b)}
    result = run_in_memory(model, MemoryRunner(wrong=wrong), values=noise(40000).astype(np.float16))
    assert result.status == "drift" and report_in()["mismatch"]["worst"]["error"] > 1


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
