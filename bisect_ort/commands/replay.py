"""`bisect-ort replay`: runs a stored repro, and says whether it still fails in the same way."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from bisect_ort.errors import BadInputError, RuntimeUnusableError
from bisect_ort.failure.codes import counterparts_of
from bisect_ort.failure.compare import Tolerance, as_failure, differences_between
from bisect_ort.failure.failure import Failure
from bisect_ort.failure.signature import signature_in
from bisect_ort.failure.thresholds import Threshold, past_tolerance
from bisect_ort.graph import test_data
from bisect_ort.graph.case import Case, Feed, Feeds
from bisect_ort.graph.operators import draws_random_numbers
from bisect_ort.graph.test_data import read_case
from bisect_ort.graph.walk import required_inputs
from bisect_ort.progress import Listener
from bisect_ort.report.archives import unpacked
from bisect_ort.report.manifest import MANIFEST_VERSION, Manifest
from bisect_ort.report.privacy import is_path
from bisect_ort.report.records import read_record
from bisect_ort.report.workspace import CONTEXT_FILE
from bisect_ort.rounding.allowances import Results
from bisect_ort.runtime.command import parse_command
from bisect_ort.runtime.kinds import PYTHON
from bisect_ort.runtime.providers import first_provider_in
from bisect_ort.runtime.sandbox import default_memory_limit
from bisect_ort.settings.options import MAX_REPEATS, SETTINGS, Options, options_from
from bisect_ort.settings.session import choose_target, runtimes_for
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.journal import Journal
from bisect_ort.trials.launcher import Launcher
from bisect_ort.trials.processes import proven_backends
from bisect_ort.trials.rules import Rules
from bisect_ort.trials.runner import Runner, Trial

DATA_FILES = r"model\.onnx(\.data)?|test_data_set_[0-9]{1,9}/((in|out)put_[0-9]{1,9}\.pb)?"
_RECORDED = ("provider_options", "session_config", "optimization_level", "disabled_optimizers", "free_dimensions")


@dataclass(frozen=True)
class Stored:
    """A repro as read from its files. `expected` has the outputs of each run, or is empty."""

    manifest: Manifest
    case: Case
    expected: list[Feeds]


@dataclass(frozen=True)
class Replayed:
    """The outcome of a replay. `where` names the runtime, and `str()` gives the text for the user."""

    verdict: Literal["same", "different", "fixed"]
    where: str
    failure: Failure | None = None
    used_provider: bool = True

    def __str__(self) -> str:
        if self.failure is None:
            moved = "" if self.used_provider else " The provider takes none of its nodes, so they ran on the CPU."
            return f"Fixed: the repro passes on {self.where}.{moved}"
        how = "Still fails the same way" if self.verdict == "same" else "Fails differently"
        return f"{how} on {self.where}.\n{self.failure.headline}: {' '.join(self.failure.message.split())}"


def _opened(path: Path) -> contextlib.AbstractContextManager[Path]:
    """Gives the folder that holds `repro.json`. Of a zip, only the data files are unpacked."""
    if not path.is_dir():
        advice = "Give one repro.zip that bisect-ort wrote."
        return unpacked(path, "repro.json", f"{DATA_FILES}|{CONTEXT_FILE}", advice)
    folder = next((each for each in (path, path / "repro") if (each / "repro.json").is_file()), None)
    if folder is None:
        raise BadInputError(f"{path} has no repro.json. Give a repro folder or repro.zip that bisect-ort wrote.")
    return contextlib.nullcontext(folder.absolute())


@contextlib.contextmanager
def stored_repro(path: Path) -> Iterator[Stored]:
    """Opens a repro folder or zip for the duration of the block."""
    with _opened(path) as folder:
        manifest = read_record(folder / "repro.json", Manifest, MANIFEST_VERSION)
        case = read_case(folder)
        if not case.runs and not required_inputs(case.model):  # an archive holds no empty folder
            case = case.with_runs([{}])
        declared = list(case.model.graph.output)
        outputs = (test_data.read_values(each, "output", declared) for each in test_data.data_sets_in(folder))
        expected: list[Feeds] = [{name: Feed.of(value) for name, value in run.items()} for run in outputs]
        if manifest.failure.kind == "mismatch" and not manifest.target.threads and not (expected and all(expected)):
            raise BadInputError(f"{path} records a wrong result, but lacks the expected outputs, output_N.pb.")
        yield Stored(manifest, case, expected if all(expected) else [])


def replay_options(manifest: Manifest, flags: Mapping[str, Any], listener: Listener) -> Options:
    """Returns the settings that a repro was recorded with, overridden by `flags`.

    Recorded paths are left out. One could make ORT load a library or write a file, so only the user may give it.
    """
    recorded = {name: getattr(manifest.target, name) for name in _RECORDED}
    limits = {
        "timeout": manifest.timeout,
        "memory_limit": manifest.memory_limit,
        "tries": min(manifest.tries, MAX_REPEATS),
        "threads": manifest.target.threads,
    }
    chain = ",".join(manifest.target.chain)
    options = options_from(recorded | limits | {"ep": chain, "reference": "none"})
    settings = {name: getattr(options, name) for name in SETTINGS}
    if first_provider_in(flags.get("ep") or chain).name != first_provider_in(chain).name:
        settings["provider_options"] = {}
    for table in ("provider_options", "session_config"):
        for key in [
            key for key, value in settings[table].items() if is_path(value) and key not in flags.get(table, {})
        ]:
            listener.notice(f"The recorded {key!r} names a path, so it is left out. Give it yourself if it is needed.")
            del settings[table][key]
    if manifest.target.custom_ops and not flags.get("custom_ops"):
        listener.notice("The repro was recorded with a custom-op library. If it needs one, give it with --custom-ops.")
    if manifest.target.ep_library and not flags.get("ep_library"):
        listener.notice("The repro was recorded with a plugin provider's library. Give it with --ep-library.")
    if manifest.needs_command and not flags.get("test"):
        listener.notice("The repro was recorded with --test. Without that, it runs from Python and may pass.")
    for name, value in flags.items():
        settings[name] = {**settings[name], **value} if isinstance(value, Mapping) else value
    return options_from(settings)


def require_a_runtime(manifest: Manifest, options: Options) -> None:
    """Refuses to replay a fault of a library or of a browser on the tool's own package, where it would seem fixed."""
    if manifest.runtime != PYTHON and not (options.runtime or options.test):
        raise BadInputError(
            f"The repro was recorded with {manifest.runtime_file!r} of ONNX Runtime {manifest.onnxruntime}, and the "
            "Python package may not have its fault. Say where to replay it with --runtime."
        )


