"""A kit from the developer to the customer and back. The double stands for GPUs, and for a machine that goes down."""

import getpass
import json
import re
import shutil
import socket
import time
from pathlib import Path

import pytest

import build_samples
from helpers import (
    SAMPLES,
    cli,
    endless_loop,
    healthy,
    posix_only,
    reduce,
    run_attachment,
    with_cosh,
    with_external_data,
)
from kits import ANSWER, double_click, files_of, results_in, unpacked_kit, write_zip

pytestmark = pytest.mark.slow
STORED_ANSWER = Path(__file__).parents[1] / "data" / "answer-1"


def test_the_fix_comes_back_without_its_weights_and_is_made_again(tmp_path):
    with_external_data("models/net.onnx")
    kit = unpacked_kit({"good": healthy(1)}, "--ep", "cpu", folder="Mary Roe/测试 (1)")
    before = {path for path in tmp_path.rglob("*") if kit not in path.parents}
    done = double_click(kit)
    assert done.returncode == 0
    assert all(text in done.stdout for text in ("may flicker", "A fault was found in net", "no user name"))
    assert {path for path in tmp_path.rglob("*") if kit not in path.parents} == before
    everything = b"".join(files_of(kit / ANSWER).values())
    assert Path("models/weights.data").read_bytes()[:256] not in everything
    for private in ("Mary", tmp_path.name, json.dumps("测试")[1:-1], socket.gethostname(), getpass.getuser()):
        assert not re.search(rf"\b{re.escape(private)}\b".encode(), everything), private

    assert cli("open", kit / ANSWER, "--out", "by_name").returncode == 0
    Path("models/net.onnx").rename("models/renamed.onnx")
    opened = cli("open", kit / ANSWER, "models", "--out", "out")
    assert opened.returncode == 0, opened.stdout
    assert re.search(r"good +passes\nnet +fails; fixed", opened.stdout)
    verified = {each.name: each.read_bytes() for each in next(kit.rglob("fixed")).iterdir()}
    assert {each.name: each.read_bytes() for each in Path("out/net/fixed").iterdir()} == verified
    assert not reduce("out/net/fixed/model.onnx", out="again").failed
    assert run_attachment("out/net")[0] == 1
    scanned = [
        ("models/renamed.onnx", kit / ANSWER),
        ("models/renamed.onnx", "out"),
        ("out/net/fixed/model.onnx", "out"),
    ]
    assert [cli("scan", model, "--ep", "cpu", "--known-faults", known).returncode for model, known in scanned] == [
        1,
        1,
        0,
    ]


def test_each_gpu_is_tried_and_one_that_is_dead_keeps_no_other_from_its_fix(gpu_double):
    gpu_double(ops=["Softplus"], does="run-add-fail", spared_by="device_id=0", dead="device_id=2")
    kit = unpacked_kit({"net": build_samples.bury("Y = Softplus(X)", "4,8", "4,8", 1)})
    double_click(kit, ["1.0", "2.0", "3.0"])
    opened = cli("open", kit / ANSWER, "models")
    assert re.search(r"GPU 0 +passes\n.*GPU 1 +fails; fixed\n.*GPU 2 +no verdict", opened.stdout), opened.stdout
    assert "passes on both targets" in opened.stdout
    assert "even on a known-good model" in opened.stdout


@posix_only
def test_it_goes_on_after_a_crash_and_gives_up_a_model_that_always_takes_the_machine_down(gpu_double):
    gpu_double(ops=["Cosh"], does="power_cut")
    kit = unpacked_kit({"a": healthy(0), "b": with_cosh(0), "c": healthy(0)})
    assert double_click(kit).returncode < 0
    assert "stopped before" in results_in(kit)["b"][0]["problem"]
    first_log = next(kit.glob("work/results/1-*/log.txt")).stat().st_mtime_ns
    starts = next(count for count in range(1, 5) if (done := double_click(kit)).returncode == 0)
    assert starts > 1
    assert "goes on where it stopped" in done.stdout
    assert next(kit.glob("work/results/1-*/log.txt")).stat().st_mtime_ns == first_log
    results = results_in(kit)
    assert [results[name][0]["reports"][0]["report"]["status"] for name in "ac"] == ["passes", "passes"]
    assert "at the same point" in cli("open", kit / ANSWER).stdout


def test_a_gpu_that_could_not_be_used_is_tried_again_at_the_next_start(gpu_double):
    gpu_double(ops=["Cosh"], does="run-add-fail", dead="device_id=1")
    kit = unpacked_kit({"net": healthy(0)})
    assert "could not be run here" in double_click(kit, ["1.0", "2.0"]).stdout
    written = (log := kit / "work/results/1-0/log.txt").stat().st_mtime_ns
    assert "could not be run here" in double_click(kit, ["1.0", "2.0"]).stdout
    assert log.stat().st_mtime_ns == written
    gpu_double(ops=["Cosh"], does="run-add-fail")
    assert "No fault was found" in double_click(kit, ["1.0", "2.0"]).stdout


def test_a_kit_that_was_unpacked_in_part_says_so():
    kit = unpacked_kit({"a": healthy(0), "b": healthy(0)}, "--ep", "cpu")
    (kit / "models/a/a.onnx").unlink()
    (kit / "models/b/b.onnx").write_bytes(b"")
    done = double_click(kit)
    assert (done.returncode, (kit / ANSWER).exists()) == (2, False)
    assert "missing or incomplete: a.onnx, b.onnx" in done.stderr


