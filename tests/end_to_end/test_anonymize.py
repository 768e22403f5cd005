import json
import zipfile
from pathlib import Path

import onnx
import pytest

import build_samples
from bisect_ort.graph.walk import all_nodes, rename_values
from build_samples import bury, noise
from helpers import SAMPLES, reduce, report_in, run_attachment, save


def with_secrets(model):
    rename_values(model.graph, lambda name: f"secret_{name}")
    for node in all_nodes(model):
        node.name = node.doc_string = f"secret{node.name}"
    model.graph.name = model.doc_string = model.producer_name = "secret"
    model.metadata_props.add(key="secret", value="secret")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "secret_rows"
    return save(model, "secret folder/secret.onnx")


def published():
    with zipfile.ZipFile("out/repro.zip") as archive:
        members = [archive.read(name) for name in archive.namelist()]
    return b"".join(
        [
            *members,
            *(p.read_bytes() for p in Path("out/repro").rglob("*") if p.is_file()),
            Path("out/issue.md").read_bytes(),
        ]
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "limit"),
    [(build_samples.layer_norm_fusion, None), (build_samples.wrong_matvec, None), (build_samples.relu_clip, 4)],
)
def test_nothing_of_the_users_is_published(build, limit, tmp_path):
    model = build(2)
    values = noise(*(d.dim_value for d in model.graph.input[0].type.tensor_type.shape.dim), seed=5)
    path = with_secrets(model)
    result = reduce(
        path, inputs={"secret_input": values}, anonymize=True, max_trials=limit, session_config={"log": str(path)}
    )
    assert result.status == "reduced"
    assert run_attachment()[0] == 1
    data = published()
    assert b"secret" not in data
    assert tmp_path.name.encode() not in data
    private = [values, *(onnx.numpy_helper.to_array(t) for t in model.graph.initializer if t.dims)]
    assert not any(value.tobytes() in data for array in private for value in array.flat)
    assert "secret" in json.loads(Path("out/names.json").read_text())["real_names"]["tensor"]["tensor_0"]


@pytest.mark.slow
def test_values_that_must_stay_are_listed():
    result = reduce(
        SAMPLES / "division_crash.onnx", inputs=SAMPLES / "division_crash.npz", anonymize=True, diagnose=False
    )
    assert report_in()["repro"]["real_values"] == [
        "input tensor_0 (all 3 elements)",
        "weight tensor_2 (all 3 elements)",
    ]
    assert "still holds original values: input tensor_0" in result.summary


def test_a_path_in_the_error_text_goes(tmp_path):
    assert reduce(with_secrets(bury("Y = Frobnicate(X)", "2", "2", 1)), anonymize=True).status == "reduced"
    assert b"Frobnicate" in published()
    assert b"secret" not in published()
    assert tmp_path.name.encode() not in published()
