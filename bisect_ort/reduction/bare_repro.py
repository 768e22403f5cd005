"""Writes a repro with as little of the model's metadata as its failure allows, and runs the written files."""

from dataclasses import replace
from pathlib import Path

from bisect_ort.graph.annotations import with_more_and_more_annotations, without_annotations
from bisect_ort.graph.case import Case
from bisect_ort.graph.test_data import read_case, write_case
from bisect_ort.trials.flakiness import ATTEMPTS
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.oracle import Oracle
from bisect_ort.trials.runner import Observation, Trial
from bisect_ort.trials.verdict import Verdict


def try_written(
    harness: Harness, oracle: Oracle, case: Case, trial: Trial, folder: Path
) -> tuple[Case, Verdict, Observation]:
    """Returns the case that `folder` then holds, and what it showed.

    A failure may need some metadata: a setting can select nodes by it, and a `--test` command can read it. The case
    is tried with the least first, so that the question costs passes and no further failure.
    """

    def attempt(candidate: Case, tries: int = oracle.tries) -> tuple[Case, Verdict, Observation]:
        write_case(folder, candidate)
        harness.hints.expect_new_processes(oracle.processes_to_expect)
        written = replace(read_case(folder), answers=case.answers)
        return candidate, *replace(oracle, tries=tries).try_case(harness, written, trial)

    bare = without_annotations(case)
    outcome = attempt(bare)
    if outcome[1] is Verdict.SAME or bare is case:
        return outcome
    for annotated in with_more_and_more_annotations(case):
        if attempt(annotated)[1] is Verdict.SAME:
            outcome = attempt(bare, max(ATTEMPTS, 2 * oracle.tries))  # it may have passed only by chance
            return outcome if outcome[1] is Verdict.SAME else attempt(annotated)
    return attempt(bare)
