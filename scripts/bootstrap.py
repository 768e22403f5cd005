"""Installs bisect-ort into `.venv` and runs something there. Needs only Python 3.11 or later.

python scripts/bootstrap.py sample         reduce a sample model
python scripts/bootstrap.py test [ARGS]    run the tests; ARGS go to pytest
"""

import compileall
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def install(requirement: str) -> None:
    """An environment of its own, because the ONNX Runtime packages overwrite each other."""
    if not PYTHON.exists():
        venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    print(f"Installing into {ENVIRONMENT}", flush=True)
    command = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--editable", requirement]
    if subprocess.call(command, cwd=ROOT):
        sys.exit("The installation failed.")
    compileall.compile_dir(ROOT / "bisect_ort", quiet=1)  # pip does not compile an editable package


def main() -> int:
    task, arguments = sys.argv[1:2], sys.argv[2:]
    if sys.version_info < (3, 11) or task not in (["sample"], ["test"]):
        sys.exit(__doc__)
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if task == ["sample"]:
        install(".")
        command = ["bisect_ort", "samples/relu_clip.onnx", "--overwrite"]
    else:
        install(".[test]")
        command = ["pytest", "--numprocesses", "auto", "--maxprocesses", "4", "--dist", "worksteal"]
    return subprocess.call([PYTHON, "-m", *command, *arguments], cwd=ROOT)


if __name__ == "__main__":
    sys.exit(main())
