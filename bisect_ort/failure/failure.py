"""The record of how one trial failed."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["error", "crash", "hang", "memory", "device_lost", "mismatch", "fallback"]
Stage = Literal["create", "run"]  # of a session
Sort = Literal["shape", "nan", "values"]  # of a mismatch

_HEADLINES = {
    "error": "An error",
    "crash": "A crash",
    "hang": "A hang",
    "memory": "A lack of memory",
    "device_lost": "A lost device",
}
_MISMATCH_HEADLINES = {"shape": "A wrong shape or type", "nan": "A wrong NaN", "values": "A wrong result"}


@dataclass(frozen=True)
class Failure:
    """How a trial failed, with the runtime's own message. The field names are part of every stored format."""

    kind: Kind
    stage: Stage
    message: str
    code: str | None = None  # an HRESULT, a signal or an exit code
    sort: Sort | None = None

    @classmethod
    def of_fallback(cls, op_type: str, node: str) -> "Failure":
        """Returns the failure for a node that is left to the CPU provider.

        The message must start with the operator, since `signature_of` reads it from there.
        """
        return cls("fallback", "create", f"{op_type} is left to the CPU provider: {node}.")

    @property
    def headline(self) -> str:
        if self.kind == "mismatch":
            return _MISMATCH_HEADLINES[self.sort or "values"]
        if self.kind == "fallback":
            return "A fallback to the CPU"
        code = f" ({self.code})" if self.code else ""
        when = "at session creation" if self.stage == "create" else "at run"
        return f"{_HEADLINES[self.kind]}{code} {when}"

    @property
    def may_reset_a_gpu(self) -> bool:
        """Whether this is a lost device or a hang in a run. A hang in creation is compilation, on the CPU."""
        return self.kind == "device_lost" or (self.kind, self.stage) == ("hang", "run")

    @property
    def phrase(self) -> str:
        """The headline with a small first letter, for the middle of a sentence."""
        return self.headline[0].lower() + self.headline[1:]
