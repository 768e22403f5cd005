"""Work that a verdict needs, and that was not done or could not be measured."""

from dataclasses import dataclass
from typing import Literal

Work = Literal[
    "allowance",  # what rounding could do to some nodes was not measured
    "parts",  # some nodes, or some iterations of a loop, were not compared on their own
]


@dataclass(frozen=True)
class Unfinished:
    """One piece of such work. The field names are part of `report.json`."""

    work: Work
    text: str  # a sentence for the user
