"""Builds what a run needs from the user's files and real processes, and starts it."""

import contextlib
import hashlib
import importlib
import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from onnx import ModelProto

from bisect_ort.errors import BadInputError, BisectError
from bisect_ort.examine.conversion.interface import aligned
from bisect_ort.examine.expectation import Expectation
from bisect_ort.facts.subject import Original, Subject
from bisect_ort.facts.unfinished import is_cut_short
from bisect_ort.failure.compare import Tolerance
from bisect_ort.failure.precision import precision_of
from bisect_ort.graph.case import Case
from bisect_ort.graph.contexts import is_context
from bisect_ort.graph.flatten import flattened
from bisect_ort.graph.load import load_model, save_given_model
from bisect_ort.graph.walk import all_nodes
from bisect_ort.graph.weights import WEIGHTS_FILE
from bisect_ort.inputs.gather import Inputs, gather_inputs
from bisect_ort.inputs.generate import CannotGenerateError, Steering
from bisect_ort.known.records import KnownFault
from bisect_ort.progress import Listener
from bisect_ort.report.known_files import catalogs_for
from bisect_ort.report.log import RunLog
from bisect_ort.report.workspace import Workspace
from bisect_ort.result import Result
from bisect_ort.runtime.command import parse_command
from bisect_ort.runtime.environment import Environment
from bisect_ort.runtime.providers import CPU
from bisect_ort.runtime.runtimes import Runtimes
from bisect_ort.runtime.scheduler import default_jobs
from bisect_ort.runtime.target import Target
from bisect_ort.settings.command_line import command_to_resume
from bisect_ort.settings.options import SETTINGS, Options
from bisect_ort.settings.session import choose_target
from bisect_ort.trials.aims import enter_aims
from bisect_ort.trials.budget import Limits
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.journal import Journal, JournalSection
from bisect_ort.trials.launcher import Launcher
from bisect_ort.trials.memo import identity_of
from bisect_ort.trials.processes import proven_backends
from bisect_ort.trials.rules import BYTES_PER_SECOND, Rules
from bisect_ort.units import counted

ORIGINAL_WEIGHTS_FILE = "original-weights.bin"
_log = logging.getLogger(__name__)


def prove_target(options: Options, runtimes: Runtimes, scratch: Path) -> None:
    """Raises unless the target that the settings describe runs a known-good model. A run then need not prove that."""
    with contextlib.closing(launcher_for(options, runtimes, scratch)) as launcher:
        proven_backends(runtimes, launcher, choose_target(options, runtimes, Listener()), None, Listener())


def launcher_for(options: Options, runtimes: Runtimes, scratch: Path) -> Launcher:
    memory_limit = options.memory_bytes or runtimes.scheduler.default_memory_limit
    return Launcher(scratch, memory_limit, options.jobs or default_jobs(), runtimes.scheduler)


