"""What a worker says of itself, what it is asked, and how a job ends. `docs/protocol.md` describes the messages."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from bisect_ort.errors import RuntimeUnusableError
from bisect_ort.runtime.environment import Gpu
from bisect_ort.runtime.links import Plugins, links_of
from bisect_ort.runtime.target import OPTIMIZATION_LEVELS, Target

PROTOCOL_VERSION = 1


@dataclass(frozen=True)
class Capabilities:
    """What a worker can do beyond making a session and running it. A step asks for the one that it needs."""

    settings: bool = False  # applies a target's options, session config, optimization level and so on
    outputs: bool = False  # saves the outputs of each run, and times the runs
    log: bool = False  # shows which optimizers ran, and which provider has each node
    profile: bool = False  # times each node
    stages: bool = False  # runs a written `run_stages.py` in place of a session
    native_code: bool = False  # loads the user's libraries of operators and providers
    replays: bool = False  # binds buffers on the device, as a session that captures its graph needs
    threads: bool = False  # runs a job's inputs from several threads too


@dataclass(frozen=True)
class RuntimeInfo:
    """A worker's greeting."""

    version: str  # of ONNX Runtime
    providers: list[str]
    python: str = ""  # its version, if the runtime is a Python package
    packages: list[str] = field(default_factory=list)
    plugins: dict[str, str] = field(default_factory=dict)  # provider -> module
    broken_plugins: list[str] = field(default_factory=list)
    library_providers: list[str] = field(default_factory=list)  # those that --ep-library brings, and has a device for
    library_problem: str | None = None
    capabilities: Capabilities = Capabilities()
    file: str = ""  # the name of the library or of the bundle
    directml: str | None = None  # the version of the DirectML.dll beside a library
    browser: str = ""
    gpus: list[Gpu] | None = None  # if the worker knows them better than the machine's own list does
    default_provider: str | None = None


def read_greeting(greeting: Any, path: str) -> RuntimeInfo:
    """Checks the greeting of the worker for the runtime at `path`. Unknown fields and capabilities are ignored."""
    import msgspec  # here, so that the first workers do not wait for it

    version = greeting.get("protocol") if isinstance(greeting, dict) else None
    if version != PROTOCOL_VERSION:
        raise RuntimeUnusableError(
            f"The worker for {path} speaks protocol version {version}, and this bisect-ort needs {PROTOCOL_VERSION}. "
            "Install bisect-ort again, so that both come from the same release."
        )
    try:
        return msgspec.convert(greeting, RuntimeInfo)
    except msgspec.ValidationError as error:
        raise RuntimeUnusableError(f"The worker for {path} has sent a bad greeting: {error}.") from error


@dataclass(frozen=True)
class Job:
    """One session for a worker to make, and the runs to do in it."""

    model: Path
    target: Target
    runs: Sequence[Mapping[str, Path]]
    seconds: float
    memory_limit: int
    outputs: Path | None = None  # prefix of the files that the outputs are saved in
    log: bool = False
    profile: bool = False
    script: Path | None = None  # a written `run_stages.py`, whose `Stages` takes the place of the session
    skips_errors: bool = False  # a run that raises an error has no outputs, and the next one follows
    reuses_memory: bool = True
    in_child: bool = False  # it may well crash, so the worker may do it in a copy of itself
    stop_if_slower_than: float | None = None  # seconds of the first run, past which the others are left out
    has_limit_per_run: bool = False  # `seconds` starts anew with each run after the first
    data_files: Callable[[], Sequence[str]] = tuple  # the model's external data, for a worker that cannot open files

    def as_request(self, plugins: Plugins, can: Capabilities) -> dict[str, Any]:
        """Returns the message for the worker, which asks for no result that the worker cannot give."""
        return {
            "model": self.model,
            "script": self.script,
            "level": OPTIMIZATION_LEVELS[self.target.optimization_level],
            "memory_pattern": self.target.facts.takes_memory_pattern,
            "memory_reuse": self.reuses_memory,
            "target": self.target.settings,
            "links": [asdict(link) for link in links_of(self.target, plugins)],
            "runs": self.runs,
            "outputs": self.outputs if can.outputs else None,
            "skips_errors": self.skips_errors,
            "stop_if_slower_than": self.stop_if_slower_than,
            "in_child": self.in_child,
            "log": self.log and can.log,
            "profile": self.profile and can.profile,
        }


@dataclass(frozen=True)
class Ending:
    """The raw facts of one job. `failure.classify.failure_of` says what they mean."""

    how: Literal["pass", "error", "exited", "hang", "memory"]
    activity: str  # what the process was doing: setup, files, create or run for a worker, else command
    text: str = ""
    exit_code: int | None = None
    seconds: float = 0
    peak_memory: int = 0
    is_wrong_result: bool = False  # the error is the worker's own: a thread's result differs from a lone run's
    outputs: Sequence[Mapping[str, str]] = ()  # for each run, the file of each output
    log: str = ""
    run: int | None = None  # the number of the run that it was at, from 0, if the worker says
    skipped_runs: Sequence[int] = ()
    run_seconds: Sequence[float] = ()  # of each run, once all have ended
    assigned: Sequence[Sequence[str]] = ()  # with a log: pairs of a provider and a node that it has
    timings: dict[str, list[float]] = field(default_factory=dict)  # with a profile, as the worker sums it up
