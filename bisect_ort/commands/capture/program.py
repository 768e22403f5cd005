"""`bisect-ort capture`: runs the user's program, and saves each session that fails in it, or every session."""

import contextlib
import json
import math
import os
import shutil
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

import psutil

from bisect_ort.commands.capture.saving import flags_of, save_model, save_run
from bisect_ort.errors import BadInputError
from bisect_ort.failure.codes import name_exit
from bisect_ort.graph import test_data
from bisect_ort.runtime.kinds import WORKER
from bisect_ort.settings.command_line import as_typed
from bisect_ort.units import counted, one_line

HOOK = Path(__file__).with_name("hook")
MAX_CAPTURES = 10
GRACE_SECONDS = 2


def capture(command: Sequence[str], out: Path, *, every_session: bool = False) -> tuple[int, str]:
    """Runs the program and saves its sessions. Returns the exit code, 0 if any was saved, and the text for the user."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise BadInputError(f"{out} is not a new or empty folder. Give another --out.")
    if not (program := shutil.which(command[0])):
        raise BadInputError(f"Cannot find the program {command[0]!r}. Write it after --: capture -- python app.py")
    sessions, is_new = out.absolute() / ".sessions", not out.exists()
    try:
        sessions.mkdir(parents=True)
    except OSError as error:
        raise BadInputError(f"Cannot write to {out}: {error.strerror}. Give another --out.") from error
    try:
        status = _run([program, *command[1:]], sessions, MAX_CAPTURES if every_session else 0)
        marks = _marks_to_save(sessions, status)
        folders = [out] if len(marks) == 1 else [out / str(number + 1) for number in range(len(marks))]
        saved = [_save(mark, folder, status) for mark, folder in zip(marks, folders, strict=True)]
        if every_session and (sessions / "passed-over").exists():
            saved.append(f"The program made more than {MAX_CAPTURES} sessions. Later ones are saved only if they fail.")
        was_watching = (sessions / "watching").exists()
    finally:
        shutil.rmtree(sessions, ignore_errors=True)
        if is_new and not any(out.iterdir()):
            out.rmdir()
    if saved:
        return 0, "\n\n".join(saved)
    if status is None:
        raise KeyboardInterrupt
    if not was_watching:
        return (
            1,
            "Nothing was captured: the program did not import onnxruntime, or it ignores PYTHONPATH (python -I or -E).",
        )
    ending = f"The program ended with {name_exit(status)[0]}."
    if every_session:
        return 1, f"Nothing was captured: the program made no session. {ending}"
    advice = "A wrong result raises nothing: to save such a session too, use `bisect-ort capture --every-session`."
    return 1, f"Nothing was captured: no session creation or run failed. {ending}\n{advice}"


def _marks_to_save(sessions: Path, status: int | None) -> list[Path]:
    """Returns the file that says why, for each session to save: `error.txt`, `busy-N` or `keep`."""
    failed = [mark for _, mark in sorted(filter(None, map(_failure_in, sessions.glob("session-*"))))]
    # A program that ends well may leave a thread in the middle of a run.
    failed = [mark for mark in failed if status != 0 or mark.name == "error.txt"][-MAX_CAPTURES:]
    kept = sorted(sessions.glob("session-*/keep"), key=lambda mark: mark.stat().st_mtime_ns)
    return [*failed, *(mark for mark in kept if mark.parent not in {each.parent for each in failed})]


def _run(command: Sequence[str], sessions: Path, kept_sessions: int) -> int | None:
    """Runs the program with the hook. Returns its exit code, or None after Ctrl-C, which is how a hang is captured."""
    search_path = os.pathsep.join(filter(None, [str(HOOK), os.environ.get("PYTHONPATH")]))
    settings = {
        "PYTHONPATH": search_path,
        "BISECT_ORT_CAPTURE": str(sessions),
        "BISECT_ORT_KEPT_SESSIONS": str(kept_sessions),
        "BISECT_ORT_WORKER": str(WORKER),
        "ORT_DISABLE_TELEMETRY": "1",
    }
    try:
        process = subprocess.Popen(command, env=os.environ | settings)
    except OSError as error:
        raise BadInputError(f"Cannot start {command[0]}: {error.strerror}.") from error
    try:
        while process.poll() is None:  # on Windows, `wait` would not return on Ctrl-C
            time.sleep(0.02)
        return process.returncode
    except KeyboardInterrupt:
        try:
            process.wait(GRACE_SECONDS)
        except subprocess.TimeoutExpired:  # Python cannot act on Ctrl-C while ORT hangs
            for child in psutil.Process(process.pid).children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    child.kill()
            process.kill()
            process.wait()
        return None


def _failure_in(session: Path) -> tuple[float, Path] | None:
    """Returns the time and the file that show that a session failed or never returned, if there is one."""
    marks = [*session.glob("error.txt"), *test_data.numbered(session, "busy-([0-9]+)")[-1:]]
    return (marks[0].stat().st_mtime, marks[0]) if marks else None


def _what_happened(mark: Path, status: int | None) -> tuple[str, float]:
    """Returns a sentence about the session, and the number of the last run to save."""
    if mark.name == "keep":
        return "A session raised no error.", math.inf
    if mark.name == "error.txt":
        number, _, message = mark.read_text("utf-8").partition("\n")
        what = f"failed: {one_line(message, 400)}"
    else:
        ending = "was interrupted" if status is None else f"died ({name_exit(status)[0]})"
        number, what = mark.name.removeprefix("busy-"), f"never returned: the program {ending}."
    return f"{f'Run {number}' if int(number) else 'The creation'} of a session {what}", int(number)


def _save(mark: Path, folder: Path, status: int | None) -> str:
    """Saves the session that `mark` belongs to, and returns the text for the user, with the command to run next."""
    session, (summary, last_run) = mark.parent, _what_happened(mark, status)
    settings = json.loads((session / "session.json").read_text())
    folder.mkdir(exist_ok=True)
    try:
        save_model(session, settings, folder)
    except (BadInputError, OSError) as error:
        return f"{summary}\nIts model could not be saved: {error}"
    runs = [run for run in test_data.numbered(session, "run-([0-9]+)") if int(run.name[4:]) <= last_run]
    saved = 0
    for run in runs:
        saved += save_run(run, folder / f"test_data_set_{saved}")
    threads = max((int(each.name.partition("-")[2]) for each in session.glob("threads-*")), default=1)
    if threads > 1:
        summary += f"\nThe program had up to {threads} runs at once."
    words = [
        "bisect-ort",
        str(folder / "model.onnx"),
        *(["--inputs", str(folder)] if saved else []),
        *flags_of(settings, threads),
    ]
    command = as_typed(words)
    model = Path(settings["model"]).name if settings["model"] else "its model"
    verb = "Check" if mark.name == "keep" else "Reduce"
    return f"{summary}\nSaved {model} and {counted(saved, 'run')} in {folder}. {verb} it with:\n  {command}"
