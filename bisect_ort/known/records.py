"""What `known-faults.json` holds. People read and review it, so a field that has its default is left out."""

from typing import Annotated

from msgspec import Meta, Struct

from bisect_ort.failure.failure import Failure, Kind, Sort
from bisect_ort.units import release_of

KNOWN_FAULTS_VERSION = 1
ANY_OPERATOR = "any node"
FAILURES_FOR_A_PASS = 9  # a form is reliable if at least this many of its models failed for each one that passed
Release = Annotated[str, Meta(pattern=r"^\d+\.\d+(\.|\Z)")]  # of ONNX Runtime


class Record(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The base of the records below. A misspelt field is refused, since a lost `when` would match every node."""


class KnownNode(Record, frozen=True):
    """A test on one node. A name in `inputs` or `outputs` joins it to another node of its form."""

    operator: Annotated[str, Meta(pattern=rf"^({ANY_OPERATOR}|[A-Z]\w*|\S+\.\S+)\Z")]
    when: list[str] = []  # conditions that must all hold, such as "input 0 rank >= 5"
    inputs: list[str] = []
    outputs: list[str] = []


class Cure(Record, frozen=True):
    """A rewrite with which the models of a form have passed on the provider."""

    rewrite: str  # several that are combined are joined by " + "
    description: str  # tells its variants apart
    operators: tuple[str, ...] = ()  # of the nodes that it changes, if the form has several


class Form(Record, frozen=True):
    """One way in which a fault shows: some joined nodes, and how the models that have such nodes fared."""

    nodes: list[KnownNode]
    failed: int
    passed: int = 0
    cures: list[Cure] = []  # the best first

    @property
    def is_reliable(self) -> bool:
        """Whether a match says that a model fails. Other forms are only worth a trial."""
        return self.failed >= FAILURES_FOR_A_PASS * self.passed

    @property
    def operators(self) -> list[str]:
        return [node.operator for node in self.nodes]

    @property
    def conditions(self) -> list[str]:
        """All conditions, each after its operator if there are several nodes."""
        return [f"{node.operator} {text}" if self.nodes[1:] else text for node in self.nodes for text in node.when]


class Symptom(Record, frozen=True):
    """How a fault shows, as far as that stays the same from model to model. One node can fail at creation or at run."""

    headline: str
    kind: Kind
    sort: Sort | None = None

    @classmethod
    def of(cls, failure: Failure) -> "Symptom":
        return cls(failure.headline, failure.kind, failure.sort)

    def fits(self, failure: Failure) -> bool:
        """Whether a failure can be this fault. A miscalculated size gives an error or a huge allocation."""
        is_of_its_kind = failure.kind == self.kind or {failure.kind, self.kind} == {"error", "memory"}
        return is_of_its_kind and (failure.sort == "shape") == (self.sort == "shape")


class KnownFault(Record, frozen=True):
    """One distinct fault of a provider."""

    name: str
    symptom: Symptom
    forms: list[Form]
    trigger: list[str] = []
    repro: list[str] = []  # the lines of its listing
    fails_on: list[Release] = []
    passes_on: list[Release] = []
    only_on_a_software_gpu: bool = False
    report: Annotated[str, Meta(pattern=r"^https://[\w./#?=&%~-]+\Z")] | None = None  # the address of its public report
    export_advice: str | None = None

    def fixed_after(self, release: str) -> str | None:
        """Returns the first release that passes and is later than this one and than all that fail, if there is any."""
        last_to_fail = max(map(release_of, [release, *self.fails_on]))
        return min((each for each in self.passes_on if release_of(each) > last_to_fail), key=release_of, default=None)


class Catalog(Record, frozen=True, kw_only=True):
    """The known faults and fallbacks of one provider."""

    version: int
    provider: str  # as --ep takes it
    has_web_kernels: bool = False  # those of onnxruntime-web's default bundle, which no other runtime has
    seen_on: list[str] = []  # a line for each survey
    faults: list[KnownFault] = []
    fallbacks: list[Form] = []  # here `failed` counts the models whose node was left to the CPU provider
