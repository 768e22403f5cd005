"""`bisect-ort replay`: does a stored repro still fail?"""

import contextlib
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from bisect_ort.ci.archive import opened_repro
from bisect_ort.ci.records import read_record
from bisect_ort.errors import BadInputError, RuntimeUnusableError
from bisect_ort.findings import Failure
from bisect_ort.graph import test_data
from bisect_ort.graph.case import Case, Feed, Feeds
from bisect_ort.graph.generate import required_inputs
from bisect_ort.graph.index import Index
from bisect_ort.graph.weights import inlined
from bisect_ort.option_values import options_from
from bisect_ort.options import MAX_REPEATS, Options
from bisect_ort.oracle.bench import Bench
from bisect_ort.oracle.codes import are_counterparts
from bisect_ort.oracle.compare import GROSS_FLOOR, Bar, Tolerance, describe, precision_of
from bisect_ort.oracle.journal import Journal
from bisect_ort.oracle.lab import Lab
from bisect_ort.oracle.oracle import signature_in
from bisect_ort.progress import Listener
from bisect_ort.reduction.recorder import random_nodes
from bisect_ort.report.manifest import MANIFEST_VERSION, Manifest
from bisect_ort.report.privacy import is_path
from bisect_ort.report.repro_folder import read_case
from bisect_ort.runtime.command import parse_command
from bisect_ort.runtime.runtimes import Runtimes
from bisect_ort.runtime.sandbox import default_memory_limit
from bisect_ort.runtime.target import short_name
from bisect_ort.stages.reproduce import uses_provider

_RECORDED = ("provider_options", "session_config", "optimization_level", "disabled_optimizers", "free_dimensions")


@dataclass(frozen=True)
class Stored:
    manifest: Manifest
    case: Case
    expected: list[Feeds]


@dataclass(frozen=True)
class Replayed:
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


@contextlib.contextmanager
def stored_repro(path: Path) -> Iterator[Stored]:
    with opened_repro(path) as folder:
        manifest = read_record(folder / "repro.json", Manifest, MANIFEST_VERSION)
        if not isinstance(manifest.target.get("provider"), str):
            raise BadInputError(f"The repro.json of {path} is damaged: it names no provider.")
        case = read_case(folder)
        if not case.runs and not required_inputs(case.model):  # an archive holds no empty folder
            case = case.with_runs([{}])
        declared = list(case.model.graph.output)
        outputs = (test_data.read_values(each, "output", declared) for each in test_data.data_sets_in(folder))
        expected: list[Feeds] = [{name: Feed.of(value) for name, value in run.items()} for run in outputs]
        if manifest.failure.kind == "mismatch" and not (expected and all(expected)):
            raise BadInputError(f"{path} records a wrong result, but lacks the expected outputs, output_N.pb.")
        yield Stored(manifest, case, expected if all(expected) else [])


def replay_options(manifest: Manifest, flags: Mapping[str, Any], listener: Listener) -> Options:
    """A recorded path could make ORT load a library or write a file, so only the user can give one."""
    recorded = {name: manifest.target.get(name) for name in _RECORDED}
    limits = {
        "timeout": manifest.timeout,
        "memory_limit": manifest.memory_limit,
        "tries": min(manifest.tries, MAX_REPEATS),
    }
    settings = vars(options_from(recorded | limits | {"ep": manifest.target["provider"], "reference": "none"})).copy()
    if short_name(flags.get("ep") or settings["ep"]) != short_name(settings["ep"]):
        settings["provider_options"] = {}
    for table in ("provider_options", "session_config"):
        for key in [
            key for key, value in settings[table].items() if is_path(value) and key not in flags.get(table, {})
        ]:
            listener.notice(f"The recorded {key!r} names a path, so it is left out. Give it yourself if it is needed.")
            del settings[table][key]
    if manifest.target.get("custom_ops") and not flags.get("custom_ops"):
        listener.notice("The repro was recorded with a custom-op library. If it needs one, give it with --custom-ops.")
    if manifest.needs_command and not flags.get("test"):
        listener.notice("The repro was recorded with --test. Without that, it runs from Python and may pass.")
    for name, value in flags.items():
        settings[name] = {**settings[name], **value} if isinstance(value, Mapping) else value
    return options_from(settings)


def replay(stored: Stored, options: Options, listener: Listener) -> Replayed:
    with (
        tempfile.TemporaryDirectory(prefix="bisect-ort-", ignore_cleanup_errors=True) as scratch,
        contextlib.closing(Runtimes(options, Path(scratch))) as runtimes,
    ):
        runtimes.start()
        command = parse_command(options.test) if options.test else None
        bench = Bench(runtimes, min(options.memory_bytes or 2**62, default_memory_limit()), listener, command)
        target = runtimes.choose_target()
        bench.prove(target)
        lab = Lab(bench, target, Journal(), listener, time.monotonic())
        lab.seconds = options.timeout_seconds or stored.manifest.timeout
        where = (
            "the --test command" if command else f"{target.provider} of ONNX Runtime {runtimes.target.info().version}"
        )
        attempts = (_attempt(stored, lab) for _ in range(options.tries or 1))
        if (failure := next(filter(None, attempts), None)) is None:
            return Replayed("fixed", where, used_provider=uses_provider(lab, stored.case, target))
        recorded, seen = stored.manifest.signature, signature_in(stored.case, failure)
        if are_counterparts(recorded.code, seen.code):
            seen = replace(seen, code=recorded.code)
        return Replayed("same" if recorded.matches(seen) else "different", where, failure)


def _attempt(stored: Stored, lab: Lab) -> Failure | None:
    case, manifest, threshold = stored.case, stored.manifest, stored.manifest.threshold
    if lab.bench.command:  # it gets a copy, beside the test data
        case = replace(case, model=inlined(case.model, case.folder), folder=lab.bench.folder, file=None)
    elif manifest.failure.stage == "create" and not stored.expected:  # its inputs were never known to be usable
        case = case.with_runs([])
    fresh = manifest.is_isolated or manifest.tries == 1
    ran = lab.bench.on_target(case, lab.target, lab.seconds, fresh=fresh, keep=bool(stored.expected))
    if ran.obstacle:
        raise RuntimeUnusableError(f"The repro could not be run: {ran.obstacle}")
    if ran.failure or not ran.outputs:
        return ran.failure
    precision = precision_of(case.model)
    if threshold and threshold.rtol is not None and threshold.atol is not None:
        lab.tolerance, bar = Tolerance(threshold.rtol, threshold.atol), Bar(needs_broken_tolerance=True)
    elif threshold:
        bar = Bar(None, threshold.relative, threshold.absolute)
    elif precision.drifts or random_nodes(Index(case.model.graph)):
        return None
    else:
        bar = Bar(None, precision.gross, GROSS_FLOOR)
    differences = lab.differences(case, ran.outputs, stored.expected)
    worst = replace(bar, sort=manifest.failure.sort).worst(differences) or bar.worst(differences)
    return Failure("mismatch", "run", describe(worst), sort=worst.sort) if worst else None
