"""Results survive another program that has their files open, as a virus scanner or a dying worker does on Windows."""

import errno
import os
import sys
import threading
from pathlib import Path

import onnx
import pytest

from bisect_ort import disk
from bisect_ort.errors import BisectError
from bisect_ort.report.workspace import Workspace
from bisect_ort.report.writer import Writer
from bisect_ort.runtime.kinds import find_python
from bisect_ort.settings.options import Options
from build_samples import parse
from helpers import report_in
from in_memory import MemoryRunner, error, run_in_memory

on_windows = pytest.mark.skipif(os.name != "nt", reason="elsewhere an open file is in nobody's way")


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    monkeypatch.setattr(disk, "PATIENCE_SECONDS", 0.02)
    monkeypatch.setattr(disk, "_PAUSE_SECONDS", 0.001)


@pytest.fixture
def refuse(monkeypatch):
    """Makes functions of `os` refuse the paths that a test chooses. Wine itself lets a folder in use be renamed."""

    def install(names, is_held):
        def refusing(function):
            def call(path, *others, **keywords):
                if is_held(Path(path)):
                    raise PermissionError(errno.EACCES, "Access is denied", str(path))
                return function(path, *others, **keywords)

            return call

        for name in names:
            monkeypatch.setattr(os, name, refusing(getattr(os, name)))

    return install


def fix(**settings):
    """Gives a repro, a twin and a fixed model."""

    def behave(case, trial):
        is_dynamic = any(dim.dim_param for value in case.model.graph.input for dim in value.type.tensor_type.shape.dim)
        return error() if case.operators[-2:] == ["Tanh", "Cosh"] and is_dynamic else None

    model = parse("g (float[N] x) => (float[N] y) { a = Neg(x)\n b = Tanh(a)\n y = Cosh(b) }")
    result = run_in_memory(model, MemoryRunner(behave), fix=True, **settings)
    for name in ("fixed", "repro", "twin"):
        assert onnx.load(f"out/{name}/model.onnx").graph.node
    assert report_in()["fix"]
    return result


def test_every_rename_may_be_refused_at_first(refuse, monkeypatch):
    monkeypatch.setattr(disk, "PATIENCE_SECONDS", 5)
    monkeypatch.setattr(disk, "copy_over", None)
    asked = []
    refuse(["rename", "replace"], lambda path: asked.append(path) or asked.count(path) % 3)
    fix()
    assert "fixed" in {path.name for path in asked}


def test_results_that_can_never_be_renamed_are_copied(refuse):
    refuse(["rename", "replace"], lambda path: True)
    fix()
    fix()


def test_no_result_is_made_in_a_folder_that_admits_only_its_owner(monkeypatch, refuse):
    private, moved, mkdir = [], [], os.mkdir

    def noting(path, mode=0o777, **keywords):
        private.extend([Path(path)] * (mode == 0o700))  # the mode that Windows makes an access list of
        mkdir(path, mode, **keywords)

    monkeypatch.setattr(os, "mkdir", noting)
    refuse(["rename", "replace"], moved.append)
    fix()
    assert {"fixed", "twin"} <= {path.name for path in moved}
    assert not [path for path in moved if any(map(path.is_relative_to, private))]


def test_a_folder_that_cannot_step_aside_gets_the_new_files(tmp_path, refuse):
    for name in ("new/model.onnx", "fixed/model.onnx", "fixed/stale.data"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(name)
    refuse(["rename", "replace"], lambda path: path.name == "fixed")
    Writer(tmp_path).replace_folder(Path("new"), Path("fixed"))
    assert {path.name: path.read_text() for path in Path("fixed").iterdir()} == {"model.onnx": "new/model.onnx"}


@pytest.mark.parametrize("is_real", [False, pytest.param(True, marks=on_windows)])
def test_a_file_that_a_dying_worker_holds_does_not_stop_the_next_run(refuse, is_real):
    with Workspace(Path("out").absolute(), Options(), None) as workspace:
        (workspace.scratch / "repro").mkdir()
        held = (workspace.scratch / "repro" / "output").open("wb")
        refuse([] if is_real else ["unlink"], lambda path: path.name == "output" and not held.closed)
    with held:
        assert Path(held.name).exists()
        fix()
        assert not Path("out/repro/output").exists()
    fix()
    assert not Path("out/.scratch").exists()


@pytest.mark.parametrize("is_real", [False, pytest.param(True, marks=on_windows)])
def test_an_earlier_result_that_stays_open_is_named_and_can_be_replaced_later(refuse, is_real):
    fix()
    with Path("out/repro.zip").open("rb") as held:
        refuse([] if is_real else ["unlink"], lambda path: path.name == "repro.zip" and not held.closed)
        with pytest.raises(BisectError, match=r"Cannot change .*repro\.zip.*Close any program.*--overwrite"):
            fix()
    fix()


@on_windows
@pytest.mark.parametrize("seconds", [0.2, 60], ids=["for a moment", "for good"])
def test_a_file_that_is_really_open_is_moved(monkeypatch, seconds):
    monkeypatch.setattr(disk, "PATIENCE_SECONDS", 1)
    Path("draft").write_text("whole")
    with Path("draft").open("rb") as held:
        with pytest.raises(PermissionError):
            Path("draft").replace("result")
        (timer := threading.Timer(seconds, held.close)).start()
        disk.move(Path("draft"), Path("result"))
        timer.cancel()
    assert Path("result").read_text() == "whole"
    assert Path("draft").exists() == (seconds > 1)


def test_an_environment_may_have_its_interpreter_at_the_root():
    (python := Path("conda", "python.exe")).parent.mkdir()
    python.touch(0o755)
    assert find_python("conda") == str(python.absolute())
    assert Path(find_python(sys.prefix)).exists()
