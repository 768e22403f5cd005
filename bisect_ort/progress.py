"""How long work tells its caller what it is doing."""


class Listener:
    """Ignores everything. The terminal overrides what it shows."""

    def phase(self, name: str) -> None:
        """A new step has begun."""

    def advance(self, nodes: int, trials: int) -> None:
        """A trial has ended, or the repro has shrunk."""

    def parts(self, done: int, in_all: int) -> None:
        """A scan has got this far through the parts of a model."""

    def hunting(self, text: str) -> None:
        """The model has failed, and this is the failure that is being hunted."""

    def notice(self, text: str) -> None:
        """Something that the user should read."""
