import json
from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper

from bisect_ort import BadInputError
from bisect_ort.inputs.axes import evaluate
from bisect_ort.inputs.gather import gather_inputs
from bisect_ort.inputs.generate import Steering
from build_samples import noise, parse
from helpers import reduce, run_attachment, save

MODEL = parse("g (float[N,2] x, int64[N] k) => (float[?,2] y) { y = Gather(x, k) }")
X, K = np.float32([[1, 2], [3, 4]]), np.int64([1, 0])


def gathered(*sources, model=MODEL, notices=None, **steering):
    inputs = gather_inputs(model, sources, Steering(**steering), (notices if notices is not None else []).append)
    return [{name: feed.load() for name, feed in run.items()} for run in inputs.runs]


def write(name, data):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(data)
    return name


def tensor(name, array, own_name=None):
    return write(name, numpy_helper.from_array(array, own_name).SerializeToString())


def test_every_format_gives_the_same_values():
    np.savez("both.npz", x=X, k=K)
    np.save("first.npy", X)
    np.save("k.npy", K)
    tensor("data/test_data_set_0/input_0.pb", X), tensor("data/test_data_set_0/input_1.pb", K)
    text = json.dumps({"x": X.tolist(), "k": K.tolist()}, indent=1).replace("\n", "\r\n")
    for sources in (
        ["both.npz"],
        ["x=first.npy", "k.npy"],
        ["data"],
        ["data/test_data_set_0"],
        [tensor("a.pb", K, "k"), tensor("b.pb", X, "x")],
        *([write(f"{encoding}.json", text.encode(encoding))] for encoding in ("utf-8", "utf-8-sig", "utf-16")),
    ):
        (run,) = gathered(*sources)
        np.testing.assert_array_equal(run["x"], X, strict=True)
        np.testing.assert_array_equal(run["k"], K, strict=True)


def test_arrays_without_names_go_by_position():
    np.savez("both.npz", X, K, np.float32([7]))
    np.savez("second.npz", K)
    notices = []
    (run,) = gathered("both.npz", notices=notices)
    assert (run["x"].tolist(), run["k"].tolist()) == (X.tolist(), K.tolist())
    assert notices == [
        "From both.npz, by position, took arr_0 as 'x' and arr_1 as 'k'.",
        "Ignored arr_2 in both.npz: the model has no further input.",
    ]
    assert gathered("second.npz")[0]["k"].tolist() == K.tolist()
    with pytest.raises(BadInputError, match="more than one choice of its inputs"):
        gathered("second.npz", model=parse("g (int64[2] a, int64[2] b) => (int64[2] y) { y = Sub(a, b) }"))


def test_an_extra_array_is_ignored_unless_it_may_be_a_missing_input():
    model = parse(
        "g (int64[2] input_ids, int64[2] attention_mask) => (int64[2] y) { y = Mul(input_ids, attention_mask) }"
    )
    np.savez("batch.npz", input_ids=K, labels=K)
    notices = []
    assert gathered("batch.npz", model=model, notices=notices)[0]["input_ids"].tolist() == K.tolist()
    assert notices[0] == "Ignored 'labels' in batch.npz: the model has no such input."
    for key in ("mask", "attention_masks", "Attention_Mask"):
        with pytest.raises(BadInputError, match="Did you mean 'attention_mask'"):
            gathered({"input_ids": K, key: K}, model=model)


def test_names_without_tensorflows_suffix_and_folders_of_arrays():
    model = parse('g (float[N,2] "x:0", int64[N] "k:0") => (float[?,2] y) { y = Gather("x:0", "k:0") }')
    Path("arrays").mkdir()
    np.savez("both.npz", x=X, k=K), np.save("arrays/x.npy", X), np.save("arrays/k.npy", K), np.save("arrays/y.npy", X)
    for sources in (["both.npz"], ["arrays"], ["arrays/x.npy", "k=arrays/k.npy"]):
        notices = []
        (run,) = gathered(*sources, model=model, notices=notices)
        assert (run["x:0"].tolist(), run["k:0"].tolist()) == (X.tolist(), K.tolist())
        assert "'x' as 'x:0'" in notices[0]


def test_test_data_with_other_names_goes_by_position():
    tensor("data/input_0.pb", X, "data_0"), tensor("data/input_1.pb", K, "data_1"), tensor("data/output_0.pb", X, "r")
    notices = []
    inputs = gather_inputs(MODEL, ["data"], Steering(), notices.append)
    assert inputs.runs[0]["k"].load().tolist() == K.tolist()
    assert list(inputs.expected[0]) == ["y"]
    assert notices[0] == "By position, took input_0.pb as 'x' and input_1.pb as 'k'."
    tensor("data/input_1.pb", X, "x")
    with pytest.raises(BadInputError, match="is named 'x', which is not the model's input number 1"):
        gathered("data")


