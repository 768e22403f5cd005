"""`log.txt` and `--verbose`."""

import logging
import re
import threading
import zipfile
from pathlib import Path

import pytest

from bisect_ort import BadInputError
from bisect_ort.report.log import RunLog
from bisect_ort.runtime.target import Target
from helpers import Notices, bad_gather, cli, healthy, reduce, save
from in_memory import EIGHT_NODES, MemoryRunner, failing_on, run_in_memory

LOGGER = logging.getLogger("bisect_ort.anything")


def lines_in(path="out/log.txt"):
    return [line[10:] for line in Path(path).read_text("utf-8").splitlines()]


def test_every_trial_has_a_line_with_its_settings_and_every_search_its_verdicts():
    runner = MemoryRunner(failing_on("Cosh", unless=lambda trial: trial.target.optimization_level == "disable"))
    with RunLog(shown := Notices(), is_verbose=True).collecting():
        result = run_in_memory(EIGHT_NODES, runner)
    text = "\n".join(shown.texts)
    assert sorted(map(int, re.findall(r"(?m)^Trial (\d+) ", text))) == list(range(1, result.trials + 1))
    assert re.search(r"Trial 1 \(reproduce, 0.00 s\): 8 nodes \(4 Neg, Sin, .* -> an error at run: no luck", text)
    assert re.search(r"1 node \(Cosh\), \d+ elements?; .*optimization level disable -> (no error|runs)", text)
    assert "  Verdict: the same failure." in text


def test_changed_settings_are_named_and_long_lists_are_cut():
    before = Target("A", session_config={"kept": "1", "gone": "1"}, provider_options={"key": "1"})
    after = Target("A", {"key": "2"}, {"kept": "1"}, disabled_optimizers=list("abcdefgh"))
    assert after.changes_from(before) == [
        "no session config entry gone",
        "provider option key=2",
        "disabling of a, b, c, d, e, f and 2 more",
    ]


def test_text_from_a_model_stays_on_its_line_and_is_inert(monkeypatch):
    monkeypatch.setattr(logging.getLogger("bisect_ort"), "handlers", [])  # pytest's own cannot pass on a surrogate
    log = RunLog(Notices(), is_verbose=False)
    with log.collecting(), log.written_to(Path("log.txt")):
        LOGGER.info("Node %s", "größe\n::error::\x1b[2J ##vso[task.complete]\udc80")
    assert lines_in("log.txt")[1:] == [r"Node größe\n::error::\x1b[2J # #vso[task.complete]\udc80"]


def test_each_thread_has_its_own_log():
    both = threading.Barrier(2)

    def work(name):
        log = RunLog(Notices(), is_verbose=False)
        with log.collecting(), log.written_to(Path(name)):
            both.wait()
            LOGGER.info(name)
            both.wait()

    (other := threading.Thread(target=work, args=["a"])).start()
    work("b")
    other.join()
    assert (lines_in("a")[1:], lines_in("b")[1:]) == (["a"], ["b"])


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_prints_nothing(capsys):
    log = RunLog(shown := Notices(), is_verbose=True)
    with log.collecting(), log.written_to(Path("/dev/full")):
        LOGGER.info("A line")
    assert (shown.texts, capsys.readouterr().err) == (["A line"], "")


def test_the_api_is_silent_unless_asked_and_a_passing_models_log_is_replaced(capsys):
    root, records = logging.getLogger(), []
    handler = logging.Handler()
    handler.emit = records.append
    root.addHandler(handler)
    before = root.level, list(root.handlers)
    try:
        reduce(healthy())
        assert (root.level, root.handlers, records, capsys.readouterr().err) == (*before, [], "")
    finally:
        root.removeHandler(handler)
    reduce(healthy(), verbose=True)
    assert "Result: passes" in capsys.readouterr().err
    assert sum(line.startswith("Result: passes") for line in lines_in()) == 1
    with pytest.raises(BadInputError):
        reduce("missing.onnx")
    assert lines_in()[-1].startswith("Result: passes")


@pytest.mark.slow
def test_a_resumed_run_appends_and_the_zip_has_no_log():
    save(bad_gather(1))
    Path("inputs.json").write_text('{"input": [9, 9, 9, 9]}')
    command = ("model.onnx", "--ep=cpu", "--out=out", "--inputs=inputs.json", "--no-diagnose")
    assert "Trial " not in cli(*command).stderr
    first = lines_in()
    assert "from the journal" in cli(*command, "--resume", "-v").stderr
    assert lines_in()[: len(first)] == first
    assert sum(line.startswith("Result: reduced") for line in lines_in()) == 2
    with zipfile.ZipFile("out/repro.zip") as archive:
        assert not any("log" in name for name in archive.namelist())


@pytest.mark.slow
def test_check_gives_each_model_its_own_log_and_labels_its_lines():
    done = cli("check", save(healthy(1), "a.onnx"), save(healthy(2), "b.onnx"), "--ep=cpu", "--out=out", "-v")
    assert len(re.findall(r"(?m)^\[.*Result: passes", done.stderr)) == 2
    for name in "ab":
        assert [line[:6] for line in lines_in(f"out/{name}/log.txt") if ".onnx has " in line] == [f"{name}.onnx"]
