"""Turns Ctrl-C, and the signals that cancel a CI job, into a KeyboardInterrupt that arrives whole."""

import _thread
import signal
import threading
import traceback
from types import FrameType

RETRY_SECONDS = 0.01
_DELICATE = ("finalize.", "WeakKeyDictionary.", "Popen._internal_poll", "Sandbox.__init__", "Sandbox.end")


def _is_delicate(frame: FrameType) -> bool:
    """An exception raised in these is swallowed, turned into another, or leaves a lock held."""
    name = frame.f_code.co_qualname
    is_importing = frame.f_code.co_filename == "<frozen importlib._bootstrap>"
    return is_importing or name.endswith("__del__") or name.startswith(_DELICATE)


def _interrupt(number: int, frame: FrameType | None) -> None:
    if frame and any(_is_delicate(each) for each, _ in traceback.walk_stack(frame)):
        retry = threading.Timer(RETRY_SECONDS, _thread.interrupt_main, [number])
        retry.daemon = True
        retry.start()
    else:
        raise KeyboardInterrupt


def handle_interrupts() -> None:
    """A signal that is ignored, as under nohup, stays ignored."""
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) is not signal.SIG_IGN:
            signal.signal(getattr(signal, name), _interrupt)
