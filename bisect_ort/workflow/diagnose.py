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
from bisect_ort.output.repro_folder import read_case, write_case, write_expected
from bisect_ort.trials.budget import BudgetSpentError
from bisect_ort.trials.oracle import Oracle
from bisect_ort.trials.trials import Trials
from bisect_ort.trials.verdict import Verdict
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
    fault = replace(fault, diagnosis=(diagnosis := conclude(exhibit, evidence)), evidence=evidence)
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


def _confirmed_twin(trials: Trials, oracle: Oracle, case: Case, scratch: Path) -> Twin | None:
    folder = Path(tempfile.mkdtemp(dir=scratch)) / "twin"
    write_case(folder, case)
    afresh = replace(oracle, isolated=True, seconds=trials.rules.full_seconds)
    if Experiments(trials, afresh, read_case(folder)).outcome(oracle.target)[0] is not Verdict.PASS:
        return None
    if trials.has_reference and oracle.reference_reaches != "create":
        write_expected(folder, trials.record(case, oracle.reference_seconds))
    return Twin(case, folder)