def prepare_and_run(
    model: Path | ModelProto,
    options: Options,
    workspace: Workspace,
    runtimes: Runtimes,
    log: RunLog,
    importing: Callable[[], contextlib.AbstractContextManager[None]],
    other_targets: Sequence[tuple[Options, Runtimes]] = (),
) -> Result:
    """Loads the model, proves that the runtime works, and runs the steps. A fix must pass on the other targets too.

    The steps are imported, within `importing`, while a worker starts the device for the known-good model.
    """

    def import_steps() -> None:
        with importing():
            importlib.import_module("bisect_ort.run")

    started = time.monotonic()
    log.phase("load")
    options = workspace.with_earlier_aims(options)
    launcher = launcher_for(options, runtimes, workspace.scratch)
    path = model if isinstance(model, Path) else save_given_model(model, workspace.scratch / "given")
    subject = load_subject(path, launcher.folder, workspace.scratch, options, runtimes, log)
    original = None if options.original is None else _load_original(options.original, subject)
    in_one_session = options.wants_every_place or original is not None
    expected = Expectation(original=original, in_one_session=in_one_session, takes_any_gain=options.wants_fix)
    if isinstance(model, Path):
        subject = replace(subject, resume_command=command_to_resume(model, options, workspace.out))
    # A known fault that needs a new process must not seem to be fixed, and targets can share a runtime.
    if options.has_baseline or options.target_name:
        runtimes.target.retire("target")
    backends = proven_backends(
        runtimes, launcher, subject.target, subject.command, log, will_diagnose=options.diagnose, meanwhile=import_steps
    )
    with importing():
        from bisect_ort.remedy.fix.drafts import OtherTarget
        from bisect_ort.run import run

    subject = replace(subject, is_in_a_used_process=backends.has_used_worker)

    workspace.discard_earlier_result()
    with (
        contextlib.closing(_journal_for(subject, original, options, workspace.journal)) as journal,
        contextlib.closing(launcher),
    ):
        if len(journal):
            log.notice(f"Resuming with {len(journal):,} verdicts from the journal.")
        enter_aims(journal, options, has_test_data=any(subject.inputs.expected))
        limits = Limits(started + (options.max_seconds or math.inf), options.max_trials or math.inf)
        rules = rules_for(subject.case, options, launcher.memory_limit)

        def as_further_goal(settings: Options, own: Runtimes) -> OtherTarget:
            target = choose_target(settings, own, Listener())
            there = replace(subject, target=target, target_name=settings.target_name, environment=own.describe(target))
            there = replace(there, known_faults=_known_faults_of(target, settings))
            section = JournalSection(journal, runtime_identity(there.environment) | settings_of(target, settings))
            backends = proven_backends(own, launcher, target, None, log)
            return OtherTarget(Harness(backends, rules, section, log, limits, started), there)

        try:
            with log.written_to(workspace.log):
                _log.info("%s has %s. %s", subject.name, counted(subject.case.node_count, "node"), _setup_of(subject))
                harness = Harness(backends, rules, journal, log, limits, started)
                result = run(
                    harness, subject, expected, options, workspace, [as_further_goal(*each) for each in other_targets]
                )
                _log.info("Result: %s, after %s.", result.status, counted(result.trials, "trial"))
        except BisectError:
            if not options.resume and workspace.holds_no_case():
                journal.discard()  # it would only make the corrected command ask for --overwrite
                workspace.discard_earlier_result()
            raise
        if _has_nothing_to_resume(result):
            journal.discard()
        return result


def _setup_of(subject: Subject) -> str:
    target, environment = subject.target, subject.environment
    where = "the --test command" if subject.command else f"{target.provider} of ONNX Runtime {environment.onnxruntime}"
    settings = "".join(f", with {change}" for change in target.changes_from(Target(target.provider)))
    return f"It runs on {where}{settings}. The reference is {environment.reference or 'none'}."


def _has_nothing_to_resume(result: Result) -> bool:
    is_open = result.status == "inconclusive" and is_cut_short(result.unfinished)
    return result.status not in ("reduced", "unconfirmed") and not is_open


