"""Defines the runner and the reference, what they are asked, and what they answer.

These are protocols so that the steps do not know about processes: `processes.py` has the real ones, and the tests
have some that live in memory. The field names of `Trial` and `Observation` are the journal's format, so a new field
needs a default.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from bisect_ort.failure.compare import Difference
from bisect_ort.failure.failure import Failure
from bisect_ort.failure.thresholds import Weighing
from bisect_ort.graph.case import Case, Feeds
from bisect_ort.runtime.kinds import Runtime
from bisect_ort.runtime.ort_log import LogFacts
from bisect_ort.runtime.protocol import Capabilities
from bisect_ort.runtime.target import Target


@dataclass(frozen=True)
class Script:
    """A written `run_stages.py`, which runs a case's inputs through stages in place of one session."""

    path: Path = field(metadata={"not_in_key": True})
    digest: str  # of how the model was split
    off_target: frozenset[str] = field(metadata={"not_in_key": True})  # what it computes on the CPU provider


@dataclass(frozen=True)
class Trial:
    """How to run a case on the target, once."""

    target: Target
    seconds: float = field(metadata={"not_in_key": True})  # the time limit
    compare: bool = False  # with the reference; the runner then returns the outputs
    create_only: bool = False
    fresh: bool = False  # in a new process
    log: bool = False
    plot: bool = False
    attempt: int = 0  # makes a repetition a trial of its own
    script: Script | None = None
    weighing: Weighing | None = None  # measures how much of each suspicious difference rounding explains
    profile: bool = False
    must_take: str | None = None  # it is a failure if the provider leaves a node of this type to the CPU provider
    skips_errors: bool = False  # a run that raises an error has no outputs, and is no failure
    reuses_memory: bool = True  # the session plans which values can share a buffer, as it does by default
    stop_if_slower_than: float | None = None  # seconds of the first run, past which the others are left out
    has_limit_per_run: bool = False  # each run gets `seconds`, and the first shares them with making the session


@dataclass(frozen=True)
class Observation:
    """What one run showed."""

    failure: Failure | None = None
    obstacle: str | None = None  # why the model got no fair run: the provider was not in use, or a value was not fed
    seconds: float = 0
    peak_memory: int = 0
    differences: list[Difference] | None = None  # None: not compared
    facts: LogFacts = field(default_factory=LogFacts)
    pairs: list[list[float]] = field(default_factory=list)  # (reference, target), for a plot
    unfetched: list[str] = field(default_factory=list)  # outputs that were not compared, since Python cannot get them
    distance: float | None = None  # from given answers, as `failure.distance` measures it
    fastest_run: float | None = None  # in seconds, without making the session
    # With a profile: the seconds, the bytes read and the bytes written of each node on the CPU. All copies count as "".
    timings: dict[str, list[float]] = field(default_factory=dict)
    run_seconds: list[float] = field(default_factory=list)  # of each run
    skipped_runs: list[int] = field(default_factory=list)  # with `skips_errors`, those that have raised one
    failed_run: int | None = None  # from 0, if the runtime says. Releasing the session comes after the last run.

    @property
    def ran_through(self) -> bool:
        return not self.failure and not self.obstacle

    @property
    def died_loading(self) -> bool:
        return self.failure is not None and self.failure.stage == "create" and self.failure.kind != "error"

    @property
    def hung(self) -> bool:
        return self.failure is not None and self.failure.kind == "hang"

    def failed_in_threads(self, case: Case) -> bool:
        """Whether a trial with threads got through its plain runs, and failed after them."""
        return self.failed_run is not None and self.failed_run > len(case.runs)


class Run(NamedTuple):
    """An observation, with the outputs of each run of the session. Those are too large for the journal."""

    seen: Observation
    outputs: list[Feeds]


class Runner(Protocol):
    """Runs cases on the target: the runtime and provider under test."""

    @property
    def can(self) -> Capabilities:
        """What the user's runtime can do. A --test command has no capability."""

    @property
    def runs(self) -> int:
        """How many models it has run, its own checks of the device included."""

    def run(self, case: Case, trial: Trial) -> Run:
        """Runs the case once. A failure of the model is an observation, and only a broken runtime raises."""

    def require_fair_limit(self, target: Target, seconds: float) -> None:
        """Refuses a time limit that even a trivial model misses, since every slice would then look like a hang."""


class Reference(Protocol):
    """Says what a case should give: the unoptimized CPU provider, that of another release, or onnx.reference."""

    def run(
        self, case: Case, seconds: float, *, keep_outputs: bool, fresh: bool = False, skips_errors: bool = False
    ) -> Run:
        """Runs the case once. `fresh` and `skips_errors` are as in `Trial`, and a runtime may ignore the latter."""


class Hints:
    """Takes hints at the work that is coming. This class ignores them, and `ahead.py` starts that work early.

    A hint changes no result, no count and no journal. Only this package gives them, and the steps know nothing of
    them, except that a search tells its `Problem` which candidates come next.
    """

    def expect_trials(self, upcoming: Iterator[tuple[Case, Trial]]) -> None:
        """These follow if the next trial passes. They are built only as far as they can be started."""

    def expect_reference(self, case: Case, seconds: float) -> None:
        """The target is about to run this case, and the reference will be asked for its outputs next."""

    def expect_diagnosis(self, *, with_second_opinion: bool) -> None:
        """A fault has shown, so it will be confirmed in a new process, and other runtimes will be asked about it."""


@dataclass(frozen=True)
class Evaluator:
    """A reference by which a change is proved."""

    reference: Reference
    title: str
    is_onnx_reference: bool = False


@dataclass(frozen=True)
class Backends:
    """Everything that can run a case during one call."""

    runner: Runner
    reference: Reference | None
    evaluators: Sequence[Evaluator]  # the most trusted first. There are some even if the user wants no reference.
    second_opinion: Reference | None = None  # onnx.reference, unless that is the reference
    recorder: Reference | None = None  # gives the values at a cut if there is no reference and the runner cannot
    newer_releases: Callable[[], Iterable[Runtime]] = tuple  # that the runner can run a target on, the newest first
    newer_references: Callable[[], Iterable[tuple[str, Reference]]] = tuple  # CPU providers, by version
    title: str = "this runtime"  # what a message calls the runner
    hints: Hints = field(default_factory=Hints)
    has_used_worker: bool = False  # the first trial goes to a worker that has served another model
