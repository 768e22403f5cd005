"""How long work tells its caller what it is doing."""


class Listener:
    """Ignores everything. The terminal overrides what it shows."""

    def phase(self, name: str) -> None:
        """A new step has begun."""

    def advance(self, nodes: int, trials: int) -> None:
        """A trial has ended, or the repro has shrunk."""

    def notice(self, text: str) -> None:
        """Something that the user should read."""
