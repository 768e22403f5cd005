"""Turns Ctrl-C, and the signals that cancel a CI job, into a KeyboardInterrupt that is neither lost nor mistimed.

Python raises that exception between any two instructions. Code that must not be left half done runs in `uninterrupted`.
An interrupt that lands in a finalizer, where Python would print it and go on, is sent again.
"""

import _thread
import contextlib
import signal
import sys
import threading
import time
from collections.abc import Iterator
from types import FrameType

RESEND_SECONDS = 0.01
WAKE_SECONDS = 0.1  # for a wait on threads: on Windows, an endless one would not end on Ctrl-C


class _Interrupts(threading.local):
    """The state of interrupts. Each thread has its own, since only the main one handles signals."""

    holds = 0
    is_held_back = False
    last_signal: int | None = None
    has_stopped = False


_interrupts = _Interrupts()
_are_threads_stopping = threading.Event()


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds an interrupt back until the block has ended."""
    _interrupts.holds += 1
    try:
        yield
    finally:
        _interrupts.holds -= 1
        if _interrupts.is_held_back and not _interrupts.holds:
            _interrupts.is_held_back = False
            raise KeyboardInterrupt


def pause(seconds: float) -> None:
    """Sleeps. During `interrupting_threads`, raises KeyboardInterrupt in each other thread, once, so it can tidy up."""
    time.sleep(seconds)
    is_main = threading.current_thread() is threading.main_thread()
    if _are_threads_stopping.is_set() and not (is_main or _interrupts.has_stopped or _interrupts.holds):
        _interrupts.has_stopped = True
        raise KeyboardInterrupt


@contextlib.contextmanager
def interrupting_threads() -> Iterator[None]:
    """Interrupts the other threads at their next `pause`. The main thread waits for them inside this block."""
    _are_threads_stopping.set()
    try:
        yield
    finally:
        _are_threads_stopping.clear()


def was_interrupted() -> bool:
    """Whether a signal has arrived. A library that is being imported can turn KeyboardInterrupt into another error."""
    return _interrupts.last_signal is not None


def _interrupt(number: int, frame: FrameType | None) -> None:
    _interrupts.last_signal = number
    if _interrupts.holds:
        _interrupts.is_held_back = True
    else:
        raise KeyboardInterrupt


def _resend_if_swallowed(swallowed: "sys.UnraisableHookArgs") -> None:
    if swallowed.exc_type is KeyboardInterrupt and was_interrupted():
        timer = threading.Timer(RESEND_SECONDS, _thread.interrupt_main, [_interrupts.last_signal])
        timer.daemon = True
        timer.start()
    else:
        sys.__unraisablehook__(swallowed)


def handle_interrupts() -> None:
    """Installs the handlers. A signal that is ignored, as under nohup, stays ignored."""
    sys.unraisablehook = _resend_if_swallowed
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) is not signal.SIG_IGN:
            signal.signal(getattr(signal, name), _interrupt)
