"""Asks a session which provider it has given each node to."""

from bisect_ort.graph.case import Case
from bisect_ort.graph.placement import Placed, read_placement, with_loggable_names
from bisect_ort.runtime.ort_log import LogFacts
from bisect_ort.runtime.providers import CPU
from bisect_ort.runtime.target import Target
from bisect_ort.trials.runner import Trial
from bisect_ort.trials.trials import Trials


class PlacementReader:
    """Reads the log of a session that has run the model. Without one, a question takes a session that runs nothing."""

    def __init__(self, trials: Trials, seconds: float) -> None:
        self._trials, self._seconds = trials, seconds

    def logged(self, case: Case, target: Target) -> LogFacts:
        """Returns what a session of the case logs. That is empty unless the session has a choice of providers."""
        if not self._trials.can_tell_placement(target):
            return LogFacts()
        trial = Trial(target, self._seconds, create_only=True, log=True)
        return self._trials.earlier_log(case, target) or self._trials.observe(case, trial).facts

    def of_nodes(self, case: Case, target: Target) -> Placed:
        """Matches the log with the nodes of the case. Only `target.keeping_names()` is sure to match them all."""
        named = with_loggable_names(case).with_runs([])
        earlier = self._trials.earlier_log(case, target)
        needs_no_names = earlier and CPU not in earlier.node_counts
        return read_placement(named, self.logged(case if needs_no_names else named, target))

    def uses_provider(self, case: Case, target: Target) -> bool:
        """Whether the provider takes any node. If it takes none, a pass means nothing."""
        return not self.logged(case, target).is_all_on_cpu
