"""Words for what is left undone when `--max-time` or `--max-trials` ends the work."""

from dataclasses import replace

from bisect_ort.facts.endings import Inconclusive
from bisect_ort.facts.fault import FirstFailure
from bisect_ort.facts.fix import NoFix
from bisect_ort.facts.unfinished import Unfinished, Work
from bisect_ort.units import counted


def _before(work: Work, goal: str) -> Unfinished:
    """Returns a piece of work that the verdict does not need."""
    return Unfinished(work, f"A limit was reached before {goal}.", blocks_a_pass=False, is_at_a_limit=True)


DIAGNOSIS = _before("diagnosis", "the diagnosis was finished")
WORKAROUND_NOT_BEGUN = _before("workaround", "a workaround was looked for")
WORKAROUND = _before("workaround", "the search for a workaround was finished")
SUGGESTION = _before("fix", "the rewrites had been tried")
MOVES = _before("fix", "the fixed model's nodes were moved to the provider")
FIX = _before("fix", "a fix was verified")
NO_FIX = NoFix(f"{FIX.text} --resume goes on from here, and takes new limits.")
FURTHER_FAULTS = Unfinished(
    "further_faults", "A limit was reached, so there may be further faults.", is_at_a_limit=True
)


def placement(*, blocks_a_pass: bool) -> Unfinished:
    text = "A limit was reached before it was known which nodes the provider leaves to the CPU provider."
    return Unfinished("further_faults", text, blocks_a_pass, is_at_a_limit=True)


def repros(count: int) -> Unfinished:
    text = f"A limit left {counted(count, 'further fault')} that the repair met without a repro."
    return Unfinished("further_faults", text, is_at_a_limit=True)


def examination(first: FirstFailure | None) -> Inconclusive:
    """Returns how an examination ends that has seen this failure, or none, and has not found its nodes."""
    if first is None:
        reason = "A limit was reached before every kind of input, and a second run, had been tried and compared."
        return _inconclusive("inputs", reason)
    if first.mismatch:
        reason = "A limit ended the check before every part had been tried on its own."
        return replace(_inconclusive("parts", reason), mismatch=first.mismatch)
    if first.failure.kind == "mismatch":
        return _inconclusive("cause", "It differs from the original, and a limit ended the search for the cause.")
    return replace(_inconclusive("cause", "A limit ended the search for the cause."), failure=first.failure)


def _inconclusive(work: Work, reason: str) -> Inconclusive:
    return Inconclusive(reason, unfinished=(Unfinished(work, reason, is_at_a_limit=True),))
