"""Writes the repro, and proves from the written files, in a new process, that it fails."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from bisect_ort.examine.numerics.conviction import convict
from bisect_ort.facts.fault import Lead, Watcher
from bisect_ort.facts.findings import Confirmed, Finding
from bisect_ort.facts.measurements import Mismatch, Side
from bisect_ort.failure.failure import Failure
from bisect_ort.failure.signature import signature_in
from bisect_ort.graph.anonymize import NameMap, anonymized
from bisect_ort.graph.case import Case, Feeds
from bisect_ort.graph.case_files import read_case, write_case
from bisect_ort.graph.index import Index
from bisect_ort.graph.operators import random_nodes
from bisect_ort.reduction.locate import locate_again
from bisect_ort.reduction.minimize import minimize
from bisect_ort.reduction.passes import values
from bisect_ort.reduction.pursuit import Pursuit
from bisect_ort.report.workspace import remove
from bisect_ort.slicing.sequences import last_that_holds
from bisect_ort.trials.flakiness import calibrated
from bisect_ort.trials.oracle import Oracle
from bisect_ort.trials.runner import Observation
from bisect_ort.trials.trials import Trials
from bisect_ort.trials.verdict import Verdict

FURTHER_ATTEMPTS = 3


def confirm(trials: Trials, lead: Lead, scratch: Path, watch: Watcher, *, anonymize: bool) -> Finding:
    """A warm worker can fail for what it ran before, and a short time limit can make slowness look like a hang."""
    finding = _attempt(trials, lead, scratch / "repro", watch, anonymize=anonymize)
    if finding.repro:
        return finding
    trials.notice("The repro did not hold in a new process. Going back to the last case that does.")
    lead = replace(finding.lead, oracle=_stricter(trials, lead), unconfirmed=finding.lead.best)
    watch.keep_best(lead)
    if of_either_sort := _oracle_for_garbage(trials, lead):
        lead = minimize(trials, replace(lead, oracle=of_either_sort), watch, hide_values=anonymize)
    elif _fails_now_and_then(trials, lead):
        lead = replace(lead, oracle=calibrated(trials, lead.oracle, lead.best))
    else:
        start = last_that_holds(lead.trail_since(lead.whole), partial(_holds, trials, lead.oracle))
        lead = minimize(trials, locate_again(trials, lead, start, watch), watch, hide_values=anonymize)
    return _attempt(trials, lead, scratch / "repro", watch, anonymize=anonymize)


def _stricter(trials: Trials, lead: Lead) -> Oracle:
    """An oracle that takes only what a new process shows."""
    oracle = replace(
        lead.oracle, isolated=True, doubts_reference=not _is_expected_again(trials, lead.oracle, lead.best)
    )
    trials.expect_new_processes(oracle.processes_to_expect)
    return replace(oracle, seconds=trials.rules.full_seconds) if oracle.signature.kind == "hang" else oracle


def _oracle_for_garbage(trials: Trials, lead: Lead) -> Oracle | None:
    """An oracle that takes any gross error, if the best case is wrong in a new process too, but in another way.

    Leftover memory reads as NaN in one process and as numbers in the next, and both are the same fault.
    """
    hunted = lead.oracle.threshold
    if not hunted or hunted.needs_broken_tolerance or lead.oracle.doubts_reference or trials.is_spent:
        return None
    conviction = convict(trials, lead.oracle, lead.best)
    if not conviction or not conviction.oracle.threshold or {hunted.sort, conviction.worst.sort} != {"nan", "values"}:
        return None
    return replace(conviction.oracle, threshold=replace(conviction.oracle.threshold, sort=None))


def _fails_now_and_then(trials: Trials, lead: Lead) -> bool:
    if lead.oracle.flakiness or lead.oracle.doubts_reference or trials.is_spent:
        return False
    return replace(lead.oracle, tries=FURTHER_ATTEMPTS).shows_in(trials, lead.best)


def _holds(trials: Trials, oracle: Oracle, case: Case) -> bool:
    return oracle.judge(trials, case) is Verdict.SAME


def _is_expected_again(trials: Trials, oracle: Oracle, case: Case) -> bool:
    """Randomness is a failure only by the user's own tolerance, and there no two runs agree."""
    return not oracle.threshold or bool(random_nodes(Index(case.model.graph))) or trials.reference_repeats_itself(case)


