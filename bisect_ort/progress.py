"""The interface through which a run tells its caller what it is doing."""

import threading

_ONE_AT_A_TIME = threading.RLock()


class Listener:
    """Receives the progress of a run. This class ignores it all, and the terminal and the log override it."""

    def phase(self, name: str) -> None:
        """A new step has begun."""

    def advance(self, nodes: int, trials: int) -> None:
        """A trial has ended, or the repro has shrunk."""

    def parts(self, done: int, in_all: int) -> None:
        """A scan has got this far through the parts of a model."""

    def hunting(self, text: str) -> None:
        """The model has failed, and this is the failure that is being reduced."""

    def notice(self, text: str) -> None:
        """The user should read this sentence."""


class Labelled(Listener):
    """Puts the name of a model or a target before each line of progress, since the lines of several are mixed."""

    def __init__(self, listener: Listener, label: str) -> None:
        self._listener, self._label, self._phase = listener, label, "start"

    def advance(self, nodes: int, trials: int) -> None:
        with _ONE_AT_A_TIME:  # else these counts could show under the name of another model
            self._listener.phase(f"{self._label} {self._phase}")
            self._listener.advance(nodes, trials)

    def phase(self, name: str) -> None:
        with _ONE_AT_A_TIME:
            self._phase = name
            self._listener.phase(f"{self._label} {name}")

    def parts(self, done: int, in_all: int) -> None:
        self._listener.parts(done, in_all)

    def hunting(self, text: str) -> None:
        self._listener.hunting(f"{self._label} {text}")

    def notice(self, text: str) -> None:
        self._listener.notice(f"{self._label} {text}")
