"""No model that is written to be attached or shown has the user's metadata, unless its failure needs that."""

import zipfile
from pathlib import Path

import onnx
import pytest
from onnx import TensorProto, helper

from bisect_ort.failure.failure import Failure
from bisect_ort.graph.annotations import annotations_in, strip_annotations
from bisect_ort.trials.runner import Observation
from build_samples import noise, parse
from helpers import report_in
from in_memory import MemoryRunner, run_in_memory

FAILURES = {
    "error": Failure("error", "run", "no luck"),
    "hang": Failure("hang", "run", "No answer."),
    "device_lost": Failure("device_lost", "run", "887A0005", "887A0005"),
}


def marked(model):
    """Marks every message that can have a doc string or metadata."""

    def mark(message):
        for field, value in message.ListFields():
            for child in ([value] if hasattr(value, "ListFields") else value) if field.message_type else ():
                mark(child)
        if hasattr(message, "doc_string"):
            message.doc_string = "MARKED"
        if hasattr(message, "metadata_props"):
            message.metadata_props.add(key="pkg.torch.onnx.stack_trace", value="MARKED")

    mark(model)
    model.metadata_props.add(key="customer", value="MARKED")
    model.producer_name = model.domain = "MARKED"
    return model


def model():
    text = "g (float[N] x) => (float[N] y) { a = Neg(x)\n b = Sin(a)\n c = Add(b, w)\n d = Cos(c)\n y = Abs(d) }"
    return marked(parse(text, w=noise(1)))


def failing(kind, when=lambda case, trial: True):
    def behave(case, trial):
        is_dynamic = case.model.graph.input[0].type.tensor_type.shape.dim[0].dim_param
        if "Add" in case.operators and is_dynamic and when(case, trial):
            return Observation(FAILURES[kind], seconds=trial.seconds if kind == "hang" else 0)
        return None

    return MemoryRunner(behave)


def marked_files():
    files = {path.as_posix(): path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}
    if "out/repro.zip" in files:
        with zipfile.ZipFile("out/repro.zip") as archive:
            files |= {name: archive.read(name) for name in archive.namelist()}
    assert any(name.endswith("model.onnx") for name in files)
    return [name for name, content in files.items() if b"MARKED" in content]


def test_annotations_go_at_every_depth():
    whole = parse("g (bool c) => (float[1] y) { y = If(c) <then_branch = t () => (float[1] a) { a = Neg(w) }> }")
    constant = helper.make_node("Constant", [], ["k"], value=helper.make_tensor("", TensorProto.FLOAT, [1], [1]))
    whole.functions.append(helper.make_function("own", "f", [], ["k"], [constant], []))
    values, indices = helper.make_tensor("w", 1, [1], [1]), helper.make_tensor("i", TensorProto.INT64, [1], [0])
    whole.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [1]))
    strip_annotations(whole)
    before = whole.SerializeToString()
    assert "'customer'" in annotations_in(marked(whole))
    strip_annotations(whole)
    assert whole.SerializeToString() == before
    assert not annotations_in(whole)


@pytest.mark.parametrize("limit", [{}, {"max_trials": 1}, {"max_trials": 4}], ids=str)
@pytest.mark.parametrize("kind", FAILURES)
def test_no_result_has_the_metadata(kind, limit):
    assert run_in_memory(model(), runner := failing(kind), **limit).status == "reduced"
    assert not marked_files()
    assert limit or Path("out/twin/model.onnx").exists()
    written = onnx.load("out/repro/model.onnx")
    assert any(case.file and trial.fresh and case.model == written for case, trial in runner.asked)


@pytest.mark.parametrize("anonymize", [False, True])
def test_an_interrupted_run_leaves_none(anonymize):
    def until_interrupted(case, trial):
        if case.node_count == 1 and len(runner.asked) > 6:
            raise KeyboardInterrupt
        return True

    with pytest.raises(KeyboardInterrupt):
        run_in_memory(model(), runner := failing("hang", until_interrupted), anonymize=anonymize)
    assert not marked_files()


@pytest.mark.parametrize("kind", FAILURES)
def test_a_fault_that_needs_one_entry_keeps_that_alone_and_says_so(kind):
    whole = model()
    whole.graph.node[2].metadata_props.add(key="layer_ann", value="gpu")
    result = run_in_memory(whole, failing(kind, lambda case, trial: b"layer_ann" in case.serialized))
    assert result.status == "reduced"
    assert not marked_files()
    assert annotations_in(onnx.load("out/repro/model.onnx")) == ["'layer_ann'"]
    assert "keeps 'layer_ann'" in " ".join(report_in()["notes"])


def test_a_pass_by_chance_does_not_bring_the_metadata_back():
    runner = failing("device_lost", lambda case, trial: b"MARKED" in case.serialized or trial.attempt > 4)
    assert run_in_memory(model(), runner).status == "reduced"
    assert not marked_files()