def test_a_failure_that_the_inputs_cause_is_not_remembered_as_the_providers():
    Path("models").mkdir()
    for suffix in ("onnx", "npz"):
        shutil.copy(SAMPLES / f"division_crash.{suffix}", "models")
    kit = unpacked_kit({}, "--ep", "cpu")
    double_click(kit)
    assert results_in(kit)["division_crash"][0]["reports"][0]["report"]["diagnosis"]["blame"] == "inputs"
    assert json.loads(files_of(kit / ANSWER)["known-faults.json"]).get("faults", []) == []


def test_it_stops_in_time_even_in_a_hang():
    kit = unpacked_kit({"endless": endless_loop()}, "--ep", "cpu", "--max-time", "6s")
    started = time.monotonic()
    done = double_click(kit)
    assert time.monotonic() - started < 20  # the trial's own limit is two minutes
    assert "Not everything was tested" in done.stdout
    assert "no verdict" in cli("open", kit / ANSWER).stdout


def test_a_kit_that_cannot_write_to_its_folder_uses_a_temporary_one(monkeypatch, tmp_path):
    kit = unpacked_kit({"net": healthy(0)}, "--ep", "cpu")
    (kit / "work").touch()  # permissions would not stop root
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    done = double_click(kit)
    (answer,) = Path("temporary").glob(f"*/{ANSWER}")
    assert str(answer.absolute()) in done.stdout


# An answer that DirectML has given. Never write it again: every later release must open it as it is.


def stored_answer(change=lambda answer, files: None):
    files = files_of(STORED_ANSWER / ANSWER)
    change(answer := json.loads(files["answer.json"]), files)
    return write_zip(ANSWER, files | {"answer.json": json.dumps(answer)})


def first_report(answer):
    return answer["models"][0]["results"][0]["reports"][0]["report"]


@pytest.fixture
def own_copy():
    return shutil.copy(STORED_ANSWER / "dml_conv_transpose.onnx", ".")


def test_a_stored_answer_opens_whole(own_copy):
    assert cli("open", STORED_ANSWER / ANSWER, "--out", "out").returncode == 0
    names = {each.name for each in Path("out/dml_conv_transpose").iterdir()}
    assert names >= {"fixed", "repro", "repro.zip", "twin", "issue.md", "report.html", "report.json"}
    assert "earlier results" in cli("open", STORED_ANSWER / ANSWER, "--out", "out").stderr


def test_an_answer_that_was_unpacked_and_zipped_again_is_the_same(own_copy):
    shutil.unpack_archive(STORED_ANSWER / ANSWER, "mail/answer")
    again = shutil.make_archive("again", "zip", "mail")
    assert cli("open", again).returncode == 0
    assert cli("scan", own_copy, "--ep", "dml", "--known-faults", again).returncode == 1


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda answer: answer["models"][0].update(digest="0"), "that the kit had differs from"),
        (lambda answer: answer["models"][0].update(file_name="../other.onnx"), "There is no"),
        (lambda answer: answer["models"][0]["results"][0].update(fixed_digest="0"), "another model"),
        (lambda answer: first_report(answer)["fix"]["edits"][0].update(steps=["os.system"]), "no rewrite"),
        (lambda answer: first_report(answer)["fix"]["edits"][0].update(names=["nothing"]), "no node"),
        (lambda answer: first_report(answer)["fix"].update(edits=None), "0 changes"),
    ],
)
def test_no_fixed_model_is_written_unless_it_is_the_one_that_was_verified(own_copy, change, complaint):
    done = cli("open", stored_answer(lambda answer, files: change(answer)), "--out", "out")
    assert (done.returncode, list(Path("out").rglob("fixed"))) == (5, [])
    assert complaint in " ".join(done.stdout.split())
    assert "Fixed:" not in done.stdout
    assert Path("out/dml_conv_transpose/repro.zip").exists()


def test_nothing_in_an_answer_becomes_code_markup_or_a_path(own_copy):
    evil = "<script>\x1b[2J\n::error::x"

    def change(answer, files):
        answer["system"] = answer["gpus"][0]["name"] = answer["models"][0]["results"][0]["problem"] = evil
        answer["models"][0]["name"] = "../../escaped"
        report, manifest = first_report(answer), json.loads(files["cases/1/repro.json"])
        report["failure"]["message"] = report["diagnosis"]["sentence"] = report["known_fault"]["report"] = evil
        report["suggested_fix"] = {"rewrite": "a", "description": "b", "command": "run planted"}
        manifest["plugins"] = report["environment"]["plugins"] = {"DmlExecutionProvider": "planted"}
        manifest["target"] |= {"custom_ops": ["//host/planted.dll"], "session_config": {"a": "/etc/planted"}}
        files |= {"cases/1/repro.json": json.dumps(manifest), "cases/1/repro.py": "planted", "planted.exe": ""}

    done = cli("open", stored_answer(change), "--out", "out")
    assert done.returncode == 0
    assert not re.search("\x1b|^::error|planted", done.stdout, re.M)
    (folder,) = Path("out").glob("*escaped")
    assert "<script>" not in (folder / "report.html").read_text("utf-8")
    assert not any(b"planted" in path.read_bytes() for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda answer, files: answer.update(version=2), "Upgrade"),
        (lambda answer, files: answer.update(models=3), "damaged"),
        (lambda answer, files: first_report(answer).update(repro=None), "damaged"),
        (lambda answer, files: files.pop("cases/1/model.onnx"), "does not exist"),
        (lambda answer, files: files.update({"../up": ""}), "leads out"),
    ],
)
def test_a_damaged_answer_is_refused_by_its_name(own_copy, change, complaint):
    done = cli("open", stored_answer(change))
    assert done.returncode == 2
    assert ANSWER in done.stderr
    assert complaint in done.stderr
