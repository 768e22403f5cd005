"""`--fix`'s search, against a runner in memory."""

import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

from bisect_ort.diagnose.diagnose import diagnose_for_a_fix
from bisect_ort.facts.fix import Proof
from bisect_ort.progress import Listener
from bisect_ort.remedy import repair_search as repairs
from bisect_ort.remedy.fix import proving
from bisect_ort.remedy.fix.by_rewriting import Rewriting
from bisect_ort.remedy.fix.drafts import Stuck
from bisect_ort.remedy.fix.search import FixSearch
from bisect_ort.remedy.fix.start import first_draft
from bisect_ort.rewrites import mends
from bisect_ort.runtime.providers import CPU
from bisect_ort.runtime.target import Target
from bisect_ort.trials.journal import Journal
from bisect_ort.trials.runner import Observation
from build_samples import parse
from helpers import (
    page_text,
    report_in,
)
from in_memory import OPERATORS, MemoryRunner, case_of, chain, error, first_fault, locate, run_in_memory

FIXED = "out/fixed/model.onnx"


def fused(case):
    """Whether a Cosh reads a Tanh, as a pattern that an optimizer gets wrong."""
    tanhs = {node.output[0] for node in case.model.graph.node if node.op_type == "Tanh"}
    return any(node.op_type == "Cosh" and node.input[0] in tanhs for node in case.model.graph.node)


def failing_when(is_faulty):
    def behave(case, trial):
        return error() if trial.target.optimization_level != "disable" and is_faulty(case) else None

    return MemoryRunner(behave)


def test_a_rewrite_that_helps_only_the_repro_is_taken_back_and_named():
    def is_faulty(case):
        return fused(case) or (case.node_count > 4 and "Max" in case.operators)

    result = run_in_memory(chain("Neg", "Abs", "Sin", "Tanh", "Cosh"), failing_when(is_faulty), fix=True)
    assert result.fixed is None
    assert not Path("out/fixed").exists()
    assert len(result.faults) == 1
    no_fix = report_in()["no_fix"]
    assert "Tanh and Cosh" in no_fix["reason"]
    assert no_fix["changes"] == []
    assert any(each["change"] == "barrier_after" and "whole model" in each["result"] for each in no_fix["tried"])


@pytest.mark.parametrize(("seconds", "is_timed_apart"), [(0.01, True), (2, False)])
def test_a_slow_fixed_model_is_timed_by_the_runs_that_verified_it(seconds, is_timed_apart):
    def behave(case, trial):
        is_faulty = fused(case) and trial.target.optimization_level != "disable"
        each = [seconds] * len(case.runs)
        return error() if is_faulty else Observation(seconds=sum(each), fastest_run=seconds, run_seconds=each)

    runner = MemoryRunner(behave)
    assert run_in_memory(chain("Neg", "Tanh", "Cosh"), runner, fix=True).fixed
    assert report_in()["fix"]["time"]["fixed_seconds"] == seconds
    whole = [(case, trial) for case, trial in runner.asked if {"Neg", "Max"} <= set(case.operators)]
    assert any(len(case.runs) == 3 and not trial.compare for case, trial in whole) == is_timed_apart


def test_a_fixed_model_that_drifts_is_run_once_on_each_further_set_of_inputs():
    model = parse("g (float[N] X) => (float[N] Y) { a = Tanh(X)  b = Cosh(a)  Y = Sin(b) }")
    runner = failing_when(fused)
    runner.wrong = {"Sin": lambda values: np.sin(values) + np.float32(4e-4)}
    assert run_in_memory(model, runner, fix=True).fixed
    assert report_in()["fix"]["verification"]["agreement"] == "drift"
    at_other_sizes = [
        case.runs[0]["X"].digest
        for case, _ in runner.asked
        if "Max" in case.operators and [run["X"].shape != (4,) for run in case.runs if "X" in run] == [True]
    ]
    assert 0 < len(at_other_sizes) == len(set(at_other_sizes))


def test_a_rewrite_that_changes_the_result_is_refused(monkeypatch):
    monkeypatch.setitem(OPERATORS, "Max", lambda *arrays: arrays[0] + 1)
    assert run_in_memory(chain("Neg", "Tanh", "Cosh"), failing_when(fused), fix=True).fixed is None
    results = [each["result"] for each in report_in()["no_fix"]["tried"] if each["change"] == "barrier_after"]
    assert re.search("Tanh .* gives .* in place of .* on the model's own values", " ".join(results))


def test_a_second_fault_without_a_fix_leaves_no_model():
    runner = MemoryRunner(
        lambda case, trial: error() if fused(case) else error("bad angle") if "Atan" in case.operators else None
    )
    result = run_in_memory(chain("Tanh", "Cosh", "Neg", "Atan"), runner, fix=True)
    assert [fault.operators for fault in result.faults] == [["Tanh", "Cosh"], ["Atan"]]
    assert result.fixed is None
    no_fix = report_in()["no_fix"]
    assert "fault 2" in no_fix["reason"]
    assert [each["fault"] for each in no_fix["changes"]] == [1]


