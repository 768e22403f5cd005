"""Models and paths as people have them."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import build_samples
from build_samples import noise, parse
from helpers import bad_gather, cli, reduce, repro_model, run_attachment, save


def unsorted(model):
    nodes = [onnx.NodeProto.FromString(node.SerializeToString()) for node in model.graph.node]
    del model.graph.node[:]
    model.graph.node.extend(reversed(nodes))


def unnamed(model):
    for node in model.graph.node:
        node.name = ""


def with_weights_as_inputs(model):
    model.ir_version = 3
    model.graph.input.extend(
        helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in model.graph.initializer
    )


def sparse(model):
    values = numpy_helper.from_array(np.float32([1, 2]), "vector")
    del model.graph.initializer[:]
    model.graph.sparse_initializer.append(
        helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64([0, 3])), [4])
    )


def rejected_by_the_checker(model):
    model.graph.output[0].ClearField("type")
    model.graph.name = ""
    with pytest.raises(onnx.checker.ValidationError):
        onnx.checker.check_model(model)


@pytest.mark.parametrize(
    "changes",
    [(unsorted, unnamed), (with_weights_as_inputs,), (sparse,), (rejected_by_the_checker,)],
    ids=lambda changes: changes[0].__name__,
)
def test_an_unusual_model_reduces_like_a_plain_one(changes):
    model = build_samples.wrong_matvec(2)
    for change in changes:
        change(model)
    assert reduce(model, diagnose=False).faults[0].operators == ["Transpose", "MatMul"]


def test_an_old_opset_is_kept():
    model = bad_gather()
    model.opset_import[0].version = 7
    assert reduce(model, inputs={"input": np.float32([9, 9, 9, 9])}, diagnose=False).faults[0].operators == ["Gather"]
    assert repro_model().opset_import[0].version == 7


def test_nodes_of_one_name_are_told_apart():
    model = build_samples.relu_clip(3)
    model.graph.node[1].name = model.graph.node[12].name
    (fault,) = reduce(model, diagnose=False).faults
    assert "same node name" in fault.message
    assert [node.name for node in repro_model().graph.node] == [model.graph.node[1].name] * 2


def test_paths_and_names_in_other_scripts_on_a_console_that_is_not_utf8():
    model = build_samples.relu_clip(2)
    for node in model.graph.node:
        node.name += " 節点"
    path = save(model, "мои модели/模型 1.onnx")
    np.savez("мои модели/入力 a=b.npz", input=noise(4, 8))
    done = cli(path, "--ep", "cpu", "--inputs", "мои модели/入力 a=b.npz", "--out", "出力 ü", PYTHONIOENCODING="cp437")
    assert done.returncode == 0
    assert "\\u7bc0\\u70b9" in done.stdout
    assert run_attachment("出力 ü")[0] == 1


def test_a_model_that_passes_its_input_through():
    model = parse("g (float[2] x) => (float[2] x) { unused = Neg(x) }")
    assert reduce(model).status == "passes"
