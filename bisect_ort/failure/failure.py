"""One way in which one run went wrong."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["error", "crash", "hang", "memory", "device_lost", "mismatch", "fallback"]
Stage = Literal["create", "run"]  # of a session
Sort = Literal["shape", "nan", "values"]  # of a mismatch

_HEADLINES = {
    "error": "An error",
    "crash": "A crash",
    "hang": "A hang",
    "memory": "Running out of memory",
    "device_lost": "A lost device",
}
_MISMATCH_HEADLINES = {"shape": "A wrong shape or type", "nan": "A wrong NaN", "values": "A wrong result"}


@dataclass(frozen=True)
class Failure:
    """What happened, in the runtime's own words. The field names are part of every stored format."""

    kind: Kind
    stage: Stage
    message: str
    code: str | None = None  # an HRESULT, a signal or an exit code
    sort: Sort | None = None

    @classmethod
    def of_fallback(cls, op_type: str, node: str) -> "Failure":
        """The runtime has no words for this one. The message starts with the type, which is its signature."""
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
        """A session that takes long to create is being compiled, which happens on the CPU."""
        return self.kind == "device_lost" or (self.kind, self.stage) == ("hang", "run")

    @property
    def phrase(self) -> str:
        """The headline, for the middle of a sentence."""
        return self.headline[0].lower() + self.headline[1:]
