"""Chooses the command, and turns whatever happens into the documented exit code."""

import atexit
import contextlib
import errno
import functools
import gc
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import typer

from bisect_ort.cli import commands
from bisect_ort.cli.parsing import Command
from bisect_ort.cli.terminal import say, tolerate_any_encoding, wait_for_enter
from bisect_ort.errors import BisectError
from bisect_ort.interrupts import handle_interrupts, was_interrupted
from bisect_ort.version import VERSION

INTERRUPTED = 130


def _exiting(command: Callable[..., int]) -> Callable[..., NoReturn]:
    """Wraps a command so that it exits with the code that it returns, or with that of its error."""

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> NoReturn:
        from bisect_ort.runtime.installation import own_clash  # here, so that --help does not wait for it

        try:
            for warning in own_clash():
                say(warning, sys.stderr)
            code = command(**arguments)
        except (Exception, KeyboardInterrupt) as error:
            code, message = _explain(error, can_resume=command in (commands.reduce, commands.check, commands.survey))
            say(message, sys.stderr)
        sys.exit(code)

    return wrapper


def _explain(error: BaseException, *, can_resume: bool) -> tuple[int, str]:
    """Returns an error's exit code and message. Python itself would exit with 1, which is a verdict on the model."""
    if isinstance(error, KeyboardInterrupt) or was_interrupted():
        advice = " Any repro found so far is written, and --resume goes on." if can_resume else ""
        return INTERRUPTED, f"Interrupted.{advice}"
    if isinstance(error, BisectError):
        return error.exit_code, f"bisect-ort: {error}"
    return BisectError.exit_code, f"{traceback.format_exc()}\nThis is a bug in bisect-ort {VERSION}. Please report it."


def main(kit: Path | None = None) -> None:
    """Runs the command line, or with `kit` the kit in that folder."""
    tolerate_any_encoding()
    handle_interrupts()
    gc.set_threshold(50_000)  # imports make many objects and no garbage
    atexit.register(gc.freeze)  # and at exit nothing is worth collecting
    if kit:
        try:
            _exiting(commands.run_kit)(folder=kit)
        finally:
            with contextlib.suppress(KeyboardInterrupt):
                wait_for_enter("Press Enter to close this window.")
    try:
        _app_for(_words())(prog_name="bisect-ort")
    except OSError as error:
        if error.errno != errno.EINVAL:  # how Windows says that the reader of --help has gone
            raise
        say("")


def _words() -> list[str]:
    """Returns the words after the program's name. A shell that asks for a completion gives them in a variable."""
    line = os.environ.get("COMP_WORDS") or os.environ.get("_TYPER_COMPLETE_ARGS", "")
    return sys.argv[1:] or line.split()[1:]


def _app_for(words: list[str]) -> typer.Typer:
    """Builds either the subcommands or the main command, since typer cannot group one that has no name."""
    app = typer.Typer(pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]})
    if words and words[0] in commands.SUBCOMMANDS:
        for name, command in commands.SUBCOMMANDS.items():
            settings = {"allow_interspersed_args": name != "capture"}
            app.command(cls=Command, context_settings=settings)(_exiting(command))
    else:
        app.command(cls=Command, no_args_is_help=True)(_exiting(commands.reduce))
    return app
