"""Reads an answer, and takes out whatever could become code, a command or a path in the files that `open` writes."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from bisect_ort.commands.kit.records import ANSWER, ANSWER_FILE, ANSWER_VERSION, Answer
from bisect_ort.commands.replay import DATA_FILES
from bisect_ort.errors import BadInputError
from bisect_ort.facts.limits import FIX, NO_FIX
from bisect_ort.report.archives import unpacked
from bisect_ort.report.known_files import KNOWN_FAULTS
from bisect_ort.report.manifest import Manifest
from bisect_ort.report.privacy import is_path
from bisect_ort.report.records import read_record
from bisect_ort.report.schema import Report
from bisect_ort.runtime.kinds import LIBRARY, PYTHON
from bisect_ort.runtime.target import OPTIMIZATION_LEVELS, Target

MOST_RESULTS = 1000
_FILES = rf"{re.escape(KNOWN_FAULTS)}|cases/[0-9]{{1,9}}/(repro\.json|{DATA_FILES})"
_PUBLIC_REPORT = re.compile(r"https://github\.com/microsoft/onnxruntime/(issues|pull)/[0-9]+")
_SOME_LIBRARY = "library.dll"


@contextlib.contextmanager
def opened_answer(path: Path) -> Iterator[tuple[Answer, Path]]:
    """Gives the answer, and the temporary folder that holds its data."""
    advice = f"Give the {ANSWER_FILE} that a kit has written on the customer's machine, just as it is."
    if path.is_dir():
        raise BadInputError(f"{path} is a folder. {advice}")
    with unpacked(path, ANSWER, _FILES, advice) as folder:
        answer = read_record(folder / ANSWER, Answer, ANSWER_VERSION)
        if sum(1 + len(each.reports) for model in answer.models for each in model.results) > MOST_RESULTS:
            raise BadInputError(f"{path} has over {MOST_RESULTS:,} results, which is the limit.")
        yield answer, folder


def _require(condition: object, what: str) -> None:
    if not condition:
        raise BadInputError(f"it has {what} that no kit writes")


def _without_paths(settings: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in settings.items() if not is_path(value)}


def _safe_target(target: Target) -> Target:
    _require(target.optimization_level in OPTIMIZATION_LEVELS, "an optimization level")
    return replace(
        target,
        provider_options=_without_paths(target.provider_options),
        session_config=_without_paths(target.session_config),
        custom_ops=[_SOME_LIBRARY for _ in target.custom_ops],
        ep_library=target.ep_library and _SOME_LIBRARY,
        runtime=None,
    )


def safe_manifest(manifest: Manifest) -> Manifest:
    """Returns what a `repro.py` may be written from. A plugin's module would be imported by its name."""
    _require(manifest.runtime in (PYTHON, LIBRARY), "a kind of runtime")
    return replace(manifest, target=_safe_target(manifest.target), plugins={}, needs_command=False)


def safe_report(report: Report) -> Report:
    """Returns the report without what a kit does not make, and without advice on files that are at the customer's."""
    _require(report.environment.runtime in (PYTHON, LIBRARY), "a kind of runtime")
    _require(re.fullmatch(r"[\w.+-]{1,40}", report.tool_version, re.ASCII), "a version")
    known, workaround, no_fix = report.known_fault, report.workaround, report.no_fix
    if known and not _PUBLIC_REPORT.fullmatch(known.report or ""):
        known = replace(known, report=None)
    if workaround:
        _require(workaround.optimization_level in (None, *OPTIMIZATION_LEVELS), "an optimization level")
        options, config = _without_paths(workaround.provider_options), _without_paths(workaround.session_config)
        workaround = replace(workaround, provider_options=options, session_config=config)
    if no_fix:
        no_fix = replace(
            no_fix, is_partly_fixed=False, reason=FIX.text if no_fix.reason == NO_FIX.reason else no_fix.reason
        )
    return replace(
        report,
        target=_safe_target(report.target),
        environment=replace(report.environment, plugins={}, browser=""),
        known_fault=known,
        workaround=workaround,
        no_fix=no_fix,
        fix=report.fix and replace(report.fix, restoration=None),
        unfinished=[replace(each, is_at_a_limit=False) for each in report.unfinished],
        test_command=None,
        suggested_fix=None,
        conversion=None,
        split=None,
        unconfirmed_nodes=[],
        faults=[],
        targets=[],
    )