def load_subject(
    path: Path, folder: Path, scratch: Path, options: Options, runtimes: Runtimes, listener: Listener
) -> Subject:
    """Loads a model with its inputs and its target. Its weights go into `folder`."""
    command = parse_command(options.test) if options.test is not None else None
    loaded = load_model(path, folder)
    if options.anonymize and any(map(is_context, all_nodes(loaded.model))):
        raise BadInputError(
            f"{path.name} is a compiled context (EPContext), whose weights --anonymize cannot take out. "
            "Give the model that it was compiled from."
        )
    try:
        steering = Steering(options.shapes, options.dims, options.seed, options.free_dimensions)
        inputs, input_problem = gather_inputs(loaded.model, options.inputs, steering, listener.notice), None
    except CannotGenerateError as error:
        inputs, input_problem = Inputs([], [], []), error
    case = Case(loaded.model, inputs.runs * options.runs, folder)
    target = choose_target(options, runtimes, listener)
    if options.no_cpu_fallback and target.provider == CPU and not options.target_name:
        raise BadInputError("--no-cpu-fallback needs another provider than the CPU provider. Choose one with --ep.")
    environment = runtimes.describe(target)
    if options.ep is None and not command:
        listener.notice(f"Using {target.provider} of ONNX Runtime {environment.onnxruntime}; --ep chooses another.")
    return Subject(
        name=path.name,
        case=case,
        untouched=case if loaded.has_linked_data or command else replace(case, file=path),
        inputs=inputs,
        input_problem=input_problem,
        target=target,
        target_name=options.target_name,
        threads=options.threads,
        known_faults=_known_faults_of(target, options),
        command=command,
        environment=environment,
        scratch=scratch,
        has_external_data=loaded.has_external_data,
        has_test_data_beside=any(path.parent.glob("test_data_set_[0-9]*/output_*.pb")),
    )


def _known_faults_of(target: Target, options: Options) -> list[KnownFault]:
    return [fault for catalog in catalogs_for(target.provider, options) for fault in catalog.faults]


def _load_original(given: str | ModelProto, subject: Subject) -> Original:
    converted, scratch = subject.case, subject.scratch
    path = Path(given).absolute() if isinstance(given, str) else save_given_model(given, scratch / "original")
    model = load_model(path, converted.folder, ORIGINAL_WEIGHTS_FILE).model
    name = path.name if isinstance(given, str) else "the original"
    return Original(name, converted.with_model(aligned(model, converted.model)), flattened(model))


def rules_for(case: Case, options: Options, memory_limit: int) -> Rules:
    """Returns the rules for a model's trials. If only one of --rtol and --atol is given, the other suits its types."""
    tolerance = None
    if options.rtol is not None or options.atol is not None:
        usual = precision_of(case.model).tolerance
        tolerance = Tolerance(*(usual if given is None else given for given in (options.rtol, options.atol)))
    loading_seconds = case.weight_bytes // BYTES_PER_SECOND
    return Rules(
        tolerance,
        options.tries,
        options.match,
        options.timeout_seconds,
        memory_limit,
        loading_seconds,
        options.anonymize,
    )


def _journal_for(subject: Subject, original: Original | None, options: Options, path: Path) -> Journal:
    return Journal(
        path, _identity(subject, original) | settings_of(subject.target, options), settings_of(Target(""), Options())
    )


def settings_of(target: Target, options: Options) -> dict[str, Any]:
    return {
        **{f"the target's {name.replace('_', ' ')}": value for name, value in identity_of(target).items()},
        **{setting.spelling: getattr(options, name) for name, setting in SETTINGS.items() if setting.changes_verdicts},
    }


def _identity(subject: Subject, original: Original | None) -> dict[str, Any]:
    """Returns what verdicts depend on, beside the settings. The keys are stored in the journal, and users see them."""
    source = {"the original": _digest(original.case, ORIGINAL_WEIGHTS_FILE)} if original else {}
    feeds = [[(name, feed.digest) for name, feed in run.items()] for run in subject.case.runs]
    return {
        "the model": _digest(subject.case, WEIGHTS_FILE),
        **source,
        "the inputs": hashlib.sha256(ascii(feeds).encode()).hexdigest(),
        **runtime_identity(subject.environment),
    }


def runtime_identity(environment: Environment) -> dict[str, Any]:
    return {
        "ONNX Runtime": " ".join(filter(None, [environment.onnxruntime, environment.file and environment.build])),
        "the reference": environment.reference,
    }


def _digest(case: Case, weights_file: str) -> str:
    with (case.folder / weights_file).open("rb") as weights:
        return hashlib.file_digest(weights, lambda: hashlib.sha256(case.serialized)).hexdigest()
