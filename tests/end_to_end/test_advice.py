"""What the tool hands to other programs and forms is what those take."""

import os
import subprocess
from xml.etree import ElementTree

import pytest

from helpers import ROOT, cli, healthy, posix_only, save


def test_a_junit_case_has_only_children_that_jenkins_takes():
    cli("check", save(healthy(1)), "--ep", "cpu", "--junit", "junit.xml", "--out", "out")
    assert [child.tag for child in ElementTree.parse("junit.xml").find(".//testcase")] == ["system-out"]


@posix_only
@pytest.mark.parametrize("command", ["check", "scan"])
def test_the_action_starts_a_python_that_needs_to_be_told_where_its_library_is(tmp_path, command):
    """This stands in for an interpreter of setup-python, and for the environment that it makes."""
    python = tmp_path / "cache" / "bin" / "python"
    python.parent.mkdir(parents=True)
    (tmp_path / "cache" / "lib").mkdir()
    (tmp_path / "cache" / "lib" / "libpython3.11.so.1.0").touch()
    python.write_text(f"""#!/bin/sh
        case ":$LD_LIBRARY_PATH:" in *:{tmp_path}/cache/lib:*) ;; *) exit 127;; esac
        if [ "$2" = venv ]; then mkdir -p "$3/bin" && cp "$0" "$3/bin/python"; else echo "$@"; fi\n""")
    python.chmod(0o755)
    variables = {"BASE_PYTHON": python, "RUNNER_TEMP": tmp_path, "GITHUB_ACTION_PATH": ".", "EP": "cpu"}
    variables |= {"ARGUMENTS": "--junit=mine.xml", "COMMAND": command}
    environment = os.environ | {name: str(value) for name, value in variables.items()} | {"PATHS": "models"}
    script = ROOT / "scripts" / "action.sh"
    done = subprocess.run(["bash", script], env=environment, capture_output=True, text=True)
    install, check = done.stdout.splitlines()
    assert (done.returncode, install.split()[1]) == (0, "pip")
    assert check == f"-m bisect_ort {command} --ep cpu --out bisect-ort-check --overwrite --junit=mine.xml models"
