"""In a normal run, a known fault is only a hint."""

from dataclasses import replace
from pathlib import Path

import pytest

import in_memory
from bisect_ort.failure.failure import Failure
from bisect_ort.trials.runner import Observation
from cataloguing import form, known
from helpers import page_text, report_in
from in_memory import MemoryRunner, chain, run_in_memory

LONG = chain(*["Neg", "Sin"] * 70, "Cosh", "Neg", "Cosh", *["Tanh"] * 5)
COSH = known(
    "cosh", form("Cosh"), report="https://example.com/7", export_advice="Export it otherwise.", passes_on=["2.0"]
)


@pytest.fixture
def run_knowing(monkeypatch):
    def run(*faults, model=LONG, failing="Cosh", **settings):
        def behave(case, trial):
            fails = set(failing.split()) & set(case.operators)
            return Observation(Failure("error", "create", "no luck")) if fails else None

        monkeypatch.setattr(in_memory, "subject_of", lambda case: replace(plain(case), known_faults=faults))
        result = run_in_memory(model, MemoryRunner(behave), **settings)
        return result, report_in()["phases"]["search"]["trials"]

    plain = in_memory.subject_of
    return run


def test_a_known_fault_is_located_without_a_search_and_its_notes_are_shown(run_knowing):
    _, trials_unaided = run_knowing()
    assert report_in()["known_fault"] is None
    result, trials = run_knowing(COSH)
    assert trials == 1 < trials_unaided
    assert result.faults[0].operators == ["Cosh"]
    assert not report_in()["repro"]["is_tied"]
    for text in (result.summary, Path("out/issue.md").read_text("utf-8"), page_text()):
        assert all(
            each in " ".join(text.split()) for each in ("https://example.com/7", "fixed in 2.0", "Export it otherwise")
        )


@pytest.mark.parametrize(("above", "is_tied"), [("Sin", True), ("Sinh", False)])
def test_a_small_model_is_cut_to_see_whether_it_starts_to_fail_at_the_known_fault(run_knowing, above, is_tied):
    result, trials = run_knowing(COSH, model=chain("Neg", above, "Neg", "Cosh", "Tanh"), failing="Cosh Sinh")
    assert trials <= 3
    assert (result.faults[0].operators, report_in()["repro"]["is_tied"]) == (["Cosh"], is_tied)


@pytest.mark.parametrize(
    ("address", "needs_an_issue"),
    [("https://github.com/microsoft/onnxruntime/issues/7", False), ("https://example.com/7", True)],
)
def test_only_a_report_to_onnx_runtime_spares_a_new_issue(run_knowing, address, needs_an_issue):
    result, _ = run_knowing(known("cosh", form("Cosh"), report=address))
    assert ("To ONNX Runtime" in result.summary) == needs_an_issue
    assert ("no new issue" in Path("out/issue.md").read_text("utf-8")) != needs_an_issue


def test_a_match_that_passes_its_trial_is_no_fault(run_knowing):
    result, _ = run_knowing(COSH, failing="Tanh")
    assert result.faults[0].operators == ["Tanh"]
    assert report_in()["known_fault"] is None
    assert "example.com" not in result.summary


@pytest.mark.parametrize(("cures", "is_diagnosed_first"), [(["clip_before_saturating"], False), ([], True)])
def test_a_known_cure_is_tried_before_any_diagnosis(run_knowing, caplog, cures, is_diagnosed_first):
    caplog.set_level("INFO", "bisect_ort")
    result, _ = run_knowing(
        known("tanh", form("Tanh", cures=cures)), model=chain("Neg", "Tanh"), failing="Tanh", fix=True
    )
    assert ("The repair takes the blame" in caplog.text) == is_diagnosed_first
    assert result.faults[0].cause
