"""Writes the repro, and proves from the written files, in a new process, that it fails."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path

from bisect_ort.diagnose.experiments import reference_on_repro
from bisect_ort.disk import empty_folder
from bisect_ort.facts.fault import AnyFault, Fault, Keep, ignore
from bisect_ort.facts.measurements import Mismatch
from bisect_ort.facts.repro import Repro
from bisect_ort.facts.stored_fault import StoredFault
from bisect_ort.failure.signature import signature_in
from bisect_ort.graph.annotations import with_more_and_more_annotations, without_annotations
from bisect_ort.graph.anonymize import NameMap, anonymized
from bisect_ort.graph.case import Case
from bisect_ort.graph.test_data import read_case, write_case
from bisect_ort.reduction.locate import locate_again
from bisect_ort.reduction.minimize import minimize, with_values_hidden
from bisect_ort.slicing.sequences import last_that_holds
from bisect_ort.trials.flakiness import ATTEMPTS, calibrated
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.leftovers import (
    ONLY_IN_A_USED_PROCESS,
    is_expected_again,
    may_be_leftovers,
    steady_in_new_processes,
)
from bisect_ort.trials.oracle import Oracle
from bisect_ort.trials.runner import Observation, Trial
from bisect_ort.trials.verdict import Verdict

log = logging.getLogger(__name__)

FURTHER_ATTEMPTS = 3
GOING_BACK = "The repro did not hold in a new process. Going back to the last case that does."


def confirm(harness: Harness, fault: AnyFault, keep: Keep = ignore) -> tuple[AnyFault, Repro | None]:
    """Returns the fault and its repro, which is None if no case fails in a new process.

    A warm worker can fail for what it ran before, and a short time limit can make slowness look like a hang. So if
    the written files pass, the search goes back and on again, with a new process for every trial.
    """
    fault, repro = _attempt(harness, fault, keep)
    if repro:
        return fault, repro
    harness.progress.notice(GOING_BACK)
    keep(fault := replace(fault, oracle=_stricter(harness, fault)).with_search(unconfirmed=fault.best))
    if not harness.budget.is_spent and (steady := steady_in_new_processes(harness, fault.oracle, fault.best)):
        fault = minimize(harness, replace(fault, oracle=steady), keep)
    elif _fails_now_and_then(harness, fault):
        fault = replace(fault, oracle=calibrated(harness, fault.oracle, fault.best))
    else:
        with harness.budget.suspended():
            start = last_that_holds(fault.trail_since(fault.whole), partial(_holds, harness, fault.oracle))
        if _needs_a_used_process(harness, fault, start):
            return replace(fault, notes=(*fault.notes, ONLY_IN_A_USED_PROCESS)), None
        fault = minimize(harness, locate_again(harness, fault, start, keep), keep)
    return _attempt(harness, fault, keep)


def write_and_run(harness: Harness, fault: Fault) -> Repro | None:
    """Writes the best case, anonymized if that was asked for, and returns it as a repro if the files fail the same way.

    This runs past any limit, since a result cannot do without it.
    """
    case, oracle, names, folder = fault.best, fault.oracle, None, empty_folder(fault.subject.scratch / "repro")
    with harness.budget.suspended():
        if harness.rules.anonymize:
            case, names = anonymized(case, oracle.target.free_dimensions)
            oracle = _without_names(harness, fault, names)
        harness.progress.begin("confirm")
        trial = replace(oracle.trial(), seconds=harness.rules.full_seconds, fresh=True, plot=True, create_only=False)
        case, verdict, seen = _with_least_metadata(harness, oracle, case, trial, folder, fault.search.stored)
    failure = oracle.failure_in(seen)
    if verdict is not Verdict.SAME or failure is None or not is_expected_again(harness, oracle, case):
        return None
    log.info("The written repro fails the same way.")
    expected, reference_failure = reference_on_repro(harness, oracle, case)
    return Repro(
        case=case,
        folder=folder,
        oracle=oracle,
        failure=failure,
        expected=expected,
        reference_failure=reference_failure,
        names=names,
        seen=seen,
        digest=read_case(folder).digest if fault.search.stored else "",
    )


def as_in_repro(mismatch: Mismatch, repro: Repro) -> Mismatch:
    """Returns the mismatch with the worst difference and the plotted values of the repro's own run."""
    worst = repro.oracle.threshold.worst(repro.seen.differences) if repro.oracle.threshold else None
    return replace(mismatch, worst=worst or mismatch.worst, pairs=repro.seen.pairs)


