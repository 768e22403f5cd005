"""What is measured of a failure on the way to its repro."""

from dataclasses import dataclass, field
from typing import Literal

from bisect_ort.failure.compare import Difference, Undefined
from bisect_ort.graph.flatten import Place
from bisect_ort.units import capitalized, counted, format_share

Side = Literal["target", "reference", "neither"]
SIDE_WORDS = {"target": "the target", "reference": "the reference", "neither": "neither"}


@dataclass(frozen=True)
class PartChecked:
    """Some neighbouring nodes, run on the reference's values. Errors are shares of the worst element's scale."""

    position: int  # how many nodes run before them
    error: float
    allowance: float


@dataclass(frozen=True)
class Mismatch:
    """How far a result is from the reference's, where that starts, and what rounding can explain of it."""

    worst: Difference
    first_divergence: str | None = None
    is_drift: bool = False
    onnx_reference_sides_with: Side | None = None
    pairs: list[list[float]] = field(default_factory=list)  # (reference, target)
    first_diverging_node: Place | None = None
    in_whole: Difference | None = None  # if `worst` is that of a slice
    is_hidden: bool = False  # the outputs do not show it on these inputs, and a value above them does
    parts: list[PartChecked] = field(default_factory=list)
    worst_part: Difference | None = None  # of a model that drifts: the one that came nearest to being a fault
    reference_is_off: Difference | None = None  # a part in which the target is closer to float64 than the reference
    reference_saturates: bool = False  # that part multiplies 8-bit integers
    computes_in: str | None = None  # what the provider computes float32 in, if that was measured to be less
    is_unstable: bool = False  # it is drift, and so large that the output cannot be vouched for
    undefined: Undefined | None = None  # the difference rests on a result of this kind, which ONNX leaves open


@dataclass(frozen=True)
class SizeDependence:
    """The smallest slice that fails and the largest that passes, for a failure that no one node causes."""

    failing_nodes: int
    failing_bytes: int
    passing_nodes: int
    passing_bytes: int
    evidence: str


LARGEST_HALF, ROUNDS_TO_INFINITY = 65_504, 65_520


@dataclass(frozen=True)
class Overflow:
    """Values that leave float16's range, and that change the outputs by it."""

    peaks: dict[str, float]  # by their names in the flattened model, in running order
    places: dict[str, Place]
    at_risk: frozenset[str]  # those, and the values that come close
    error: float  # of the outputs, if each becomes infinite

    def sentence(self, name: str | None = None, *, is_named: bool = True) -> str:
        """Says how large one of the values gets; by default the largest."""
        name = name or max(self.peaks, key=self.peaks.__getitem__)
        node = self.places[name] if is_named else self.places[name].op_type
        reach = f"{node} reaches {self.peaks[name]:.2g}, and float16 ends at {LARGEST_HALF:,}."
        return capitalized(reach)

    @property
    def warning(self) -> str:
        count = counted(len(self.peaks), "value")
        return f"Float16 overflows in {count} on these inputs. {self.sentence()} {harm_of_infinities(self.error)}"


def harm_of_infinities(error: float) -> str:
    effect = "ruins the outputs" if error >= 1 else f"puts the outputs off by {format_share(error)}"
    return f"This run does not show it, but where such values become infinite, as on a GPU, that {effect}."
