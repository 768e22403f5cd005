"""What `--anonymize` takes out of texts and settings."""

import contextlib
import getpass
import re
import socket
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from bisect_ort.facts.diagnosis import Diagnosis
from bisect_ort.facts.measurements import Mismatch
from bisect_ort.graph.flatten import Place
from bisect_ort.report.schema import Report
from bisect_ort.runtime.target import Target, describe_setting

# A Windows folder may hold spaces. A POSIX one with spaces is caught as one of the known folders.
WINDOWS_FOLDERS = re.compile(r"""(?:[A-Za-z]:|\\)[\\/](?:[^\\/:*?"<>|()\n]+[\\/]+)*""")
_FOLDERS = re.compile(rf"""{WINDOWS_FOLDERS.pattern}|(?<![\w/)])/(?:[^\s/'"]+/)+""")


def scrubbed(text: str) -> str:
    """Returns the text without the folders of its paths, and without the names of the user and the machine."""
    with contextlib.suppress(OSError, RuntimeError):
        for folder in sorted({str(Path.cwd()), str(Path.home())} - {"/"}, key=len, reverse=True):
            text = text.replace(folder, "C:\\folder" if "\\" in folder else "/folder")
    return without_user_and_host(_FOLDERS.sub("", text))


def without_user_and_host(text: str) -> str:
    with contextlib.suppress(OSError, KeyError, ImportError):
        text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(getpass.getuser())}(?![A-Za-z0-9])", "user", text, flags=re.I)
    text = re.sub(r"(?i)\b(host ?name\s*[=:]\s*)[^\s;,]+", r"\1host", text)
    for name in (socket.gethostname(), socket.gethostname().partition(".")[0]):
        text = re.sub(rf"(?<![\w.-]){re.escape(name)}(?![\w-])", "host", text, flags=re.I) if name else text
    return text


def is_path(value: str) -> bool:
    return "/" in value or "\\" in value


def _without_path(value: str) -> str:
    """Reduces a path to its suffix, since even a file's own name may be telling, and scrubs any other value."""
    return f"file{PureWindowsPath(value).suffix}" if is_path(value) else scrubbed(value)


def scrubbed_target(target: Target) -> Target:
    """Returns the settings without their paths, and without the names of free dimensions."""
    return replace(
        target,
        ep_library=target.ep_library and _without_path(target.ep_library),
        provider_options={key: _without_path(value) for key, value in target.provider_options.items()},
        session_config={key: _without_path(value) for key, value in target.session_config.items()},
        custom_ops=[_without_path(library) for library in target.custom_ops],
        free_dimensions={},
    )


def _without_dimension_names(diagnosis: Diagnosis, dimensions: Iterable[str]) -> Diagnosis:
    def hide(text: str) -> str:
        for name in sorted(dimensions, key=len, reverse=True):
            text = text.replace(describe_setting("free_dimensions", name), describe_setting("free_dimensions", ""))
        return text

    experiments = [replace(experiment, change=hide(experiment.change)) for experiment in diagnosis.experiments]
    return replace(diagnosis, sentence=hide(diagnosis.sentence), experiments=experiments)


def _of_the_repro_alone(mismatch: Mismatch) -> Mismatch:
    side = mismatch.onnx_reference_sides_with
    return Mismatch(mismatch.worst, is_drift=mismatch.is_drift, onnx_reference_sides_with=side, pairs=mismatch.pairs)


def publishable(report: Report) -> Report:
    """Returns the report without what it says about the user's own model, if the repro is anonymized."""
    if not (repro := report.repro) or not repro.is_anonymized:
        return report
    inputs = [replace(each, producer=None) for each in repro.inputs]
    workaround = None if report.workaround and report.workaround.cpu_nodes else report.workaround
    if workaround and workaround.free_dimensions:
        sizes = {f"dimension_{number}": size for number, size in enumerate(workaround.free_dimensions.values())}
        workaround = replace(workaround, free_dimensions=sizes)
    if workaround:
        removed = [[name, "" if name == "free_dimensions" else entry] for name, entry in workaround.removed_settings]
        workaround = replace(workaround, removed_settings=removed)
    return replace(
        report,
        diagnosis=report.diagnosis and _without_dimension_names(report.diagnosis, report.target.free_dimensions),
        model="",
        target=scrubbed_target(report.target),
        test_command=report.test_command and [_without_path(word) for word in report.test_command],
        original_failure=None,
        mismatch=report.mismatch and _of_the_repro_alone(report.mismatch),
        repro=replace(repro, inputs=inputs),
        places=[Place("", "", "")] * len(report.places),
        workaround=workaround,
        split=None,
        conversion=None,
        fix=None,
        no_fix=None,
        suggested_fix=report.suggested_fix and replace(report.suggested_fix, command=None),
        unconfirmed_nodes=[],
        not_compared=None,
        failing_inputs=None,
    )
