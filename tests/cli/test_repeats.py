import pytest
from typer.testing import CliRunner

from bisect_ort.cli.app import _app_for
from bisect_ort.settings.options import SETTINGS

SINGLE = [each.spelling for each in SETTINGS.values() if each.kind.flag_type in (str, int, float)]


def said_to(*words):
    done = CliRunner().invoke(_app_for(list(words)), words, env={"COLUMNS": "300"})
    assert done.exit_code == 2
    return done.output


@pytest.mark.parametrize("flag", [*SINGLE, "--config"])
def test_a_flag_that_takes_one_value_refuses_two(flag):
    assert f"{flag} takes one value, and is given '1' and '2'" in said_to("model.onnx", flag, "1", f"{flag}=2")


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("model.onnx --ep dml --ep cpu", "such as --ep tensorrt,cuda"),
        ("model.onnx --diagnose --no-diagnose", "--diagnose cannot go with --no-diagnose"),
        ("check models --baseline a --baseline b", "--baseline takes one value"),
        ("replay repro.zip --python a --python b", "--python takes one value"),
        ("capture --out a --out b -- python app.py", "--out takes one value"),
        ("doctor --provider-option key=1 --provider-option key=2", "gives 'key' two values"),
        ("replay missing.zip --ep cpu --ep cpu --free-dim n=1 --free-dim n=1 --free-dim m=2", "missing.zip"),
    ],
)
def test_only_values_that_differ_are_refused_in_every_command(line, complaint):
    assert complaint in said_to(*line.split())
