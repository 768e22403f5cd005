"""A new kind of runtime is one worker and one row, and it need not be able to do everything."""

import json
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import build_samples
from bisect_ort import BadInputError, RuntimeUnusableError
from bisect_ort.runtime import kinds
from helpers import ROOT, bad_gather, healthy, on_release, reduce, report_in, run_attachment


@pytest.fixture
def small_runtime(monkeypatch):
    """Adds the row, and gives a function that makes a runtime of that kind from the fields of its greeting."""
    row = kinds.Kind(
        locate=lambda path: str(Path(path).absolute()) if path.endswith(".small") else None,
        command=lambda runtime, to: [sys.executable, str(ROOT / "tests/doubles/small_worker.py"), to, runtime.path],
        advice="",
    )
    monkeypatch.setitem(kinds.KINDS, "small", row)

    def make(**greeting):
        Path("private-place.small").write_text(json.dumps(greeting))
        return "private-place.small"

    return make


def jobs_of(runtime):
    return [json.loads(line) for line in Path(f"{runtime}.jobs").read_text().splitlines()]


@pytest.mark.slow
def test_a_worker_with_no_capability_gets_an_error_reduced(small_runtime):
    runtime = small_runtime()
    result = reduce(bad_gather(2), python=runtime, inputs={"input": np.full(4, 9, np.float32)})
    assert (result.status, result.faults[0].operators) == ("reduced", ["Gather"])
    assert run_attachment()[0] == 1
    jobs = jobs_of(runtime)
    assert not any(job["outputs"] or job["log"] or job["profile"] for job in jobs)
    assert all(job["target"] == jobs[0]["target"] for job in jobs)  # the reference ran elsewhere


@on_release("1.32.0")
@pytest.mark.slow
def test_a_worker_that_returns_outputs_gets_a_wrong_result_reduced_and_fixed(small_runtime):
    runtime = small_runtime(capabilities={"outputs": True, "of a later release": True})
    result = reduce(build_samples.wrong_matvec(2), python=runtime, fix=True)
    assert (result.faults[0].operators, bool(result.fixed)) == (["Transpose", "MatMul"], True)
    jobs = jobs_of(runtime)
    assert all(job["target"] == jobs[0]["target"] and not job["log"] for job in jobs)
    assert report_in()["workaround"] is None
    assert "runtime" not in report_in()["target"]
    with zipfile.ZipFile("out/repro.zip") as archive:
        shared = [archive.read(name) for name in archive.namelist()]
    shared += [Path("out", name).read_bytes() for name in ("report.json", "report.html", "issue.md")]
    assert not any(b"private-place" in content for content in shared)


def test_a_pass_says_that_the_outputs_were_not_compared(small_runtime):
    assert "this runtime returns none" in reduce(healthy(), python=small_runtime(), tries=1).summary


@pytest.mark.parametrize(
    ("settings", "said"),
    [({"optimization_level": "basic"}, "takes no session settings"), ({"split": True}, "--split cannot be used")],
)
def test_what_the_worker_cannot_do_is_refused(small_runtime, settings, said):
    with pytest.raises(BadInputError, match=said):
        reduce(healthy(), python=small_runtime(), **settings)


@pytest.mark.parametrize(
    ("greeting", "said"),
    [({"protocol": 2}, "speaks protocol version 2, and this bisect-ort needs 1"), ({"providers": 3}, "bad greeting")],
)
def test_a_worker_that_does_not_follow_the_protocol_is_refused(small_runtime, greeting, said):
    with pytest.raises(RuntimeUnusableError, match=said):
        reduce(healthy(), python=small_runtime(**greeting))