def test_fifty_places_take_few_more_trials_than_one():
    def trials_with(places):
        result = run_in_memory(chain(*["Tanh", "Cosh", "Sin"] * places), failing_when(fused), fix=True)
        assert len(report_in()["fix"]["changes"][0]["nodes"]) == places
        return result.trials

    assert trials_with(50) < trials_with(1) + 20


@pytest.mark.parametrize("limit", [6, 10, 14])
def test_a_limit_leaves_nothing_unverified_and_a_resumed_run_finishes(limit):
    model, journal = chain("Neg", "Tanh", "Cosh"), Journal()
    assert run_in_memory(model, failing_when(fused), journal, fix=True, max_trials=limit).fixed is None
    assert not Path("out/fixed").exists()
    assert "limit" in report_in()["no_fix"]["reason"]
    assert run_in_memory(model, failing_when(fused), journal, fix=True).fixed


def test_a_fix_for_the_shapes_seen_is_offered_and_never_the_default():
    def is_faulty(case):
        is_dynamic = any(
            not size.HasField("dim_value") for size in case.model.graph.input[0].type.tensor_type.shape.dim
        )
        return is_dynamic and "Atan" in case.operators

    model = parse("g (float[N] x) => (float[N] z) { y = Atan(x)\n z = Neg(y) }")
    assert run_in_memory(model, failing_when(is_faulty), fix=True).fixed is None
    assert report_in()["suggested_fix"]["is_for_shapes"]
    result = run_in_memory(model, failing_when(is_faulty), fix_for_shapes=True)
    assert "takes only these shapes: x [4]" in result.summary
    assert onnx.load(FIXED).graph.input[0].type.tensor_type.shape.dim[0].dim_value == 4


def test_the_check_of_the_whole_model_is_not_switched_off_by_a_float16_value(monkeypatch):
    monkeypatch.setitem(OPERATORS, "Max", lambda *arrays: arrays[0] + 1)
    for module in (proving, repairs):
        monkeypatch.setattr(module, "prove", lambda *arguments: Proof(1, 1, ["nothing"], 0))
    model = chain("Neg", "Tanh", "Cosh")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float16([1]), "unread"))
    assert run_in_memory(model, failing_when(fused), fix=True).fixed is None
    assert any("no longer computes the same" in each["result"] for each in report_in()["no_fix"]["tried"])


class Phases(Listener):
    """Notes for each phase whether the fixed model had been written when it began."""

    def __init__(self):
        self.begun = []

    def phase(self, name):
        self.begun.append((name, Path(FIXED).exists()))


def test_the_fixed_model_is_written_before_any_tensor_is_shrunk():
    run_in_memory(chain("Neg", "Tanh", "Cosh"), failing_when(fused), fix=True, listener=(phases := Phases()))
    assert {is_written for name, is_written in phases.begun if name in ("simplify", "confirm", "workaround")} == {True}


def test_a_limit_that_ends_the_polishing_leaves_the_fix_and_a_repro():
    model = chain("Neg", "Tanh", "Cosh")
    limit = run_in_memory(model, failing_when(fused), fix=True).trials - 8
    result = run_in_memory(model, failing_when(fused), fix=True, max_trials=limit)
    assert result.fixed.exists()
    assert result.faults[0].operators == ["Tanh", "Cosh"]


def test_an_interrupt_of_the_polishing_leaves_the_fix_and_a_report_of_it():
    def behave(case, trial):
        if Path(FIXED).exists():
            raise KeyboardInterrupt
        return error() if fused(case) else None

    with pytest.raises(KeyboardInterrupt):
        run_in_memory(chain("Neg", "Tanh", "Cosh"), MemoryRunner(behave), fix=True)
    assert Path(FIXED).exists()
    assert report_in()["fix"]["changes"][0]["rewrite"].startswith("barrier")


def test_the_page_says_what_ran_on_the_target():
    assert run_in_memory(chain("Neg", "Tanh", "Cosh"), failing_when(fused), fix=True).fixed
    ran = report_in()["fix"]["changes"][0]["proof"]["on_target"]
    assert ran["probes"] == ran["compared"] > 1
    assert f"ran apart from the model on {ran['probes']} sets" in page_text()


def fix_for_two_targets(is_faulty_on_the_second):
    """The first target gets a Cosh after a Tanh wrong, and the fixed model must pass on a second one too."""

    def behave(case, trial):
        is_faulty = is_faulty_on_the_second if trial.target.provider == "SecondExecutionProvider" else fused
        return error() if trial.target.optimization_level != "disable" and is_faulty(case) else None

    harness, fault = first_fault(chain("Neg", "Tanh", "Cosh", "Atan", "Sin"), MemoryRunner(behave))
    diagnosed, start = diagnose_for_a_fix(harness, locate(harness, fault)), first_draft(fault)
    second = replace(start.goals[0], target=Target("SecondExecutionProvider"))
    search = FixSearch(harness, fault.subject, [diagnosed])
    return search.run(Rewriting(harness, replace(start, goals=(*start.goals, second)), diagnosed, 1))


