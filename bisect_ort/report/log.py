"""Writes `log.txt`, and with `--verbose` shows its lines as they come.

A module logs a trial or a decision with `logging.getLogger(__name__).info(...)`. One handler on the package's logger
gives each record to the run of the thread that made it, because `check` runs several models at once.
"""

import contextlib
import logging
import time
import traceback
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

from bisect_ort.progress import Listener
from bisect_ort.render.text import inert, printable
from bisect_ort.version import VERSION


class RunLog(Listener):
    """The log of one model. It is a listener too, so that it has all that the user was told, and passes that on."""

    def __init__(self, listener: Listener, *, is_verbose: bool) -> None:
        self._listener, self._is_verbose = listener, is_verbose
        self._started = time.monotonic()
        self._lines: list[bytes] = []
        self._written = 0
        self._file: BinaryIO | None = None
        self._write(f"bisect-ort {VERSION}, started on {time.strftime('%Y-%m-%d at %H:%M:%S %z')}")

    @contextlib.contextmanager
    def collecting(self) -> Iterator[None]:
        """Takes the records that this thread logs within the block."""
        package = logging.getLogger("bisect_ort")
        package.addHandler(_HANDLER)
        package.setLevel(min(package.level or logging.INFO, logging.INFO))
        package.propagate = False  # the handlers of an application would print every trial
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    @contextlib.contextmanager
    def written_to(self, path: Path) -> Iterator[None]:
        """Appends to the file within the block. Earlier lines have waited in memory, so bad input leaves no file."""
        self._written = self._written if path.exists() else 0
        with contextlib.suppress(OSError):  # a run does not fail for its log
            self._file = path.open("ab", buffering=0)
        try:
            self._flush()
            yield
        except BaseException as error:
            self._write(f"Stopped by {type(error).__name__}. {error}")
            raise
        finally:
            file, self._file = self._file, None
            if file:
                with contextlib.suppress(OSError):
                    file.close()

    def add(self, record: logging.LogRecord) -> None:
        """Writes a record, and shows it if the user wants every line or if it is a warning."""
        trace = "".join(traceback.format_exception(*record.exc_info)).splitlines() if record.exc_info else []
        for line in [record.getMessage(), *(f"  {each}" for each in trace)]:
            self._write(line)
            if self._is_verbose or record.levelno >= logging.WARNING:
                self._listener.notice(line)

    def phase(self, name: str) -> None:
        self._write(f"Phase: {name}")
        self._listener.phase(name)

    def advance(self, nodes: int, trials: int) -> None:
        self._listener.advance(nodes, trials)

    def parts(self, done: int, in_all: int) -> None:
        self._listener.parts(done, in_all)

    def hunting(self, text: str) -> None:
        self._write(text)
        self._listener.hunting(text)

    def notice(self, text: str) -> None:
        self._write(text)
        self._listener.notice(text)

    def _write(self, text: str) -> None:
        """Adds one line. Text from a model can neither break the line nor be a command to a terminal or to CI."""
        self._lines.append(f"{time.monotonic() - self._started:8.2f}  {inert(printable(text))}\n".encode())
        self._flush()

    def _flush(self) -> None:
        if self._file:
            with contextlib.suppress(OSError):  # the journal reports a full disk
                self._file.write(b"".join(self._lines[self._written :]))
            self._written = len(self._lines)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if log := _current.get():
            try:
                log.add(record)
            except Exception:
                self.handleError(record)
        elif record.levelno >= logging.WARNING:  # outside a run, a warning goes where it would without this handler
            logging.getLogger().handle(record)


_current: ContextVar[RunLog | None] = ContextVar("log", default=None)
_HANDLER = _Handler()
