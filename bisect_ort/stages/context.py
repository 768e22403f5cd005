"""Loads the model and its inputs, and holds what every stage needs."""

import hashlib
import platform
import time
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from onnx import ModelProto

from bisect_ort.errors import BadInputError
from bisect_ort.findings import Environment, Report, Status
from bisect_ort.graph.case import Case
from bisect_ort.graph.generate import CannotGenerateError, Steering
from bisect_ort.graph.hoist import with_unique_names
from bisect_ort.graph.inputs import Inputs, gather_inputs
from bisect_ort.graph.load import load_model, save_given_model
from bisect_ort.graph.weights import WEIGHTS_FILE
from bisect_ort.options import Options, flag
from bisect_ort.oracle.bench import Bench
from bisect_ort.oracle.compare import Tolerance, precision_of
from bisect_ort.oracle.journal import Journal
from bisect_ort.oracle.lab import Lab
from bisect_ort.progress import Listener
from bisect_ort.runtime.command import parse_command
from bisect_ort.runtime.gpus import list_gpus
from bisect_ort.runtime.runtimes import Runtimes
from bisect_ort.runtime.sandbox import default_memory_limit
from bisect_ort.runtime.target import Target
from bisect_ort.stages.workspace import Workspace
from bisect_ort.version import VERSION

FIRST_LIMIT_SECONDS = 120
BYTES_PER_SECOND = 10 * 1024**2
_JUDGING = ("test", "match", "reference", "rtol", "atol", "tries", "timeout", "memory_limit", "anonymize", "all")


@dataclass
class Context:
    options: Options
    workspace: Workspace
    lab: Lab
    model_path: Path
    original: Case  # with its weights repacked
    untouched: Case  # runs the user's own file
    inputs: Inputs
    input_problem: BadInputError | None  # why there are no inputs
    environment: Environment
    started: float

    @property
    def patient_limit(self) -> float:
        """The time that a run gets while nothing is known about it."""
        return FIRST_LIMIT_SECONDS + self.original.weight_bytes // BYTES_PER_SECOND

    @cached_property
    def origins(self) -> Case:
        """The original, with the names that values get when bodies that share a name are taken apart."""
        return self.original.with_model(with_unique_names(self.original.model))

    def new_report(self, status: Status) -> Report:
        return Report(
            tool_version=VERSION,
            status=status,
            model=self.model_path.name,
            original_nodes=self.original.node_count,
            target=asdict(self.lab.target),
            test_command=list(self.lab.bench.command) if self.lab.bench.command else None,
            environment=self.environment,
            generated_inputs=self.inputs.generated,
        )

    def stamp(self, report: Report) -> Report:
        """Brings the accounts up to date."""
        self.lab.settle_accounts()
        report.trials, report.seconds = self.lab.trials, round(time.monotonic() - self.started, 2)
        report.phases, report.history = dict(self.lab.phases), list(self.lab.history)
        return report


def prepare(
    model: Path | ModelProto, options: Options, workspace: Workspace, runtimes: Runtimes, listener: Listener
) -> Context:
    started = time.monotonic()
    listener.phase("load")
    command = parse_command(options.test) if options.test is not None else None
    bench = Bench(runtimes, options.memory_bytes or default_memory_limit(), listener, command)
    path = model if isinstance(model, Path) else save_given_model(model, workspace.scratch / "given")
    loaded = load_model(path, bench.folder)
    try:
        steering = Steering(options.shapes, options.dims, options.seed, options.free_dimensions)
        inputs, input_problem = gather_inputs(loaded.model, options.inputs, steering, listener.notice), None
    except CannotGenerateError as error:
        inputs, input_problem = Inputs([], [], []), error
    original = Case(loaded.model, inputs.runs * options.runs, bench.folder)

    target = runtimes.choose_target()
    environment = describe_environment(runtimes, target)
    if options.ep is None and not command:
        listener.notice(f"Using {target.provider} of ONNX Runtime {environment.onnxruntime}; --ep chooses another.")
    bench.prove(target)
    workspace.discard_earlier_result()
    journal = Journal(workspace.journal, _identity(original, target, options, environment))
    if len(journal):
        listener.notice(f"Resuming with {len(journal):,} verdicts from the journal.")

    lab = Lab(bench, target, journal, listener, started)
    lab.deadline = started + (options.max_seconds or lab.deadline)
    lab.max_trials = options.max_trials or lab.max_trials
    if options.rtol is not None or options.atol is not None:
        usual = precision_of(original.model).tolerance
        lab.tolerance = Tolerance(*(usual if given is None else given for given in (options.rtol, options.atol)))
    untouched = original if loaded.has_linked_data or command else replace(original, file=path)
    return Context(options, workspace, lab, path, original, untouched, inputs, input_problem, environment, started)


def describe_environment(runtimes: Runtimes, target: Target) -> Environment:
    info = runtimes.target.info()
    return Environment(
        onnxruntime=info.version,
        packages=info.packages,
        plugin=info.plugins.get(target.provider),
        python=info.python,
        system=platform.system(),
        system_version=_system_version(),
        architecture=platform.machine(),
        gpus=list_gpus() if target.uses_gpu else [],
        reference=runtimes.describe_reference(),
    )


def _system_version() -> str:
    try:
        return platform.freedesktop_os_release()["PRETTY_NAME"]
    except (OSError, KeyError):
        return platform.mac_ver()[0] or platform.version()


def _identity(original: Case, target: Target, options: Options, environment: Environment) -> dict[str, Any]:
    with (original.folder / WEIGHTS_FILE).open("rb") as weights:
        model = hashlib.file_digest(weights, lambda: hashlib.sha256(original.serialized))
    feeds = [[(name, feed.digest) for name, feed in run.items()] for run in original.runs]
    return {
        "the model": model.hexdigest(),
        "the inputs": hashlib.sha256(ascii(feeds).encode()).hexdigest(),
        "ONNX Runtime": environment.onnxruntime,
        "the reference": environment.reference,
        **{f"the target's {name.replace('_', ' ')}": value for name, value in asdict(target).items()},
        **{flag(name): getattr(options, name) for name in _JUDGING},
    }
