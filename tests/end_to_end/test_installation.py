"""Environments with several builds of ONNX Runtime, or with none to be had."""

import os
import runpy
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from bisect_ort.runtime.installation import remarks_on_choice
from helpers import SAMPLES, cli, posix_only


def record(site_packages, package, module="onnxruntime"):
    (site_packages / module).mkdir(parents=True, exist_ok=True)
    (site_packages / module / "__init__.py").touch()
    (site_packages / f"{package}.dist-info").mkdir()
    (site_packages / f"{package}.dist-info/RECORD").write_text(f"{module}/__init__.py,,\n")


@pytest.mark.parametrize("command", [["absent.onnx"], ["replay", "absent.zip"], ["capture", "--", "absent"]])
def test_a_clash_and_its_repair_are_named_first(tmp_path, monkeypatch, command):
    record(tmp_path / "site", "onnxruntime_directml-1.24.4")
    record(tmp_path / "site", "onnxruntime_windowsml-1.30.0")
    record(tmp_path / "site", "onnxruntime_qnn-2.7.0", "onnxruntime_qnn")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    first_line = cli(*command).stderr.splitlines()[0]
    assert "uninstall -y onnxruntime-directml onnxruntime-windowsml`" in first_line
    assert first_line.endswith("install onnxruntime-windowsml==1.30.0`.")


def test_an_environment_that_uv_made_is_repaired_with_uv(tmp_path, monkeypatch):
    for package in ("onnxruntime-1.32.0", "onnxruntime_gpu-1.32.0"):
        record(tmp_path / "site", package)
        (tmp_path / f"site/{package}.dist-info/INSTALLER").write_text("uv")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    assert "run `uv pip uninstall --python" in cli("absent.onnx").stderr


def test_an_active_environment_with_another_runtime_is_pointed_out(tmp_path, monkeypatch):
    record(tmp_path / "app/Lib/site-packages", "onnxruntime_gpu-1.20.1")
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "app"))
    said = cli("absent.onnx").stderr
    assert "has onnxruntime-gpu 1.20.1" in said
    assert f"--python {tmp_path / 'app'}" in said
    assert remarks_on_choice(sys.executable) == []
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)
    assert remarks_on_choice(None) == []


@pytest.mark.extended
@posix_only
def test_the_repair_of_a_real_clash_works():
    subprocess.run([sys.executable, "-m", "venv", "app"], check=True)
    python = str(Path("app/bin/python").absolute())
    for package in ("onnxruntime-openvino", "onnxruntime"):
        subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-compile", package], check=True)
    done = cli("doctor", "--ep", "openvino", "--python", python)
    assert done.returncode == 3
    assert "onnxruntime-openvino is installed there" in done.stderr.splitlines()[-1]
    for command in done.stderr.splitlines()[0].split("`")[1::2]:
        subprocess.run(command, shell=True, check=True)
    done = cli("doctor", "--ep", "openvino", "--python", python)
    assert done.returncode == 0
    assert "Warning" not in done.stderr


@pytest.mark.slow
@posix_only
def test_bootstrap_names_the_pythons_that_have_a_wheel(tmp_path, monkeypatch):
    later = sys.version_info.minor + 1
    with zipfile.ZipFile(f"onnxruntime-9.0-cp3{later}-none-any.whl", "w") as wheel:
        wheel.writestr("onnxruntime-9.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: onnxruntime\nVersion: 9.0\n")
        wheel.writestr("onnxruntime-9.0.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    script = runpy.run_path(str(SAMPLES.parent / "scripts/bootstrap.py"))
    advice = script["advice_on_python"](sys.executable, script["runtime_requirements"](with_tests=False))
    assert advice.endswith(f"no wheel for Python 3.{later - 1} here. Run this script with Python 3.{later}.")
