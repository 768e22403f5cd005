"""The declaration of one setting: its kind, its flag, its help and its limits."""

import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any

from bisect_ort.errors import BadInputError
from bisect_ort.settings.kinds import Kind


class Heading(Enum):
    """The sections of `--help`, in its order."""

    EVERYDAY = "Everyday options"
    APPLICATION = "Matching your application"
    GENERATED = "Generated inputs and repeated runs"
    JUDGING = "What counts as a failure"
    LIMITS = "Limits"


@dataclass(frozen=True)
class Setting:
    """The declaration of one field of `Options`. Its flag, its key in TOML and its checks are all made from this."""

    kind: Kind
    heading: Heading
    flag: str  # as --help shows it, with the placeholder of its value
    help: str
    short: str | None = None  # a second flag, of one letter
    other_name: str | None = None  # a second name, for the flag, the key and the keyword alike
    choices: tuple[str, ...] = ()
    between: tuple[float, float] | None = None
    also_for: tuple[str, ...] = ()  # the commands that take it, besides the main one and `check`
    changes_verdicts: bool = False  # a run cannot be resumed with another value; target and inputs are checked anyway
    is_flag_only: bool = False  # a settings file that is found by itself must not replace results

    @property
    def spelling(self) -> str:
        return self.flag.partition(" ")[0]

    @property
    def placeholder(self) -> str | None:
        return self.flag.partition(" ")[2] or None

    def as_flags(self, value: Any) -> list[str]:
        """Returns the words of a command line that give this value."""
        if isinstance(value, bool):
            return [self.spelling.split("/")[0 if value else -1]]
        if isinstance(value, Mapping):
            value = [f"{key}={_as_word(item)}" for key, item in value.items()]
        items = value if isinstance(value, list | tuple) else [value]
        return [word for item in items for word in (self.spelling, str(item))]

    def read(self, name: str, value: Any) -> Any:
        """Returns the stored form of a value that a user wrote in Python or in TOML."""
        try:
            return self.kind.read(value)
        except (TypeError, RecursionError):
            wanted = self.kind.description
            raise BadInputError(f"The setting {name!r} must be {wanted}, not {reprlib.repr(value)}.") from None

    def check(self, value: Any) -> None:
        """Refuses a value of the right kind that is out of range."""
        if self.choices and value not in self.choices:
            raise BadInputError(f"{self.spelling} is {value!r}; choose from {', '.join(self.choices)}.")
        if self.between and isinstance(value, int | float):
            least, most = self.between
            if not least <= value <= most:
                raise BadInputError(f"{self.spelling} is {value}; it must be from {least:.12g} to {most:.12g}.")


def _as_word(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
