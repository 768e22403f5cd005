"""The fault of a conversion: a region of the converted model that does not give the original's answer."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from bisect_ort.examine.conversion.comparison import Comparison
from bisect_ort.examine.conversion.pairing import Region
from bisect_ort.facts.costs import Conversion
from bisect_ort.facts.diagnosis import Diagnosis
from bisect_ort.facts.fault import Fault
from bisect_ort.facts.measurements import Mismatch
from bisect_ort.facts.subject import Original
from bisect_ort.graph.case import Answers, Case


@dataclass(frozen=True)
class Counterparts:
    """A region as a converted model and its original have it. Each case has one run and one output."""

    converted: Case
    original: Case
    # Yields the converted nodes with an answer of the original's, in each of the forms in which they can give that.
    with_answer: Callable[[Case, Answers], Iterator[Case]]


@dataclass(frozen=True, kw_only=True)
class ConversionFault(Fault):
    """It is found with its nodes and its cause, since matching the two models shows both."""

    original: Original
    comparison: Comparison  # the two models, matched
    region: Region
    summary: Conversion  # the comparison, as the report has it
    diagnosis: Diagnosis
    counterparts: Counterparts | None  # None if the original's side of the region cannot be cut out
    mismatch: Mismatch | None  # None if the region fails to run

    @property
    def measured(self) -> Mismatch | None:
        return self.mismatch

    def is_repeated_by(self, other: Fault, aspects: Collection[str]) -> bool:
        is_same_cause = isinstance(other, ConversionFault) and other.diagnosis.blame == self.diagnosis.blame
        return is_same_cause and super().is_repeated_by(other, aspects)
