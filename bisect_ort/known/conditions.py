"""A condition on one trait of a node, and its text, such as "input 0 type = int8|uint8" or "highest rank >= 9"."""

import functools
import re
from dataclasses import dataclass

from bisect_ort.known.traits import Value, aspect_of

_TEXT = re.compile(r"(.+?) (?:(>=|<=) (-?\d{1,18})|= (\S+))")


@dataclass(frozen=True)
class Condition:
    trait: str
    relation: str  # "=", ">=" or "<="
    wanted: str  # a bound, or with "=" the values that are allowed, with "|" between them

    def __str__(self) -> str:
        return f"{self.trait} {self.relation} {self.wanted}"

    def holds_for(self, value: Value) -> bool | None:
        """Returns whether a trait with this value meets the condition, or None if only a run could tell."""
        if value is None:
            return None
        if self.relation == "=":
            return str(value) in self.wanted.split("|")
        return isinstance(value, int) and (value - int(self.wanted)) * (1 if self.relation == ">=" else -1) >= 0


@functools.cache
def read_condition(text: str) -> Condition:
    """Returns the condition that a text spells. Raises ValueError if it spells none."""
    if (parts := _TEXT.fullmatch(text)) is None:
        raise ValueError(f"{text!r} is no condition such as 'input 0 rank >= 5'")
    if aspect_of(parts[1]) is None:
        raise ValueError(f"this release knows no trait {parts[1]!r}")
    return Condition(parts[1], parts[2] or "=", parts[3] or parts[4])
