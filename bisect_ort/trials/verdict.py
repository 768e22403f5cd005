"""What a search learns from a trial."""

from enum import Enum


class Verdict(Enum):
    SAME = "the same failure"
    PASS = "a pass"
    OTHER = "another failure"
    INVALID = "invalid"  # it could not be built or fed, or the reference rejects it