def replay(stored: Stored, options: Options, listener: Listener) -> Replayed:
    """Runs a repro until it fails or its tries are used up, and compares the failure with the recorded one."""
    require_a_runtime(stored.manifest, options)
    with (
        tempfile.TemporaryDirectory(prefix="bisect-ort-", ignore_cleanup_errors=True) as scratch,
        contextlib.closing(runtimes_for(options, Path(scratch), listener)) as runtimes,
    ):
        runtimes.start()
        command = parse_command(options.test) if options.test else None
        launcher = Launcher(Path(scratch), min(options.memory_bytes or 2**62, default_memory_limit()))
        target, manifest = choose_target(options, runtimes, listener), stored.manifest
        backends = proven_backends(runtimes, launcher, target, command, listener)
        info = runtimes.target.info()
        where = "the --test command" if command else f"{target.provider} of ONNX Runtime {info.version}"
        where += f" ({info.file})" if info.file and not command else ""
        if options.threads > 1:
            target = replace(target, threads=options.threads, session_per_thread=manifest.target.session_per_thread)
            where += f", {target.threading}"
        trial = Trial(
            target,
            options.timeout_seconds or manifest.timeout,
            compare=bool(stored.expected),
            create_only=manifest.failure.stage == "create" and not stored.expected,  # its inputs may be unusable
            fresh=manifest.is_isolated or manifest.tries == 1,
        )
        harness = Harness(backends, Rules(timeout=trial.seconds), Journal(), listener)
        attempts = (_attempt(harness, stored, backends.runner, trial) for _ in range(options.tries or 1))
        if (failure := next(filter(None, attempts), None)) is None:
            return Replayed("fixed", where, used_provider=harness.placement.uses_provider(stored.case, target))
        recorded, seen = stored.manifest.signature, signature_in(stored.case, failure)
        if seen.code in counterparts_of(recorded.code):
            seen = replace(seen, code=recorded.code)
        is_same = recorded.matches(seen) or bool(target.threads and manifest.target.threads)  # a race fails in any way
        return Replayed("same" if is_same else "different", where, failure)


def _attempt(harness: Harness, stored: Stored, runner: Runner, trial: Trial) -> Failure | None:
    """Runs the repro once, and returns its failure, if any."""
    if left := stored.manifest.signature.left_operator:
        placing = replace(trial, must_take=left, create_only=True)
        if failure := harness.trials.observe(stored.case, placing).failure:
            return failure
    seen, outputs = runner.run(stored.case, trial)
    if seen.obstacle:
        raise RuntimeUnusableError(f"The repro could not be run: {seen.obstacle}")
    threshold, tolerance = _threshold_of(stored)
    if seen.failure or not outputs or threshold is None:
        return seen.failure
    differences = differences_between(stored.case, outputs, stored.expected, tolerance)
    if threshold.weighing:
        results = Results(outputs, stored.expected, differences)
        lowered = harness.trials.lowered_precision(trial.target, stored.case.folder)
        differences = harness.comparer.measure_allowances(stored.case, results, threshold.weighing, lowered)
    worst = replace(threshold, sort=stored.manifest.failure.sort).worst(differences) or threshold.worst(differences)
    return as_failure(worst) if worst else None


def _threshold_of(stored: Stored) -> tuple[Threshold | None, Tolerance | None]:
    """Returns how wrong the outputs must be to count, and the user's tolerance if one was recorded.

    A repro of an error has no recorded threshold. It gets the usual one, since it is not fixed if it now gives wrong
    numbers.
    """
    recorded = stored.manifest.threshold
    if recorded is None:
        return None if draws_random_numbers(stored.case) else Threshold(weighing="truth"), None
    if recorded.rtol is not None and recorded.atol is not None:
        return past_tolerance(), Tolerance(recorded.rtol, recorded.atol)
    return Threshold(None, recorded.relative, recorded.absolute), None
