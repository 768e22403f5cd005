"""Chooses the command, and turns whatever happens into the documented exit code."""

import atexit
import functools
import gc
import sys
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

import click

from bisect_ort.cli import commands
from bisect_ort.cli.flags import HelpUnderHeadings
from bisect_ort.cli.terminal import say, tolerate_any_encoding
from bisect_ort.errors import BisectError
from bisect_ort.interrupts import handle_interrupts, was_interrupted
from bisect_ort.version import VERSION

INTERRUPTED = 130
_SUBCOMMANDS = {
    command.__name__: command
    for command in (commands.check, commands.replay, commands.releases, commands.capture, commands.doctor)
}


def _exiting(command: Callable[..., int]) -> Callable[..., NoReturn]:
    @functools.wraps(command)
    def wrapper(**arguments: Any) -> NoReturn:
        from bisect_ort.runtime.installation import own_clash  # here, so that --help does not wait for it

        try:
            for warning in own_clash():
                say(warning, sys.stderr)
            code = command(**arguments)
        except (Exception, KeyboardInterrupt) as error:
            code, message = _explain(error, can_resume=command in (commands.reduce, commands.check))
            say(message, sys.stderr)
        sys.exit(code)

    return wrapper


def _explain(error: BaseException, *, can_resume: bool) -> tuple[int, str]:
    """The exit code and the message. Left alone, Python would exit with 1, which says something about the model."""
    if isinstance(error, KeyboardInterrupt) or was_interrupted():
        advice = " Any repro found so far is written, and --resume goes on." if can_resume else ""
        return INTERRUPTED, f"Interrupted.{advice}"
    if isinstance(error, BisectError):
        return error.exit_code, f"bisect-ort: {error}"
    return BisectError.exit_code, f"{traceback.format_exc()}\nThis is a bug in bisect-ort {VERSION}. Please report it."


def main() -> None:
    tolerate_any_encoding()
    handle_interrupts()
    gc.set_threshold(50_000)  # imports make many objects and no garbage
    atexit.register(gc.freeze)  # and at exit nothing is worth collecting
    arguments = sys.argv[1:]
    if arguments == ["--version"]:
        say(f"bisect-ort {VERSION}")
        return
    name = arguments.pop(0) if arguments and arguments[0] in _SUBCOMMANDS else ""
    style = {
        "help_option_names": ["-h", "--help"],
        "max_content_width": 120,
        "allow_interspersed_args": name != "capture",
    }
    as_command = click.command(cls=HelpUnderHeadings, context_settings=style, no_args_is_help=not name)
    as_command(_exiting(_SUBCOMMANDS.get(name, commands.reduce)))(arguments, prog_name=f"bisect-ort {name}".strip())
