"""Repeats a trial to learn whether a failure shows every time, and if not, how often."""

import math
from dataclasses import replace

from bisect_ort.graph.case import Case
from bisect_ort.trials.harness import Harness
from bisect_ort.trials.oracle import Flakiness, Oracle
from bisect_ort.trials.verdict import Verdict

MISS_CHANCE = 0.001
MAX_TRIES = 60
ATTEMPTS, ATTEMPTS_WHEN_COSTLY = 20, 6
QUICK_REPEATS, QUICK_SECONDS, NEW_PROCESS_SECONDS = 8, 0.3, 0.2
_FIRST_REPEAT = 100_000  # attempt numbers that no search uses


def _repeat(harness: Harness, oracle: Oracle, case: Case, number: int) -> tuple[bool, float]:
    """Returns whether the failure shows in this repeat, and the seconds that it took."""
    seen = harness.trials.observe(case, oracle.trial(_FIRST_REPEAT + number))
    return oracle.verdict_on(case, seen) is Verdict.SAME, seen.seconds


def _attempts(oracle: Oracle) -> int:
    return ATTEMPTS_WHEN_COSTLY if oracle.is_costly else ATTEMPTS


def _count_failures(harness: Harness, oracle: Oracle, case: Case) -> int:
    return sum(_repeat(harness, oracle, case, number)[0] for number in range(_attempts(oracle)))


def ever_recurs(harness: Harness, oracle: Oracle, case: Case) -> bool:
    """Whether the failure shows again in any of the repeats that a calibration would run."""
    return any(_repeat(harness, oracle, case, number)[0] for number in range(_attempts(oracle)))


def fails_steadily(harness: Harness, oracle: Oracle, case: Case, least: int) -> bool:
    """Whether the failure shows in `least` repeats, and in a few more while those are quick."""
    spent = 0.0
    for number in range(least if oracle.is_costly else max(least, QUICK_REPEATS)):
        if number >= least and spent > QUICK_SECONDS:
            break
        shows, seconds = _repeat(harness, oracle, case, number)
        if not shows:
            return False
        spent += seconds + (NEW_PROCESS_SECONDS if oracle.signature.kind == "crash" else 0)
    return True


def calibrated(harness: Harness, oracle: Oracle, case: Case) -> Oracle:
    """Returns an oracle with enough tries not to miss the failure of `case`, which has shown at least once."""
    attempts, failures = _attempts(oracle), _count_failures(harness, oracle, case)
    if failures == 0 and not oracle.isolated:  # some failures show only in a process's first session
        oracle = replace(oracle, isolated=True)
        failures = _count_failures(harness, oracle, case)
    if failures == attempts:
        return oracle
    rate = max(failures, 0.5) / attempts
    standard_error = math.sqrt(rate * (1 - rate) / attempts)
    cautious_rate = max(rate - standard_error, rate / 2)
    needed = math.ceil(math.log(MISS_CHANCE) / math.log(1 - cautious_rate))
    tries = harness.rules.tries or min(max(needed, oracle.tries), MAX_TRIES)
    return replace(oracle, tries=tries, flakiness=Flakiness(failures, attempts, tries))
