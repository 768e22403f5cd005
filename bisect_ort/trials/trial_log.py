"""Logs one line for each trial: what was run, how, and what it showed."""

import logging
from collections import Counter

from bisect_ort.failure.compare import describe
from bisect_ort.failure.thresholds import Threshold, suspicious
from bisect_ort.graph.case import Case
from bisect_ort.runtime.target import Target
from bisect_ort.trials.progress import Progress
from bisect_ort.trials.runner import Observation, Trial
from bisect_ort.units import abridged, counted, one_line

LONGEST_MESSAGE = 300
_log = logging.getLogger(__name__)


class TrialLog:
    """A line names only those settings in which a trial differs from the first, which has the user's own."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._first: Target | None = None

    def add(self, number: int, case: Case, trial: Trial, seen: Observation, *, is_replayed: bool = False) -> None:
        """Logs a trial on the target. It is replayed if an earlier run has left it in the journal."""
        self._first = self._first or trial.target
        ways = {
            counted(len(case.runs), "run"): len(case.runs) > 1 and not trial.create_only,
            "in stages": trial.script,
            "creation only": trial.create_only,
            "new process": trial.fresh,
            "with ORT's log": trial.log,
            "profiled": trial.profile,
            "repeated": trial.attempt,
        }
        how = [describe_case(case), *(way for way, holds in ways.items() if holds)]
        how += trial.target.changes_from(self._first)
        source = "from the journal" if is_replayed else f"{seen.seconds:.2f} s"
        _log.info("Trial %d (%s, %s): %s -> %s", number, self._progress.phase, source, "; ".join(how), outcome_of(seen))


def describe_case(case: Case) -> str:
    """Returns a case's size and its most frequent operators, such as `3 nodes (2 Relu, Clip), 12 elements`."""
    counts = Counter(case.operators)
    operators = [name if count == 1 else f"{count:,} {name}" for name, count in counts.most_common()]
    return f"{counted(counts.total(), 'node')} ({abridged(operators)}), {counted(case.element_count, 'element')}"


def outcome_of(seen: Observation) -> str:
    """Says what a run showed. Whether that is the failure being looked for is the oracle's verdict."""
    if seen.failure:
        return f"{seen.failure.phrase}: {one_line(seen.failure.message, LONGEST_MESSAGE)}".removesuffix(": ")
    if seen.obstacle:
        return f"could not be run: {one_line(seen.obstacle, LONGEST_MESSAGE)}"
    if worst := suspicious().worst(seen.differences):
        weighed = Threshold(weighing="truth", counts_undefined=True).worst(seen.differences)
        is_excused = not weighed and any(each.allowance for each in seen.differences or ())
        verb = "differs, within what rounding allows" if is_excused else "differs"
        return f"{verb}. {one_line(describe(weighed or worst).partition(': at ')[0], LONGEST_MESSAGE)}"
    if seen.differences is not None:
        return "runs, and the outputs agree" + (" up to rounding" if seen.differences else "")
    placed = ", ".join(f"{count:,} on {provider}" for provider, count in seen.facts.node_counts.items())
    return "no error" + (f". Nodes: {placed}" if placed else "")