def test_a_lone_numbered_file_is_the_input_of_that_number():
    for source in (tensor("input_1.pb", K), Path(tensor("data/input_1.pb", K)).parent):
        inputs = gather_inputs(MODEL, [source], Steering(), [].append)
        assert inputs.runs[0]["k"].load().tolist() == K.tolist()
        assert inputs.generated == ["x"]
    with pytest.raises(BadInputError, match="input number 2, but the model has only 2"):
        gathered(tensor("input_2.pb", K))


def test_byte_order_is_no_conversion():
    notices = []
    (run,) = gathered({"x": X.astype(">f4"), "k": K.astype(">i8")}, notices=notices)
    assert run["x"].tobytes() == X.tobytes()
    assert notices == []


def test_a_folder_with_one_model_stands_for_it_and_its_test_data():
    save(MODEL, "case/model.onnx")
    tensor("case/test_data_set_0/input_0.pb", X), tensor("case/test_data_set_0/input_1.pb", np.int64([0, 99]))
    assert "idx=99" in reduce("case", match="idx=99", diagnose=False).faults[0].message
    save(MODEL, "case/other.onnx")
    with pytest.raises(BadInputError, match="holds 2 models"):
        reduce("case", overwrite=True)


def test_a_repeated_name_starts_the_next_run():
    assert [run["k"].tolist() for run in gathered({"x": X}, {"k": K}, {"x": X, "k": K[::-1]})] == [[1, 0], [0, 1]]


def test_wider_and_narrower_types_are_converted_with_a_notice():
    notices = []
    (run,) = gathered({"x": X.astype(np.float64), "k": K.astype(np.int32)}, notices=notices)
    assert (run["x"].dtype, run["k"].dtype) == (np.float32, np.int64)
    assert notices == ["Converted input 'x' from float64 to float32.", "Converted input 'k' from int32 to int64."]


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"xx": X}, "no input 'xx'. Did you mean 'x'"),
        ({"x": X[0]}, r"shape \[2\], but the model takes float32\[N,2\]"),
        ({"k": np.float32([0.5])}, "do not all fit"),
        ({"x": X.astype(np.float64) * 1e300}, "do not all fit"),
        ({"x": [[1, 2], [3]]}, "rows differ"),
        ({"x": [["a", "b"]]}, "holds text, and its values do not all fit"),
        ("absent.npz", "does not exist"),
    ],
)
def test_wrong_inputs_are_named(given, complaint):
    with pytest.raises(BadInputError, match=complaint):
        gathered(given)


@pytest.mark.parametrize(
    ("name", "data", "complaint"),
    [
        ("a.npz", b"PK\x03\x04", "truncated"),
        ("a.json", b"[" * 100_000, "nested too deeply"),
        ("a.json", b'{"x": 1, "x": 2}', "twice"),
        ("a.json", b"{", "not valid JSON"),
        ("a.pb", b"\xff\xff", "not a serialized"),
        ("a.csv", b"1", "Cannot tell what"),
    ],
    ids=range(6),
)
def test_bad_files_are_named(name, data, complaint):
    with pytest.raises(BadInputError, match=complaint):
        gathered(write(name, data))


def test_pickled_arrays_are_refused():
    np.savez("pickled.npz", x=np.array([{}], object))
    with pytest.raises(BadInputError, match="pickled"):
        gathered("pickled.npz")


def test_generated_inputs_suit_the_graph():
    text = "g (int64[batch,seq] ids, int64[batch,seq] attention_mask, float[batch,?,height,width] image) => (float y)"
    model = parse(text + " { y = Gather(table, ids) }", table=noise(3, 4))
    (run,) = gathered(model=model, dimensions={"seq": 50})
    assert run["ids"].shape == (1, 50)
    assert set(run["ids"].flat) == {0, 1, 2}
    assert run["attention_mask"].all()
    assert run["image"].shape == (1, 3, 64, 64)
    assert gathered(model=model, shapes={"ids": (2, 5)})[0]["attention_mask"].shape == (2, 5)
    images = [gathered(model=model, seed=seed)[0]["image"].tobytes() for seed in (0, 0, 1)]
    assert images[0] == images[1] != images[2]


@pytest.mark.parametrize("kind", ["string", "bool", "float16", "bfloat16", "sequence"])
def test_the_script_feeds_every_kind_of_value(kind):
    node = "SequenceAt" if kind == "sequence" else "Gather"
    declared = "seq(float[2]) table" if kind == "sequence" else f"{kind}[3] table"
    result = "float[2]" if kind == "sequence" else kind
    model = parse(f"g ({declared}, int64 k) => ({result} y) {{ copy = Identity(table)\n y = {node}(copy, k) }}")
    assert reduce(model, inputs={"k": 7}, diagnose=False).faults[0].operators == [node]
    code, output = run_attachment()
    assert code == 1
    assert node in output


def test_dimensions_can_be_expressions():
    sizes = {"past": 4, "s0": 6}
    texts = ("past + 1", "2*s0 - past", "floor(s0/4)", "past", "other / 2", "exit()", "s0 / 0", "(" * 999)
    assert [evaluate(text, sizes) for text in texts] == [5, 8, 1, None, None, None, None, None]
