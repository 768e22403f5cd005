from pathlib import Path

import pytest

from bisect_ort import BadInputError
from bisect_ort.ci.settings import load_settings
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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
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


def test_the_command_reads_the_file():
    load('[tool.bisect-ort]\nep = "cpu"\ndisabled-optimizers = ["FuseReluClip"]\n')
    assert cli(SAMPLES / "relu_clip.onnx").returncode == 1
