"""Installs bisect-ort into `.venv` and runs something there. Needs only Python 3.11 or later.

python scripts/bootstrap.py sample         reduce a sample model
python scripts/bootstrap.py test [ARGS]    run the tests; ARGS go to pytest
"""

import compileall
import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
SAMPLE = ["samples/relu_clip.onnx", "--ep", "cpu", "--overwrite"]  # on the CPU provider, so that it needs no GPU


def runtime_requirements(*, with_tests: bool) -> list[str]:
    import tomllib  # here, so that an older Python gets to read that it is too old

    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    requirements = project["optional-dependencies"]["test"] if with_tests else project["dependencies"]
    return [requirement for requirement in requirements if requirement.startswith("onnxruntime")]


def advice_on_python(python: Path, requirements: list[str]) -> str:
    """Says which versions of Python to use if ONNX Runtime has no wheel for this one. Returns "" otherwise."""
    own = int(subprocess.check_output([python, "-c", "import sys; print(sys.version_info.minor)"]))

    def has_wheels(minor: int) -> bool:
        with tempfile.TemporaryDirectory() as unused:
            flags = ["--dry-run", "--no-deps", "--only-binary=:all:", f"--python-version=3.{minor}", "--target", unused]
            command = [python, "-m", "pip", "install", *flags, *requirements]
            return subprocess.run(command, capture_output=True, check=False).returncode == 0

    working = [] if has_wheels(own) else [f"3.{minor}" for minor in range(11, own + 3) if has_wheels(minor)]
    if not working:
        return ""
    return f"ONNX Runtime has no wheel for Python 3.{own} here. Run this script with Python {' or '.join(working)}."


def install(requirement: str) -> None:
    """Installs into `.venv`. A shared environment will not do, since ONNX Runtime's packages overwrite each other."""
    is_new = not PYTHON.exists()
    if is_new:
        venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    print(f"Installing into {ENVIRONMENT}", flush=True)
    command = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--editable", requirement]
    if subprocess.call(command, cwd=ROOT):
        advice = advice_on_python(PYTHON, runtime_requirements(with_tests="[test]" in requirement))
        if advice and is_new:  # it would tie the next attempt to this Python
            shutil.rmtree(ENVIRONMENT, ignore_errors=True)
        elif advice:
            advice += f" Delete {ENVIRONMENT} first."
        sys.exit(f"The installation failed. {advice}".strip())
    compileall.compile_dir(ROOT / "bisect_ort", quiet=1)  # pip does not compile an editable package


def main() -> int:
    task, arguments = sys.argv[1:2], sys.argv[2:]
    if sys.version_info < (3, 11) or task not in (["sample"], ["test"]):
        sys.exit(__doc__)
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if task == ["sample"]:
        install(".")
        command = ["bisect_ort", *SAMPLE]
    else:
        install(".[test]")
        command = ["pytest", "--numprocesses", "auto", "--maxprocesses", "4", "--dist", "worksteal"]
    return subprocess.call([PYTHON, "-m", *command, *arguments], cwd=ROOT)


if __name__ == "__main__":
    sys.exit(main())