def test_a_change_that_breaks_a_second_goal_is_not_the_fix():
    assert "Max" in fix_for_two_targets(lambda case: False).draft.case.operators
    outcome = fix_for_two_targets(lambda case: "Max" in case.operators)
    assert isinstance(outcome, Stuck) or "Max" not in outcome.draft.case.operators


def test_a_fault_that_only_a_second_goal_has_is_repaired_in_the_same_model():
    def reads_atan(case):
        atans = {node.output[0] for node in case.model.graph.node if node.op_type == "Atan"}
        return any(node.op_type == "Sin" and node.input[0] in atans for node in case.model.graph.node)

    fixed = fix_for_two_targets(reads_atan)
    assert not fused(fixed.draft.case)
    assert not reads_atan(fixed.draft.case)
    assert [each.fault.subject.target.provider for each in fixed.draft.further_faults] == ["SecondExecutionProvider"]


def with_a_cpu_that_fails_on(is_faulty):
    def behave(case, trial):
        has_fault = is_faulty if trial.target.provider == CPU else fused
        return error() if trial.target.optimization_level != "disable" and has_fault(case) else None

    run_in_memory(chain("Neg", "Tanh", "Cosh"), MemoryRunner(behave), fix=True)
    return report_in()["fix"]


def test_a_fix_must_pass_on_the_optimized_cpu_provider_unless_the_original_fails_there():
    assert with_a_cpu_that_fails_on(lambda case: False)["on_cpu"] == "passes"
    assert with_a_cpu_that_fails_on(lambda case: True)["on_cpu"] == "fails_as_the_original"
    assert "Max" in [node.op_type for node in onnx.load(FIXED).graph.node]
    fix = with_a_cpu_that_fails_on(lambda case: "Max" in case.operators)
    assert not fix or "Max" not in [node.op_type for node in onnx.load(FIXED).graph.node]
    assert "on the optimized CPU provider, where the original passes" in page_text() or fix


def test_the_repairs_so_far_are_written_apart_with_what_still_fails():
    def behave(case, trial):
        is_fused = trial.target.optimization_level != "disable" and fused(case)
        return error("fused") if is_fused else error() if "Atan" in case.operators else None

    result = run_in_memory(chain("Tanh", "Cosh", "Neg", "Atan"), MemoryRunner(behave), fix=True)
    assert (result.fixed, Path(FIXED).exists()) == (None, False)
    assert not fused(case_of(onnx.load(result.partly_fixed)))
    assert "an error at run in Atan" in result.partly_fixed.with_name("still-fails.txt").read_text()
    assert run_in_memory(chain("Neg", "Atan"), MemoryRunner(behave), fix=True).partly_fixed is None
    assert not Path("out/partly-fixed").exists()


def test_an_old_model_is_repaired_in_an_opset_that_has_what_the_rewrite_needs(monkeypatch):
    text = "g (float[4] X) => (float[4] Y) { Y = PRelu(X, X) }"
    monkeypatch.setattr(mends, "at_newer_opset", lambda model, opset: parse(text, opset) if opset == 13 else None)
    for name, compute in {"PRelu": lambda x, y: np.where(x < 0, x * y, x), "Where": np.where, "Less": np.less}.items():
        monkeypatch.setitem(OPERATORS, name, compute)
    runner = MemoryRunner(lambda case, trial: error() if "PRelu" in case.operators else None)
    assert run_in_memory(parse(text, 7), runner, fix=True).fixed
    assert [each["rewrite"] for each in report_in()["fix"]["changes"]] == ["raise_opset", "slope_as_selection"]


def test_a_decomposition_whose_new_nodes_have_a_fault_of_their_own_is_repaired_in_turn(monkeypatch):
    def erf(values):
        return np.vectorize(math.erf, [np.float32])(values)

    def behave(case, trial):
        products = {node.output[0] for node in case.model.graph.node if node.op_type == "Mul"}
        is_fused = any(node.op_type == "Erf" and node.input[0] in products for node in case.model.graph.node)
        if "Gelu" in case.operators:
            return error()
        return error("another") if is_fused and trial.target.optimization_level != "disable" else None

    monkeypatch.setitem(OPERATORS, "Erf", erf)
    monkeypatch.setitem(OPERATORS, "Gelu", lambda x: x / 2 * (1 + erf(x * math.sqrt(0.5))))
    result = run_in_memory(parse("g (float[4] X) => (float[4] Y) { Y = Gelu(X) }", 20), MemoryRunner(behave), fix=True)
    assert [each["rewrite"] for each in report_in()["fix"]["changes"]] == ["gelu_as_arithmetic", "barrier_after"]
    assert [fault.operators for fault in result.faults] == [["Gelu"]]
