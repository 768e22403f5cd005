from pathlib import Path
from types import MappingProxyType

import numpy as np
import pytest

from bisect_ort import BadInputError
from bisect_ort.settings.options import options_from
from bisect_ort.settings.pyproject import load_settings
from helpers import SAMPLES, cli

TEXT = """[tool.bisect-ort]
ep = "cpu"
max-time = "10m"
session-config = { ep.dml.disable_graph_fusion = true, other = "x" }

[tool.bisect-ort.models."zoo/*.onnx"]
rtol = 0.5
inputs = ["x=data/x.npy"]
shapes = { image = [1, 3], mask = "1x4" }
"""


def load(text, encoding="utf-8"):
    Path("pyproject.toml").write_bytes(text.encode(encoding))
    return load_settings(None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_flags_win_over_a_models_table_and_paths_follow_the_file(encoding, tmp_path, monkeypatch):
    load(TEXT.replace("\n", "\r\n"), encoding)
    Path("zoo").mkdir()
    monkeypatch.chdir("zoo")
    options = load_settings(None).options_for(Path("a.onnx"), {"ep": "dml", "session_config": {"other": "y"}})
    assert (options.ep, options.max_seconds, options.rtol) == ("dml", 600, 0.5)
    assert options.session_config == {"ep.dml.disable_graph_fusion": "1", "other": "y"}
    assert (options.inputs, options.shapes) == ((f"x={tmp_path / 'data/x.npy'}",), {"image": (1, 3), "mask": (1, 4)})
    assert load_settings(None).options_for(Path("../a.onnx"), {}).rtol is None


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("timeuot = 3", "Unknown key 'timeuot'. Did you mean 'timeout'"),
        ("overwrite = true", "Unknown key 'overwrite'"),
        ('models."a.onnx".rtoll = 1', "Unknown key 'rtoll'"),
        ('runs = "two"', "'runs' must be a whole number"),
        ("rtol = nan", "--rtol is nan"),
        ("ep = ", "not valid TOML"),
        ("ep = " + "[" * 5000, "nested|not valid TOML"),
    ],
    ids=range(7),
)
def test_mistakes_are_named(line, complaint):
    with pytest.raises(BadInputError, match=f"pyproject.toml.*({complaint})"):
        load(f"[tool.bisect-ort]\n{line}\n")


def test_utf16_is_refused_by_name():
    with pytest.raises(BadInputError, match="is not UTF-8"):
        load(TEXT, "utf-16")


def test_python_values_of_any_fitting_type_are_taken():
    given = {"seed": np.int64(3), "rtol": np.float32(0.5), "custom_ops": Path("a"), "shapes": {"x": (np.int32(2), 3)}}
    options = options_from(given | {"provider_options": MappingProxyType({"on": True, "size": 4})})
    assert (options.seed, options.rtol, options.custom_ops, options.shapes) == (3, 0.5, ("a",), {"x": (2, 3)})
    assert options.provider_options == {"on": "true", "size": "4"}
    with pytest.raises(BadInputError, match="'seed' must be a whole number, not True"):
        options_from({"seed": True})


def test_the_command_reads_the_file():
    load('[tool.bisect-ort]\nep = "cpu"\ndisabled-optimizers = ["FuseReluClip"]\n')
    assert cli(SAMPLES / "relu_clip.onnx").returncode == 1
