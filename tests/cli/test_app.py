import re
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from bisect_ort.cli.app import _app_for
from bisect_ort.cli.commands import SUBCOMMANDS
from bisect_ort.settings.options import SETTINGS
from bisect_ort.version import VERSION
from helpers import cli


def test_help_lists_every_setting_under_its_heading_and_the_everyday_ones_first():
    sections = dict(re.findall(r"(?ms)^\S\S (\w[\w ]+) \S+\n(.*?)^\S+$", cli("--help", PYTHONUTF8="1").stdout))
    assert list(sections)[2:4] == ["Everyday options", "Matching your application"]
    for setting in SETTINGS.values():
        assert f" {setting.spelling.partition('/')[0]}  " in sections[setting.heading.value]


@pytest.mark.parametrize("command", ["model.onnx", *SUBCOMMANDS])
def test_help_shows_no_python_types(command):
    shown = CliRunner().invoke(_app_for([command]), [command, "--help"], env={"COLUMNS": "200"}).output
    assert "Show this message" in shown
    assert not re.findall(r"<\S+>", shown)


def test_the_version_is_an_option_that_help_lists():
    assert cli("model.onnx", "--version").stdout == f"bisect-ort {VERSION}\n"
    assert "--version" in cli("--help").stdout


def test_a_mistyped_command_gets_a_suggestion():
    done = cli("chekc", "models", COLUMNS="200")
    assert done.returncode == 2
    assert "Did you mean `bisect-ort check`?" in done.stderr


def test_a_folder_that_is_named_like_a_command_is_no_typing_error():
    Path("checks").mkdir()
    assert "no .onnx file in it" in cli("checks").stderr


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("re", ["replay", "releases"]),
        ("model.onnx --fix", ["--fix", "--fix-for-shapes"]),
        ("model.onnx --reference o", ["onnx"]),
        ("check models --jun", ["--junit"]),
    ],
)
def test_the_shell_gets_completions(typed, offered):
    words = {"COMP_WORDS": f"bisect-ort {typed}", "COMP_CWORD": str(len(typed.split()))}
    assert cli(_BISECT_ORT_COMPLETE="complete_bash", **words).stdout.split() == offered


def test_a_usual_command_line_is_read_without_a_validator():
    program = (
        "import atexit, sys; atexit.register(lambda: print('pydantic' in sys.modules)); import bisect_ort.__main__"
    )
    words = ["missing.onnx", "--ep", "cpu", "--fix", "--inputs", "a.npz"]
    done = subprocess.run([sys.executable, "-c", program, *words], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout.strip()) == (2, "False")
    assert "missing.onnx" in done.stderr
