"""Making a kit, and what an answer must not hold."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest

from bisect_ort.commands.kit.privacy import Scrubber
from bisect_ort.commands.kit.steps import Steps
from helpers import cli, healthy, save, with_external_data
from kits import files_of, make_kit, program_folder

KIT = "bisect-ort-kit.zip"


def library(path, machine=0x8664):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(b"MZ".ljust(0x3C, b"\0") + struct.pack("<I4sH", 0x40, b"PE", machine))


def test_a_kit_has_what_the_models_need_and_nothing_else_of_the_developers():
    with_external_data("models/net.onnx")
    np.savez("models/net.npz", input=np.ones((4, 32), np.float32))
    for name in ("x64/onnxruntime.dll", "x64/DirectML.dll", "x64/secret.dll"):
        library(f"app/runtimes/{name}")
    library("app/runtimes/arm64/onnxruntime.dll", 0xAA64)
    (program_folder() / "notes.txt").touch()
    Path("pyproject.toml").write_text('[tool.bisect-ort]\njobs = 2\noptimization-level = "basic"')
    done = make_kit("--runtime", Path("app").absolute(), "--threads", 2, "--max-time", "5m")
    assert "does not take --jobs" in done.stderr
    files = files_of(KIT)
    assert sorted(files) == [
        *("README.txt", "_internal/bisect_ort/version.py", "bisect-ort.exe", "inputs/net/0/net.npz", "kit.json"),
        *("libraries/1/DirectML.dll", "libraries/1/onnxruntime.dll", "models/net/net.onnx", "models/net/weights.data"),
    ]
    assert len(files["README.txt"].splitlines()) == 5
    assert b"at most 5 minutes" in files["README.txt"]
    assert json.loads(files["kit.json"])["models"][0]["settings"] == {
        "ep": "dml",
        "inputs": ["inputs/net/0/net.npz"],
        "runtime": "libraries/1/onnxruntime.dll",
        "optimization_level": "basic",
        "threads": 2,
        "custom_ops": [],
    }


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--ep", "cuda"], "application's own library"),
        (["--runtime", "lone"], "no DirectML.dll"),
        (["--runtime", "arm"], "built for Windows ARM64"),
        (["--runtime", "models"], "no onnxruntime.dll"),
        (["--shape", "input=1,2,3"], "the model takes"),
        (["--out", "mine.zip", "--overwrite"], "exists"),
    ],
)
def test_a_mistake_is_refused_before_it_reaches_the_customer(flags, complaint):
    save(healthy(0), "models/net.onnx")
    library("lone/onnxruntime.dll")
    library("arm/onnxruntime.dll", 0xAA64)
    Path("mine.zip").write_text("precious")
    done = make_kit(*flags)
    assert (done.returncode, Path(KIT).exists(), Path("mine.zip").read_text()) == (2, False, "precious")
    assert complaint in done.stderr


def test_a_kit_needs_the_program_of_its_own_release():
    save(healthy(0), "models/net.onnx")
    assert "--program" in cli("kit", "models").stderr
    (program_folder() / "_internal/bisect_ort/version.py").write_text('VERSION = "0.0.1"')
    assert "Give that of this release" in cli("kit", "models", "--program", "program").stderr


@pytest.mark.parametrize(
    "path",
    [
        r"C:\Users\Mary Jane Roe\Downloads\kit (1)\work\model.onnx",
        r"c:/users/mary jane roe/downloads/KIT (1)/work/model.onnx",
        r"C:\\Users\\Mary Jane Roe\\Downloads\\kit (1)\\work\\model.onnx",
        r"C:\Users\MARYJA~1\AppData\Local\Temp\model.onnx",
        r"\\ROE-PC\share\Mary Jane Roe\model.onnx",
    ],
)
def test_a_path_of_the_customers_goes_from_every_text_that_can_quote_it(monkeypatch, path):
    monkeypatch.setattr("getpass.getuser", lambda: "mroe")
    monkeypatch.setattr("socket.gethostname", lambda: "ROE-PC")
    message = f"Load model from {path} failed for mroe on roe-pc"
    record = {
        "failure": {"message": message},
        "signature": {"words": ["Load", "Jane", "failed"], "names": []},
        "notes": [message],
        "suggested_fix": {"command": f"bisect-ort {path}"},
        "target": {"custom_ops": [path]},
    }
    scrubbed = Scrubber([Path(r"C:\Users\Mary Jane Roe\Downloads\kit (1)")]).scrubbed(record)
    assert not any(word in json.dumps(scrubbed).lower() for word in ("mary", "jane", "roe", "kit", "users"))
    assert scrubbed["signature"]["words"] == ["Load", "failed"]


def test_the_names_in_a_model_stay_even_if_the_user_is_called_like_one(monkeypatch):
    monkeypatch.setattr("getpass.getuser", lambda: "conv")
    record = {"edits": [{"names": ["/net/conv/Conv_output_0"]}], "op_type": "Conv"}
    assert Scrubber([Path("/net")]).scrubbed(record) == record


@pytest.mark.parametrize(("progress", "goes_on"), [([5, 5, 5], False), ([5, 6, 6], True)])
def test_a_step_is_given_up_only_if_it_breaks_down_twice_at_one_point(tmp_path, progress, goes_on):
    attempts = [Steps(tmp_path / "state", ["machine"]).attempt("step", each) for each in progress[:1]]
    answers = [attempts[0].__enter__()]  # and never left, as in a power cut
    for each in progress[1:]:
        attempts.append(Steps(tmp_path / "state", ["machine"]).attempt("step", each))
        answers.append(attempts[-1].__enter__())
    assert answers == [True, True, goes_on]
    assert not Steps(tmp_path / "state", ["another driver"]).has_begun
