"""The inputs that a model is tried on, and what a pass does and does not cover."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from bisect_ort.graph.case import Feeds
from bisect_ort.graph.flatten import Place

GENERATED = "generated inputs"

# How a model that passes stands to the reference. "original" means that it was compared with that instead.
Agreement = Literal["agrees", "drift", "unstable", "random", "partly", "not_compared", "original"]
AGREEMENT_WORDS = {
    "agrees": "it agrees with the reference",
    "drift": "it agrees with the reference up to drift",
    "unstable": "it is numerically unstable: rounding alone changes its output grossly, so that cannot be relied on",
    "random": "it is random, so its parts were compared with the reference",
    "partly": "it agrees with the reference as far as the two could be compared",
    "not_compared": "it runs, and its results were not compared with a reference",
}


@dataclass(frozen=True)
class NotCompared:
    """What a pass does not cover, because the reference gave no answer to compare it with."""

    reason: str
    is_everything: bool = True
    nodes: list[Place] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class InputsTried:
    """A set of inputs as a report has it, without the values."""

    description: str
    shapes: list[dict[str, list[int]]]  # for the first runs of one session


@dataclass(frozen=True)
class Unreached:
    """A branch or a loop's body that never ran."""

    owner: Place
    body: str
    nodes: int


@dataclass(frozen=True)
class Coverage:
    """What a pass covers."""

    inputs: list[InputsTried]
    never_ran: list[Unreached] | None  # None if that could not be measured
    notes: list[str] = field(default_factory=list)
    is_in_one_session_too: bool = False  # several sets of inputs ran in turn
    compared_above: list[str] = field(default_factory=list)  # values that the outputs hide, which were compared too
    on_empty_tensors: list[Place] = field(default_factory=list)  # nodes that never had an element to work on
    threads: int | None = None  # it has also passed from this many at once


@dataclass(frozen=True)
class InputSet:
    """The inputs of one session."""

    description: str
    runs: Sequence[Feeds]
    rejection: str | None = None  # how the reference failed on these and on every other candidate
    advice: str | None = None  # which sizes to give, if other sizes might still pass

    def as_tried(self) -> InputsTried:
        shapes = [{name: list(feed.shape or ()) for name, feed in run.items()} for run in self.runs[:8]]
        return InputsTried(self.description, shapes)
