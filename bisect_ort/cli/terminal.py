"""Live progress in a terminal, and plain lines elsewhere. Results go to stdout, and all else to stderr."""

import contextlib
import io
import os
import sys
import time
from collections.abc import Iterator
from typing import TextIO

from bisect_ort.progress import Listener
from bisect_ort.render.text import inert, printable
from bisect_ort.units import counted

HEARTBEAT_SECONDS = 30


def tolerate_any_encoding() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def say(text: str, stream: TextIO | None = None) -> None:
    """Prints a text, made safe for CI logs. A reader that has gone, as with `| head`, is no error."""
    stream = stream or sys.stdout
    try:
        print(inert(text), file=stream, flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def wait_for_enter(prompt: str) -> None:
    """Waits for someone who has started the program by a double click. Without a terminal, nobody is there."""
    if sys.stdin and sys.stdin.isatty() and _is_terminal(sys.stdout):
        with contextlib.suppress(EOFError):
            input(f"\n{prompt} ")


def show_result(text: str) -> None:
    """Prints a command's result. In a terminal its first line is bold, and the labels of its rows are coloured."""
    if not _is_terminal(sys.stdout):
        say(text)
        return
    from rich.console import Console
    from rich.text import Text

    styled = Text(inert(text))
    styled.highlight_regex(r"\A.*", "bold")
    styled.highlight_regex(r"(?m)^[A-Z][a-z]+( \d+)?(?=  )", "cyan")
    Console().print(styled, soft_wrap=True)


class PlainLines(Listener):
    """Shows progress as lines that suit a log."""

    def __init__(self, *, shows_phases: bool) -> None:
        self._shows_phases = shows_phases
        self._started = self._last_line = time.monotonic()
        self._phase, self._nodes, self._trials = "start", 0, 0
        self._parts = self._hunted = ""

    def status(self) -> str:
        counts = f"{counted(self._nodes, 'node')}, {counted(self._trials, 'trial')}, " if self._nodes else ""
        return f"{self._phase}: {counts}{self._parts}{time.monotonic() - self._started:.1f} s"

    def phase(self, name: str) -> None:
        is_new, self._phase, self._parts = name != self._phase, name, ""
        if self._shows_phases and is_new:
            self.notice(self.status())

    def advance(self, nodes: int, trials: int) -> None:
        self._nodes, self._trials = nodes, trials
        if time.monotonic() - self._last_line > HEARTBEAT_SECONDS:  # CI systems end a silent job
            self.notice(self.status())

    def parts(self, done: int, in_all: int) -> None:
        self._parts = f"{done:,} of {counted(in_all, 'part')} done, " if done < in_all else ""
        if self._shows_phases and done == 0 and in_all > 1:
            self.notice(self.status())

    def hunting(self, text: str) -> None:
        self._hunted = text
        self.notice(text)

    def notice(self, text: str) -> None:
        self._last_line = time.monotonic()
        say(printable(text), sys.stderr)


class LiveLine(PlainLines):
    """Shows progress as one line with a spinner, which is gone when the work ends."""

    def __init__(self) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.spinner import Spinner
        from rich.text import Text

        super().__init__(shows_phases=False)
        console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        spinner = Spinner("dots" if console.encoding.startswith("utf") else "line")

        def render() -> Spinner:
            hunted = printable(self._hunted)[: console.width - 1]
            spinner.update(text=Text(f"{self.status()}\n{hunted}".rstrip()))
            return spinner

        self.live = Live(console=console, get_renderable=render, transient=True, refresh_per_second=8)

    def advance(self, nodes: int, trials: int) -> None:
        self._nodes, self._trials = nodes, trials

    def notice(self, text: str) -> None:
        self.live.console.print(printable(text), soft_wrap=True)


@contextlib.contextmanager
def progress(*, shows_phases: bool = True) -> Iterator[Listener]:
    if _is_terminal(sys.stderr):
        line = LiveLine()
        with line.live:
            yield line
    else:
        yield PlainLines(shows_phases=shows_phases)
