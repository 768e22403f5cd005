import json
import os
from pathlib import Path

import numpy as np
import pytest

import build_samples
from helpers import STORED, cli, save, unpacked


@pytest.mark.parametrize(("name", "cure"), [("relu_clip", "FuseReluClip"), ("wrong_matvec", "MatmulTransposeFusion")])
def test_a_stored_repro_fails_until_its_cause_is_gone(name, cure):
    done = cli("replay", STORED / f"{name}.zip")
    assert done.returncode == 1
    assert done.stdout.startswith("Still fails the same way")
    done = cli("replay", STORED / f"{name}.zip", "--disable-optimizer", cure)
    assert done.returncode == 0
    assert done.stdout.startswith("Fixed")


def test_another_failure_is_told_apart_and_the_script_is_never_run():
    unpacked()
    Path("repro/repro.py").write_text("open('ran', 'w')")
    save(build_samples.skip_layer_norm_rank(1), "repro/model.onnx")
    done = cli("replay", "repro")
    assert done.returncode == 1
    assert done.stdout.startswith("Fails differently")
    assert not list(Path().rglob("ran"))


@pytest.mark.slow
def test_a_crash_from_the_other_system_is_recognized():
    save(build_samples.division_crash(0), "model.onnx")
    np.savez("inputs.npz", **build_samples.CRASH_INPUTS)
    assert cli("model.onnx", "--ep", "cpu", "--inputs", "inputs.npz", "--no-diagnose", "--out", "out").returncode == 0
    path = Path("out/repro/repro.json")
    manifest = json.loads(path.read_text())
    overflow, bad_address = ("SIGFPE", "SIGSEGV") if os.name == "nt" else ("C0000095", "C0000005")
    for code, verdict in ((overflow, "Still fails the same way"), (bad_address, "Fails differently")):
        manifest["signature"]["code"] = code
        path.write_text(json.dumps(manifest))
        assert cli("replay", "out/repro").stdout.startswith(verdict)
