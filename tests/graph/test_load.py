import shutil
from pathlib import Path

import onnx
import pytest

from bisect_ort import BadInputError
from bisect_ort.graph.load import load_model
from build_samples import parse
from helpers import posix_only, save, with_external_data


def test_nesting_has_a_limit(tmp_path):
    model = parse("g (bool c) => (bool y) { y = Not(c) }")
    graph = model.graph
    for _ in range(26):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
    graph.name = "innermost"
    with pytest.raises(BadInputError, match="more than 24 deep"):
        load_model(save(model), tmp_path)


def test_missing_and_truncated_external_data(tmp_path):
    model = with_external_data("model/model.onnx")
    Path("model/weights.data").write_bytes(b"short")
    with pytest.raises(BadInputError, match="truncated"):
        load_model(model, tmp_path)
    Path("model/weights.data").unlink()
    with pytest.raises(BadInputError, match=r"'weights\.data' is missing"):
        load_model(model, tmp_path)


@pytest.mark.parametrize("location", ["../secret", "..\\secret", "ABSOLUTE", pytest.param("link", marks=posix_only)])
def test_external_data_outside_the_folder_is_refused(location, tmp_path):
    path = with_external_data("model/model.onnx")
    shutil.move("model/weights.data", "secret")
    if location == "link":
        Path("model/link").symlink_to("../secret")
    model = onnx.load(str(path), load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location.replace("ABSOLUTE", str(tmp_path / "secret"))
    path.write_bytes(model.SerializeToString())
    with pytest.raises(BadInputError, match="outside the model's folder"):
        load_model(path, tmp_path)
