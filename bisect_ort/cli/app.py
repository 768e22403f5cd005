"""Chooses the command, and turns whatever happens into the documented exit code."""

import atexit
import functools
import gc
import sys
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

import typer

from bisect_ort.cli import commands
from bisect_ort.cli.interrupts import handle_interrupts
from bisect_ort.cli.terminal import say, tolerate_any_encoding
from bisect_ort.errors import BisectError
from bisect_ort.version import VERSION

INTERRUPTED = 130
_SUBCOMMANDS = {
    command.__name__: command
    for command in (commands.check, commands.replay, commands.releases, commands.capture, commands.doctor)
}


def _exiting(command: Callable[..., int]) -> Callable[..., NoReturn]:
    @functools.wraps(command)
    def wrapper(**arguments: Any) -> NoReturn:
        try:
            code = command(**arguments)
        except BisectError as error:
            say(f"bisect-ort: {error}", sys.stderr)
            code = error.exit_code
        except KeyboardInterrupt:
            can_resume = command in (commands.reduce, commands.check)
            say("Interrupted." + " Any repro found so far is written, and --resume goes on." * can_resume, sys.stderr)
            code = INTERRUPTED
        except Exception:  # Python would exit with 1, which says something about the model
            say(f"{traceback.format_exc()}\nThis is a bug in bisect-ort {VERSION}. Please report it.", sys.stderr)
            code = BisectError.exit_code
        sys.exit(code)

    return wrapper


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
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    style = {
        "help_option_names": ["-h", "--help"],
        "max_content_width": 120,
        "allow_interspersed_args": name != "capture",
    }
    app.command(context_settings=style, no_args_is_help=not name)(_exiting(_SUBCOMMANDS.get(name, commands.reduce)))
    app(arguments, prog_name=f"bisect-ort {name}".strip())
