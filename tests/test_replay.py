import json
import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import build_samples
from bisect_ort import BadInputError
from bisect_ort.commands import archive
from bisect_ort.commands.releases import bisect_releases
from bisect_ort.commands.replay import replay_options, stored_repro
from bisect_ort.progress import Listener
from helpers import STORED, cli, save


def unpacked(name="relu_clip"):
    shutil.unpack_archive(STORED / f"{name}.zip", ".")
    return json.loads(Path("repro/repro.json").read_text())


@pytest.mark.parametrize(("name", "cure"), [("relu_clip", "FuseReluClip"), ("wrong_matvec", "MatmulTransposeFusion")])
def test_a_stored_repro_fails_until_its_cause_is_gone(name, cure):
    done = cli("replay", STORED / f"{name}.zip")
    assert done.returncode == 1 and done.stdout.startswith("Still fails the same way")
    done = cli("replay", STORED / f"{name}.zip", "--disable-optimizer", cure)
    assert done.returncode == 0 and done.stdout.startswith("Fixed")


def test_another_failure_is_told_apart_and_the_script_is_never_run():
    unpacked()
    Path("repro/repro.py").write_text("open('ran', 'w')")
    save(build_samples.skip_layer_norm_rank(1), "repro/model.onnx")
    done = cli("replay", "repro")
    assert done.returncode == 1 and done.stdout.startswith("Fails differently") and not list(Path().rglob("ran"))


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


def test_recorded_paths_and_libraries_are_not_used():
    manifest = unpacked()
    manifest["target"] |= {
        "custom_ops": ["lib.so"],
        "session_config": {"a": "1", "session.optimized_model_filepath": "../x"},
    }
    Path("repro/repro.json").write_text(json.dumps(manifest))
    with stored_repro(Path("repro")) as stored:
        options = replay_options(stored.manifest, {}, Listener())
    assert (options.custom_ops, options.session_config) == ((), {"a": "1"})


@pytest.mark.parametrize(
    ("change", "complaint"), [({"version": 99}, "version 99"), ({"tries": "many"}, "got `str` - at `..tries`")]
)
def test_a_newer_or_damaged_manifest_is_named(change, complaint):
    manifest = unpacked()
    Path("repro/repro.json").write_text(json.dumps(manifest | change))
    with pytest.raises(BadInputError, match=complaint), stored_repro(Path("repro")):
        pass


def test_a_field_that_a_later_release_added_is_passed_over():
    manifest = unpacked()
    manifest["added_later"] = manifest["signature"]["added_later"] = 1
    Path("repro/repro.json").write_text(json.dumps(manifest))
    with stored_repro(Path("repro")) as stored:
        assert stored.manifest.signature.source == "relu_clip_fusion.cc"


@pytest.mark.parametrize("member", ["../outside", "/outside", "repro\\..\\..\\outside", "C:outside"])
def test_members_that_leave_the_folder_are_refused(member):
    with zipfile.ZipFile(shutil.copy(STORED / "relu_clip.zip", "a.zip"), "a") as file:
        file.writestr(member, "x")
    with pytest.raises(BadInputError, match="leads out of its folder"), stored_repro(Path("a.zip")):
        pass


def test_an_archive_that_unpacks_to_an_unreasonable_size_is_refused(monkeypatch):
    monkeypatch.setattr(archive, "ALWAYS_REASONABLE", 1024**2)
    with zipfile.ZipFile(shutil.copy(STORED / "relu_clip.zip", "a.zip"), "a", zipfile.ZIP_DEFLATED) as file:
        file.writestr("repro/model.onnx.data", bytes(4 * 1024**2))
    with pytest.raises(BadInputError, match="unreasonable"), stored_repro(Path("a.zip")):
        pass


@pytest.mark.parametrize(
    ("history", "start", "end"),
    [
        ("ppffffpppp", "It starts in 1.2; 1.1 passes.", "It is fixed in 1.6."),
        (
            "nnnfffffff",
            "It fails already in 1.3; 1.2 is not applicable.",
            "It is not fixed: the newest release, 1.9, still fails.",
        ),
        ("fffffddppp", "It fails already in 1.0, the oldest release that can be tried.", "It is fixed in 1.7."),
        (
            "ppppfddddd",
            "It starts in 1.4; 1.3 passes.",
            "No fix was found. The newest release, 1.9: fails differently.",
        ),
    ],
)
def test_releases_are_bisected(history, start, end):
    words = {"p": "passes", "f": "fails", "d": "fails differently", "n": "not applicable"}
    behaviours = {f"1.{minor}": words[letter] for minor, letter in enumerate(history)}
    findings = bisect_releases(list(behaviours), "1.4", behaviours.__getitem__)
    assert (findings[0], findings[-1]) == (start, end)
