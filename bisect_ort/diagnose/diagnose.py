"""Finds the cause and the trigger of a failure or a wrong result."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from bisect_ort.diagnose.conclusion import conclude
from bisect_ort.diagnose.cures import is_cured
from bisect_ort.diagnose.evidence import gather_evidence
from bisect_ort.diagnose.experiments import Experiments, newer_release_that_passes, reference_on_repro
from bisect_ort.diagnose.trigger import Trigger, conditions_in_the_numbers, find_trigger
from bisect_ort.disk import new_folder
from bisect_ort.examine.numerics.overflow import find_overflow
from bisect_ort.facts.diagnosis import Evidence
from bisect_ort.facts.fault import Fault
from bisect_ort.facts.measurements import Overflow
from bisect_ort.facts.repro import Cause, Diagnosed, Repro, Twin
from bisect_ort.graph.case import Case
from bisect_ort.graph.test_data import read_case, write_case, write_expected
from bisect_ort.graph.types import with_outputs_declared
from bisect_ort.graph.walk import all_nodes
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.leftovers import in_new_processes, may_be_leftovers
from bisect_ort.trials.oracle import Oracle
from bisect_ort.trials.verdict import Verdict
from bisect_ort.units import counted

log = logging.getLogger(__name__)


def diagnose(harness: Harness, fault: Fault, repro: Repro) -> Iterator[Cause]:
    """Yields the cause, and then the cause with its trigger and twin, which take many more trials."""
    harness.progress.begin("diagnose")
    evidence = gather_evidence(harness, fault, repro)
    if isolated := _isolated_if_cured_by_leftovers(harness, repro, evidence):
        repro, evidence = isolated, gather_evidence(harness, fault, isolated)
    release = newer_release_that_passes(harness, repro)
    cause = Cause(replace(conclude(fault, repro, evidence), passes_on_release=release), evidence)
    overflow = _overflow_behind(harness, fault, evidence)
    log.info("The experiments put the blame on: %s. %s", cause.diagnosis.blame, cause.diagnosis.sentence)
    yield _blaming(overflow, cause, fault, repro)
    trigger = find_trigger(harness, fault, repro, evidence)
    yield _blaming(overflow, _with_trigger(harness, cause, trigger, repro.oracle, fault.subject.scratch), fault, repro)


def diagnose_for_a_fix(harness: Harness, fault: Fault) -> Diagnosed:
    """Finds only what a repair needs to know, of nodes that have no confirmed repro yet. None of it is reported.

    That is the cause, and whether a wrong result depends on the values, since other inputs could then spread it.
    """
    harness.progress.begin("diagnose")
    oracle, case = fault.oracle, fault.best
    _, seen = oracle.try_case(harness, case)
    expected, reference_failure = reference_on_repro(harness, oracle, case)
    unwritten = Repro(
        case=case,
        folder=fault.subject.scratch,
        oracle=oracle,
        failure=oracle.failure_in(seen) or fault.failure,
        expected=expected,
        reference_failure=reference_failure,
        names=None,
        seen=seen,
    )
    evidence = gather_evidence(harness, fault, unwritten)
    conditions = conditions_in_the_numbers(harness, unwritten) if fault.measured and not fault.is_drift else []
    cause = Cause(replace(conclude(fault, unwritten, evidence), trigger=conditions), evidence)
    cause = _blaming(_overflow_behind(harness, fault, evidence), cause, fault, unwritten)
    log.info("The repair takes the blame to be %s. %s", cause.diagnosis.blame, cause.diagnosis.sentence)
    return Diagnosed(fault, cause)


def confirmed_twin(harness: Harness, oracle: Oracle, case: Case, scratch: Path) -> Twin | None:
    """Writes a case that should pass, and returns it as a twin if the written files do pass in a new process."""
    folder, has_outputs = (
        new_folder(scratch) / "twin",
        harness.reference.exists and oracle.reference_reaches != "create",
    )
    record = partial(harness.reference.record, seconds=oracle.reference_seconds)
    case = (has_outputs and with_outputs_declared(case, record)) or case  # ONNX's checker needs that
    write_case(folder, case)
    afresh = replace(oracle, isolated=True, seconds=harness.rules.full_seconds)
    if Experiments(harness, afresh, read_case(folder)).outcome(oracle.target)[0] is not Verdict.PASS:
        return None
    if has_outputs:
        write_expected(folder, record(case))
    return Twin(case, folder)


def _overflow_behind(harness: Harness, fault: Fault, evidence: Evidence) -> Overflow | None:
    may_overflow = fault.measured and evidence.unoptimized is not Verdict.PASS
    return find_overflow(harness, fault.whole) if may_overflow else None


def _isolated_if_cured_by_leftovers(harness: Harness, repro: Repro, evidence: Evidence) -> Repro | None:
    """Returns the repro with a new process for each trial, if its cure only worked through memory left in a worker."""
    if not (may_be_leftovers(repro.oracle) and evidence.cures) or repro.oracle.isolated:
        return None
    afresh = in_new_processes(repro.oracle)
    is_really_cured = is_cured(Experiments(harness, afresh, repro.case), evidence.cures[0])
    return None if is_really_cured else replace(repro, oracle=afresh)


def _with_trigger(harness: Harness, cause: Cause, trigger: Trigger, oracle: Oracle, scratch: Path) -> Cause:
    """Adds the trigger from the first condition on whose twin passes from its written files."""
    for start, case in enumerate(trigger.twins):
        if twin := confirmed_twin(harness, oracle, case, scratch):
            diagnosis = replace(cause.diagnosis, trigger=list(trigger.conditions[start:]))
            return replace(cause, diagnosis=diagnosis, twin=twin)
    return cause


def _blaming(overflow: Overflow | None, cause: Cause, fault: Fault, repro: Repro) -> Cause:
    """Makes an overflow the cause if it reaches the fault's nodes. No kernel is at fault for a value beyond its type.

    The repro may also be a milder case of it: a sum that overflows inside, where others get values that already have.
    """
    if overflow is None:
        return cause
    own = {name for node in all_nodes(fault.best.model) for name in (*node.input, *node.output)}
    name = next((name for name in overflow.peaks if name in own), None)
    readers = {node.op_type for node in all_nodes(fault.whole.model) if overflow.peaks.keys() & set(node.input)}
    is_milder_case = {"type", "values"} <= set(cause.diagnosis.aspects) and not readers.isdisjoint(fault.best.operators)
    if name is None and not is_milder_case:
        return cause
    sentence = (
        f"The model overflows in {counted(len(overflow.peaks), 'value')}. "
        f"{overflow.sentence(name, is_named=repro.names is None)} "
        "The reference hides that by computing in float32, so no kernel is at fault."
    )
    diagnosis = replace(cause.diagnosis, blame="precision", sentence=sentence, report_to=None)
    at_risk = overflow.at_risk if name else overflow.at_risk | own
    return replace(cause, diagnosis=diagnosis, overflow=replace(overflow, at_risk=at_risk))
