"""Adds the cause and the trigger to a confirmed fault."""

from dataclasses import replace
from pathlib import Path

from bisect_ort.diagnose.conclusion import conclude
from bisect_ort.diagnose.cures import is_cured
from bisect_ort.diagnose.experiments import Experiments, reference_on_repro
from bisect_ort.diagnose.gathering import gather_evidence
from bisect_ort.diagnose.placement.fallbacks import diagnose_fallback
from bisect_ort.diagnose.trigger import Trigger, conditions_in_the_numbers, find_trigger
from bisect_ort.diagnose.users_side import newer_release_that_passes
from bisect_ort.disk import new_folder
from bisect_ort.examine.numerics.overflow import find_overflow
from bisect_ort.facts.diagnosis import Evidence
from bisect_ort.facts.fault import Fault, Keep, Repro, Twin, keep_nothing
from bisect_ort.facts.measurements import Overflow
from bisect_ort.graph.case import Case
from bisect_ort.graph.test_data import read_case, write_case, write_expected
from bisect_ort.graph.walk import all_nodes
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.leftovers import in_new_processes, may_be_leftovers
from bisect_ort.trials.oracle import Oracle
from bisect_ort.trials.verdict import Verdict
from bisect_ort.units import counted


def diagnose(harness: Harness, fault: Fault, keep: Keep = keep_nothing) -> Fault:
    """The fault with its cause, and then its trigger and twin. A conversion's has come with its cause."""
    if fault.repro is None or fault.conversion:
        return fault
    harness.progress.begin("diagnose")
    if fault.left:
        return _diagnosed_fallback(harness, fault, keep)
    tried = fault
    evidence = gather_evidence(harness, tried)
    if afresh := _afresh_if_cured_by_leftovers(harness, fault.repro, evidence):
        tried = replace(fault, repro=afresh)
        evidence = gather_evidence(harness, tried)
    release = newer_release_that_passes(harness, tried)
    fault = replace(fault, diagnosis=replace(conclude(tried, evidence), passes_on_release=release), evidence=evidence)
    overflow = _overflow_behind(harness, fault, evidence)
    keep(_blaming(overflow, fault))
    trigger = find_trigger(harness, tried, evidence)
    keep(fault := _blaming(overflow, _with_trigger(harness, fault, trigger, tried.confirmed.oracle)))
    return fault


def with_evident_cause(fault: Fault) -> Fault:
    """Adds the cause if it takes no trial: a result that ONNX leaves open.

    A limit or `--no-diagnose` would otherwise leave a bug report against an innocent provider.
    """
    if fault.repro and fault.mismatch and fault.mismatch.undefined:
        return replace(fault, diagnosis=conclude(fault, Evidence()))
    return fault


def _diagnosed_fallback(harness: Harness, fault: Fault, keep: Keep) -> Fault:
    """The trigger stands without a twin, since a provider may take a form and then get it wrong."""
    fault, taken = diagnose_fallback(harness, fault)
    keep(fault)
    if taken:
        keep(
            fault := replace(fault, twin=_confirmed_twin(harness, fault.confirmed.oracle, taken, fault.subject.scratch))
        )
    return fault


def diagnose_for_a_fix(harness: Harness, fault: Fault) -> Fault:
    """What a repair needs to know of nodes that have no confirmed repro yet. None of it is reported.

    That is the cause, and whether a wrong result depends on the values, since other inputs could then spread it.
    """
    harness.progress.begin("diagnose")
    oracle, case = fault.oracle, fault.best
    failure = oracle.failure_in(oracle.try_case(harness, case)[1]) or fault.failure
    expected, reference_failure = reference_on_repro(harness, oracle, case)
    unwritten = Repro(
        case=case,
        folder=fault.subject.scratch,
        oracle=oracle,
        failure=failure,
        expected=expected,
        reference_failure=reference_failure,
        names=None,
    )
    tried = replace(fault, repro=unwritten)
    evidence = gather_evidence(harness, tried)
    conditions = conditions_in_the_numbers(harness, tried) if fault.mismatch else []
    fault = replace(fault, diagnosis=replace(conclude(tried, evidence), trigger=conditions), evidence=evidence)
    return _blaming(_overflow_behind(harness, fault, evidence), fault)


def _overflow_behind(harness: Harness, fault: Fault, evidence: Evidence) -> Overflow | None:
    may_overflow = fault.mismatch and evidence.unoptimized is not Verdict.PASS
    return find_overflow(harness, fault.whole) if may_overflow else None


def _afresh_if_cured_by_leftovers(harness: Harness, repro: Repro, evidence: Evidence) -> Repro | None:
    if not (may_be_leftovers(repro.oracle) and evidence.cures) or repro.oracle.isolated:
        return None
    afresh = in_new_processes(repro.oracle)
    return (
        None if is_cured(Experiments(harness, afresh, repro.case), evidence.cures[0]) else replace(repro, oracle=afresh)
    )


def _with_trigger(harness: Harness, fault: Fault, trigger: Trigger, oracle: Oracle) -> Fault:
    """A condition whose twin does not hold is dropped."""
    assert fault.diagnosis
    for start, case in enumerate(trigger.twins):
        if twin := _confirmed_twin(harness, oracle, case, fault.subject.scratch):
            diagnosis = replace(fault.diagnosis, trigger=list(trigger.conditions[start:]))
            return replace(fault, diagnosis=diagnosis, twin=twin)
    return fault


def _blaming(overflow: Overflow | None, fault: Fault) -> Fault:
    """A kernel is not at fault for a value that its type cannot hold. The reference only happens to hide that.

    The repro may also be a milder case of it: a sum that overflows inside, where others get values that already have.
    """
    if overflow is None or fault.diagnosis is None:
        return fault
    own = {name for node in all_nodes(fault.best.model) for name in (*node.input, *node.output)}
    name = next((name for name in overflow.peaks if name in own), None)
    readers = {node.op_type for node in all_nodes(fault.whole.model) if overflow.peaks.keys() & set(node.input)}
    is_milder_case = {"type", "values"} <= set(fault.diagnosis.aspects) and not readers.isdisjoint(fault.best.operators)
    if name is None and not is_milder_case:
        return fault
    sentence = (
        f"The model overflows in {counted(len(overflow.peaks), 'value')}. "
        f"{overflow.sentence(name, is_named=not (fault.repro and fault.repro.names is not None))} "
        "The reference hides that by computing in float32, so no kernel is at fault."
    )
    diagnosis = replace(fault.diagnosis, blame="precision", sentence=sentence, report_to=None)
    at_risk = overflow.at_risk if name else overflow.at_risk | own
    return replace(fault, diagnosis=diagnosis, overflow=replace(overflow, at_risk=at_risk))


def _confirmed_twin(harness: Harness, oracle: Oracle, case: Case, scratch: Path) -> Twin | None:
    folder = new_folder(scratch) / "twin"
    write_case(folder, case)
    harness.hints.expect_new_processes(oracle.processes_to_expect - 1)  # the one that it takes needs no successor
    afresh = replace(oracle, isolated=True, seconds=harness.rules.full_seconds)
    if Experiments(harness, afresh, read_case(folder)).outcome(oracle.target)[0] is not Verdict.PASS:
        return None
    if harness.reference.exists and oracle.reference_reaches != "create":
        write_expected(folder, harness.reference.record(case, oracle.reference_seconds))
    return Twin(case, folder)