def _attempt(harness: Harness, fault: AnyFault, keep: Keep) -> tuple[AnyFault, Repro | None]:
    if harness.rules.anonymize:
        harness.progress.begin("anonymize")
        with harness.budget.suspended():  # privacy is not traded for the limits
            fault = with_values_hidden(harness, fault, keep)
    return fault, write_and_run(harness, fault)


def _with_least_metadata(
    harness: Harness, oracle: Oracle, case: Case, trial: Trial, folder: Path, stored: StoredFault | None
) -> tuple[Case, Verdict, Observation]:
    """Writes the case into `folder` and runs the files. Returns the case that they then hold, and what it showed.

    A failure may need some metadata: a setting can select nodes by it, and a `--test` command can read it. The case
    is tried with the least first, so that the question costs passes and no further failure.
    """

    def attempt(candidate: Case, tries: int = oracle.tries) -> tuple[Case, Verdict, Observation]:
        write_case(folder, candidate)
        written = replace(read_case(folder), answers=case.answers)
        # The baseline's own files have had their new process, on this very runtime.
        is_new = stored is None or stored.digest != written.digest or oracle.isolated
        return candidate, *replace(oracle, tries=tries).try_case(harness, written, replace(trial, fresh=is_new))

    bare = without_annotations(case)
    outcome = attempt(bare)
    if outcome[1] is Verdict.SAME or bare is case:
        return outcome
    for annotated in with_more_and_more_annotations(case):
        if attempt(annotated)[1] is Verdict.SAME:
            outcome = attempt(bare, max(ATTEMPTS, 2 * oracle.tries))  # it may have passed only by chance
            return outcome if outcome[1] is Verdict.SAME else attempt(annotated)
    return attempt(bare)


def _stricter(harness: Harness, fault: Fault) -> Oracle:
    """Returns an oracle that takes only what a new process shows."""
    rechecks_reference = not is_expected_again(harness, fault.oracle, fault.best)
    oracle = replace(fault.oracle, isolated=True, rechecks_reference=rechecks_reference)
    return replace(oracle, seconds=harness.rules.full_seconds) if oracle.signature.kind == "hang" else oracle


def _fails_now_and_then(harness: Harness, fault: Fault) -> bool:
    if fault.oracle.flakiness or fault.oracle.rechecks_reference or harness.budget.is_spent:
        return False
    return replace(fault.oracle, tries=FURTHER_ATTEMPTS).shows_in(harness, fault.best)


def _needs_a_used_process(harness: Harness, fault: Fault, start: Case) -> bool:
    """Whether wrong values that were steady in a warm worker do not show in new ones, even in the largest case."""
    if not may_be_leftovers(fault.oracle) or fault.oracle.flakiness or fault.oracle.rechecks_reference:
        return False
    return not harness.budget.is_spent and not replace(fault.oracle, tries=FURTHER_ATTEMPTS).shows_in(harness, start)


def _holds(harness: Harness, oracle: Oracle, case: Case) -> bool:
    return oracle.judge(harness, case) is Verdict.SAME


def _without_names(harness: Harness, fault: Fault, names: NameMap) -> Oracle:
    """Returns the anonymized case's oracle. `--match` may spell a name that is gone, so a signature takes over."""
    oracle, signature = fault.oracle, fault.oracle.signature
    if oracle.pattern and (failure := oracle.failure_in(oracle.try_case(harness, fault.best)[1])):
        signature = signature_in(fault.best, failure)
    signature = signature.with_functions_renamed(names["function"])
    return replace(oracle, target=replace(oracle.target, free_dimensions={}), signature=signature, pattern=None)
