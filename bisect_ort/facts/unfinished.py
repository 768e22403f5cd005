"""Work that was not done or could not be measured. The status, the exit code and a baseline follow from it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

Work = Literal[
    "allowance",  # what rounding could do to some nodes was not measured
    "parts",  # some nodes, or some iterations of a loop, were not compared on their own
    "inputs",  # some sets of inputs were not tried
    "comparison",  # some results were not compared with the reference
    "outputs",  # the runtime cannot return some of the model's outputs
    "test_data",  # the results were not shown to be those in the test data
    "overflow",  # the model was not shown to stay within float16's range
    "cause",  # the model fails or differs, and no nodes were found that explain it
    "further_faults",  # a fault was found, and some of the rest of the model was not cleared
    "hidden_nodes",  # a fault keeps some nodes from being examined, whatever the limits are
    "first_session",  # the model did not get a new process
    "threads",  # with --threads, the model was not judged from several threads
    "target",  # one of several targets has no verdict
    "timing",  # the nodes on the CPU provider were not timed
    "repro",  # a repro is missing, or may not be minimal
    "diagnosis",
    "workaround",
    "fix",
    "verification",  # the check of a fix, a workaround or stages has unfinished work of its own
]


@dataclass(frozen=True)
class Unfinished:
    """One piece of work that was not done or could not be measured. The field names are part of `report.json`."""

    work: Work
    text: str  # a sentence for the user
    blocks_a_pass: bool = True  # the verdict needs it, so the model neither passes nor has only known faults
    is_at_a_limit: bool = False  # --max-time or --max-trials ended it, so --resume goes on with it


def is_contradiction(piece: Unfinished) -> bool:
    """Whether the piece stands for results that differ from the test data."""
    return piece.work == "test_data" and piece.blocks_a_pass


def is_cut_short(pieces: Iterable[Unfinished]) -> bool:
    return any(each.is_at_a_limit for each in pieces)


def merged(*lists: Iterable[Unfinished]) -> tuple[Unfinished, ...]:
    """Returns each piece once, in the order in which they were first met."""
    return tuple(dict.fromkeys(each for pieces in lists for each in pieces))


def on_target(name: str | None, pieces: Iterable[Unfinished]) -> list[Unfinished]:
    """Returns the pieces with the name of their target before each text, for a list that mixes several targets."""
    return [replace(each, text=f"On {name}: {each.text}") for each in pieces]


def blocking(pieces: Iterable[Unfinished]) -> list[Unfinished]:
    return [each for each in pieces if each.blocks_a_pass]
