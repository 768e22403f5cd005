"""How --target, the tables of pyproject.toml and the other flags make the settings of each target."""

from pathlib import Path

import pytest

from bisect_ort import BadInputError
from bisect_ort.report.workspace import target_folders
from bisect_ort.settings.command_line import as_typed, command_to_resume
from bisect_ort.settings.pyproject import load_settings
from bisect_ort.settings.targets import targets_named

SETTINGS = """[tool.bisect-ort]
session-config = {common = "1"}
[tool.bisect-ort.targets.windows]
ep = "dml"
python = "app"
session-config = {own = "2"}
optimization-level = "basic"
[tool.bisect-ort.targets.server]
ep = "cpu"
[tool.bisect-ort.models."small.onnx"]
targets = ["server", "cuda"]
"""


def options_with(text=SETTINGS, model="model.onnx", **flags):
    Path("app").mkdir(exist_ok=True)
    Path("pyproject.toml").write_text(text)
    return load_settings(None).options_for(Path(model), flags)


@pytest.mark.parametrize(
    ("words", "names"),
    [
        (["dml", "cpu", "dml"], ["dml", "cpu"]),
        (["webgpu@/home/me/node_modules/onnxruntime-web/"], ["webgpu@onnxruntime-web"]),
        ([r"dml@C:\Users\me\old\Scripts\python.exe", "dml@/srv/new/bin/python3.12"], ["dml@old", "dml@new"]),
        (
            ["cpu@a/x64/onnxruntime.dll", "cpu@b/x64/onnxruntime.dll"],
            ["cpu@a/x64/onnxruntime.dll", "cpu@b/x64/onnxruntime.dll"],
        ),
        (["cpu@node_modules/@scope/app"], ["cpu@app"]),
    ],
)
def test_a_name_has_as_little_of_the_path_as_tells_it_apart(words, names):
    assert list(targets_named(words, {})) == names


@pytest.mark.parametrize("words", [[""], ["@app"], ["dml@"], ["dml@app", "dml@app/"]])
def test_a_target_that_is_unclear_is_refused(words):
    with pytest.raises(BadInputError, match="--target"):
        targets_named(words, {})


def test_no_target_gets_the_folder_of_a_result_or_of_another():
    assert list(target_folders(["fixed", "A", "a", "../x"]).values()) == ["fixed-2", "A", "a-2", "_x"]


def test_all_tables_are_used_unless_flags_or_the_models_table_choose():
    assert list(options_with().targets) == ["windows", "server"]
    assert list(options_with(targets=["server", "webgpu"]).targets) == ["server", "webgpu"]
    assert list(options_with(model="small.onnx").targets) == ["server", "cuda"]
    assert not options_with(ep="cpu").targets


def test_a_targets_settings_go_over_the_common_ones_and_flags_over_both():
    windows = options_with().for_target("windows")
    assert (windows.ep, windows.runtime, windows.optimization_level) == ("dml", str(Path("app").absolute()), "basic")
    assert windows.session_config == {"common": "1", "own": "2"}
    windows = options_with(optimization_level="all", session_config={"own": "3"}).for_target("windows")
    assert (windows.optimization_level, windows.session_config) == ("all", {"common": "1", "own": "3"})


@pytest.mark.parametrize(
    ("text", "flags", "complaint"),
    [
        ("[tool.bisect-ort.targets.a]\nfix = true", {}, "Target a: A target cannot have its own 'fix'"),
        ("[tool.bisect-ort.targets.a]\nfree-dimensions = {N = 3}", {}, "cannot have its own 'free_dimensions'"),
        ("[tool.bisect-ort.targets.a]\nruntim = 'x'", {}, "Did you mean 'runtime'"),
        ("[tool.bisect-ort.targets]\na = 'dml'", {}, "targets.a must be a table"),
        ("[tool.bisect-ort]\ntargets = 3", {}, "targets must be a list"),
        ("[tool.bisect-ort]\npython = 'a'\nruntime = 'b'", {}, "another name for runtime"),
        ("", {"ep": "dml", "targets": ["cpu"]}, "cannot go with --ep"),
    ],
)
def test_bad_settings_are_refused(text, flags, complaint):
    with pytest.raises(BadInputError, match=complaint):
        options_with(text, **flags)


def test_the_command_to_resume_one_target_is_that_for_all():
    def command_for(name, *words):
        return command_to_resume(Path("m.onnx"), options_with(targets=words).for_target(name), Path("o/x").absolute())

    assert command_for("cpu", "cpu", "dml@app").endswith(f"--target {as_typed(['dml@app'])} --no-config --resume")
    assert command_for("cpu", "cpu", "windows").endswith("--target cpu --target windows --resume")
    assert " --out o " in command_for("cpu", "cpu", "windows")
