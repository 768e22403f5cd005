"""The interface through which a run tells its caller what it is doing."""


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
