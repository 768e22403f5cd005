"""Writes the repro, and proves from the written files, in a new process, that it fails."""

from dataclasses import replace
from functools import partial

from bisect_ort.diagnose.experiments import reference_on_repro
from bisect_ort.diagnose.witnesses import Dispute
from bisect_ort.disk import empty_folder
from bisect_ort.examine.numerics.conviction import weighed_in_full
from bisect_ort.facts.fault import Fault, Keep, Repro, keep_nothing
from bisect_ort.facts.measurements import Mismatch, Side
from bisect_ort.failure.signature import signature_in
from bisect_ort.failure.thresholds import Threshold
from bisect_ort.graph.anonymize import NameMap, anonymized
from bisect_ort.graph.case import Case
from bisect_ort.reduction.bare_repro import try_written
from bisect_ort.reduction.locate import locate_again
from bisect_ort.reduction.minimize import minimize, with_values_hidden
from bisect_ort.reduction.regions import refuse_to_publish_real_values
from bisect_ort.slicing.sequences import last_that_holds
from bisect_ort.trials.flakiness import calibrated
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.leftovers import is_expected_again, steady_in_new_processes
from bisect_ort.trials.oracle import Oracle
from bisect_ort.trials.runner import Observation
from bisect_ort.trials.verdict import Verdict

FURTHER_ATTEMPTS = 3


def confirm(harness: Harness, fault: Fault, keep: Keep = keep_nothing) -> Fault:
    """The fault with its repro, or without one if no case holds in a new process.

    A warm worker can fail for what it ran before, and a short time limit can make slowness look like a hang.
    """
    fault = _attempt(harness, fault, keep)
    if fault.repro:
        return fault
    harness.progress.notice("The repro did not hold in a new process. Going back to the last case that does.")
    if fault.conversion:
        return _attempt(harness, replace(fault, best=fault.located), keep)
    keep(fault := replace(fault, oracle=_stricter(harness, fault), unconfirmed=fault.best))
    if not harness.budget.is_spent and (steady := steady_in_new_processes(harness, fault.oracle, fault.best)):
        fault = minimize(harness, replace(fault, oracle=steady), keep)
    elif _fails_now_and_then(harness, fault):
        fault = replace(fault, oracle=calibrated(harness, fault.oracle, fault.best))
    else:
        with harness.budget.suspended():
            start = last_that_holds(fault.trail_since(fault.whole), partial(_holds, harness, fault.oracle))
        fault = minimize(harness, locate_again(harness, fault, start, keep), keep)
    return _attempt(harness, fault, keep)


def _stricter(harness: Harness, fault: Fault) -> Oracle:
    """An oracle that takes only what a new process shows."""
    doubts_reference = not is_expected_again(harness, fault.oracle, fault.best)
    oracle = replace(fault.oracle, isolated=True, doubts_reference=doubts_reference)
    harness.hints.expect_new_processes(oracle.processes_to_expect)
    return replace(oracle, seconds=harness.rules.full_seconds) if oracle.signature.kind == "hang" else oracle


def _fails_now_and_then(harness: Harness, fault: Fault) -> bool:
    if fault.oracle.flakiness or fault.oracle.doubts_reference or harness.budget.is_spent:
        return False
    return replace(fault.oracle, tries=FURTHER_ATTEMPTS).shows_in(harness, fault.best)


def _holds(harness: Harness, oracle: Oracle, case: Case) -> bool:
    return oracle.judge(harness, case) is Verdict.SAME


def _attempt(harness: Harness, fault: Fault, keep: Keep) -> Fault:
    """Neither privacy nor the confirmation is traded for the limits."""
    case, oracle, names, folder = fault.best, fault.oracle, None, empty_folder(fault.subject.scratch / "repro")
    with harness.budget.suspended():
        if harness.rules.anonymize:
            harness.progress.begin("anonymize")
            fault = with_values_hidden(harness, fault, keep)
            case, names = anonymized(fault.best, oracle.target.free_dimensions)
            oracle = _without_names(harness, fault, names)
            if fault.conversion:
                refuse_to_publish_real_values(case)
        harness.progress.begin("confirm")
        trial = replace(oracle.trial(), seconds=harness.rules.full_seconds, fresh=True, plot=True, create_only=False)
        case, verdict, seen = try_written(harness, oracle, case, trial, folder)
    failure = oracle.failure_in(seen)
    if verdict is not Verdict.SAME or failure is None or not is_expected_again(harness, oracle, case):
        return fault
    expected, reference_failure = reference_on_repro(harness, oracle, case)
    repro = Repro(
        case=case,
        folder=folder,
        oracle=oracle,
        failure=failure,
        expected=expected,
        reference_failure=reference_failure,
        names=names,
    )
    mismatch = fault.mismatch and _measured_again(harness, fault.mismatch, oracle, case, seen)
    return replace(fault, repro=repro, mismatch=mismatch)


def _without_names(harness: Harness, fault: Fault, names: NameMap) -> Oracle:
    """`--match` may spell a name that is about to go, so the repro's own signature takes over."""
    oracle, signature = fault.oracle, fault.oracle.signature
    if oracle.pattern and (failure := oracle.failure_in(oracle.try_case(harness, fault.best)[1])):
        signature = signature_in(fault.best, failure)
    signature = signature.with_functions_renamed(names["function"])
    return replace(oracle, target=replace(oracle.target, free_dimensions={}), signature=signature, pattern=None)


def _measured_again(harness: Harness, mismatch: Mismatch, oracle: Oracle, case: Case, seen: Observation) -> Mismatch:
    worst = oracle.threshold.worst(seen.differences) if oracle.threshold else None
    if mismatch.worst.allowance and worst:  # what is said of the repro must have been measured on it
        with harness.budget.suspended():
            worst = Threshold(worst.sort, weighing="truth").worst(weighed_in_full(harness, oracle, case)) or worst
    side = None if harness.budget.is_spent or case.answers else _side_of_second_opinion(harness, oracle, case)
    return replace(mismatch, worst=worst or mismatch.worst, pairs=seen.pairs, onnx_reference_sides_with=side)


def _side_of_second_opinion(harness: Harness, oracle: Oracle, case: Case) -> Side | None:
    if not oracle.threshold or not (third := harness.evaluators.second_opinion(case)):
        return None
    dispute = Dispute.over(harness, oracle, case)
    return dispute.side_of(third) if dispute else None
