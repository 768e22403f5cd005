"""Records what a run is looking for, so that `--resume` goes on with that even if a flag is left out.

A setting that changes verdicts is part of the journal's identity, and another value is refused. An aim may be added on
resuming, and is never dropped.
"""

import contextlib
import json
from dataclasses import replace
from pathlib import Path

from bisect_ort.settings.options import Options
from bisect_ort.trials.journal import Journal, intact_records

_NO_FALLBACK, _TEST_DATA = "aim: no CPU fallback", "aim: test data, with onnx.reference"


def enter_aims(journal: Journal, options: Options, *, has_test_data: bool) -> None:
    """Writes this run's aims into the journal."""
    aims = {_NO_FALLBACK: options.no_cpu_fallback, _TEST_DATA: has_test_data and options.reference == "onnx"}
    for key, is_wanted in aims.items():
        if is_wanted and not journal.get(key):
            journal.put(key, True)


def with_aims_of(options: Options, journal: Path, report: Path) -> Options:
    """Adds an earlier run's aims to the options. An older journal has none, so a fallback in the report counts too."""
    keys: set[str] = set()
    with contextlib.suppress(OSError):
        keys = {str(record.get("key")) for record in intact_records(journal.read_bytes())}
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        keys |= {_NO_FALLBACK} if json.loads(report.read_bytes())["failure"]["kind"] == "fallback" else set()
    if _NO_FALLBACK in keys:
        options = replace(options, no_cpu_fallback=True)
    return replace(options, reference="onnx") if _TEST_DATA in keys and options.has_default_reference else options