def _attempt(trials: Trials, lead: Lead, folder: Path, watch: Watcher, *, anonymize: bool) -> Finding:
    case, oracle, names = lead.best, lead.oracle, None
    if anonymize:
        trials.begin("anonymize")
        lead = _with_values_hidden(trials, lead, watch)
        case, names = anonymized(lead.best, oracle.target.free_dimensions)
        oracle = _without_names(trials, lead, names)
    trials.begin("confirm")
    remove(folder)
    write_case(folder, case)
    trials.expect_new_processes(oracle.processes_to_expect)
    trial = replace(oracle.trial(), seconds=trials.rules.full_seconds, fresh=True, plot=True, create_only=False)
    verdict, seen = oracle.try_case(trials, read_case(folder), trial)
    if verdict is not Verdict.SAME or (failure := oracle.failure_in(seen)) is None:
        return Finding(lead)
    if not _is_expected_again(trials, oracle, case):
        return Finding(lead)
    expected, reference_failure = _ask_reference(trials, oracle, case)
    repro = Confirmed(
        case=case,
        folder=folder,
        oracle=oracle,
        failure=failure,
        mismatch=_measured_again(trials, lead.mismatch, oracle, case, seen) if lead.mismatch else None,
        expected=expected,
        reference_failure=reference_failure,
        names=names,
    )
    return Finding(lead, repro)


def _with_values_hidden(trials: Trials, lead: Lead, watch: Watcher) -> Lead:
    """The passes have done this, unless they were skipped. Privacy is not traded for the limits."""
    pursuit = Pursuit(trials, lead, watch, hide_values=True)
    if lead.is_stopped or lead.size_dependence:
        values.replace_values(pursuit.problem)
        values.replace_texts(pursuit.problem)
    return pursuit.lead


def _without_names(trials: Trials, lead: Lead, names: NameMap) -> Oracle:
    """`--match` may spell a name that is about to go, so the repro's own signature takes over."""
    oracle, signature = lead.oracle, lead.oracle.signature
    if oracle.pattern and (failure := oracle.failure_in(oracle.try_case(trials, lead.best)[1])):
        signature = signature_in(lead.best, failure)
    signature = signature.with_functions_renamed(names["function"])
    return replace(oracle, target=replace(oracle.target, free_dimensions={}), signature=signature, pattern=None)


def _ask_reference(trials: Trials, oracle: Oracle, case: Case) -> tuple[list[Feeds] | None, Failure | None]:
    """The repro's expected outputs, or else how the reference fails on it."""
    if not trials.has_reference:
        return None, None
    if oracle.reference_reaches != "create":  # there the inputs may be unusable, which is beside the point
        seen = trials.on_reference(case, oracle.reference_seconds)
        if not seen.ran_through:
            return None, seen.failure
    return trials.record(case, oracle.reference_seconds), None


def _measured_again(trials: Trials, mismatch: Mismatch, oracle: Oracle, case: Case, seen: Observation) -> Mismatch:
    worst = oracle.threshold.worst(seen.differences) if oracle.threshold else None
    side = None if trials.is_spent else _side_of_second_opinion(trials, oracle, case)
    return replace(mismatch, worst=worst or mismatch.worst, pairs=seen.pairs, onnx_reference_sides_with=side)


def _side_of_second_opinion(trials: Trials, oracle: Oracle, case: Case) -> Side | None:
    if not oracle.threshold or not (third := trials.second_opinion(case)):
        return None
    expected, got = trials.record(case), trials.record_on_target(case, oracle.target, oracle.seconds)
    if not expected or not got:
        return None
    any_sort = replace(oracle.threshold, sort=None)
    target_differs = any_sort.worst(trials.differences(case, got, third))
    reference_differs = any_sort.worst(trials.differences(case, expected, third))
    if target_differs:
        return "neither" if reference_differs else "reference"
    return "target" if reference_differs else None
