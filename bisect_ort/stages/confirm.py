"""Writes the repro, and proves from the written files, in a new process, that it fails."""

from dataclasses import dataclass, replace
from pathlib import Path

from bisect_ort.findings import Failure
from bisect_ort.graph.anonymize import NameMap, anonymized
from bisect_ort.graph.case import Case, Feeds
from bisect_ort.oracle.lab import Observation
from bisect_ort.oracle.oracle import Oracle, signature_in
from bisect_ort.oracle.verdict import Verdict
from bisect_ort.reduction.passes import values
from bisect_ort.report.repro_folder import read_case, write_case
from bisect_ort.stages.hunt import Hunt
from bisect_ort.stages.workspace import remove


@dataclass
class Confirmed:
    case: Case
    folder: Path  # still in the scratch folder
    oracle: Oracle
    failure: Failure
    seen: Observation
    expected: list[Feeds] | None
    reference_failure: Failure | None
    names: NameMap | None  # if anonymized


def confirm(hunt: Hunt) -> Confirmed | None:
    """A warm worker can fail for what it ran before, and a short time limit can make slowness look like a hang."""
    if confirmed := _attempt(hunt):
        return confirmed
    oracle, lab = hunt.oracle, hunt.lab
    lab.listener.notice("The repro did not fail in a new process. Searching again, with one process for each trial.")
    oracle.isolated, lab.bench.spares = True, 2
    if oracle.signature.kind == "hang":
        lab.seconds = _full_limit(hunt)
    if not oracle.flakiness and not lab.is_spent:
        oracle.adapt_to_flakiness(hunt.finding.whole, fixed_tries=hunt.context.options.tries)
    hunt.start_again()
    return _attempt(hunt)


def _full_limit(hunt: Hunt) -> float:
    return hunt.context.options.timeout_seconds or hunt.context.patient_limit


def _attempt(hunt: Hunt) -> Confirmed | None:
    lab, oracle, names = hunt.lab, hunt.oracle, None
    if hunt.context.options.anonymize:
        lab.begin("anonymize")
        if hunt.is_stopped or hunt.size_dependence:  # privacy is not traded for the limits
            values.replace_values(hunt.problem)
        case, names = anonymized(hunt.best, oracle.target.free_dimensions)
        oracle = _without_names(hunt)
    else:
        case = hunt.best
    lab.begin("confirm")
    folder = hunt.context.workspace.scratch / "repro"
    remove(folder)
    write_case(folder, case)
    written = read_case(folder)
    search_limit, lab.seconds = lab.seconds, _full_limit(hunt)
    lab.bench.spares = min(lab.bench.spares, int(oracle.signature.kind not in ("error", "mismatch")))
    try:
        verdict, seen = oracle.persist(written, replace(oracle.trial(), fresh=True, plot=True, create_only=False))
    finally:
        lab.seconds = search_limit
    if verdict is not Verdict.SAME or (failure := oracle.failure_in(seen)) is None:
        return None
    expected, reference_failure = _ask_reference(oracle, case)
    return Confirmed(case, folder, oracle, failure, seen, expected, reference_failure, names)


def _without_names(hunt: Hunt) -> Oracle:
    """`--match` may spell a name that is about to go, so the repro's own signature takes over."""
    oracle = hunt.oracle
    signature = oracle.signature
    if oracle.pattern and (failure := oracle.failure_in(oracle.persist(hunt.best, oracle.trial())[1])):
        signature = signature_in(hunt.best, failure)
    return replace(oracle, target=replace(oracle.target, free_dimensions={}), signature=signature, pattern=None)


def _ask_reference(oracle: Oracle, case: Case) -> tuple[list[Feeds] | None, Failure | None]:
    lab = oracle.lab
    if not lab.has_reference:
        return None, None
    if oracle.reference_reaches == "create":  # the inputs may be unusable, which is beside the point
        return lab.record(case), None
    seen = lab.on_reference(case)
    return (lab.record(case), None) if seen.ran_through else (None, seen.failure)
