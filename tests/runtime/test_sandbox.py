import os
import subprocess
import sys

import psutil
import pytest

from bisect_ort.failure.classify import failure_of
from bisect_ort.runtime.command import run_once
from bisect_ort.runtime.hosts import WorkerProcess
from bisect_ort.runtime.kinds import find_python
from bisect_ort.runtime.sandbox import KEPT_OUTPUT, Sandbox
from helpers import is_running, posix_only, wait_until

GIGABYTE = 1024**3
FAMILY = """import os, subprocess, sys, time
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
open(sys.argv[1] + ".new", "w").write(f"{os.getpid()} {child.pid}")
os.replace(sys.argv[1] + ".new", sys.argv[1])
time.sleep(600)"""


@pytest.fixture
def run(tmp_path):
    return lambda code, *arguments, seconds=60, memory=GIGABYTE: run_once(
        [sys.executable, "-c", code, *arguments], tmp_path, seconds, memory
    )


@pytest.mark.slow
def test_the_process_behind_a_launcher_has_let_go_of_its_files_when_the_sandbox_has_ended(tmp_path, monkeypatch):
    """On Windows, a virtual environment's python.exe only starts the real one. Under Wine that dies at once."""
    awaited, wait = [], psutil.wait_procs
    monkeypatch.setattr(psutil, "wait_procs", lambda dying, seconds: awaited.extend(dying) or wait(dying, seconds))
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "environment"], check=True)
    code = (
        "import os, sys, time; held = open(sys.argv[1], 'w'); slow_to_free = b'x' * 2**28; print(os.getpid(), 'ready')"
    )
    for number in range(3):
        held = tmp_path / f"held-{number}"
        command = [find_python("environment"), "-uc", f"{code}; time.sleep(600)", str(held)]
        sandbox = Sandbox(command, tmp_path / str(number))
        assert sandbox.wait(lambda: "ready" in sandbox.output(), 60, GIGABYTE) == "done"  # noqa: B023
        real = int(sandbox.output().split()[0])
        sandbox.end()
        assert real == sandbox.process.pid or real in [process.pid for process in awaited]
        held.unlink()


def test_a_process_that_has_taken_the_id_of_a_dead_member_does_not_count(tmp_path, monkeypatch):
    sandbox = Sandbox([sys.executable, "-c", "import time; time.sleep(600)"], tmp_path)
    stranger, ballast = psutil.Process(), b"x" * 2**28
    monkeypatch.setattr(stranger, "is_running", lambda: False)  # as psutil answers for an id that was given out again
    sandbox.find_descendants()
    assert sandbox.process.pid in [each.pid for each in sandbox._tree]
    sandbox._tree.append(stranger)
    stop = sandbox.wait(lambda: True, 60, len(ballast))
    sandbox.end()
    assert stop == "done"


def test_a_real_crash_is_named(run):
    code = "import faulthandler as f; getattr(f, '_read_null', f._sigsegv)()"
    failure = failure_of(run(code), 60, GIGABYTE)
    assert (failure.kind, failure.code) == ("crash", "C0000005" if os.name == "nt" else "SIGSEGV")


def test_a_program_that_dies_as_dotnet_does_keeps_the_runtimes_text(run):
    text = "Unhandled exception. OnnxRuntimeException: [ErrorCode:Fail] a.cpp(1) tid(1f) 887A0006" + "\n   at A.B()" * 9
    dying = "os._exit(0xE0434352 - 2**32)" if os.name == "nt" else "os.abort()"
    failure = failure_of(run(f"import os; print({text!r}, flush=True); {dying}"), 60, GIGABYTE)
    assert (failure.kind, failure.code) == ("device_lost", "887A0006")


def test_a_timeout_ends_the_whole_tree(run, tmp_path):
    assert run(FAMILY, str(tmp_path / "pids"), seconds=4 if os.name == "nt" else 1.5).how == "hang"
    for pid in map(int, (tmp_path / "pids").read_text().split()):
        wait_until(lambda: not psutil.pid_exists(pid) or not is_running(psutil.Process(pid)), 10)  # noqa: B023


def test_the_tree_ends_when_the_parent_is_killed(tmp_path):
    code = "import sys; from bisect_ort.runtime.command import run_once; run_once(sys.argv[1:], '.', 600, 2**40)"
    parent = subprocess.Popen([sys.executable, "-c", code, sys.executable, "-c", FAMILY, str(tmp_path / "pids")])
    wait_until((tmp_path / "pids").exists)
    family = [psutil.Process(int(pid)) for pid in (tmp_path / "pids").read_text().split()]
    assert all(map(is_running, family))
    parent.kill()
    parent.wait()
    wait_until(lambda: not any(map(is_running, family)), 10)


def test_a_flood_of_bytes_that_are_not_utf8_does_no_harm(run):
    outcome = run("import os\nfor _ in range(500): os.write(1, b'\\xff\\xfe' * 32768)\nos.write(2, b'end')")
    assert outcome.how == "pass"
    assert outcome.text.endswith("\ufffdend")
    assert len(outcome.text) <= KEPT_OUTPUT


def test_endless_output_does_not_fill_the_disk(run, monkeypatch):
    monkeypatch.setattr("bisect_ort.runtime.sandbox.MAX_OUTPUT", 1000)
    code = "import os, time\nos.write(1, b'x' * 5000)\nwhile os.fstat(1).st_size: time.sleep(0.01)\nos.write(1, b'end')"
    assert run(code).text == "end"


def test_watching_a_program_loses_none_of_its_output(run, monkeypatch):
    """On Windows, ORT writes its log one letter at a time."""
    monkeypatch.setattr("bisect_ort.runtime.sandbox.MEMORY_CHECK_SECONDS", 0)
    assert len(run("import os\nfor _ in range(50_000): os.write(1, b'x')").text) == 50_000


def test_memory_is_capped(run):
    outcome = run("import time; data = b'x' * 300_000_000; time.sleep(600)", memory=150 * 1024**2)
    assert outcome.how == "memory"


def test_the_folder_is_private_and_telemetry_is_off(run, tmp_path, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    outcome = run("import os; print(os.environ['ORT_DISABLE_TELEMETRY'], os.listdir()); open('litter', 'w').close()")
    assert outcome.text.strip() == "1 []"
    assert not list(tmp_path.rglob("litter"))


@posix_only
def test_no_core_is_dumped(run):
    assert run("import resource; print(resource.getrlimit(resource.RLIMIT_CORE))").text.strip() == "(0, 0)"


def test_what_was_measured_while_a_worker_started_does_not_count_against_its_jobs(tmp_path, monkeypatch):
    """Wine gives the caller's own memory for a process that is starting or dying."""
    host = WorkerProcess([sys.executable, "-c", "import time; time.sleep(600)"], tmp_path)
    host.find_descendants()
    with monkeypatch.context() as while_starting:
        while_starting.setattr("bisect_ort.runtime.sandbox._peak_memory", lambda process: 4 * GIGABYTE)
        host.wait_until_started(lambda: True, 60)
    stop = host.wait(lambda: True, 60, GIGABYTE)
    host.end()
    assert stop == "done"
