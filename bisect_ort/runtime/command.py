"""Runs the user's own program, which `--test` names, in place of a worker."""

import os
import shlex
import shutil
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from bisect_ort.errors import BadInputError
from bisect_ort.runtime.protocol import Ending
from bisect_ort.runtime.sandbox import Sandbox

PLACEHOLDERS = ("{model}", "{data}", "{folder}")


def parse_command(command: str | Sequence[str]) -> list[str]:
    """Splits a command into words. It will run in a private folder, so the files that it names are made absolute."""
    words = _split(command) if isinstance(command, str) else list(command)
    program = shutil.which(words[0]) if words else None
    if program is None:
        raise BadInputError(f"--test: cannot find the program of {command!r}. It is run directly, with no shell.")
    arguments = [str(Path(word).absolute()) if os.path.isfile(word) else word for word in words[1:]]  # noqa: PTH113
    if not any(placeholder in word for word in arguments for placeholder in PLACEHOLDERS):
        arguments += ["{model}", "{data}"]
    return [str(Path(program).absolute()), *arguments]


def _split(command: str) -> list[str]:
    lexer = shlex.shlex(command, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if os.name == "nt":
        lexer.escape = ""  # backslashes are path separators
    try:
        return list(lexer)
    except ValueError as error:
        raise BadInputError(f"--test: cannot read {command!r}: {error}.") from error


def run_once(command: Sequence[str], scratch: Path, seconds: float, memory_limit: int) -> Ending:
    """Runs a command in a sandbox until it exits or exceeds a limit."""
    folder = Path(tempfile.mkdtemp(prefix="command-", dir=scratch))
    started = time.monotonic()
    try:
        sandbox = Sandbox(command, folder, is_foreign=True)
    except OSError as error:
        raise BadInputError(f"Cannot start {command[0]}: {error}") from error
    try:
        sandbox.close_input()
        stop = sandbox.wait(lambda: False, seconds, memory_limit)
    finally:
        sandbox.end()
        text = sandbox.output()
        shutil.rmtree(folder, ignore_errors=True)
    code = sandbox.process.returncode if stop == "exited" else None
    return Ending(
        how="pass" if code == 0 or stop == "done" else stop,
        activity="command",
        text=text,
        exit_code=code,
        seconds=time.monotonic() - started,
        peak_memory=sandbox.peak_memory,
    )


def fill_in(command: Sequence[str], model: Path) -> list[str]:
    """Replaces the placeholders in a command with the paths of a model and its test data."""
    values = (model, model.parent / "test_data_set_0", model.parent)
    words = list(command)
    for placeholder, value in zip(PLACEHOLDERS, values, strict=True):
        words = [word.replace(placeholder, str(value)) for word in words]
    return words
