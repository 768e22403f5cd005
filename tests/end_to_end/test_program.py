"""bisect-ort.exe, built and run on the rig with no Python on the path. These tests run on Linux, as the developer."""

import getpass
import os
import re
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest

from helpers import ROOT, SAMPLES, cli, report_in
from kits import ANSWER, files_of

RIG = Path(os.environ.get("RIG", ""))
pytestmark = [pytest.mark.extended, pytest.mark.skipif("RIG" not in os.environ, reason="needs the rig, named by RIG")]


@pytest.fixture(scope="module")
def on_the_rig(worker_id):
    """Gives a function that runs a command of the rig, in a Wine that no other worker of pytest has."""
    cores = sorted(os.sched_getaffinity(0))
    core = str(cores[int(re.sub(r"\D", "", worker_id) or 0) % len(cores)])

    def run(command, *arguments):
        environment = {name: value for name, value in os.environ.items() if name in ("HOME", "PATH")}
        return subprocess.run(
            [RIG / "bin" / command, *arguments],
            env=environment | {"WINPY_CORE": core},
            input="",
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            timeout=600,
        )

    yield run
    run("winstop")


@pytest.fixture(scope="module")
def program(on_the_rig, tmp_path_factory):
    out = tmp_path_factory.mktemp("dist")
    built = on_the_rig("winpython", ROOT / "scripts/build_program.py", "--out", f"Z:{out}", "--no-zip")
    assert built.returncode == 0, built.stdout
    return out / "bisect-ort" / "bisect-ort.exe"


def test_a_kit_goes_to_the_customer_and_its_answer_gives_a_model_that_passes_on_directml(program, on_the_rig):
    assert "python" not in on_the_rig("winrun", "cmd", "/c", "path").stdout.lower()
    Path("models").mkdir()
    shutil.copy(SAMPLES / "dml_conv_transpose.onnx", "models/net.onnx")
    Path("app").mkdir()
    for name in ("onnxruntime.dll", "DirectML.dll"):
        shutil.copy(RIG / "python/Lib/site-packages/onnxruntime/capi" / name, "app")
    made = on_the_rig("winrun", program, "kit", "models", "--ep", "dml", "--runtime", "app\\")
    assert made.returncode == 0, made.stdout

    shutil.unpack_archive("bisect-ort-kit.zip", kit := Path("Mary Roe/下载 的 测试").absolute())
    outside = {path for path in Path.cwd().rglob("*") if kit not in path.parents}
    ran = on_the_rig("winrun", kit / "bisect-ort.exe")
    assert ran.returncode == 0, ran.stdout
    assert "A fault was found in net" in ran.stdout
    assert {path for path in Path.cwd().rglob("*") if kit not in path.parents} == outside
    everything = b"".join(files_of(kit / ANSWER).values()).decode("utf-8", "replace")
    for private in ("Mary", "下载", "u4e0b", "Z:", "C:", Path.cwd().name, socket.gethostname(), getpass.getuser()):
        assert not re.search(rf"\b{re.escape(private)}", everything), private
    assert (kit / ANSWER).stat().st_size < 100_000

    opened = cli("open", kit / ANSWER, "models", "--out", "out")
    assert opened.returncode == 0, opened.stdout
    assert re.search(r"net on GPU 0 +fails; fixed\n", opened.stdout)
    assert report_in("out/net")["repro"]["nodes"][0]["op_type"] == "ConvTranspose"
    checked = on_the_rig("winrun", program, "check", "models", "out/net/fixed", "--ep", "dml", "--no-diagnose")
    assert checked.returncode == 1, checked.stdout
    assert re.search(r"(?s)failed +models/net.onnx.*passed +out/net/fixed/model.onnx", checked.stdout), checked.stdout


def test_the_program_has_its_licences_starts_fast_and_says_what_needs_python(program, on_the_rig):
    licences = {each.name.rpartition("-")[0].lower() for each in (program.parent / "licences").iterdir()}
    assert licences >= {"python", "numpy", "onnx", "onnxruntime-directml", "typer", "pyinstaller"}

    def seconds_of(*command):
        started = time.monotonic()
        assert on_the_rig(*command, "--version").returncode == 0
        return time.monotonic() - started

    pairs = [(seconds_of("winrun", program), seconds_of("winpython", "-m", "bisect_ort")) for _ in range(3)]
    of_the_program, of_the_installed_tool = map(min, zip(*pairs, strict=True))
    assert of_the_program < 2 * of_the_installed_tool
    refused = on_the_rig("winrun", program, "releases", "repro.zip")
    assert refused.returncode == 2
    assert "needs Python" in refused.stdout
