from pathlib import Path

import numpy as np
import onnx

from bisect_ort.reduction.confirm import confirm
from helpers import repro_inputs
from in_memory import (
    EIGHT_NODES,
    MemoryReference,
    MemoryRunner,
    chain,
    error,
    failing_on,
    first_fault,
    locate,
    run_in_memory,
    taking,
)


def test_an_expected_output_that_a_new_process_does_not_give_again_is_not_published():
    def leftover_memory_for_ones(case):
        is_plain = any(np.array_equal(feed.load(), np.ones(4)) for feed in case.runs[0].values())
        return {"Cosh": np.zeros_like} if is_plain else {}

    reference = MemoryReference(in_new_process=leftover_memory_for_ones)
    result = run_in_memory(chain("Neg", "Cosh"), MemoryRunner(wrong={"Cosh": np.sinh}), reference=reference)
    assert result.faults[0].operators == ["Cosh"]
    assert repro_inputs()["v1"].tolist() != [1, 1, 1, 1]


def test_a_case_that_fails_only_in_a_used_process_is_kept_and_the_search_does_not_start_over():
    def behave(case, trial):
        needed = {"Cosh", "Atan"} if trial.fresh else {"Cosh"}
        return error() if needed <= set(case.operators) else None

    runner = MemoryRunner(behave)
    result = run_in_memory(chain(*["Sin"] * 5, "Atan", "Cosh", *["Sin"] * 200), runner, diagnose=False)
    assert result.faults[0].operators == ["Atan", "Cosh"]
    assert [node.op_type for node in onnx.load("out/unconfirmed/model.onnx").graph.node] == ["Cosh"]
    assert "in unconfirmed/, failed during the search but not in a new process: Cosh '/net/Cosh_6'" in result.summary
    first_confirmation = next(number for number, (case, _) in enumerate(runner.asked) if case.file)
    assert max(case.node_count for case, _ in runner.asked[first_confirmation:]) < 20


def test_a_failure_that_never_shows_in_a_new_process_is_unconfirmed():
    def behave(case, trial):
        is_written_repro = case.file is not None
        return error() if "Cosh" in case.operators and not is_written_repro else None

    result = run_in_memory(EIGHT_NODES, MemoryRunner(behave))
    assert (result.status, result.failed, result.faults) == ("unconfirmed", True, [])
    assert Path("out/best-so-far/model.onnx").exists()
    assert not Path("out/repro.zip").exists()


def test_a_slow_slice_is_not_reported_as_the_hang():
    def behave(case, trial):
        return taking(1e9 if "Atan" in case.operators else 30 if "Sin" in case.operators else 0, trial)

    result = run_in_memory(EIGHT_NODES, MemoryRunner(behave), diagnose=False)
    assert (result.faults[0].kind, result.faults[0].operators) == ("hang", ["Atan"])


def test_the_written_files_are_run_in_a_new_process_even_past_a_limit():
    harness, fault = first_fault(EIGHT_NODES, runner := MemoryRunner(failing_on("Cosh")), max_trials=1)
    _, repro = confirm(harness, fault.stopped())
    case, trial = runner.asked[-1]
    assert case.file == repro.folder / "model.onnx"
    assert trial.fresh


def test_an_anonymized_repro_leaves_the_faults_own_names_alone():
    harness, fault = first_fault(EIGHT_NODES, MemoryRunner(failing_on("Cosh")), anonymize=True)
    fault, repro = confirm(harness, locate(harness, fault))
    assert repro.case.model.graph.node[0].output == ["tensor_1"]
    assert fault.best.model.graph.node[0].output == ["v4"]
