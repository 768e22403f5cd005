"""Adds the cause to a confirmed fault, as far as the user's limits allow."""

from dataclasses import replace

from bisect_ort.diagnosis.conclusion import conclude
from bisect_ort.diagnosis.evidence import gather_evidence
from bisect_ort.diagnosis.exhibit import Exhibit
from bisect_ort.trials.budget import BudgetSpentError
from bisect_ort.trials.trials import Trials
from bisect_ort.workflow.findings import Finding
from bisect_ort.workflow.subject import Subject


def diagnose(trials: Trials, subject: Subject, fault: Finding) -> Finding:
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
    return replace(fault, diagnosis=conclude(exhibit, evidence), evidence=evidence)
