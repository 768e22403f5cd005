"""How the examination of a whole model ends, if it finds no fault."""

from dataclasses import dataclass, replace
from typing import Literal

from bisect_ort.facts.costs import Conversion
from bisect_ort.facts.covered import Agreement, Coverage, NotCompared
from bisect_ort.facts.diagnosis import Diagnosis
from bisect_ort.facts.measurements import Mismatch
from bisect_ort.facts.unfinished import Unfinished, merged
from bisect_ort.failure.compare import Difference
from bisect_ort.failure.failure import Failure

PassStatus = Literal["passes", "drift", "random"]
Sameness = Literal["same", "no answer", "magnifies rounding"]  # of a fixed model and the user's, as wholes


@dataclass(frozen=True)
class Passes:
    """No fault was found. The model has passed only if nothing in `unfinished` blocks that."""

    status: PassStatus = "passes"
    mismatch: Mismatch | None = None
    notes: tuple[str, ...] = ()
    not_compared: NotCompared | None = None
    coverage: Coverage | None = None
    reference_fails: bool = False
    unexpected_outputs: str | None = None  # how it differs from the outputs in its test data
    conversion: Conversion | None = None  # if it was compared with an original
    from_original: Difference | None = None  # the largest difference then
    diagnosis: Diagnosis | None = None  # of its drift
    sameness: Sameness | None = None  # if it was compared with the user's model
    unfinished: tuple[Unfinished, ...] = ()

    def after(self, settled: "Passes") -> "Passes":
        """Returns this pass, weakened by what a suspicious difference on the same inputs has proved to be."""
        worse = weakest([self, settled])
        return replace(
            self, status=worse.status, mismatch=worse.mismatch, notes=worse.notes, unfinished=worse.unfinished
        )

    def leaving(self, *unfinished: Unfinished) -> "Passes":
        """Returns this pass with further unfinished work."""
        return replace(self, unfinished=merged(self.unfinished, unfinished))

    @property
    def is_unstable(self) -> bool:
        return self.mismatch is not None and self.mismatch.is_unstable

    @property
    def agreement(self) -> Agreement:
        if self.conversion:
            return "original"
        if self.is_unstable:
            return "unstable"
        if self.not_compared:
            return "not_compared" if self.not_compared.is_everything else "partly"
        return "agrees" if self.status == "passes" else self.status


def _weakness(passes: Passes) -> tuple[bool, bool, bool, bool, float]:
    """Orders passes from the cleanest on. Of several drifts, the one whose parts were checked says the most."""
    mismatch = passes.mismatch
    is_shown = mismatch is not None and not mismatch.is_hidden
    return (
        passes.is_unstable,
        passes.status == "random",
        is_shown,
        bool(mismatch and mismatch.parts),
        mismatch.worst.relative if mismatch else 0,
    )


def weakest(passes: list[Passes]) -> Passes:
    """Returns what can be said of several passes together: the weakest claim, with the notes of all."""
    status = max(passes, key=_weakness)
    not_compared = next((each.not_compared for each in passes if each.not_compared), None)
    notes = tuple(dict.fromkeys(note for each in passes for note in each.notes))
    unfinished = merged(*(each.unfinished for each in passes))
    return replace(status, not_compared=not_compared, notes=notes, unfinished=unfinished)


@dataclass(frozen=True)
class Inconclusive:
    """The model is not cleared, and no nodes can be named as the cause. This is never a pass."""

    reason: str
    mismatch: Mismatch | None = None
    result: str = "differs from the reference, and not every part of it could be checked"  # after "The whole model"
    failure: Failure | None = None  # if the model did not even run
    unfinished: tuple[Unfinished, ...] = ()

    @property
    def all_unfinished(self) -> tuple[Unfinished, ...]:
        """The unfinished work, with the reason as its first piece unless some piece says that already."""
        is_listed = not self.reason or any(each.text in self.reason for each in self.unfinished)
        return self.unfinished if is_listed else (Unfinished("cause", self.reason), *self.unfinished)
