"""Adds the cause and the trigger to a confirmed fault, as far as the user's limits allow."""

import tempfile
from dataclasses import replace
from pathlib import Path

from bisect_ort.diagnose.conclusion import conclude
from bisect_ort.diagnose.cures import is_cured
from bisect_ort.diagnose.exhibit import Exhibit
from bisect_ort.diagnose.experiments import Experiments
from bisect_ort.diagnose.gathering import gather_evidence
from bisect_ort.diagnose.trigger import find_trigger
from bisect_ort.examine.numerics.overflow import find_overflow
from bisect_ort.facts.diagnosis import Evidence
from bisect_ort.facts.findings import Finding, Twin
from bisect_ort.facts.subject import Subject
from bisect_ort.graph.case import Case
from bisect_ort.graph.case_files import read_case, write_case, write_expected
from bisect_ort.graph.walk import all_nodes
from bisect_ort.trials.budget import BudgetSpentError
from bisect_ort.trials.oracle import Oracle
from bisect_ort.trials.trials import Trials
from bisect_ort.trials.verdict import Verdict
from bisect_ort.units import counted


def diagnose(trials: Trials, subject: Subject, fault: Finding, scratch: Path) -> Finding:
    if (repro := fault.repro) is None:
        return fault
    trials.begin("diagnose")
    inputs = fault.lead.inputs
    exhibit = Exhibit(
        case=repro.case,
        oracle=repro.oracle,
        failure=repro.failure,
        reference_failure=repro.reference_failure,
        mismatch=repro.mismatch,
        size_dependence=fault.lead.size_dependence,
        environment=subject.environment,
        inputs_were_generated=bool(subject.inputs.generated),
        original=subject.original.with_runs(inputs.runs) if inputs else subject.original,
        named_case=fault.lead.best,
        named_oracle=fault.lead.oracle,
        producer=subject.producer if repro.names is None else None,
    )
    try:
        with trials.within_budget():
            evidence = gather_evidence(trials, exhibit)
            if _is_cured_by_chance(trials, exhibit, evidence):
                exhibit = replace(exhibit, oracle=replace(exhibit.oracle, isolated=True))
                evidence = gather_evidence(trials, exhibit)
    except BudgetSpentError:
        return replace(fault, notes=(*fault.notes, "A limit was reached before the diagnosis was finished."))
    fault = replace(fault, diagnosis=conclude(exhibit, evidence), evidence=evidence)
    return _blaming_overflow(trials, _with_trigger(trials, fault, exhibit, scratch))


def _is_cured_by_chance(trials: Trials, exhibit: Exhibit, evidence: Evidence) -> bool:
    """An output that is never written can hold the right numbers, left there by an earlier trial of the same worker."""
    if not exhibit.oracle.threshold or exhibit.oracle.isolated or not evidence.cures:
        return False
    return not is_cured(Experiments(trials, replace(exhibit.oracle, isolated=True), exhibit.case), evidence.cures[0])


def _with_trigger(trials: Trials, fault: Finding, exhibit: Exhibit, scratch: Path) -> Finding:
    assert fault.diagnosis and fault.evidence
    try:
        with trials.within_budget():
            trigger = find_trigger(trials, exhibit, fault.evidence)
            for start, case in enumerate(trigger.twins):  # a condition whose twin does not hold is dropped
                if twin := _confirmed_twin(trials, exhibit.oracle, case, scratch):
                    diagnosis = replace(fault.diagnosis, trigger=list(trigger.conditions[start:]))
                    return replace(fault, diagnosis=diagnosis, twin=twin)
    except BudgetSpentError:
        return replace(fault, notes=(*fault.notes, "A limit was reached before the trigger was found."))
    return fault


def _blaming_overflow(trials: Trials, fault: Finding) -> Finding:
    """A kernel is not at fault for a value that its type cannot hold. The reference only happens to hide that.

    The repro may also be a milder case of it: a sum that overflows inside, where others get values that already have.
    """
    assert fault.diagnosis and fault.evidence and fault.repro
    lead = fault.lead
    if not lead.mismatch or fault.evidence.unoptimized is Verdict.PASS:
        return fault
    if (overflow := find_overflow(trials, lead.whole)) is None:
        return fault
    own = {name for node in all_nodes(lead.best.model) for name in (*node.input, *node.output)}
    name = next((name for name in overflow.peaks if name in own), None)
    readers = {node.op_type for node in all_nodes(lead.whole.model) if overflow.peaks.keys() & set(node.input)}
    is_milder_case = {"type", "values"} <= set(fault.diagnosis.aspects) and not readers.isdisjoint(lead.best.operators)
    if name is None and not is_milder_case:
        return fault
    sentence = (
        f"The model overflows in {counted(len(overflow.peaks), 'value')}. "
        f"{overflow.sentence(name, is_named=fault.repro.names is None)} "
        "The reference hides that by computing in float32, so no kernel is at fault."
    )
    diagnosis = replace(fault.diagnosis, blame="precision", sentence=sentence, report_to=None)
    at_risk = overflow.at_risk if name else overflow.at_risk | own
    return replace(fault, diagnosis=diagnosis, overflow=replace(overflow, at_risk=at_risk))


def _confirmed_twin(trials: Trials, oracle: Oracle, case: Case, scratch: Path) -> Twin | None:
    folder = Path(tempfile.mkdtemp(dir=scratch)) / "twin"
    write_case(folder, case)
    trials.expect_new_processes(oracle.processes_to_expect - 1)  # the one that it takes needs no successor
    afresh = replace(oracle, isolated=True, seconds=trials.rules.full_seconds)
    if Experiments(trials, afresh, read_case(folder)).outcome(oracle.target)[0] is not Verdict.PASS:
        return None
    if trials.has_reference and oracle.reference_reaches != "create":
        write_expected(folder, trials.record(case, oracle.reference_seconds))
    return Twin(case, folder)
