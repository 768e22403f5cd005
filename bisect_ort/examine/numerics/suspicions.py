"""Collects the suspicions from all sets of inputs. Settled together, they need the model's parts checked only once."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace

from bisect_ort.examine.numerics.triage import Suspicion, as_drift
from bisect_ort.facts.covered import InputSet
from bisect_ort.facts.fault import Outcome
from bisect_ort.failure.compare import Difference
from bisect_ort.failure.thresholds import severity, share_of_the_largest, suspicious
from bisect_ort.graph.case import key_of_run
from bisect_ort.trials.harness import Harness

WORTH_ANOTHER_LOOK = 10  # times the error that the same run had before


def _key_of(suspicion: Suspicion, difference: Difference) -> Hashable:
    run = suspicion.whole.runs[difference.run]
    return difference.output, difference.sort, key_of_run(run)


def _rank(suspicion: Suspicion) -> tuple[int, float]:
    """Orders suspicions. An error that is large beside the output's largest value matters most."""
    return severity(suspicion.worst)[0], share_of_the_largest(suspicion.worst)


class Suspicions:
    """The suspicions that wait to be settled, and the largest error that each run has shown so far."""

    def __init__(self, harness: Harness) -> None:
        self.waiting: list[Suspicion] = []
        self._harness = harness
        self._repeats: list[Suspicion] = []  # those of `waiting` that show what the same runs did not show before
        self._checked: list[InputSet] = []  # on which the parts have been cleared
        self._errors: dict[Hashable, float] = {}  # the largest so far, by run and output

    def add(self, suspicion: Suspicion) -> None:
        self._worse_than_before(suspicion)
        self.waiting.append(suspicion)

    def add_repeat(self, suspicion: Suspicion) -> None:
        """Adds a suspicion about runs that were made before, as in another session, if it is worse than theirs."""
        if worse := self._worse_than_before(suspicion):
            self.waiting.append(
                suspicion if suspicion.is_hidden else replace(suspicion, worst=max(worse, key=severity))
            )
            self._repeats += [] if suspicion.is_hidden else self.waiting[-1:]

    def add_settled(self, suspicion: Suspicion) -> None:
        """Records a suspicion for which the parts have been checked already."""
        self._worse_than_before(suspicion)
        self._checked.append(suspicion.inputs)

    def _worse_than_before(self, suspicion: Suspicion) -> list[Difference]:
        """Records a suspicion's errors, and returns those that are much larger than the same run had before."""
        threshold = suspicious(None if suspicion.is_hidden else self._harness.rules.tolerance)
        worse, before = [], dict(self._errors)
        for each in filter(threshold.is_met_by, suspicion.seen.differences or ()):
            key, error = _key_of(suspicion, each), each.error or 1
            self._errors[key] = max(self._errors.get(key, 0), error)
            worse += [each] * (error > WORTH_ANOTHER_LOOK * before.get(key, 0))
        return worse

    def settle(
        self, look_into: Callable[[Suspicion], Outcome], bodies_run: Callable[[InputSet], set[int]]
    ) -> Iterator[tuple[Suspicion, Outcome]]:
        """Yields each suspicion with its outcome, the worst first.

        A later one is only measured as a whole, unless it runs other nodes or stays unexplained.
        """

        def is_repeat(suspicion: Suspicion) -> bool:
            return any(each is suspicion for each in self._repeats)

        for suspicion in sorted(self.waiting, key=lambda each: (not each.is_hidden, _rank(each)), reverse=True):
            is_checked = (
                bool(self._checked)
                and not (is_repeat(suspicion) or self._harness.rules.tolerance)
                and bodies_run(suspicion.inputs) <= set().union(*map(bodies_run, self._checked))
            )
            drift = as_drift(self._harness, suspicion) if is_checked else None
            yield suspicion, drift or look_into(suspicion)
            self._checked += [] if drift else [suspicion.inputs]
