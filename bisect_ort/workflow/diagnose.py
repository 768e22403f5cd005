"""Adds the cause and the trigger to a confirmed fault, as far as the user's limits allow."""

import tempfile
from dataclasses import replace
from pathlib import Path

from bisect_ort.diagnosis.conclusion import conclude
from bisect_ort.diagnosis.evidence import gather_evidence
from bisect_ort.diagnosis.exhibit import Exhibit
from bisect_ort.diagnosis.experiments import Experiments
from bisect_ort.diagnosis.trigger import find_trigger
from bisect_ort.graph.case import Case
from bisect_ort.graph.walk import all_nodes
from bisect_ort.numerics.overflow import find_overflow
from bisect_ort.output.repro_folder import read_case, write_case, write_expected
from bisect_ort.trials.budget import BudgetSpentError
from bisect_ort.trials.oracle import Oracle
from bisect_ort.trials.trials import Trials
from bisect_ort.trials.verdict import Verdict
from bisect_ort.units import counted
from bisect_ort.workflow.findings import Finding, Twin
from bisect_ort.workflow.subject import Subject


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
        may_infer=fault.lead.may_infer,
    )
    try:
        with trials.within_budget():
            evidence = gather_evidence(trials, exhibit)
    except BudgetSpentError:
        return replace(fault, notes=(*fault.notes, "A limit was reached before the diagnosis was finished."))
    fault = _blaming_overflow(trials, replace(fault, diagnosis=conclude(exhibit, evidence), evidence=evidence))
    assert fault.diagnosis
    diagnosis = fault.diagnosis
    try:
        with trials.within_budget():
            trigger = find_trigger(trials, exhibit, evidence)
            for start, case in enumerate(trigger.twins):  # a condition whose twin does not hold is dropped
                if twin := _confirmed_twin(trials, repro.oracle, case, scratch):
                    return replace(
                        fault, diagnosis=replace(diagnosis, trigger=list(trigger.conditions[start:])), twin=twin
                    )
    except BudgetSpentError:
        return replace(fault, notes=(*fault.notes, "A limit was reached before the trigger was found."))
    return fault


def _blaming_overflow(trials: Trials, fault: Finding) -> Finding:
    """A kernel is not at fault for a value that its type cannot hold. The reference only happens to hide that."""
    assert fault.diagnosis and fault.evidence
    lead = fault.lead
    if (
        not lead.mismatch
        or fault.evidence.unoptimized is Verdict.PASS
        or not (overflow := find_overflow(trials, lead.whole))
    ):
        return fault
    own = {name for node in all_nodes(lead.located.model) for name in (*node.input, *node.output)}
    if (name := next((name for name in overflow.peaks if name in own), None)) is None:
        return fault
    is_private = fault.repro is not None and fault.repro.names is not None
    sentence = (
        f"{overflow.sentence(name, is_named=not is_private)} "
        f"The model overflows in {counted(len(overflow.peaks), 'value')}. "
        "The reference hides that by computing in float32, so no kernel is at fault."
    )
    return replace(
        fault,
        diagnosis=replace(fault.diagnosis, blame="precision", sentence=sentence, report_to=None),
        overflow=overflow,
    )


def _confirmed_twin(trials: Trials, oracle: Oracle, case: Case, scratch: Path) -> Twin | None:
    folder = Path(tempfile.mkdtemp(dir=scratch)) / "twin"
    write_case(folder, case)
    afresh = replace(oracle, isolated=True, seconds=trials.rules.full_seconds)
    if Experiments(trials, afresh, read_case(folder)).outcome(oracle.target)[0] is not Verdict.PASS:
        return None
    if trials.has_reference and oracle.reference_reaches != "create":
        write_expected(folder, trials.record(case, oracle.reference_seconds))
    return Twin(case, folder)
