"""Makes and runs kits with this Python in the place of bisect-ort.exe, which only test_program.py builds."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from helpers import ROOT, cli, save

ANSWER = "send-this-back.zip"
DOUBLE_CLICK = """import sys, pathlib
from bisect_ort.cli import app
from bisect_ort.commands.kit import running
from bisect_ort.runtime.environment import Gpu
running.list_gpus = lambda: [Gpu(number, "Card", driver) for number, driver in enumerate(sys.argv[3:])]
app.main(kit=pathlib.Path(sys.argv[2]))"""


def program_folder():
    package = Path("program/_internal/bisect_ort")
    package.mkdir(parents=True, exist_ok=True)
    shutil.copy(ROOT / "bisect_ort/version.py", package)
    Path("program/bisect-ort.exe").write_bytes(b"MZ")
    return Path("program")


def make_kit(*flags):
    return cli("kit", "models", "--program", program_folder(), *flags)


def unpacked_kit(models, *flags, folder="customer"):
    for name, model in models.items():
        save(model, f"models/{name}.onnx")
    done = make_kit(*flags)
    assert done.returncode == 0, done.stderr
    shutil.unpack_archive("bisect-ort-kit.zip", folder)
    return Path(folder).absolute()


def double_click(kit, drivers=("1.0",)):
    command = [sys.executable, "-c", DOUBLE_CLICK, "bisect_ort", kit, *drivers]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=300, input="")
    assert "Traceback" not in done.stderr, done.stderr
    return done


def files_of(archive):
    with zipfile.ZipFile(archive) as opened:
        return {name: opened.read(name) for name in opened.namelist()}


def results_in(kit):
    answer = json.loads(files_of(kit / ANSWER)["answer.json"])
    return {model["name"]: model["results"] for model in answer["models"]}


def write_zip(path, files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path
