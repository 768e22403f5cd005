import itertools
import os
from pathlib import Path

import pytest

from bisect_ort import BadInputError, RuntimeUnusableError
from bisect_ort.report.workspace import Workspace
from bisect_ort.settings.options import Options
from build_samples import parse
from helpers import (
    SAMPLES,
    cli,
    endless_loop,
    healthy,
    posix_only,
    reduce,
    with_external_data,
)

SAMPLE = SAMPLES / "relu_clip.onnx"


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"", "is empty"),
        (SAMPLE.read_bytes()[:900], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\x14\0\0\0ORTM", "the .ort format"),
        (b"<html>Not found</html>", "not an ONNX model"),
        (parse("g (float x) => (float a) { a = Neg(b)\n b = Neg(a) }").SerializeToString(), "cycle"),
    ],
    ids=range(6),
)
def test_a_bad_model_is_named_and_leaves_nothing(data, complaint):
    Path("model.onnx").write_bytes(data)
    with pytest.raises(BadInputError, match=complaint):
        reduce("model.onnx")
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("arguments", "code", "complaint"),
    [
        (["absent.onnx"], 2, "does not exist"),
        ([SAMPLE, "--ep", "cuda"], 3, "Install onnxruntime-gpu"),
        ([SAMPLE, "--ep", "cpu", "--no-cpu-fallback"], 2, "needs another provider"),
        ([SAMPLE, "--no-cpu-fallback", "--split"], 2, "cannot go with --no-cpu-fallback"),
        ([SAMPLE, "--shape", "input"], 2, "--shape takes NAME="),
        ([SAMPLE, "--memory-limit", "lots"], 2, "such as 512MB"),
        ([SAMPLE, "--ep", "cpu", "--memory-limit", "20MB"], 2, "Raise --memory-limit"),
        ([SAMPLE, "--python", "absent"], 2, "No Python interpreter"),
        ([SAMPLE, "--frobnicate"], 2, "No such option"),
        (["doctor", "--ep", "qnn"], 3, "Install onnxruntime-qnn"),
    ],
    ids=itertools.count(),
)
def test_exit_codes(arguments, code, complaint):
    done = cli(*arguments)
    assert (done.returncode, complaint in done.stderr) == (code, True), done.stderr


def test_doctor_runs_a_known_good_model():
    done = cli("doctor", "--ep", "cpu")
    assert done.returncode == 0
    assert "CPUExecutionProvider runs a known-good model" in done.stdout


@posix_only
def test_a_provider_that_takes_no_node_is_never_a_pass():
    with pytest.raises(RuntimeUnusableError, match="took no node"):
        reduce(healthy(), ep="AzureExecutionProvider")


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"epp": "cpu"}, "Did you mean 'ep'"),
        ({"runs": "2"}, "whole number"),
        ({"rtol": -1}, "--rtol is -1"),
        ({"match": "("}, "regular"),
    ],
)
def test_wrong_settings_are_named(settings, complaint):
    with pytest.raises(BadInputError, match=complaint):
        reduce(SAMPLE, **settings)


@posix_only
def test_a_read_only_hugging_face_cache_works_and_is_not_changed():
    with_external_data("blobs/model.onnx")
    Path("snapshot").mkdir()
    for name, blob in (("model.onnx", "1a2b"), ("weights.data", "3c4d")):
        Path("blobs", name).rename(f"blobs/{blob}")
        Path("snapshot", name).symlink_to(f"../blobs/{blob}")

    def contents():
        return {path: path.read_bytes() for folder in ("blobs", "snapshot") for path in Path(folder).iterdir()}

    before = contents()
    for path in (*before, Path("blobs"), Path("snapshot")):
        path.chmod(0o555)
    assert reduce("snapshot/model.onnx").faults[0].operators == ["Relu", "Clip"]
    assert contents() == before


def test_a_folder_with_anything_else_is_refused():
    Path("out").mkdir()
    Path("out/report.json").write_text("mine")
    with pytest.raises(BadInputError, match="no result of bisect-ort"):
        reduce(SAMPLE, overwrite=True)
    assert os.listdir("out") == ["report.json"]  # noqa: PTH208


def test_an_earlier_result_is_replaced_only_when_asked_and_only_by_a_run_that_can_start():
    reduce(SAMPLE, diagnose=False)
    archive = Path("out/repro.zip").read_bytes()
    for model, settings, complaint in (
        (SAMPLE, {}, "holds an earlier result"),
        ("absent.onnx", {"overwrite": True}, "does not exist"),
        ("out/repro/model.onnx", {"overwrite": True}, "could be replaced"),
    ):
        with pytest.raises(BadInputError, match=complaint):
            reduce(model, **settings)
        assert Path("out/repro.zip").read_bytes() == archive
    Path("out/repro/notes.txt").write_text("mine")
    with pytest.raises(BadInputError, match=r"repro/notes\.txt"):
        reduce(SAMPLE, overwrite=True)
    Path("out/repro/notes.txt").unlink()
    assert reduce(SAMPLE, overwrite=True).failed
    assert Path("out/repro.zip").read_bytes() == archive


def test_two_runs_cannot_share_a_folder():
    with Workspace(Path("out").absolute(), Options(), None) as first:
        done = cli(SAMPLE, "--out", "out", "--overwrite")
        assert done.returncode == 2
        assert "Another bisect-ort" in done.stderr
        assert first.scratch.exists()


def test_a_time_limit_that_no_model_can_meet_is_not_a_hang():
    with pytest.raises(BadInputError, match="is too short: a known-good model"):
        reduce(endless_loop(), timeout=0.001, reference="none")
