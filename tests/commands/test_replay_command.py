import json
import shutil
import zipfile
from pathlib import Path

import pytest

from bisect_ort import BadInputError
from bisect_ort.commands.replay import replay_options, stored_repro
from bisect_ort.progress import Listener
from bisect_ort.report import archives
from helpers import STORED, unpacked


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
    monkeypatch.setattr(archives, "ALWAYS_REASONABLE", 1024**2)
    with zipfile.ZipFile(shutil.copy(STORED / "relu_clip.zip", "a.zip"), "a", zipfile.ZIP_DEFLATED) as file:
        file.writestr("repro/model.onnx.data", bytes(4 * 1024**2))
    with pytest.raises(BadInputError, match="unreasonable"), stored_repro(Path("a.zip")):
        pass
