"""All that has been found in one model so far. Only `run.py` changes it, and the reports are made from it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

from bisect_ort.facts.diagnosis import Diagnosis
from bisect_ort.facts.endings import Inconclusive, Passes, PassStatus
from bisect_ort.facts.fault import Fault, FirstFailure
from bisect_ort.facts.fix import Remedies
from bisect_ort.facts.repro import Cause, Diagnosed, Repro
from bisect_ort.facts.stored_fault import StoredPlace
from bisect_ort.facts.subject import Subject
from bisect_ort.facts.unfinished import Unfinished, blocking, merged
from bisect_ort.facts.where_it_runs import Placement
from bisect_ort.graph.flatten import Place


@dataclass(frozen=True)
class Finding:
    """One fault as it is reported."""

    fault: Fault
    places: tuple[Place, ...]  # in the user's model
    repro: Repro | None = None  # None if no case has failed in a new process
    cause: Cause | None = None  # None if it has not been diagnosed
    stored_place: StoredPlace | None = None  # for a baseline

    @property
    def diagnosed(self) -> Diagnosed:
        """The fault with its cause, which is "unknown" if it has not been diagnosed."""
        return Diagnosed(self.fault, self.cause or Cause(Diagnosis()))


@dataclass
class Findings:
    subject: Subject
    first_failure: FirstFailure | None = None  # the latest, until it proves to be no fault
    under_way: Fault | None = None  # the fault that is being reduced, which is not among `faults` yet
    faults: list[Finding] = field(default_factory=list)
    culprits: frozenset[str] = frozenset()  # the outputs of the nodes at every place, which `--split` needs
    ending: Passes | Inconclusive | None = None  # if the examination found no fault
    placement: Placement | None = None
    remedies: Remedies = field(default_factory=Remedies)
    notes: list[str] = field(default_factory=list)
    left_undone: list[Unfinished] = field(default_factory=list)  # beside what `ending` lists

    def number_of(self, fault: Fault) -> int | None:
        """Returns the number of the earlier fault that `fault` repeats, or None if it is new. The first is 1."""
        return next(
            (number for number, each in enumerate(self.faults, 1) if each.diagnosed.is_repeated_by(fault)), None
        )

    def add_places(self, fault: Fault, others: Iterable[Place] = ()) -> None:
        """Adds the place of `fault`, and `others`, to the earlier fault that it repeats, if there is one."""
        if number := self.number_of(fault):
            known = self.faults[number - 1]
            places = (*known.places, *fault.places_in(self.subject), *others)
            self.faults[number - 1] = replace(known, places=tuple(dict.fromkeys(places)))
        self.culprits |= fault.culprits

    @property
    def own_faults(self) -> list[Diagnosed]:
        """The faults that have a repro, and that did not show only after a repair."""
        return [each.diagnosed for each in self.faults if each.repro and each.fault.subject.is_users_own]

    @property
    def unfinished(self) -> tuple[Unfinished, ...]:
        """All that the examination and the steps after it have left undone."""
        if isinstance(self.ending, Inconclusive):
            return merged(self.ending.all_unfinished, self.left_undone)
        return merged(self.ending.unfinished if self.ending else (), self.left_undone)

    @property
    def status_without_faults(self) -> PassStatus | Literal["inconclusive"]:
        """The one place that decides whether a model has passed."""
        if isinstance(self.ending, Passes) and not blocking(self.unfinished):
            return self.ending.status
        return "inconclusive"
