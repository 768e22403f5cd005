"""Everything that a step needs in order to run models, put together for one call of the tool."""

import time

from bisect_ort.progress import Listener
from bisect_ort.trials.budget import Budget, Limits
from bisect_ort.trials.comparer import Comparer
from bisect_ort.trials.journal import Journal
from bisect_ort.trials.memo import Memo
from bisect_ort.trials.placement import PlacementReader
from bisect_ort.trials.progress import Progress
from bisect_ort.trials.references import CachedReference, Evaluators
from bisect_ort.trials.rules import Rules
from bisect_ort.trials.runner import Backends
from bisect_ort.trials.trials import Trials


class Harness:
    """The objects through which the steps run things. It only holds them, and each has one job."""

    def __init__(
        self,
        backends: Backends,
        rules: Rules,
        journal: Journal,
        listener: Listener,
        limits: Limits | None = None,
        started: float | None = None,
    ) -> None:
        memo = Memo(journal)

        def count_trials() -> int:
            return backends.runner.runs + memo.replayed

        self.rules = rules
        self.budget = Budget(limits or Limits(), count_trials)
        self.progress = Progress(listener, count_trials, started or time.monotonic())
        self.hints = backends.hints
        self.reference = CachedReference(backends, rules, memo)
        self.evaluators = Evaluators(backends, rules)
        self.comparer = Comparer(rules.tolerance, self.evaluators)
        self.trials = Trials(
            backends,
            rules,
            memo,
            reference=self.reference,
            comparer=self.comparer,
            budget=self.budget,
            progress=self.progress,
        )
        self.placement = PlacementReader(self.trials, rules.full_seconds)
