import contextlib
import json
from pathlib import Path

import pytest

from bisect_ort.settings.options import Options
from bisect_ort.trials.aims import enter_aims, with_aims_of
from bisect_ort.trials.journal import Journal

JOURNAL, REPORT = Path("journal.jsonl"), Path("report.json")


@pytest.mark.parametrize(
    ("earlier", "has_test_data", "resumed"),
    [
        ({}, True, {}),
        ({"no_cpu_fallback": True}, False, {"no_cpu_fallback": True}),
        ({"reference": "onnx"}, True, {"reference": "onnx"}),
        ({"reference": "onnx"}, False, {}),  # the user chose that, so the journal refuses another by name
    ],
)
def test_a_resumed_run_keeps_the_aims_of_the_earlier_one(earlier, has_test_data, resumed):
    with contextlib.closing(Journal(JOURNAL)) as journal:
        enter_aims(journal, Options(**earlier), has_test_data=has_test_data)
    assert with_aims_of(Options(), JOURNAL, REPORT) == Options(**resumed)


@pytest.mark.parametrize("failure", [None, {"kind": "error"}, {"kind": "fallback"}])
def test_a_journal_without_aims_goes_by_the_report(failure):
    REPORT.write_text(json.dumps({"failure": failure}))
    assert with_aims_of(Options(), JOURNAL, REPORT).no_cpu_fallback == (failure == {"kind": "fallback"})
